package cluster

import (
	"context"
	"errors"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/stipend-run/stipend/pkg/journal"
)

const (
	// retryAfter is how long a member leaves a duty alone that it could not do.
	retryAfter   = 2 * time.Second
	boardTimeout = time.Second
)

var (
	errHandover = errors.New("it is another member's turn")
	errReplaced = errors.New("another member has taken it")
	errIsolated = errors.New("this member cannot reach NATS")
)

// lease is this member's part in one named duty, from its claim until it has let go.
type lease struct {
	// holding is nil while the duty is being taken.
	holding Holding
	// yield asks for an orderly handover, and drop for none.
	yield   func()
	drop    context.CancelCauseFunc
	leaving bool
	over    chan struct{}
}

// review takes the free leases that are this member's turn, and gives up those that are not its own any more. The caller holds the lock.
func (n *Node) review(ctx context.Context) {
	for name, l := range n.leases {
		if mine := n.self.GetHeld()[name]; mine > 0 && n.holder(name) != nil && n.holder(name).GetHeld()[name] > mine {
			l.drop(errReplaced)
		} else if n.isolated() {
			l.drop(errIsolated)
		}
	}
	n.self.Wanted = nil
	if n.self.GetLeaving() || n.isolated() || n.echoes < 2 { // by then the others have been heard
		return
	}
	for _, duty := range n.duties {
		names := n.names(duty)
		n.self.Wanted = append(n.self.Wanted, names...)
		own := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return n.leases[name] == nil })
		fewest := n.fewest(duty, names)
		if len(own) > 1 && len(own)-1 > fewest && !slices.ContainsFunc(names, n.moving) {
			n.leases[own[len(own)-1]].leave()
		}
		for _, name := range names {
			if n.holder(name) != nil || n.lastHeld[name] == 0 {
				n.lastHeld[name] = n.echoes
			}
			// The member with the fewest goes first, and the others only if it does not.
			if n.leases[name] == nil && n.holder(name) == nil && (len(own) <= fewest || n.echoes-n.lastHeld[name] > missedBeats/3) {
				n.begin(ctx, duty, name)
				own = append(own, name)
			}
		}
	}
}

// moving reports whether a duty is between two members.
func (n *Node) moving(name string) bool {
	l := n.leases[name]
	return n.holder(name) == nil || l != nil && (l.leaving || l.holding == nil)
}

func (l *lease) leave() {
	l.leaving = true
	l.yield()
}

// names lists a duty's names, here and wherever else it is done.
func (n *Node) names(duty Duty) []string {
	names := duty.Names()
	for _, m := range n.members {
		for _, name := range m.GetWanted() {
			if strings.HasPrefix(name, duty.Prefix) {
				names = append(names, name)
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// fewest is the least of a duty that any other member holds, of those that can take it.
func (n *Node) fewest(duty Duty, names []string) int {
	fewest := math.MaxInt
	for id, m := range n.members {
		if id != n.ID && m.alive() && slices.ContainsFunc(m.GetWanted(), func(name string) bool { return strings.HasPrefix(name, duty.Prefix) }) {
			fewest = min(fewest, len(slices.DeleteFunc(slices.Clone(names), func(name string) bool { return m.GetHeld()[name] == 0 })))
		}
	}
	return fewest
}

func (n *Node) begin(ctx context.Context, duty Duty, name string) {
	l := &lease{over: make(chan struct{})}
	var yielded context.Context
	ctx, l.drop = context.WithCancelCause(ctx)
	yielded, l.yield = context.WithCancel(ctx)
	n.leases[name] = l
	n.working.Go(func() {
		defer l.drop(nil)
		if revision := n.claim(yielded, name); revision > 0 {
			err := n.do(ctx, yielded, duty, name, revision)
			releasing, cancel := context.WithTimeout(context.WithoutCancel(ctx), boardTimeout)
			_, _ = n.Board.Swap(releasing, leaseKey(name), nil, revision) // or else the next member sees that it is not held
			cancel()
			n.update(func() { delete(n.self.Held, name); l.holding = nil })
			if !errors.Is(err, errHandover) {
				n.Log.Warn("lost a duty", "duty", name, "why", err)
			}
			if !errors.Is(err, errHandover) && !errors.Is(err, journal.ErrFenced) {
				select {
				case <-time.After(retryAfter):
				case <-yielded.Done():
				}
			}
		}
		n.mu.Lock()
		defer n.mu.Unlock()
		delete(n.leases, name)
		close(l.over)
	})
}

func leaseKey(name string) string { return "lease." + name }

// claim returns the lease's new revision, or zero if it could not be had.
func (n *Node) claim(ctx context.Context, name string) uint64 {
	ctx, cancel := context.WithTimeout(ctx, boardTimeout)
	defer cancel()
	holder, revision, err := n.Board.Get(ctx, leaseKey(name))
	if err != nil || !n.abandoned(name, string(holder), revision) {
		return 0
	}
	revision, _ = n.Board.Swap(ctx, leaseKey(name), []byte(n.ID), revision)
	return revision
}

// abandoned reports whether the board's holder is nobody, is dead, or has gone on for a time without claiming the lease in its heartbeats.
func (n *Node) abandoned(name, holder string, revision uint64) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	if holder == "" || holder == n.ID || !n.member(holder).alive() {
		return true
	}
	if n.unclaimed[name].revision != revision {
		n.unclaimed[name] = sighting{revision, n.echoes}
	}
	return n.echoes-n.unclaimed[name].echoes > missedBeats/3
}

// sighting is when a lease was first seen at a revision.
type sighting struct {
	revision uint64
	echoes   int
}

// do does a duty until it is yielded or dropped, or fails, and says which.
func (n *Node) do(ctx, yielded context.Context, duty Duty, name string, revision uint64) error {
	// Requests come here from now on, and wait: a long replay must not look like a free lease.
	n.update(func() { n.self.Held[name] = revision })
	holding, err := duty.Take(yielded, name)
	if err != nil {
		return err
	}
	n.update(func() { n.leases[name].holding = holding })
	n.Log.Info("took a duty", "duty", name)
	select {
	case <-holding.Done():
		err = holding.Err()
	case <-yielded.Done():
		if err = context.Cause(ctx); err == nil {
			err = errHandover
		}
	}
	closing, cancel := context.WithTimeout(ctx, n.Handover())
	defer cancel()
	holding.Close(closing)
	return err
}

// HandOver gives up every duty, in good order. Call [Node.Leave] first, or they are taken again.
func (n *Node) HandOver() {
	n.mu.Lock()
	leases := maps.Clone(n.leases)
	for _, l := range leases {
		l.leave()
	}
	n.mu.Unlock()
	for _, l := range leases {
		<-l.over
	}
}
