// Package feed keeps the AG-UI feeds of the runs that somebody is watching.
//
// A feed is projected once, however many read it: from the run's history, and
// then from one consumer of the journal that all feeds share. While nothing is
// watched there is no consumer. A feed never waits for a reader.
package feed

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/journal"
)

// linger is how long the consumer outlasts the last feed, for the next.
const linger = 5 * time.Second

// Entry is an event, with the sequence of its commit.
type Entry struct {
	Commit uint64
	Event  *pb.Event
}

// History returns all of a run's events that were committed before the call.
type History func(ctx context.Context, runID string) ([]Entry, error)

// Hub has the feeds of one process.
type Hub struct {
	journal *journal.Journal
	conn    *nats.Conn
	log     *slog.Logger
	life    context.Context //nolint:containedctx // feeds outlive the readers that start them
	stop    context.CancelFunc
	running sync.WaitGroup

	mu sync.Mutex
	// open are the feeds that a reader can join.
	open map[string]*feed
	// routes say who wants a run's events: its own feed, and those of the runs above it.
	routes   map[string][]*feed
	unfollow context.CancelFunc // nil without a consumer
	idle     *time.Timer
}

// NewHub returns a hub with no feed. The caller closes it.
func NewHub(j *journal.Journal, conn *nats.Conn, log *slog.Logger) *Hub {
	h := &Hub{journal: j, conn: conn, log: log, open: map[string]*feed{}, routes: map[string][]*feed{}}
	h.life, h.stop = context.WithCancel(context.Background())
	h.idle = time.AfterFunc(linger, func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		if len(h.routes) == 0 && h.unfollow != nil {
			h.unfollow()
			h.unfollow = nil
		}
	})
	return h
}

// Close ends every feed.
func (h *Hub) Close() {
	h.mu.Lock()
	h.stop()
	h.mu.Unlock()
	h.running.Wait()
	h.idle.Stop()
}

// Join reads a run's feed from its start. The caller has made sure that the run exists and may be read, and closes the reader.
func (h *Hub) Join(runID string, history History) *Reader {
	h.mu.Lock()
	defer h.mu.Unlock()
	f := h.open[runID]
	if f == nil {
		f = newFeed(h, runID)
		if ctx, stop := context.WithCancel(h.life); ctx.Err() == nil {
			h.open[runID], f.stop = f, stop
			h.running.Go(func() { f.project(ctx) })
		} else {
			stop()
			f.append(nil, ctx.Err())
		}
	}
	f.readers, f.history = f.readers+1, history // the newest reader's key is the likeliest to be valid still
	return &Reader{feed: f, next: f.first}
}

// retire lets nobody else join a feed, so that what its readers have passed can be freed. The caller holds the lock.
func (h *Hub) retire(f *feed) {
	if f.first = nil; h.open[f.runID] == f {
		delete(h.open, f.runID)
	}
}

// route has a run's later commits delivered to a feed. Those that it misses are in a history that is asked for afterwards.
func (h *Hub) route(ctx context.Context, runID string, f *feed) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.unfollow == nil {
		last, err := h.journal.Last(ctx)
		if err != nil {
			return err
		}
		following, unfollow := context.WithCancel(h.life)
		h.unfollow = unfollow
		h.running.Go(func() { follow(following, h.journal, last, h.log, h.deliver) })
	}
	h.routes[runID] = append(h.routes[runID], f)
	return nil
}

func (h *Hub) unroute(runID string, f *feed) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.routes[runID] = slices.DeleteFunc(h.routes[runID], func(other *feed) bool { return other == f }); len(h.routes[runID]) == 0 {
		delete(h.routes, runID)
	}
	if len(h.routes) == 0 {
		h.idle.Reset(linger)
	}
}

// deliver hands a commit's events to the feeds that want them, all at once.
func (h *Hub) deliver(commit uint64, events []*pb.Event) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, e := range events {
		for _, f := range h.routes[e.GetRunId()] {
			f.inbox.entries = append(f.inbox.entries, Entry{commit, e})
			f.wake()
		}
	}
}

// follow passes on every commit after a sequence, until the context ends. It outlasts a JetStream that goes away.
func follow(ctx context.Context, j *journal.Journal, after uint64, log *slog.Logger, each func(uint64, []*pb.Event)) {
	for {
		err := j.Follow(ctx, after, func(commit uint64, events []*pb.Event) error {
			after = commit
			each(commit, events)
			return nil
		})
		select {
		case <-ctx.Done():
			return
		case <-time.After(time.Second):
			log.Warn("AG-UI feeds are held up", "error", err)
		}
	}
}
