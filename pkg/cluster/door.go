package cluster

import (
	"bytes"
	"context"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"net/http/httputil"

	"connectrpc.com/connect/v2"
)

// detour is where a handler notes that another member must serve its request.
type detour struct {
	http.ResponseWriter
	// asked is the lease that the request came here for.
	asked, lease string
	taken, begun bool
}

type detourContext struct{}

// Elsewhere is the error for a request that needs a lease which this process does not hold.
// In a cluster, its caller never sees it: the request goes on to the holder, so it must not have had any effect here.
// With no lease, it starts afresh at any member.
func Elsewhere(ctx context.Context, lease string) error {
	if d, ok := ctx.Value(detourContext{}).(*detour); ok {
		d.lease, d.taken = lease, true
	}
	return connect.NewError(connect.CodeUnavailable, "the work is moving to another process: try again")
}

// Asked returns the lease that a request was sent here for, or "". A request that visits several lanes goes on from it.
func Asked(ctx context.Context) string {
	if d, ok := ctx.Value(detourContext{}).(*detour); ok {
		return d.asked
	}
	return ""
}

// diverted says that nothing of the handler's reply is to go out.
func (d *detour) diverted() bool { return d.taken && !d.begun }

func (d *detour) WriteHeader(status int) {
	if !d.diverted() {
		d.begun = true
		d.ResponseWriter.WriteHeader(status)
	}
}

func (d *detour) Write(data []byte) (int, error) {
	if d.diverted() {
		return len(data), nil
	}
	d.begun = true
	return d.ResponseWriter.Write(data)
}

func (d *detour) Flush() {
	if !d.diverted() {
		d.begun = true
		_ = http.NewResponseController(d.ResponseWriter).Flush()
	}
}

func (d *detour) Unwrap() http.ResponseWriter { return d.ResponseWriter }

// try has a handler serve a request, and reports whether it asked for another member instead.
func try(next http.Handler, w http.ResponseWriter, r *http.Request, asked string) (lease string, diverted bool) {
	d := &detour{ResponseWriter: w, asked: asked}
	before := w.Header().Clone()
	if next.ServeHTTP(d, r.WithContext(context.WithValue(r.Context(), detourContext{}, d))); d.diverted() {
		clear(w.Header())
		maps.Copy(w.Header(), before)
	}
	return d.lease, d.diverted()
}

// Inner serves the other members. It forwards nothing, so that no request can go round: the sender is told where to go.
func Inner(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		asked := r.Header.Get(leaseHeader)
		r.Header.Del(leaseHeader)
		if lease, diverted := try(next, w, r, asked); diverted {
			w.Header().Set(leaseHeader, lease)
			w.WriteHeader(http.StatusMisdirectedRequest)
		}
	})
}

// Door serves users, so that any member takes any request.
type Door struct {
	Node *Node
	// Local has the routes that this process serves.
	Local http.Handler
	// Direct reports whether a path is served here and needs no lease, so that its body need not be kept.
	Direct func(path string) bool
	// Admit limits the body of a request that is to be forwarded, and so kept in memory. Fail answers with an error.
	Admit func(*http.Request) (maxBytes int64)
	Fail  func(http.ResponseWriter, *http.Request, error)
}

func (d *Door) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if d.Direct(r.URL.Path) {
		d.Local.ServeHTTP(w, r)
		return
	}
	d.Node.mu.Lock()
	local := Serves(d.Node.self.GetRoutes(), r.URL.Path)
	d.Node.mu.Unlock()

	ctx, body := r.Context(), r.Body
	if local {
		var read bytes.Buffer
		r.Body = io.NopCloser(io.TeeReader(body, &read))
		lease, diverted := try(d.Local, w, r, "")
		if !diverted {
			return
		}
		ctx, body = For(ctx, lease), io.NopCloser(io.MultiReader(&read, body))
	}
	r = r.WithContext(ctx)
	r.Body = http.MaxBytesReader(w, body, d.Admit(r))
	(&httputil.ReverseProxy{
		Rewrite:   func(p *httputil.ProxyRequest) { p.SetXForwarded() },
		Transport: Transport{Node: d.Node}, FlushInterval: -1, ErrorHandler: d.Fail, ErrorLog: slog.NewLogLogger(d.Node.Log.Handler(), slog.LevelDebug),
	}).ServeHTTP(w, r)
}
