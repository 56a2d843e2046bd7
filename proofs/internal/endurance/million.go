package endurance

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"time"

	"connectrpc.com/connect/v2"

	"github.com/stipend-run/stipend/internal/testbed"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/money"
	"github.com/stipend-run/stipend/proofs/internal/harness"
)

const million = 1_000_000

// Million restarts on a long past, whose job keys are all within their window.
var Million = harness.Proof{
	Name: "million", Group: "endurance", About: "with 1,000,000 finished runs and their job keys, a restart is ready in 5 s and stays under 1 GB",
	Run: func(ctx context.Context, r *harness.Report) error {
		s, err := newStage(ctx, r, testbed.Echo, "")
		if err != nil {
			return err
		}
		original, err := s.Runs.StartRun(ctx, pastRequest(0))
		if err != nil {
			return err
		}
		events, err := s.Runs.ListEvents(ctx, &pb.ListEventsRequest{RunId: original.GetRun().GetId()})
		if err != nil {
			return err
		}
		s.Stop()
		p := &past{dir: filepath.Join(s.home, "data", "journal"), original: events.GetEvents(), runs: 1}
		crashRuns := p.runsBetweenCheckpoints()
		r.Fact("runs after the last checkpoint", crashRuns)
		// A run's copies are in the journal and in no query store, as after a restore.
		if err := p.write(ctx, million-crashRuns, true); err != nil {
			return err
		}
		rebuilt, err := s.journal(ctx, "rebuild", "--data", "data")
		if err != nil {
			return err
		}
		r.Fact("seconds to verify and rebuild", rebuilt.took.Seconds())
		// The worst crash leaves all but a whole checkpoint's worth to replay.
		if err := p.write(ctx, million, false); err != nil {
			return err
		}
		if err := s.restart(ctx, "after a crash just before a checkpoint", p); err != nil {
			return err
		}
		s.Stop()
		if err := s.restart(ctx, "after a stop", p); err != nil {
			return err
		}
		spent, err := s.spent(ctx)
		want := s.mock.Owed() + money.Of(original.GetRun().GetLedger().GetSpent())*(million-1)
		r.Check("the balance has every run", spent == want, "%v of %v", spent, want)
		r.Fact("MB on disk", map[string]int64{"journal": size(p.dir) / megabyte, "projections": size(filepath.Join(s.home, "data", "projections")) / megabyte})
		return err
	},
}

func pastRequest(n int) *pb.StartRunRequest {
	return &pb.StartRunRequest{Graph: testbed.Fan("node", 1, 0), Principal: "tenant0/project/user", JobKey: pastKey(n), Wait: true}
}

func pastKey(n int) string { return fmt.Sprintf("nightly-build-%022d", n) }

// restart times a start until a new run has ended, and then watches its memory under load.
func (s *stage) restart(ctx context.Context, when string, p *past) error {
	began := time.Now()
	if err := s.up(ctx); err != nil {
		return err
	}
	if _, err := harness.Get(ctx, s.URL+"/readyz", ""); err != nil {
		return err
	}
	ready, cpu := time.Since(began), s.cpu()
	fresh := pastRequest(0)
	fresh.JobKey = ""
	if _, err := s.Runs.StartRun(ctx, fresh); err != nil {
		return err
	}
	s.report.Check("ready in 5 s "+when, ready < 5*time.Second, "%.2f s, with %.2f s of processor time; a run had ended at %.2f s", ready.Seconds(), cpu, time.Since(began).Seconds())

	// A request's digest covers its job key, so only the original can be repeated. The copies' keys are taken.
	calls := s.mock.Calls()
	again, err := s.Runs.StartRun(ctx, pastRequest(0))
	_, taken := s.Runs.StartRun(ctx, pastRequest(p.runs-1))
	last, lastErr := s.Runs.GetRun(ctx, &pb.GetRunRequest{RunId: p.lastRun})
	if err = errors.Join(err, lastErr); err != nil {
		return err
	}
	s.report.Check("the oldest and the newest run and job key are there",
		again.GetRun().GetId() == p.original[0].GetRunId() && s.mock.Calls() == calls && connect.CodeOf(taken) == connect.CodeAlreadyExists && last.GetRun().GetAnswer() != "",
		"runs %s and %s", again.GetRun().GetId(), last.GetRun().GetId())

	done, stop := s.load(ctx, 16, time.Millisecond)
	time.Sleep(10 * time.Second)
	if err := stop(); err != nil {
		return err
	}
	now, peak, err := s.memory()
	s.report.Check("under 1 GB "+when, peak < 1000, "%d MB at most, and %d after %d pieces of work", peak, now, done.Load())
	return err
}

func size(dir string) (total int64) {
	_ = filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error {
		if err == nil {
			if info, err := entry.Info(); err == nil {
				total += info.Size()
			}
		}
		return nil
	})
	return total
}
