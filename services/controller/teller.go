package controller

// A carrier's three questions go to the book if it is owned here, and otherwise to its owner's laneService.

import (
	"context"
	"errors"
	"strconv"
	"time"

	"connectrpc.com/connect/v2"

	"github.com/stipend-run/stipend/pkg/cluster"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/journal"
	"github.com/stipend-run/stipend/pkg/ledger"
	"github.com/stipend-run/stipend/pkg/money"
	"github.com/stipend-run/stipend/pkg/rpc"
)

// failoverWait is how long past max_wait another program's call waits for its lane to have an owner.
const failoverWait = 15 * time.Second

var errLapsed = errors.New("the request's hold has lapsed")

// here has fn use a book that is owned here. It reports whether that has settled the matter.
func (c *Controller) here(lane int, fn func(*book) error) (done bool, err error) {
	if b := c.books[lane].Load(); b != nil {
		err = fn(b)
	} else {
		err = rpc.ErrStopping
	}
	return c.peers == nil || !errors.Is(err, rpc.ErrStopping) && !journal.Gone(err), err
}

// admit gets a committed decision on an attempt. After an error, it holds nothing.
func (c *Controller) admit(ctx context.Context, lane int, a *ledger.Attempt, opening *pb.Opening) (outcome ledger.Outcome, err error) {
	for {
		if c.peers != nil { // the lane may move before it answers, and the next owner must know the request
			a.RequestID = c.carrier + "-" + strconv.FormatUint(c.requests.Add(1), 36)
		}
		done, err := c.here(lane, func(b *book) (err error) {
			outcome, err = b.admitFor(ctx, a, opening)
			return err
		})
		if !done {
			outcome, err = c.admitRemotely(ctx, lane, a, opening)
		}
		if err != nil && ctx.Err() != nil && c.peers != nil {
			c.withdraw(lane, a, opening)
		}
		if !errors.Is(err, errLapsed) {
			return outcome, err
		}
		if opening.GetOpened().GetSingle() { // its run has closed with that hold
			return outcome, errWaitedTooLong
		}
	}
}

func (c *Controller) admitRemotely(ctx context.Context, lane int, a *ledger.Attempt, opening *pb.Opening) (ledger.Outcome, error) {
	asking := ctx
	if a.External {
		var cancel context.CancelFunc
		asking, cancel = context.WithTimeout(ctx, c.config.Load().Budgets.MaxWait+failoverWait)
		defer cancel()
	}
	req := attemptToWire(a)
	req.Lane, req.Opening = int32(lane), opening
	got, err := c.peers.Lanes.Admit(cluster.For(asking, journal.Ledger.Lane(lane)), req)
	if err != nil && asking.Err() != nil && ctx.Err() == nil {
		c.withdraw(lane, a, opening)
		return ledger.Outcome{}, connect.NewError(connect.CodeUnavailable, "the ledger cannot be reached just now, so nothing was sent: try again")
	} else if err != nil {
		return ledger.Outcome{}, err
	}
	a.RunID = got.GetRunId()
	return ledger.Outcome{
			Hold: got.GetHold(), Refusal: got.GetRefusal(), AccountLeft: money.Amount(got.GetAccountLeft()), Result: got.GetResult(), Halted: got.GetHalted(), Recount: got.GetRecount(),
		}, map[pb.Obstacle]error{
			pb.Obstacle_OBSTACLE_RUN_CLOSED: ledger.ErrClosed, pb.Obstacle_OBSTACLE_WAITED_TOO_LONG: errWaitedTooLong, pb.Obstacle_OBSTACLE_LAPSED: errLapsed,
			pb.Obstacle_OBSTACLE_RATE: tooFast(got.GetMessage(), got.GetRetryAfter().AsDuration()),
		}[got.GetObstacle()]
}

// withdraw releases the hold that a request may have got without its carrier's learning of it.
func (c *Controller) withdraw(lane int, a *ledger.Attempt, opening *pb.Opening) {
	req := &pb.CloseHoldRequest{
		Lane: int32(lane), RunId: a.RunID, RequestId: a.RequestID, Payer: opening.GetPayer(), Released: new("the caller left before the call was sent"), Last: true,
	}
	c.carrying.Go(func() { _, _ = c.closeHold(req) }) // if it fails, the hold becomes unconfirmed
}

// closeHold keeps trying for as long as the controller runs.
func (c *Controller) closeHold(req *pb.CloseHoldRequest) (closed *pb.CloseHoldResponse, err error) {
	lane := int(req.GetLane())
	if done, err := c.here(lane, func(b *book) (err error) {
		closed, err = b.resolve(c.life, req)
		return err
	}); done {
		return closed, err
	}
	return c.peers.Lanes.CloseHold(cluster.For(c.life, journal.Ledger.Lane(lane)), req)
}

func (c *Controller) consult(ctx context.Context, req *pb.ConsultRequest) (sizes map[string]int64, err error) {
	lane := int(req.GetLane())
	if done, err := c.here(lane, func(b *book) (err error) {
		sizes, err = b.consult(req)
		return err
	}); done {
		return sizes, err
	}
	got, err := c.peers.Lanes.Consult(cluster.For(ctx, journal.Ledger.Lane(lane)), req)
	if got.GetRetryAfter() != nil {
		err = tooFast(got.GetMessage(), got.GetRetryAfter().AsDuration())
	}
	return got.GetStored(), err
}
