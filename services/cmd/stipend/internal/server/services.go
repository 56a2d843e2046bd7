package server

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"slices"

	"go.opentelemetry.io/otel"

	"github.com/stipend-run/stipend/pkg/cluster"
	"github.com/stipend-run/stipend/pkg/gen/stipend/v1/stipendv1connect"
	"github.com/stipend-run/stipend/pkg/preview"
	"github.com/stipend-run/stipend/pkg/relay"
	"github.com/stipend-run/stipend/pkg/simulator"
	"github.com/stipend-run/stipend/services/a2a"
	"github.com/stipend-run/stipend/services/bridge"
	"github.com/stipend-run/stipend/services/controller"
	"github.com/stipend-run/stipend/services/executor"
	"github.com/stipend-run/stipend/services/judge"
	"github.com/stipend-run/stipend/services/memory"
	"github.com/stipend-run/stipend/services/planner"
	"github.com/stipend-run/stipend/services/telemetry"
)

// service opens one service in this process. Routes are its paths beside its RPCs, as [cluster.Serves] reads them.
type service struct {
	name   string
	open   func(*Server, context.Context) error
	routes []string
}

// services are in the order in which they open, and take their duties.
var services = []service{
	{"controller", (*Server).openController, []string{gatewayRoute}},
	{"planner", (*Server).openPlanner, nil},
	{"judge", (*Server).openJudge, nil},
	{"memory", (*Server).openMemory, nil},
	{"executor", (*Server).openExecutor, nil},
	{"telemetry", (*Server).openTelemetry, nil},
	{"bridge", (*Server).openBridge, []string{"/", "/console/", "/agui", "/agui/"}},
	{"a2a", (*Server).openA2A, a2a.Routes},
}

const gatewayRoute = "/v1/"

// Services names every service.
var Services = func() (names []string) {
	for _, service := range services {
		names = append(names, service.name)
	}
	return names
}()

// openServices opens the named services. An admin key that has to be made is the given one.
func (s *Server) openServices(ctx context.Context, names []string, newAdminKey string) error {
	if slices.Contains(names, "controller") {
		if err := s.findAdminKey(newAdminKey); err != nil {
			return err
		}
	}
	for _, service := range services {
		if !slices.Contains(names, service.name) {
			continue
		}
		if err := service.open(s, ctx); err != nil {
			return fmt.Errorf("%s: %w", service.name, err)
		}
		s.routes = append(s.routes, service.routes...)
	}
	return nil
}

func (s *Server) controllerClient() stipendv1connect.ControllerServiceClient {
	return stipendv1connect.NewControllerServiceClient(s.toInternal)
}

func (s *Server) runsClient() stipendv1connect.RunServiceClient {
	return stipendv1connect.NewRunServiceClient(s.toPublic)
}

// relays makes each sender a duty, in a cluster.
func (s *Server) relays() relay.Source {
	if s.node == nil {
		return nil
	}
	return func(name string) *relay.Relay {
		made := relay.New(name, s.journal, s.node.Board)
		s.duties = append(s.duties, made.Duty())
		return made
	}
}

func (s *Server) openController(ctx context.Context) (err error) {
	options := controller.Options{Journal: s.journal, Config: &s.Config, Log: s.Log, AdminKeys: []string{s.adminKey, s.LocalKey}, Getenv: s.Getenv}
	if s.node != nil {
		options.Peers = &controller.Peers{Self: s.node.ID, Alive: s.node.Alive, Lanes: stipendv1connect.NewLaneServiceClient(s.toInternal)}
	}
	if options.SimulatorURL, err = s.simulate(ctx); err != nil {
		return err
	}
	if options.Previews, err = preview.NewPublisher(s.conn); err != nil {
		return err
	}
	s.onStop(options.Previews.Close)
	if s.controller, err = controller.Open(ctx, options); err != nil {
		return err
	}
	s.keys, s.duties = s.controller, append(s.duties, s.controller.Duties()...)
	s.controller.RegisterInternal(s.internal)
	s.controller.RegisterPublic(s.public)
	s.controller.RegisterGateway(s.mux)
	s.operate()
	return nil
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
	return urlOf(listener, false) + "/v1", nil
}

func (s *Server) openPlanner(context.Context) error {
	(&planner.Planner{Config: &s.Config, Controller: s.controllerClient()}).RegisterInternal(s.internal)
	return nil
}

func (s *Server) openJudge(context.Context) error {
	service := &judge.Service{Config: &s.Config, Controller: s.controllerClient()}
	service.RegisterInternal(s.internal)
	service.RegisterPublic(s.public)
	return nil
}

func (s *Server) openMemory(ctx context.Context) error {
	service, err := memory.Open(ctx, memory.Options{Journal: s.journal, Config: &s.Config, Log: s.Log, Embedder: stipendv1connect.NewEmbedServiceClient(s.toInternal)})
	if err != nil {
		return err
	}
	s.project("memory", service.Project)
	s.duties = append(s.duties, service.Duties()...)
	service.RegisterInternal(s.internal)
	service.RegisterPublic(s.public)
	return nil
}

func (s *Server) openExecutor(ctx context.Context) (err error) {
	if s.executor, err = executor.Open(ctx, executor.Options{
		Journal: s.journal, Config: &s.Config, Log: s.Log, StorePath: s.storePath("graph"), Getenv: s.Getenv, Controller: s.controllerClient(),
		Planner: stipendv1connect.NewPlannerServiceClient(s.toInternal), Judge: stipendv1connect.NewJudgeServiceClient(s.toInternal),
		Memory: stipendv1connect.NewRunMemoryServiceClient(s.toInternal),
	}); err != nil {
		return err
	}
	s.project("graph", s.executor.Project)
	s.onStop(s.executor.Close)
	s.duties = append(s.duties, s.executor.Duties()...)
	s.executor.RegisterPublic(s.public)
	return nil
}

func (s *Server) openTelemetry(ctx context.Context) error {
	service, err := telemetry.Open(ctx, telemetry.Options{
		Journal: s.journal, Config: &s.Config, Log: s.Log, Meter: otel.Meter("stipend/telemetry"), Getenv: s.Getenv, SpendPath: s.storePath("spend"), Runs: s.runsClient(),
		Relays: s.relays(),
	})
	if err != nil {
		return err
	}
	service.RegisterPublic(s.public)
	s.project("spend", service.Project)
	export, err := service.OpenExport(ctx, s.storePath("spans"))
	if export != nil {
		s.project("spans", export)
	}
	return err
}

func (s *Server) openBridge(context.Context) error {
	s.bridge = bridge.New(bridge.Options{Journal: s.journal, NATS: s.conn, Config: &s.Config, Log: s.Log, Keys: s, Runs: s.runsClient()})
	s.onStop(s.bridge.Close)
	s.bridge.RegisterPublic(s.public)
	s.bridge.Mount(s.mux)
	if s.NATS != nil { // embedded NATS has no port, so nobody could subscribe
		s.duties = append(s.duties, cluster.Task("agui", func(ctx context.Context) (func(context.Context) error, error) {
			return s.bridge.Publisher(ctx, s.LocalKey)
		}))
	}
	return nil
}

func (s *Server) openA2A(ctx context.Context) error {
	service, err := a2a.Open(ctx, a2a.Options{
		Journal: s.journal, Config: &s.Config, Log: s.Log, Keys: s, Runs: s.runsClient(), Key: s.LocalKey, StorePath: s.storePath("tasks"),
		Relays: s.relays(),
	})
	if err == nil {
		service.Mount(s.mux)
		s.project("tasks", service.Project)
	}
	return err
}
