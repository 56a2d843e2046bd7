package server_test

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"testing"

	natsserver "github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/tidwall/gjson"

	"github.com/stipend-run/stipend/internal/testbed"
	"github.com/stipend-run/stipend/pkg/auth"
	"github.com/stipend-run/stipend/pkg/client"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/journal"
	"github.com/stipend-run/stipend/pkg/simulator"
	"github.com/stipend-run/stipend/services/bridge"
	"github.com/stipend-run/stipend/services/cmd/stipend/internal/server"
)

// halting is a script that says "one two ", and "three" once the gate opens.
func halting(gate *testbed.Gate) testbed.Script {
	return func(*request) reply {
		return reply{Text: "one two three", Before: func(ctx context.Context, piece int) {
			if piece == 2 {
				gate.Hold(ctx, -1)
			}
		}}
	}
}

// sharedNATS has the server use a NATS that the test can reach too.
func sharedNATS(t *testing.T) func(*server.Options) {
	return func(o *server.Options) {
		embedded, err := journal.Embed(t.TempDir(), slog.New(slog.DiscardHandler))
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(embedded.Close)
		o.NATS = embedded.Conn
	}
}

type anyKey struct{}

func (anyKey) Verify(string) (auth.Identity, error) { return auth.Admin, nil }

// secondBridge shares nothing with the server but NATS.
func (e *env) secondBridge() *env {
	j, err := journal.Open(e.ctx, e.options.NATS, e.options.Log)
	e.must(err)
	b := bridge.New(bridge.Options{Journal: j, NATS: e.options.NATS, Config: &e.server.Config, Log: e.options.Log, Keys: anyKey{}, Runs: client.New(e.URL, "").Runs})
	mux := http.NewServeMux()
	b.Mount(mux)
	served := httptest.NewServer(mux)
	e.t.Cleanup(func() {
		b.Close()
		served.Close()
	})
	return &env{Client: client.New(served.URL, testbed.AdminKey), t: e.t, ctx: e.ctx}
}

func TestFeedShowsAPlannedRunAndItsLedger(t *testing.T) {
	e := newEnv(t, simulator.Default, nil)
	f := e.newFeed()
	f.messages = []*message{{"1", "user", "Hello"}, {"2", "assistant", "a finding"}, {"3", "assistant", "Hi"}, {"4", "user", "Which database?"}}
	last := f.post("first", `"forwardedProps": {"budget": 0.50, "principal": "acme/ana", "theme": "dark"}`).end()
	run := e.get(f.runID())
	equal(t, "prompt", run.GetPrompt(), "Which database?\n\nThe conversation before this request:\nUser: Hello\nAssistant: Hi")
	equal(t, "payer", run.GetPrincipal()+" "+run.GetLedger().GetBudget(), "acme/ana/_ 0.5")
	equal(t, "ids", f.events[0].Get("[threadId,runId]").Raw+last.Get("[threadId,runId,outcome.type]").Raw, `["thread","first"]["thread","first","success"]`)
	equal(t, "result", last.Get("result.answer").Str, run.GetAnswer())
	equal(t, "last message", f.messages[len(f.messages)-1].Content, any(run.GetAnswer()))
	equal(t, "messages: the client's, and one for each node", len(f.messages), 4+len(run.GetNodes()))
	equal(t, "balance", f.balance(), balance(run))
	for _, node := range run.GetNodes() {
		equal(t, node.GetId(), f.at("nodes."+node.GetId()+".[state,tier,decision,cost]"),
			fmt.Sprintf("[%q,%q,%q,%q]", word(node.GetState()), node.GetTier(), word(node.GetDecision()), node.GetCost()))
	}

	// Field case 21: usage is stated once, and adds up to the provider's bill.
	var stated, billed int64
	for _, tokens := range last.Get("usage.#.totalTokens").Array() {
		stated += tokens.Int()
	}
	for _, entry := range e.mock.Bill() {
		billed += int64(entry.Input + entry.Output)
	}
	equal(t, "tokens", stated, billed)
	e.matchesBill(run)

	f.messages = append(f.messages, &message{"5", "user", "Why?"})
	if f.post("first", `"tools": []`).end(); f.runID() == run.GetId() {
		t.Error("another question under the same ids got the old run")
	}
}

