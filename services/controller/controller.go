// Package controller is the budget controller. It owns the ledger, and makes
// every billable call: admitted, held on disk, sent, and then settled.
//
// A call is carried (carry.go) between a hold and its close, which are decided
// in the tenant's book (book.go). Runs' own calls come in through calls.go, and
// other programs' through gateway.go and holds.go. In a cluster, any controller
// carries a call, and asks the book's owner for those two decisions (teller.go).
package controller

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"connectrpc.com/connect/v2"

	"github.com/stipend-run/stipend/pkg/auth"
	"github.com/stipend-run/stipend/pkg/config"
	"github.com/stipend-run/stipend/pkg/gen/stipend/v1/stipendv1connect"
	"github.com/stipend-run/stipend/pkg/journal"
	"github.com/stipend-run/stipend/pkg/preview"
	"github.com/stipend-run/stipend/pkg/rpc"
	"github.com/stipend-run/stipend/services/controller/internal/cache"
	"github.com/stipend-run/stipend/services/controller/internal/provider"
	"github.com/stipend-run/stipend/services/controller/internal/token"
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
	// Peers is nil when this is the only controller, and so has every lane.
	Peers *Peers
}

// Peers is how a controller reaches the others of a cluster.
type Peers struct {
	// Self names this process, and Alive reports whether a named one may still be at work.
	Self  string
	Alive func(member string) bool
	Lanes stipendv1connect.LaneServiceClient
}

// Controller carries calls for any tenant, and owns the lanes that it has been given through [Controller.Duties].
type Controller struct {
	config    *config.Live
	log       *slog.Logger
	journal   *journal.Journal
	peers     *Peers
	providers *provider.Client
	answers   cache.Store
	previews  *preview.Publisher
	// carrier names this process in its holds, and requests numbers its attempts.
	carrier  string
	requests atomic.Uint64
	// admins are the digests of the admin keys.
	admins []string
	// remoteKeys asks the control lane's owner, when that is another process.
	remoteKeys auth.Verifier
	tokens     *token.Verifier

	// control and books are the lanes that are owned here. There are at least ledgerLanes of the latter in all.
	control     atomic.Pointer[control]
	books       [config.MaxLanes]atomic.Pointer[book]
	ledgerLanes atomic.Int32
	// assigned caches each tenant's ledger lane, which never changes.
	assigned sync.Map

	// Calls in flight are counted in carrying, and outlive their callers until abort.
	mu       sync.Mutex
	draining chan struct{}
	drain    sync.Once
	carrying sync.WaitGroup
	life     context.Context //nolint:containedctx // it bounds work that no caller's context may
	abort    context.CancelCauseFunc
}

// Open returns a controller that owns no lane yet.
func Open(ctx context.Context, o Options) (*Controller, error) {
	c := &Controller{
		config: o.Config, log: o.Log, journal: o.Journal, peers: o.Peers, providers: provider.NewClient(o.Getenv, o.SimulatorURL), carrier: rand.Text()[:8],
		draining: make(chan struct{}), previews: o.Previews, tokens: &token.Verifier{Log: o.Log, Now: time.Now},
	}
	if c.peers != nil {
		c.carrier, c.remoteKeys = c.peers.Self, auth.Remote(c.peers.Lanes)
	}
	for _, secret := range o.AdminKeys {
		c.admins = append(c.admins, auth.Digest(secret))
	}
	c.life, c.abort = context.WithCancelCause(context.WithoutCancel(ctx))
	lanes, err := o.Journal.Lanes(ctx, journal.Ledger, 1)
	c.knowLane(lanes - 1)
	return c, err
}

// RegisterInternal serves what Stipend's own services call.
func (c *Controller) RegisterInternal(server *connect.Server) {
	stipendv1connect.RegisterControllerServiceHandler(server, internalService{c})
	stipendv1connect.RegisterEmbedServiceHandler(server, embedService{c})
	stipendv1connect.RegisterLaneServiceHandler(server, laneService{c})
}

// RegisterPublic serves what users call.
func (c *Controller) RegisterPublic(server *connect.Server) {
	stipendv1connect.RegisterKeyServiceHandler(server, keyService{c})
	stipendv1connect.RegisterAccountServiceHandler(server, accountService{c})
	stipendv1connect.RegisterHoldServiceHandler(server, holdService{c})
	stipendv1connect.RegisterJobServiceHandler(server, jobService{c})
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
	c.providers.Close()
}
