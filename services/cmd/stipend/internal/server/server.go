// Package server wires services into a process: all of them on embedded NATS, or some as a member of a cluster.
//
// Services are listed in services.go. They reach each other through the same
// clients either way, and only how those are connected differs (member.go).
package server

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"connectrpc.com/connect/v2"
	"connectrpc.com/connect/v2/connectinprocess"
	"connectrpc.com/grpcreflect/v2"
	"github.com/nats-io/nats.go"

	"github.com/stipend-run/stipend/pkg/auth"
	"github.com/stipend-run/stipend/pkg/cluster"
	"github.com/stipend-run/stipend/pkg/config"
	"github.com/stipend-run/stipend/pkg/journal"
	"github.com/stipend-run/stipend/pkg/rpc"
	"github.com/stipend-run/stipend/services/bridge"
	"github.com/stipend-run/stipend/services/controller"
	"github.com/stipend-run/stipend/services/executor"
)

// closeTimeout bounds each step of stopping that comes after the drain.
const closeTimeout = 3 * time.Second

// Options say what to serve, and where.
type Options struct {
	// ConfigDir is "" for the defaults alone.
	ConfigDir, DataDir, Listen string
	// TLS, if set, is for Listen.
	TLS    *tls.Config
	Getenv func(string) string
	Log    *slog.Logger
	// Metrics, if set, is served at /metrics.
	Metrics http.Handler
	// NATS, if set, holds the journal in place of an embedded server.
	NATS *nats.Conn
	// Member, if set, makes this one process of a cluster, which needs NATS. Otherwise it runs every service, alone.
	Member *Member
}

// Server is a running Stipend.
type Server struct {
	Options
	URL string
	// AdminKeyPath is where the admin key is kept, or "" if it came from the environment.
	AdminKeyPath string
	// LocalKey has every right. It is for this user's commands, and for services that read every run.
	LocalKey string
	// Fresh says that the journal was empty.
	Fresh  bool
	Config config.Live

	conn     *nats.Conn
	embedded *journal.Embedded
	journal  *journal.Journal
	adminKey string
	keys     auth.Verifier
	// keyed names the variables in which other members have providers' keys.
	keyed atomic.Pointer[[]string]

	// Services register their RPCs for each other with internal, and those for users with public. Their other routes are on mux.
	internal, public *connect.Server
	mux              *http.ServeMux
	routes           []string
	duties           []cluster.Duty
	// toInternal and toPublic reach those RPCs, wherever they are served. The latter passes the caller's key on.
	toInternal, toPublic *connect.Client
	// Exactly one of these does the duties.
	solo *cluster.Solo
	node *cluster.Node

	// These are nil unless they run here.
	controller *controller.Controller
	executor   *executor.Executor
	bridge     *bridge.Bridge

	failed chan error
	// closers undo the start, last first.
	closers []func()
}

// Start serves until [Server.Stop]. When a process that runs alone returns, the runs of the last one have gone on.
func Start(ctx context.Context, o Options) (*Server, error) {
	if o.Member != nil {
		return startMember(ctx, o)
	}
	return start(ctx, o)
}

func start(ctx context.Context, o Options) (_ *Server, err error) {
	s := &Server{Options: o, LocalKey: auth.NewSecret(), mux: http.NewServeMux(), failed: make(chan error, 1)}
	s.internal = connect.NewServer(rpc.Errors(s.Log))
	s.public = connect.NewServer(rpc.Errors(s.Log), auth.Interceptor(s))
	grpcreflect.Register(s.public) // now, since a push notification that is owed calls that server as soon as a2a opens
	defer func() {
		if err != nil {
			s.Stop()
		}
	}()
	if err := s.Reload(); err != nil {
		return nil, err
	}
	if err := s.claimData(); err != nil {
		return nil, err
	}
	listener, err := s.listen(ctx, o.Listen, "--listen")
	if err != nil {
		return nil, err
	}
	s.URL = urlOf(listener, o.TLS != nil)
	if err := s.openJournal(ctx); err != nil {
		return nil, err
	}
	if o.Member != nil {
		return s, s.join(ctx, listener)
	}

	s.toInternal, s.toPublic = connect.NewClient(connectinprocess.New(s.internal)), connect.NewClient(connectinprocess.New(s.public), auth.PassKey)
	if err := s.openServices(ctx, Services, auth.NewSecret()); err != nil {
		return nil, err
	}
	s.solo = &cluster.Solo{Failed: s.fail}
	s.onStop(func() {
		s.solo.Close(func() (context.Context, context.CancelFunc) {
			return context.WithTimeout(context.Background(), closeTimeout)
		})
	})
	if err := s.solo.Take(ctx, s.duties); err != nil {
		return nil, err
	}
	door := s.serve(listener, s.TLS, s.handler())
	s.onStop(func() {
		draining, cancel := context.WithTimeout(context.Background(), s.Config.Load().Runtime.Drain)
		defer cancel()
		door.refuse()
		s.drain(draining)
		door.close()
	})
	return s, nil
}

