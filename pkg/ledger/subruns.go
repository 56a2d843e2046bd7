package ledger

import (
	"cmp"
	"fmt"
	"iter"
	"maps"
	"slices"
	"time"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/money"
	"github.com/stipend-run/stipend/pkg/policy"
)

// A sub-run's ceiling locks nothing. Each of its holds is taken on every run
// above it as well, and counts there as that run's own would.

// lineage yields a run and those above it, leaving out any that has closed.
func (s *State) lineage(runID string, above []string) iter.Seq[*pb.RunAccount] {
	return func(yield func(*pb.RunAccount) bool) {
		if run := s.data.GetRuns()[runID]; run != nil && !yield(run) {
			return
		}
		for _, id := range above {
			if run := s.data.GetRuns()[id]; run != nil && !yield(run) {
				return
			}
		}
	}
}

// SubRuns lists a run's open sub-runs.
func (s *State) SubRuns(runID string) []string {
	return slices.Sorted(maps.Keys(s.data.GetRuns()[runID].GetBelow()))
}

// adopt puts a new run below its parent, if it has one.
func (s *State) adopt(runID string, run *pb.RunAccount) error {
	parentID := run.GetOpened().GetParent().GetRunId()
	if parentID == "" {
		return nil
	}
	parent := s.data.GetRuns()[parentID]
	if parent == nil {
		return fmt.Errorf("%w: run %s opens below %s, which is not open", ErrCorrupt, runID, parentID)
	}
	run.Above = append([]string{parentID}, parent.GetAbove()...)
	put(&parent.Below, runID, true)
	return nil
}

// underRuns lowers a call's standing to that of each run above its own.
// It returns the one with less left than any account has, or "".
func (s *State) underRuns(now time.Time, d *decision) (tightest string) {
	own := &d.standing
	for _, id := range d.run.GetAbove() {
		above := standing(now, s.data.GetRuns()[id], false)
		if own.Runs = append(own.Runs, above); above.Left < own.Above {
			own.Above, tightest = above.Left, id
		}
		if above.Tokens < own.Tokens {
			own.Tokens, own.MaxTokens, own.UsedTokens = above.Tokens, above.MaxTokens, above.UsedTokens
		}
		own.Calls, own.Hops, own.Overdue = min(own.Calls, above.Calls), min(own.Hops, above.Hops), own.Overdue || above.Overdue
		own.MaxDepth, own.MaxFanOut = lower(own.MaxDepth, above.MaxDepth), lower(own.MaxFanOut, above.MaxFanOut)
	}
	return tightest
}

// lower is the lower of two limits, where zero is none.
func lower(a, b int32) int32 { return min(cmp.Or(a, b), cmp.Or(b, a)) }

// crowdedRun returns a run above in which open holds leave no room, or "".
func (s *State) crowdedRun(now time.Time, run *pb.RunAccount, amount money.Amount, tokens int64) string {
	for _, id := range run.GetAbove() {
		above := s.data.GetRuns()[id]
		if room := standing(now, above, false); amount > 0 && amount > room.Left-money.Amount(above.GetBalance().GetHeld()) || tokens > room.Tokens-above.GetHeldTokens() {
			return id
		}
	}
	return ""
}

func (d *decision) refuseAbove(runID string, v policy.Verdict) Outcome {
	v.Reason = fmt.Sprintf("the call may cost %v, which is more than run %s above it has left", v.Amount, runID)
	return d.decline(v, runID)
}

// pauses reports whether a refusal is for the money of a run that waits for a top-up.
func (d *decision) pauses(v policy.Verdict, account string) bool {
	above := d.run.GetAbove()
	if !d.Pause || v.Decision != pb.Decision_DECISION_REFUSE {
		return false
	} else if len(above) > 0 {
		return v.Cause == pb.Cause_CAUSE_CAP && account == above[len(above)-1]
	}
	return v.Cause == pb.Cause_CAUSE_BUDGET
}