func TestFieldCase22ReconnectInMidMessage(t *testing.T) {
	gate := testbed.NewGate()
	e := newEnv(t, halting(gate), nil, sharedNATS(t))
	const props = `"forwardedProps": {"graph": {"nodes": [{"id": "a", "input": {"prompt": "a"}}, {"id": "b", "input": {"prompt": "b"}}]}}`
	poster := e.newFeed().post("only", props).saying("one two |one two ")
	id := poster.runID()
	watcher := e.feed(id).saying("one two |one two ")
	e.must(poster.response.Body.Close())
	e.must(watcher.response.Body.Close())

	// Both keep the messages that they had. The other bridge has seen none of the text.
	watcher.watch(e.secondBridge(), id).until(func() bool { return len(watcher.all("TEXT_MESSAGE_START")) == 2 }).saying("one two |one two ")
	equal(t, "run", poster.post("only", props).runID(), id)
	gate.Open()
	for _, f := range []*feed{poster, watcher, e.feed(id)} {
		equal(t, "outcome", f.end().Get("outcome.type").Str, "success")
		equal(t, "text", f.said(), "one two three|one two three")
	}
	equal(t, "calls", e.mock.Calls(), 2)
	e.matchesBill(e.await(id))
}

func TestFeedWithdrawsTheTextOfAFailedAttempt(t *testing.T) {
	gate := testbed.NewGate()
	e := newEnv(t, func(r *request) reply {
		if r.Number > 1 {
			return reply{Text: "a second try"}
		}
		return reply{Text: "one two three", Before: func(ctx context.Context, piece int) {
			if piece == 2 {
				gate.Hold(ctx, -1)
				panic(http.ErrAbortHandler)
			}
		}}
	}, nil)
	id := e.start(&pb.StartRunRequest{Graph: graphOf(testbed.Node("a"))}).GetId()
	f := e.feed(id).saying("one two ")
	gate.Open()
	f.end()
	run := e.await(id)
	equal(t, "text", f.said(), run.GetAnswer())
	equal(t, "answer", run.GetAnswer(), "a second try")
	equal(t, "balance", f.balance(), balance(run))
	if f.at("budget.unconfirmed") == "0" {
		t.Error("the cut attempt is not shown as unconfirmed")
	}

	_, err := e.Accounts.CorrectCharge(e.ctx, &pb.CorrectChargeRequest{ChargeId: id + ".1", Cost: "0.0001", Reason: "the invoice"})
	e.must(err)
	f.watch(e, id).end()
	run = e.get(id)
	equal(t, "after a correction", f.balance()+" "+f.at("nodes.a.cost"), balance(run)+" "+run.GetNodes()[0].GetCost())
}

func TestFeedEndings(t *testing.T) {
	gate := testbed.NewGate()
	e := newEnv(t, halting(gate), nil)
	refusal := e.feed(e.run(&pb.StartRunRequest{Graph: graphOf(testbed.Node("a")), Budget: "0"}).GetId())
	equal(t, "refused", refusal.end().Get("[type,code]").Raw, `["RUN_ERROR","exhausted"]`)
	equal(t, "refusal", refusal.all("CUSTOM")[0].Get("value.[nodeId,cause]").Raw, `["a","budget"]`)
	equal(t, "node", refusal.at("nodes.a.state"), "refused")

	id := e.start(&pb.StartRunRequest{Graph: testbed.Chain("n", 2, 0)}).GetId()
	canceled := e.feed(id).saying("one two ")
	_, err := e.Runs.CancelRun(e.ctx, &pb.CancelRunRequest{RunId: id})
	e.must(err)
	gate.Open()
	equal(t, "canceled", canceled.end().Get("outcome.type").Str, "cancelled")
	equal(t, "balance", canceled.balance(), balance(e.await(id)))
}

