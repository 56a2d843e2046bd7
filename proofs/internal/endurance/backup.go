package endurance

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"time"

	"github.com/stipend-run/stipend/internal/testbed"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/money"
	"github.com/stipend-run/stipend/pkg/simulator"
	"github.com/stipend-run/stipend/proofs/internal/harness"
)

// findings are what `stipend journal --json` prints.
type findings struct {
	Commits, Events, LiveRuns int
	Accounts                  map[string]struct{ Spent, Unconfirmed, Held string }
	took                      time.Duration
}

func (f *findings) spent() (total money.Amount) {
	for n := range 4 {
		total += money.Of(f.Accounts[fmt.Sprint("tenant", n)].Spent)
	}
	return total
}

// journal runs a `stipend journal` command in the stage's home, where it finds the stage's server.
func (s *stage) journal(ctx context.Context, args ...string) (*findings, error) {
	command := exec.CommandContext(ctx, s.report.Arguments.Binary, slices.Concat([]string{"journal"}, args, []string{"--json"})...)
	command.Dir, command.Env, command.Stderr = s.home, testbed.Environ(s.home, "STIPEND_CONFIG="+filepath.Join(s.home, "config")), os.Stderr
	began := time.Now()
	output, err := command.Output()
	if err != nil {
		return nil, fmt.Errorf("stipend journal %v: %w", args, err)
	}
	found := &findings{took: time.Since(began).Round(time.Millisecond)}
	return found, json.Unmarshal(output, found)
}

// Backup takes one while runs, calls and holds are in flight, and serves it.
var Backup = harness.Proof{
	Name: "bench-backup", Group: "bench", About: "a backup under load restores, verifies, and has the same balances",
	Run: func(ctx context.Context, r *harness.Report) error {
		s, err := newStage(ctx, r, simulator.Default, "")
		if err != nil {
			return err
		}
		done, stop := s.load(ctx, 32, time.Millisecond)
		time.Sleep(5 * time.Second)
		before, beforeErr := s.spent(ctx)
		worked := done.Load()
		taken, backupErr := s.journal(ctx, "backup", "busy.backup")
		worked = done.Load() - worked
		after, afterErr := s.spent(ctx)
		if err := errors.Join(beforeErr, backupErr, afterErr, stop()); err != nil {
			return err
		}
		r.Check("the server worked on during the backup", worked > 0 && taken.LiveRuns > 0, "%d pieces of work, and %d live runs in the backup", worked, taken.LiveRuns)
		r.Check("the backup has all that was spent before it", before <= taken.spent() && taken.spent() <= after, "%v <= %v <= %v", before, taken.spent(), after)
		quiet, err := s.journal(ctx, "backup", "quiet.backup")
		if err != nil {
			return err
		}
		r.Check("one at rest equals the provider's bill", quiet.spent() == s.mock.Owed(), "%v and %v", quiet.spent(), s.mock.Owed())

		s.Stop()
		if err := os.RemoveAll(filepath.Join(s.home, "data")); err != nil {
			return err
		}
		restored, err := s.journal(ctx, "restore", "busy.backup", "--data", "data")
		if err != nil {
			return err
		}
		verified, err := s.journal(ctx, "verify", "--data", "data")
		if err != nil {
			return err
		}
		r.Check("the restored journal verifies, with the same balances", reflect.DeepEqual(verified.Accounts, taken.Accounts) && verified.Events == taken.Events,
			"%d accounts, %d events", len(verified.Accounts), verified.Events)
		r.Fact("commits", taken.Commits)
		r.Fact("seconds", map[string]float64{"backup": taken.took.Seconds(), "restore": restored.took.Seconds(), "verify": verified.took.Seconds()})
		if err := s.up(ctx); err != nil {
			return err
		}
		return s.checkResumed(ctx)
	},
}

// checkResumed waits for the runs that were live in the backup.
func (s *stage) checkResumed(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	live, err := s.Runs.ListRuns(ctx, &pb.ListRunsRequest{State: pb.RunState_RUN_STATE_RUNNING, PageSize: 1000})
	for _, run := range live.GetRuns() {
		if run.GetKind() != pb.RunKind_RUN_KIND_EXTERNAL { // those end when they have been idle
			ended, waitErr := s.Runs.GetRun(ctx, &pb.GetRunRequest{RunId: run.GetId(), Wait: true})
			err = errors.Join(err, waitErr, testbed.Audit(ended.GetRun()))
		}
	}
	s.report.Check("a server on it ends the runs that were live", err == nil, "errors: %v", err)
	return nil
}
