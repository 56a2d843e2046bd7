package a2a

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2acompat/a2av0"
	"github.com/a2aproject/a2a-go/v2/a2asrv"
	"golang.org/x/net/http/httpguts"

	"github.com/stipend-run/stipend/pkg/auth"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/guard"
	"github.com/stipend-run/stipend/pkg/webhook"
)

const (
	mostHooks     = 10
	mostHookBytes = 16 << 10
	// keepHooks is how long a task's hooks last after the last change or notification.
	keepHooks = 30 * 24 * time.Hour
)

// hook is a push notification config.
type hook struct {
	Config a2a.PushConfig
	// Older says that it was set through A2A 0.3, and gets that version's payload.
	Older bool
	// Told is the news that its endpoint has last taken.
	Told string
}

// shown leaves out the credentials, which another key of the principal has no business with.
func (h hook) shown() *a2a.PushConfig {
	if h.Config.Auth != nil {
		h.Config.Auth = &a2a.PushAuthInfo{Scheme: h.Config.Auth.Scheme}
	}
	return &h.Config
}

func decodeHooks(data []byte) (hooks []hook, err error) {
	if data != nil {
		err = json.Unmarshal(data, &hooks)
	}
	return hooks, err
}

func (s *Service) hooksOf(ctx context.Context, id string) ([]hook, error) {
	data, _, err := s.hooks.Get(ctx, id)
	if err != nil {
		return nil, err
	}
	return decodeHooks(data)
}

func (s *Service) changeHooks(ctx context.Context, id string, change func([]hook) ([]hook, error)) error {
	_, err := s.hooks.Change(ctx, id, func(data []byte) ([]byte, error) {
		hooks, err := decodeHooks(data)
		if err == nil {
			hooks, err = change(hooks)
		}
		if err != nil {
			return nil, err
		}
		return json.Marshal(hooks)
	})
	return err
}

// checkHook refuses what could never be delivered. A name's addresses are checked when they are dialled.
func (s *Service) checkHook(ctx context.Context, c *a2a.PushConfig) error {
	if c == nil {
		return nil
	} else if err := callerOf(ctx).Need(pb.Right_RIGHT_RUN); err != nil {
		return err
	}
	target, err := url.Parse(c.URL)
	credentials := cmp.Or(c.Auth, new(a2a.PushAuthInfo))
	values := c.Token + credentials.Scheme + credentials.Credentials
	switch {
	case err != nil || target.Hostname() == "" || target.Scheme != "http" && target.Scheme != "https":
		return fail(a2a.ErrInvalidParams, "a push notification's url is like https://host/path")
	case len(c.ID) > maxIDBytes || len(c.URL)+len(values) > mostHookBytes:
		return fail(a2a.ErrInvalidParams, "a push notification config has an id of at most %d bytes, and %d bytes besides", maxIDBytes, mostHookBytes)
	case !httpguts.ValidHeaderFieldValue(values) || credentials.Credentials != "" && !httpguts.ValidHeaderFieldName(credentials.Scheme):
		return fail(a2a.ErrInvalidParams, "a push notification's token and authentication must fit in headers, and credentials need a scheme")
	}
	address, err := netip.ParseAddrPort(hostPort(target))
	if err == nil && errors.Is(guard.Check(s.Config.Load().A2A.Push.AllowPrivate, address), guard.ErrPrivate) {
		return fail(a2a.ErrInvalidParams, "%s cannot be notified: %v; push.allow_private in a2a.yaml can admit one", target.Host, guard.ErrPrivate)
	}
	return nil
}

// addHook adds or replaces a hook. Without an id it gets one from its URL, so that a repeated request adds nothing.
func (s *Service) addHook(ctx context.Context, t *task, c a2a.PushConfig) (*a2a.PushConfig, error) {
	c.Tenant, c.TaskID, c.ID = "", a2a.TaskID(t.ID), cmp.Or(strings.TrimSpace(c.ID), auth.Digest(c.URL)[:16])
	call, _ := a2asrv.CallContextFrom(ctx)
	added := hook{Config: c, Older: call.ProtocolVersion == a2av0.Version}
	err := s.changeHooks(ctx, t.ID, func(hooks []hook) ([]hook, error) {
		if hooks = slices.DeleteFunc(hooks, func(h hook) bool { return h.Config.ID == c.ID }); len(hooks) >= mostHooks {
			return nil, fail(a2a.ErrInvalidParams, "a task has at most %d push notification configs: delete one", mostHooks)
		}
		return append(hooks, added), nil
	})
	if err == nil { // the task may have stopped working before the hook was there
		t, err = s.find(ctx, c.TaskID)
	}
	if err == nil && settled(t.state()) {
		err = s.outbox.Raise(ctx, s.index.DB, webhook.Delivery{Webhook: t.ID, ID: a2a.NewMessageID(), Body: []byte{}, Raised: time.Now()})
	}
	return added.shown(), err
}

func (h handler) CreateTaskPushConfig(ctx context.Context, c *a2a.PushConfig) (*a2a.PushConfig, error) {
	t, err := h.find(ctx, c.TaskID)
	if err = cmp.Or(err, h.checkHook(ctx, c)); err != nil {
		return nil, err
	}
	return h.addHook(ctx, t, *c)
}

func (h handler) ListTaskPushConfigs(ctx context.Context, req *a2a.ListTaskPushConfigRequest) (*a2a.ListTaskPushConfigResponse, error) {
	t, err := h.find(ctx, req.TaskID)
	if err = cmp.Or(err, callerOf(ctx).Need(pb.Right_RIGHT_RUN)); err != nil {
		return nil, err
	}
	hooks, err := h.hooksOf(ctx, t.ID)
	response := &a2a.ListTaskPushConfigResponse{Configs: []*a2a.PushConfig{}}
	for _, one := range hooks {
		response.Configs = append(response.Configs, one.shown())
	}
	return response, err
}

func (h handler) GetTaskPushConfig(ctx context.Context, req *a2a.GetTaskPushConfigRequest) (*a2a.PushConfig, error) {
	listed, err := h.ListTaskPushConfigs(ctx, &a2a.ListTaskPushConfigRequest{TaskID: req.TaskID})
	if err != nil {
		return nil, err
	}
	for _, c := range listed.Configs {
		if c.ID == req.ID || req.ID == "" { // A2A 0.3 may leave it out
			return c, nil
		}
	}
	return nil, fail(a2a.ErrTaskNotFound, "task %s has no push notification config %.60q", req.TaskID, req.ID)
}

func (h handler) DeleteTaskPushConfig(ctx context.Context, req *a2a.DeleteTaskPushConfigRequest) error {
	t, err := h.find(ctx, req.TaskID)
	if err = cmp.Or(err, callerOf(ctx).Need(pb.Right_RIGHT_RUN)); err != nil {
		return err
	}
	err = h.changeHooks(ctx, t.ID, func(hooks []hook) ([]hook, error) {
		return slices.DeleteFunc(hooks, func(one hook) bool { return one.Config.ID == req.ID }), nil
	})
	if err == nil {
		callerOf(ctx).deleted()
	}
	return err
}
