// Package speed holds the benchmarks of the hot paths. Each figure that matters is a ratio within one run,
// of rounds that take turns, since the load, the mock provider and the server share the machine.
package speed

import (
	"context"
	"math"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	rounds    = 5
	roundTime = time.Second
)

// Work is one unit of load.
type Work func(context.Context) error

// Result is the median round, with the lowest and highest rates.
type Result struct {
	PerSecond float64    `json:"perSecond"`
	Spread    [2]float64 `json:"spread"`
	MedianMs  float64    `json:"medianMs"`
	// Done counts the units of every round, the warm-up's too.
	Done int `json:"-"`
}

// round keeps so many units in flight for a time.
func round(ctx context.Context, concurrency int, length time.Duration, work Work) (Result, error) {
	var mu sync.Mutex
	var latencies []time.Duration
	group, ctx := errgroup.WithContext(ctx)
	began := time.Now()
	for range concurrency {
		group.Go(func() (err error) {
			var own []time.Duration
			for start := time.Now(); err == nil && (own == nil || start.Sub(began) < length); start = time.Now() {
				err = work(ctx)
				own = append(own, time.Since(start))
			}
			mu.Lock()
			defer mu.Unlock()
			latencies = append(latencies, own...)
			return err
		})
	}
	err := group.Wait()
	elapsed := time.Since(began)
	slices.Sort(latencies)
	return Result{PerSecond: float64(len(latencies)) / elapsed.Seconds(), MedianMs: latencies[len(latencies)/2].Seconds() * 1000, Done: len(latencies)}, err
}

// Compare warms each contender up, and then has them take turns. Settle, if set, runs after each turn, so that none pays for another's backlog.
func Compare(ctx context.Context, concurrency int, settle Work, contenders ...Work) ([]Result, error) {
	rates, medians, results := make([][]float64, len(contenders)), make([][]float64, len(contenders)), make([]Result, len(contenders))
	for n := range rounds + 1 {
		for i, work := range contenders {
			result, err := round(ctx, concurrency, roundTime/time.Duration(max(1, 3-3*n)), work)
			if err == nil && settle != nil {
				err = settle(ctx)
			}
			if err != nil {
				return nil, err
			}
			if results[i].Done += result.Done; n > 0 {
				rates[i], medians[i] = append(rates[i], math.Round(result.PerSecond)), append(medians[i], result.MedianMs)
			}
		}
	}
	for i := range results {
		slices.Sort(rates[i])
		slices.Sort(medians[i])
		results[i].PerSecond, results[i].Spread = rates[i][rounds/2], [2]float64{rates[i][0], rates[i][rounds-1]}
		results[i].MedianMs = math.Round(medians[i][rounds/2]*1000) / 1000
	}
	return results, nil
}
