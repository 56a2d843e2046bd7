package server

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"connectrpc.com/connect/v2"
	"connectrpc.com/connect/v2/connecthttp"
	"connectrpc.com/grpchealth"
	"connectrpc.com/grpcreflect/v2"

	"github.com/stipend-run/stipend/pkg/auth"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/journal"
	"github.com/stipend-run/stipend/pkg/rpc"
)

const (
	headerTimeout = 10 * time.Second
	// lastWords is how long runs whose last call has just settled get to end, when the server stops.
	lastWords = 250 * time.Millisecond
)

func (s *Server) routes() http.Handler {
	public := connect.NewServer(rpc.Errors(s.Log), auth.Interceptor(s.controller))
	s.controller.RegisterPublic(public)
	s.executor.RegisterPublic(public)
	s.judge.RegisterPublic(public)
	s.telemetry.RegisterPublic(public)
	s.bridge.RegisterPublic(public)
	grpcreflect.Register(public)

	mux := http.NewServeMux()
	connecthttp.Mount(mux, public, rpc.MountOptions()...)
	s.controller.RegisterGateway(mux)
	mux.Handle(grpchealth.NewHandler(health{s}))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if !s.ready() {
			http.Error(w, "the journal takes no writes", http.StatusServiceUnavailable)
			return
		}
		_, _ = fmt.Fprintln(w, "ok")
	})
	if s.Metrics != nil {
		mux.HandleFunc("GET /metrics", s.metrics)
	}
	s.a2a.Mount(mux)
	s.bridge.Mount(mux)
	return s.bridge.CORS(mux)
}

// metrics span every tenant, so only the admin key may read them.
func (s *Server) metrics(w http.ResponseWriter, r *http.Request) {
	switch id, err := s.controller.Verify(auth.Bearer(r.Header.Get("Authorization"))); {
	case err != nil:
		http.Error(w, err.Error(), http.StatusUnauthorized)
	case id.Scope != "" || !id.Has(pb.Right_RIGHT_READ):
		http.Error(w, "metrics need the admin key", http.StatusForbidden)
	default:
		s.Metrics.ServeHTTP(w, r)
	}
}

func (s *Server) ready() bool {
	return !slices.ContainsFunc(s.lanes(), func(lane *journal.Lane) bool { return lane.Stalled() || lane.Err() != nil })
}

type health struct{ server *Server }

func (h health) Check(context.Context, *grpchealth.CheckRequest) (*grpchealth.CheckResponse, error) {
	if !h.server.ready() {
		return &grpchealth.CheckResponse{Status: grpchealth.StatusNotServing}, nil
	}
	return &grpchealth.CheckResponse{Status: grpchealth.StatusServing}, nil
}

func (s *Server) serve(listener net.Listener) {
	requests, dismiss := context.WithCancelCause(context.Background())
	server := &http.Server{
		Handler: s.routes(), Protocols: new(http.Protocols), BaseContext: func(net.Listener) context.Context { return requests },
		ReadHeaderTimeout: headerTimeout, IdleTimeout: 5 * time.Minute, ErrorLog: slog.NewLogLogger(s.Log.Handler(), slog.LevelDebug),
	}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetUnencryptedHTTP2(true) // for gRPC
	go func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			s.fail(err)
		}
	}()

	s.onStop(func() {
		replying, giveUp := context.WithCancel(context.Background())
		var closing sync.WaitGroup
		closing.Go(func() { _ = server.Shutdown(replying) })

		draining, cancel := context.WithTimeout(context.Background(), s.Config.Load().Runtime.Drain)
		defer cancel()
		s.controller.Drain(draining)
		s.executor.Drain(draining)
		s.executor.Stop(lastWords)
		dismiss(rpc.ErrStopping)

		defer time.AfterFunc(closeTimeout, giveUp).Stop()
		closing.Wait()
		_ = server.Close()
	})
}

// urlOf gives a URL by which this machine reaches a listener.
func urlOf(listener net.Listener) string {
	address := *listener.Addr().(*net.TCPAddr)
	if address.IP.IsUnspecified() {
		address.IP = net.IPv4(127, 0, 0, 1)
	}
	return "http://" + address.String()
}
