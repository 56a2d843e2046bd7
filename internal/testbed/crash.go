package testbed

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stipend-run/stipend/pkg/client"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/graph"
	"github.com/stipend-run/stipend/pkg/money"
	"github.com/stipend-run/stipend/pkg/simulator"
)

// CrashReport is what a crash test saw.
type CrashReport struct {
	Kills, Runs, Acknowledged int
	Billed, Settled           int
	Unconfirmed               int
	States                    map[string]int
	Bill, Spent, Used, Cap    money.Amount
	// Violations are the broken promises. There should be none.
	Violations []string
}

// Crash kills the binary at random points of parallel runs, lets the runs end, and
// compares the ledger with the mock's bill. Half the runs share a cap that they reach.
func Crash(ctx context.Context, binary, home string, kills int, seed uint64) (*CrashReport, error) {
	mock := NewMock(func(r *simulator.Request) simulator.Reply {
		rng, reply := rand.New(rand.NewPCG(seed, uint64(r.Number))), simulator.Default(r)
		if !simulator.IsPlanning(r) {
			reply = simulator.Reply{Text: "done", Output: 1 + rng.IntN(r.Cap)}
		}
		pause := time.Duration(rng.IntN(8000)) * time.Microsecond
		reply.Before = func(_ context.Context, piece int) {
			if piece < 0 {
				time.Sleep(pause) // a provider's latency, for kills to land in
			}
		}
		return reply
	})
	defer mock.Close()
	report := &CrashReport{Kills: kills, States: map[string]int{}, Cap: money.Amount(kills) * money.Unit / 20}
	if err := mock.Config(filepath.Join(home, "config"), Files{
		"budgets.yaml": fmt.Sprintf("principals:\n  open: {lifetime: 1000000}\n  capped: {lifetime: %v}\n", report.Cap),
	}); err != nil {
		return nil, err
	}

	var acknowledged sync.Map
	var jobs atomic.Int64
	rng := rand.New(rand.NewPCG(seed, 0))
	for range kills {
		p, err := Up(ctx, binary, home, nil)
		if err != nil {
			return nil, err
		}
		var clients sync.WaitGroup
		for range 4 {
			clients.Go(func() { load(ctx, p.Client, &jobs, seed, &acknowledged) })
		}
		time.Sleep(time.Duration(rng.IntN(80_000)) * time.Microsecond)
		p.Kill()
		clients.Wait()
	}

	p, err := Up(ctx, binary, home, nil)
	if err != nil {
		return nil, err
	}
	defer p.Stop()
	runs, err := allRuns(ctx, p.Client)
	if err != nil {
		return nil, errors.Join(err, errors.New(p.Log()))
	}
	acknowledged.Range(func(id, _ any) bool {
		if report.Acknowledged++; runs[id.(string)] == nil || runs[id.(string)].GetState() == pb.RunState_RUN_STATE_FAILED {
			report.violated("acknowledged run %s is lost or failed: %s", id, runs[id.(string)].GetReason())
		}
		return true
	})
	return report, report.check(ctx, p.Client, runs, mock.Bill())
}

// load starts runs one after another until the server dies. Each run's prompts start with its job key.
func load(ctx context.Context, c *client.Client, jobs *atomic.Int64, seed uint64, acknowledged *sync.Map) {
	for {
		n := jobs.Add(1)
		rng, job := rand.New(rand.NewPCG(seed, uint64(n)<<32)), fmt.Sprintf("job%d-", n)
		request := &pb.StartRunRequest{
			JobKey: job, Principal: []string{"open", "capped"}[n%2], Budget: []string{"0.015", "0.04", "1"}[rng.IntN(3)], Stream: new(rng.IntN(2) == 0),
		}
		if rng.IntN(4) == 0 {
			request.Prompt = job + "goal"
		} else {
			request.Graph = Fan(job, 8, 0)
			for i, node := range request.GetGraph().GetNodes()[4:] {
				node.After = []string{fmt.Sprint(job, rng.IntN(4+i)), fmt.Sprint(job, rng.IntN(4+i))}
			}
		}
		started, err := c.Runs.StartRun(ctx, request)
		if err != nil {
			return
		}
		acknowledged.Store(started.GetRun().GetId(), true)
		if _, err := c.Runs.GetRun(ctx, &pb.GetRunRequest{RunId: started.GetRun().GetId(), Wait: true}); err != nil {
			return
		}
	}
}

