package endurance

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/stipend-run/stipend/internal/testbed"
	"github.com/stipend-run/stipend/pkg/simulator"
	"github.com/stipend-run/stipend/proofs/internal/harness"
)

const (
	soakMinutes      = 20
	samplesPerMinute = 6
	// Job keys and idle jobs are kept for a time by design. Short windows let them reach their level within the soak.
	shortWindows = "job_key_window: 2m\njob_idle: 30s\n"
)

// Soak looks for what grows with every request.
var Soak = harness.Proof{
	Name: "soak", Group: "endurance", About: "20 minutes of runs, calls, holds and feeds, with memory levelling off",
	Run: func(ctx context.Context, r *harness.Report) error {
		s, err := newStage(ctx, r, simulator.Default, shortWindows)
		if err != nil {
			return err
		}
		done, stop := s.load(ctx, 8, 200*time.Millisecond)
		series, err := s.sample(ctx)
		if err = errors.Join(err, stop()); err != nil {
			return err
		}
		for _, gauge := range gauges {
			values := series[gauge.metric]
			quarter := len(values) / 4
			second, last := median(values[quarter:2*quarter]), median(values[3*quarter:])
			r.Check(gauge.name+" levels off", last <= second*1.1+gauge.slack, "%.0f in the second quarter, %.0f in the last", second, last)
			var byMinute []int
			for minute := range slices.Chunk(values, samplesPerMinute) {
				byMinute = append(byMinute, int(median(minute)))
			}
			r.Fact(gauge.name+" by minute", byMinute)
		}
		spent, err := s.spent(ctx)
		r.Check("the ledger equals the provider's bill", spent == s.mock.Owed(), "%v and %v, for %d calls", spent, s.mock.Owed(), s.mock.Calls())
		r.Fact("pieces of work", done.Load())
		return err
	},
}

var gauges = []struct {
	name, metric string
	unit, slack  float64
}{
	{"resident MB", "process_resident_memory_bytes", megabyte, 10},
	{"heap goal MB", "go_memstats_next_gc_bytes", megabyte, 10},
	{"goroutines", "go_goroutines", 1, 30},
	{"open files", "process_open_fds", 1, 10},
}

func (s *stage) sample(ctx context.Context) (map[string][]float64, error) {
	series, tick := map[string][]float64{}, time.Tick(time.Minute/samplesPerMinute)
	for n := 1; n <= soakMinutes*samplesPerMinute; n++ {
		<-tick
		text, err := harness.Get(ctx, s.URL+"/metrics", testbed.AdminKey)
		if err != nil {
			return nil, err
		}
		for _, gauge := range gauges {
			var value float64
			_, rest, _ := strings.Cut(text, "\n"+gauge.metric+" ")
			if _, err := fmt.Sscan(rest, &value); err != nil {
				return nil, fmt.Errorf("metric %s: %w", gauge.metric, err)
			}
			series[gauge.metric] = append(series[gauge.metric], value/gauge.unit)
		}
		if n%samplesPerMinute == 0 {
			fmt.Printf("       minute %d: %.0f MB\n", n/samplesPerMinute, series[gauges[0].metric][n-1])
		}
	}
	return series, nil
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }
