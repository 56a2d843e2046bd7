package agui

import (
	"slices"
	"strings"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/money"
)

// opsPerDelta keeps the state of a large graph within NATS's payload limit.
const opsPerDelta = 500

// state is the feed's shared state, and what of it has yet to be sent.
type state struct {
	Run       runState        `json:"run"`
	Budget    budget          `json:"budget"`
	Approvals []*approval     `json:"approvals"`
	Nodes     map[string]bool `json:"nodes"` // always empty: nodes are sent as changes

	holds map[string]*hold
	// ownHold is a single call, whose ceiling is its hold.
	ownHold bool
	nodes   []*node

	sentRun          runState
	sentBudget       budget
	approvalsChanged bool
	changed          []*node
}

type runState struct {
	ID        string `json:"id"`
	Kind      string `json:"kind"`
	Principal string `json:"principal"`
	Simulated bool   `json:"simulated"`
	State     string `json:"state"`
	Reason    string `json:"reason,omitempty"`
	Pause     *pause `json:"pause,omitempty"`
}

type budget struct {
	Currency    string       `json:"currency"`
	Ceiling     money.Amount `json:"ceiling"`
	Spent       money.Amount `json:"spent"`
	Unconfirmed money.Amount `json:"unconfirmed"`
	Held        money.Amount `json:"held"`
	Reserve     money.Amount `json:"reserve"`
	Remaining   money.Amount `json:"remaining"`
}

// hold is one that is open, or whose charge is unconfirmed and may yet be replaced.
type hold struct {
	amount      money.Amount
	unconfirmed bool
	node        *node
}

type op struct {
	Op    string `json:"op"`
	Path  string `json:"path"`
	Value any    `json:"value"`
}

func newState(runID string) state {
	return state{Run: runState{ID: runID, State: "running"}, Approvals: []*approval{}, Nodes: map[string]bool{}, holds: map[string]*hold{}}
}

func (s *state) open(opened *pb.RunOpened) {
	s.Run.Kind, s.Run.Principal, s.Run.Simulated = word(opened.GetKind(), "RUN_KIND_"), opened.GetPrincipal(), opened.GetSimulated()
	s.Budget = budget{Currency: opened.GetCurrency(), Ceiling: money.Of(opened.GetBudget()), Reserve: money.Of(opened.GetReserve())}
	s.ownHold = opened.GetBudget() == ""
}

func (s *state) set(to pb.RunState, reason string, paused *pause) {
	s.Run.State, s.Run.Reason, s.Run.Pause = word(to, "RUN_STATE_"), reason, paused
}

func (s *state) topUp(to *pb.ToppedUp) {
	s.Budget.Ceiling, s.Budget.Reserve = money.Of(to.GetBudget()), money.Of(to.GetReserve())
}

func (s *state) hold(h *pb.Hold, n *node) {
	b, amount := &s.Budget, money.Of(h.GetAmount())
	s.holds[h.GetId()] = &hold{amount: amount, node: n}
	if b.Held += amount; s.ownHold {
		b.Ceiling = b.Spent + b.Unconfirmed + b.Held
	}
}

// lift takes a hold off the budget, with its charge if that is unconfirmed.
func (s *state) lift(id string) {
	switch h := s.holds[id]; {
	case h == nil:
	case h.unconfirmed:
		s.Budget.Unconfirmed -= h.amount
		s.addCost(h.node, -h.amount)
	default:
		s.Budget.Held -= h.amount
	}
	delete(s.holds, id)
}

func (s *state) charge(charge *pb.Charge, n *node) {
	s.lift(charge.GetId())
	cost := money.Of(charge.GetCost())
	if s.addCost(n, cost); charge.GetStatus() == pb.ChargeStatus_CHARGE_STATUS_SETTLED {
		s.Budget.Spent += cost
	} else {
		s.Budget.Unconfirmed += cost
		s.holds[charge.GetId()] = &hold{amount: cost, unconfirmed: true, node: n}
	}
}

// addCost counts a cost on a node, and on those whose sub-runs it is in.
func (s *state) addCost(n *node, cost money.Amount) {
	for ; n != nil; n = n.above {
		n.Cost += cost
		s.touch(n)
	}
}

func (s *state) touch(n *node) {
	if !n.changed {
		n.changed, s.changed = true, append(s.changed, n)
	}
}

func (s *state) dropApprovals(which func(*approval) bool) {
	before := len(s.Approvals)
	s.Approvals = slices.DeleteFunc(s.Approvals, which)
	s.approvalsChanged = s.approvalsChanged || len(s.Approvals) != before
}

// snapshot is the state without its nodes, all of which the next changes add.
func (s *state) snapshot() *state {
	s.changes()
	for _, n := range s.nodes {
		s.touch(n)
	}
	return s
}

var pointerEscapes = strings.NewReplacer("~", "~0", "/", "~1")

// changes is a JSON Patch from what was last sent.
func (s *state) changes() (ops []op) {
	b := &s.Budget
	if b.Remaining = b.Ceiling - b.Spent - b.Unconfirmed - b.Held; *b != s.sentBudget {
		ops, s.sentBudget = append(ops, op{"replace", "/budget", b}), *b
	}
	for _, n := range s.changed {
		ops, n.changed = append(ops, op{"add", "/nodes/" + pointerEscapes.Replace(n.run.prefix+n.id), n}), false
	}
	if s.approvalsChanged {
		ops = append(ops, op{"replace", "/approvals", s.Approvals})
	}
	if s.Run != s.sentRun {
		ops, s.sentRun = append(ops, op{"replace", "/run", s.Run}), s.Run
	}
	s.changed, s.approvalsChanged = s.changed[:0], false
	return ops
}
