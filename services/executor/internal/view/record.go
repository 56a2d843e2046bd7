package view

import (
	"slices"
	"strings"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/graph"
	"github.com/stipend-run/stipend/pkg/ledger"
	"github.com/stipend-run/stipend/pkg/money"
)

// summaryPrompt is how much of a prompt a listing shows.
const summaryPrompt = 200

// record is one run, folded from its events on every lane.
type record struct {
	*pb.RunRecord
	nodes map[string]*pb.Node
	// dirty says that the record has changed since it was last drained.
	dirty bool
}

func restore(stored *pb.RunRecord) *record {
	r := &record{RunRecord: stored}
	r.index(stored.GetRun().GetNodes())
	return r
}

func (r *record) index(nodes []*pb.Node) {
	if r.nodes == nil && len(nodes) > 0 {
		r.nodes = make(map[string]*pb.Node, len(nodes))
	}
	for _, node := range nodes {
		r.nodes[node.GetId()] = node
	}
}

func open(e *pb.Event, position int64) *record {
	opened := e.GetRunOpened()
	return &record{RunRecord: &pb.RunRecord{
		Position: position, Balance: &pb.Balance{}, Ceiling: int64(money.Of(opened.GetBudget())), OwnHold: opened.GetBudget() == "",
		Started: opened.GetKind() == pb.RunKind_RUN_KIND_EXTERNAL,
		Run: &pb.Run{
			Id: e.GetRunId(), State: pb.RunState_RUN_STATE_RUNNING, Principal: opened.GetPrincipal(), JobKey: opened.GetJobKey(), Kind: opened.GetKind(),
			Simulated: opened.GetSimulated(), Started: e.GetTime(), Limits: opened.GetLimits(), Continues: opened.GetContinues(), Parent: opened.GetParent(),
			Ledger: &pb.Ledger{Reserve: money.Of(opened.GetReserve()).String(), Currency: opened.GetCurrency()},
		},
	}}
}

func (r *record) apply(e *pb.Event) {
	book := r.GetRun().GetLedger()
	switch kind := e.GetKind().(type) {
	case *pb.Event_Allocated:
		book.Allocations = append(book.Allocations, kind.Allocated)
	case *pb.Event_Declined:
		if decision := kind.Declined.GetDecision(); decision != pb.Decision_DECISION_WAIT && decision != pb.Decision_DECISION_PAUSE {
			book.Refusals = append(book.Refusals, kind.Declined)
			r.change(kind.Declined.GetNodeId(), func(n *pb.Node) { n.Decision = decision })
		}
	case *pb.Event_Held:
		r.hold(kind.Held)
	case *pb.Event_Charged:
		r.charge(kind.Charged)
	case *pb.Event_Released:
		r.lift(kind.Released.GetHoldId())
	case *pb.Event_RunClosed:
		if state := kind.RunClosed.GetState(); state != pb.RunState_RUN_STATE_UNSPECIFIED {
			r.end(e, &pb.RunEnded{State: state, Reason: kind.RunClosed.GetReason()})
		}
	case *pb.Event_RunStarted:
		r.Started, r.Run.Prompt = true, kind.RunStarted.GetPrompt()
		r.Run.ForkedFrom, r.Run.Action = kind.RunStarted.GetForkedFrom(), kind.RunStarted.GetAction()
		r.patch(&pb.GraphPatch{Add: kind.RunStarted.GetNodes()})
	case *pb.Event_Patched:
		r.patch(kind.Patched.GetPatch())
	case *pb.Event_NodeStarted:
		r.set(pb.NodeState_NODE_STATE_RUNNING, kind.NodeStarted.GetNodeId())
	case *pb.Event_NodeEnded:
		r.change(kind.NodeEnded.GetNodeId(), func(n *pb.Node) {
			if n.Error, n.Reused = kind.NodeEnded.GetError(), kind.NodeEnded.GetReused(); kind.NodeEnded.Output != nil {
				n.Output = kind.NodeEnded.GetOutput()
			}
			climbed(n, kind.NodeEnded.GetSteps())
		})
		r.set(kind.NodeEnded.GetState(), kind.NodeEnded.GetNodeId())
	case *pb.Event_RunStopping:
		r.Run.State, r.Run.Approvals, r.Run.Pause = pb.RunState_RUN_STATE_RUNNING, nil, nil
		for _, node := range r.GetRun().GetNodes() {
			r.set(pb.NodeState_NODE_STATE_CANCELED, node.GetId())
		}
	case *pb.Event_RunEnded:
		r.end(e, kind.RunEnded)
	default:
		r.applyWork(e)
	}
}

