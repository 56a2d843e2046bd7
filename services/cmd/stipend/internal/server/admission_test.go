package server_test

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/stipend-run/stipend/internal/testbed"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
)

func onTier(tier string, graph *pb.Graph) *pb.Graph {
	for _, node := range graph.GetNodes() {
		node.Tier = tier
	}
	return graph
}

func TestAdmissionOrder(t *testing.T) {
	explore := graphOf(&pb.NodeSpec{Id: "look", Kind: "explore", Input: &pb.NodeInput{Prompt: "look"}}, testbed.Node("act", "look"))
	// A call holds about 0.0062 on the cheap tier and 0.0565 on the dear one, and costs 0.0051 and 0.0512.
	for name, c := range map[string]struct {
		request            *pb.StartRunRequest
		outline, decisions string
	}{
		"proceed":   {&pb.StartRunRequest{Budget: "1", Graph: onTier(testbed.Dear, testbed.Fan("n", 1, 0))}, "completed: n0=succeeded", "boulder/proceed"},
		"downgrade": {&pb.StartRunRequest{Budget: "0.02", Graph: onTier(testbed.Dear, testbed.Fan("n", 1, 0))}, "completed: n0=succeeded", "pebble/downgrade"},
		"refuse":    {&pb.StartRunRequest{Budget: "0.005", Graph: testbed.Fan("n", 1, 0)}, "exhausted: n0=refused", ""},
		"branch": {
			&pb.StartRunRequest{Budget: "0.012", Graph: testbed.Chain("n", 2, 0)}, "completed: n0=succeeded n1=succeeded", "pebble/branch pebble/proceed",
		},
		"pressure": {
			&pb.StartRunRequest{Budget: "0.2", Graph: onTier(testbed.Dear, testbed.Chain("n", 3, 0))},
			"completed: n0=succeeded n1=succeeded n2=succeeded", "boulder/proceed boulder/proceed pebble/downgrade",
		},
		"skip": {&pb.StartRunRequest{Budget: "0.01", Graph: explore}, "completed: look=skipped act=succeeded", "pebble/proceed"},
		"hops": {
			&pb.StartRunRequest{Graph: testbed.Chain("n", 2, 0), Limits: &pb.Limits{MaxHops: 1}}, "exhausted: n0=succeeded n1=refused", "pebble/proceed",
		},
		"tokens": {
			&pb.StartRunRequest{Graph: testbed.Chain("n", 2, 0), Limits: &pb.Limits{MaxTokens: 2000}}, "exhausted: n0=succeeded n1=refused", "pebble/proceed",
		},
		"time": {&pb.StartRunRequest{Graph: testbed.Fan("n", 1, 0), Limits: &pb.Limits{MaxDuration: durationpb.New(1)}}, "exhausted: n0=refused", ""},
	} {
		t.Run(name, func(t *testing.T) {
			e := newEnv(t, atCap, nil)
			run := e.run(c.request)
			equal(t, "run", outline(run), c.outline)
			equal(t, "decisions", decisions(run), c.decisions)
			equal(t, "partial", run.GetPartial(), strings.HasPrefix(c.outline, "exhausted"))
			e.matchesBill(run)
		})
	}
}

func TestMoneyIsDividedAfreshEachRound(t *testing.T) {
	e := newEnv(t, func(*request) reply { return reply{Text: "ok", Input: 100, Output: 10} }, nil)
	graph := testbed.Chain("n", 3, 0)
	graph.Nodes[2].Tier = testbed.Dear
	var rounds []string
	for _, allocation := range e.run(&pb.StartRunRequest{Budget: "1", Graph: graph}).GetLedger().GetAllocations() {
		round := allocation.GetPool()
		for _, share := range allocation.GetShares() {
			round += fmt.Sprintf(" %dx%s=%.6s", share.GetNodes(), share.GetTier(), share.GetAllowance())
		}
		rounds = append(rounds, round)
	}
	// The weights are 0.006144 and 0.05632.
	equal(t, "allocations", strings.Join(rounds, "; "), "1 1xboulder=0.8208 2xpebble=0.0895; 0.9998 1xboulder=0.9014 1xpebble=0.0983; 0.9996 1xboulder=0.9996")
}

func TestTheCapThatWasHeldIsTheCapThatIsSent(t *testing.T) {
	e := newEnv(t, atCap, files{"tiers.yaml": strings.Replace(testbed.Flat, "}", ", min_tokens: 100}", 1)})
	run := e.run(&pb.StartRunRequest{Budget: "0.25", Graph: testbed.Fan("n", 1, 0)})
	equal(t, "output", e.mock.Bill()[0].Output, 2500)
	equal(t, "ledger", balance(run), "0.25 0 0 0")
}

