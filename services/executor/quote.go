package executor

import (
	"cmp"
	"context"
	"fmt"

	"github.com/stipend-run/stipend/pkg/config"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/graph"
	"github.com/stipend-run/stipend/pkg/money"
	"github.com/stipend-run/stipend/pkg/principal"
	"github.com/stipend-run/stipend/pkg/rpc"
)

const (
	// A hold counts bytes, and a model's output is taken to have at most this many for each token.
	bytesPerToken = 6
	// framingBytes covers what stands around an output or a tool's reply, and the note on the budget.
	framingBytes = 1024
)

// quoter works out the worst case of a graph, and starts nothing.
type quoter struct {
	*Executor
	config *config.Config
	payer  principal.Path
	// budget is the ceiling of the run that is quoted, which bounds what cannot be known beforehand.
	budget  money.Amount
	surface *pb.NodeSpec
}

// quoted is one node's worst case.
type quoted struct {
	calls, hops int32
	cost        money.Amount
	tokens      int64
	// outputBytes bounds what the node hands on.
	outputBytes int64
}

func (e *Executor) dryRun(ctx context.Context, started *pb.RunStarted, budget string) (_ *pb.GraphQuote, err error) {
	cfg := e.Config.Load()
	q := &quoter{Executor: e, config: cfg, payer: principal.Path(started.GetPrincipal()), budget: cfg.Budgets.DefaultBudget}
	if started.GetPrompt() != "" {
		return nil, rpc.Invalid("a dry run needs a graph: the worst case of a planned run is its budget")
	} else if budget != "" {
		if q.budget, err = money.Parse(budget); err != nil {
			return nil, rpc.Invalid("budget: %v", err)
		}
	}
	quote := &pb.GraphQuote{Budget: q.budget.String(), Currency: cfg.Pricing.Currency}
	total, err := q.graph(ctx, started, 0, func(spec *pb.NodeSpec, node quoted) {
		quote.Nodes = append(quote.Nodes, &pb.GraphQuote_Line{
			NodeId: spec.GetId(), Tier: cmp.Or(spec.GetTier(), spec.GetModel()), Calls: node.calls, Tokens: node.tokens, WorstCase: node.cost.String(),
		})
	})
	quote.WorstCase, quote.Tokens, quote.Hops = total.cost.String(), total.tokens, total.hops
	return quote, err
}

// graph quotes each node after its parents, whose outputs it reads. The first nodes are given some bytes more.
func (q *quoter) graph(ctx context.Context, started *pb.RunStarted, given int64, each func(*pb.NodeSpec, quoted)) (total quoted, err error) {
	r := &run{started: started, graph: graph.New()}
	if err := r.graph.Apply(&pb.Event{Kind: &pb.Event_RunStarted{RunStarted: started}}); err != nil {
		return total, err
	} else if node := r.surfaceNode(); node != nil {
		q.surface = node.Spec
	}
	outputs := map[*graph.Node]int64{}
	for node := r.graph.Next(); node != nil; node = r.graph.Next() {
		var inputs int64
		for _, parent := range node.Parents {
			inputs += outputs[parent] + int64(len(parent.ID())) + 64
		}
		quote := findSkill(node.Spec.GetSkill()).quote
		if quote == nil {
			quote = (*quoter).model
		}
		one, err := quote(q, ctx, node.Spec, cmp.Or(inputs, given))
		if err != nil {
			return total, rpc.Invalid("node %q: %s", node.ID(), rpc.Coded(ctx, err, q.Log).Message())
		}
		one.hops += max(1, node.Spec.GetFanout())
		each(node.Spec, one)
		total.calls, total.hops, total.tokens, total.cost = total.calls+one.calls, total.hops+one.hops, total.tokens+one.tokens, min(total.cost+one.cost, money.Max)
		if outputs[node] = one.outputBytes; len(node.Children) == 0 {
			total.outputBytes += one.outputBytes + 2
		}
		end := &pb.NodeEnded{NodeId: node.ID(), State: pb.NodeState_NODE_STATE_SUCCEEDED}
		if err := r.graph.Apply(&pb.Event{Kind: &pb.Event_NodeEnded{NodeEnded: end}}); err != nil {
			return total, err
		}
	}
	return total, nil
}

