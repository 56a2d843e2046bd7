package tools

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"github.com/stipend-run/stipend/pkg/config"
)

const (
	// requestTimeout bounds a request that creates, finds or deletes. A cancel does not cut one short.
	requestTimeout = 2 * time.Minute
	// Finding and deleting are tried this often, and on for as long as the resource can still be running.
	leastTries = 3
	mostPause  = 15 * time.Second
)

// lease is one call's resource, from its creation to its deletion.
type lease struct {
	box *Box
	*config.Resource
	call *Call
}

// resource creates, uses and deletes. Whatever becomes of the use, the deletion follows, and its reply has the cost.
func (b *Box) resource(r *config.Resource) *Tool {
	return &Tool{
		Description: r.Description, Arguments: r.Arguments, Lasts: r.TTL + requestTimeout,
		Do:   func(ctx context.Context, call *Call) Result { return lease{b, r, call}.run(ctx) },
		undo: func(_ context.Context, call *Call) Result { return lease{b, r, call}.end(lost(errInterrupted)) },
	}
}

func (l lease) send(ctx context.Context, e config.Endpoint, step string) exchange {
	return l.box.request(ctx, l.call, &l.Remote, e, step, map[string]any{config.ResourceID: l.call.Resource, config.ResourceTTL: int64(l.TTL.Seconds())})
}

// manage sends a request that only the server's stopping may interrupt.
func (l lease) manage(e config.Endpoint, step string) exchange {
	ctx, cancel := context.WithTimeout(l.call.Life, requestTimeout)
	defer cancel()
	return l.send(ctx, e, step)
}

func (l lease) run(ctx context.Context) Result {
	created := l.manage(l.Create, "")
	if err := created.failure.Err; err != nil && !created.failure.Lost && created.status < http.StatusInternalServerError {
		return failed("create: %w", err)
	} else if err != nil {
		return l.end(lost(fmt.Errorf("create: %w", err)))
	}
	if l.call.Resource = gjson.Get(created.body, l.Create.Output).String(); l.call.Resource == "" {
		return l.end(Result{Err: fmt.Errorf("the reply to create has no id at %s", l.Create.Output), Fatal: true})
	}
	if err := l.call.Created(l.call.Resource); err != nil {
		return l.end(lost(err))
	}
	used := l.send(ctx, l.Use, "-use")
	if used.failure.Err != nil {
		return l.end(used.failure)
	}
	return l.end(Result{Output: used.output(l.Use.Output), Source: l.call.Resource})
}

// end deletes the resource, and adds its cost to a result.
func (l lease) end(r Result) Result {
	r.Bill = Unknown
	if l.call.Resource == "" && strings.Contains(l.Delete.URL+mustEncode(l.Delete.Body), config.ResourceID) {
		if l.Find.URL == "" {
			return l.leaked(r, errors.New("its id is unknown, and no find request is configured"))
		}
		found := l.persist(l.Find, "-find")
		if found.failure.Err != nil && !found.gone() {
			return l.leaked(r, found.failure.Err)
		}
		path := fillText(l.Find.Output, func(string) string { return l.call.Key })
		if l.call.Resource = gjson.Get(found.body, path).String(); l.call.Resource == "" || found.gone() {
			return r
		}
	}
	deleted := l.persist(l.Delete, "-delete")
	switch {
	case deleted.gone():
		return r
	case deleted.failure.Err != nil:
		return l.leaked(r, deleted.failure.Err)
	}
	return deleted.cost(&l.Remote, r)
}

func (x exchange) gone() bool { return x.status == http.StatusNotFound || x.status == http.StatusGone }

// persist repeats a request while it fails in a way that may pass.
func (l lease) persist(e config.Endpoint, step string) exchange {
	for tries, pause := 1, 50*time.Millisecond; ; tries, pause = tries+1, min(2*pause, mostPause) {
		x := l.manage(e, step)
		passing := x.status == 0 || x.failure.Lost || x.status >= http.StatusInternalServerError ||
			x.status == http.StatusConflict || x.status == http.StatusTooManyRequests
		if !passing || tries >= leastTries && time.Since(l.call.Started) > l.TTL {
			return x
		}
		select {
		case <-time.After(pause):
		case <-l.call.Life.Done():
			return x
		}
	}
}

// leaked reports a resource that may still be running.
func (l lease) leaked(r Result, why error) Result {
	if r.Unfinished = l.call.Life.Err() != nil; !r.Unfinished {
		l.box.log.Error("a paid resource may still be running: delete it by hand", "id", l.call.Resource, "key", l.call.Key, "error", l.call.hide(why.Error()))
	}
	r.Err, r.Fatal = errors.Join(r.Err, fmt.Errorf("the resource could not be deleted, and may run until its ttl of %v: %w", l.TTL, why)), true
	return r
}
