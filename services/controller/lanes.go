package controller

import (
	"context"
	"errors"
	"fmt"
	"time"

	"connectrpc.com/connect/v2"

	"github.com/stipend-run/stipend/pkg/cluster"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/gen/stipend/v1/stipendv1connect"
	"github.com/stipend-run/stipend/pkg/journal"
	"github.com/stipend-run/stipend/pkg/ledger"
	"github.com/stipend-run/stipend/pkg/principal"
)

const (
	sweepEvery = 500 * time.Millisecond
	// settleGrace is how long past its deadline a live carrier's hold is left for that carrier to close.
	settleGrace = time.Minute
)

// errNotHere is the cause of an error for a lane that another process owns.
var errNotHere = errors.New("another process has the lane")

func elsewhere(ctx context.Context, lane string) error {
	public, _ := errors.AsType[*connect.Error](cluster.Elsewhere(ctx, lane))
	return public.WithCause(errNotHere)
}

// moved reports whether an error means that the lane's owner must be asked.
func moved(err error) bool { return errors.Is(err, errNotHere) || journal.Gone(err) }

// Duties are the control lane and the ledger lanes.
func (c *Controller) Duties() []cluster.Duty {
	return []cluster.Duty{
		cluster.One(journal.Control, c.takeControl),
		{Prefix: string(journal.Ledger), Names: func() []string { return journal.Ledger.Names(c.lanes()) }, Take: c.takeBook},
	}
}

// lanes counts the ledger lanes: as many as are configured, or more if more are in use.
func (c *Controller) lanes() int {
	return max(int(c.ledgerLanes.Load()), c.config.Load().Runtime.Lanes.Ledger)
}

func (c *Controller) knowLane(n int) {
	for known := c.ledgerLanes.Load(); int(known) <= n; known = c.ledgerLanes.Load() {
		c.ledgerLanes.CompareAndSwap(known, int32(n+1))
	}
}

// owned is a lane that is served here until it is closed.
type owned struct {
	*journal.Lane
	withdraw func()
}

func (o owned) Close(ctx context.Context) {
	o.withdraw()
	o.Lane.Close(ctx)
}

func (c *Controller) takeControl(ctx context.Context) (_ cluster.Holding, err error) {
	keys := newControl()
	if keys.lane, err = c.journal.Own(ctx, journal.Control, keys); err != nil {
		return nil, err
	}
	c.control.Store(keys)
	return owned{keys.lane, func() { c.control.Store(nil) }}, nil
}

// takeBook replays a ledger lane. Where no other process carries calls, those that were in flight have no deadline to wait out.
func (c *Controller) takeBook(ctx context.Context, name string) (_ cluster.Holding, err error) {
	b := &book{
		number: journal.Ledger.Number(name), state: ledger.New(), config: c.config, log: c.log, queues: newQueues(), rates: rateLimits{},
		draining: c.draining, closing: map[string]chan struct{}{}, withdrawn: map[string]time.Time{},
	}
	if b.lane, err = c.journal.Own(ctx, name, b.state); err != nil {
		return nil, err
	}
	if err := b.lane.Commit(ctx, func(tx *journal.Tx) error {
		if kept, now := b.state.View().GetCurrency(), c.config.Load().Pricing.Currency; kept != "" && kept != now {
			return fmt.Errorf("its balances are in %s, and pricing.yaml says %s: use another data folder for another currency", kept, now)
		}
		b.sweep(tx, func(h *pb.Hold, now time.Time) string {
			if c.peers == nil && h.GetCarrier() != "" {
				return carrierDied
			}
			return c.lost(h, now)
		})
		return nil
	}); err != nil {
		b.lane.Close(ctx)
		return nil, fmt.Errorf("recover the ledger: %w", err)
	}
	go func() {
		for tick := time.Tick(sweepEvery); ; {
			select {
			case <-b.lane.Done():
				return
			case <-tick:
				_, _ = b.lane.Update(func(tx *journal.Tx) error { b.sweep(tx, c.lost); return nil }) // a lane that has failed is reported by whoever watches it
			}
		}
	}()
	c.knowLane(b.number)
	c.books[b.number].Store(b)
	return owned{b.lane, func() { c.books[b.number].Store(nil) }}, nil
}

const carrierDied = "the server stopped during the call"

// lost says why nobody will close an open hold, or "".
func (c *Controller) lost(h *pb.Hold, now time.Time) string {
	deadline := h.GetDeadline().AsTime()
	if carrier := h.GetCarrier(); carrier != "" && carrier != toolCarrier {
		if deadline = deadline.Add(settleGrace); c.peers != nil && carrier != c.carrier && !c.peers.Alive(carrier) {
			return carrierDied
		}
	}
	if now.After(deadline) {
		return "the hold was neither settled nor released by its deadline"
	}
	return ""
}

// keys returns the control lane. Like book and bookAt, it sends the request on if another process owns that.
func (c *Controller) keys(ctx context.Context) (*control, error) {
	if keys := c.control.Load(); keys != nil {
		return keys, nil
	}
	return nil, elsewhere(ctx, journal.Control)
}

func (c *Controller) bookAt(ctx context.Context, lane int) (*book, error) {
	if b := c.books[lane].Load(); b != nil {
		return b, nil
	}
	return nil, elsewhere(ctx, journal.Ledger.Lane(lane))
}

func (c *Controller) book(ctx context.Context, tenant string) (*book, error) {
	lane, err := c.laneOf(ctx, tenant)
	if err != nil {
		return nil, err
	}
	return c.bookAt(ctx, lane)
}

// laneOf returns a tenant's ledger lane, and gives a new tenant one.
func (c *Controller) laneOf(ctx context.Context, tenant string) (int, error) {
	if lane, ok := c.assigned.Load(tenant); ok {
		return lane.(int), nil
	}
	var lanes stipendv1connect.LaneServiceHandler = laneService{c}
	if c.peers != nil {
		lanes, ctx = c.peers.Lanes, cluster.For(ctx, journal.Control)
	}
	assigned, err := lanes.AssignLane(ctx, &pb.AssignLaneRequest{Tenant: tenant})
	lane := int(assigned.GetLane())
	if err == nil {
		c.knowLane(lane)
		c.assigned.Store(tenant, lane)
	}
	return lane, err
}

// search shows fn the books that have accounts within a scope, from a lane on, until it has found what it wants.
// The request goes from owner to owner, so fn must gather nothing on the way.
func (c *Controller) search(ctx context.Context, scope principal.Path, from int, fn func(*journal.Tx, *book) (found bool, err error)) (err error) {
	lane, last := max(from, journal.Ledger.Number(cluster.Asked(ctx))), c.lanes()-1
	if scope != "" {
		lane, err = c.laneOf(ctx, scope.Tenant())
		last = lane
	}
	for found := false; err == nil && !found && lane <= last; lane++ {
		var b *book
		if b, err = c.bookAt(ctx, lane); err == nil {
			err = b.answer(ctx, func(tx *journal.Tx) (err error) {
				found, err = fn(tx, b)
				return err
			})
		}
	}
	return err
}
