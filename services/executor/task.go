package executor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"connectrpc.com/connect/v2"

	"github.com/stipend-run/stipend/pkg/a2ui"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/graph"
	"github.com/stipend-run/stipend/pkg/ledger"
	"github.com/stipend-run/stipend/services/executor/internal/tools"
)

const (
	// The final answer is offered at most mostEvidence bytes of findings, and the reserve buys it leastEvidence.
	mostEvidence  = 128 << 10
	leastEvidence = 2 << 10
)

// task is a running node. Of its driver, it uses only what never changes and what the lane's lock guards.
type task struct {
	driver *driver
	spec   *pb.NodeSpec
	// goal is set in a planned run.
	goal string
	// inputs are from the parents that succeeded, and absent names the others.
	inputs   []input
	absent   []string
	frontier *pb.Frontier
	// ladder, if set, is the only tiers that its calls may use.
	ladder []string
	// Where the node stands, for the limits on depth and fan-out.
	depth, fanOut int32
	final, cites  bool
	surface       bool
	// followed says that a node or the planner is to read its output, and amongTools that nothing but tool nodes ever can.
	followed, amongTools bool
	// bought are the node's results from before a restart, by turn.
	bought map[int32]*pb.Result

	shape   *shape
	repairs int
}

// input is another node's output. A tool's is cited by the id of its call.
type input struct{ from, text, citation string }

// outcome is how a node ended. Its output is its last reply, unless the end has one.
type outcome struct {
	end    *pb.NodeEnded
	output string
}

func failure(err error) outcome { return outcomeOf(nil, err) }

func (d *driver) task(node *graph.Node) *task {
	t := &task{driver: d, spec: node.Spec, goal: d.started.GetPrompt(), final: node == d.answer, cites: d.cites, bought: d.bought[node.ID()]}
	t.ladder = d.started.GetLadder()
	t.surface = node == d.surface || t.final && d.started.GetRespondAsUi()
	t.followed = len(node.Children) > 0 || t.goal != "" && !t.final
	t.amongTools = t.goal == "" && !slices.ContainsFunc(node.Children, func(n *graph.Node) bool { return n.Spec.GetSkill() != toolSkill })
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
		t.depth, t.fanOut = d.started.GetDepth()+node.Depth(), max(node.Breadth, node.Spec.GetFanout())
	}
	for _, source := range sources {
		switch {
		case !succeeded(source):
			t.absent = append(t.absent, source.ID())
		case source.Spec.GetSkill() == toolSkill:
			t.inputs = append(t.inputs, input{source.ID(), d.output(source), " [" + source.ID() + ":1]"})
		default:
			t.inputs = append(t.inputs, input{from: source.ID(), text: d.output(source)})
		}
	}
	if t.final && d.exhausted != "" {
		t.inputs = append(t.inputs, input{from: "the runtime", text: "The work was cut short by a budget or a limit, so the findings may be incomplete."})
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
	return slices.DeleteFunc(groups, func(g *pb.Frontier_Group) bool { return g.GetNodes() == 0 || g.GetTier() == "" })
}

// perform runs the node.
func (t *task) perform(ctx context.Context) outcome {
	var err error
	if t.shape, err = shapeOf(t.spec, t.surface); err != nil {
		return failure(err)
	}
	if t.spec.GetNeedsApproval() && t.spec.GetTool() == "" && !tools.UsesMemory(t.spec.GetSkill()) { // whose call is approved instead
		if rejection, err := t.approveNode(ctx); err != nil || rejection != "" {
			return failure(cmp.Or(err, errors.New(rejection)))
		}
	}
	if perform := findSkill(t.spec.GetSkill()).perform; perform != nil {
		return perform(t, ctx)
	} else if t.spec.GetCascade() != nil {
		return t.climb(ctx)
	}
	return t.reply(ctx)
}

// reply is one model call, and more only to repair its output. A final answer that does not fit is tried with less and less evidence.
func (t *task) reply(ctx context.Context) outcome {
	evidence := t.evidence()
	if t.final {
		evidence = min(evidence, mostEvidence)
	}
	var shortened string
	var flawed outcome
	for turn, prompt := int32(0), t.prompt(evidence); ; turn++ {
		response, err := t.call(ctx, turn, prompt)
		refusal, result := response.GetRefusal(), outcomeOf(response, err)
		result.end.Turn, result.end.Exhausted = turn, cmp.Or(shortened, result.end.GetExhausted())
		tooBig := slices.Contains([]pb.Cause{pb.Cause_CAUSE_BUDGET, pb.Cause_CAUSE_CAP, pb.Cause_CAUSE_TOKENS}, refusal.GetCause())
		switch {
		case flawed.end != nil && t.shape.optional && result.end.GetState() != pb.NodeState_NODE_STATE_SUCCEEDED:
			flawed.end.Exhausted = cmp.Or(flawed.end.GetExhausted(), result.end.GetExhausted())
			return flawed
		case t.final && tooBig && evidence > 0:
			if shortened = cmp.Or(shortened, refusal.GetReason()); evidence > leastEvidence {
				evidence = max(evidence/4, leastEvidence)
			} else {
				evidence = 0
			}
			prompt = t.prompt(evidence)
		case t.repair(prompt, &result, false):
			flawed = result
		default:
			return result
		}
	}
}

