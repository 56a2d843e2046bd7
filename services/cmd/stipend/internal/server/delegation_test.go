package server_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"iter"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"connectrpc.com/connect/v2"
	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2asrv"

	"github.com/stipend-run/stipend/internal/testbed"
	"github.com/stipend-run/stipend/pkg/a2awire"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/money"
)

// outsider is an agent on the SDK's own server. A task that is a JSON object is billed with it, "hang" never ends, and "ask" asks a question.
type outsider struct {
	*httptest.Server
	tasks, cancels atomic.Int32
	grant          atomic.Value
}

func newOutsider(t *testing.T) *outsider {
	o, mux := new(outsider), http.NewServeMux()
	o.Server = httptest.NewServer(mux)
	t.Cleanup(func() { o.CloseClientConnections(); o.Close() })
	for path, target := range map[string]string{a2asrv.WellKnownAgentCardPath: o.URL, "/astray": strings.Replace(o.URL, "127.0.0.1", "localhost", 1)} {
		mux.Handle(path, a2asrv.NewStaticAgentCardHandler(&a2a.AgentCard{
			SupportedInterfaces: []*a2a.AgentInterface{a2a.NewAgentInterface(target+"/rpc", a2a.TransportProtocolJSONRPC)},
		}))
	}
	mux.Handle("/rpc", a2asrv.NewJSONRPCHandler(a2asrv.NewHandler(o, a2asrv.WithLogger(slog.New(slog.DiscardHandler)))))
	return o
}

func (o *outsider) Execute(ctx context.Context, c *a2asrv.ExecutorContext) iter.Seq2[a2a.Event, error] {
	return func(yield func(a2a.Event, error) bool) {
		o.tasks.Add(1)
		o.grant.Store(at(c.Message.Metadata[a2awire.Budget], "@this"))
		yield(a2a.NewSubmittedTask(c, c.Message), nil)
		switch text := c.Message.Parts[0].Text(); text {
		case "hang":
			<-ctx.Done()
		case "ask":
			yield(a2a.NewStatusUpdateEvent(c, a2a.TaskStateInputRequired, a2a.NewMessage(a2a.MessageRoleAgent, a2a.NewTextPart("Which one?"))), nil)
		default:
			yield(a2a.NewArtifactEvent(c, a2a.NewTextPart("done")), nil)
			end := a2a.NewStatusUpdateEvent(c, a2a.TaskStateCompleted, nil)
			if bill := map[string]any{}; json.Unmarshal([]byte(text), &bill) == nil {
				end.SetMeta(a2awire.Budget, bill)
			}
			yield(end, nil)
		}
	}
}

func (o *outsider) Cancel(_ context.Context, c *a2asrv.ExecutorContext) iter.Seq2[a2a.Event, error] {
	o.cancels.Add(1)
	return func(yield func(a2a.Event, error) bool) {
		yield(a2a.NewStatusUpdateEvent(c, a2a.TaskStateCanceled, nil), nil)
	}
}

func peerYAML(url, more string) files {
	return files{"tools.yaml": fmt.Sprintf("peers:\n  far: {description: Far., price: 0.50, url: %s, %s}\n", url, more)}
}

func delegating(prompt, grant string) *pb.StartRunRequest {
	return &pb.StartRunRequest{Budget: "1", Graph: graphOf(&pb.NodeSpec{Id: "d", Skill: "delegate", Tool: "far", Input: &pb.NodeInput{Prompt: prompt, Budget: grant}})}
}

// trust makes another server this one's peer, with a key of its own there and that server's keys pinned.
func (e *env) trust(other *env, more string) {
	e.t.Helper()
	request, _ := http.NewRequestWithContext(e.ctx, http.MethodGet, other.URL+"/.well-known/jwks.json", nil)
	response, err := http.DefaultClient.Do(request)
	e.must(err)
	defer response.Body.Close()
	keys, _ := io.ReadAll(response.Body)
	config := peerYAML(other.URL, fmt.Sprintf("jwks: far.jwks, headers: {Authorization: Bearer %s}, %s", other.key("partner", pb.Right_RIGHT_RUN, pb.Right_RIGHT_READ), more))
	config["far.jwks"] = "\ufeff" + string(keys) + "\r\n"
	e.reconfigure(config)
}

func (e *env) reconfigure(config files) {
	e.t.Helper()
	e.must(config.Write(e.options.ConfigDir))
	e.must(e.server.Reload())
}

// partnerRun is the one run that a peer has started here, once it has ended or waits.
func (e *env) partnerRun() *pb.Run {
	e.t.Helper()
	listed, err := e.Runs.ListRuns(e.ctx, &pb.ListRunsRequest{Principal: "partner"})
	if e.must(err); len(listed.GetRuns()) != 1 {
		e.t.Fatalf("the partner has %d runs", len(listed.GetRuns()))
	}
	return e.await(listed.GetRuns()[0].GetId())
}

