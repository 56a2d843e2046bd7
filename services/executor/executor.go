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
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"connectrpc.com/connect/v2"

	"github.com/stipend-run/stipend/pkg/config"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/gen/stipend/v1/stipendv1connect"
	"github.com/stipend-run/stipend/pkg/journal"
	"github.com/stipend-run/stipend/pkg/rpc"
	"github.com/stipend-run/stipend/pkg/runid"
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
	// Getenv reads tools' credentials.
	Getenv func(string) string
	// StorePath is the graph projection's file, which may be deleted.
	StorePath string
}

// Executor owns every run lane.
type Executor struct {
	Options
	lanes []*lane
	turn  atomic.Uint32
	view  *view.View
	tools *tools.Box
	// calling counts the tool calls in flight.
	calling atomic.Int64

	// Drivers, and runs that are being opened, are counted in working, and stop when life ends.
	mu      sync.Mutex
	drivers map[string]*driver
	working sync.WaitGroup
	life    context.Context //nolint:containedctx // runs outlive the requests that start them
	stop    context.CancelFunc
}

// Open takes over the run lanes. Runs go on once [Executor.Resume] is called.
func Open(ctx context.Context, o Options) (_ *Executor, err error) {
	e := &Executor{Options: o, drivers: map[string]*driver{}, tools: tools.New(o.Getenv, o.Log)}
	e.life, e.stop = context.WithCancel(context.WithoutCancel(ctx))
	defer func() {
		if err != nil {
			e.Close(ctx)
		}
	}()
	lanes, err := o.Journal.Lanes(ctx, journal.Run, o.Config.Load().Runtime.Lanes.Run)
	if err != nil {
		return nil, err
	}
	for n := range lanes {
		l := &lane{runs: map[string]*run{}}
		if l.Lane, err = o.Journal.Own(ctx, journal.Run.Lane(n), l); err != nil {
			return nil, err
		}
		e.lanes = append(e.lanes, l)
	}
	e.view, err = view.Open(ctx, o.Journal, o.StorePath, o.Log)
	return e, err
}

// Resume drives the runs that were live when the last process stopped. Call it before serving.
func (e *Executor) Resume(ctx context.Context) error {
	open, err := e.Controller.ListOpenRuns(ctx, &pb.ListOpenRunsRequest{})
	if err != nil {
		return fmt.Errorf("list open runs: %w", err)
	}
	for _, ref := range open.GetRuns() {
		// An account without a run was opened just before a crash, and nobody was told of it.
		if n, ok := runid.Lane(ref.GetId()); !ok || n >= len(e.lanes) || e.lanes[n].runs[ref.GetId()] == nil {
			_, closeErr := e.Controller.CloseRun(ctx, &pb.CloseRunRequest{Run: ref, Abandon: true})
			err = errors.Join(err, closeErr)
		}
	}
	var live []*driver
	for _, l := range e.lanes {
		for _, r := range l.runs {
			live = append(live, e.newDriver(l, r))
		}
	}
	for _, d := range live {
		e.working.Go(func() { d.drive(e.life, true) })
	}
	return err
}

// Project keeps the graph projection up to date until the context ends.
func (e *Executor) Project(ctx context.Context) error { return e.view.Run(ctx) }

// RegisterPublic serves what users call.
func (e *Executor) RegisterPublic(server *connect.Server) {
	stipendv1connect.RegisterRunServiceHandler(server, runService{e})
}

// Lanes lists the lanes that the executor cannot work without.
func (e *Executor) Lanes() (lanes []*journal.Lane) {
	for _, l := range e.lanes {
		lanes = append(lanes, l.Lane)
	}
	return lanes
}

// Live counts the runs that are being driven.
func (e *Executor) Live() int {
	e.mu.Lock()
	defer e.mu.Unlock()
	return len(e.drivers)
}

// begin counts a piece of work, unless the executor is stopping. The caller ends it with e.working.Done.
func (e *Executor) begin() error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.life.Err() != nil {
		return rpc.ErrStopping
	}
	e.working.Add(1)
	return nil
}

// Drain waits for the tool calls in flight, or until the context ends. A controller that is draining admits no more.
func (e *Executor) Drain(ctx context.Context) {
	for e.calling.Load() > 0 && ctx.Err() == nil {
		time.Sleep(5 * time.Millisecond)
	}
}

// Stop gives the live runs a moment to end, and leaves the rest to the next start.
func (e *Executor) Stop(grace time.Duration) {
	for deadline := time.Now().Add(grace); e.Live() > 0 && time.Now().Before(deadline); {
		time.Sleep(grace / 50)
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.stop()
}

// Close gives up the lanes. Drain the controller first, or it waits for the calls in flight.
func (e *Executor) Close(ctx context.Context) {
	e.Stop(0)
	e.working.Wait()
	e.tools.Close()
	for _, l := range e.lanes {
		l.Close(ctx)
	}
}
