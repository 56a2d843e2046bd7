package server

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"time"

	"connectrpc.com/connect/v2/connecthttp"
	"connectrpc.com/grpchealth"

	"github.com/stipend-run/stipend/pkg/auth"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/rpc"
	"github.com/stipend-run/stipend/services/bridge"
)

const (
	headerTimeout = 10 * time.Second
	// lastWords is how long runs whose last call has just settled get to end, when the server stops.
	lastWords = 250 * time.Millisecond
)

// handler has every route that users call here.
func (s *Server) handler() http.Handler {
	mux, public := s.mux, s.public
	connecthttp.Mount(mux, public, rpc.MountOptions()...)
	mux.Handle(grpchealth.NewHandler(health{s}))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if !s.ready() {
			http.Error(w, "the journal takes no writes, or its disk is nearly full", http.StatusServiceUnavailable)
			return
		}
		_, _ = fmt.Fprintln(w, "ok")
	})
	if s.Metrics != nil {
		mux.HandleFunc("GET /metrics", s.metrics)
	}
	if s.Member != nil {
		return mux // its door answers browsers, before it forwards
	}
	return bridge.CORS(&s.Config, s.shed(mux))
}

// metrics span every tenant, so they need the admin key, or one that is good for nothing else. That one needs no controller to be up.
func (s *Server) metrics(w http.ResponseWriter, r *http.Request) {
	secret := auth.Bearer(r.Header.Get("Authorization"))
	if secret != "" && auth.Digest(secret) == auth.Digest(strings.TrimSpace(s.Getenv("STIPEND_METRICS_KEY"))) {
		s.Metrics.ServeHTTP(w, r)
		return
	}
	switch id, err := s.Verify(secret); {
	case err != nil:
		http.Error(w, err.Error(), http.StatusUnauthorized)
	case id.Scope != "" || !id.Has(pb.Right_RIGHT_READ):
		http.Error(w, "metrics need the admin key, or STIPEND_METRICS_KEY", http.StatusForbidden)
	default:
		s.Metrics.ServeHTTP(w, r)
	}
}

func (s *Server) ready() bool {
	if s.node != nil {
		return s.node.Ready()
	}
	return s.solo.Ready() && !s.diskFull()
}

type health struct{ server *Server }

func (h health) Check(context.Context, *grpchealth.CheckRequest) (*grpchealth.CheckResponse, error) {
	if !h.server.ready() {
		return &grpchealth.CheckResponse{Status: grpchealth.StatusNotServing}, nil
	}
	return &grpchealth.CheckResponse{Status: grpchealth.StatusServing}, nil
}

// door is a listener that is being served.
type door struct {
	server *http.Server
	// dismiss ends the requests that are still waiting. emptied is closed once there is none, after refuse.
	dismiss context.CancelCauseFunc
	emptied chan struct{}
}

func (s *Server) serve(listener net.Listener, secure *tls.Config, handler http.Handler) *door {
	requests, dismiss := context.WithCancelCause(context.Background())
	server := &http.Server{
		Handler: handler, Protocols: new(http.Protocols), BaseContext: func(net.Listener) context.Context { return requests }, TLSConfig: secure.Clone(),
		ReadHeaderTimeout: headerTimeout, IdleTimeout: 5 * time.Minute, ErrorLog: slog.NewLogLogger(s.Log.Handler(), slog.LevelDebug),
		HTTP2: &http.HTTP2Config{MaxConcurrentStreams: 10_000},
	}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetHTTP2(true)
	server.Protocols.SetUnencryptedHTTP2(secure == nil) // for gRPC
	go func() {
		serve := server.Serve
		if secure != nil {
			serve = func(listener net.Listener) error { return server.ServeTLS(listener, "", "") }
		}
		if err := serve(listener); !errors.Is(err, http.ErrServerClosed) {
			s.fail(err)
		}
	}()
	return &door{server, dismiss, make(chan struct{})}
}

// refuse takes no more requests.
func (d *door) refuse() {
	go func() {
		_ = d.server.Shutdown(context.Background())
		close(d.emptied)
	}()
}

// await returns once the requests in progress have been answered, or the context ends.
func (d *door) await(ctx context.Context) {
	select {
	case <-d.emptied:
	case <-ctx.Done():
	}
}

// close tells the requests that are left that the server is stopping.
func (d *door) close() {
	d.dismiss(rpc.ErrStopping)
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	d.await(ctx)
	_ = d.server.Close()
}

// urlOf gives a URL by which this machine reaches a listener.
func urlOf(listener net.Listener, secure bool) string {
	address := *listener.Addr().(*net.TCPAddr)
	if address.IP.IsUnspecified() {
		address.IP = net.IPv4(127, 0, 0, 1)
	}
	if secure {
		return "https://" + address.String()
	}
	return "http://" + address.String()
}
