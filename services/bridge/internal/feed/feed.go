package feed

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/graph"
	"github.com/stipend-run/stipend/pkg/preview"
	"github.com/stipend-run/stipend/services/bridge/internal/agui"
)

const (
	// maxBytes is how much a feed grows before it stops keeping its past, and how far a reader may fall behind.
	maxBytes = 32 << 20
	// With more events than this to catch up on, the states in between are left out.
	maxStatedBacklog = 500
	// gatherPerReader is somewhat less than a write to a socket costs.
	gatherPerReader = 6 * time.Microsecond
	maxGather       = 50 * time.Millisecond
)

// ErrSlow is for a reader that has fallen too far behind.
var ErrSlow = errors.New("the reader is too slow for the feed")

// feed is one run's frames, as a list that only its own goroutine adds to.
type feed struct {
	hub   *Hub
	runID string
	woken chan struct{}
	// size counts the bytes after the first chunk, which has the history.
	size atomic.Int64

	// The hub's lock guards these.
	inbox   inbox
	first   *chunk
	readers int
	history History
	stop    context.CancelFunc

	// These belong to the goroutine.
	last      *chunk
	projector *agui.Projector
	sources   map[string]*source
	backlog   []Entry
}

type inbox struct {
	entries  []Entry
	previews []*pb.Preview
}

// source is a run whose events go into the feed.
type source struct {
	// known is the last commit of its history, which live events may repeat.
	known    uint64
	previews *nats.Subscription
}

// chunk is some frames. Its other fields are set before ready is closed, and never again.
type chunk struct {
	ready  chan struct{}
	frames []agui.Frame
	// size is the feed's, with this chunk.
	size int64
	next *chunk
	// err is why no chunk follows.
	err error
}

func newFeed(h *Hub, runID string) *feed {
	first := &chunk{ready: make(chan struct{}), size: -1}
	return &feed{
		hub: h, runID: runID, woken: make(chan struct{}, 1), first: first, last: first, stop: func() {},
		projector: agui.New(runID), sources: map[string]*source{},
	}
}

func (f *feed) wake() {
	select {
	case f.woken <- struct{}{}:
	default:
	}
}

func (f *feed) append(frames []agui.Frame, err error) {
	c, size := f.last, 0
	if c.size == 0 {
		for _, frame := range frames {
			size += len(frame.JSON)
		}
	}
	c.frames, c.err, c.size, c.next = frames, err, f.size.Add(int64(size)), &chunk{ready: make(chan struct{})}
	f.last = c.next
	close(c.ready)
}

// project runs until the run ends, or its last reader leaves.
func (f *feed) project(ctx context.Context) {
	err := f.load(ctx, f.runID)
	for err == nil {
		if err = f.catchUp(ctx); err != nil || f.projector.Ended() {
			break
		}
		if frames := f.projector.Take(); len(frames) > 0 {
			f.append(frames, nil)
		}
		select {
		case <-f.woken:
			f.gather()
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	if err != nil {
		f.hub.mu.Lock()
		f.hub.retire(f)
		f.hub.mu.Unlock()
	}
	f.append(f.projector.Take(), cmp.Or(err, io.EOF))
	for id, s := range f.sources {
		f.hub.unroute(id, f)
		_ = s.previews.Unsubscribe()
	}
}

// gather lets a burst of events become one chunk, when there are so many readers that each chunk is costly.
func (f *feed) gather() {
	f.hub.mu.Lock()
	pause := time.Duration(f.readers) * gatherPerReader
	f.hub.mu.Unlock()
	if pause >= time.Millisecond {
		time.Sleep(min(pause, maxGather))
	}
}

// load adds a run's history to the backlog, and has what follows it sent to the inbox.
func (f *feed) load(ctx context.Context, runID string) (err error) {
	s, h := new(source), f.hub
	if err := h.route(ctx, runID, f); err != nil {
		return err
	}
	f.sources[runID] = s
	if s.previews, err = preview.Subscribe(h.conn, runID, func(piece *pb.Preview) {
		h.mu.Lock()
		defer h.mu.Unlock()
		f.inbox.previews = append(f.inbox.previews, piece)
		f.wake()
	}); err != nil {
		return err
	}
	h.mu.Lock()
	history := f.history
	h.mu.Unlock()
	entries, err := history(ctx, runID)
	if len(entries) > 0 {
		s.known = entries[len(entries)-1].Commit
	}
	f.backlog = merge(entries, f.backlog)
	return err
}

// merge puts a sub-run's events among those that wait. Within a commit they go first, since its end is stated last.
func merge(sub, waiting []Entry) []Entry {
	if len(sub) == 0 {
		return waiting
	}
	overlap, _ := slices.BinarySearchFunc(waiting, sub[len(sub)-1].Commit, func(e Entry, commit uint64) int { return cmp.Compare(e.Commit, commit) })
	sub = append(sub, waiting[:overlap]...)
	slices.SortStableFunc(sub, func(a, b Entry) int { return cmp.Compare(a.Commit, b.Commit) })
	return append(sub, waiting[overlap:]...)
}

// catchUp projects whatever has arrived.
func (f *feed) catchUp(ctx context.Context) error {
	f.hub.mu.Lock()
	arrived := f.inbox
	if f.inbox = (inbox{}); f.size.Load() > maxBytes {
		f.hub.retire(f)
	}
	f.hub.mu.Unlock()

	for _, entry := range arrived.entries {
		if entry.Commit > f.sources[entry.Event.GetRunId()].known {
			f.backlog = append(f.backlog, entry)
		}
	}
	for _, piece := range arrived.previews {
		f.projector.Preview(piece)
	}
	var end *pb.Event
	for len(f.backlog) > 0 {
		entry := f.backlog[0]
		if f.backlog = f.backlog[1:]; graph.Ends(entry.Event) && entry.Event.GetRunId() == f.runID {
			end = entry.Event // it goes last, so that the feed has the charges that were corrected after it
			continue
		}
		f.projector.Apply(entry.Event)
		if sub := entry.Event.GetSubRunStarted(); sub != nil && f.sources[sub.GetRunId()] == nil {
			if err := f.load(ctx, sub.GetRunId()); err != nil {
				return err
			}
		}
		if left := len(f.backlog); left == 0 || left < maxStatedBacklog && f.backlog[0].Commit != entry.Commit {
			f.projector.Flush()
		}
	}
	if f.backlog = nil; end != nil {
		f.projector.Apply(end)
	}
	return nil
}

// Reader is one reader's place in a feed. It is not safe for concurrent use.
type Reader struct {
	feed *feed
	next *chunk
}

// Ready is closed when [Reader.Read] has something to return.
func (r *Reader) Ready() <-chan struct{} { return r.next.ready }

// Read returns all the frames that are new, and never waits. The last come with [io.EOF]. Nothing in them may be changed.
func (r *Reader) Read() (frames []agui.Frame, err error) {
	for err == nil {
		c := r.next
		select {
		case <-c.ready:
		default:
			return frames, nil
		}
		if r.feed.size.Load()-c.size > 2*maxBytes {
			return nil, ErrSlow
		}
		if r.next, err = c.next, c.err; frames == nil {
			frames = slices.Clip(c.frames)
		} else {
			frames = append(frames, c.frames...)
		}
	}
	return frames, err
}

// Close ends the feed, if this was its last reader.
func (r *Reader) Close() {
	f := r.feed
	f.hub.mu.Lock()
	defer f.hub.mu.Unlock()
	if f.readers--; f.readers == 0 {
		f.hub.retire(f)
		f.stop()
	}
}
