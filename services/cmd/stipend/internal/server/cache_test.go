package server_test

import (
	"cmp"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"connectrpc.com/connect/v2"

	"github.com/stipend-run/stipend/internal/testbed"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/money"
)

const semantic = "mode: semantic\nembedder: {model: small}\nmin_cosine: 0.8\n"

// chatOf is a chat request of one question, with some more fields.
func chatOf(question, fields string) string {
	return fmt.Sprintf(`{"model": "large", "max_tokens": 50, %s "messages": [{"role": "user", "content": %q}]}`, fields, question)
}

// cached says what the cache made of a request.
func (e *env) cached(body string, headers ...string) string {
	e.t.Helper()
	got := e.fetch(http.MethodPost, "/v1/chat/completions", testbed.AdminKey, body, headers...)
	if got.status != http.StatusOK {
		return fmt.Sprint(got.status)
	}
	return strings.TrimSpace(cmp.Or(got.header.Get("Stipend-Cache"), "off") + " " + got.header.Get("Stipend-Cache-Objection"))
}

func TestTheExactCacheReplaysEachAPI(t *testing.T) {
	e := newEnv(t, testbed.Echo, files{"providers.yaml": testbed.EveryAPI})
	for _, stream := range []string{"", `"stream": true,`} {
		for path, body := range map[string]string{
			"/v1/chat/completions": chatOf("toffee?", stream), "/v1/messages": chatOf("toffee?", stream),
			"/v1/responses": `{"model": "large", "max_output_tokens": 50, ` + stream + ` "input": "toffee?"}`,
		} {
			first := e.fetch(http.MethodPost, path, testbed.AdminKey, body, "Stipend-Cache", "exact")
			bill := e.mock.Bill()
			again := e.fetch(http.MethodPost, path, testbed.AdminKey, body, "Stipend-Cache", "Exact", "Stipend-Budget", "0")
			equal(t, path+stream, again.header.Get("Content-Type")+again.body, first.header.Get("Content-Type")+first.body)
			saved := testbed.Price(bill[len(bill)-1:]).String()
			equal(t, "headers", first.header.Get("Stipend-Cache")+again.header.Get("Stipend-Cache")+again.header.Get("Stipend-Cost")+again.header.Get("Stipend-Saved"), "missexact0"+saved)
			run := e.await(again.header.Get("Stipend-Run-Id"))
			equal(t, "the hit's ledger", fmt.Sprintln(balance(run), run.GetLedger().GetSaved(), len(e.mock.Bill())), fmt.Sprintln("0 0 0 0", saved, len(bill)))
		}
	}
	equal(t, "by default", e.cached(chatOf("toffee?", ""))+e.cached(chatOf("toffee?", "")), "offoff")
	equal(t, "a file has the text", e.stored("toffee"), false)
	equal(t, "bad modes", e.cached(chatOf("x", ""), "Stipend-Cache", "yes")+e.cached(chatOf("x", ""), "Stipend-Cache", "semantic"), "400400")
	e.spentInAll()
}

func TestWhatTheCacheKeepsApart(t *testing.T) {
	e := newEnv(t, func(r *request) reply {
		return map[string]reply{"cut": {Text: "a", Truncated: true}, "fail": {Status: 500}, "unbilled": {Text: "a", NoUsage: true}}[strings.TrimSpace(r.Prompt)]
	}, files{"cache.yaml": "mode: exact"})
	twice := func(body string, headers ...string) string {
		return e.cached(body, headers...) + " " + e.cached(body, headers...)
	}
	for _, payer := range []string{"acme/web/ann", "acme/web/bob", "acme/web", "rival/web/ann"} {
		equal(t, payer, twice(chatOf("q", ""), "Stipend-Principal", payer), "miss exact")
	}
	for _, fields := range []string{"", `"seed": 1,`, `"temperature": 0.3,`, `"user": "eve",`} {
		equal(t, fields, twice(chatOf("q", fields)), "miss exact")
	}
	equal(t, "another model", twice(strings.Replace(chatOf("q", ""), "large", "small", 1)), "miss exact")
	equal(t, "turned off", twice(chatOf("q", ""), "Stipend-Cache", "off"), "off off")
	equal(t, "warm", twice(chatOf("q", `"temperature": 0.9,`)), "bypass bypass")
	equal(t, "broken answers", twice(chatOf("cut", ""))+twice(chatOf("unbilled", ""))+twice(chatOf("fail", "")), "miss missmiss miss500 500")

	e.must(files{"cache.yaml": "mode: exact\nshare: project"}.Write(e.options.ConfigDir))
	e.must(e.server.Reload())
	var shared []string
	for _, payer := range []string{"acme/web/ann", "acme/web/bob", "acme/sales/bob"} {
		shared = append(shared, e.cached(chatOf("q", ""), "Stipend-Principal", payer))
	}
	equal(t, "shared in a project", strings.Join(shared, " "), "miss exact miss")
}

