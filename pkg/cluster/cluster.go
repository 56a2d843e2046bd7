// Package cluster lets processes that share a NATS share the work.
//
// Members know of each other by heartbeats (members.go). What only one process
// may do at a time, such as writing a lane, is a [Duty] under a lease (leases.go).
// A request that reaches the wrong member is forwarded to the right one
// (route.go), over mutual TLS (trust.go).
//
// Nothing here is needed for safety: any member may be wrong about any other,
// and the journal's fence still admits one writer a lane.
package cluster

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/journal"
)

const (
	beatEvery = 250 * time.Millisecond
	// missedBeats is how many of its own heartbeats a member hears, with none of another's, before it takes that one for dead.
	// No clock is compared, and while NATS is down nobody is judged.
	missedBeats = 12
	// isolatedAfter is how long a member that hears nothing, not even itself, keeps its duties.
	isolatedAfter = 2 * missedBeats * beatEvery
)

// Duty is work that one process at a time does, under each of some names.
type Duty struct {
	// Prefix starts every name. A name that another member wants is wanted here too.
	Prefix string
	// Names may grow when the configuration is reloaded.
	Names func() []string
	Take  func(ctx context.Context, name string) (Holding, error)
}

// One is a duty with a single name.
func One(name string, take func(context.Context) (Holding, error)) Duty {
	return Duty{Prefix: name, Names: func() []string { return []string{name} }, Take: func(ctx context.Context, _ string) (Holding, error) { return take(ctx) }}
}

// Holding is a duty that has been taken. A [journal.Lane] is one.
type Holding interface {
	// Done is closed when the work has stopped, for the reason that Err gives.
	Done() <-chan struct{}
	Err() error
	// Stalled reports whether the work waits for the journal.
	Stalled() bool
	// Close hands the work over in good order, or drops it when the context ends. It is called once, also after Done.
	Close(ctx context.Context)
}

// Options say how a process joins.
type Options struct {
	NATS  *nats.Conn
	Board *journal.Shelf
	Log   *slog.Logger
	// Secret is the board's.
	Secret string
	// Address is the host and port at which the others reach this process.
	Address string
	// Handover is how long a duty gets to end in good order.
	Handover func() time.Duration
}

// Node is this process, as a member.
type Node struct {
	Options
	// ID is new at each start.
	ID string
	// TLS is for the listener at Address.
	TLS *tls.Config

	mu      sync.Mutex
	self    *pb.Heartbeat
	members map[string]*member
	// echoes counts this member's own heartbeats as they come back, the last at heard.
	echoes int
	heard  time.Time
	// changed is closed, and replaced, when there may be a new way to route a request.
	changed chan struct{}
	duties  []Duty
	leases  map[string]*lease
	// lastHeld is the count of echoes when each lease last had a holder.
	lastHeld map[string]int
	// unclaimed is the leases that the board gives to a live member, whose heartbeats do not claim them.
	unclaimed map[string]sighting

	stop    func()
	working sync.WaitGroup
}

// Join begins to listen for the others. They learn of this process at [Node.Offer].
func Join(o Options) (*Node, error) {
	n := &Node{
		Options: o, ID: strings.ToLower(rand.Text()[:10]), members: map[string]*member{}, changed: make(chan struct{}), leases: map[string]*lease{},
		lastHeld: map[string]int{}, unclaimed: map[string]sighting{}, heard: time.Now(),
	}
	n.self = &pb.Heartbeat{Member: n.ID, Address: o.Address, Held: map[string]uint64{}}
	var err error
	if n.TLS, err = trust(o.Secret); err != nil {
		return nil, err
	}
	subscription, err := o.NATS.Subscribe(subject, n.hear)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	n.stop = func() {
		cancel()
		_ = subscription.Unsubscribe()
	}
	n.working.Go(func() {
		for tick := time.Tick(beatEvery); ; {
			n.update(func() { n.review(ctx) })
			select {
			case <-tick:
			case <-ctx.Done():
				return
			}
		}
	})
	return n, nil
}

// Offer tells the others what this process serves, and has it take its share of the duties.
func (n *Node) Offer(services, routes []string, duties []Duty) {
	n.update(func() { n.self.Services, n.self.Routes, n.duties = services, routes, duties })
}

// TellKeyed has the next heartbeats name the providers' keys that this process has.
func (n *Node) TellKeyed(names []string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.self.Keyed = names
}

// Ready reports whether this process hears the cluster, and none of its lanes waits for the journal.
func (n *Node) Ready() bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, l := range n.leases {
		if l.holding != nil && l.holding.Stalled() {
			return false
		}
	}
	return n.echoes > 0 && !n.isolated() && !n.self.GetLeaving()
}

func (n *Node) isolated() bool { return time.Since(n.heard) > isolatedAfter }

// Leave has the others send no more work here.
func (n *Node) Leave() { n.update(func() { n.self.Leaving = true }) }

// Close gives up every duty that is left, and says goodbye.
func (n *Node) Close() {
	n.Leave()
	n.HandOver()
	n.stop()
	n.working.Wait()
	n.update(func() { n.self.Gone = true })
	_ = n.NATS.FlushTimeout(time.Second)
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, m := range n.members {
		m.link.cut()
	}
}
