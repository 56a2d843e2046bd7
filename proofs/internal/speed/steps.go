package speed

import (
	"context"
	"fmt"

	"github.com/stipend-run/stipend/internal/testbed"
	"github.com/stipend-run/stipend/pkg/client"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/proofs/internal/harness"
)

const steps = 10

// recorded are steps/s on two shared cores with an fsync of 0.15 ms, by concurrency. The peers meter nothing.
var recorded = map[int]map[string]int{
	1:  {"a bare prototype of the lanes": 894, "Restate 1.7.12, tuned": 661, "DBOS Go 1.9.0": 896},
	64: {"a bare prototype of the lanes": 7225, "Restate 1.7.12, tuned": 3295, "DBOS Go 1.9.0": 1860},
}

// Steps is runs of ten steps in a row, each a metered model call.
var Steps = harness.Proof{Name: "bench-steps", Group: "bench", About: "metered steps a second, and fsyncs a step", Run: benchSteps}

// tenSteps is one run.
func (s *stage) tenSteps() Work {
	c, req := client.New(s.URL, s.key), &pb.StartRunRequest{Graph: testbed.Chain("n", steps, 0), Budget: "1", Wait: true}
	return func(ctx context.Context) error {
		started, err := c.Runs.StartRun(ctx, req)
		if run := started.GetRun(); err == nil && len(run.GetLedger().GetCharges()) != steps {
			err = fmt.Errorf("run %s is %v: %s", run.GetId(), run.GetState(), run.GetReason())
		}
		return err
	}
}

func benchSteps(ctx context.Context, r *harness.Report) error {
	s, err := newStage(ctx, r)
	if err != nil {
		return err
	}
	for _, concurrency := range []int{1, 64} {
		before, err := s.commits(ctx)
		if err != nil {
			return err
		}
		calls := s.provider.calls.Load()
		results, err := Compare(ctx, concurrency, s.caughtUp, s.tenSteps())
		if err != nil {
			return err
		}
		after, err := s.commits(ctx)
		if err != nil {
			return err
		}
		result, done := results[0], int64(results[0].Done*steps)
		fsyncs := (after - before) / float64(done)
		r.Fact(fmt.Sprint("concurrency ", concurrency), map[string]any{
			"steps/s": result.PerSecond * steps, "spread": []float64{result.Spread[0] * steps, result.Spread[1] * steps},
			"fsyncs a step": float64(int(fsyncs*1000)) / 1000, "steps/s recorded elsewhere": recorded[concurrency],
		})
		r.Check("every step was one provider call", s.provider.calls.Load()-calls == done, "%d steps", done)
		if concurrency > 1 {
			r.Check("under load, a step takes far less than one fsync", fsyncs < 0.5, "%.3f", fsyncs)
		}
	}
	return nil
}
