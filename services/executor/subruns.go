package executor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/stipend-run/stipend/pkg/config"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/graph"
	"github.com/stipend-run/stipend/pkg/journal"
	"github.com/stipend-run/stipend/pkg/money"
	"github.com/stipend-run/stipend/pkg/policy"
	"github.com/stipend-run/stipend/pkg/runid"
	"github.com/stipend-run/stipend/services/executor/internal/tools"
)

// delegatePrefix makes a tool's name of an agent's.
const delegatePrefix = "ask_"

var delegateArguments = tools.Arguments(`"task": {"type": "string", "minLength": 1, "description": "All that it needs to know"}`, "task")

// checkSubRun completes a node of the run skill, and its graph.
func (c *checker) checkSubRun(spec *pb.NodeSpec) error {
	in := spec.GetInput()
	if _, err := money.Parse(in.GetBudget()); in.GetBudget() != "" && err != nil {
		return fmt.Errorf("input.budget: %w", err)
	} else if in.GetGraph() == nil {
		return nil
	} else if c.nesting >= c.config.Agents.MaxNesting {
		return fmt.Errorf("runs are nested more than %d deep (max_nesting)", c.config.Agents.MaxNesting)
	}
	// Its first nodes may do without a prompt, if this node has something to hand them.
	defer func(given bool) { c.nesting, c.given = c.nesting-1, given }(c.given)
	c.nesting, c.given = c.nesting+1, c.given || in.GetPrompt() != "" || len(spec.GetAfter()) > 0
	return c.graph(in.GetGraph().GetNodes())
}

// runBelow is the run skill. The node's prompt and its parents' outputs go to the sub-run's planner, or to its first nodes.
func (t *task) runBelow(ctx context.Context) outcome {
	started, text := &pb.RunStarted{Nodes: proto.CloneOf(t.spec.GetInput().GetGraph()).GetNodes()}, t.text(t.evidence())
	if len(started.GetNodes()) == 0 {
		started.Prompt, started.Planner = text, cmp.Or(t.driver.started.GetPlanner(), configuredPlanner(t.driver.config))
	}
	for _, spec := range started.GetNodes() {
		if len(spec.GetAfter()) == 0 && spec.GetSkill() != toolSkill {
			spec.Input.Prompt = paragraphs(spec.GetInput().GetPrompt(), text)
		}
	}
	started.Depth = t.depth
	return t.nodeBelow(ctx, t.hops(), started, &pb.OpenRunRequest{Budget: t.spec.GetInput().GetBudget()})
}

// nodeBelow does a node's work in a sub-run. The node makes no call of its own, so a free one holds it to the limits, and counts its hops.
func (t *task) nodeBelow(ctx context.Context, hops int32, started *pb.RunStarted, open *pb.OpenRunRequest) outcome {
	d, id := t.driver, t.spec.GetId()
	if d.subRun(id) == nil {
		held, err := d.holdTool(ctx, &pb.HoldToolRequest{NodeId: id, CallId: id, Tool: runSkill, Kind: t.spec.GetKind(), Hops: hops, Depth: t.depth, FanOut: t.fanOut})
		if err != nil || held.GetRefusal() != nil {
			return outcomeOf(&pb.CallResponse{Outcome: &pb.CallResponse_Refusal{Refusal: held.GetRefusal()}}, err)
		}
	}
	return subRunOutcome(t.below(ctx, "", started, open))
}

// loopBelow runs an agent that has a ceiling of its own as the one node of a sub-run.
func (t *task) loopBelow(ctx context.Context, named *config.Agent) outcome {
	spec := proto.CloneOf(t.spec)
	spec.After, spec.NeedsApproval, spec.Input.Prompt = nil, false, t.text(t.evidence())
	started := &pb.RunStarted{Nodes: []*pb.NodeSpec{spec}, Delegated: true, Depth: t.depth - 1}
	result := t.nodeBelow(ctx, 0, started, boundsOf(named))
	if sub := t.driver.subRun(spec.GetId()); sub.GetState() == pb.RunState_RUN_STATE_COMPLETED && sub.GetReason() != "" {
		return outcome{end: &pb.NodeEnded{State: pb.NodeState_NODE_STATE_SKIPPED, Error: sub.GetReason()}}
	}
	return result
}

func boundsOf(named *config.Agent) *pb.OpenRunRequest {
	open := new(pb.OpenRunRequest)
	if named.Budget != nil {
		open.Budget = named.Budget.String()
	}
	if named.MaxDuration > 0 {
		open.Limits = &pb.Limits{MaxDuration: durationpb.New(named.MaxDuration)}
	}
	return open
}

// subRunOutcome gives a node the end of its sub-run. One that ran out hands on what answer it has.
func subRunOutcome(sub *pb.SubRun, err error) outcome {
	if err != nil {
		return failure(err)
	}
	end := &pb.NodeEnded{State: pb.NodeState_NODE_STATE_FAILED, Error: subRunTrouble(sub)}
	if sub.GetState() == pb.RunState_RUN_STATE_EXHAUSTED {
		end.State, end.Exhausted = pb.NodeState_NODE_STATE_REFUSED, end.GetError()
	}
	if sub.GetState() == pb.RunState_RUN_STATE_COMPLETED || end.GetExhausted() != "" && sub.GetAnswer() != "" {
		end.State, end.Error, end.Output = pb.NodeState_NODE_STATE_SUCCEEDED, "", new(sub.GetAnswer())
	}
	return outcome{end: end}
}

