package server_test

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/stipend-run/stipend/internal/testbed"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/money"
	"github.com/stipend-run/stipend/pkg/simulator"
)

const (
	chatPath      = "/v1/chat/completions"
	responsesPath = "/v1/responses"
	messagesPath  = "/v1/messages"
)

var (
	modelPaths = []string{chatPath, responsesPath, messagesPath}
	everyAPI   = files{"providers.yaml": testbed.EveryAPI}
)

// ask is a request body for an endpoint, with some more fields.
func ask(path, model, prompt string, more ...string) string {
	text, _ := json.Marshal(prompt)
	field := map[bool]string{true: "input", false: "messages"}[path == responsesPath]
	return fmt.Sprintf(`{"model":%q,%q:[{"role":"user","content":%s}]%s}`, model, field, text, strings.Join(append([]string{""}, more...), ","))
}

// chat calls the Chat endpoint with the admin key.
func (e *env) chat(model, more string, headers ...string) answer {
	e.t.Helper()
	return e.fetch(http.MethodPost, chatPath, testbed.AdminKey, ask(chatPath, model, "hello", strings.Fields(more)...), headers...)
}

// runOf returns the run that a reply names, as it stands.
func (e *env) runOf(a answer) *pb.Run {
	e.t.Helper()
	if a.header.Get("Stipend-Run-Id") == "" {
		e.t.Fatalf("no run in HTTP %d: %s", a.status, a.body)
	}
	return e.get(a.header.Get("Stipend-Run-Id"))
}

func TestEachEndpointPassesThroughAndMeters(t *testing.T) {
	var sent sync.Map
	e := newEnv(t, func(r *request) reply {
		sent.Store(r.Number, r)
		return reply{Text: "the secret reply", ToolCalls: []simulator.ToolCall{{Name: "look", Arguments: `{"up":1}`}}}
	}, everyAPI)
	var runs []*pb.Run
	for _, path := range modelPaths {
		for _, stream := range []bool{false, true} {
			body := ask(path, "mock/small", "the secret prompt", fmt.Sprint(`"stream":`, stream), `"novel":{"b":1.50, "a":"\u00e9"}`)
			got := e.fetch(http.MethodPost, path+"?beta=true&key=x", "", body, "X-Api-Key", testbed.AdminKey, "Anthropic-Beta", "b1", "Idempotency-Key", "k", "Cookie", "c")
			contains(t, got.body, "secret", "look", `up`)
			run := e.runOf(got)
			equal(t, path, fmt.Sprint(got.status, word(run.GetState()), got.header.Get("Stipend-Model"), got.header.Get("Stipend-Max-Tokens")), "200completedmock/small32000")
			equal(t, "cost in the reply", got.header.Get("Stipend-Cost"), map[bool]string{false: run.GetLedger().GetSpent()}[stream])
			equal(t, "a chunk that was not asked for", stream && path == chatPath && strings.Contains(got.body, "usage"), false)
			e.must(testbed.Audit(run))
			runs = append(runs, run)

			last, _ := sent.Load(int64(len(runs)))
			r := last.(*request)
			contains(t, r.Body.Raw, `"novel":{"b":1.50, "a":"\u00e9"}`, `"model":"small"`)
			equal(t, "headers", r.Header.Get("Anthropic-Beta")+r.Header.Get("Idempotency-Key")+r.Header.Get("Cookie"), "b1")
			equal(t, "key", strings.TrimPrefix(r.Header.Get("Authorization")+r.Header.Get("X-Api-Key"), "Bearer "), testbed.ProviderKey)
		}
	}
	vectors := e.fetch(http.MethodPost, "/v1/embeddings", testbed.AdminKey, `{"model":"small","input":["a secret","b"]}`)
	equal(t, "vectors", vectors.get("data.#"), "2")
	counted := e.fetch(http.MethodPost, messagesPath+"/count_tokens", testbed.AdminKey, ask(messagesPath, "small", "four"))
	equal(t, "count", counted.get("input_tokens"), "9")
	e.matchesBill(append(runs, e.runOf(vectors))...)
	equal(t, "content in the data folder", e.stored("secret"), false)

	listed := e.fetch(http.MethodGet, "/v1/models", testbed.AdminKey, "")
	contains(t, listed.get("data.#.id"), `["pebble","boulder",`, `"mock/gratis","mock/large"`)
	equal(t, "one model", e.fetch(http.MethodGet, "/v1/models/mock/small", testbed.AdminKey, "").get("owned_by"), "mock")
}

