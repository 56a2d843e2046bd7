package server_test

import (
	"context"
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"connectrpc.com/connect/v2"

	"github.com/stipend-run/stipend/internal/testbed"
	"github.com/stipend-run/stipend/pkg/client"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/money"
	"github.com/stipend-run/stipend/pkg/simulator"
	"github.com/stipend-run/stipend/services/cmd/stipend/internal/server"
)

type (
	files   = testbed.Files
	request = simulator.Request
	reply   = simulator.Reply
)

// env is a whole server in this process, on embedded NATS, before a mock provider.
type env struct {
	*client.Client
	t       *testing.T
	ctx     context.Context //nolint:containedctx // a test's deadline
	mock    *testbed.Mock
	options server.Options
	server  *server.Server
}

// newEnv starts a server, and runs the test in parallel with others.
func newEnv(t *testing.T, script testbed.Script, replaced files, change ...func(*server.Options)) *env {
	t.Helper()
	t.Parallel()
	return anotherEnv(t, script, replaced, change...)
}

// anotherEnv starts one more server for a test.
func anotherEnv(t *testing.T, script testbed.Script, replaced files, change ...func(*server.Options)) *env {
	t.Helper()
	home := t.TempDir()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	e := &env{t: t, ctx: ctx, mock: testbed.NewMock(script), options: server.Options{
		ConfigDir: filepath.Join(home, "config"), DataDir: filepath.Join(home, "data"), Listen: "127.0.0.1:0",
		Getenv: func(name string) string { return testbed.Env[name] },
		Log:    slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn})),
	}}
	for _, fn := range change {
		fn(&e.options)
	}
	e.must(e.mock.Config(e.options.ConfigDir, replaced))
	t.Cleanup(func() {
		cancel()
		e.mock.Close()
		if e.server != nil {
			e.server.Stop()
		}
	})
	e.up()
	return e
}

func (e *env) up() {
	e.t.Helper()
	var err error
	e.server, err = server.Start(e.ctx, e.options)
	e.must(err)
	e.Client = client.New(e.server.URL, testbed.AdminKey)
}

func (e *env) restart() {
	e.t.Helper()
	e.server.Stop()
	e.up()
}

func (e *env) must(err error) {
	e.t.Helper()
	if err != nil {
		e.t.Fatal(err)
	}
}

// start returns once a run is durable, or with its Wait set, once it has ended.
func (e *env) start(req *pb.StartRunRequest) *pb.Run {
	e.t.Helper()
	started, err := e.Runs.StartRun(e.ctx, req)
	e.must(err)
	return started.GetRun()
}

// run takes a run to its end, and audits its ledger.
func (e *env) run(req *pb.StartRunRequest) *pb.Run {
	e.t.Helper()
	req.Wait = true
	run := e.start(req)
	e.must(testbed.Audit(run))
	return run
}

func (e *env) get(id string) *pb.Run {
	e.t.Helper()
	got, err := e.Runs.GetRun(e.ctx, &pb.GetRunRequest{RunId: id})
	e.must(err)
	return got.GetRun()
}

// await waits for a run to end, and audits its ledger.
func (e *env) await(id string) *pb.Run {
	e.t.Helper()
	got, err := e.Runs.GetRun(e.ctx, &pb.GetRunRequest{RunId: id, Wait: true})
	e.must(err)
	e.must(testbed.Audit(got.GetRun()))
	return got.GetRun()
}

// watch follows a run's events until one satisfies until.
func (e *env) watch(id string, until func(*pb.Event) bool) {
	e.t.Helper()
	stream, err := e.Runs.WatchRun(e.ctx, &pb.WatchRunRequest{RunId: id})
	e.must(err)
	defer stream.Close()
	for {
		response, err := stream.Receive()
		e.must(err)
		if slices.ContainsFunc(response.GetEvents(), until) {
			return
		}
	}
}

// awaitWaiting returns once so many of a run's calls have had to wait.
func (e *env) awaitWaiting(id string, calls int) {
	e.t.Helper()
	e.watch(id, func(event *pb.Event) bool {
		if event.GetDeclined().GetDecision() == pb.Decision_DECISION_WAIT {
			calls--
		}
		return calls == 0
	})
}

func (e *env) events(id string) []*pb.Event {
	e.t.Helper()
	listed, err := e.Runs.ListEvents(e.ctx, &pb.ListEventsRequest{RunId: id})
	e.must(err)
	return listed.GetEvents()
}

// arrive waits for calls to reach a gate.
func (e *env) arrive(gate *testbed.Gate, calls int) {
	e.t.Helper()
	for range calls {
		select {
		case <-gate.Arrived:
		case <-e.ctx.Done():
			e.t.Fatal("a call did not reach the provider")
		}
	}
}

// key creates a key, and returns its secret.
func (e *env) key(principal string, rights ...pb.Right) string {
	e.t.Helper()
	created, err := e.Keys.CreateKey(e.ctx, &pb.CreateKeyRequest{Principal: principal, Rights: rights})
	e.must(err)
	return created.GetSecret()
}

// as returns a client with a new key.
func (e *env) as(principal string, rights ...pb.Right) *client.Client {
	e.t.Helper()
	return client.New(e.URL, e.key(principal, rights...))
}

// matchesBill compares what the runs have spent with the mock's own bill.
func (e *env) matchesBill(runs ...*pb.Run) {
	e.t.Helper()
	var spent money.Amount
	charges := 0
	for _, run := range runs {
		spent += money.Of(run.GetLedger().GetSpent())
		charges += len(run.GetLedger().GetCharges())
	}
	if owed, billed := e.mock.Owed(), len(e.mock.Bill()); spent != owed || charges != billed {
		e.t.Errorf("the ledger has %v in %d charges, and the provider billed %v in %d", spent, charges, owed, billed)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is not in %q", part, text)
		}
	}
}

func refused(t *testing.T, err error, code connect.Code, parts ...string) {
	t.Helper()
	if err == nil || connect.CodeOf(err) != code {
		t.Fatalf("got %v, want %v", err, code)
	}
	contains(t, err.Error(), parts...)
}

func word(value fmt.Stringer) string {
	name := value.String()
	return strings.ToLower(name[strings.LastIndexByte(name, '_')+1:])
}

// outline is a run on one line: its state, and each node's.
func outline(run *pb.Run) string {
	text := word(run.GetState()) + ":"
	for _, node := range run.GetNodes() {
		text += " " + node.GetId() + "=" + word(node.GetState())
	}
	return text
}

// balance is spent, unconfirmed, held and remaining.
func balance(run *pb.Run) string {
	book := run.GetLedger()
	return strings.Join([]string{book.GetSpent(), book.GetUnconfirmed(), book.GetHeld(), book.GetRemaining()}, " ")
}

// decisions lists each charge's tier and decision.
func decisions(run *pb.Run) string {
	var parts []string
	for _, charge := range run.GetLedger().GetCharges() {
		parts = append(parts, charge.GetTier()+"/"+word(charge.GetDecision()))
	}
	return strings.Join(parts, " ")
}

func count(run *pb.Run, state pb.NodeState) (n int) {
	for _, node := range run.GetNodes() {
		if node.GetState() == state {
			n++
		}
	}
	return n
}

func graphOf(nodes ...*pb.NodeSpec) *pb.Graph { return &pb.Graph{Nodes: nodes} }

// atCap is a script whose every call uses its whole output cap.
func atCap(r *request) reply { return reply{Text: "ok", Output: r.Cap} }