// allRuns waits for every run to end. A run that does not is stuck.
func allRuns(ctx context.Context, c *client.Client) (map[string]*pb.Run, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	runs := map[string]*pb.Run{}
	for page, err := range client.Pages(ctx, c.Runs.ListRuns, &pb.ListRunsRequest{PageSize: 1000}) {
		if err != nil {
			return nil, err
		}
		for _, listed := range page.GetRuns() {
			got, err := c.Runs.GetRun(ctx, &pb.GetRunRequest{RunId: listed.GetId(), Wait: true})
			if err != nil {
				return nil, fmt.Errorf("run %s does not end: %w", listed.GetId(), err)
			}
			runs[listed.GetId()] = got.GetRun()
		}
	}
	return runs, nil
}

func (r *CrashReport) violated(format string, args ...any) {
	r.Violations = append(r.Violations, fmt.Sprintf(format, args...))
}

func (r *CrashReport) check(ctx context.Context, c *client.Client, runs map[string]*pb.Run, bill []simulator.Entry) error {
	byJob := map[string][]simulator.Entry{}
	for _, entry := range bill {
		_, rest, _ := strings.Cut(entry.Prompt, "job")
		number, _, _ := strings.Cut(rest, "-")
		byJob["job"+number+"-"] = append(byJob["job"+number+"-"], entry)
	}
	r.Runs, r.Billed, r.Bill = len(runs), len(bill), Price(bill)
	var capped money.Amount
	for _, run := range runs {
		r.States[run.GetState().String()]++
		r.Spent, r.Used = r.Spent+money.Of(run.GetLedger().GetSpent()), r.Used+Used(run)
		if strings.HasPrefix(run.GetPrincipal(), "capped/") {
			capped += Used(run)
		}
		r.checkRun(run, byJob[run.GetJobKey()])
		delete(byJob, run.GetJobKey())
		events, err := c.Runs.ListEvents(ctx, &pb.ListEventsRequest{RunId: run.GetId()})
		if err != nil {
			return err
		}
		terminals := 0
		for _, e := range events.GetEvents() {
			if graph.Terminal(max(e.GetRunEnded().GetState(), e.GetRunClosed().GetState())) {
				terminals++
			}
		}
		if terminals != 1 {
			r.violated("run %s has %d terminal events", run.GetId(), terminals)
		}
	}
	if len(byJob) > 0 {
		r.violated("%d jobs were billed and have no run", len(byJob))
	}
	if capped > r.Cap {
		r.violated("the capped tenant used %v of %v", capped, r.Cap)
	}
	return nil
}

func (r *CrashReport) checkRun(run *pb.Run, bill []simulator.Entry) {
	if err := Audit(run); err != nil {
		r.violated("%v", err)
	}
	if owed := Price(bill); owed > Used(run) || owed < money.Of(run.GetLedger().GetSpent()) {
		r.violated("run %s was billed %v; it has spent %s and used %v", run.GetId(), owed, run.GetLedger().GetSpent(), Used(run))
	}
	// A call may be sent once for each of its charges, and nothing may follow its settled one.
	charges, settled := map[string]int{}, map[string]bool{}
	for _, charge := range run.GetLedger().GetCharges() {
		call := fmt.Sprint(charge.GetNodeId(), "#", charge.GetTurn())
		if charges[charge.GetNodeId()]++; settled[call] {
			r.violated("run %s bought %s again after it was settled", run.GetId(), call)
		}
		if settled[call] = charge.GetStatus() == pb.ChargeStatus_CHARGE_STATUS_SETTLED; settled[call] {
			r.Settled++
		} else {
			r.Unconfirmed++
		}
	}
	if len(bill) > len(run.GetLedger().GetCharges()) {
		r.violated("run %s was billed %d calls, and has %d charges", run.GetId(), len(bill), len(run.GetLedger().GetCharges()))
	}
	for _, entry := range bill {
		if node, _, _ := strings.Cut(entry.Prompt, "\n"); run.GetKind() == pb.RunKind_RUN_KIND_GRAPH {
			if charges[node]--; charges[node] < 0 {
				r.violated("run %s sent %s more often than it was charged", run.GetId(), node)
			}
		}
	}
}
