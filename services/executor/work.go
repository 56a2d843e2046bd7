package executor

import (
	"cmp"
	"time"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
)

// work is the part of a run's state that its tasks and the RPCs write too, so it is read only under the lane's lock.
// Approvals and sub-runs are kept by their subject: the id of a tool call, or else of a node.
type work struct {
	calls     map[string]*toolCall
	approvals map[string]*approval
	subRuns   map[string]*pb.SubRun

	waiting *pb.RunWaiting
	pause   *pb.Pause
	// unpaused counts the top-ups, and the end of a pause that got none.
	unpaused     int
	pauseExpired bool
}

// toolCall is what the journal says of one call. Of its attempts, it has the latest.
type toolCall struct {
	called    *pb.ToolCalled
	attempt   *pb.ToolStarted
	startedAt time.Time
	resource  string
	result    *pb.ToolEnded
}

type approval struct {
	asked *pb.Approval
	// resolved is nil while it is pending.
	resolved *pb.ApprovalResolved
}

// subject is what an approval or a sub-run is for.
func subject(of interface {
	GetCallId() string
	GetNodeId() string
},
) string {
	return cmp.Or(of.GetCallId(), of.GetNodeId())
}

// apply folds in an event, and reports whether it is one of this part's.
func (w *work) apply(e *pb.Event) bool {
	switch kind := e.GetKind().(type) {
	case *pb.Event_ToolCalled:
		put(&w.calls, kind.ToolCalled.GetCallId(), &toolCall{called: kind.ToolCalled})
	case *pb.Event_ToolStarted:
		call := w.calls[kind.ToolStarted.GetCallId()]
		call.attempt, call.startedAt = kind.ToolStarted, e.GetTime().AsTime()
	case *pb.Event_ResourceCreated:
		w.calls[kind.ResourceCreated.GetCallId()].resource = kind.ResourceCreated.GetResourceId()
	case *pb.Event_ToolEnded:
		w.calls[kind.ToolEnded.GetCallId()].result = kind.ToolEnded
	case *pb.Event_ApprovalRequested:
		put(&w.approvals, subject(kind.ApprovalRequested), &approval{asked: kind.ApprovalRequested})
	case *pb.Event_ApprovalResolved:
		w.approvals[subject(kind.ApprovalResolved)].resolved = kind.ApprovalResolved
	case *pb.Event_SubRunStarted:
		put(&w.subRuns, subject(kind.SubRunStarted), kind.SubRunStarted)
	case *pb.Event_SubRunEnded:
		w.subRuns[subject(kind.SubRunEnded)] = kind.SubRunEnded
	case *pb.Event_RunPaused:
		w.pause = kind.RunPaused
	case *pb.Event_RunWaiting:
		w.waiting = kind.RunWaiting
	case *pb.Event_RunResumed:
		if w.waiting = nil; kind.RunResumed.GetToppedUp() || kind.RunResumed.GetPauseExpired() {
			w.pause, w.unpaused, w.pauseExpired = nil, w.unpaused+1, w.pauseExpired || kind.RunResumed.GetPauseExpired()
		}
	default:
		return false
	}
	return true
}

func put[V any](m *map[string]V, key string, value V) {
	if *m == nil {
		*m = map[string]V{}
	}
	(*m)[key] = value
}
