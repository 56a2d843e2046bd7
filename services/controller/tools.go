package controller

import (
	"context"
	"errors"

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
	outcome, err := b.admit(ctx, attempt, func(tx *journal.Tx) error {
		unused := b.state.ToolHold(attempt.RunID, attempt.CallID, attempt.Turn)
		if events, err := b.state.Release(&pb.Released{HoldId: unused, Reason: "the tool was never called"}); err == nil {
			b.closeHold(tx, unused, events, false)
		}
		return nil
	})
	return &pb.HoldToolResponse{HoldId: outcome.Hold.GetId(), Refusal: outcome.Refusal}, coded(err)
}

func (s internalService) SettleTool(ctx context.Context, req *pb.SettleToolRequest) (*pb.SettleToolResponse, error) {
	b, err := s.book(ctx, req.GetRun().GetTenant())
	if err != nil {
		return nil, err
	}
	id, response := req.GetHoldId(), new(pb.SettleToolResponse)
	return response, b.lane.Commit(ctx, func(tx *journal.Tx) (err error) {
		var events []*pb.Event
		charged := &pb.Charged{Charge: &pb.Charge{Note: req.GetNote()}}
		switch {
		case req.GetRelease():
			events, err = b.state.Release(&pb.Released{HoldId: id, Reason: req.GetNote()})
		case req.GetCost() != "":
			if events, err = b.state.Settle(tx.Now, b.rules(), id, money.Of(req.GetCost()), charged); !errors.Is(err, ledger.ErrOutOfRange) {
				break
			}
			charged.Charge.Note = "the reported cost is out of range"
			fallthrough
		default:
			events, err = b.state.Unconfirm(tx.Now, b.rules(), id, charged), nil
		}
		if err == nil { // or else the hold has been closed before
			b.closeHold(tx, id, events, false)
		}
		if run := b.run(req.GetRun().GetId()); run.GetHalted() {
			response.Halted = run.GetExhausted()
		}
		return nil
	})
}