func TestASemanticHitPassesTheGuardAndTheVerifier(t *testing.T) {
	e := newEnv(t, func(r *request) reply {
		if strings.Contains(r.System, "two requests") {
			return reply{Text: map[bool]string{true: "No.", false: "Yes."}[strings.Contains(r.Prompt, "night")]}
		}
		return testbed.Echo(r)
	}, files{"cache.yaml": semantic})
	const question = "what are the trains from Oslo to Bergen"
	equal(t, "first", e.cached(chatOf(question, "")), "miss")
	hit := e.fetch(http.MethodPost, "/v1/chat/completions", testbed.AdminKey, chatOf("please "+question, ""))
	run, bill := e.await(hit.header.Get("Stipend-Run-Id")), e.mock.Bill()
	equal(t, "the answer", hit.get("choices.0.message.content"), "re: "+question)
	equal(t, "it costs its lookup", money.Of(hit.header.Get("Stipend-Cost")), testbed.Price(bill[2:]))
	equal(t, "its run", fmt.Sprint(word(run.GetState()), len(bill), run.GetLedger().GetCharges()[1].GetCache().GetSemantic()), "completed3 true")
	equal(t, "reversed", e.cached(chatOf("what are the trains from Bergen to Oslo", "")), "miss entities")
	equal(t, "too far", e.cached(chatOf("what is a fjord", "")), "miss")
	equal(t, "exact only", e.cached(chatOf("please "+question, ""), "Stipend-Cache", "exact"), "miss")
	equal(t, "another context", e.cached(chatOf("so "+question, `"seed": 1,`)), "miss")
	equal(t, "no money for the lookup or the call", e.cached(chatOf("so "+question, ""), "Stipend-Budget", "0.000001"), "402")

	e.must(files{"cache.yaml": semantic + "verifier: " + testbed.Cheap}.Write(e.options.ConfigDir))
	e.must(e.server.Reload())
	equal(t, "confirmed", e.cached(chatOf("so "+question, ""), "Stipend-Job-Key", "trip"), "semantic")
	equal(t, "denied", e.cached(chatOf(question+" at night", "")), "miss verifier")
	equal(t, "no money for the verifier", e.cached(chatOf("and "+question, ""), "Stipend-Budget", "0.002"), "402")
	e.spentInAll()
}

func TestAFailingEmbedderOnlyMisses(t *testing.T) {
	e := newEnv(t, testbed.Echo, files{
		"providers.yaml": "providers: {mock: {api: openai-chat, base_url: MOCK_URL/v1}, gone: {api: openai-chat, base_url: MOCK_URL/v1, timeout: 1ns}}",
		"pricing.yaml":   "models: {mock/small: {input: 1, output: 10}, mock/large: {input: 5, output: 50}, gone/vectors: {input: 1}}",
		"cache.yaml":     "mode: semantic\nembedder: {model: gone/vectors}", "memory.yaml": "embedder: {model: gone/vectors}",
	})
	equal(t, "the cache", e.cached(chatOf("what is it", ""))+" "+e.cached(chatOf("what is it", "")), "miss exact")
	indexed := e.index("a.md", sections("moss"), "").GetEmbedding()
	equal(t, "memory", fmt.Sprintln(indexed.GetMissing(), indexed.GetRefused(), e.recall("moss")), "1 false All about moss.\n")
}

func TestRunsUseTheCacheIfTheyAsk(t *testing.T) {
	e := newEnv(t, testbed.Echo, files{"cache.yaml": strings.Replace(semantic, "semantic", "off", 1)})
	start := func(mode, prompt string) *pb.Run {
		return e.run(&pb.StartRunRequest{Cache: mode, Graph: graphOf(&pb.NodeSpec{Id: "a", Input: &pb.NodeInput{Prompt: prompt}}, testbed.Node("b", "a"))})
	}
	const question = "what is the longest river of Peru"
	first, exact, near, off := start("semantic", question), start("exact", question), start("semantic", "so "+question), start("", question)
	answers := money.Of(off.GetLedger().GetSpent())
	for name, run := range map[string]*pb.Run{"exact": exact, "near": near} {
		equal(t, name, fmt.Sprintln(outline(run), run.GetAnswer(), run.GetLedger().GetSaved(), run.GetLedger().GetHops()), fmt.Sprintln(outline(first), first.GetAnswer(), answers, 2))
	}
	equal(t, "an exact hit's cost", exact.GetLedger().GetSpent(), "0")
	equal(t, "without the cache", off.GetLedger().GetSaved(), "")
	e.spentInAll()
	e.restart()
	equal(t, "a hit is in the journal", e.get(near.GetId()).GetAnswer(), first.GetAnswer())
	_, err := e.Runs.StartRun(e.ctx, &pb.StartRunRequest{Prompt: "x", Cache: "always"})
	refused(t, err, connect.CodeInvalidArgument, "off, exact or semantic")
}

func TestAnAgentsPromptIsMarkedForTheProvidersCache(t *testing.T) {
	e := newEnv(t, func(r *request) reply { return reply{Text: "marker " + r.Body.Get("cache_control.type").Str} }, files{
		"providers.yaml": "providers: {mock: {api: anthropic, base_url: MOCK_URL, cache_markers: [sm]}}",
	})
	run := e.run(&pb.StartRunRequest{Graph: graphOf(
		&pb.NodeSpec{Id: "agent", Skill: "agent", Model: "mock/small", Input: &pb.NodeInput{Prompt: "x"}},
		&pb.NodeSpec{Id: "other", Skill: "agent", Model: "mock/medium", Input: &pb.NodeInput{Prompt: "x"}},
		&pb.NodeSpec{Id: "once", Model: "mock/small", Input: &pb.NodeInput{Prompt: "x"}},
	)})
	equal(t, "markers", strings.Join(strings.Fields(run.GetAnswer()), " "), "marker ephemeral marker marker")
}
