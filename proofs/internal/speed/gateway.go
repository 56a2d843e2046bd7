package speed

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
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

// Gateway is the Chat endpoint, with every call on one shared budget, beside a bare reverse proxy.
var Gateway = harness.Proof{Name: "bench-gateway", Group: "bench", About: "the compatible endpoints beside a bare reverse proxy", Run: benchGateway}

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
		err = http.Serve(listener, proxy) //nolint:gosec // it is a yardstick, on loopback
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

// chatBody is a request whose prompt is prose of some size.
func chatBody(size int, stream bool) []byte {
	const line = `The quick brown fox, \"Reynard\", jumps over the lazy dog {again}.\n`
	return fmt.Appendf(nil, `{"model":"small","stream":%v,"max_tokens":256,"messages":[{"role":"user","content":"%s"}]}`, stream, strings.Repeat(line, size/len(line)))
}

// chat is one call, read to its end.
func chat(base string, header http.Header, body []byte) Work {
	transport := pooled()
	header.Set("Content-Type", "application/json")
	return func(ctx context.Context) error {
		request, err := http.NewRequestWithContext(ctx, http.MethodPost, base+"/v1/chat/completions", bytes.NewReader(body))
		if err != nil {
			return err
		}
		request.Header = header
		response, err := transport.RoundTrip(request)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		if response.StatusCode != http.StatusOK {
			text, _ := io.ReadAll(response.Body)
			return fmt.Errorf("%s: HTTP %d: %.300s", base, response.StatusCode, text)
		}
		_, err = io.Copy(io.Discard, response.Body)
		return err
	}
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

func benchGateway(ctx context.Context, r *harness.Report) error {
	s, err := newStage(ctx, r)
	if err != nil {
		return err
	}
	proxy, err := startProxy(ctx, r, s.providerURL)
	if err != nil {
		return err
	}
	calls := 0
	for _, kilobytes := range []int{1, 200} {
		for _, stream := range []bool{false, true} {
			for _, concurrency := range []int{1, 64} {
				body := chatBody(kilobytes<<10, stream)
				ownRun := http.Header{"Authorization": {"Bearer " + s.key}}
				results, err := Compare(ctx, concurrency, s.caughtUp, chat(proxy, s.sharedBudget(), body), chat(s.URL, s.sharedBudget(), body), chat(s.URL, ownRun, body))
				if err != nil {
					return err
				}
				name := fmt.Sprintf("%d KB, %s, concurrency %d", kilobytes, map[bool]string{false: "plain", true: "streamed"}[stream], concurrency)
				bare, job, single := results[0], results[1], results[2]
				calls += job.Done + single.Done
				r.Fact(name, map[string]Result{"proxy": bare, "one job": job, "a run for each call": single})
				if ratio, added := job.PerSecond/bare.PerSecond, job.MedianMs-bare.MedianMs; concurrency > 1 {
					target(r, name+": share of the proxy's rate", ratio, "0.7 or more", ratio >= 0.7)
				} else if kilobytes == 1 {
					target(r, name+": ms added", added, "under 1", added < 1)
				}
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
	target(r, "pairs/s", results[0].PerSecond, "5000 or more", results[0].PerSecond >= 5000)
	spent, err := s.spent(ctx)
	r.Check("every pair is in the ledger", spent == money.Amount(results[0].Done)*money.Of("0.01"), "%v for %d pairs", spent, results[0].Done)
	return err
}
