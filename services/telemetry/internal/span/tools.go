package span

import (
	"cmp"
	"slices"
	"time"

	"github.com/stipend-run/stipend/pkg/enum"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
)

func (b *Builder) applyToTool(at time.Time, e *pb.Event) {
	switch kind := e.GetKind().(type) {
	case *pb.Event_ToolCalled:
		b.callTool(at, kind.ToolCalled)
	case *pb.Event_ToolStarted:
		started := kind.ToolStarted
		tool := b.within(started.GetNodeId(), started.GetCallId())
		b.unstarted[started.GetNodeId()] = slices.DeleteFunc(b.unstarted[started.GetNodeId()], func(s *Span) bool { return s == tool })
		tool.note(at, "stipend.tool_started", keyAttempt.Int(int(started.GetAttempt())))
	case *pb.Event_ToolEnded:
		b.endTool(at, kind.ToolEnded)
	case *pb.Event_ApprovalRequested:
		asked := kind.ApprovalRequested
		b.within(asked.GetNodeId(), asked.GetCallId()).note(at, "stipend.approval_requested", keyApproval.String(asked.GetId()))
	case *pb.Event_ApprovalResolved:
		answer := kind.ApprovalResolved
		b.within(answer.GetNodeId(), answer.GetCallId()).note(at, "stipend.approval_resolved", keyApproval.String(answer.GetApprovalId()),
			keyState.String(enum.Word(answer.GetState())), keyBy.String(answer.GetBy()), b.content(keyReason, answer.GetReason()))
	}
}

// within returns a tool call's span, or without a call, the node's owner. The call's hold may come before its first event.
func (b *Builder) within(nodeID, callID string) *Span {
	if callID == "" || callID == nodeID { // a node that starts a sub-run takes a free hold in its own name
		return b.owner(nodeID)
	}
	tool := b.work[place{pb.SpanRole_SPAN_ROLE_TOOL, callID}]
	if tool == nil {
		tool = b.openWork(b.owner(nodeID), pb.SpanRole_SPAN_ROLE_TOOL, callID, "execute_tool")
		tool.set(keyOperation.String("execute_tool"), keyToolCall.String(callID))
		b.unstarted[nodeID] = append(b.unstarted[nodeID], tool)
	}
	return tool
}

func (b *Builder) callTool(at time.Time, called *pb.ToolCalled) {
	tool, name := b.within(called.GetNodeId(), called.GetCallId()).begin(at), called.GetTool()
	if called.GetKind() == "" { // no such tool exists, so its name is a model's own text
		name = cmp.Or(b.content(keyTool, name).Value.AsString(), "unknown")
	}
	if tool.Name == "execute_tool" && !tool.Finished {
		tool.Name += " " + name
		tool.set(keyTool.String(name), keyKind.String(called.GetKind()), b.content(keyToolArguments, called.GetArguments()))
	}
}

func (b *Builder) endTool(at time.Time, end *pb.ToolEnded) {
	tool, state := b.within(end.GetNodeId(), end.GetCallId()), end.GetState()
	if tool.ended {
		return
	}
	b.unstarted[end.GetNodeId()] = slices.DeleteFunc(b.unstarted[end.GetNodeId()], func(s *Span) bool { return s == tool })
	tool.set(keyState.String(enum.Word(state)), b.content(keyToolResult, end.GetOutput()))
	if !slices.Contains([]pb.ToolState{pb.ToolState_TOOL_STATE_SUCCEEDED, pb.ToolState_TOOL_STATE_SKIPPED, pb.ToolState_TOOL_STATE_CANCELED}, state) {
		tool.fail(enum.Word(state), end.GetError())
	}
	b.end(at, tool)
}
