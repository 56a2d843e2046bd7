package agui

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/stipend-run/stipend/pkg/a2ui"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/money"
)

const (
	// separator is in no id of the journal's.
	separator   = "~"
	topUpPrefix = "top-up@"
	// maxSurfaceBytes limits the arguments that an interrupt repeats as a surface.
	maxSurfaceBytes = 16 << 10
)

// Interrupt asks a person for something.
type Interrupt struct {
	ID             string `json:"id"`
	Reason         string `json:"reason"`
	Message        string `json:"message"`
	ToolCallID     string `json:"toolCallId,omitempty"`
	ResponseSchema object `json:"responseSchema"`
	ExpiresAt      string `json:"expiresAt,omitempty"`
	Metadata       object `json:"metadata"`
}

// Question is all that an interrupt's id says, so any bridge can take the answer.
type Question struct {
	RunID string
	// Turn counts the AG-UI runs up to the one that the interrupt ended.
	Turn int
	// About is an approval's id, or names the ceiling that is to be raised.
	About string
}

func (q Question) String() string {
	return q.RunID + separator + strconv.Itoa(q.Turn) + separator + q.About
}

// TopUp reports whether the question is about money.
func (q Question) TopUp() bool { return strings.HasPrefix(q.About, topUpPrefix) }

// Raises reports whether an amount is above the ceiling that a top-up is about. Any other would leave the run waiting.
func (q Question) Raises(total string) bool {
	old, oldErr := money.Parse(strings.TrimPrefix(q.About, topUpPrefix))
	amount, err := money.Parse(total)
	return oldErr == nil && err == nil && amount > old
}

// ParseQuestion reads an interrupt's id.
func ParseQuestion(id string) (Question, bool) {
	parts := strings.Split(id, separator)
	if len(parts) != 3 {
		return Question{}, false
	}
	turn, err := strconv.Atoi(parts[1])
	return Question{parts[0], turn, parts[2]}, err == nil && turn > 0
}

// approval is a pending one, as the state shows it.
type approval struct {
	ID        string `json:"id"`
	NodeID    string `json:"nodeId"`
	Tool      string `json:"tool"`
	Arguments string `json:"arguments"`
	Digest    string `json:"digest"`
	Price     string `json:"price,omitempty"`
	ExpiresAt string `json:"expiresAt,omitempty"`

	node *node
}

type pause struct {
	Reason    string `json:"reason"`
	Needed    string `json:"needed"`
	ExpiresAt string `json:"expiresAt,omitempty"`
}

var (
	approvalSchema = object{"type": "object", "required": []string{"approved"}, "properties": object{
		"approved": object{"type": "boolean"}, "reason": object{"type": "string"},
	}}
	topUpSchema = object{"type": "object", "required": []string{"budget"}, "properties": object{
		"budget": object{"type": "string", "description": "The run's new total, such as \"0.50\"."},
	}}
)

func instant(t *timestamppb.Timestamp) string {
	if t == nil {
		return ""
	}
	return t.AsTime().Format(time.RFC3339)
}

func (p *Projector) asked(r *run, a *pb.Approval) {
	p.state.approvalsChanged = true
	p.state.Approvals = append(p.state.Approvals, &approval{
		ID: a.GetId(), NodeID: r.prefix + a.GetNodeId(), Tool: a.GetTool(), Arguments: a.GetArguments(), Digest: a.GetDigest(), Price: a.GetPrice(),
		ExpiresAt: instant(a.GetExpires()), node: r.nodes[a.GetNodeId()],
	})
	p.move(r.nodes[a.GetNodeId()], pb.NodeState_NODE_STATE_WAITING)
}

// wake shows a node as running again, unless it has an approval pending.
func (p *Projector) wake(n *node) {
	if n != nil && !slices.ContainsFunc(p.state.Approvals, func(a *approval) bool { return a.node == n }) {
		p.move(n, pb.NodeState_NODE_STATE_RUNNING)
	}
}

func (p *Projector) resume(unpaused bool) {
	p.state.set(pb.RunState_RUN_STATE_RUNNING, "", nil)
	if p.begin(); unpaused {
		for _, id := range p.paused {
			p.wake(p.root.nodes[id])
		}
		p.paused = nil
	}
}

// wait ends the AG-UI run with an interrupt for each thing that a person must answer.
func (p *Projector) wait(waiting *pb.RunWaiting) {
	p.begin()
	var interrupts []*Interrupt
	for _, a := range waiting.GetApprovals() {
		interrupt := &Interrupt{
			ID: Question{p.root.id, p.turn, a.GetId()}.String(), Reason: "tool_call", ToolCallID: callID(a.GetRunId(), a.GetCallId()),
			Message: fmt.Sprintf("May %s call %s?", a.GetNodeId(), a.GetTool()), ResponseSchema: approvalSchema, ExpiresAt: instant(a.GetExpires()),
			Metadata: object{"approvalId": a.GetId(), "tool": a.GetTool(), "arguments": a.GetArguments(), "price": cmp.Or(a.GetPrice(), "0")},
		}
		if a.GetCallId() == "" {
			interrupt.Reason, interrupt.Message = "confirmation", fmt.Sprintf("May %s start?", a.GetNodeId())
		}
		if len(a.GetArguments()) <= maxSurfaceBytes {
			interrupt.Metadata[operationsKey] = a2ui.Approval(p.root.id, a.GetId(), interrupt.Message, a.GetArguments()).Messages()
		}
		interrupts = append(interrupts, interrupt)
	}
	var paused *pause
	if stop := waiting.GetPause(); stop != nil {
		paused = &pause{stop.GetReason(), cmp.Or(stop.GetNeeded(), "0"), instant(stop.GetExpires())}
		interrupts = append(interrupts, &Interrupt{
			ID: Question{p.root.id, p.turn, topUpPrefix + stop.GetBudget()}.String(), Reason: "stipend:top_up", Message: stop.GetReason(),
			ResponseSchema: topUpSchema, ExpiresAt: paused.ExpiresAt, Metadata: object{"budget": stop.GetBudget(), "needed": paused.Needed},
		})
	}
	if len(interrupts) > 0 {
		p.state.set(pb.RunState_RUN_STATE_WAITING, "", paused)
		p.finish(&Event{Type: "RUN_FINISHED", Outcome: &Outcome{Type: "interrupt", Interrupts: interrupts}})
	}
}
