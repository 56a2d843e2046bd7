package controller

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/ledger"
	"github.com/stipend-run/stipend/pkg/money"
	"github.com/stipend-run/stipend/services/controller/internal/provider"
)

var errTimedOut = errors.New("no complete reply within the provider's timeout")

// carried is how one attempt ended. All of it is on disk, unless the call is an early one.
type carried struct {
	// Outcome is the decision. Without a hold, nothing was sent, and the other fields are unset.
	ledger.Outcome
	exchange *provider.Exchange
	// cost is what is charged: the whole hold, if that is unconfirmed.
	cost money.Amount
	// result is set if the provider answered or billed, so that the call is not to be made again.
	result *pb.Result
	// again says to ask again at once: the tier has another model, or another attempt now stands for the call.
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
	outcome, err := call.hold(ctx, c)
	if err != nil || outcome.Hold == nil {
		return carried{Outcome: outcome}, err
	}

	route, terms := call.chosen(outcome)
	if call.held != nil {
		call.held(outcome.Hold)
	}
	if call.cache.hits() {
		return c.replay(call, outcome)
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

	closing := call.closing(outcome.Hold, charged, !done.again && !call.followed)
	switch {
	case !x.Billable:
		closing.Released = new(journalled(x, call.attempt.External))
	case settled:
		closing.Cost, closing.Early, done.cost = new(int64(cost)), call.early, cost
	default:
		done.cost = money.Of(outcome.Hold.GetAmount())
	}
	call.spent += done.cost
	if done, err = c.conclude(closing, done); call.cache != nil && settled && err == nil {
		c.keep(call, route, done)
	}
	return done, err
}

// closing starts the request that closes one of the call's holds. Last says that nothing more is asked for in its run.
func (c *call) closing(hold *pb.Hold, charged *pb.Charged, last bool) *pb.CloseHoldRequest {
	return &pb.CloseHoldRequest{Lane: int32(c.lane), RunId: c.attempt.RunID, NodeId: c.attempt.NodeID, Turn: c.attempt.Turn, HoldId: hold.GetId(), Charged: charged, Last: last}
}

// conclude closes an attempt's hold, and adds what the ledger says to how it ended.
func (c *Controller) conclude(closing *pb.CloseHoldRequest, done carried) (carried, error) {
	closed, err := c.closeHold(closing)
	if closed.GetSuperseded() {
		done.result, done.again = nil, true
	}
	done.remaining, done.Halted = money.Amount(closed.GetRemaining()), closed.GetHalted()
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
