package controller

import (
	"context"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/journal"
	"github.com/stipend-run/stipend/pkg/ledger"
	"github.com/stipend-run/stipend/pkg/money"
	"github.com/stipend-run/stipend/pkg/policy"
	"github.com/stipend-run/stipend/pkg/pricing"
	"github.com/stipend-run/stipend/pkg/rpc"
)

// toolCarrier makes the calls that tools' holds are for. Such a hold becomes
// unconfirmed at its deadline or at a restart, until the executor says what became of the call.
const toolCarrier = "executor"

func (s internalService) HoldTool(ctx context.Context, req *pb.HoldToolRequest) (*pb.HoldToolResponse, error) {
	b, err := s.book(ctx, req.GetRun().GetTenant())
	if err != nil {
		return nil, err
	}
	select {
	case <-s.draining:
		return nil, rpc.ErrStopping
	default:
	}
	attempt := &ledger.Attempt{
		RunID: req.GetRun().GetId(), NodeID: req.GetNodeId(), CallID: req.GetCallId(), Turn: req.GetAttempt(),
		Tool: req.GetTool(), Carrier: toolCarrier, Timeout: req.GetTimeout().AsDuration(), Pause: req.GetPause(),
		Call: policy.Call{
			Offers: []policy.Offer{{Worst: pricing.Worst{Fees: money.Of(req.GetAmount())}}},
			Kind:   req.GetKind(), Hops: int64(req.GetHops()), Depth: req.GetDepth(), FanOut: req.GetFanOut(),
		},
	}
	// An attempt has one hold, however often it asks: an executor that has been replaced may still be asking.
	var earlier string
	outcome, err := b.admit(ctx, attempt, func(tx *journal.Tx) error {
		id := b.state.ToolHold(attempt.RunID, attempt.CallID, attempt.Turn)
		switch hold, amount := b.state.View().GetHolds()[id], money.Of(req.GetAmount()); {
		case id == "" || amount == 0:
		case hold == nil:
			return ledger.ErrClosed
		case money.Amount(hold.GetAmount()) == amount:
			earlier = id
			return errRepeated
		default:
			events, _ := b.state.Release(&pb.Released{HoldId: id, Reason: "the tool's price changed before it was called"})
			b.closeHold(tx, id, events, false)
		}
		return nil
	})
	if earlier != "" {
		return &pb.HoldToolResponse{HoldId: earlier}, b.sync(ctx)
	}
	return &pb.HoldToolResponse{HoldId: outcome.Hold.GetId(), Refusal: outcome.Refusal}, coded(err)
}

func (s internalService) SettleTool(ctx context.Context, req *pb.SettleToolRequest) (*pb.SettleToolResponse, error) {
	b, err := s.book(ctx, req.GetRun().GetTenant())
	if err != nil {
		return nil, err
	}
	closing := &pb.CloseHoldRequest{RunId: req.GetRun().GetId(), HoldId: req.GetHoldId(), Charged: &pb.Charged{Charge: &pb.Charge{Note: req.GetNote()}}}
	if req.GetRelease() {
		closing.Released = new(req.GetNote())
	} else if req.GetCost() != "" {
		closing.Cost = new(int64(money.Of(req.GetCost())))
	}
	closed, err := b.resolve(ctx, closing)
	return &pb.SettleToolResponse{Halted: closed.GetHalted()}, err
}