func TestFeedOfAnotherProgramsCalls(t *testing.T) {
	e := newEnv(t, testbed.Echo, nil)
	call := func(headers ...string) string {
		response := e.fetch(http.MethodPost, "/v1/chat/completions", testbed.AdminKey,
			`{"model": "pebble", "messages": [{"role": "user", "content": "hi"}]}`, headers...)
		return response.header.Get("Stipend-Run-Id")
	}
	single := call()
	f := e.feed(single)
	equal(t, "outcome", f.end().Get("outcome.type").Str, "success")
	equal(t, "balance", f.balance(), balance(e.get(single)))

	job := call("Stipend-Job-Key", "job")
	f = e.feed(job)
	call("Stipend-Job-Key", "job")
	f.until(func() bool { return f.balance() == balance(e.get(job)) })
	equal(t, "text, which is never kept", f.said(), "")
}

func TestFeedSurvivesAReaderThatTakesNothing(t *testing.T) {
	e := newEnv(t, func(*request) reply { return reply{Text: strings.Repeat("é", 300<<10), Output: 1} }, nil)
	id := e.start(&pb.StartRunRequest{Graph: testbed.Fan("n", 16, 0), Budget: "1"}).GetId()
	e.feed(id) // far more than a socket holds
	f := e.feed(id)
	f.end()
	equal(t, "text", len(f.said()), 16*(600<<10)+15)
}

// documentedNATS starts a NATS with the users of the manual, and returns a way to connect as one.
func documentedNATS(t *testing.T) func(user string) *nats.Conn {
	must := func(err error) {
		if t.Helper(); err != nil {
			t.Fatal(err)
		}
	}
	manual, err := os.ReadFile("../../../../../docs/agui.md")
	must(err)
	conf := regexp.MustCompile("(?s)```conf(.*?)```").FindSubmatch(manual)[1]
	options := &natsserver.Options{DontListen: true, NoSigs: true, JetStream: true, StoreDir: t.TempDir()}
	must(options.ProcessConfigString(regexp.MustCompile(`\$\w+`).ReplaceAllString(string(conf), "secret")))
	started, err := natsserver.NewServer(options)
	must(err)
	started.Start()
	t.Cleanup(func() {
		started.Shutdown()
		started.WaitForShutdown()
	})
	return func(user string) *nats.Conn {
		conn, err := nats.Connect("", nats.InProcessServer(started), nats.UserInfo(user, "secret"), nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}))
		must(err)
		t.Cleanup(conn.Close)
		return conn
	}
}

func TestFeedOnNATS(t *testing.T) {
	connect := documentedNATS(t)
	e := newEnv(t, testbed.Echo, nil, func(o *server.Options) { o.NATS = connect("stipend") })
	watcher, published := connect("acme-watcher"), make(chan *nats.Msg, 1000)
	for _, subject := range []string{"agui.acme.>", "agui.default.>", "preview.>", "journal.>"} { // it is allowed only the first
		_, err := watcher.ChanSubscribe(subject, published)
		e.must(err)
	}
	e.must(watcher.Flush())
	e.run(&pb.StartRunRequest{Graph: graphOf(testbed.Node("other"))})
	id := e.start(&pb.StartRunRequest{Graph: testbed.Chain("n", 2, 0), Principal: "acme/ana"}).GetId()
	f := &feed{e: e, open: map[string]bool{}}
	for len(f.events) == 0 || f.active {
		select {
		case msg := <-published:
			f.apply(gjson.ParseBytes(msg.Data))
			equal(t, "place", msg.Subject+" "+msg.Header.Get("Stipend-Sequence"), fmt.Sprint("agui.acme.", id, " ", len(f.events)))
		case <-e.ctx.Done():
			t.Fatalf("the feed stopped after %v", f.events)
		}
	}
	equal(t, "text", f.said(), "re: n0|re: n1")
	equal(t, "balance", f.balance(), balance(e.await(id)))
}

