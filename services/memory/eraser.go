package memory

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/stipend-run/stipend/pkg/journal"
	"github.com/stipend-run/stipend/pkg/rpc"
)

// eraser erases the content that no event refers to any more, in the background and until it succeeds.
type eraser struct {
	contents *journal.Erasables
	wake     chan struct{}
	stopped  chan struct{}
	// deciding is held from a forget's decision until its ids are pending, so that a repeat cannot overtake it.
	deciding sync.Mutex

	mu sync.Mutex
	// pending has a channel for each request to erase an entry, which is closed once that is done.
	pending map[string][]chan struct{}
}

func newEraser(contents *journal.Erasables) eraser {
	return eraser{contents: contents, wake: make(chan struct{}, 1), stopped: make(chan struct{}), pending: map[string][]chan struct{}{}}
}

func (e *eraser) add(ids ...string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, id := range ids {
		e.pending[id] = append(e.pending[id], make(chan struct{}))
	}
	select {
	case e.wake <- struct{}{}:
	default:
	}
}

// wait returns once all that is pending now has been erased.
func (e *eraser) wait(ctx context.Context) error {
	e.mu.Lock()
	signals := slices.Concat(slices.Collect(maps.Values(e.pending))...)
	e.mu.Unlock()
	for _, erased := range signals {
		select {
		case <-erased:
		case <-e.stopped:
			return rpc.ErrStopping
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

func (e *eraser) run(ctx context.Context, stop <-chan struct{}, log *slog.Logger) {
	defer close(e.stopped)
	for again := (<-chan time.Time)(nil); ; {
		select {
		case <-stop:
			return
		case <-e.wake:
		case <-again:
		}
		e.mu.Lock()
		batch := maps.Clone(e.pending)
		e.mu.Unlock()
		for id, signals := range batch {
			select {
			case <-stop:
				return
			default:
			}
			if err := e.contents.Erase(ctx, id); err != nil {
				log.Warn("forgotten content is not erased yet", "error", err)
				again = time.After(time.Second)
				break
			}
			e.mu.Lock()
			if e.pending[id] = e.pending[id][len(signals):]; len(e.pending[id]) == 0 {
				delete(e.pending, id)
			}
			e.mu.Unlock()
			for _, erased := range signals {
				close(erased)
			}
		}
	}
}
