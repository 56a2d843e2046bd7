package chaos

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"connectrpc.com/connect/v2"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/stipend-run/stipend/internal/testbed"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
)

const (
	tenants = 4
	// projectCap is shared by all that a tenant does in one project. Work moves to the next project after
	// perProject requests, which is more than the cap buys, so caps are being reached all the time.
	projectCap = "0.6"
	perProject = 400
	holdTTL    = 20 * time.Second
	// answerWithin is how long a client waits for one member.
	answerWithin = 8 * time.Second
)

// load is clients of every kind. Each request has a job key, or else a trace id, and every prompt has it: "group|".
type load struct {
	*stage
	seed     uint64
	requests atomic.Int64

	mu   sync.Mutex
	told told
	// failures are the requests that got no answer, or an error other than a refusal.
	failures []string
}

// told is what clients have been acknowledged.
type told struct {
	runs []string
	// calls are compatible calls that were answered whole.
	calls []toldCall
	// holds are outside holds, with their cost once a settlement was acknowledged.
	holds map[string]string
}

type toldCall struct{ runID, requestID string }

// start runs clients until the returned function is called, which waits for them. With patience, they repeat what is safe to repeat.
func (l *load) start(ctx context.Context, clients int, patient bool) (stop func()) {
	var working sync.WaitGroup
	var stopped atomic.Bool
	l.told.holds = map[string]string{}
	for range clients {
		working.Go(func() {
			for !stopped.Load() && ctx.Err() == nil {
				n := l.requests.Add(1)
				rng := rand.New(rand.NewPCG(l.seed, uint64(n)))
				r := request{load: l, rng: rng, patient: patient, group: fmt.Sprintf("%032x", n), payer: fmt.Sprintf("t%d/p%d/u%d", n%tenants, n/perProject, rng.IntN(3))}
				kind := []func(context.Context) error{r.run, r.call, r.call, r.call, r.hold}[rng.IntN(5)]
				if err := kind(ctx); err != nil && connect.CodeOf(err) != connect.CodeResourceExhausted {
					l.note(func() { l.failures = append(l.failures, err.Error()) })
					time.Sleep(20 * time.Millisecond)
				}
			}
		})
	}
	return func() { stopped.Store(true); working.Wait() }
}

func (l *load) note(fn func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	fn()
}

type request struct {
	*load
	rng          *rand.Rand
	patient      bool
	group, payer string
}

func send[T any](ctx context.Context, r *request, rpc func(context.Context, *door) (T, error)) (T, error) {
	if r.patient {
		ctx, cancel := context.WithTimeout(ctx, 4*answerWithin)
		defer cancel()
		return insist(ctx, r.stage, answerWithin, rpc)
	}
	return rpc(ctx, r.door())
}

// graph has eight nodes. In half of the graphs, one is an agent with a tool and one a sub-run.
func (r *request) graph() *pb.Graph {
	prompted := func(size int) *pb.Graph {
		graph := testbed.Fan("n", size, 0)
		for i, node := range graph.GetNodes() {
			if node.Input.Prompt = r.group + "|" + node.GetId(); i >= 4 {
				node.After = []string{fmt.Sprint("n", r.rng.IntN(i))}
			}
		}
		return graph
	}
	graph := prompted(8)
	if nodes := graph.GetNodes(); r.rng.IntN(2) == 0 {
		nodes[4].Input.Tools, nodes[5].Input = []string{"create_reminder"}, &pb.NodeInput{Graph: prompted(2), Budget: "0.01"}
	}
	return graph
}

// run starts a graph or a planned run, and cancels some of those that it does not wait for.
func (r *request) run(ctx context.Context) error {
	req := &pb.StartRunRequest{JobKey: r.group, Principal: r.payer, Budget: []string{"0.015", "1"}[r.rng.IntN(2)], Wait: r.rng.IntN(4) > 0, Stream: new(r.rng.IntN(2) == 0)}
	if r.rng.IntN(6) == 0 {
		req.Prompt = r.group + "| Compare tea and coffee."
	} else {
		req.Graph = r.graph()
	}
	started, err := send(ctx, r, func(ctx context.Context, d *door) (*pb.StartRunResponse, error) { return d.Runs.StartRun(ctx, req) })
	if err == nil {
		r.note(func() { r.told.runs = append(r.told.runs, started.GetRun().GetId()) })
	}
	if err == nil && !req.GetWait() && r.rng.IntN(2) == 0 {
		_, err = send(ctx, r, func(ctx context.Context, d *door) (*pb.CancelRunResponse, error) {
			return d.Runs.CancelRun(ctx, &pb.CancelRunRequest{RunId: started.GetRun().GetId()})
		})
	}
	return err
}

// call is one call of its own, or a few under one job key. None is repeated, as each would be charged.
func (r *request) call(ctx context.Context) (err error) {
	header, calls := http.Header{"Authorization": {"Bearer " + testbed.AdminKey}, "Stipend-Principal": {r.payer}, "Traceparent": {"00-" + r.group + "-0000000000000001-01"}}, 1
	if r.rng.IntN(3) == 0 {
		header["Stipend-Job-Key"], header["Stipend-Budget"], calls = []string{r.group}, []string{"0.012"}, 4
	}
	for ; calls > 0 && err == nil; calls-- {
		err = r.post(ctx, header, fmt.Sprintf(`{"model":"small","max_tokens":512,"stream":%v,"messages":[{"role":"user","content":"%s|"}]}`, r.rng.IntN(2) == 0, r.group))
	}
	return err
}

func (r *request) post(ctx context.Context, header http.Header, body string) error {
	if r.patient {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, answerWithin)
		defer cancel()
	}
	d := r.door()
	out, err := http.NewRequestWithContext(ctx, http.MethodPost, d.URL+"/v1/chat/completions", strings.NewReader(body))
	if err != nil {
		return err
	}
	out.Header = header
	response, err := d.http.Do(out)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	reply, err := io.ReadAll(response.Body)
	switch whole := strings.HasSuffix(string(reply), "[DONE]\n\n") || response.Header.Get("Stipend-Cost") != ""; {
	case err != nil:
		return err
	case response.StatusCode == http.StatusPaymentRequired:
		return connect.NewError(connect.CodeResourceExhausted, "refused")
	case response.StatusCode != http.StatusOK || !whole:
		return fmt.Errorf("HTTP %d: %.200s", response.StatusCode, reply[max(0, len(reply)-200):])
	}
	r.note(func() {
		r.told.calls = append(r.told.calls, toldCall{response.Header.Get("Stipend-Run-Id"), response.Header.Get("X-Request-Id")})
	})
	return nil
}

func (r *request) hold(ctx context.Context) error {
	req := &pb.HoldRequest{Amount: "0.005", Principal: r.payer, RequestId: r.group, Ttl: durationpb.New(holdTTL)}
	held, err := send(ctx, r, func(ctx context.Context, d *door) (*pb.HoldResponse, error) { return d.Holds.Hold(ctx, req) })
	if err != nil {
		return err
	}
	settle := &pb.SettleRequest{HoldId: held.GetHold().GetId(), Cost: fmt.Sprint("0.00", 1+r.rng.IntN(5))}
	r.note(func() { r.told.holds[settle.GetHoldId()] = "" })
	if _, err = send(ctx, r, func(ctx context.Context, d *door) (*pb.SettleResponse, error) { return d.Holds.Settle(ctx, settle) }); err == nil {
		r.note(func() { r.told.holds[settle.GetHoldId()] = settle.GetCost() })
	}
	return err
}
