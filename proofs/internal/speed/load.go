// Package speed holds the benchmarks of the hot paths. Each figure that matters is a ratio within one run,
// of rounds that take turns, since the load, the mock provider and the server share the machine.
package speed

import (
	"context"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	rounds    = 5
	roundTime = 700 * time.Millisecond
)

// Work is one unit of load.
type Work func(context.Context) error

// Result has a figure for each round.
type Result struct {
	PerSecond Series `json:"perSecond"`
	MedianMs  Series `json:"medianMs"`
	// FirstMs is the median time to the first token, of work that reports one.
	FirstMs Series `json:"firstTokenMs,omitempty"`
	// SettleMs is how long the backlog of a round lasted.
	SettleMs Series `json:"-"`
	// Done counts the units of every round, the warm-up's too.
	Done int `json:"-"`
}

type firstKey struct{}

// firstToken is called by a unit of work when its reply begins.
func firstToken(ctx context.Context) {
	if at, ok := ctx.Value(firstKey{}).(*time.Time); ok {
		*at = time.Now()
	}
}

func msSince(start time.Time) float64 { return time.Since(start).Seconds() * 1000 }

// round keeps so many units in flight for a time, and adds the figures to the result.
func (r *Result) round(ctx context.Context, concurrency int, length time.Duration, work Work) error {
	var mu sync.Mutex
	var latencies, firsts Series
	group, ctx := errgroup.WithContext(ctx)
	began := time.Now()
	for range concurrency {
		group.Go(func() (err error) {
			var own, ownFirsts Series
			var first time.Time
			ctx := context.WithValue(ctx, firstKey{}, &first)
			for start := time.Now(); err == nil && (own == nil || start.Sub(began) < length); start = time.Now() {
				err = work(ctx)
				if own = append(own, msSince(start)); first.After(start) {
					ownFirsts = append(ownFirsts, first.Sub(start).Seconds()*1000)
				}
			}
			mu.Lock()
			defer mu.Unlock()
			latencies, firsts = slices.Concat(latencies, own), slices.Concat(firsts, ownFirsts)
			return err
		})
	}
	err := group.Wait()
	r.PerSecond = append(r.PerSecond, float64(len(latencies))/time.Since(began).Seconds())
	if r.MedianMs, r.Done = append(r.MedianMs, latencies.Median()), r.Done+len(latencies); len(firsts) > 0 {
		r.FirstMs = append(r.FirstMs, firsts.Median())
	}
	return err
}

// Compare warms each contender up, and then has them take turns. Settle, if set, runs after each turn, so that none pays for another's backlog.
func Compare(ctx context.Context, concurrency int, settle Work, contenders ...Work) ([]Result, error) {
	results := make([]Result, len(contenders))
	for n := range rounds + 1 {
		for i, work := range contenders {
			result := &results[i]
			err := result.round(ctx, concurrency, roundTime/time.Duration(max(1, 2-n)), work)
			if began := time.Now(); err == nil && settle != nil {
				err = settle(ctx)
				result.SettleMs = append(result.SettleMs, msSince(began))
			}
			if err != nil {
				return nil, err
			} else if n == 0 {
				*result = Result{Done: result.Done}
			}
		}
	}
	return results, nil
}
