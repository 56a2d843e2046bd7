package speed

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/stipend-run/stipend/internal/testbed"
	"github.com/stipend-run/stipend/pkg/client"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/proofs/internal/harness"
)

const steps = 10

// Steps is runs of ten steps in a row, beside Restate and DBOS, which meter nothing.
var Steps = harness.Proof{Name: "bench-steps", Group: "bench", About: "steps a second beside Restate and DBOS", Install: engineInstalls, Run: benchSteps}

// SlowDisk is the metered runs of [Steps] on a disk like a cloud's.
var SlowDisk = harness.Proof{
	Name: "bench-slow-disk", Group: "bench", About: "the same, with 2 ms added to each fsync", Install: engineInstalls, Shares: Steps.Name, Run: benchSlowDisk,
}

// engine is Stipend. It has no empty step, so its cheapest stands in.
func (s *stage) engine() engine {
	c := client.New(s.URL, s.key)
	work := func(graph *pb.Graph, charges int) Work {
		req := &pb.StartRunRequest{Graph: graph, Budget: "1", Wait: true}
		return func(ctx context.Context) error {
			started, err := c.Runs.StartRun(ctx, req)
			run := started.GetRun()
			failed := slices.ContainsFunc(run.GetNodes(), func(n *pb.Node) bool { return n.GetState() != pb.NodeState_NODE_STATE_SUCCEEDED })
			if err == nil && (failed || len(run.GetNodes()) != steps || len(run.GetLedger().GetCharges()) != charges) {
				err = fmt.Errorf("run %s is %v: %s", run.GetId(), run.GetState(), run.GetReason())
			}
			return err
		}
	}
	return engine{"Stipend", work(testbed.Chain("n", steps, 0), steps), work(testbed.Reminders(steps), 0)}
}

// race is Stipend and then its rivals, on one disk and before one provider.
type race struct {
	*stage
	engines []engine
}

func newRace(ctx context.Context, r *harness.Report, d *disk) (*race, error) {
	binary, err := d.on(r, "Stipend", r.Arguments.Binary)
	if err != nil {
		return nil, err
	}
	s, err := stageOf(ctx, r, binary)
	if err != nil {
		return nil, err
	}
	return s.newRace(ctx, r, d)
}

func (s *stage) newRace(ctx context.Context, r *harness.Report, d *disk) (*race, error) {
	engines := []engine{s.engine()}
	for _, start := range []func(context.Context, *harness.Report, *disk, string) (engine, error){startRestate, startDBOSOnPostgres, startDBOSOnSQLite} {
		e, err := start(ctx, r, d, s.provider.URL)
		if engines = append(engines, e); err != nil {
			return nil, err
		}
	}
	return &race{s, engines}, nil
}

// heat reports each engine's rate, and returns the first's over that of the fastest of the others.
func (c *race) heat(ctx context.Context, r *harness.Report, name string, concurrency int, calls bool) (Series, []Result, error) {
	works := make([]Work, len(c.engines))
	for i, e := range c.engines {
		works[i] = map[bool]Work{true: e.calls, false: e.empty}[calls]
	}
	called := c.provider.Calls.Load()
	before, err := c.commits(ctx)
	if err != nil {
		return nil, nil, err
	}
	results, err := Compare(ctx, concurrency, c.caughtUp, works...)
	if err != nil {
		return nil, nil, err
	}
	rates, done := map[string]Series{}, 0
	for i, result := range results {
		rates[c.engines[i].name], done = result.PerSecond.Times(steps), done+result.Done*steps
	}
	r.Fact(name+": steps/s", rates)
	after, err := c.commits(ctx)
	r.Fact(name+": Stipend", map[string]Series{"commits a step": {(after - before) / float64(results[0].Done*steps)}, "ms until the projections are stored": results[0].SettleMs})
	if called = c.provider.Calls.Load() - called; calls {
		r.Check(name+": every step was one provider call", called == int64(done), "%d calls for %d steps", called, done)
	}
	fastest := slices.MaxFunc(results[1:], func(a, b Result) int { return cmp.Compare(a.PerSecond.Median(), b.PerSecond.Median()) })
	return results[0].PerSecond.Over(fastest.PerSecond), results, err
}

func benchSteps(ctx context.Context, r *harness.Report) error {
	c, err := newRace(ctx, r, new(disk))
	if err != nil {
		return err
	}
	for _, row := range []struct {
		calls       bool
		concurrency int
		target      float64
	}{{true, 1, 1}, {true, 64, 2}, {false, 1, 2}, {false, 64, 4}} {
		name := fmt.Sprintf("%s, concurrency %d", map[bool]string{true: "model calls", false: "no-op steps"}[row.calls], row.concurrency)
		ratio, _, err := c.heat(ctx, r, name, row.concurrency, row.calls)
		if err != nil {
			return err
		}
		atLeast(r, name+": times the fastest peer", ratio, row.target)
	}
	return nil
}

func benchSlowDisk(ctx context.Context, r *harness.Report) error {
	d := &disk{added: 2 * time.Millisecond, logs: map[string]string{}}
	c, err := newRace(ctx, r, d)
	if err != nil {
		return err
	}
	for _, concurrency := range []int{1, 64} {
		name, before, syncs := fmt.Sprint("model calls, concurrency ", concurrency), map[string]int{}, map[string]Series{}
		for _, e := range c.engines {
			before[e.name] = d.delayed(e.name)
		}
		ratio, results, err := c.heat(ctx, r, name, concurrency, true)
		if err != nil {
			return err
		}
		for i, e := range c.engines {
			syncs[e.name] = Series{float64(d.delayed(e.name)-before[e.name]) / float64(results[i].Done*steps)}
			if concurrency == 1 {
				r.Check(e.name+" syncs every step", syncs[e.name][0] >= 1, "%.2f fsyncs a step", syncs[e.name][0])
			}
		}
		r.Fact(name+": fsyncs a step", syncs)
		r.Fact(name+": times the fastest peer", ratio)
	}
	return nil
}