// evidence is the size of the node's inputs.
func (t *task) evidence() (size int) {
	for _, in := range t.inputs {
		size += len(in.text)
	}
	return size
}

// text is the node's own prompt, with at most so many bytes of its inputs.
func (t *task) text(evidence int) string {
	parts := []string{t.spec.GetInput().GetPrompt()}
	if t.goal != "" && t.final {
		parts = []string{t.goal, parts[0]}
	} else if t.goal != "" {
		parts = []string{parts[0], "This is one step towards the goal: " + t.goal}
	}
	total := t.evidence()
	for _, in := range t.inputs {
		text := fmt.Sprintf("Output of %s%s:\n%s", in.from, in.citation, in.text)
		if total > evidence {
			text = clip(text, evidence/len(t.inputs))
		}
		parts = append(parts, text)
	}
	return paragraphs(parts...)
}

func (t *task) prompt(evidence int) *pb.Prompt {
	system := cmp.Or(t.spec.GetInput().GetSystem(), findSkill(t.spec.GetSkill()).instructions)
	if t.spec.GetSkill() == agentSkill {
		system = paragraphs(system, toolRules)
	} else if t.cites && len(t.inputs) > 0 && t.spec.GetSkill() != defaultSkill { // which sends what it is given
		system = paragraphs(system, citeRule)
	}
	if t.shape != nil {
		system = paragraphs(system, t.shape.instructions)
	}
	return &pb.Prompt{System: system, Messages: []*pb.Message{{Role: pb.Role_ROLE_USER, Text: t.text(evidence)}}}
}

const citeRule = "Cite the evidence for each claim by the id that it has in square brackets, like [search:1]."

// paragraphs joins the parts that are not empty.
func paragraphs(parts ...string) string {
	return strings.Join(slices.DeleteFunc(parts, func(s string) bool { return s == "" }), "\n\n")
}

// answerBytes is the size of the prompt that a planned run's reserve must buy.
func answerBytes(started *pb.RunStarted) int32 {
	const framing = 512
	size := len(findSkill(graph.Answer).instructions) + len(started.GetPrompt())*9/8 + leastEvidence + framing
	if started.GetRespondAsUi() {
		size += len(a2ui.Instructions(surfaceActions...)) * 9 / 8
	}
	return int32(size)
}

func (t *task) hops() int32 { return max(1, t.spec.GetFanout()) }

// call makes the node's model call of one turn, and waits for a top-up if the run asked for that.
func (t *task) call(ctx context.Context, turn int32, prompt *pb.Prompt) (response *pb.CallResponse, err error) {
	d := t.driver
	request := &pb.CallRequest{
		Run: d.ref, NodeId: t.spec.GetId(), Turn: turn, Tier: t.spec.GetTier(), Model: t.spec.GetModel(), Kind: t.spec.GetKind(),
		Final: t.final, Hops: t.hops(), Frontier: t.frontier, Prompt: prompt, MaxTokens: t.spec.GetInput().GetMaxTokens(), Stream: d.started.GetStream(),
		Depth: t.depth, FanOut: t.fanOut, Ladder: t.ladder, Loop: t.spec.GetSkill() == agentSkill || t.spec.GetCascade() != nil,
	}
	if d.started.GetCache() != "" && t.spec.GetCascade() == nil { // a cascade asks again to get another answer
		request.Cache, request.Principal = d.started.GetCache(), d.started.GetPrincipal()
	}
	request.Early = t.followed && !request.GetLoop() && request.GetCache() == "" // a loop acts on its replies itself, and the cache stores them
	err = d.funded(ctx, t.spec.GetId(), func(pause bool) (*pb.Refusal, error) {
		request.Pause = pause
		response, err = persist(ctx, d.executor.Controller.Call, request)
		d.received(response)
		return response.GetRefusal(), err
	})
	return response, err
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
func persist[Request, Response any](ctx context.Context, call func(context.Context, Request) (Response, error), request Request) (Response, error) {
	for {
		response, err := call(ctx, request)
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
