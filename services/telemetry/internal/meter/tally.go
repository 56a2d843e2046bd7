package meter

import (
	"context"
	"sync"
	"time"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/money"
	"github.com/stipend-run/stipend/pkg/relay"
)

// mostUnshared bounds memory while the replica whose turn it is has stalled.
const mostUnshared = 500_000

// tally is what one event adds: a charge's counts, or else a decision.
type tally struct {
	sequence uint64
	series   series
	counts   counts
	decision decision
}

func countsOf(charge *pb.Charge) counts {
	c := counts{spent: money.Of(charge.GetCost()), input: int64(charge.GetInputTokens()), output: int64(charge.GetOutputTokens()), calls: 1}
	if charge.GetOverrun() {
		c.overruns = 1
	}
	return c
}

func (f *Folder) note(t tally) {
	switch {
	case t.sequence <= f.start:
	case f.relay == nil:
		f.count(t)
	case len(f.unshared) < mostUnshared:
		f.unshared = append(f.unshared, t)
	}
}

func (f *Folder) count(t tally) {
	if t.counts.calls == 0 {
		f.decisions[t.decision]++
		return
	}
	s := t.series
	c := f.spend[s]
	if c == nil && len(f.spend) >= mostSeries {
		s, c = other, f.spend[other]
	}
	if c == nil {
		c = new(counts)
		f.spend[s] = c
	}
	c.spent += t.counts.spent
	c.input += t.counts.input
	c.output += t.counts.output
	c.calls++
	c.overruns += t.counts.overruns
}

// Share counts, under guard, what no other replica has counted, until the context ends. Without a relay it has nothing to do.
func (f *Folder) Share(ctx context.Context, guard sync.Locker) {
	defer f.relay.Stop()
	for tick := time.Tick(relay.Every); f.relay != nil; {
		select {
		case <-tick:
		case <-ctx.Done():
			return
		}
		guard.Lock()
		batch := f.unshared
		f.unshared = nil
		guard.Unlock()
		if len(batch) == 0 {
			continue
		}
		_ = f.relay.Send(ctx, batch[len(batch)-1].sequence, func(_ context.Context, counted uint64) error { // it fails only with ctx
			guard.Lock()
			defer guard.Unlock()
			for _, t := range batch {
				if t.sequence > counted {
					f.count(t)
				}
			}
			return nil
		})
	}
}