func TestFeedRefusals(t *testing.T) {
	e := newEnv(t, testbed.Echo, nil)
	path := "/agui/runs/" + e.run(&pb.StartRunRequest{Graph: graphOf(testbed.Node("a")), Principal: "acme/ana"}).GetId()
	contains(t, e.fetched("GET", path, "", ""), "401", "no key")
	contains(t, e.fetched("GET", path, e.key("other"), ""), "404", "no run has the id")
	contains(t, e.fetched("GET", path, e.key("acme/bob"), ""), "404")
	contains(t, e.fetched("GET", path, e.key("acme", pb.Right_RIGHT_RUN), ""), "403", "read right")
	contains(t, e.fetched("GET", path, e.key("acme", pb.Right_RIGHT_READ), ""), "200", "RUN_FINISHED")

	const start = `{"threadId": "t", "runId": "r", "messages": [{"id": "1", "role": "user", "content": "hi"}], `
	contains(t, e.fetched("POST", "/agui", e.key("acme", pb.Right_RIGHT_RUN), start+`"tools": []}`), "403", "read right")
	contains(t, e.fetched("POST", "/agui", testbed.AdminKey, start+`"forwardedProps": {"budget": "1"}}`, "Stipend-Budget", "2"), "400", "give one")
	for body, want := range map[string]string{
		`[`:               "not a RunAgentInput",
		`{"threadId": 1}`: "cannot be a JSON number",
		`{"threadId": "t", "runId": "r", "messages": [{"role": "User"}]}`: "has the role",
		`{"messages": []}`:                "give a threadId",
		`{"threadId": "t", "runId": "r"}`: "give a user message",
		`{"threadId": "t", "runId": "r", "messages": [{"role": "user", "content": [{"type": "image"}]}]}`:      "only text",
		start + `"forwardedProps": {"budgte": "1"}}`:                                                           "did you mean",
		start + `"forwardedProps": {"budget": "lots"}}`:                                                        "budget",
		start + `"forwardedProps": {"limits": {"maxHop": 1}}}`:                                                 "maxHop",
		start + `"resume": [{"interruptId": "x", "status": "resolved"}]}`:                                      "not an interrupt",
		start + `"resume": [{"interruptId": "r~1~r.a1", "status": "resolved"}]}`:                               "approved",
		start + `"resume": [{"interruptId": "r~1~top-up@1", "status": "resolved", "payload": {"budget": 1}}]}`: "new total",
	} {
		contains(t, e.fetched("POST", "/agui", testbed.AdminKey, body), "400", want)
	}
	equal(t, "calls", e.mock.Calls(), 1)
}

func TestCORSIsOffUntilConfigured(t *testing.T) {
	e := newEnv(t, testbed.Echo, files{"runtime.yaml": "cors: {origins: ['HTTPS://App.example.com:443/']}\n"})
	allowed := func(origin string) string {
		return e.fetch(http.MethodOptions, "/agui", "", "", "Origin", origin,
			"Access-Control-Request-Method", "POST", "Access-Control-Request-Headers", "authorization,content-type").header.Get("Access-Control-Allow-Origin")
	}
	equal(t, "configured", allowed("https://app.example.com"), "https://app.example.com")
	equal(t, "other", allowed("https://other.example.com"), "")

	e.must(files{"runtime.yaml": "cors: {origins: [app.example.com/page]}\n"}.Write(e.options.ConfigDir))
	contains(t, fmt.Sprint(e.server.Reload()), "cors.origins", "no path")
	e.must(files{"runtime.yaml": ""}.Write(e.options.ConfigDir))
	e.must(e.server.Reload())
	equal(t, "by default", allowed("https://app.example.com"), "")
}
