// Package controller is the budget controller. It owns the ledger, and makes
// every billable call: admitted, held on disk, sent, and then settled.
//
// A call is carried (carry.go) between a hold and its close, which are decided
// in the tenant's book (book.go). Runs' own calls come in through calls.go, and
// other programs' through gateway.go and holds.go.
package controller

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"connectrpc.com/connect/v2"

	"github.com/stipend-run/stipend/pkg/config"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/gen/stipend/v1/stipendv1connect"
	"github.com/stipend-run/stipend/pkg/journal"
	"github.com/stipend-run/stipend/pkg/preview"
	"github.com/stipend-run/stipend/pkg/principal"
	"github.com/stipend-run/stipend/pkg/rpc"
	"github.com/stipend-run/stipend/services/controller/internal/provider"
)

// Options are what a controller needs.
type Options struct {
	Journal *journal.Journal
	Config  *config.Live
	Log     *slog.Logger
	// AdminKeys are secrets with every right over every tenant.
	AdminKeys []string
	// Getenv reads providers' keys.
	Getenv func(string) string
	// SimulatorURL is the base URL of the simulated provider.
	SimulatorURL string
	// Previews gets the text of runs' streamed replies as it arrives.
	Previews *preview.Publisher
}

// Controller owns the control lane and every ledger lane.
type Controller struct {
	config    *config.Live
	log       *slog.Logger
	control   *control
	books     []*book
	providers *provider.Client
	previews  *preview.Publisher
	// carrier names this process in its holds.
	carrier string
	rates   rateLimits

	// Calls in flight are counted in carrying, and outlive their callers until abort.
	mu       sync.Mutex
	draining chan struct{}
	drain    sync.Once
	carrying sync.WaitGroup
	life     context.Context //nolint:containedctx // it bounds work that no caller's context may
	abort    context.CancelCauseFunc
	sweeper  sync.WaitGroup
}

// Open takes over the lanes. The holds of calls that were in flight when the last process died become unconfirmed.
func Open(ctx context.Context, o Options) (_ *Controller, err error) {
	c := &Controller{
		config: o.Config, log: o.Log, providers: provider.NewClient(o.Getenv, o.SimulatorURL), carrier: rand.Text()[:8],
		draining: make(chan struct{}), previews: o.Previews,
	}
	c.life, c.abort = context.WithCancelCause(context.WithoutCancel(ctx))
	if c.control, err = openControl(ctx, o.Journal, o.AdminKeys); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			c.Close(ctx)
		}
	}()
	lanes, err := o.Journal.Lanes(ctx, journal.Ledger, o.Config.Load().Runtime.Lanes.Ledger)
	if err != nil {
		return nil, err
	}
	for n := range lanes {
		b, err := openBook(ctx, o.Journal, n, o.Config, c.draining)
		if err != nil {
			return nil, err
		}
		c.books = append(c.books, b)
		if err := b.recover(ctx); err != nil {
			return nil, fmt.Errorf("recover the ledger: %w", err)
		}
	}
	c.sweeper.Go(c.sweep)
	return c, nil
}

// RegisterInternal serves what Stipend's own services call.
func (c *Controller) RegisterInternal(server *connect.Server) {
	stipendv1connect.RegisterControllerServiceHandler(server, internalService{c})
}

// RegisterPublic serves what users call.
func (c *Controller) RegisterPublic(server *connect.Server) {
	stipendv1connect.RegisterKeyServiceHandler(server, keyService{c.control})
	stipendv1connect.RegisterAccountServiceHandler(server, accountService{c})
	stipendv1connect.RegisterHoldServiceHandler(server, holdService{c})
	stipendv1connect.RegisterJobServiceHandler(server, jobService{c})
}

// Lanes lists the lanes that the controller cannot work without.
func (c *Controller) Lanes() []*journal.Lane {
	lanes := []*journal.Lane{c.control.lane}
	for _, b := range c.books {
		lanes = append(lanes, b.lane)
	}
	return lanes
}

// book returns a tenant's ledger lane, and gives a new tenant one.
func (c *Controller) book(ctx context.Context, tenant string) (*book, error) {
	lane, err := c.control.assign(ctx, tenant, len(c.books))
	if err != nil {
		return nil, err
	}
	return c.books[lane], nil
}

// search shows fn each book that has accounts within a scope, until it fails.
func (c *Controller) search(ctx context.Context, scope principal.Path, fn func(*journal.Tx, *book) error) error {
	books := c.books
	if scope != "" {
		b, err := c.book(ctx, scope.Tenant())
		if err != nil {
			return err
		}
		books = []*book{b}
	}
	for _, b := range books {
		if err := b.answer(ctx, func(tx *journal.Tx) error { return fn(tx, b) }); err != nil {
			return err
		}
	}
	return nil
}

// begin counts a call as in flight, unless the controller is draining. The caller ends it with c.carrying.Done.
func (c *Controller) begin() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	select {
	case <-c.draining:
		return rpc.ErrStopping
	default:
		c.carrying.Add(1)
		return nil
	}
}

// sweep enforces the deadlines of holds and idle runs.
func (c *Controller) sweep() {
	for tick := time.Tick(time.Second); ; {
		select {
		case <-c.life.Done():
			return
		case <-tick:
		}
		for _, b := range c.books {
			b.sweep(func(h *pb.Hold) bool { return h.GetCarrier() != c.carrier })
		}
	}
}

// Drain admits no more calls, and waits for those in flight. When the context ends, it cuts them off as unconfirmed.
func (c *Controller) Drain(ctx context.Context) {
	c.drain.Do(func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		close(c.draining)
	})
	cut := func() { c.abort(errors.New("the server stopped during the call")) }
	defer context.AfterFunc(ctx, cut)()
	c.carrying.Wait()
	cut()
	c.sweeper.Wait()
}

// Close gives up the lanes.
func (c *Controller) Close(ctx context.Context) {
	c.Drain(ctx)
	for _, lane := range c.Lanes() {
		lane.Close(ctx)
	}
	c.providers.Close()
}