func subRunTrouble(sub *pb.SubRun) string {
	return fmt.Sprintf("sub-run %s is %s: %s", sub.GetRunId(), strings.ToLower(strings.TrimPrefix(sub.GetState().String(), "RUN_STATE_")), sub.GetReason())
}

// delegates are the other agents that a named agent may hand a task, as tools. Repeating such a call joins the same sub-run.
func (t *task) delegates() (offered []*tools.Tool) {
	agents := t.driver.config.Agents.Named
	if agents[t.spec.GetAgent()] == nil {
		return nil
	}
	for _, name := range agents[t.spec.GetAgent()].Delegates {
		offered = append(offered, &tools.Tool{
			Name: delegatePrefix + name, Description: "Hand a task to another agent. " + agents[name].Description, Arguments: delegateArguments(),
			Terms: config.Terms{Kind: policy.Verify, Price: new(money.Amount), SafeToRepeat: new(true)},
			Do:    func(ctx context.Context, call *tools.Call) tools.Result { return t.delegate(ctx, name, call) },
		})
	}
	return offered
}

func (t *task) delegate(ctx context.Context, name string, call *tools.Call) tools.Result {
	d := t.driver
	spec := &pb.NodeSpec{Id: name, Agent: name, Input: &pb.NodeInput{Prompt: call.Arguments["task"].(string)}}
	if err := d.checker().node(spec); err != nil {
		return tools.Result{Err: err}
	}
	sub, err := t.below(ctx, call.ID, &pb.RunStarted{Nodes: []*pb.NodeSpec{spec}, Delegated: true, Depth: t.depth}, boundsOf(d.config.Agents.Named[name]))
	if err == nil && sub.GetState() != pb.RunState_RUN_STATE_COMPLETED {
		err = errors.New(paragraphs(subRunTrouble(sub), sub.GetAnswer()))
	}
	return tools.Result{Output: sub.GetAnswer(), Source: sub.GetRunId(), Err: err}
}

func (d *driver) subRun(subject string) (sub *pb.SubRun) {
	d.lane.read(func() { sub = d.subRuns[subject] })
	return sub
}

// below starts a sub-run for the node or for one of its calls, unless the journal has one, and returns how it ended.
func (t *task) below(ctx context.Context, callID string, started *pb.RunStarted, open *pb.OpenRunRequest) (*pb.SubRun, error) {
	d, sub := t.driver, &pb.SubRun{NodeId: t.spec.GetId(), CallId: callID, State: pb.RunState_RUN_STATE_RUNNING}
	if d.subRun(subject(sub)) == nil {
		if d.nesting >= d.config.Agents.MaxNesting {
			return nil, fmt.Errorf("runs are nested more than %d deep (max_nesting)", d.config.Agents.MaxNesting)
		}
		sub.RunId = runid.New(d.lane.number)
		started.Parent, started.Principal = &pb.Origin{RunId: d.ref.GetId(), NodeId: t.spec.GetId()}, d.started.GetPrincipal()
		started.Stream, started.Ladder, started.Cache = d.started.GetStream(), d.started.GetLadder(), d.started.GetCache()
		open.Run, open.Parent = &pb.RunRef{Tenant: d.ref.GetTenant(), Id: sub.GetRunId()}, started.GetParent()
		open.Pause = d.top.started.GetPause()
		if _, err := d.executor.launch(d.lane, open, started, event(d.ref, &pb.Event{Kind: &pb.Event_SubRunStarted{SubRunStarted: sub}})); err != nil {
			return nil, err
		}
	}
	return d.join(ctx, subject(sub))
}

// join waits for a sub-run's end. If the context ends first, it cancels the sub-run, and waits on.
func (d *driver) join(ctx context.Context, subject string) (*pb.SubRun, error) {
	sub := d.subRun(subject)
	ended := func() bool { return graph.Terminal(d.subRuns[subject].GetState()) }
	err := d.park(ctx, &wait{node: sub.GetNodeId(), subRun: sub.GetRunId(), over: ended})
	if life := d.lane.life; err != nil && life.Err() == nil {
		if child := d.executor.driver(sub.GetRunId()); child != nil {
			child.cancel("its node in run " + d.ref.GetId() + " was canceled")
		}
		err = d.park(life, &wait{node: sub.GetNodeId(), subRun: sub.GetRunId(), over: ended})
	}
	return d.subRun(subject), err
}

// report tells the run above, if there is one, that this run has ended.
func (d *driver) report(tx *journal.Tx) {
	parent := d.parent()
	if parent == nil {
		return
	}
	for _, sub := range parent.subRuns {
		if sub.GetRunId() == d.ref.GetId() {
			tx.Emit(event(parent.ref, &pb.Event{Kind: &pb.Event_SubRunEnded{SubRunEnded: &pb.SubRun{
				RunId: sub.GetRunId(), NodeId: sub.GetNodeId(), CallId: sub.GetCallId(),
				State: d.stopping.GetState(), Answer: d.stopping.GetAnswer(), Reason: d.stopping.GetReason(),
			}}}))
			break
		}
	}
	parent.resume(tx)
}
