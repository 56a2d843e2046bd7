package controller

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/journal"
	"github.com/stipend-run/stipend/pkg/ledger"
	"github.com/stipend-run/stipend/pkg/money"
	"github.com/stipend-run/stipend/services/controller/internal/provider"
)

var errTimedOut = errors.New("no complete reply within the provider's timeout")

// carried is how one attempt ended. All of it is on disk.
type carried struct {
	// Outcome is the decision. Without a hold, nothing was sent, and the other fields are unset.
	ledger.Outcome
	exchange *provider.Exchange
	// charge is nil if the hold was released.
	charge *pb.Charge
	// result is set if the provider answered or billed, so that the call is not to be made again.
	result *pb.Result
	// again says that the tier has another model to try at once.
	again bool
	// remaining is what the run has left afterwards.
	remaining money.Amount
}

// carry makes one attempt: hold, send, and close the hold. It is the only way to a provider's billable endpoints.
// Once the request may have been sent, it reads on to the usage whether or not the caller stays.
func (c *Controller) carry(ctx context.Context, call *call) (carried, error) {
	if err := c.begin(); err != nil {
		return carried{}, err
	}
	defer c.carrying.Done()
	call.attempt.Carrier = c.carrier
	outcome, err := call.hold(ctx, c.providers)
	if err != nil || outcome.Hold == nil {
		return carried{Outcome: outcome}, err
	}

	route, terms := call.chosen(outcome)
	if call.held != nil {
		call.held(outcome.Hold)
	}
	sending, cancel := context.WithTimeoutCause(c.life, route.model.Provider.Timeout, errTimedOut)
	x := c.providers.Send(sending, route.request, terms, call.listener)
	cancel()

	done := carried{Outcome: outcome, exchange: x}
	charged, cost, settled := call.price(route, outcome.Hold.GetDeadline().AsTime().Add(-call.attempt.Timeout), x)
	if x.Failure == "" || settled {
		done.result = x.Reply.Result()
	} else if x.Down() && !x.Streaming {
		done.again = call.failOver(route)
	}
	if !call.attempt.External {
		charged.Result = done.result
	}

	b, id := call.book, outcome.Hold.GetId()
	err = b.lane.Commit(c.life, func(tx *journal.Tx) (err error) {
		var events []*pb.Event
		switch {
		case !x.Billable:
			events, err = b.state.Release(&pb.Released{HoldId: id, Reason: journalled(x, call.attempt.External)})
		case settled:
			if events, err = b.state.Settle(tx.Now, b.rules(), id, cost, charged); !errors.Is(err, ledger.ErrOutOfRange) {
				break
			}
			charged.Charge.Note, err = "the reported usage is out of range", nil
			fallthrough
		default:
			events = b.state.Unconfirm(tx.Now, b.rules(), id, charged)
		}
		run := b.run(call.attempt.RunID)
		b.closeHold(tx, id, events, !done.again)
		done.remaining = ledger.Remaining(run.GetCeiling(), run.GetBalance())
		return err
	})
	if x.Billable {
		done.charge = charged.GetCharge()
	}
	if done.charge.GetOverrun() {
		c.log.Warn("overrun: the run is halted, and the model is suspended for its tenant",
			"charge", id, "model", done.charge.GetModel(), "cost", done.charge.GetCost(), "held", done.charge.GetHeld())
	}
	return done, err
}

// price works out an exchange's charge, and whether its cost is known.
func (c *call) price(r *route, heldAt time.Time, x *provider.Exchange) (charged *pb.Charged, cost money.Amount, settled bool) {
	reply := &x.Reply
	charge := &pb.Charge{AnsweredBy: reply.Model, ProviderRequestId: x.RequestID(), ServiceTier: reply.ServiceTier, FinishReason: reply.Finish}
	charged = &pb.Charged{Charge: charge}
	if reply.Usage == nil {
		charge.Note = cmp.Or(journalled(x, c.attempt.External), "the provider reported no usage")
		return charged, 0, false
	}
	cost, err := r.request.Price(c.config, r.model, reply, heldAt, charge)
	if err != nil {
		charge.Note = err.Error()
	}
	charged.StoredIds = reply.StoredIDs
	return charged, cost, err == nil
}

// journalled says why an exchange failed. A provider's words may quote the request, and another program's content is not kept.
func journalled(x *provider.Exchange, external bool) string {
	switch {
	case external && x.Status >= 300:
		return fmt.Sprintf("the provider answered HTTP %d", x.Status)
	case external && x.Reply.Error != "":
		return "the provider reported an error in its reply"
	}
	return x.Failure
}
