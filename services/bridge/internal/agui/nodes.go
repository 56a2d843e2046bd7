package agui

import (
	"cmp"
	"slices"
	"strings"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/graph"
	"github.com/stipend-run/stipend/pkg/money"
)

// node is a node as the state shows it. A sub-run's nodes have the id of their place and a slash before their own.
type node struct {
	Skill         string   `json:"skill"`
	Tool          string   `json:"tool,omitempty"`
	After         []string `json:"after,omitempty"`
	State         string   `json:"state"`
	RequestedTier string   `json:"requestedTier,omitempty"`
	Tier          string   `json:"tier,omitempty"`
	Model         string   `json:"model,omitempty"`
	Decision      string   `json:"decision,omitempty"`
	Reason        string   `json:"reason,omitempty"`
	// Cost is spent and unconfirmed.
	Cost  money.Amount `json:"cost"`
	Error string       `json:"error,omitempty"`

	id  string
	run *run
	// above is the node that started the node's run.
	above *node
	// stepping says that the node's step is open.
	stepping, ended, changed bool
	// followed says that the node is no sink of the graph as it was given.
	followed bool
	output   string
}

func (n *node) step(kind string) *Event {
	return &Event{Type: kind, StepName: n.id, Subagent: n.run.subagent()}
}

func (p *Projector) patch(r *run, patch *pb.GraphPatch) {
	for _, spec := range patch.GetAdd() {
		n := &node{Skill: spec.GetSkill(), Tool: spec.GetTool(), RequestedTier: spec.GetTier(), Model: spec.GetModel(), id: spec.GetId(), run: r}
		for _, parent := range spec.GetAfter() {
			n.After = append(n.After, r.prefix+parent)
		}
		if r.parent != nil {
			n.above = r.parent.nodes[r.sub.GetNodeId()]
		}
		r.nodes[n.id], r.order, p.state.nodes = n, append(r.order, n), append(p.state.nodes, n)
		p.move(n, pb.NodeState_NODE_STATE_PENDING)
	}
	for _, spec := range patch.GetAdd() {
		for _, id := range spec.GetAfter() {
			if parent := r.nodes[id]; parent != nil {
				parent.followed = true
			}
		}
	}
	for _, edge := range patch.GetConnect() {
		if n := r.nodes[edge.GetTo()]; n != nil {
			n.After = append(n.After, r.prefix+edge.GetFrom())
			p.state.touch(n)
		}
	}
	move := func(ids []string, to pb.NodeState) {
		for _, id := range ids {
			p.move(r.nodes[id], to)
		}
	}
	move(patch.GetCancel(), pb.NodeState_NODE_STATE_CANCELED)
	move(patch.GetWait(), pb.NodeState_NODE_STATE_WAITING)
	move(patch.GetResume(), pb.NodeState_NODE_STATE_PENDING)
}

// move puts a live node in a state. Its step lasts from when it first runs until it ends.
func (p *Projector) move(n *node, to pb.NodeState) {
	if n == nil || n.ended {
		return
	}
	if state := word(to, "NODE_STATE_"); state != n.State {
		n.State, n.ended = state, graph.Ended(to)
		p.state.touch(n)
	}
	if n.ended {
		p.stopStep(n)
		p.state.dropApprovals(func(a *approval) bool { return a.node == n })
	} else if to == pb.NodeState_NODE_STATE_RUNNING && !n.stepping {
		p.emit(n.step("STEP_STARTED"))
		n.stepping = true
	}
}

func (p *Projector) stopStep(n *node) {
	if n.stepping {
		p.emit(n.step("STEP_FINISHED"))
		n.stepping = false
	}
}

func (p *Projector) nodeEnded(n *node, end *pb.NodeEnded) {
	if n == nil || n.ended {
		return
	}
	if end.Output != nil && end.GetOutput() != n.output {
		if n.output = end.GetOutput(); n.Tool == "" && n.Skill != "run" || end.GetReused() { // a tool's or a sub-run's has been sent as its result
			p.say(n, n.output)
		}
	}
	n.Error = end.GetError()
	p.move(n, end.GetState())
}

func (p *Projector) held(r *run, h *pb.Hold) {
	n := r.nodes[h.GetNodeId()]
	if p.state.hold(h, n); n == nil { // the planner's, a judge's, or another program's
		return
	}
	if !n.stepping { // its own event may ride a later commit
		p.move(n, pb.NodeState_NODE_STATE_RUNNING)
	}
	if h.GetModel() != "" && h.GetCallId() == "" {
		n.Tier, n.Model, n.Decision, n.Reason = h.GetTier(), h.GetModel(), word(h.GetDecision(), "DECISION_"), h.GetReason()
		p.state.touch(n)
		p.expect(h.GetId(), n)
	}
}

func (p *Projector) charged(r *run, charged *pb.Charged) {
	charge := charged.GetCharge()
	p.state.charge(charge, r.nodes[graph.Owner(charge.GetNodeId())])
	if n := r.nodes[charge.GetNodeId()]; n != nil && !n.ended && charged.GetResult() != nil {
		p.revive(charge.GetId(), n)
	}
	p.settle(charge.GetId(), charged.GetResult())
	provider, model, _ := strings.Cut(charge.GetModel(), "/")
	if model == "" || charge.GetStatus() != pb.ChargeStatus_CHARGE_STATUS_SETTLED {
		return
	}
	p.begin() // each charge counts in exactly one AG-UI run
	i := slices.IndexFunc(p.usage, func(u *Usage) bool { return u.Provider == provider && u.Model == model })
	if i < 0 {
		i, p.usage = len(p.usage), append(p.usage, &Usage{Provider: provider, Model: model})
	}
	sum, used := p.usage[i], charge.GetUsage()
	sum.Input += int64(charge.GetInputTokens())
	sum.Output += int64(charge.GetOutputTokens())
	sum.Total = sum.Input + sum.Output
	sum.Reasoning += int64(used.GetReasoningTokens())
	sum.CacheRead += int64(used.GetCacheReadTokens())
	sum.CacheWrite += int64(used.GetCacheWriteTokens())
}

func (p *Projector) declined(r *run, refusal *pb.Refusal) {
	decision := word(refusal.GetDecision(), "DECISION_")
	if n := r.nodes[refusal.GetNodeId()]; n != nil && refusal.GetDecision() < pb.Decision_DECISION_WAIT { // the later ones are decided afresh
		n.Decision, n.Reason = decision, refusal.GetReason()
		p.state.touch(n)
	}
	if slices.Contains([]pb.Decision{pb.Decision_DECISION_REFUSE, pb.Decision_DECISION_SKIP}, refusal.GetDecision()) {
		p.emit(&Event{Type: "CUSTOM", Name: "stipend.refusal", Value: object{
			"nodeId": r.prefix + refusal.GetNodeId(), "decision": decision, "cause": word(refusal.GetCause(), "CAUSE_"),
			"reason": refusal.GetReason(), "needed": cmp.Or(refusal.GetNeeded(), "0"),
		}})
	}
}