func (e *env) awaitRemoteTask(run *pb.Run) {
	e.t.Helper()
	e.watch(run.GetId(), func(event *pb.Event) bool { return event.GetResourceCreated() != nil })
}

func TestFieldCase23ABillSettlesAGrantAndSilenceDoesNot(t *testing.T) {
	o := newOutsider(t)
	e := newEnv(t, testbed.Echo, peerYAML(o.URL, ""))
	for task, want := range map[string]string{
		`{"spent": "0.20", "currency": "USD"}`: "completed 0.2 0 0 0.8",
		"silent":                               "completed 0 0.5 0 0.5",
		`{"spent": 0, "currency": "usd"}`:      "completed 0 0 0 1",
		`{"spent": "0.20", "currency": "EUR"}`: "completed 0 0.5 0 0.5",
		`{"spent": "-1", "currency": "USD"}`:   "completed 0 0.5 0 0.5",
		`{"currency": "USD"}`:                  "completed 0 0.5 0 0.5",
		`{"spent": "0.70", "currency": "USD"}`: "exhausted 0.7 0 0 0.3",

		`{"spent": "0.1", "unconfirmed": "0.1", "currency": "USD"}`: "completed 0 0.5 0 0.5",
	} {
		run := e.run(delegating(task, ""))
		equal(t, task, word(run.GetState())+" "+balance(run)+" "+run.GetAnswer(), want+" done")
		equal(t, "the grant", o.grant.Load(), any(`{"ceiling":"0.5","currency":"USD"}`))
	}
	equal(t, "a lower grant", balance(e.run(delegating("silent", "$0.10"))), "0 0.1 0 0.9")
	equal(t, "a higher one", balance(e.run(delegating("silent", "0.9"))), "0 0.5 0 0.5")

	tasks, poor := o.tasks.Load(), delegating("silent", "")
	poor.Budget = "0.49"
	equal(t, "a grant that does not fit", outline(e.run(poor)), "exhausted: d=refused")
	equal(t, "tasks", o.tasks.Load(), tasks)
	_, err := e.Runs.StartRun(e.ctx, delegating("silent", "0"))
	refused(t, err, connect.CodeInvalidArgument, "above zero")
}

func TestADelegationThatCannotEndIsCanceled(t *testing.T) {
	o := newOutsider(t)
	e := newEnv(t, testbed.Echo, peerYAML(o.URL, ""))
	contains(t, e.run(delegating("ask", "")).GetNodes()[0].GetError(), "needs input", "Which one?")
	e.reconfigure(peerYAML(o.URL, "timeout: 500ms"))
	run := e.run(delegating("hang", ""))
	contains(t, run.GetNodes()[0].GetError(), "timeout of 500ms")
	equal(t, "ledger", balance(run), "0 0.5 0 0.5")
	equal(t, "cancels", o.cancels.Load(), 2)
}

func TestAnAgentThatIsNotAcceptedCostsNothing(t *testing.T) {
	o := newOutsider(t)
	e := newEnv(t, testbed.Echo, nil)
	far := anotherEnv(t, testbed.Echo, nil)
	e.trust(e, "") // which pins keys that are not far's
	for cause, config := range map[string]files{
		"not signed":            peerYAML(o.URL, "jwks: far.jwks"),
		"no trusted key":        peerYAML(far.URL, "jwks: far.jwks"),
		"origin that the card":  peerYAML(o.URL+"/astray", ""),
		"404":                   peerYAML(o.URL+"/none", ""),
		"HTTP 401":              peerYAML(far.URL, "jwks: "+far.URL+"/.well-known/jwks.json"),
		"NO_SUCH is not set":    peerYAML(far.URL, `headers: {Authorization: "${NO_SUCH}"}`),
		"not the id of a skill": peerYAML(far.URL, "skill: none, headers: {Authorization: Bearer "+testbed.AdminKey+"}"),
	} {
		e.reconfigure(config)
		run := e.run(delegating("Hi.", ""))
		contains(t, run.GetNodes()[0].GetError(), cause)
		equal(t, cause, balance(run), "0 0 0 1")
	}
	equal(t, "work", len(far.mock.Bill())+int(o.tasks.Load()), 0)
}