func (s *Server) listen(ctx context.Context, address, flag string) (net.Listener, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%w\nTry: another address with %s", err, flag)
	}
	s.onStop(func() { _ = listener.Close() })
	return listener, nil
}

// drain lets the model calls and tool calls in flight end, and starts no more.
func (s *Server) drain(ctx context.Context) {
	if s.controller != nil {
		s.controller.Drain(ctx)
	}
	if s.executor != nil {
		s.executor.Drain(ctx, lastWords)
	}
}

// Verify implements [auth.Verifier].
func (s *Server) Verify(secret string) (auth.Identity, error) { return s.keys.Verify(secret) }

// Reload reads the configuration again. If it is bad, the old one stays.
func (s *Server) Reload() error {
	cfg, err := config.Load(s.ConfigDir, s.configEnv)
	if err != nil {
		return err
	}
	if old := s.Config.Load(); old != nil && (old.Pricing.Currency != cfg.Pricing.Currency || old.Simulated != cfg.Simulated && s.controller != nil) {
		return errors.New("the currency, or a change to or from the simulator, needs a restart")
	}
	for _, warning := range cfg.Warnings {
		if s.Member == nil || slices.Contains(s.Member.Services, "controller") { // they are about providers
			s.Log.Warn(warning)
		}
	}
	if s.Config.Store(cfg); s.solo != nil {
		return s.solo.Take(context.Background(), s.duties) // it may have more lanes
	}
	return nil
}

func (s *Server) openJournal(ctx context.Context) (err error) {
	conn := s.NATS
	if conn == nil {
		embedded, err := journal.Embed(filepath.Join(s.DataDir, "journal"), s.Log)
		if err != nil {
			return err
		}
		s.onStop(embedded.Close)
		conn, s.embedded = embedded.Conn, embedded
	}
	s.conn = conn
	if s.journal, err = journal.Open(ctx, conn, s.Log); err != nil {
		return err
	}
	last, err := s.journal.Last(ctx)
	s.Fresh = last == 0
	return err
}

func (s *Server) storePath(name string) string {
	return filepath.Join(s.DataDir, "projections", name+".db")
}

// project runs a projection until the server stops. One that fails takes only its own reads with it.
func (s *Server) project(name string, run func(context.Context) error) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		if err := run(ctx); err != nil {
			s.Log.Error("a projection has stopped: delete its file and restart to rebuild it", "projection", name, "file", s.storePath(name), "error", err)
		}
	})
	s.onStop(func() {
		cancel()
		running.Wait()
	})
}

// Idle reports whether no run is being driven.
func (s *Server) Idle() bool { return s.executor.Live() == 0 }

// Failed yields an error that the server cannot go on after.
func (s *Server) Failed() <-chan error { return s.failed }

func (s *Server) fail(err error) {
	select {
	case s.failed <- err:
	default:
	}
}

func (s *Server) onStop(closer func()) { s.closers = append(s.closers, closer) }

// Stop drains: it takes no more work, lets calls in flight settle, and leaves unfinished runs to the next start.
func (s *Server) Stop() {
	for _, closer := range slices.Backward(s.closers) {
		closer()
	}
	s.closers = nil
}
