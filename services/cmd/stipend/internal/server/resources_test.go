package server_test

import (
	"context"
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"

	natsserver "github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/stipend-run/stipend/internal/testbed"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/services/cmd/stipend/internal/server"
)

func useSandbox(budget string) *pb.StartRunRequest {
	return &pb.StartRunRequest{Budget: budget, Graph: graphOf(testbed.Tool("t", "sandbox", `{"command": "make"}`))}
}

func newSandbox(t *testing.T) *testbed.Sandbox {
	sandbox := testbed.NewSandbox()
	t.Cleanup(sandbox.Close)
	return sandbox
}

func TestAResourceIsHeldBeforeItsCredentialIsRead(t *testing.T) {
	sandbox, reads := newSandbox(t), new(atomic.Int32)
	e := newEnv(t, testbed.Echo, files{"tools.yaml": sandbox.Tools()}, func(o *server.Options) {
		o.Getenv = func(name string) string {
			if name == "SANDBOX_KEY" {
				reads.Add(1)
			}
			return testbed.Env[name]
		}
	})
	run := e.run(useSandbox("0.059"))
	equal(t, "over its cap", outline(run)+" "+fmt.Sprint(sandbox.Counts())+" "+fmt.Sprint(reads.Load()), "exhausted: t=refused 0 0 0 0")
	run = e.run(useSandbox("0.06"))
	equal(t, "within it", run.GetAnswer()+" "+balance(run)+" "+run.GetLedger().GetCharges()[0].GetHeld(), "ran make 0.00092 0 0 0.05908 0.06")
	equal(t, "requests, created and running", fmt.Sprint(sandbox.Counts()), "3 1 0")
}

func TestAResourceIsSettledFromItsReply(t *testing.T) {
	sandbox := newSandbox(t)
	e := newEnv(t, testbed.Echo, files{"tools.yaml": sandbox.Tools()})
	for bill, want := range map[string]string{
		`{"totalMicros": 185}`:                         "completed 0.000185 0",
		`{"cost": {"totalMicros": 0}}`:                 "completed 0 0",
		`{"cost": {"totalMicros": null}, "usage": {}}`: "completed 0 0.06",
		``: "completed 0 0.06",
		`{"cost": {"totalMicros": -5}, "totalMicros": 185}`: "failed 0 0.06",
		`{"cost": {"totalMicros": "soon"}}`:                 "failed 0 0.06",
		`{"cost": {"totalMicros": true}}`:                   "failed 0 0.06",
		`{"cost": {"totalMicros": 70000}}`:                  "exhausted 0.07 0",
	} {
		sandbox.Bill = bill
		run := e.run(useSandbox("1"))
		equal(t, bill, word(run.GetState())+" "+run.GetLedger().GetSpent()+" "+run.GetLedger().GetUnconfirmed(), want)
	}
}

func TestAResourceIsDeletedWhateverHappens(t *testing.T) {
	for name, c := range map[string]struct {
		step   string
		status int
		then   func(*env, *pb.Run)
		want   string
	}{
		"a failed use":          {"use", 500, nil, "failed sandbox=failed"},
		"a create that errs":    {"create", 502, nil, "failed sandbox=unknown"},
		"a cancel in its use":   {"use", 0, func(e *env, run *pb.Run) { e.cancelRun(run.GetId()) }, "canceled sandbox=canceled"},
		"a stop in its use":     {"use", 0, func(e *env, _ *pb.Run) { e.restart() }, "failed sandbox=unknown"},
		"a stop as it is built": {"create", 0, func(e *env, _ *pb.Run) { e.restart() }, "failed sandbox=unknown"},
	} {
		t.Run(name, func(t *testing.T) {
			sandbox, gate := newSandbox(t), testbed.NewGate()
			sandbox.Before = func(r *http.Request, step string) int {
				if step != c.step {
					return 0
				} else if c.then != nil {
					gate.Hold(r.Context(), -1)
				}
				return c.status
			}
			e := newEnv(t, testbed.Echo, files{"tools.yaml": sandbox.Tools(), "runtime.yaml": "drain: 1ms"})
			run := e.start(useSandbox("0.06")) // which leaves nothing for the deletion
			if c.then != nil {
				e.arrive(gate, 1)
				c.then(e, run)
			}
			run = e.settled(run)
			_, created, running := sandbox.Counts()
			equal(t, "run", fmt.Sprint(word(run.GetState()), " ", toolStates(run), " ", balance(run), " ", created, running), c.want+" 0.00092 0 0 0.05908 1 0")
		})
	}
}

func TestAStopLetsAToolCallEnd(t *testing.T) {
	api := newToolAPI(t)
	e := newEnv(t, testbed.Turns(testbed.Calls("buy", `{"slow": 1}`), reply{Text: "done"}), api.with(nil))
	run := e.start(&pb.StartRunRequest{Graph: graphOf(testbed.Agent("a"))})
	e.arrive(api.gate, 1)
	go func() {
		for _, err := e.Runs.GetRun(e.ctx, &pb.GetRunRequest{RunId: run.GetId()}); err == nil; { // until it has begun to stop
			_, err = e.Runs.GetRun(e.ctx, &pb.GetRunRequest{RunId: run.GetId()})
		}
		api.gate.Open()
	}()
	e.restart()
	run = e.settled(run)
	equal(t, "run", outline(run)+" "+toolStates(run)+" "+api.got(), `completed: a=succeeded buy=succeeded /buy {"slow":1}`)
	equal(t, "model calls", e.mock.Calls(), 2)
}

func TestCase14AToolOutlastsItsExecutor(t *testing.T) {
	broker, err := natsserver.NewServer(&natsserver.Options{DontListen: true, JetStream: true, StoreDir: t.TempDir(), NoSigs: true})
	if err != nil {
		t.Fatal(err)
	}
	broker.Start()
	conn, err := nats.Connect("", nats.InProcessServer(broker))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close(); broker.Shutdown(); broker.WaitForShutdown() })
	api := newToolAPI(t)
	e := newEnv(t, testbed.Echo, api.with(nil), func(o *server.Options) { o.NATS = conn })
	run := e.start(&pb.StartRunRequest{Graph: graphOf(testbed.Tool("once", "buy", `{"slow": 1}`), testbed.Tool("again", "look", `{"q": "slow"}`))})
	e.arrive(api.gate, 2)

	// Another server takes the lanes over while the first is still in its calls, as it would from one that is frozen.
	frozen := e.server
	e.options.DataDir = t.TempDir()
	e.up()
	e.arrive(api.gate, 1)
	api.gate.Open()
	select {
	case err := <-frozen.Failed():
		contains(t, err.Error(), "lane")
	case <-e.ctx.Done():
		t.Fatal(context.Cause(e.ctx))
	}
	frozen.Stop()

	run = e.settled(run)
	equal(t, "run", outline(run)+" "+toolStates(run)+" "+balance(run), "failed: once=failed again=succeeded buy=unknown look=succeeded 0 0.01 0 0.04")
	equal(t, "calls", api.got(), `/buy {"slow":1}; /look {"q":"slow"}; /look {"q":"slow"}`)
	equal(t, "ends", e.story(run.GetId(), "tool_ended"), "tool_ended tool_ended")
}