func TestAStreamIsNotBuffered(t *testing.T) {
	seen := make(chan struct{})
	e := newEnv(t, func(*request) reply {
		return reply{Text: "first second", Before: func(ctx context.Context, piece int) {
			if piece == 1 {
				select {
				case <-seen:
				case <-ctx.Done():
				}
			}
		}}
	}, nil)
	response, err := e.send(http.MethodPost, chatPath, testbed.AdminKey, ask(chatPath, "small", "hi", `"stream":true`, `"stream_options":{"include_usage":true}`))
	e.must(err)
	defer response.Body.Close()
	readUntil(e, response.Body, "first")
	close(seen)
	rest, err := io.ReadAll(response.Body)
	e.must(err)
	contains(t, string(rest), "second", `"usage"`, "data: [DONE]\n\n")
}

func readUntil(e *env, body io.Reader, text string) {
	e.t.Helper()
	for got, piece := "", make([]byte, 4096); !strings.Contains(got, text); {
		n, err := body.Read(piece)
		e.must(err)
		got += string(piece[:n])
	}
}

func TestAJobSharesOneCeiling(t *testing.T) {
	e := newEnv(t, atCap, everyAPI)
	job := []string{"Stipend-Job-Key", "ci-1", "Stipend-Budget", "$0.50"}
	first := e.chat("flat", `"max_tokens":3000`, job...)
	equal(t, "first", first.header.Get("Stipend-Cost")+" "+first.header.Get("Stipend-Remaining"), "0.3 0.2")

	for _, path := range modelPaths {
		got := e.fetch(http.MethodPost, path, testbed.AdminKey, ask(path, "flat", "hi"), "Stipend-Job-Key", "ci-1", "Stipend-Budget", "50")
		equal(t, path, fmt.Sprint(got.status, got.header.Get("X-Should-Retry")), "402false")
		equal(t, "shape", got.get("type")+" "+got.get("error.type"), map[bool]string{true: "error billing_error", false: " insufficient_quota"}[path == messagesPath])
		contains(t, got.get("error.message"), first.header.Get("Stipend-Run-Id"), "0.4096", "0.2 left")
	}
	equal(t, "by another principal", e.chat("flat", "", "Stipend-Job-Key", "ci-1", "Stipend-Principal", "default/other").status, http.StatusConflict)
	equal(t, "in another tenant", e.chat("flat", `"max_tokens":1`, "Stipend-Job-Key", "ci-1", "Stipend-Principal", "other").header.Get("Stipend-Remaining"), "0.0499")

	e.restart()
	equal(t, "after a restart", e.chat("flat", `"max_tokens":3000`, job...).status, http.StatusPaymentRequired)
	_, err := e.Runs.CancelRun(e.ctx, &pb.CancelRunRequest{RunId: first.header.Get("Stipend-Run-Id"), Wait: true})
	e.must(err)
	equal(t, "after a cancel", e.chat("flat", `"max_tokens":1`, job...).status, http.StatusPaymentRequired)
}

func TestAnIdleJobEndsAndKeepsItsSpend(t *testing.T) {
	e := newEnv(t, atCap, files{"budgets.yaml": "job_idle: 1ms"})
	job := []string{"Stipend-Job-Key", "slow", "Stipend-Budget", "0.5"}
	ended := e.await(e.chat("flat", `"max_tokens":3000`, job...).header.Get("Stipend-Run-Id"))
	equal(t, "when idle", word(ended.GetState())+" "+balance(ended), "completed 0.3 0 0 0.2")
	again := e.chat("flat", `"max_tokens":3000`, job...)
	equal(t, "later", fmt.Sprint(again.status, e.runOf(again).GetContinues()), "402"+ended.GetId())
}