func (q *quoter) model(ctx context.Context, spec *pb.NodeSpec, inputs int64) (quoted, error) {
	if spec.GetCascade() != nil {
		return q.cascade(ctx, spec, inputs)
	}
	calls := int32(1)
	if spec.GetInput().GetSchema() != nil || spec == q.surface {
		calls += int32(q.config.Agents.MaxRepairs)
	}
	return q.calls(ctx, spec, nil, &pb.BoundRequest{MoreTokens: inputs, Calls: calls, GrowthTokens: framingBytes})
}

func (q *quoter) calls(ctx context.Context, spec *pb.NodeSpec, tools []*pb.ToolSpec, request *pb.BoundRequest) (quoted, error) {
	t := &task{spec: spec}
	t.shape, _ = shapeOf(spec, spec == q.surface) // it has been checked
	request.Call = &pb.CallRequest{Tier: spec.GetTier(), Model: spec.GetModel(), Kind: spec.GetKind(), MaxTokens: spec.GetInput().GetMaxTokens(), Prompt: t.prompt(0), Stream: true}
	request.Call.Prompt.Tools, request.TokensPerOutput = tools, bytesPerToken
	bound, err := q.Controller.Bound(ctx, request)
	return quoted{calls: request.GetCalls(), cost: money.Of(bound.GetWorstCase()), tokens: bound.GetTokens(), outputBytes: bound.GetMaxTokens() * bytesPerToken}, err
}

// agent takes every turn, each with as many calls of the dearest tool as it may make, and the longest outputs.
func (q *quoter) agent(ctx context.Context, spec *pb.NodeSpec, inputs int64) (quoted, error) {
	found, err := q.tools.Find(ctx, &q.config.Tools, q.payer, spec.GetInput().GetTools()...)
	if err != nil {
		return quoted{}, rpc.Invalid("%v", err)
	}
	turns, width := spec.GetInput().GetMaxTurns(), int64(q.config.Agents.MaxParallelCalls)
	one, err := q.calls(ctx, spec, specs(found), &pb.BoundRequest{
		MoreTokens: inputs + framingBytes, Calls: turns, GrowthTokens: width * int64(q.config.Tools.MaxOutputBytes+framingBytes),
	})
	var dearest money.Amount
	for _, tool := range found {
		dearest = max(dearest, q.oneCall(tool).cost)
	}
	ceiling := money.Max
	if named := q.config.Agents.Named[spec.GetAgent()]; named != nil {
		for _, delegate := range named.Delegates {
			dearest = max(dearest, *cmp.Or(q.config.Agents.Named[delegate].Budget, &q.budget))
		}
		ceiling = *cmp.Or(named.Budget, &ceiling)
	}
	if uses := money.Amount(width * int64(turns-1)); uses > 0 {
		one.cost += min(dearest, money.Max/uses) * uses
	}
	one.cost = min(one.cost, ceiling)
	return one, err
}

func (q *quoter) tool(ctx context.Context, spec *pb.NodeSpec, _ int64) (quoted, error) {
	found, err := q.tools.Find(ctx, &q.config.Tools, q.payer, spec.GetTool())
	if err != nil {
		return quoted{}, rpc.Invalid("%v", err)
	}
	return q.oneCall(found[0]), nil
}

// subRun is bounded by its ceiling, and by its graph if it has one.
func (q *quoter) subRun(ctx context.Context, spec *pb.NodeSpec, inputs int64) (one quoted, err error) {
	in := spec.GetInput()
	if in.GetGraph() == nil {
		one, err = q.model(ctx, &pb.NodeSpec{Skill: graph.Answer, Tier: q.config.Ladder.For(graph.Answer)}, inputs)
		one.cost = q.budget
	} else {
		one, err = q.graph(ctx, &pb.RunStarted{Nodes: in.GetGraph().GetNodes()}, inputs+int64(len(in.GetPrompt())), func(*pb.NodeSpec, quoted) {})
	}
	if in.GetBudget() != "" {
		one.cost = min(one.cost, money.Of(in.GetBudget()))
	}
	if err != nil {
		err = fmt.Errorf("its sub-run: %w", err)
	}
	return one, err
}