func TestOnlyExploreHopsUseAFreeTier(t *testing.T) {
	e := newEnv(t, testbed.Echo, files{"tiers.yaml": "order: [gravel, pebble]\ntiers:\n  gravel: {model: mock/gratis, max_tokens: 50, free: true}\n" +
		"  pebble: {model: mock/small, max_tokens: 512}"})
	graph := testbed.Chain("n", 2, 0)
	graph.Nodes[0].Kind, graph.Nodes[1].Tier = "explore", "gravel"
	equal(t, "with money", decisions(e.run(&pb.StartRunRequest{Graph: graph})), "gravel/proceed pebble/proceed")
	equal(t, "without", outline(e.run(&pb.StartRunRequest{Graph: graph, Budget: "0"})), "exhausted: n0=succeeded n1=refused")
}

func TestCapsAboveARunAreShared(t *testing.T) {
	gate := testbed.NewGate()
	e := newEnv(t, func(r *request) reply { return reply{Text: "ok", Output: r.Cap, Before: gate.Hold} },
		files{"tiers.yaml": testbed.Flat, "budgets.yaml": "principals:\n  ACME: {month: 1}\n  acme/lab/*: {day: 0.4}\n  acme/lab/boss: {day: 9}"})
	start := func(principal string) string {
		return e.start(&pb.StartRunRequest{Budget: "5", Principal: principal, Graph: testbed.Fan("n", 1, 3000)}).GetId()
	}
	first := []string{start("acme/lab/ana"), start("acme/lab/boss"), start("Acme/lab/boss")}
	e.arrive(gate, 3)
	user, tenant := start("acme/lab/ana"), start("acme/shop")
	e.awaitWaiting(user, 1)
	e.awaitWaiting(tenant, 1)
	gate.Open()
	for _, id := range first {
		equal(t, "an admitted run", outline(e.await(id)), "completed: n0=succeeded")
	}
	contains(t, e.await(user).GetReason(), "cap", "resets at")
	refusal := e.await(tenant).GetLedger().GetRefusals()[0]
	equal(t, "refusal", fmt.Sprint(refusal.GetCause(), " ", refusal.GetAccount(), " ", refusal.GetResets().AsTime().Day()), "CAUSE_CAP acme 1")
	equal(t, "the provider's bill", e.mock.Owed().String(), "0.9")
}

func TestAnOverrunHaltsTheRunAndSuspendsTheModel(t *testing.T) {
	e := newEnv(t, func(r *request) reply {
		if r.Number == 1 {
			return reply{Text: "long", Output: 20 * r.Cap}
		}
		return testbed.Echo(r)
	}, nil)
	run := e.run(&pb.StartRunRequest{Budget: "0.5", Graph: onTier(testbed.Dear, testbed.Chain("n", 2, 0))})
	equal(t, "run", outline(run), "exhausted: n0=succeeded n1=refused")
	equal(t, "recorded", run.GetLedger().GetCharges()[0].GetOverrun(), true)
	e.matchesBill(run)

	e.restart()
	dear := &pb.StartRunRequest{Budget: "1", Graph: onTier(testbed.Dear, testbed.Fan("n", 1, 0))}
	equal(t, "the same tenant", decisions(e.run(dear)), "pebble/downgrade")
	dear.Principal = "other"
	equal(t, "another tenant", decisions(e.run(dear)), "boulder/proceed")
	named := testbed.Fan("n", 1, 0)
	named.Nodes[0].Model = "mock/large"
	contains(t, e.run(&pb.StartRunRequest{Budget: "1", Graph: named}).GetReason(), "mock/large is suspended")
}

func TestProviderFailures(t *testing.T) {
	for name, c := range map[string]struct {
		first  reply
		stream bool
		want   string
	}{
		"a free error is retried":      {reply{Status: 500}, false, "completed 2 0.1 0 0 0.9"},
		"a bad request is not":         {reply{Status: 400, Text: "no"}, false, "failed 1 0 0 0 1"},
		"nor one that says not to":     {reply{Status: 503, Header: http.Header{"X-Should-Retry": {"false"}}}, false, "failed 1 0 0 0 1"},
		"nor one that asks for a day":  {reply{Status: 429, Header: http.Header{"Retry-After": {"86400"}}}, false, "failed 1 0 0 0 1"},
		"a redirect is not followed":   {reply{Status: 307, Header: http.Header{"Location": {"/v1/chat/completions"}}}, false, "failed 1 0 0 0 1"},
		"a gateway timeout may bill":   {reply{Status: 504}, false, "completed 2 0.1 0.3 0 0.6"},
		"a dropped connection may too": {reply{Cut: true}, false, "completed 2 0.1 0.3 0 0.6"},
		"and a cut stream":             {reply{Text: "a b", Cut: true}, true, "completed 2 0.1 0.3 0 0.6"},
		"no usage is not free":         {reply{Text: "ok", NoUsage: true}, false, "completed 1 0 0.3 0 0.7"},
		"nor is it in a stream":        {reply{Text: "ok", NoUsage: true}, true, "completed 1 0 0.3 0 0.7"},
		"a cap spent on nothing fails": {reply{Output: 3000, Truncated: true}, false, "failed 1 0.3 0 0 0.7"},
	} {
		t.Run(name, func(t *testing.T) {
			e := newEnv(t, func(r *request) reply {
				if r.Number == 1 {
					return c.first
				}
				return reply{Text: "ok", Output: 1000}
			}, flat)
			run := e.run(&pb.StartRunRequest{Budget: "1", Graph: testbed.Fan("n", 1, 3000), Stream: &c.stream})
			equal(t, "state, calls and ledger", fmt.Sprint(word(run.GetState()), " ", e.mock.Calls(), " ", balance(run)), c.want)
		})
	}
}

