package server_test

// Faults that users of other systems have reported, each as a scenario. docs/guarantee.md lists them by number.

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	natsserver "github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/stipend-run/stipend/internal/testbed"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/money"
	"github.com/stipend-run/stipend/pkg/simulator"
	"github.com/stipend-run/stipend/services/cmd/stipend/internal/server"
)

var flat = files{"tiers.yaml": testbed.Flat}

func TestCase1ParallelCallsCannotAllPassACeiling(t *testing.T) {
	gate := testbed.NewGate()
	e := newEnv(t, func(r *request) reply { return reply{Text: "ok", Output: r.Cap, Before: gate.Hold} }, flat)
	id := e.start(&pb.StartRunRequest{Budget: "1", Graph: testbed.Fan("n", 50, 3000)}).GetId()
	e.awaitWaiting(id, 47)
	e.arrive(gate, 3)
	equal(t, "while three are in flight", balance(e.get(id)), "0 0 0.9 0.1")
	equal(t, "refusals while they are", len(e.get(id).GetLedger().GetRefusals()), 0)

	gate.Open()
	run := e.await(id)
	equal(t, "calls", e.mock.Calls(), 3)
	equal(t, "refused", count(run, pb.NodeState_NODE_STATE_REFUSED), 47)
	equal(t, "ledger", word(run.GetState())+" "+balance(run), "exhausted 0.9 0 0 0.1")
	e.matchesBill(run)
}

func TestCase2NoCallWhileTheJournalIsDown(t *testing.T) {
	options := &natsserver.Options{Host: "127.0.0.1", Port: -1, JetStream: true, StoreDir: t.TempDir(), SyncAlways: true, NoSigs: true}
	var broker *natsserver.Server
	startBroker := func() {
		var err error
		if broker, err = natsserver.NewServer(options.Clone()); err != nil {
			t.Fatal(err)
		}
		if broker.Start(); !broker.ReadyForConnections(time.Minute) {
			t.Fatal("NATS did not start")
		}
		options.Port = broker.Addr().(*net.TCPAddr).Port
	}
	startBroker()
	conn, err := nats.Connect(broker.ClientURL(), nats.MaxReconnects(-1), nats.ReconnectWait(10*time.Millisecond), nats.ReconnectJitter(0, 0), nats.ReconnectBufSize(-1))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close(); broker.Shutdown(); broker.WaitForShutdown() })

	gate := testbed.NewGate()
	e := newEnv(t, func(*request) reply { return reply{Text: "ok", Before: gate.Hold} }, nil, func(o *server.Options) { o.NATS = conn })
	id := e.start(&pb.StartRunRequest{Budget: "1", Graph: testbed.Chain("n", 3, 0)}).GetId()
	e.arrive(gate, 1)
	broker.Shutdown()
	broker.WaitForShutdown()
	gate.Open()
	// The server says that it is not ready once a commit has failed.
	for e.fetch(http.MethodGet, "/readyz", "", "").status == http.StatusOK {
		e.must(e.ctx.Err())
	}
	other, cancel := context.WithTimeout(e.ctx, 100*time.Millisecond)
	defer cancel()
	if _, err := e.Runs.StartRun(other, &pb.StartRunRequest{Graph: testbed.Chain("other", 1, 0), Budget: "0"}); err == nil {
		t.Error("a run was acknowledged without the journal")
	}
	equal(t, "calls while it is down", e.mock.Calls(), 1)

	startBroker()
	run := e.await(id)
	equal(t, "run", outline(run), "completed: n0=succeeded n1=succeeded n2=succeeded")
	e.matchesBill(run)
}

func TestCase3CancelingLeaksNoHold(t *testing.T) {
	e := newEnv(t, func(r *request) reply {
		return reply{Text: "a b c", Output: 10, Cut: r.Number%7 == 0, Before: func(context.Context, int) { time.Sleep(time.Duration(r.Number%4) * time.Millisecond) }}
	}, files{"tiers.yaml": testbed.Flat, "budgets.yaml": "principals: {default: {lifetime: 1000}}"})
	// Each run can hold four of its ten calls at once, so a cancel finds some waiting, some held and some sent.
	runs := make([]*pb.Run, 100)
	var cancelers sync.WaitGroup
	for worker := range 10 {
		cancelers.Go(func() {
			for i := worker; i < len(runs); i += 10 {
				started, err := e.Runs.StartRun(e.ctx, &pb.StartRunRequest{Budget: "0.45", Graph: testbed.Fan("n", 10, 1000)})
				time.Sleep(time.Duration(rand.New(rand.NewPCG(uint64(i), 3)).IntN(8000)) * time.Microsecond)
				canceled, cancelErr := e.Runs.CancelRun(e.ctx, &pb.CancelRunRequest{RunId: started.GetRun().GetId(), Wait: true})
				if runs[i] = canceled.GetRun(); err != nil || cancelErr != nil {
					t.Error(err, cancelErr)
				}
			}
		})
	}
	cancelers.Wait()
	var spent, used money.Amount
	charges, canceled := 0, 0
	for _, run := range runs {
		e.must(testbed.Audit(run))
		spent, used = spent+money.Of(run.GetLedger().GetSpent()), used+testbed.Used(run)
		charges, canceled = charges+len(run.GetLedger().GetCharges()), canceled+count(run, pb.NodeState_NODE_STATE_CANCELED)
	}
	equal(t, "charges against calls that were sent", charges, e.mock.Calls())
	if owed := e.mock.Owed(); owed < spent || owed > used || canceled == 0 {
		t.Errorf("billed %v, spent %v, used %v, %d nodes canceled", owed, spent, used, canceled)
	}
}

