package endurance

import (
	"context"
	"math"
	"path/filepath"

	"golang.org/x/sync/errgroup"

	"github.com/stipend-run/stipend/internal/testbed"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/proofs/internal/harness"
)

// Sizing measures what a model call costs, in figures that other work on the machine hardly changes.
var Sizing = harness.Proof{
	Name: "bench-sizing", Group: "bench", About: "processor time and disk for each compatible call, and each step of a run",
	Run: func(ctx context.Context, r *harness.Report) error {
		const steps = 10
		if err := measure(ctx, r, "a compatible call", 1, func(s *stage) error { return drain(s.chat(ctx, false)) }); err != nil {
			return err
		}
		return measure(ctx, r, "a step of a run", steps, func(s *stage) error {
			_, err := s.Runs.StartRun(ctx, &pb.StartRunRequest{Graph: testbed.Chain("step", steps, 0), Budget: "1", Wait: true})
			return err
		})
	},
}

// measure has 64 clients make 10,000 calls, so many with each piece of work.
func measure(ctx context.Context, r *harness.Report, what string, each int, work func(*stage) error) error {
	const calls = 10_000
	s, err := newStage(ctx, r, testbed.Echo, "")
	if err != nil {
		return err
	}
	idle := s.cpu()
	var group errgroup.Group
	group.SetLimit(64)
	for range calls / each {
		group.Go(func() error { return work(s) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	spent, err := s.spent(ctx)
	r.Check("the ledger equals the provider's bill for "+what, spent == s.mock.Owed() && s.mock.Calls() == calls, "%v and %v", spent, s.mock.Owed())
	cpu := s.cpu() - idle
	s.Stop()
	r.Fact(what, map[string]any{
		"processor ms": math.Round(cpu*1e5/calls) / 100, "journal bytes": size(filepath.Join(s.home, "data", "journal")) / calls,
		"projection bytes": size(filepath.Join(s.home, "data", "projections")) / calls,
	})
	return err
}