// change changes a node, if the id is one's: the planner's calls have ids of their own.
func (r *record) change(id string, fn func(*pb.Node)) {
	if node := r.nodes[id]; node != nil {
		fn(node)
	}
}

// set moves live nodes to a state.
func (r *record) set(state pb.NodeState, ids ...string) {
	for _, id := range ids {
		if node := r.nodes[id]; node != nil && !graph.Ended(node.GetState()) {
			if node.State = state; graph.Ended(state) && state != pb.NodeState_NODE_STATE_SUCCEEDED {
				node.Output = ""
				r.drop(node)
			}
		}
	}
}

func (r *record) patch(p *pb.GraphPatch) {
	first := len(r.GetRun().GetNodes())
	for _, spec := range p.GetAdd() {
		r.Run.Nodes = append(r.Run.Nodes, &pb.Node{
			Id: spec.GetId(), State: pb.NodeState_NODE_STATE_PENDING, Tier: spec.GetTier(), Skill: spec.GetSkill(), Kind: spec.GetKind(), After: spec.GetAfter(), Cost: "0",
			Agent: spec.GetAgent(), Tool: spec.GetTool(),
		})
	}
	r.index(r.GetRun().GetNodes()[first:])
	for _, edge := range p.GetConnect() {
		r.change(edge.GetTo(), func(n *pb.Node) { n.After = append(slices.Clip(n.GetAfter()), edge.GetFrom()) })
	}
	r.set(pb.NodeState_NODE_STATE_CANCELED, p.GetCancel()...)
	r.set(pb.NodeState_NODE_STATE_WAITING, p.GetWait()...)
	r.set(pb.NodeState_NODE_STATE_PENDING, p.GetResume()...)
}

func (r *record) hold(h *pb.Hold) {
	if r.Holds == nil {
		r.Holds = map[string]*pb.Hold{}
	}
	r.Holds[h.GetId()] = h
	if r.Balance.Held += int64(money.Of(h.GetAmount())); r.GetOwnHold() {
		r.Ceiling = -int64(ledger.Remaining(0, r.GetBalance()))
	}
	r.Run.Ledger.Attempts++
	r.Run.Ledger.Hops += h.GetHops()
	r.change(h.GetNodeId(), func(n *pb.Node) {
		if h.GetCallId() == "" || n.GetTier() == "" { // an agent's tool call does not speak for it
			n.Tier, n.Decision = h.GetTier(), h.GetDecision()
		}
		if n.GetState() == pb.NodeState_NODE_STATE_PENDING { // its own event may ride a later commit
			n.State = pb.NodeState_NODE_STATE_RUNNING
		}
	})
}

func (r *record) charge(charged *pb.Charged) {
	charge, book := charged.GetCharge(), r.GetRun().GetLedger()
	hold := r.lift(charge.GetId())
	cost := money.Of(charge.GetCost())
	if charge.GetStatus() == pb.ChargeStatus_CHARGE_STATUS_SETTLED {
		r.Balance.Spent += int64(cost)
		book.Tokens += int64(charge.GetInputTokens()) + int64(charge.GetOutputTokens())
	} else {
		r.Balance.Unconfirmed += int64(cost)
		book.Tokens += hold.GetTokens()
		r.Unconfirmed = append(r.Unconfirmed, hold)
	}
	if hit := charge.GetCache(); hit != nil {
		book.Saved = min(money.Of(book.GetSaved())+money.Of(hit.GetSaved()), money.Max).String()
	}
	book.Charges = append(book.Charges, charge)
	r.change(graph.Owner(charge.GetNodeId()), func(n *pb.Node) {
		n.Cost = (money.Of(n.GetCost()) + cost).String()
		if result := charged.GetResult(); result != nil && charge.GetNodeId() == n.GetId() && !graph.Ended(n.GetState()) {
			n.Output, n.Truncated = result.GetText(), result.GetTruncated()
		}
	})
}

