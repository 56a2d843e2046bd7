package speed

import (
	"bufio"
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"strings"
	"sync"

	"github.com/stipend-run/stipend/pkg/client"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/money"
	"github.com/stipend-run/stipend/proofs/internal/harness"
)

// proxyEnv makes this program a bare reverse proxy to a URL, in a process of its own as Stipend is.
const proxyEnv = "PROVE_PROXY_TO"

// Gateway is the Chat endpoint, with every call on one shared budget, beside a bare reverse proxy and two gateways.
var Gateway = harness.Proof{Name: "bench-gateway", Group: "bench", About: "the compatible endpoints beside a bare proxy, LiteLLM and Portkey", Install: gatewayInstalls, Run: benchGateway}

// Holds is pairs of Hold and Settle on one account.
var Holds = harness.Proof{Name: "bench-holds", Group: "bench", About: "Hold and Settle on one contended account", Run: benchHolds}

func pooled() *http.Transport {
	return &http.Transport{MaxIdleConnsPerHost: 256, DisableCompression: true}
}

// buffers spare the proxy 32 KB of garbage a request, so that it is at its best.
type buffers struct{ pool sync.Pool }

func (b *buffers) Get() []byte {
	if buffer, ok := b.pool.Get().(*[]byte); ok {
		return *buffer
	}
	return make([]byte, 32<<10)
}

func (b *buffers) Put(buffer []byte) { b.pool.Put(&buffer) }

// ServeProxy never returns if this process was started to be the proxy.
func ServeProxy() {
	upstream, _ := url.Parse(os.Getenv(proxyEnv))
	if upstream == nil || upstream.Host == "" {
		return
	}
	listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", "127.0.0.1:0")
	if err == nil {
		fmt.Println("http://" + listener.Addr().String())
		proxy := httputil.NewSingleHostReverseProxy(upstream)
		proxy.Transport, proxy.BufferPool = pooled(), new(buffers)
		err = http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { //nolint:gosec // it is a yardstick, on loopback
			// Or else a stream's first flush closes the body that the transport may still be reading, which cuts the reply off.
			_ = http.NewResponseController(w).EnableFullDuplex()
			proxy.ServeHTTP(w, r)
		}))
	}
	panic(err)
}

func startProxy(ctx context.Context, r *harness.Report, upstream string) (string, error) {
	self, err := os.Executable()
	if err != nil {
		return "", err
	}
	command := exec.CommandContext(ctx, self)
	command.Env = []string{proxyEnv + "=" + upstream}
	stdout, err := command.StdoutPipe()
	if err == nil {
		err = command.Start()
	}
	if err != nil {
		return "", err
	}
	r.Cleanup(func() { _, _ = command.Process.Kill(), command.Wait() })
	address, err := bufio.NewReader(stdout).ReadString('\n')
	return strings.TrimSpace(address), err
}

func (s *stage) sharedBudget() http.Header {
	return http.Header{"Authorization": {"Bearer " + s.key}, "Stipend-Job-Key": {"bench"}, "Stipend-Budget": {"1000000"}}
}

func (s *stage) spent(ctx context.Context) (money.Amount, error) {
	got, err := s.Accounts.GetAccount(ctx, &pb.GetAccountRequest{Principal: "bench"})
	if err != nil {
		return 0, err
	}
	return money.Of(got.GetAccount().GetWindows()[3].GetSpent()), nil
}

// gateways starts the proxy and the peers. Stipend comes second, on one shared budget, and third, with a run for each call.
func (s *stage) gateways(ctx context.Context, r *harness.Report) ([]gateway, error) {
	proxy, err := startProxy(ctx, r, s.provider.URL)
	all := []gateway{
		{"a bare proxy", proxy, s.sharedBudget(), 0.7},
		{"Stipend", s.URL, s.sharedBudget(), 0},
		{"Stipend, a run for each call", s.URL, http.Header{"Authorization": {"Bearer " + s.key}}, 0},
	}
	for _, start := range []func(context.Context, *harness.Report, string) (gateway, error){startLiteLLM, startPortkey} {
		if err == nil {
			all = append(all, gateway{})
			all[len(all)-1], err = start(ctx, r, s.provider.URL)
		}
	}
	return all, err
}

func benchGateway(ctx context.Context, r *harness.Report) error {
	s, err := newStage(ctx, r)
	if err != nil {
		return err
	}
	all, err := s.gateways(ctx, r)
	if err != nil {
		return err
	}
	calls := 0
	for _, row := range []struct {
		kilobytes, concurrency int
		stream                 bool
	}{{1, 1, false}, {1, 64, false}, {1, 1, true}, {1, 64, true}, {200, 1, true}, {200, 64, true}} {
		if row.kilobytes > 1 {
			all = all[:3] // a peer would take seconds over each round
		}
		var works []Work
		for _, g := range all {
			works = append(works, g.chat(row.kilobytes<<10, row.stream))
		}
		results, err := Compare(ctx, row.concurrency, s.caughtUp, works...)
		if err != nil {
			return err
		}
		name := fmt.Sprintf("%d KB, %s, concurrency %d: ", row.kilobytes, map[bool]string{false: "plain", true: "streamed"}[row.stream], row.concurrency)
		bare, job := results[0], results[1]
		calls += job.Done + results[2].Done
		for i, g := range all {
			if r.Fact(name+g.name, results[i]); row.concurrency > 1 && g.target > 0 {
				atLeast(r, name+"times the rate of "+g.name, job.PerSecond.Over(results[i].PerSecond), g.target)
			}
		}
		if row.concurrency == 1 {
			if under(r, name+"ms more than the proxy", job.MedianMs.Minus(bare.MedianMs), 1); row.stream {
				under(r, name+"ms more to the first token", job.FirstMs.Minus(bare.FirstMs), 1)
			}
		}
	}
	spent, err := s.spent(ctx)
	r.Check("every call is in the ledger", spent == money.Amount(calls)*money.Of("0.0003"), "%v for %d calls", spent, calls)
	return err
}

func benchHolds(ctx context.Context, r *harness.Report) error {
	s, err := newStage(ctx, r)
	if err != nil {
		return err
	}
	c := client.New(s.URL, s.key)
	results, err := Compare(ctx, 64, s.caughtUp, func(ctx context.Context) error {
		held, err := c.Holds.Hold(ctx, &pb.HoldRequest{Amount: "0.02"})
		if err == nil {
			_, err = c.Holds.Settle(ctx, &pb.SettleRequest{HoldId: held.GetHold().GetId(), Cost: "0.01"})
		}
		return err
	})
	if err != nil {
		return err
	}
	r.Fact("concurrency 64", results[0])
	atLeast(r, "pairs/s", results[0].PerSecond, 5000)
	spent, err := s.spent(ctx)
	r.Check("every pair is in the ledger", spent == money.Amount(results[0].Done)*money.Of("0.01"), "%v for %d pairs", spent, results[0].Done)
	return err
}
