package speed

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/stipend-run/stipend/internal/testbed"
	"github.com/stipend-run/stipend/proofs/internal/harness"
)

// Start is `stipend up` on an empty data folder, and again on the same one.
var Start = harness.Proof{Name: "bench-start", Group: "bench", About: "stipend up to ready, and idle memory; needs Linux", Run: benchStart}

func benchStart(ctx context.Context, r *harness.Report) error {
	const idle = time.Second
	var seconds [2]Series
	var megabytes Series
	for range rounds {
		_, home, err := newProvider(r)
		if err != nil {
			return err
		}
		for start := range seconds {
			began := time.Now()
			p, err := r.Up(ctx, home)
			if err == nil {
				_, err = harness.Get(ctx, p.URL+"/readyz", "")
			}
			if seconds[start] = append(seconds[start], time.Since(began).Seconds()); err == nil && start == 0 {
				time.Sleep(idle)
				megabytes = append(megabytes, 0)
				megabytes[len(megabytes)-1], err = resident(p)
			}
			if err != nil {
				return err
			}
			p.Stop()
		}
	}
	under(r, "seconds to ready, the first time", seconds[0], 0.5)
	under(r, "seconds to ready, again", seconds[1], 0.5)
	under(r, "MB resident when idle", megabytes, 100)
	return nil
}

func resident(p *testbed.Process) (megabytes float64, err error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.Pid))
	if err == nil {
		_, line, _ := strings.Cut(string(status), "VmRSS:")
		_, err = fmt.Sscan(line, &megabytes)
	}
	return megabytes * 1024 / 1e6, err
}
