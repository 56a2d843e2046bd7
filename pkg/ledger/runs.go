package ledger

import (
	"time"

	"google.golang.org/protobuf/proto"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/money"
)

// runKeyIdle is how long a run key outlives its last call. A person may leave an agent open overnight.
const runKeyIdle = 24 * time.Hour

// Open opens a run's account. If the job key already has a run, it returns that
// run's id instead. An external job whose run has closed goes on in a new run,
// with only the money that the earlier one left. The event takes over opened.
func (s *State) Open(now time.Time, runID string, opened *pb.RunOpened) (string, []*pb.Event, error) {
	if s.data.GetRuns()[runID] != nil {
		return runID, nil, nil
	}
	if parent := s.data.GetRuns()[opened.GetParent().GetRunId()]; opened.GetParent() != nil && (parent == nil || parent.GetSealed()) {
		return "", nil, ErrClosed
	}
	tenant := tenantOf(opened.GetPrincipal())
	if job := s.job(opened); job != nil && now.UnixNano() < job.expires() {
		switch {
		case job.request() != requestOf(opened):
			return "", nil, ErrJobTaken
		case opened.GetKind() != pb.RunKind_RUN_KIND_EXTERNAL || s.data.GetRuns()[job.runID()] != nil:
			return job.runID(), nil, nil
		}
		opened = proto.CloneOf(opened) // the request may be decided again
		opened.Budget, opened.Continues = money.Amount(job.left()).String(), job.runID()
		opened.JobExpires = timestamp(job.expires())
	}
	return runID, []*pb.Event{{Tenant: tenant, RunId: runID, Kind: &pb.Event_RunOpened{RunOpened: opened}}}, nil
}

// ChangeKey issues or withdraws a key of an open run.
func (s *State) ChangeKey(runID string, change *pb.RunKeyChanged) []*pb.Event {
	return []*pb.Event{{Tenant: tenantOf(s.data.GetRuns()[runID].GetOpened().GetPrincipal()), RunId: runID, Kind: &pb.Event_RunKeyChanged{RunKeyChanged: change}}}
}

// Ending says why a run is being closed.
type Ending int

const (
	// Done means that its work is over.
	Done Ending = iota
	// Canceled means that someone stopped it. A canceled job gets no more money.
	Canceled
	// Abandoned means that it never started.
	Abandoned
)

// NeverBegan is the reason that an abandoned run ends with.
const NeverBegan = "the server stopped before the run began: start it again"

// Close closes a run, or seals it if it has open holds or sub-runs. [State.Finish] then closes it after the last of them.
func (s *State) Close(runID string, why Ending) []*pb.Event {
	run := s.data.GetRuns()[runID]
	busy := run.GetOpenHolds() > 0 || len(run.GetBelow()) > 0
	switch {
	case run == nil || run.GetSealed() && (why != Abandoned || busy):
		return nil
	case !busy && why != Canceled:
		return closed(runID, run, why == Abandoned)
	}
	return []*pb.Event{{Tenant: tenantOf(run.GetOpened().GetPrincipal()), RunId: runID, Kind: &pb.Event_RunSealed{RunSealed: &pb.RunSealed{Canceled: why == Canceled}}}}
}

// Finish closes a sealed run that has no open hold left.
func (s *State) Finish(runID string) []*pb.Event {
	run := s.data.GetRuns()[runID]
	if !run.GetSealed() || run.GetOpenHolds() > 0 || len(run.GetBelow()) > 0 {
		return nil
	}
	return closed(runID, run, false)
}

func closed(runID string, run *pb.RunAccount, abandoned bool) []*pb.Event {
	end := &pb.RunClosed{Abandoned: abandoned}
	switch {
	case abandoned:
		end.State, end.Reason = pb.RunState_RUN_STATE_FAILED, NeverBegan
	case run.GetOpened().GetKind() != pb.RunKind_RUN_KIND_EXTERNAL:
		// The executor writes the terminal event.
	case run.GetCanceled():
		end.State = pb.RunState_RUN_STATE_CANCELED
	case run.GetExhausted() != "":
		end.State, end.Reason = pb.RunState_RUN_STATE_EXHAUSTED, run.GetExhausted()
	case !run.GetServed() && run.GetFailure() != "":
		end.State, end.Reason = pb.RunState_RUN_STATE_FAILED, run.GetFailure()
	default:
		end.State = pb.RunState_RUN_STATE_COMPLETED
	}
	return []*pb.Event{{Tenant: tenantOf(run.GetOpened().GetPrincipal()), RunId: runID, Kind: &pb.Event_RunClosed{RunClosed: end}}}
}

// Idle lists the external runs that have had no call for as long as they allow.
func (s *State) Idle(now time.Time) (runIDs []string) {
	for id, run := range s.data.GetRuns() {
		if run.GetOpened().GetKind() != pb.RunKind_RUN_KIND_EXTERNAL || run.GetOpenHolds() > 0 {
			continue
		}
		idle := run.GetOpened().GetIdle().AsDuration()
		if len(run.GetKeys()) > 0 {
			idle = max(idle, runKeyIdle)
		}
		if now.Sub(time.Unix(0, run.GetActive())) >= idle {
			runIDs = append(runIDs, id)
		}
	}
	return runIDs
}

// Left is what a run can still spend before its final answer, within every cap above it.
func (s *State) Left(now time.Time, rules *Rules, runID string) money.Amount {
	run := s.data.GetRuns()[runID]
	if run == nil {
		return 0
	}
	above := s.chain(now, rules, run)
	left := above.tightest().Left()
	for run := range s.lineage(runID, run.GetAbove()) {
		left = min(left, standing(now, run, false).Left)
	}
	return max(0, left)
}