// An agent of the first server asks the second, whose agent asks the first again.
func TestTwoServersDelegateToEachOtherAndAgree(t *testing.T) {
	script := func(arguments string) testbed.Script {
		return func(r *request) reply {
			if r.Body.Get("tools").Exists() && testbed.Turn(r) == 0 {
				return testbed.Calls("far", arguments)
			}
			return reply{Text: "ok"}
		}
	}
	a := newEnv(t, script(`{"task": "Over to you."}`), files{"agents.yaml": "agents: {leaf: {description: Answers.}}"})
	b := anotherEnv(t, script(`{"task": "And back.", "budget": 0.1}`), nil)
	a.trust(b, "skill: relay")
	b.trust(a, "skill: leaf")
	b.reconfigure(files{"agents.yaml": "agents: {relay: {description: Relays., tools: [far]}}"})

	top := a.run(&pb.StartRunRequest{Budget: "1", Graph: graphOf(testbed.Agent("boss", "far"))})
	middle, leaf := b.partnerRun(), a.partnerRun()
	equal(t, "states", outline(top)+" "+outline(middle)+" "+outline(leaf), "completed: boss=succeeded completed: relay=succeeded completed: leaf=succeeded")
	equal(t, "ceilings", middle.GetLedger().GetBudget()+" "+leaf.GetLedger().GetBudget(), "0.5 0.1")
	for payer, payee := range map[*pb.Run]*pb.Run{top: middle, middle: leaf} {
		charge := payer.GetLedger().GetCharges()[1]
		equal(t, "the charge for a task", charge.GetTool()+" "+charge.GetCost(), "far "+payee.GetLedger().GetSpent())
	}
	equal(t, "both providers' bills", money.Of(top.GetLedger().GetSpent()), a.mock.Owed()+b.mock.Owed())

	short := a.run(delegating("Hi.", "0.000001"))
	equal(t, "a peer that runs out", outline(short)+" "+balance(short), "exhausted: d=failed 0 0 0 1")
}

func TestADelegationOutlastsRestartsOfBothServers(t *testing.T) {
	a, api := newEnv(t, testbed.Echo, nil), newToolAPI(t)
	b := anotherEnv(t, a2aScript, api.with(files{"agents.yaml": a2aAgents}))
	b.options.Listen = strings.TrimPrefix(b.URL, "http://")
	a.trust(b, "skill: poster")
	run := a.start(delegating("Post.", ""))
	a.awaitRemoteTask(run)
	waiting := b.partnerRun()
	b.server.Stop()
	a.restart()
	b.up()
	b.resolve(waiting.GetApprovals()[0], true, "")
	run = a.await(run.GetId())
	equal(t, "run", outline(run)+" "+run.GetLedger().GetUnconfirmed(), "completed: d=succeeded 0")
	equal(t, "spent", money.Of(run.GetLedger().GetSpent()), b.mock.Owed())
	b.matchesBill(b.partnerRun())
}

func TestACancelIsPassedOnAndBilled(t *testing.T) {
	for _, restart := range []bool{false, true} {
		t.Run(fmt.Sprint("restart ", restart), func(t *testing.T) {
			a := newEnv(t, testbed.Echo, nil)
			b := anotherEnv(t, a2aScript, newToolAPI(t).with(files{"agents.yaml": a2aAgents}))
			a.trust(b, "skill: poster")
			run := a.start(delegating("Post.", ""))
			a.awaitRemoteTask(run)
			if b.partnerRun(); restart {
				a.restart()
			}
			run = a.cancelRun(run.GetId())
			equal(t, "states", outline(run)+" "+outline(b.partnerRun()), "canceled: d=canceled canceled: poster=canceled")
			equal(t, "ledger", run.GetLedger().GetSpent()+" "+run.GetLedger().GetUnconfirmed(), b.mock.Owed().String()+" 0")
		})
	}
}

// The reply that names the task is lost: its connection is cut, or the server stops while it waits.
func TestAMessageThatIsSentAgainIsBoughtOnce(t *testing.T) {
	for _, restart := range []bool{false, true} {
		t.Run(fmt.Sprint("restart ", restart), func(t *testing.T) {
			a, b := newEnv(t, testbed.Echo, nil), anotherEnv(t, testbed.Echo, nil)
			target, _ := url.Parse(b.URL)
			var dropped atomic.Bool
			gate, forward := testbed.NewGate(), httputil.NewSingleHostReverseProxy(target)
			proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if r.Method == http.MethodGet || dropped.Swap(true) {
					forward.ServeHTTP(w, r)
					return
				}
				if forward.ServeHTTP(httptest.NewRecorder(), r); restart {
					gate.Hold(r.Context(), -1)
				}
				panic(http.ErrAbortHandler)
			}))
			t.Cleanup(proxy.Close)
			a.reconfigure(peerYAML(proxy.URL, "headers: {Authorization: Bearer "+b.key("partner", pb.Right_RIGHT_RUN, pb.Right_RIGHT_READ)+"}"))
			run := a.start(delegating("Think.", ""))
			if restart {
				a.arrive(gate, 1)
				a.restart()
			}
			run = a.await(run.GetId())
			equal(t, "run", outline(run)+" "+run.GetLedger().GetSpent(), "completed: d=succeeded "+b.mock.Owed().String())
			b.matchesBill(b.partnerRun())
		})
	}
}
