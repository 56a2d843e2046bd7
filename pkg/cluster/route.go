package cluster

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptrace"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"connectrpc.com/connect/v2"
)

const (
	// leaseHeader names the lease that a request is for, on its way out and in a refusal that redirects it.
	leaseHeader = "Stipend-Lease"
	// patience is how long a user's request waits for a member that can serve it.
	patience = 15 * time.Second
)

// Transport sends requests to whichever member serves their path, or holds the lease that they turn out to need.
type Transport struct {
	Node *Node
	// Repeat says that every request is safe to repeat. It is then sent until it is answered or its context ends.
	// Any other is sent again only if it cannot have arrived.
	Repeat bool
}

type leaseContext struct{}

// For sends the requests of a context straight to a lease's holder.
func For(ctx context.Context, lease string) context.Context {
	return context.WithValue(ctx, leaseContext{}, lease)
}

// Do implements Connect's HTTP client.
func (t Transport) Do(r *http.Request) (*http.Response, error) { return t.RoundTrip(r) }

// RoundTrip implements [http.RoundTripper].
func (t Transport) RoundTrip(r *http.Request) (*http.Response, error) {
	var body []byte
	if r.Body != nil {
		defer r.Body.Close()
		var err error
		if body, err = io.ReadAll(r.Body); err != nil {
			return nil, err
		}
	}
	ctx, began := r.Context(), time.Now()
	lease, _ := ctx.Value(leaseContext{}).(string)
	var failed *member
	for pause := time.Millisecond; ; {
		m, changed := t.Node.pick(r.URL.Path, lease, failed)
		if m != nil {
			response, arrived, err := t.send(m, r, lease, body)
			switch {
			case err == nil && response.StatusCode != http.StatusMisdirectedRequest:
				return response, nil
			case err == nil:
				_ = response.Body.Close()
				asked := lease
				if lease = response.Header.Get(leaseHeader); lease != asked && lease != "" && failed == nil {
					continue
				}
			case ctx.Err() != nil:
				return nil, ctx.Err()
			case arrived && !t.Repeat:
				return nil, connect.Errorf(connect.CodeUnavailable, "the process that had this request has stopped answering, so its outcome is unknown")
			}
			failed = m.member
		}
		if !t.Repeat && time.Since(began) > patience {
			return nil, connect.Errorf(connect.CodeUnavailable, "no process serves %s just now: try again, and see that each service is running", cmp.Or(lease, r.URL.Path))
		}
		select {
		case <-changed:
			failed = nil
		case <-time.After(pause):
			pause = min(2*pause, beatEvery)
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (t Transport) send(to *target, r *http.Request, lease string, body []byte) (_ *http.Response, arrived bool, _ error) {
	var sent atomic.Bool
	out := r.Clone(httptrace.WithClientTrace(r.Context(), &httptrace.ClientTrace{WroteHeaders: func() { sent.Store(true) }}))
	out.URL.Scheme, out.URL.Host, out.ContentLength = "https", to.address, int64(len(body))
	out.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(body)), nil }
	if out.Body, _ = out.GetBody(); len(body) == 0 {
		out.Body = http.NoBody
	}
	out.Header.Set(leaseHeader, lease)
	response, err := to.link.RoundTrip(out)
	if err == nil && t.Repeat { // a reply that is cut short must be asked for again too
		var whole []byte
		whole, err = io.ReadAll(response.Body)
		_, response.Body = response.Body.Close(), io.NopCloser(bytes.NewReader(whole))
	}
	return response, sent.Load(), err
}

// target is a member, with what may be read of it without the lock.
type target struct {
	member  *member
	link    *link
	address string
}

// pick chooses a lease's holder, or else a member that serves a path: this one if it can, and not the one that just failed if there is another.
// What is known of holders may be stale, so when one has failed, the others are tried too.
func (n *Node) pick(path, lease string, failed *member) (_ *target, changed <-chan struct{}) {
	n.mu.Lock()
	defer n.mu.Unlock()
	var able []*member
	for _, m := range n.members {
		if m.alive() && !m.GetLeaving() && Serves(m.GetRoutes(), path) {
			able = append(able, m)
		}
	}
	if len(able) > 1 {
		able = slices.DeleteFunc(able, func(m *member) bool { return m == failed })
	}
	chosen := n.holder(lease)
	switch {
	case chosen != nil && chosen != failed, len(able) == 0:
	case lease == "" && slices.Contains(able, n.members[n.ID]):
		chosen = n.members[n.ID]
	default:
		chosen = able[rand.N(len(able))]
	}
	if chosen == nil {
		return nil, n.changed
	}
	return &target{chosen, chosen.link, chosen.GetAddress()}, n.changed
}

// Serves reports whether a path is among some routes. A route is a path, or ends in "/" to take all below it; "/" itself is only the root.
func Serves(routes []string, path string) bool {
	return slices.ContainsFunc(routes, func(route string) bool {
		return path == route || route != "/" && strings.HasSuffix(route, "/") && strings.HasPrefix(path, route)
	})
}