func TestRetryAfterIsObeyed(t *testing.T) {
	var told, again atomic.Int64
	e := newEnv(t, func(r *request) reply {
		if r.Number == 1 {
			told.Store(time.Now().UnixMilli())
			return reply{Status: 429, Header: http.Header{"Retry-After": {"0.2"}}}
		}
		again.Store(time.Now().UnixMilli())
		return reply{Text: "ok"}
	}, nil)
	e.matchesBill(e.run(&pb.StartRunRequest{Graph: testbed.Fan("n", 1, 0)}))
	if pause := again.Load() - told.Load(); pause < 200 {
		t.Errorf("retried after %d ms", pause)
	}
}

func TestFailedAttemptsCountAgainstTheCallLimit(t *testing.T) {
	e := newEnv(t, func(*request) reply { return reply{Status: 500} }, files{"budgets.yaml": "max_calls_per_run: 4\nmax_calls_per_node: 2"})
	run := e.run(&pb.StartRunRequest{Graph: testbed.Chain("n", 3, 0)})
	equal(t, "calls", e.mock.Calls(), 4)
	equal(t, "run", outline(run), "exhausted: n0=refused n1=refused n2=refused")
}

func TestAProviderThatIsDownCostsNothingAndIsNotSimulated(t *testing.T) {
	e := newEnv(t, testbed.Echo, nil)
	e.mock.Close()
	run := e.run(&pb.StartRunRequest{Prompt: "anything", Budget: "1"})
	equal(t, "run", fmt.Sprint(outline(run), " ", balance(run), " ", run.GetSimulated(), run.GetAnswer()), "failed: answer=failed 0 0 0 1 false")
	contains(t, run.GetReason(), "mock/large", "refused")
}

func TestEveryAPIPlainAndStreamed(t *testing.T) {
	for _, api := range []string{"openai-chat", "openai-responses", "anthropic", "gemini"} {
		t.Run(api, func(t *testing.T) {
			var streams atomic.Int32
			e := newEnv(t, func(r *request) reply {
				if r.Stream {
					streams.Add(1)
				}
				if key := r.Header.Get("Authorization") + r.Header.Get("X-Api-Key") + r.Header.Get("X-Goog-Api-Key"); !strings.HasSuffix(key, testbed.ProviderKey) || r.Cap != 512 {
					return reply{Status: 401}
				}
				return reply{Text: r.System + " | " + r.Prompt, Input: 1000, Cached: 800}
			}, files{"providers.yaml": "providers: {mock: {api: " + api + ", base_url: MOCK_URL, api_key_env: MOCK_API_KEY}}"})
			graph := graphOf(&pb.NodeSpec{Id: "a", Input: &pb.NodeInput{System: "be <brief>", Prompt: "say \"né\" 世界\n\ndata: [DONE]"}})
			plain, streamed := e.run(&pb.StartRunRequest{Graph: graph}), e.run(&pb.StartRunRequest{Graph: graph, Stream: new(true)})
			equal(t, "plain", plain.GetAnswer(), "be <brief> | say \"né\" 世界\n\ndata: [DONE]")
			equal(t, "streamed", streamed.GetAnswer(), plain.GetAnswer())
			equal(t, "streams", streams.Load(), 1)
			e.matchesBill(plain, streamed)
		})
	}
}

func TestATierFailsOverToItsNextModel(t *testing.T) {
	e := newEnv(t, func(r *request) reply {
		if r.Model == "small" {
			return reply{Status: 503}
		}
		return reply{Text: r.Body.Get("temperature").Raw + r.Body.Get("logit_bias").Raw}
	}, files{
		"providers.yaml": "providers: {mock: {api: openai-chat, base_url: MOCK_URL, unsupported: [logit_bias]}}",
		"tiers.yaml":     "order: [pebble]\ntiers: {pebble: {model: mock/small, fallbacks: [mock/large], max_tokens: 99, params: {temperature: 0.5, logit_bias: {'1': 1}}}}",
	})
	run := e.run(&pb.StartRunRequest{Graph: testbed.Fan("n", 1, 0)})
	equal(t, "model and answer", run.GetLedger().GetCharges()[0].GetModel()+" "+run.GetAnswer(), "mock/large 0.5")
	equal(t, "attempts", run.GetLedger().GetAttempts(), 2)
	e.matchesBill(run)
}
