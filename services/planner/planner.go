// Package planner proposes graph patches. It keeps no state, and changes
// nothing itself: the executor checks each proposal, and asks again if it is illegal.
package planner

import (
	"context"
	"slices"

	"connectrpc.com/connect/v2"

	"github.com/stipend-run/stipend/pkg/config"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/gen/stipend/v1/stipendv1connect"
	"github.com/stipend-run/stipend/pkg/graph"
	"github.com/stipend-run/stipend/pkg/money"
)

// Planner plans with a model, through the controller, or by rule.
type Planner struct {
	Config     *config.Live
	Controller stipendv1connect.ControllerServiceClient
}

// RegisterInternal serves what the executor calls.
func (p *Planner) RegisterInternal(server *connect.Server) {
	stipendv1connect.RegisterPlannerServiceHandler(server, p)
}

// Plan answers one planning round.
func (p *Planner) Plan(ctx context.Context, req *pb.PlanRequest) (*pb.PlanResponse, error) {
	if stands(req) {
		return &pb.PlanResponse{Outcome: &pb.PlanResponse_Patch{Patch: &pb.GraphPatch{Reason: "the plan stands"}}}, nil
	}
	quote, err := p.Controller.Quote(ctx, &pb.QuoteRequest{Run: req.GetRun(), PromptBytes: int32(len(instructions(req)) + len(situation(req, nil)))})
	if err != nil {
		return nil, err
	}
	cfg := p.Config.Load()
	tier := cfg.Ladder.For(config.PlannerRole)
	switch {
	case req.GetPlanner() == pb.Planner_PLANNER_DETERMINISTIC:
		return byRule(req, quote, ""), nil
	case req.GetRound() == 1 && len(req.GetRejections()) == 0 && hold(quote, tier) > cfg.Runtime.Planner.MaxShare.Of(money.Of(quote.GetLeft())):
		return byRule(req, quote, "planning with a model would eat too much of this budget"), nil
	}
	return p.byModel(ctx, req, quote, tier)
}

// stands reports whether the plan already leads to an answer, and has gone as planned since the last round.
func stands(req *pb.PlanRequest) bool {
	return hasAnswer(req) && !slices.ContainsFunc(req.GetNodes(), func(n *pb.Node) bool {
		return n.GetState() == pb.NodeState_NODE_STATE_WAITING ||
			n.GetState() == pb.NodeState_NODE_STATE_FAILED && slices.Contains(req.GetEnded(), n.GetId())
	})
}

func hasAnswer(req *pb.PlanRequest) bool {
	return slices.ContainsFunc(req.GetNodes(), func(n *pb.Node) bool { return n.GetSkill() == graph.Answer })
}

func hold(quote *pb.QuoteResponse, tier string) money.Amount {
	for _, quoted := range quote.GetTiers() {
		if quoted.GetName() == tier {
			return money.Of(quoted.GetHold())
		}
	}
	return 0
}