func TestAClientsCapIsAMaximum(t *testing.T) {
	e := newEnv(t, func(r *request) reply { return reply{Text: fmt.Sprint("cap ", r.Cap)} }, nil)
	for _, c := range []struct{ budget, asked, want string }{
		{"100", `"max_tokens":128000`, "32000"}, // the model's own limit
		{"2", `"max_completion_tokens":128000`, "10000"},
		{"2", "", "10000"},
		{"0.5", "", "4096"},
		{"0.5", `"max_tokens":7`, "7"},
		{"2", `"n":2`, "5000"},
	} {
		got := e.chat("flat", c.asked, "Stipend-Budget", c.budget)
		equal(t, c.budget+c.asked, got.header.Get("Stipend-Max-Tokens")+got.get("choices.0.message.content"), c.want+"cap "+c.want)
	}
	got := e.chat("flat", "", "Stipend-Budget", "0.4")
	equal(t, "below min_output_tokens", fmt.Sprint(got.status, word(e.runOf(got).GetState())), "402exhausted")
}

func TestATierIsDowngradedAndANamedModelNever(t *testing.T) {
	e := newEnv(t, testbed.Echo, nil)
	got := e.chat(testbed.Dear, "", "Stipend-Budget", "0.02")
	equal(t, "a tier", got.header.Get("Stipend-Model")+" "+decisions(e.runOf(got)), "mock/small pebble/downgrade")
	equal(t, "a model", e.chat("mock/large", `"max_tokens":1024`, "Stipend-Budget", "0.02").status, http.StatusPaymentRequired)
	equal(t, "an explore call", e.chat(testbed.Cheap, "", "Stipend-Budget", "0.007", "Stipend-Kind", "Explore").status, http.StatusPaymentRequired)
	equal(t, "calls", e.mock.Calls(), 1)
}

func TestARefusalShowsOnlyBalancesThatTheKeyMayRead(t *testing.T) {
	e := newEnv(t, atCap, files{"budgets.yaml": "principals: {acme: {day: 0.5123}}"})
	call := func(key string) answer {
		return e.fetch(http.MethodPost, chatPath, key, ask(chatPath, "flat", "hi", `"max_tokens":3000`))
	}
	equal(t, "first", call(e.key("acme/other")).status, http.StatusOK)
	for key, shown := range map[string]bool{e.key("acme"): true, e.key("acme/research"): false, e.key("acme", pb.Right_RIGHT_RUN): false} {
		got := call(key)
		contains(t, got.get("error.message"), "account acme", "day", "0.3", "resets at")
		equal(t, "the balance is shown", strings.Contains(got.body, "0.2123"), shown)
	}
}

func TestWaitingTooLongAndRatesAre429(t *testing.T) {
	gate := testbed.NewGate()
	e := newEnv(t, func(*request) reply { return reply{Text: "ok", Before: gate.Hold} },
		files{"budgets.yaml": "max_wait: 20ms\nprincipals: {default: {day: 0.5}, brisk: {day: 9, requests_per_minute: 1}}"})
	first := make(chan answer)
	go func() { first <- e.chat("flat", `"max_tokens":3000`) }()
	e.arrive(gate, 1)
	got := e.chat("flat", `"max_tokens":3000`)
	equal(t, "behind a hold", fmt.Sprint(got.status, got.header.Get("Retry-After"), got.header.Get("X-Should-Retry")), "4291true")
	gate.Open()
	equal(t, "the call in flight", (<-first).status, http.StatusOK)

	equal(t, "within the rate", e.chat("small", "", "Stipend-Principal", "brisk/a").status, http.StatusOK)
	got = e.chat("small", "", "Stipend-Principal", "brisk/b")
	equal(t, "past it", fmt.Sprint(got.status, got.header.Get("Retry-After") != ""), "429 true")
	listed, err := e.Runs.ListRuns(e.ctx, &pb.ListRunsRequest{State: pb.RunState_RUN_STATE_RUNNING})
	e.must(err)
	equal(t, "runs left open", len(listed.GetRuns()), 0)
}

