package cluster

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/stipend-run/stipend/pkg/journal"
)

// Solo does every duty in one process, with no lease.
type Solo struct {
	// Failed hears of a duty that has stopped of itself.
	Failed func(error)

	mu    sync.Mutex
	names []string
	held  []Holding
}

// Take takes each name of some duties that it has not taken before, in order.
func (s *Solo) Take(ctx context.Context, duties []Duty) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, duty := range duties {
		for _, name := range duty.Names() {
			if slices.Contains(s.names, name) {
				continue
			}
			holding, err := duty.Take(ctx, name)
			if err != nil {
				return err
			}
			s.names, s.held = append(s.names, name), append(s.held, holding)
			go func() {
				if <-holding.Done(); holding.Err() != nil && !errors.Is(holding.Err(), journal.ErrClosed) {
					s.Failed(holding.Err())
				}
			}()
		}
	}
	return nil
}

// Ready reports whether every duty is being done.
func (s *Solo) Ready() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return !slices.ContainsFunc(s.held, func(h Holding) bool { return h.Stalled() || h.Err() != nil })
}

// Close ends the duties, last first, each within a context of its own.
func (s *Solo) Close(within func() (context.Context, context.CancelFunc)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, holding := range slices.Backward(s.held) {
		ctx, cancel := within()
		holding.Close(ctx)
		cancel()
	}
	s.held = nil
}
