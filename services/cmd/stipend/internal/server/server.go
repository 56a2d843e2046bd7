// Package server wires every service into one process.
package server

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"connectrpc.com/connect/v2"
	"connectrpc.com/connect/v2/connectinprocess"
	"github.com/nats-io/nats.go"

	"github.com/stipend-run/stipend/pkg/auth"
	"github.com/stipend-run/stipend/pkg/config"
	"github.com/stipend-run/stipend/pkg/gen/stipend/v1/stipendv1connect"
	"github.com/stipend-run/stipend/pkg/journal"
	"github.com/stipend-run/stipend/pkg/preview"
	"github.com/stipend-run/stipend/pkg/rpc"
	"github.com/stipend-run/stipend/pkg/simulator"
	"github.com/stipend-run/stipend/services/a2a"
	"github.com/stipend-run/stipend/services/bridge"
	"github.com/stipend-run/stipend/services/controller"
	"github.com/stipend-run/stipend/services/executor"
	"github.com/stipend-run/stipend/services/judge"
	"github.com/stipend-run/stipend/services/planner"
	"github.com/stipend-run/stipend/services/telemetry"
)

// closeTimeout bounds each step of stopping that comes after the drain.
const closeTimeout = 3 * time.Second

// Options say what to serve, and where.
type Options struct {
	// ConfigDir is "" for the defaults alone.
	ConfigDir, DataDir, Listen string
	Getenv                     func(string) string
	Log                        *slog.Logger
	// Metrics, if set, is served at /metrics.
	Metrics http.Handler
	// NATS, if set, holds the journal in place of an embedded server.
	NATS *nats.Conn
}

// Server is a running Stipend.
type Server struct {
	Options
	URL string
	// AdminKeyPath is where the admin key is kept, or "" if it came from the environment.
	AdminKeyPath string
	// LocalKey has every right, and lasts as long as this process.
	LocalKey string
	// Fresh says that the journal was empty.
	Fresh  bool
	Config config.Live

	conn       *nats.Conn
	journal    *journal.Journal
	controller *controller.Controller
	executor   *executor.Executor
	judge      *judge.Service
	telemetry  *telemetry.Telemetry
	bridge     *bridge.Bridge
	a2a        *a2a.Service
	failed     chan error
	// closers undo the start, last first.
	closers []func()
}

// Start serves until [Server.Stop]. When it returns, the runs of the last process have gone on.
func Start(ctx context.Context, o Options) (_ *Server, err error) {
	s := &Server{Options: o, LocalKey: auth.NewSecret(), failed: make(chan error, 1)}
	defer func() {
		if err != nil {
			s.Stop()
		}
	}()
	if err := s.Reload(); err != nil {
		return nil, err
	}
	adminKey, err := s.claimData()
	if err != nil {
		return nil, err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", o.Listen)
	if err != nil {
		return nil, fmt.Errorf("%w\nTry: another address with --listen", err)
	}
	s.onStop(func() { _ = listener.Close() })
	s.URL = urlOf(listener)
	if err := s.openJournal(ctx); err != nil {
		return nil, err
	}
	if err := s.openServices(ctx, adminKey); err != nil {
		return nil, err
	}
	s.serve(listener)
	return s, nil
}

// Reload reads the configuration again. If it is bad, the old one stays.
func (s *Server) Reload() error {
	cfg, err := config.Load(s.ConfigDir, s.Getenv)
	if err != nil {
		return err
	}
	if old := s.Config.Load(); old != nil && (old.Pricing.Currency != cfg.Pricing.Currency || old.Simulated != cfg.Simulated) {
		return errors.New("the currency, or a change to or from the simulator, needs a restart")
	}
	for _, warning := range cfg.Warnings {
		s.Log.Warn(warning)
	}
	s.Config.Store(cfg)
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
		conn = embedded.Conn
	}
	s.conn = conn
	if s.journal, err = journal.Open(ctx, conn, s.Log); err != nil {
		return err
	}
	last, err := s.journal.Last(ctx)
	s.Fresh = last == 0
	return err
}

func (s *Server) openServices(ctx context.Context, adminKey string) error {
	simulatorURL, err := s.simulate(ctx)
	if err != nil {
		return err
	}
	previews, err := preview.NewPublisher(s.conn)
	if err != nil {
		return err
	}
	s.onStop(previews.Close)
	internal := connect.NewServer(rpc.Errors(s.Log))
	conn := connect.NewClient(connectinprocess.New(internal))
	controllerClient := stipendv1connect.NewControllerServiceClient(conn)

	if s.controller, err = controller.Open(ctx, controller.Options{
		Journal: s.journal, Config: &s.Config, Log: s.Log, AdminKeys: []string{adminKey, s.LocalKey}, Getenv: s.Getenv, SimulatorURL: simulatorURL,
		Previews: previews,
	}); err != nil {
		return err
	}
	s.onStop(bounded(s.controller.Close))
	s.controller.RegisterInternal(internal)
	(&planner.Planner{Config: &s.Config, Controller: controllerClient}).RegisterInternal(internal)
	s.judge = &judge.Service{Config: &s.Config, Controller: controllerClient}
	s.judge.RegisterInternal(internal)

	if s.executor, err = executor.Open(ctx, executor.Options{
		Journal: s.journal, Config: &s.Config, Log: s.Log, StorePath: s.storePath("graph"), Getenv: s.Getenv,
		Controller: controllerClient, Planner: stipendv1connect.NewPlannerServiceClient(conn), Judge: stipendv1connect.NewJudgeServiceClient(conn),
	}); err != nil {
		return err
	}
	s.project("graph", s.executor.Project)
	s.onStop(bounded(s.executor.Close))
	if err := s.openTelemetry(ctx); err != nil {
		return err
	}
	if err := s.openBridge(ctx); err != nil {
		return err
	}
	if err := s.openA2A(ctx); err != nil {
		return err
	}
	for _, lane := range s.lanes() {
		go func() {
			if <-lane.Done(); !errors.Is(lane.Err(), journal.ErrClosed) {
				s.fail(lane.Err())
			}
		}()
	}
	return s.executor.Resume(ctx)
}

// simulate serves the simulated provider on a loopback port of its own, if the ladder needs it.
func (s *Server) simulate(ctx context.Context) (string, error) {
	if !s.Config.Load().Simulated {
		return "", nil
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	stand := &http.Server{Handler: &simulator.Provider{Script: simulator.Default}, ReadHeaderTimeout: headerTimeout}
	go func() { _ = stand.Serve(listener) }()
	s.onStop(func() { _ = stand.Close() })
	return urlOf(listener) + "/v1", nil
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

func (s *Server) lanes() []*journal.Lane { return append(s.controller.Lanes(), s.executor.Lanes()...) }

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

func bounded(closer func(context.Context)) func() {
	return func() {
		ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
		defer cancel()
		closer(ctx)
	}
}

// Stop drains: it takes no more work, lets calls in flight settle, and leaves unfinished runs to the next start.
func (s *Server) Stop() {
	for _, closer := range slices.Backward(s.closers) {
		closer()
	}
	s.closers = nil
}
