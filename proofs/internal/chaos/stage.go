package chaos

import (
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"time"

	"connectrpc.com/connect/v2"

	"github.com/stipend-run/stipend/internal/testbed"
	"github.com/stipend-run/stipend/pkg/client"
	"github.com/stipend-run/stipend/pkg/simulator"
	"github.com/stipend-run/stipend/proofs/internal/harness"
	"github.com/stipend-run/stipend/proofs/internal/swarm"
)

// isolated has a proof run in a network namespace of its own, although it installs nothing.
var isolated = []harness.Install{}

// stage is a swarm on a network, before a mock provider, behind a load balancer.
type stage struct {
	*swarm.Swarm
	mock  *testbed.Mock
	doors []*door
}

// door is a member, as a load balancer sees it.
type door struct {
	*client.Client
	http  *http.Client
	ready atomic.Bool
}

// onGateway serves a handler where every host reaches it.
func onGateway(ctx context.Context, r *harness.Report, handler http.Handler) (*httptest.Server, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", swarm.Gateway.String()+":0")
	if err != nil {
		return nil, err
	}
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: handler, ReadHeaderTimeout: time.Minute}}
	server.Start()
	r.Cleanup(func() { server.CloseClientConnections(); _ = server.Config.Close() })
	return server, nil
}

// newStage serves the provider under /v1/, and tools, if there are any, under every other path.
func newStage(ctx context.Context, r *harness.Report, script testbed.Script, tools http.HandlerFunc, files testbed.Files) (*stage, error) {
	home, err := r.TempDir()
	if err != nil {
		return nil, err
	}
	network, err := swarm.NewNetwork()
	if err != nil {
		return nil, err
	}
	s, mux := &stage{mock: &testbed.Mock{Provider: &simulator.Provider{Script: script, Itemize: true}}}, http.NewServeMux()
	if mux.Handle("/v1/", s.mock.Provider); tools != nil {
		mux.Handle("/", tools)
	}
	if s.mock.Server, err = onGateway(ctx, r, mux); err != nil {
		return nil, err
	}
	if err := s.mock.Config(filepath.Join(home, "config"), files); err != nil {
		return nil, err
	}
	s.Swarm, err = swarm.Start(ctx, swarm.Options{
		Binary: r.Arguments.Binary, NATS: swarm.NATSServer, Home: home, Password: "chaos", Port: 8000, Environ: testbed.Environ(home), Network: network,
	})
	r.Cleanup(func() {
		if !r.OK {
			for _, member := range s.Members { // its log then ends with what each goroutine was waiting for
				member.Signal(syscall.SIGCONT)
				member.Stop(syscall.SIGQUIT)
			}
			r.Keep(home, "*.log")
		}
		s.Stop(syscall.SIGKILL)
	})
	if err != nil {
		return nil, err
	}
	probing, stop := context.WithCancel(ctx)
	r.Cleanup(stop)
	for _, member := range s.Members {
		d := &door{http: &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 64, DialContext: (&net.Dialer{Timeout: time.Second}).DialContext}}}
		d.Client, s.doors = client.With(d.http, member.URL, testbed.AdminKey), append(s.doors, d)
		d.ready.Store(true)
		go func() {
			for tick := time.Tick(100 * time.Millisecond); probing.Err() == nil; <-tick {
				d.ready.Store(member.Ready(probing) == nil)
			}
		}()
	}
	return s, nil
}

// door picks a member that is ready, or any if none is.
func (s *stage) door() *door {
	order := rand.Perm(len(s.doors))
	for _, i := range order {
		if s.doors[i].ready.Load() {
			return s.doors[i]
		}
	}
	return s.doors[order[0]]
}

// insist repeats a request that is safe to repeat, through one member after another, until it is answered or the context ends.
func insist[T any](ctx context.Context, s *stage, each time.Duration, request func(context.Context, *door) (T, error)) (T, error) {
	for {
		attempt, cancel := context.WithTimeout(ctx, each)
		response, err := request(attempt, s.door())
		cancel()
		remote, answered := errors.AsType[*connect.Error](err)
		if err == nil || ctx.Err() != nil || answered && remote.IsRemote() && remote.Code() != connect.CodeUnavailable && remote.Code() != connect.CodeDeadlineExceeded {
			return response, err
		}
		time.Sleep(20 * time.Millisecond)
	}
}
