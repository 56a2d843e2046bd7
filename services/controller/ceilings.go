package controller

import (
	"cmp"
	"context"
	"errors"
	"time"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/journal"
	"github.com/stipend-run/stipend/pkg/ledger"
	"github.com/stipend-run/stipend/pkg/money"
	"github.com/stipend-run/stipend/pkg/rpc"
	"github.com/stipend-run/stipend/services/controller/internal/provider"
)

func (s internalService) RaiseCeiling(ctx context.Context, req *pb.RaiseCeilingRequest) (*pb.RaiseCeilingResponse, error) {
	total, err := money.Parse(req.GetBudget())
	if err != nil {
		return nil, rpc.Invalid("budget: %v", err)
	}
	b, err := s.book(ctx, req.GetRun().GetTenant())
	if err != nil {
		return nil, err
	}
	response := new(pb.RaiseCeilingResponse)
	return response, b.lane.Commit(ctx, func(tx *journal.Tx) error {
		events, err := b.state.TopUp(req.GetRun().GetId(), total, b.config.Load().Budgets.ReserveFraction, req.GetBy())
		if errors.Is(err, ledger.ErrLowered) {
			return rpc.Invalid("%v", err)
		}
		response.Raised = len(events) > 0
		tx.Emit(events...)
		b.wake(tx, req.GetRun().GetId())
		return coded(err)
	})
}

// subCeiling is a sub-run's ceiling: what it asks for up to its parent's, or else what the parent has left.
// Below a run that pauses, it has only the ceiling that it asks for, or a top-up could not reach it.
func (c *Controller) subCeiling(ctx context.Context, req *pb.OpenRunRequest) (budget string, err error) {
	if req.GetPause() {
		return cmp.Or(req.GetBudget(), money.Max.String()), nil
	}
	parent := &pb.RunRef{Tenant: req.GetRun().GetTenant(), Id: req.GetParent().GetRunId()}
	err = c.read(ctx, parent, func(tx *journal.Tx, b *book, run *pb.RunAccount) {
		if budget = b.state.Left(tx.Now, b.rules(), parent.GetId()).String(); req.GetBudget() != "" {
			budget = min(money.Of(req.GetBudget()), money.Amount(run.GetCeiling())).String()
		}
	})
	return budget, err
}

// Bound takes the dearest model that may serve the node, at the rates of its largest request.
func (s internalService) Bound(_ context.Context, req *pb.BoundRequest) (*pb.BoundResponse, error) {
	c := &call{config: s.config.Load()}
	if err := c.routeOwn(req.GetCall()); err != nil {
		return nil, rpc.Invalid("%v", err)
	}
	response, calls := new(pb.BoundResponse), int64(req.GetCalls())
	var worst money.Amount
	for _, r := range c.routes {
		facts := provider.Facts{Config: c.config, Now: time.Now()}
		first, err := r.request.Bound(r.model, facts)
		offer, growth := first, req.GetGrowthTokens()+r.maxTokens*req.GetTokensPerOutput()
		if facts.Counted = first.InputTokens + req.GetMoreTokens() + (calls-1)*growth; err == nil {
			offer, err = r.request.Bound(r.model, facts)
		}
		if err != nil {
			return nil, rpc.Invalid("%v", err)
		}
		var cost money.Amount
		var tokens int64
		for range calls {
			cost, tokens = min(cost+min(offer.Hold(r.maxTokens), money.Max), money.Max), tokens+offer.Tokens(r.maxTokens)
			offer.InputTokens -= growth
		}
		worst, response.Tokens, response.MaxTokens = max(worst, cost), max(response.GetTokens(), tokens), max(response.GetMaxTokens(), r.maxTokens)
	}
	response.WorstCase = worst.String()
	return response, nil
}
