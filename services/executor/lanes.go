package executor

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/stipend-run/stipend/pkg/cluster"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/journal"
	"github.com/stipend-run/stipend/pkg/rpc"
	"github.com/stipend-run/stipend/pkg/runid"
)

// orphansEvery is how often a lane looks for accounts that a former owner opened too late for its takeover to see.
const orphansEvery = 5 * time.Second

// lane is a run lane, and the machine that its events fold into. A run leaves it with its terminal event.
type lane struct {
	*journal.Lane
	executor *Executor
	number   int
	runs     map[string]*run

	// Drivers stop when life ends, and leave their runs to the lane's next owner.
	life    context.Context //nolint:containedctx // runs outlive the requests that start them
	stop    context.CancelFunc
	drivers sync.WaitGroup
	// opening has the ids of runs whose account may be open before the lane knows them.
	opening sync.Map
	// unsaved has the tenants whose ledger the next commit waits for: see early.go.
	unsaved sync.Map

	// busy counts the starts and the tool calls that a handover waits for. None begins once the lane is leaving.
	gate    sync.Mutex
	leaving bool
	busy    sync.WaitGroup
}

// Duties are the run lanes.
func (e *Executor) Duties() []cluster.Duty {
	names := func() []string { return journal.Run.Names(max(e.used, e.Config.Load().Runtime.Lanes.Run)) }
	return []cluster.Duty{{Prefix: string(journal.Run), Names: names, Take: e.take}}
}

// take replays a lane, and drives the runs that were live on it.
func (e *Executor) take(ctx context.Context, name string) (_ cluster.Holding, err error) {
	l := &lane{executor: e, number: journal.Run.Number(name), runs: map[string]*run{}}
	if l.Lane, err = e.Journal.Own(ctx, name, l); err != nil {
		return nil, err
	}
	l.life, l.stop = context.WithCancel(context.Background())
	if err := l.closeOrphans(ctx); err != nil {
		l.Close(ctx)
		return nil, fmt.Errorf("lane %s: %w", name, err)
	}
	var live []*driver
	for _, r := range l.runs {
		live = append(live, e.newDriver(l, r))
	}
	for _, d := range live {
		l.drivers.Go(func() { d.drive(l.life, true) })
	}
	l.drivers.Go(func() {
		defer l.stop()
		for tick := time.Tick(orphansEvery); l.life.Err() == nil; {
			select {
			case <-tick:
				_ = l.closeOrphans(l.life) // the next turn tries again
			case <-l.Done():
				return
			case <-l.life.Done():
			}
		}
	})
	e.mu.Lock()
	defer e.mu.Unlock()
	e.lanes = append(e.lanes, l)
	return l, nil
}

// closeOrphans closes this lane's accounts that have no run. Each was opened just before a crash, and nobody was told of it.
func (l *lane) closeOrphans(ctx context.Context) error {
	for req, more := new(pb.ListOpenRunsRequest), true; more; req.Lane++ {
		open, err := l.executor.Controller.ListOpenRuns(ctx, req)
		if more = open.GetMore(); err != nil {
			return fmt.Errorf("list open runs: %w", err)
		}
		var orphans []*pb.RunRef
		_, err = l.Update(func(*journal.Tx) error {
			for _, ref := range open.GetRuns() {
				_, opening := l.opening.Load(ref.GetId())
				if n, _ := runid.Lane(ref.GetId()); n == l.number && !opening && l.runs[ref.GetId()] == nil {
					orphans = append(orphans, ref)
				}
			}
			return nil
		})
		if err == nil && len(orphans) > 0 {
			err = l.Prove(ctx) // or they may be a later owner's runs
		}
		for _, ref := range orphans {
			if err == nil {
				_, err = l.executor.Controller.CloseRun(ctx, &pb.CloseRunRequest{Run: ref, Abandon: true})
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// enter counts a piece of work that a handover waits for, unless the lane is leaving. The caller ends it with l.busy.Done.
func (l *lane) enter() bool {
	l.gate.Lock()
	defer l.gate.Unlock()
	if !l.leaving {
		l.busy.Add(1)
	}
	return !l.leaving
}

func (l *lane) drain(ctx context.Context) {
	l.gate.Lock()
	l.leaving = true
	l.gate.Unlock()
	idle := make(chan struct{})
	go func() { l.busy.Wait(); close(idle) }()
	select {
	case <-idle:
	case <-l.life.Done():
	case <-ctx.Done():
	}
}

// stopped is an error once the lane's runs are no longer driven.
func (l *lane) stopped() error {
	if l != nil && l.life.Err() != nil {
		return rpc.ErrStopping
	}
	return nil
}

// Close leaves the live runs to the next owner. Their model calls go on in the controller, and it gets their results.
func (l *lane) Close(ctx context.Context) {
	l.drain(ctx)
	e := l.executor
	e.mu.Lock()
	e.lanes = slices.DeleteFunc(e.lanes, func(other *lane) bool { return other == l })
	e.mu.Unlock()
	l.stop()
	l.busy.Wait()
	l.drivers.Wait()
	l.Lane.Close(ctx)
}

// nextLane returns a lane for a new run, which it has entered. An executor that has none sends the request on.
func (e *Executor) nextLane(ctx context.Context) (*lane, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	turn := int(e.turn.Add(1) % (1 << 30))
	for i := range e.lanes {
		if l := e.lanes[(turn+i)%len(e.lanes)]; l.enter() {
			return l, nil
		}
	}
	return nil, cluster.Elsewhere(ctx, journal.Run.Lane(turn%e.Config.Load().Runtime.Lanes.Run))
}

// laneOf returns a run's lane, or sends the request on to its owner.
func (e *Executor) laneOf(ctx context.Context, runID string) (*lane, error) {
	n, _ := runid.Lane(runID)
	e.mu.Lock()
	defer e.mu.Unlock()
	if i := slices.IndexFunc(e.lanes, func(l *lane) bool { return l.number == n }); i >= 0 {
		return e.lanes[i], nil
	}
	return nil, cluster.Elsewhere(ctx, journal.Run.Lane(n))
}
