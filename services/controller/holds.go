package controller

import (
	"cmp"
	"context"
	"time"

	"connectrpc.com/connect/v2"

	"github.com/stipend-run/stipend/pkg/auth"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/journal"
	"github.com/stipend-run/stipend/pkg/ledger"
	"github.com/stipend-run/stipend/pkg/money"
	"github.com/stipend-run/stipend/pkg/policy"
	"github.com/stipend-run/stipend/pkg/pricing"
	"github.com/stipend-run/stipend/pkg/principal"
	"github.com/stipend-run/stipend/pkg/rpc"
)

const (
	defaultHoldTTL = 10 * time.Minute
	maxHoldTTL     = 7 * 24 * time.Hour
)

// holdService takes and closes the holds of outside spenders, who make their own calls.
type holdService struct{ *Controller }

func (s holdService) Hold(ctx context.Context, req *pb.HoldRequest) (*pb.HoldResponse, error) {
	caller, err := auth.Require(ctx, pb.Right_RIGHT_RUN)
	if err != nil {
		return nil, err
	}
	amount, err := amountOf("amount", req.GetAmount())
	if err != nil {
		return nil, err
	}
	attempt := &ledger.Attempt{
		Call: policy.Call{Kind: req.GetKind(), External: true, Offers: []policy.Offer{{Worst: pricing.Worst{Fees: amount}}}},
		Tool: cmp.Or(req.GetTool(), "outside"), RequestID: req.GetRequestId(), Timeout: defaultHoldTTL,
	}
	if req.GetTtl() != nil {
		attempt.Timeout = req.GetTtl().AsDuration()
	}
	if attempt.Timeout <= 0 || attempt.Timeout > maxHoldTTL {
		return nil, rpc.Invalid("ttl is above zero, and at most 7 days")
	}
	if err := cmp.Or(checkKind(req.GetKind()), checkLabel("tool", req.GetTool()), checkLabel("requestId", req.GetRequestId())); err != nil {
		return nil, err
	}
	t, err := s.tab(ctx, caller, req.GetPrincipal(), req.GetBudget(), req.GetJobKey())
	if err != nil {
		return nil, err
	}
	t.forOneCall(req.GetBudget())

	b, err := s.bookAt(ctx, t.lane)
	if err != nil {
		return nil, err
	}
	attempt.RunID = t.caller.RunID
	switch outcome, err := b.admitFor(ctx, attempt, t.opening); {
	case err != nil:
		return nil, coded(err)
	case outcome.Repeats != "":
		return b.repeated(ctx, outcome.Repeats, amount)
	case outcome.Refusal != nil:
		return nil, t.refused(attempt.RunID, outcome)
	default:
		return &pb.HoldResponse{Hold: outcome.Hold, RunId: attempt.RunID}, nil
	}
}

// repeated answers a request that has had its hold. Only an open hold is leave to spend.
func (b *book) repeated(ctx context.Context, holdID string, amount money.Amount) (*pb.HoldResponse, error) {
	response := &pb.HoldResponse{RunId: ledger.RunOf(holdID)}
	return response, b.answer(ctx, func(*journal.Tx) error {
		switch hold := b.state.View().GetHolds()[holdID]; {
		case hold == nil || hold.GetUnconfirmed() != nil:
			return connect.Errorf(connect.CodeAlreadyExists, "this requestId got hold %s, which has closed: use another for more spending", holdID)
		case money.Amount(hold.GetAmount()) != amount:
			return connect.Errorf(connect.CodeAlreadyExists, "this requestId got hold %s, for another amount: repeat the request exactly, or use another id", holdID)
		default:
			response.Hold = hold.GetHold()
			return nil
		}
	})
}

func (s holdService) Settle(ctx context.Context, req *pb.SettleRequest) (*pb.SettleResponse, error) {
	cost, err := amountOf("cost", req.GetCost())
	if err = cmp.Or(err, checkLabel("providerRequestId", req.GetProviderRequestId())); err != nil {
		return nil, err
	}
	receipt, err := s.resolve(ctx, req.GetHoldId(), func(tx *journal.Tx, b *book) ([]*pb.Event, error) {
		return b.state.Settle(tx.Now, b.rules(), req.GetHoldId(), cost, &pb.Charged{Charge: &pb.Charge{ProviderRequestId: req.GetProviderRequestId()}})
	})
	if err == nil && (receipt.GetReleased() || money.Amount(receipt.GetCost()) != cost) {
		err = closedOtherwise(req.GetHoldId(), receipt)
	}
	held := money.Amount(receipt.GetHeld())
	return &pb.SettleResponse{Cost: cost.String(), Held: held.String(), Overrun: cost > held}, err
}

func (s holdService) Release(ctx context.Context, req *pb.ReleaseRequest) (*pb.ReleaseResponse, error) {
	if err := checkLabel("reason", req.GetReason()); err != nil {
		return nil, err
	}
	receipt, err := s.resolve(ctx, req.GetHoldId(), func(_ *journal.Tx, b *book) ([]*pb.Event, error) {
		return b.state.Release(&pb.Released{HoldId: req.GetHoldId(), Reason: req.GetReason()})
	})
	if err == nil && !receipt.GetReleased() {
		err = closedOtherwise(req.GetHoldId(), receipt)
	}
	return &pb.ReleaseResponse{}, err
}

// resolve closes the caller's outside hold, unless it has closed, and says how it did.
func (s holdService) resolve(ctx context.Context, holdID string, decide func(*journal.Tx, *book) ([]*pb.Event, error)) (receipt *pb.Receipt, err error) {
	caller, err := auth.Require(ctx, pb.Right_RIGHT_RUN)
	if err != nil {
		return nil, err
	}
	err = s.search(ctx, caller.Scope, 0, func(tx *journal.Tx, b *book) (found bool, err error) {
		if hold := b.state.View().GetHolds()[holdID]; ledger.Outside(hold.GetHold()) && caller.Scope.Covers(principal.Path(hold.GetPrincipal())) {
			events, err := decide(tx, b)
			if err != nil {
				return true, coded(err)
			}
			b.closeHold(tx, holdID, events, true)
		}
		if kept := b.state.View().GetReceipts()[holdID]; kept != nil && caller.Scope.Covers(principal.Path(kept.GetPrincipal())) {
			receipt = kept
		}
		return receipt != nil, nil
	})
	if err == nil && receipt == nil {
		err = connect.Errorf(connect.CodeNotFound, "no hold from HoldService has the id %.60q, or it closed more than %v ago", holdID, ledger.ReceiptWindow)
	}
	return receipt, err
}

func closedOtherwise(holdID string, receipt *pb.Receipt) error {
	if receipt.GetReleased() {
		return connect.Errorf(connect.CodeFailedPrecondition, "hold %s has been released: take a new one", holdID)
	}
	return connect.Errorf(connect.CodeFailedPrecondition, "hold %s has been settled at %v", holdID, money.Amount(receipt.GetCost()))
}
