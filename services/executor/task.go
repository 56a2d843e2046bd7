package executor

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"connectrpc.com/connect/v2"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/gen/stipend/v1/stipendv1connect"
	"github.com/stipend-run/stipend/pkg/graph"
	"github.com/stipend-run/stipend/pkg/ledger"
)

const (
	// The final answer is offered at most mostEvidence bytes of findings, and the reserve buys it leastEvidence.
	mostEvidence  = 128 << 10
	leastEvidence = 2 << 10
)

// task is all that a node needs to run. It shares nothing that changes with the driver.
type task struct {
	controller stipendv1connect.ControllerServiceClient
	ref        *pb.RunRef
	spec       *pb.NodeSpec
	// goal is set in a planned run.
	goal     string
	inputs   []input
	frontier *pb.Frontier
	final    bool
	stream   bool
}

// input is another node's output.
type input struct{ from, text string }

// outcome is how a node ended.
type outcome struct {
	end    *pb.NodeEnded
	output string
}

func (d *driver) task(node *graph.Node) *task {
	t := &task{
		controller: d.executor.Controller, ref: d.ref, spec: node.Spec, goal: d.started.GetPrompt(), stream: d.started.GetStream(),
		final: node == d.answer,
	}
	sources := node.Parents
	if t.final {
		sources = d.findings()
		for _, parent := range node.Parents {
			if !slices.Contains(sources, parent) {
				sources = append(sources, parent)
			}
		}
	} else {
		t.frontier = &pb.Frontier{Round: d.round, Groups: d.frontier()}
	}
	for _, source := range sources {
		if succeeded(source) {
			t.inputs = append(t.inputs, input{source.ID(), d.outputs[source.ID()]})
		}
	}
	if t.final && d.exhausted != "" {
		t.inputs = append(t.inputs, input{"the runtime", "The work was cut short by a budget or a limit, so the findings may be incomplete."})
	}
	return t
}

// frontier counts the live nodes that share the run's money. The final answer has the reserve instead.
func (d *driver) frontier() []*pb.Frontier_Group {
	groups := d.graph.Live()
	for _, group := range groups {
		if d.answer != nil && group.GetTier() == d.answer.Share() {
			group.Nodes--
		}
	}
	return slices.DeleteFunc(groups, func(g *pb.Frontier_Group) bool { return g.GetNodes() == 0 })
}

// perform runs the node. A final answer that does not fit is tried with less and less evidence.
func (t *task) perform(ctx context.Context) outcome {
	evidence := 0
	for _, in := range t.inputs {
		evidence += len(in.text)
	}
	if t.final {
		evidence = min(evidence, mostEvidence)
	}
	var shortened string
	for turn := int32(0); ; turn++ {
		response, err := t.call(ctx, turn, t.prompt(evidence))
		refusal := response.GetRefusal()
		tooBig := slices.Contains([]pb.Cause{pb.Cause_CAUSE_BUDGET, pb.Cause_CAUSE_CAP, pb.Cause_CAUSE_TOKENS}, refusal.GetCause())
		if !t.final || !tooBig || evidence == 0 {
			result := outcomeOf(response, err)
			result.end.Turn, result.end.Exhausted = turn, cmp.Or(shortened, result.end.GetExhausted())
			return result
		}
		if shortened = cmp.Or(shortened, refusal.GetReason()); evidence > leastEvidence {
			evidence = max(evidence/4, leastEvidence)
		} else {
			evidence = 0
		}
	}
}

// prompt appends the inputs to the node's own prompt, cut evenly to some bytes in all if they have more.
func (t *task) prompt(evidence int) *pb.Prompt {
	parts := []string{t.spec.GetInput().GetPrompt()}
	if t.goal != "" && t.final {
		parts = []string{t.goal, parts[0]}
	} else if t.goal != "" {
		parts = []string{parts[0], "This is one step towards the goal: " + t.goal}
	}
	total := 0
	for _, in := range t.inputs {
		total += len(in.text)
	}
	for _, in := range t.inputs {
		text := fmt.Sprintf("Output of %s:\n%s", in.from, in.text)
		if total > evidence {
			text = clip(text, evidence/len(t.inputs))
		}
		parts = append(parts, text)
	}
	return &pb.Prompt{
		System:   cmp.Or(t.spec.GetInput().GetSystem(), findSkill(t.spec.GetSkill()).instructions),
		Messages: []*pb.Message{{Role: pb.Role_ROLE_USER, Text: strings.Join(slices.DeleteFunc(parts, func(s string) bool { return s == "" }), "\n\n")}},
	}
}

// answerBytes is the size of the prompt that a planned run's reserve must buy.
func answerBytes(goal string) int32 {
	const framing = 512
	return int32(len(findSkill(graph.Answer).instructions) + len(goal) + len(goal)/8 + leastEvidence + framing)
}

func (t *task) call(ctx context.Context, turn int32, prompt *pb.Prompt) (*pb.CallResponse, error) {
	request := &pb.CallRequest{
		Run: t.ref, NodeId: t.spec.GetId(), Turn: turn, Tier: t.spec.GetTier(), Model: t.spec.GetModel(), Kind: t.spec.GetKind(),
		Final: t.final, Hops: 1, Frontier: t.frontier, Prompt: prompt, MaxTokens: t.spec.GetInput().GetMaxTokens(), Stream: t.stream,
	}
	return persist(ctx, func() (*pb.CallResponse, error) { return t.controller.Call(ctx, request) })
}

func outcomeOf(response *pb.CallResponse, err error) outcome {
	end := &pb.NodeEnded{State: pb.NodeState_NODE_STATE_FAILED, Exhausted: response.GetHalted()}
	switch refusal := response.GetRefusal(); {
	case err != nil:
		end.Error = err.Error()
	case refusal.GetDecision() == pb.Decision_DECISION_SKIP:
		end.State, end.Error = pb.NodeState_NODE_STATE_SKIPPED, refusal.GetReason()
	case refusal != nil:
		if end.State, end.Error = pb.NodeState_NODE_STATE_REFUSED, refusal.GetReason(); ledger.Stopped(refusal) {
			end.Exhausted = refusal.GetReason()
		}
	case response.GetResult() == nil || response.GetResult().GetError() != "":
		end.Error = cmp.Or(response.GetResult().GetError(), response.GetFailure())
	default:
		end.State = pb.NodeState_NODE_STATE_SUCCEEDED
	}
	return outcome{end, response.GetResult().GetText()}
}

// persist repeats a call to another service for as long as that is unavailable, as it is to a call that waited too long.
func persist[T any](ctx context.Context, call func() (T, error)) (T, error) {
	for {
		response, err := call()
		if err == nil || connect.CodeOf(err) != connect.CodeUnavailable {
			return response, err
		}
		select {
		case <-time.After(100 * time.Millisecond):
		case <-ctx.Done():
			return response, err
		}
	}
}

// clip cuts text to at most limit bytes, between characters.
func clip(text string, limit int) string {
	const mark = "…"
	if len(text) <= limit {
		return text
	} else if limit <= len(mark) {
		return ""
	}
	return strings.ToValidUTF8(text[:limit-len(mark)], "") + mark
}
