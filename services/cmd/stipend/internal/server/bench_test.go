//go:build unix

package server_test

import (
	"bytes"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/stipend-run/stipend/internal/testbed"
	"github.com/stipend-run/stipend/pkg/client"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/services/cmd/stipend/internal/server"
)

// These benchmarks are for profiles and allocation counts, which include the client's and the provider's. The figures to quote come from `make bench`.

// benched starts a whole server before an instant provider, and returns a client of it with its key.
func benched(b *testing.B) (*client.Client, string) {
	b.Helper()
	home, provider := b.TempDir(), testbed.NewInstant()
	b.Cleanup(provider.Close)
	options := server.Options{
		ConfigDir: filepath.Join(home, "config"), DataDir: filepath.Join(home, "data"), Listen: "127.0.0.1:0",
		Getenv: func(name string) string { return testbed.Env[name] }, Log: slog.New(slog.DiscardHandler),
	}
	check(b, provider.Configure(options.ConfigDir))
	s, err := server.Start(b.Context(), options)
	check(b, err)
	b.Cleanup(s.Stop)
	created, err := client.New(s.URL, testbed.AdminKey).Keys.CreateKey(b.Context(), &pb.CreateKeyRequest{Principal: "bench/project/user"})
	check(b, err)
	return client.New(s.URL, created.GetSecret()), created.GetSecret()
}

func check(b *testing.B, err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

func cpuNanoseconds() float64 {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return float64(usage.Utime.Nano() + usage.Stime.Nano())
}

// load does b.N operations, so many to a unit of work, and waits for the projections. CPU time holds up on a busy machine.
func load(b *testing.B, c *client.Client, concurrency, each int, work func() error) {
	b.Helper()
	var group errgroup.Group
	var done atomic.Int64
	b.ReportAllocs()
	b.ResetTimer()
	before := cpuNanoseconds()
	for range concurrency {
		group.Go(func() (err error) {
			for err == nil && done.Add(int64(each)) < int64(b.N+each) {
				err = work()
			}
			return err
		})
	}
	check(b, group.Wait())
	_, err := c.Runs.ListRuns(b.Context(), &pb.ListRunsRequest{PageSize: 1})
	check(b, err)
	_, err = c.Spend.ListCharges(b.Context(), &pb.ListChargesRequest{PageSize: 1})
	check(b, err)
	b.ReportMetric((cpuNanoseconds()-before)/float64(b.N), "cpu-ns/op")
}

func BenchmarkStep(b *testing.B) {
	for _, shape := range []struct {
		name  string
		graph *pb.Graph
	}{{"model", testbed.Chain("n", 10, 0)}, {"tool", testbed.Reminders(10)}} {
		for _, concurrency := range []int{1, 64} {
			b.Run(fmt.Sprintf("%s/c%d", shape.name, concurrency), func(b *testing.B) {
				c, _ := benched(b)
				load(b, c, concurrency, 10, func() error {
					started, err := c.Runs.StartRun(b.Context(), &pb.StartRunRequest{Graph: shape.graph, Budget: "1", Wait: true})
					if err == nil && count(started.GetRun(), pb.NodeState_NODE_STATE_SUCCEEDED) != 10 {
						err = fmt.Errorf("the run is %s", outline(started.GetRun()))
					}
					return err
				})
			})
		}
	}
}

func BenchmarkCall(b *testing.B) {
	for _, shape := range []struct {
		name string
		body []byte
	}{{"plain", testbed.ChatBody(1<<10, false)}, {"streamed", testbed.ChatBody(1<<10, true)}, {"200KB", testbed.ChatBody(200<<10, true)}} {
		for _, concurrency := range []int{1, 64} {
			b.Run(fmt.Sprintf("%s/c%d", shape.name, concurrency), func(b *testing.B) {
				c, key := benched(b)
				transport := &http.Transport{MaxIdleConnsPerHost: concurrency}
				header := http.Header{"Authorization": {"Bearer " + key}, "Stipend-Job-Key": {"bench"}, "Stipend-Budget": {"1000000"}}
				load(b, c, concurrency, 1, func() error {
					call, _ := http.NewRequestWithContext(b.Context(), http.MethodPost, c.URL+"/v1/chat/completions", bytes.NewReader(shape.body))
					call.Header = header
					response, err := transport.RoundTrip(call)
					if err != nil {
						return err
					}
					defer response.Body.Close()
					if _, err = io.Copy(io.Discard, response.Body); response.StatusCode != http.StatusOK {
						err = fmt.Errorf("HTTP %d", response.StatusCode)
					}
					return err
				})
			})
		}
	}
}
