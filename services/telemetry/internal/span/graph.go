package span

import (
	"cmp"
	"strconv"
	"strings"
	"time"

	"github.com/stipend-run/stipend/pkg/enum"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/graph"
)

func (b *Builder) applyToGraph(at time.Time, e *pb.Event) {
	switch kind := e.GetKind().(type) {
	case *pb.Event_RunStarted:
		if b.run.set(b.message(keyInputMessages, "user", kind.RunStarted.GetPrompt(), "")); len(kind.RunStarted.GetNodes()) > 0 {
			b.patch(at, 0, "given", &pb.GraphPatch{Add: kind.RunStarted.GetNodes()})
		}
	case *pb.Event_Patched:
		b.patch(at, int(kind.Patched.GetRound()), cmp.Or(enum.Word(kind.Patched.GetPlanner()), "runtime"), kind.Patched.GetPatch())
	case *pb.Event_PatchRejected:
		b.plan(int(kind.PatchRejected.GetRound())).note(at, "stipend.patch_rejected", b.content(keyReason, kind.PatchRejected.GetReason()))
	case *pb.Event_NodeStarted:
		b.owner(kind.NodeStarted.GetNodeId()).begin(at)
	case *pb.Event_NodeEnded:
		b.endNode(at, kind.NodeEnded)
	case *pb.Event_RunStopping:
		for _, s := range b.order {
			if s.Role != pb.SpanRole_SPAN_ROLE_TOOL { // one that has started gets an end of its own
				b.cancel(at, s)
			}
		}
	}
}

// plan returns a round's planning span. Its loop lasts until that and the nodes that it adds have ended.
func (b *Builder) plan(round int) *Span {
	key := strconv.Itoa(round)
	if plan := b.work[place{pb.SpanRole_SPAN_ROLE_PLAN, key}]; plan != nil {
		return plan
	}
	loop := b.openWork(b.run, pb.SpanRole_SPAN_ROLE_LOOP, key, "agent_loop "+key)
	loop.set(keyRound.Int(round))
	loop.ended = true
	plan := b.openWork(loop, pb.SpanRole_SPAN_ROLE_PLAN, key, "plan")
	plan.set(keyOperation.String("plan"), keyRound.Int(round))
	return plan
}

func (b *Builder) patch(at time.Time, round int, planner string, patch *pb.GraphPatch) {
	plan := b.plan(round)
	plan.set(keyPlanner.String(planner), keyAdded.Int(len(patch.GetAdd())), b.content(keyReason, patch.GetReason()))
	for _, spec := range patch.GetAdd() {
		node := b.openWork(plan.parent, pb.SpanRole_SPAN_ROLE_NODE, spec.GetId(), "node "+spec.GetId())
		node.set(keyNode.String(spec.GetId()), keySkill.String(spec.GetSkill()), keyKind.String(spec.GetKind()), keyAskedTier.String(spec.GetTier()),
			keyAgent.String(spec.GetAgent()), b.message(keyInputMessages, "user", spec.GetInput().GetPrompt(), ""))
	}
	b.end(at, plan)
	for _, id := range patch.GetCancel() {
		b.endNode(at, &pb.NodeEnded{NodeId: id, State: pb.NodeState_NODE_STATE_CANCELED})
	}
}

func (b *Builder) endNode(at time.Time, end *pb.NodeEnded) {
	node := b.work[place{pb.SpanRole_SPAN_ROLE_NODE, end.GetNodeId()}]
	if node == nil || node.ended {
		return
	}
	for _, tool := range b.unstarted[end.GetNodeId()] {
		b.cancel(at, tool)
	}
	delete(b.unstarted, end.GetNodeId())
	state := end.GetState()
	if node.set(keyState.String(enum.Word(state))); end.GetReused() {
		node.set(keyReused.Bool(true))
	}
	if state == pb.NodeState_NODE_STATE_FAILED || state == pb.NodeState_NODE_STATE_REFUSED {
		node.fail(enum.Word(state), end.GetError())
	}
	b.end(at, node)
}

// owner returns the span that an event's node id stands for: a node, a planning round, or else the run.
func (b *Builder) owner(nodeID string) *Span {
	if digits, planning := strings.CutPrefix(nodeID, "plan:"); planning {
		if round, err := strconv.Atoi(digits); err == nil {
			return b.plan(round)
		}
	}
	return cmp.Or(b.work[place{pb.SpanRole_SPAN_ROLE_NODE, graph.Owner(nodeID)}], b.run)
}
