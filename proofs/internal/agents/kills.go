package agents

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"regexp"
	"sync"
	"time"

	"github.com/stipend-run/stipend/internal/testbed"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/graph"
	"github.com/stipend-run/stipend/pkg/money"
	"github.com/stipend-run/stipend/pkg/simulator"
	"github.com/stipend-run/stipend/proofs/internal/harness"
)

const kills = 30

// expected are the reasons for which a run may end here. Money is not among them, since every pause gets a top-up.
var expected = regexp.MustCompile(`^$|canceled|outcome is unknown|before the run began`)

// Kills interrupts every step of tool calls, approvals, pauses and sub-runs.
var Kills = harness.Proof{Name: "agent-kills", Group: "chaos", About: "kill -9 while agents use tools, wait for people and start sub-runs", Run: killAgents}

// effects counts the requests that a tool with side effects got, by idempotency key.
type effects struct {
	mu    sync.Mutex
	byKey map[string]int
}

func (e *effects) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	e.mu.Lock()
	e.byKey[r.Header.Get("Idempotency-Key")]++
	e.mu.Unlock()
	time.Sleep(3 * time.Millisecond)
	fmt.Fprint(w, "bought")
}

func tree() *pb.Graph {
	below := &pb.Graph{Nodes: []*pb.NodeSpec{testbed.Agent("inner", "buy", "sandbox"), testbed.Tool("last", "buy", "{}", "inner")}}
	return &pb.Graph{Nodes: []*pb.NodeSpec{testbed.Agent("outer", "buy", "sandbox"), {Id: "sub", Input: &pb.NodeInput{Budget: "1", Graph: below}}}}
}

func killAgents(ctx context.Context, r *harness.Report) error {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Minute)
	defer cancel()
	bought, sandbox := &effects{byKey: map[string]int{}}, testbed.NewSandbox()
	shop := httptest.NewServer(bought)
	mock := testbed.NewMock(testbed.Turns(testbed.Calls("sandbox", `{"command": "a"}`, "sandbox", `{"command": "b"}`), testbed.Calls("buy", "{}"), simulator.Reply{Text: "done"}))
	r.Cleanup(func() { shop.Close(); sandbox.Close(); mock.Close() })
	home, err := r.TempDir()
	if err == nil {
		err = mock.Config(filepath.Join(home, "config"), testbed.Files{
			"budgets.yaml": "max_calls_per_node: 100", // on a slow machine, kill after kill may land on one call
			"tools.yaml":   sandbox.Tools() + "http:\n  buy: {description: Buy., url: '" + shop.URL + "', price: 0.01}\n",
		})
	}
	rng := rand.New(rand.NewPCG(r.Arguments.Seed, 0))
	var server *testbed.Process
	for round := 0; err == nil; round++ {
		if server, err = r.Up(ctx, home); err != nil || round == kills {
			break
		}
		var working sync.WaitGroup
		for range 3 {
			working.Go(func() {
				_, _ = server.Runs.StartRun(ctx, &pb.StartRunRequest{Budget: "0.05", Pause: true, Graph: tree()})
			})
		}
		cancelOne := rng.IntN(4) == 0
		working.Go(func() {
			for _, err := attend(ctx, server, cancelOne); err == nil; { // until the kill
				_, err = attend(ctx, server, false)
			}
		})
		time.Sleep(time.Duration(rng.IntN(150_000)) * time.Microsecond)
		server.Kill()
		working.Wait()
	}
	var runs []*pb.Run
	for live := 1; err == nil && live > 0; {
		live, err = attend(ctx, server, false)
	}
	if err == nil {
		runs, err = topRuns(ctx, server)
	}
	if err != nil {
		return err
	}
	audit(r, runs, mock, sandbox, bought)
	return nil
}

// attend approves and tops up whatever waits, perhaps cancels one run, and counts those that have not ended.
func attend(ctx context.Context, server *testbed.Process, cancelOne bool) (live int, err error) {
	listed, err := server.Runs.ListRuns(ctx, &pb.ListRunsRequest{PageSize: 1000})
	for _, run := range listed.GetRuns() {
		if graph.Terminal(run.GetState()) {
			continue
		}
		// Each of these may come too late, which the audit does not mind.
		if live++; cancelOne && live == 2 {
			_, _ = server.Runs.CancelRun(ctx, &pb.CancelRunRequest{RunId: run.GetId()})
		}
		for _, approval := range run.GetApprovals() {
			_, _ = server.Runs.ResolveApproval(ctx, &pb.ResolveApprovalRequest{ApprovalId: approval.GetId(), Approve: new(true)})
		}
		if pause := run.GetPause(); pause != nil {
			_, _ = server.Runs.TopUpRun(ctx, &pb.TopUpRunRequest{RunId: run.GetId(), Budget: (money.Of(pause.GetBudget()) + money.Of("0.1")).String()})
		}
	}
	return live, err
}

func topRuns(ctx context.Context, server *testbed.Process) (runs []*pb.Run, err error) {
	listed, err := server.Runs.ListRuns(ctx, &pb.ListRunsRequest{PageSize: 1000})
	for _, run := range listed.GetRuns() {
		if run.GetParent() == nil {
			got, getErr := server.Runs.GetRun(ctx, &pb.GetRunRequest{RunId: run.GetId()})
			runs, err = append(runs, got.GetRun()), errors.Join(err, getErr)
		}
	}
	return runs, err
}

func audit(r *harness.Report, runs []*pb.Run, mock *testbed.Mock, sandbox *testbed.Sandbox, bought *effects) {
	var spent, used money.Amount
	var faults error
	states := map[string]int{}
	for _, run := range runs {
		spent, used, faults = spent+money.Of(run.GetLedger().GetSpent()), used+testbed.Used(run), errors.Join(faults, testbed.Audit(run))
		states[run.GetState().String()]++
		if !expected.MatchString(run.GetReason()) {
			faults = errors.Join(faults, fmt.Errorf("run %s: %s", run.GetId(), run.GetReason()))
		}
		for _, node := range run.GetNodes() {
			for _, use := range node.GetToolCalls() {
				states[use.GetState().String()]++
			}
		}
	}
	most := 0
	for _, requests := range bought.byKey {
		most = max(most, requests)
	}
	_, created, running := sandbox.Counts()
	billed := mock.Owed() + money.Amount(created)*money.Of("0.00092") + money.Amount(len(bought.byKey))*money.Of("0.01")
	r.Fact("ends", states)
	r.Check("every run ended, with a ledger that adds up within its ceiling", faults == nil && len(runs) > kills/2, "%d runs after %d kills: %v", len(runs), kills, faults)
	r.Check("no call with side effects was made twice", most == 1, "%d calls", len(bought.byKey))
	r.Check("no machine is left", running == 0 && created > 0, "%d of %d", running, created)
	r.Check("the bills lie between spent, and spent with unconfirmed", spent <= billed && billed <= used, "%v <= %v <= %v", spent, billed, used)
}
