// Package executor runs graphs, and serves runs to users.
//
// Each live run has one driver (driver.go), which alone changes its graph
// (state.go), through its run lane. Each running node is a task (task.go) that
// performs a skill (skills.go). Tasks journal their own tool calls (toolcall.go),
// approvals and sub-runs, and park while they wait (waiting.go). The driver schedules
// from the lane's state, never from a projection.
//
// Money is the controller's: the executor opens a run's account
// before it records the run, and closes it before the run's terminal event.
package executor

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"connectrpc.com/connect/v2"

	"github.com/stipend-run/stipend/pkg/config"
	"github.com/stipend-run/stipend/pkg/gen/stipend/v1/stipendv1connect"
	"github.com/stipend-run/stipend/pkg/journal"
	"github.com/stipend-run/stipend/pkg/overload"
	"github.com/stipend-run/stipend/services/executor/internal/tools"
	"github.com/stipend-run/stipend/services/executor/internal/view"
)

// Options are what an executor needs.
type Options struct {
	Journal    *journal.Journal
	Config     *config.Live
	Log        *slog.Logger
	Controller stipendv1connect.ControllerServiceClient
	Planner    stipendv1connect.PlannerServiceClient
	Judge      stipendv1connect.JudgeServiceClient
	Memory     stipendv1connect.RunMemoryServiceClient
	// Getenv reads tools' credentials.
	Getenv func(string) string
	// StorePath is the graph projection's file, which may be deleted.
	StorePath string
}

// Executor serves any run, and drives those on the lanes that it has been given through [Executor.Duties].
type Executor struct {
	Options
	turn    atomic.Uint32
	view    *view.View
	tools   *tools.Box
	workers workers
	// used counts the run lanes that were in use at the start.
	used int
	// shares counts each tenant's drivers, and its runs that are being started.
	shares overload.Shares

	mu      sync.Mutex
	lanes   []*lane
	drivers map[string]*driver
}

// Open returns an executor that owns no lane yet.
func Open(ctx context.Context, o Options) (_ *Executor, err error) {
	e := &Executor{Options: o, drivers: map[string]*driver{}, workers: make(workers), tools: tools.New(o.Getenv, o.Log)}
	e.tools.Memory = o.Memory
	if e.used, err = o.Journal.Lanes(ctx, journal.Run, 1); err == nil {
		e.view, err = view.Open(ctx, o.Journal, o.StorePath, o.Log)
	}
	return e, err
}

// Project keeps the graph projection up to date until the context ends.
func (e *Executor) Project(ctx context.Context) error { return e.view.Run(ctx) }

// RegisterPublic serves what users call.
func (e *Executor) RegisterPublic(server *connect.Server) {
	stipendv1connect.RegisterRunServiceHandler(server, runService{e})
}

// Live counts the runs that are being driven.
func (e *Executor) Live() int {
	e.mu.Lock()
	defer e.mu.Unlock()
	return len(e.drivers)
}

// Drain starts no more runs or tool calls, and waits for those in flight. Then it gives the live runs a moment to end.
func (e *Executor) Drain(ctx context.Context, grace time.Duration) {
	e.mu.Lock()
	lanes := slices.Clone(e.lanes)
	e.mu.Unlock()
	for _, l := range lanes {
		l.drain(ctx)
	}
	for deadline := time.Now().Add(grace); e.Live() > 0 && time.Now().Before(deadline); {
		time.Sleep(grace / 50)
	}
}

// Close stops the tools' servers, once the lanes have been given up.
func (e *Executor) Close() { e.tools.Close() }