func TestCase4OpenHoldsDelayButNeverRefuse(t *testing.T) {
	e := newEnv(t, func(*request) reply { return reply{Text: "ok", Output: 100} }, flat)
	run := e.run(&pb.StartRunRequest{Budget: "1", Graph: testbed.Fan("n", 20, 4000)})
	equal(t, "succeeded", count(run, pb.NodeState_NODE_STATE_SUCCEEDED), 20)
	equal(t, "hold", run.GetLedger().GetCharges()[0].GetHeld(), "0.4")
	equal(t, "ledger", word(run.GetState())+" "+balance(run), "completed 0.2 0 0 0.8")
	e.matchesBill(run)
}

func TestCase9AModelWithoutAPriceIsRefused(t *testing.T) {
	e := newEnv(t, testbed.Echo, nil)
	graph := testbed.Chain("n", 2, 0)
	graph.Nodes[1].Model = "mock/mystery"
	run := e.run(&pb.StartRunRequest{Graph: graph})
	equal(t, "run", outline(run), "failed: n0=succeeded n1=refused")
	contains(t, run.GetLedger().GetRefusals()[0].GetReason(), "mock/mystery", "pricing.yaml", "input:")
	equal(t, "calls", e.mock.Calls(), 1)

	graph.Nodes[1].Model = "mock/gratis"
	free := e.run(&pb.StartRunRequest{Graph: graph, Budget: "0"})
	equal(t, "on no budget", outline(free), "exhausted: n0=refused n1=succeeded")
	e.matchesBill(run, free)
}

func TestCase11EachRetryIsAnAttemptWithItsOwnHold(t *testing.T) {
	never := testbed.NewGate()
	e := newEnv(t, func(r *request) reply {
		if r.Number == 3 {
			return reply{Text: "ok", Output: 1000}
		}
		return reply{Output: 1000, Before: never.Hold}
	}, files{"tiers.yaml": testbed.Flat, "providers.yaml": "providers: {mock: {api: openai-chat, base_url: MOCK_URL, timeout: 400ms}}"})
	run := e.run(&pb.StartRunRequest{Budget: "1", Graph: testbed.Fan("n", 1, 3000)})
	var statuses []string
	for _, charge := range run.GetLedger().GetCharges() {
		statuses = append(statuses, word(charge.GetStatus()))
	}
	equal(t, "charges", strings.Join(statuses, " "), "unconfirmed unconfirmed settled")
	equal(t, "ledger", word(run.GetState())+" "+balance(run), "completed 0.1 0.6 0 0.3")
	equal(t, "the provider's bill", e.mock.Owed().String(), "0.3")

	run = e.run(&pb.StartRunRequest{Budget: "0.5", Graph: testbed.Fan("n", 1, 3000)})
	equal(t, "when the retry does not fit", outline(run)+" "+balance(run), "exhausted: n0=refused 0 0.3 0 0.2")
	equal(t, "calls", e.mock.Calls(), 4)
}

func TestCase12ARestartGivesNoFreshMoney(t *testing.T) {
	e := newEnv(t, atCap, files{"tiers.yaml": testbed.Flat, "budgets.yaml": "principals: {default: {day: 1}}"})
	req := &pb.StartRunRequest{Budget: "0.7", JobKey: "nightly", Graph: testbed.Chain("n", 3, 3000)}
	before := e.run(req)
	equal(t, "run", outline(before), "exhausted: n0=succeeded n1=succeeded n2=refused")
	e.restart()
	for how, after := range map[string]*pb.Run{"id": e.await(before.GetId()), "job key": e.run(req)} {
		equal(t, "by "+how, after.GetId()+outline(after)+balance(after), before.GetId()+outline(before)+"0.6 0 0 0.1")
	}
	fresh := e.run(&pb.StartRunRequest{Budget: "0.7", Graph: testbed.Chain("n", 2, 3000)})
	equal(t, "under the tenant's cap", outline(fresh), "exhausted: n0=succeeded n1=refused")
	e.matchesBill(before, fresh)
}

func TestCase19TheReserveBuysAnAnswer(t *testing.T) {
	e := newEnv(t, func(r *request) reply {
		if simulator.IsPlanning(r) {
			return reply{Text: fmt.Sprintf(`{"add": [{"id": "n%d", "skill": "researcher", "prompt": "more"}]}`, r.Number), Output: 100}
		}
		return reply{Text: "so far: " + r.System[:20], Output: r.Cap}
	}, files{"tiers.yaml": strings.Replace(testbed.Flat, "10000", "1000", 1), "budgets.yaml": "reserve_fraction: 0.10"})
	run := e.run(&pb.StartRunRequest{Budget: "1", Prompt: "never enough"})
	equal(t, "state", fmt.Sprint(word(run.GetState()), run.GetPartial()), "exhaustedtrue")
	equal(t, "reserve", run.GetLedger().GetReserve(), "0.1")
	contains(t, run.GetAnswer(), "You write the final")
	if used := testbed.Used(run); used > money.Unit || used < money.Of("0.85") {
		t.Errorf("used %v of 1", used)
	}
	e.matchesBill(run)
}
