package controller

// What a book decides for a carrier, whichever process that is in.

import (
	"cmp"
	"context"
	"errors"

	"google.golang.org/protobuf/proto"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/journal"
	"github.com/stipend-run/stipend/pkg/ledger"
	"github.com/stipend-run/stipend/pkg/money"
	"github.com/stipend-run/stipend/pkg/principal"
)

// errRepeated ends a transaction that found the request's hold, before it opens a run.
var errRepeated = errors.New("the request has a hold")

// admitFor is [book.admit], after an opening if there is one. That may change the attempt's run to its job key's.
// The run of a single call closes at once if it gets no hold.
func (b *book) admitFor(ctx context.Context, a *ledger.Attempt, opening *pb.Opening) (ledger.Outcome, error) {
	var earlier string
	var single bool
	outcome, err := b.admit(ctx, a, func(tx *journal.Tx) error {
		if opening != nil {
			if earlier = b.state.Requested(opening.GetPayer(), a.RequestID); earlier != "" {
				return errRepeated
			}
			runID, err := b.open(tx, a.RunID, opening)
			if err != nil {
				return err
			}
			a.RunID = runID
		}
		single = b.run(a.RunID).GetOpened().GetSingle()
		return nil
	})
	if earlier != "" {
		return ledger.Outcome{Repeats: earlier}, nil
	}
	if single && outcome.Hold == nil && !outcome.Recount && ledger.RunOf(outcome.Repeats) != a.RunID {
		err = cmp.Or(err, b.close(context.WithoutCancel(ctx), a.RunID, ledger.Done, false))
	}
	return outcome, err
}

// resolve closes a hold as its carrier says, unless it has been settled or released before.
func (b *book) resolve(ctx context.Context, req *pb.CloseHoldRequest) (*pb.CloseHoldResponse, error) {
	response, charged := new(pb.CloseHoldResponse), req.GetCharged()
	ticket, err := b.lane.Update(func(tx *journal.Tx) error {
		run, result := b.run(req.GetRunId()), charged.GetResult()
		id := cmp.Or(req.GetHoldId(), b.state.Requested(cmp.Or(req.GetPayer(), run.GetOpened().GetPrincipal()), req.GetRequestId()))
		node := run.GetNodes()[req.GetNodeId()]
		if req.GetRequestId() != "" {
			b.withdrawn[req.GetRequestId()] = tx.Now
		}
		if b.state.View().GetHolds()[id] != nil {
			// An attempt that was given up for lost may settle beside its retry. Both are charged, and the first result stands.
			if result != nil && node.GetResults()[req.GetTurn()] != nil {
				charged.Result = nil
			}
			if events := b.outcome(tx, id, req); events != nil {
				b.closeHold(tx, id, events, req.GetLast())
			}
		}
		if run.GetHalted() {
			response.Halted = run.GetExhausted()
		}
		response.Remaining = int64(ledger.Remaining(run.GetCeiling(), run.GetBalance()))
		if kept := node.GetResults()[req.GetTurn()]; result != nil && node != nil {
			response.Superseded = kept != result && !proto.Equal(kept, result)
		}
		return nil
	})
	if err == nil && !req.GetEarly() {
		err = ticket.Wait(ctx)
	}
	if charge := charged.GetCharge(); charge.GetOverrun() {
		b.log.Warn("overrun: the run is halted, and a model that did this is suspended for its tenant",
			"charge", charge.GetId(), "for", cmp.Or(charge.GetModel(), charge.GetTool()), "cost", charge.GetCost(), "held", charge.GetHeld())
	}
	return response, err
}

// outcome gives the events that close a hold which is open or unconfirmed.
func (b *book) outcome(tx *journal.Tx, holdID string, req *pb.CloseHoldRequest) []*pb.Event {
	if req.Released != nil {
		events, _ := b.state.Release(&pb.Released{HoldId: holdID, Reason: req.GetReleased()})
		return events
	}
	if req.Cost != nil {
		if events, err := b.state.Settle(tx.Now, b.rules(), holdID, money.Amount(req.GetCost()), req.GetCharged()); err == nil {
			return events
		}
		req.Charged.Charge.Note = "the reported cost is out of range"
	}
	return b.state.Unconfirm(tx.Now, b.rules(), holdID, req.GetCharged())
}

// consult gives the sizes of the provider's stored context that passed through here for the payer's tenant.
func (b *book) consult(req *pb.ConsultRequest) (map[string]int64, error) {
	payer, sizes := principal.Path(req.GetPayer()), make(map[string]int64, len(req.GetStoredIds()))
	_, err := b.lane.Update(func(tx *journal.Tx) error {
		for _, id := range req.GetStoredIds() {
			if tokens, ok := b.state.View().GetStored()[ledger.Scoped(payer.Tenant(), id)]; ok {
				sizes[id] = int64(tokens)
			}
		}
		if req.GetCount() {
			return b.count(tx.Now, payer)
		}
		return nil
	})
	return sizes, err
}