func TestParallelCallersShareACap(t *testing.T) {
	e := newEnv(t, atCap, files{"budgets.yaml": "principals: {default: {day: 1}}"})
	statuses := make(chan int, 50)
	for i := range cap(statuses) {
		go func() { statuses <- e.chat("flat", fmt.Sprint(`"max_tokens":3000 "stream":`, i%2 == 0)).status }()
	}
	counts := map[int]int{}
	for range cap(statuses) {
		counts[<-statuses]++
	}
	equal(t, "statuses", fmt.Sprint(counts), "map[200:3 402:47]")
	equal(t, "the provider's bill", e.mock.Owed().String(), "0.9")
}

func TestBadCallsNameTheirCauseAndCostNothing(t *testing.T) {
	e := newEnv(t, testbed.Echo, nil)
	hello := ask(chatPath, "small", "hi")
	for _, c := range []struct {
		path, key, body string
		headers         []string
		status          int
		cause           string
	}{
		{key: "wrong", status: 401, cause: "unknown key"},
		{key: e.key("acme", pb.Right_RIGHT_READ), status: 403, cause: "run right"},
		{key: e.key("acme"), headers: []string{"Stipend-Principal", "other"}, status: 403, cause: "cannot act for other"},
		{headers: []string{"Stipend-Budget", "lots"}, status: 400, cause: "budget"},
		{headers: []string{"Stipend-Budget", ""}, status: 400, cause: "empty"},
		{headers: []string{"Stipend-Budgte", "1"}, status: 400, cause: "Stipend-Budgte"},
		{headers: []string{"Stipend-Job-Key", "\xff"}, status: 400, cause: "UTF-8"},
		{headers: []string{"Stipend-Kind", "idle"}, status: 400, cause: "explore"},
		{headers: []string{"Upgrade", "websocket"}, status: 426, cause: "WebSocket"},
		{headers: []string{"Content-Encoding", "gzip"}, status: 415, cause: "compressed"},
		{body: `{"model":`, status: 400, cause: "not valid JSON"},
		{body: `{"messages":[]}`, status: 400, cause: "give a model"},
		{body: strings.Repeat("[", 1e6), status: 400, cause: "depth"},
		{body: ask(chatPath, "small", "hi", `"max_tokens":1`, `"Max_Tokens":9999`), status: 400, cause: "twice"},
		{body: ask(chatPath, "small", "hi", `"max_tokens":"9"`), status: 400, cause: "max_tokens"},
		{body: ask(chatPath, "mystery", "hi"), status: 400, cause: "models:\n  \"mock/mystery\": {input:"},
		{body: ask(chatPath, "small", "hi", `"service_tier":"priority"`), status: 400, cause: "service_tiers.priority"},
		{path: messagesPath, status: 400, cause: "speaks openai-chat"},
		{path: responsesPath, body: ask(responsesPath, testbed.Cheap, "hi"), status: 400, cause: "speaks openai-chat"},
		{path: "/v1/embeddings", body: `{"model":"pebble","input":"x"}`, status: 400, cause: "is a tier"},
		{path: "/v1/images/generations", status: 404, cause: "cannot be metered"},
	} {
		got := e.fetch(http.MethodPost, cmp.Or(c.path, chatPath), cmp.Or(c.key, testbed.AdminKey), cmp.Or(c.body, hello), c.headers...)
		equal(t, c.cause, got.status, c.status)
		contains(t, got.get("error.message"), c.cause)
	}
	equal(t, "calls", e.mock.Calls(), 0)
	equal(t, "with a byte order mark", e.fetch(http.MethodPost, chatPath, testbed.AdminKey, "\uFEFF"+hello).status, http.StatusOK)
}