// lift takes an open hold, or an unconfirmed one with its charge, off the ledger.
func (r *record) lift(id string) *pb.Hold {
	if hold := r.GetHolds()[id]; hold != nil {
		delete(r.Holds, id)
		r.Balance.Held -= int64(money.Of(hold.GetAmount()))
		return hold
	}
	i := slices.IndexFunc(r.GetUnconfirmed(), func(h *pb.Hold) bool { return h.GetId() == id })
	if i < 0 {
		return nil
	}
	hold, book := r.GetUnconfirmed()[i], r.GetRun().GetLedger()
	amount := money.Of(hold.GetAmount())
	r.Unconfirmed = slices.Delete(r.Unconfirmed, i, i+1)
	r.Balance.Unconfirmed -= int64(amount)
	book.Tokens -= hold.GetTokens()
	// Snapshots share the old list.
	book.Charges = slices.DeleteFunc(slices.Clone(book.GetCharges()), func(c *pb.Charge) bool { return c.GetId() == id })
	r.change(graph.Owner(hold.GetNodeId()), func(n *pb.Node) { n.Cost = (money.Of(n.GetCost()) - amount).String() })
	return hold
}

func (r *record) end(e *pb.Event, end *pb.RunEnded) {
	run := r.GetRun()
	r.Started, r.AnswerNodes = true, end.GetAnswerNodes()
	run.State, run.Reason, run.Ended = end.GetState(), end.GetReason(), e.GetTime()
	run.Partial = end.GetState() == pb.RunState_RUN_STATE_EXHAUSTED
}

// summary is the run as a listing shows it.
func (r *record) summary() *pb.Run {
	run, book, balance := r.GetRun(), r.GetRun().GetLedger(), r.GetBalance()
	prompt := short(run.GetPrompt(), summaryPrompt)
	return &pb.Run{
		Id: run.GetId(), State: run.GetState(), Partial: run.GetPartial(), Principal: run.GetPrincipal(), Prompt: prompt, JobKey: run.GetJobKey(),
		Kind: run.GetKind(), Simulated: run.GetSimulated(), Reason: run.GetReason(), Started: run.GetStarted(), Ended: run.GetEnded(),
		Limits: run.GetLimits(), Continues: run.GetContinues(),
		Approvals: run.GetApprovals(), Pause: run.GetPause(), Parent: run.GetParent(), ForkedFrom: run.GetForkedFrom(),
		Ledger: &pb.Ledger{
			Budget: money.Amount(r.GetCeiling()).String(), Spent: money.Amount(balance.GetSpent()).String(),
			Unconfirmed: money.Amount(balance.GetUnconfirmed()).String(), Held: money.Amount(balance.GetHeld()).String(),
			Remaining: ledger.Remaining(r.GetCeiling(), balance).String(), Reserve: book.GetReserve(), Currency: book.GetCurrency(),
			Attempts: book.GetAttempts(), Tokens: book.GetTokens(), Hops: book.GetHops(), Saved: book.GetSaved(),
		},
	}
}

// snapshot is the whole run. It shares the ledger's entries, which never change, and copies the nodes, which do.
func (r *record) snapshot() Snapshot {
	run, book := r.summary(), r.GetRun().GetLedger()
	run.Prompt, run.Surface, run.Action = r.GetRun().GetPrompt(), r.GetRun().GetSurface(), r.GetRun().GetAction()
	run.TopUps, run.SubRuns = slices.Clip(r.GetRun().GetTopUps()), slices.Clone(r.GetRun().GetSubRuns())
	run.Ledger.Allocations, run.Ledger.Refusals, run.Ledger.Charges = slices.Clip(book.GetAllocations()), slices.Clip(book.GetRefusals()), slices.Clip(book.GetCharges())
	run.Nodes = make([]*pb.Node, len(r.GetRun().GetNodes()))
	for i, n := range r.GetRun().GetNodes() {
		run.Nodes[i] = &pb.Node{
			Id: n.GetId(), State: n.GetState(), Tier: n.GetTier(), Skill: n.GetSkill(), Kind: n.GetKind(), After: n.GetAfter(),
			Decision: n.GetDecision(), Cost: n.GetCost(), Output: n.GetOutput(), Error: n.GetError(), Truncated: n.GetTruncated(),
			ToolCalls: slices.Clone(n.GetToolCalls()), Reused: n.GetReused(), Agent: n.GetAgent(), Tool: n.GetTool(), Steps: n.GetSteps(),
		}
	}
	outputs := make([]string, len(r.GetAnswerNodes()))
	for i, id := range r.GetAnswerNodes() {
		outputs[i] = r.nodes[id].GetOutput()
	}
	run.Answer = strings.Join(outputs, "\n\n")
	return Snapshot{Run: run, Commits: slices.Clip(r.GetCommits())}
}
