package view

import (
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/money"
)

// shownArguments is how much of a call's arguments a run shows.
const shownArguments = 200

// applyWork folds in the events of tools, approvals, pauses and sub-runs. Snapshots share the
// approvals, tool calls and sub-runs, so each is replaced, never changed.
func (r *record) applyWork(e *pb.Event) {
	run := r.GetRun()
	switch kind := e.GetKind().(type) {
	case *pb.Event_ToolCalled:
		called := kind.ToolCalled
		use := &pb.ToolUse{Id: called.GetCallId(), Tool: called.GetTool(), Arguments: short(called.GetArguments(), shownArguments), State: pb.ToolState_TOOL_STATE_RUNNING}
		r.change(called.GetNodeId(), func(n *pb.Node) { n.ToolCalls = append(n.ToolCalls, use) })
	case *pb.Event_ToolEnded:
		ended := kind.ToolEnded
		r.changeCall(ended.GetNodeId(), ended.GetCallId(), func(u *pb.ToolUse) {
			u.State, u.Error, u.Source = ended.GetState(), short(ended.GetError(), 5*shownArguments), ended.GetSource()
		})
	case *pb.Event_ApprovalRequested:
		asked := kind.ApprovalRequested
		if r.Resolved == nil {
			r.Resolved = map[string]pb.ApprovalState{}
		}
		r.Resolved[asked.GetId()], run.Approvals = pb.ApprovalState_APPROVAL_STATE_PENDING, append(slices.Clip(run.GetApprovals()), asked)
		r.changeCall(asked.GetNodeId(), asked.GetCallId(), func(u *pb.ToolUse) { u.State = pb.ToolState_TOOL_STATE_WAITING })
		r.set(pb.NodeState_NODE_STATE_WAITING, asked.GetNodeId())
	case *pb.Event_ApprovalResolved:
		answer := kind.ApprovalResolved
		r.Resolved[answer.GetApprovalId()] = answer.GetState()
		r.dropApprovals(func(a *pb.Approval) bool { return a.GetId() == answer.GetApprovalId() })
		r.changeCall(answer.GetNodeId(), answer.GetCallId(), func(u *pb.ToolUse) { u.State = pb.ToolState_TOOL_STATE_RUNNING })
		r.wake(answer.GetNodeId())
	case *pb.Event_RunPaused:
		run.Pause = kind.RunPaused
		r.set(pb.NodeState_NODE_STATE_WAITING, kind.RunPaused.GetNodeIds()...)
	case *pb.Event_RunWaiting:
		run.State, run.Approvals = pb.RunState_RUN_STATE_WAITING, kind.RunWaiting.GetApprovals()
	case *pb.Event_RunResumed:
		run.State = pb.RunState_RUN_STATE_RUNNING
		r.dropApprovals(func(a *pb.Approval) bool { return a.GetRunId() != run.GetId() })
		if kind.RunResumed.GetToppedUp() || kind.RunResumed.GetPauseExpired() {
			r.wake(run.GetPause().GetNodeIds()...)
			run.Pause = nil
		}
	case *pb.Event_ToppedUp:
		run.TopUps, r.Ceiling = append(run.TopUps, kind.ToppedUp), int64(money.Of(kind.ToppedUp.GetBudget()))
		run.Ledger.Reserve = money.Of(kind.ToppedUp.GetReserve()).String()
	case *pb.Event_SubRunStarted:
		run.SubRuns = append(run.SubRuns, kind.SubRunStarted)
	case *pb.Event_SubRunEnded:
		if i := slices.IndexFunc(run.GetSubRuns(), func(s *pb.SubRun) bool { return s.GetRunId() == kind.SubRunEnded.GetRunId() }); i >= 0 {
			run.SubRuns[i] = kind.SubRunEnded
		}
	case *pb.Event_SurfaceMade:
		run.Surface = kind.SurfaceMade
	}
}

func (r *record) changeCall(nodeID, callID string, fn func(*pb.ToolUse)) {
	for i, use := range slices.Backward(r.nodes[nodeID].GetToolCalls()) {
		if use.GetId() == callID {
			r.nodes[nodeID].ToolCalls[i] = proto.CloneOf(use)
			fn(r.nodes[nodeID].GetToolCalls()[i])
			return
		}
	}
}

func (r *record) dropApprovals(which func(*pb.Approval) bool) {
	if slices.ContainsFunc(r.GetRun().GetApprovals(), which) {
		r.Run.Approvals = slices.DeleteFunc(slices.Clone(r.GetRun().GetApprovals()), which)
	}
}

// wake shows nodes as running again, unless they have an approval pending.
func (r *record) wake(ids ...string) {
	for _, id := range ids {
		if !slices.ContainsFunc(r.GetRun().GetApprovals(), func(a *pb.Approval) bool { return a.GetRunId() == r.GetRun().GetId() && a.GetNodeId() == id }) {
			r.set(pb.NodeState_NODE_STATE_RUNNING, id)
		}
	}
}

// drop cancels what a node that has ended still had open. A call that had started gets its own end later.
func (r *record) drop(node *pb.Node) {
	r.dropApprovals(func(a *pb.Approval) bool { return a.GetRunId() == r.GetRun().GetId() && a.GetNodeId() == node.GetId() })
	for _, use := range node.GetToolCalls() {
		if use.GetState() <= pb.ToolState_TOOL_STATE_WAITING {
			r.changeCall(node.GetId(), use.GetId(), func(u *pb.ToolUse) { u.State = pb.ToolState_TOOL_STATE_CANCELED })
		}
	}
}

// lifted is a sub-run's ledger event as the run above it shows it, or nil for any other event.
func lifted(e *pb.Event, parent *pb.Origin) *pb.Event {
	if parent == nil {
		return nil
	}
	prefix := parent.GetNodeId() + "/"
	switch kind := e.GetKind().(type) {
	case *pb.Event_Held:
		hold := proto.CloneOf(kind.Held)
		hold.NodeId = prefix + hold.GetNodeId()
		return &pb.Event{Kind: &pb.Event_Held{Held: hold}}
	case *pb.Event_Charged:
		charge := proto.CloneOf(kind.Charged.GetCharge())
		charge.NodeId = prefix + charge.GetNodeId()
		return &pb.Event{Kind: &pb.Event_Charged{Charged: &pb.Charged{Charge: charge}}}
	case *pb.Event_Declined:
		refusal := proto.CloneOf(kind.Declined)
		refusal.NodeId = prefix + refusal.GetNodeId()
		return &pb.Event{Kind: &pb.Event_Declined{Declined: refusal}}
	case *pb.Event_Released:
		return e
	}
	return nil
}

func short(text string, limit int) string {
	if len(text) > limit {
		return strings.ToValidUTF8(text[:limit], "") + "…"
	}
	return text
}