func TestAProvidersFailureReachesTheCallerOnce(t *testing.T) {
	replies := []reply{
		{Status: 429, Text: "slow down", Header: http.Header{"Retry-After": {"7"}, "Openai-Organization": {"org"}}},
		{Status: 504, Text: "gave up on " + testbed.ProviderKey, Billed: true},
		{Status: 401, Text: "bad key sk-mo***ret"},
		{Cut: true},
		{Text: "a b", Cut: true},
	}
	e := newEnv(t, func(r *request) reply { return replies[r.Number-1] }, nil)
	for i, want := range []string{"429 7 0 slow down", "504  0.1 gave up on [key]", "502  0 Stipend: the provider refused", "502  0.1 Stipend: mock/flat", "200  0.1 "} {
		got := e.chat("flat", fmt.Sprint(`"max_tokens":1000 "stream":`, i == 4))
		run := e.runOf(got)
		contains(t, fmt.Sprint(got.status, " ", got.header.Get("Retry-After")+got.header.Get("Openai-Organization"), " ", run.GetLedger().GetUnconfirmed(), " ", got.get("error.message")), want)
		equal(t, "run", word(run.GetState()), "failed")
		if i == 4 {
			contains(t, got.body, `"content":"b"`, "\n\nevent: error\ndata: {\"error\":")
		}
	}
	equal(t, "calls", e.mock.Calls(), len(replies))
}

func TestATierFailsOverForACaller(t *testing.T) {
	e := newEnv(t, func(r *request) reply {
		if r.Model == "small" {
			return reply{Status: 503}
		}
		return reply{Text: r.Body.Get("logit_bias").Raw + "served"}
	}, files{
		"providers.yaml": "providers:\n  mock: {api: openai-chat, base_url: MOCK_URL}\n  spare: {api: anthropic, base_url: MOCK_URL, count: none}",
		"pricing.yaml":   "models:\n  mock/small: {input: 1, output: 10}\n  spare/large: {input: 5, output: 50}",
		"tiers.yaml":     "order: [pebble]\ntiers: {pebble: {model: mock/small, fallbacks: [spare/large], max_tokens: 100}}",
	})
	got := e.chat("pebble", `"logit_bias":{"1":1}`)
	equal(t, "reply", got.header.Get("Stipend-Model")+" "+got.get("choices.0.message.content"), "spare/large served")
	e.matchesBill(e.runOf(got))
}

func TestStoredContextIsBoundedByItsRecordedUsage(t *testing.T) {
	e := newEnv(t, func(*request) reply { return reply{Text: "ok", Input: 900, Output: 100} }, everyAPI)
	held := func(key, more string) money.Amount {
		got := e.fetch(http.MethodPost, responsesPath, key, ask(responsesPath, "small", "hi", `"max_output_tokens":100`, more))
		return money.Of(e.runOf(got).GetLedger().GetCharges()[0].GetHeld())
	}
	fresh := held(testbed.AdminKey, `"not_a_previous_field":"resp_1"`)
	equal(t, "a reply that passed through", held(testbed.AdminKey, `"previous_response_id":"resp_1"`)-fresh, money.Of("0.001"))
	equal(t, "another tenant's", held(e.key("other"), `"previous_response_id":"resp_1"`), money.Of("0.401"))
}

// The mock bills a token for each byte, which no tokenizer exceeds.
func TestDenseTextCausesNoOverrun(t *testing.T) {
	e := newEnv(t, func(r *request) reply { return reply{Text: "ok", Input: len(r.Prompt) + 500, Output: r.Cap} }, everyAPI)
	noise := make([]byte, 30_000)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	var runs []*pb.Run
	for _, prompt := range []string{strings.Repeat("予算を超えない𠮷", 3000), strings.Repeat("👩‍👩‍👧‍👦🧾", 2000), base64.StdEncoding.EncodeToString(noise)} {
		for _, path := range modelPaths {
			runs = append(runs, e.runOf(e.fetch(http.MethodPost, path, testbed.AdminKey, ask(path, testbed.Cheap, prompt))))
		}
		runs = append(runs, e.run(&pb.StartRunRequest{Budget: "1", Graph: graphOf(&pb.NodeSpec{Id: "a", Input: &pb.NodeInput{Prompt: prompt}})}))
	}
	for _, run := range runs {
		equal(t, "run", fmt.Sprint(word(run.GetState()), run.GetLedger().GetCharges()[0].GetOverrun()), "completedfalse")
	}
	e.matchesBill(runs...)
}
