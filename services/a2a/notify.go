package a2a

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"sync"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2acompat/a2av0"

	"github.com/stipend-run/stipend/pkg/guard"
	"github.com/stipend-run/stipend/pkg/webhook"
)

// notify sends a task as it stands to each of its hooks that has not had this news, so no retry ever brings an old state.
func (s *Service) notify(ctx context.Context, d webhook.Delivery) error {
	hooks, err := s.hooksOf(ctx, d.Webhook)
	if err != nil || len(hooks) == 0 {
		return err
	}
	t, err := s.find(context.WithValue(ctx, callerKey{}, &caller{key: s.Key}), a2a.TaskID(d.Webhook))
	if err != nil || !settled(t.state()) {
		return err
	}
	var sending sync.WaitGroup
	failures := make([]error, len(hooks))
	for i, h := range hooks {
		if h.Told != t.news() {
			sending.Go(func() { failures[i] = s.tell(ctx, h, t) })
		}
	}
	sending.Wait()
	return errors.Join(failures...)
}

func (s *Service) tell(ctx context.Context, h hook, t *task) error {
	shown := t.show(new(0))
	var payload any = a2a.StreamResponse{Event: shown}
	if h.Older {
		payload = a2av0.FromV1Task(shown)
	}
	body, err := json.Marshal(payload)
	if err != nil {
		return err
	}
	header := http.Header{}
	if token := h.Config.Token; token != "" { // SDKs differ in its name
		header.Set("A2A-Notification-Token", token)
		header.Set("X-A2A-Notification-Token", token)
	}
	if a := h.Config.Auth; a != nil && a.Credentials != "" {
		header.Set("Authorization", a.Scheme+" "+a.Credentials)
	}
	err = webhook.Post(ctx, guard.Transport(s.Config.Load().A2A.Push.AllowPrivate), h.Config.URL, header, body)
	if errors.Is(err, guard.ErrPrivate) {
		s.Log.Warn("a push notification is not sent: push.allow_private in a2a.yaml can admit its address", "task", t.ID, "error", err)
		return nil
	} else if err != nil {
		return err
	}
	return s.changeHooks(ctx, t.ID, func(hooks []hook) ([]hook, error) {
		for i, stored := range hooks {
			if stored.Config.ID == h.Config.ID && stored.Config.URL == h.Config.URL {
				hooks[i].Told = t.news()
			}
		}
		return hooks, nil
	})
}
