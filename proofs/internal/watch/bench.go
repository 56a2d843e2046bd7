package watch

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tidwall/gjson"
	"golang.org/x/sync/errgroup"

	"github.com/stipend-run/stipend/internal/testbed"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/simulator"
	"github.com/stipend-run/stipend/proofs/internal/harness"
)

const (
	watchers = 1000
	target   = 50 * time.Millisecond
)

// Watchers times each change of state, from when it was decided (so before its commit is synced) until a watcher has it.
var Watchers = harness.Proof{
	Name: "bench-watchers", Group: "bench", About: "from a commit to 1,000 watchers, each on a connection of its own",
	Run: func(ctx context.Context, r *harness.Report) error {
		return errors.Join(
			load{runs: 1, steps: 50, call: 200 * time.Millisecond}.measure(ctx, r),
			load{runs: 100, steps: 10, call: time.Second}.measure(ctx, r),
			load{runs: 1000, steps: 3, call: 4 * time.Second}.measure(ctx, r),
		)
	},
}

// load is some chains of streamed calls, over which the watchers are spread evenly.
type load struct {
	runs, steps int
	// call is how long a call takes, on average.
	call time.Duration
}

func (l load) measure(ctx context.Context, r *harness.Report) error {
	gate := testbed.NewGate()
	server, _, err := r.Mocked(ctx, func(*simulator.Request) simulator.Reply {
		return simulator.Reply{Text: "a short reply in seven small pieces", Before: func(ctx context.Context, piece int) {
			if gate.Hold(ctx, piece); piece < 0 {
				time.Sleep(l.call/2 + rand.N(l.call))
			}
		}}
	}, nil)
	if err != nil {
		return err
	}
	defer server.Stop()
	ids := make([]string, l.runs)
	for i := range ids {
		started, err := server.Runs.StartRun(ctx, &pb.StartRunRequest{Graph: testbed.Chain("n", l.steps, 16)})
		if err != nil {
			return err
		}
		<-gate.Arrived
		ids[i] = started.GetRun().GetId()
	}

	var joined sync.WaitGroup
	var live atomic.Int64 // when the runs went on, in milliseconds
	group, ctx := errgroup.WithContext(ctx)
	delays, began := make([][]time.Duration, watchers), time.Now()
	for i := range watchers {
		joined.Add(1)
		group.Go(func() (err error) {
			delays[i], err = watch(ctx, server.URL+"/agui/runs/"+ids[i%l.runs], sync.OnceFunc(joined.Done), &live)
			return err
		})
	}
	joined.Wait()
	joining := time.Since(began)
	live.Store(time.Now().UnixMilli())
	gate.Open()
	if err := group.Wait(); err != nil {
		return err
	}

	all := slices.Concat(delays...)
	slices.Sort(all)
	name, p99 := fmt.Sprintf("%d watchers of %d runs", watchers, l.runs), all[len(all)*99/100]
	r.Fact(name, map[string]any{
		"deliveries": len(all), "p50_ms": all[len(all)/2].Milliseconds(), "p99_ms": p99.Milliseconds(), "max_ms": all[len(all)-1].Milliseconds(),
		"all_joined_ms": joining.Milliseconds(), "calls_per_second": float64(l.runs) / l.call.Seconds(),
	})
	r.Check(name+": p99 under "+target.String(), p99 < target, "%v", p99.Round(time.Millisecond))
	return nil
}

// watch reads a feed to its end, and returns how late each live change of state was.
func watch(ctx context.Context, url string, joined func(), live *atomic.Int64) (delays []time.Duration, err error) {
	defer joined()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Authorization", "Bearer "+testbed.AdminKey)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	joined()
	lines := bufio.NewScanner(response.Body)
	for lines.Scan() {
		event, _ := bytes.CutPrefix(lines.Bytes(), []byte("data: "))
		if bytes.HasPrefix(event, []byte(`{"type":"RUN_FINISHED"`)) {
			return delays, nil
		} else if bytes.HasPrefix(event, []byte(`{"type":"STATE_DELTA"`)) {
			if at, since := gjson.GetBytes(event, "timestamp").Int(), live.Load(); since > 0 && at >= since {
				delays = append(delays, time.Since(time.UnixMilli(at)))
			}
		}
	}
	return nil, errors.Join(fmt.Errorf("a feed with status %s did not finish", response.Status), lines.Err())
}
