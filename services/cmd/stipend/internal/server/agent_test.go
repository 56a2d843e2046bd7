package server_test

import (
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"connectrpc.com/connect/v2"

	"github.com/stipend-run/stipend/internal/testbed"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/money"
	"github.com/stipend-run/stipend/pkg/simulator"
)

func TestAnAgentCallsToolsInEveryAPI(t *testing.T) {
	for _, name := range []string{"openai-chat", "openai-responses", "anthropic", "gemini"} {
		t.Run(name, func(t *testing.T) {
			api := newToolAPI(t)
			e := newEnv(t, testbed.Turns(testbed.Calls("look", `{"q": "slow a"}`, "look", `{"q": "slow b"}`), testbed.Calls("buy", "{}"), reply{Text: "done [a:1]"}),
				api.with(files{"providers.yaml": "providers:\n  mock: {api: " + name + ", base_url: MOCK_URL/v1, api_key_env: MOCK_API_KEY}\n"}))
			for i, stream := range []bool{true, false} {
				run := e.start(&pb.StartRunRequest{Budget: "1", Stream: &stream, Graph: graphOf(testbed.Agent("a"))})
				e.arrive(api.gate, 2) // both at once
				api.gate.Open()
				run = e.settled(run)
				equal(t, "run", outline(run)+" "+toolStates(run)+" "+run.GetAnswer(), "completed: a=succeeded look=succeeded look=succeeded buy=succeeded done [a:1]")
				bill := e.mock.Bill()[3*i:]
				equal(t, "spent", testbed.Used(run), testbed.Price(bill)+money.Of("0.01"))
				left := money.Unit - testbed.Price(bill[:2]) - money.Of("0.01")
				contains(t, bill[2].Prompt, "[a:1] "+api.URL+"/look\n"+`/look {"q":"slow a"}`, "Remaining budget: 1 USD", fmt.Sprintf("Remaining budget: %v USD. Turn 3 of 25", left))
			}
		})
	}
}

func TestADowngradeKeepsTheConversationValid(t *testing.T) {
	api, bodies := newToolAPI(t), make(chan string, 3)
	e := newEnv(t, func(r *request) reply {
		if bodies <- r.Body.Raw; r.Model == "large" {
			return reply{ToolCalls: testbed.Calls("look", `{"q": "a"}`, "look", `{"q": "b"}`).ToolCalls, Output: 1000}
		}
		return reply{Text: "done"}
	}, api.with(files{
		"providers.yaml": "providers:\n  mock: {api: openai-chat, base_url: MOCK_URL/v1}\n  other: {api: anthropic, base_url: MOCK_URL/v1}",
		"pricing.yaml":   "models:\n  mock/large: {input: 5, output: 50}\n  other/small: {input: 1, output: 10}",
		"tiers.yaml":     "order: [low, high]\ndefault_tier: high\ntiers:\n  low: {model: other/small, max_tokens: 512}\n  high: {model: mock/large, max_tokens: 1024}",
	}))
	run := e.run(&pb.StartRunRequest{Budget: "0.09", Graph: graphOf(testbed.Agent("a", "look"))})
	equal(t, "run", outline(run)+" "+decisions(run), "completed: a=succeeded high/proceed low/downgrade")
	<-bodies
	contains(t, <-bodies, `{"type":"tool_use","id":"c00000001","name":"look","input":{"q": "a"}}`, `{"type":"tool_result","tool_use_id":"c00000002"`, `"input_schema"`)
	e.matchesBill(run)
}

func TestAnAgentIsToldOfItsMistakes(t *testing.T) {
	api := newToolAPI(t)
	e := newEnv(t, testbed.Turns(testbed.Calls("post", "{}", "look", `{"q": 1}`, "look", `{"q": `, "look", ""), reply{Text: "ok"}), api.with(nil))
	run := e.run(&pb.StartRunRequest{Graph: graphOf(testbed.Agent("a", "look"))})
	equal(t, "calls", toolStates(run)+" "+api.got(), "post=failed look=failed look=failed look=succeeded /look {}")
	contains(t, e.mock.Bill()[1].Prompt, `there is no tool "post"; there are: look`, "do not match the tool's schema", "not a JSON object")
}

func TestARepeatedCallIsALoop(t *testing.T) {
	api := newToolAPI(t)
	e := newEnv(t, func(r *request) reply {
		switch turn := testbed.Turn(r); {
		case r.Body.Get("tool_choice").Str == "none":
			return reply{Text: "what I have"}
		case turn == 2:
			return testbed.Calls("buy", "{}") // after a change, the same call may tell something new
		default:
			return testbed.Calls("look", `{"q":`+strings.Repeat(" ", turn)+`"same"}`)
		}
	}, api.with(nil))
	run := e.run(&pb.StartRunRequest{Budget: "1", Graph: graphOf(testbed.Agent("a"))})
	equal(t, "calls", toolStates(run), "look=succeeded look=succeeded buy=succeeded look=succeeded look=succeeded look=refused")
	equal(t, "run", outline(run)+" "+run.GetAnswer(), "exhausted: a=succeeded what I have")
	contains(t, run.GetReason(), "in a loop")
}

func forEver(r *request) reply { return testbed.Calls("look", fmt.Sprintf(`{"q": "%d"}`, r.Number)) }

func TestCase18AModelThatCallsToolsForEver(t *testing.T) {
	e := newEnv(t, forEver, newToolAPI(t).with(files{"budgets.yaml": "max_calls_per_run: 40"}))
	run := func(budget, model string, turns int32) *pb.Run {
		agent := testbed.Agent("a", "look")
		agent.Model, agent.Input.MaxTurns = model, turns
		run := e.run(&pb.StartRunRequest{Budget: budget, Graph: graphOf(agent)})
		equal(t, "run", outline(run), "exhausted: a=refused")
		return run
	}
	paid, free, bounded := run("0.012", "", 1000), run("0", "mock/gratis", 1000), run("0", "mock/gratis", 0)
	contains(t, e.mock.Bill()[0].Prompt, "answer now if you can")
	contains(t, paid.GetReason(), "raise the budget")
	contains(t, free.GetReason(), "max_calls_per_run")
	contains(t, bounded.GetReason(), "max_turns")
	equal(t, "calls", fmt.Sprint(free.GetLedger().GetAttempts(), bounded.GetLedger().GetAttempts()), "40 25")
	e.matchesBill(paid, free, bounded)
}

func TestCase15StorageGrowsWithTheTurns(t *testing.T) {
	var mu sync.Mutex
	space := map[int32]int64{}
	for _, turns := range []int32{200, 400} {
		t.Run(fmt.Sprint(turns), func(t *testing.T) {
			e := newEnv(t, func(r *request) reply {
				text := strings.Repeat(fmt.Sprintf("%7d ", r.Number), 256)
				if r.Number == int64(turns) {
					return reply{Text: text, Output: 1}
				}
				return reply{Text: text, Output: 1, ToolCalls: testbed.Calls("create_reminder", fmt.Sprintf(`{"title": "%d", "when": "2030-01-01"}`, r.Number)).ToolCalls}
			}, nil)
			e.mock.Itemize = false
			agent := testbed.Agent("a", "create_reminder")
			agent.Model, agent.Input.MaxTurns = "mock/gratis", turns
			run := e.run(&pb.StartRunRequest{Graph: graphOf(agent)})
			equal(t, "run", outline(run), "completed: a=succeeded")
			var size int64
			e.must(filepath.WalkDir(filepath.Join(e.options.DataDir, "journal"), func(_ string, entry fs.DirEntry, _ error) error {
				if info, err := entry.Info(); err == nil && !entry.IsDir() {
					size += info.Size()
				}
				return nil
			}))
			mu.Lock()
			defer mu.Unlock()
			space[turns] = size
		})
	}
	t.Cleanup(func() {
		if ratio := float64(space[400]) / float64(space[200]); space[200] < 200*2048 || ratio > 2.3 {
			t.Errorf("200 turns take %d bytes, and 400 take %d", space[200], space[400])
		}
	})
}

func TestAnOutputIsCheckedAgainstItsSchema(t *testing.T) {
	good := testbed.Turns(reply{Text: `{"n": "one"}`}, reply{Text: "Here:\n```json\n{\"n\": 1}\n```"})
	e := newEnv(t, func(r *request) reply {
		if strings.HasPrefix(r.Prompt, "bad") {
			return reply{Text: "no"}
		}
		return good(r)
	}, nil)
	graph := graphOf(testbed.Node("llm"), testbed.Agent("agent"), testbed.Node("bad"))
	for _, node := range graph.GetNodes() {
		node.Input.Schema = testbed.Struct(`{"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}`)
	}
	run := e.run(&pb.StartRunRequest{Budget: "1", Graph: graph})
	equal(t, "run", outline(run)+" "+run.GetAnswer(), "failed: llm=succeeded agent=succeeded bad=failed {\"n\": 1}\n\n{\"n\": 1}")
	contains(t, run.GetReason(), "does not match its schema")
	equal(t, "calls", e.mock.Calls(), 2+2+3)
	e.matchesBill(run)
}

func TestNodesWithToolsAreChecked(t *testing.T) {
	e := newEnv(t, testbed.Echo, files{"tools.yaml": "http: {secret: {description: x, url: 'http://127.0.0.1:1', principals: [acme]}}"})
	withInput := func(skill string, in *pb.NodeInput) *pb.NodeSpec {
		in.Prompt = "x"
		return &pb.NodeSpec{Id: "n", Skill: skill, Input: in}
	}
	deep := testbed.Node("n")
	for range 9 {
		deep = subRunNode("n", "", graphOf(deep))
	}
	for want, node := range map[string]*pb.NodeSpec{
		`"write_file" is not a tool that is on`:          testbed.Tool("n", "write_file", "{}"),
		"the choices are create_reminder, fetch_url":     testbed.Agent("n", "secret"),
		"is not an agent":                                {Id: "n", Agent: "nobody", Input: &pb.NodeInput{Prompt: "x"}},
		"are for the run skill":                          withInput("agent", &pb.NodeInput{Budget: "1"}),
		"are for the agent skill":                        withInput("llm", &pb.NodeInput{Tools: []string{"fetch_url"}}),
		"input.budget":                                   withInput("run", &pb.NodeInput{Budget: "-1"}),
		"input.schema: it is not a JSON Schema":          withInput("", &pb.NodeInput{Schema: testbed.Struct(`{"type": "thing"}`)}),
		`it is not a JSON Schema: failing loading "file`: withInput("", &pb.NodeInput{Schema: testbed.Struct(`{"$ref": "file://` + filepath.Join(e.options.ConfigDir, "tools.yaml") + `"}`)}),
		"max_nesting":                                    deep,
	} {
		_, err := e.Runs.StartRun(e.ctx, &pb.StartRunRequest{Graph: graphOf(node)})
		refused(t, err, connect.CodeInvalidArgument, want)
	}
}

func TestPlannersUseTools(t *testing.T) {
	api := newToolAPI(t)
	page := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "<html><p>The sky is green.</p></html>") }))
	t.Cleanup(page.Close)
	asked, agent := make(chan *request, 16), testbed.Turns(testbed.Calls("look", "{}"), reply{Text: "looked"})
	e := newEnv(t, func(r *request) reply {
		if r.Body.Get("tools").Exists() {
			return agent(r)
		} else if asked <- r; simulator.IsPlanning(r) {
			return reply{Text: `{"add": [{"id": "t", "tool": "look", "arguments": {"q": "x"}}, {"id": "a", "skill": "researcher", "tools": ["look"], "prompt": "go"},
				{"id": "s", "agent": "scout", "tools": ["post"], "prompt": "go"}, {"id": "answer", "skill": "answer"}]}`}
		}
		return reply{Text: "answer"}
	}, api.with(files{
		"tools.yaml":  "builtin: {fetch_url: {allow_private: ['" + page.Listener.Addr().String() + "']}}",
		"agents.yaml": "agents: {scout: {description: Finds things., tools: [look]}}",
	}))
	run := e.run(&pb.StartRunRequest{Budget: "1", Prompt: "Find out."})
	equal(t, "by model", outline(run)+" "+toolStates(run), "completed: t=succeeded a=succeeded s=succeeded answer=succeeded look=succeeded look=succeeded look=succeeded")
	contains(t, (<-asked).System, "- fetch_url: (url) ", "- buy: () Buy. Costs 0.01.", "- scout: Finds things.")
	contains(t, (<-asked).Prompt, `Output of t [t:1]:`)

	byRule := func(prompt string) string {
		return outline(e.run(&pb.StartRunRequest{Budget: "1", Prompt: prompt, Planner: pb.Planner_PLANNER_DETERMINISTIC}))
	}
	equal(t, "an address", byRule("Read this ("+page.URL+")."), "completed: fetch-1=succeeded answer=succeeded")
	last := <-asked
	contains(t, last.System+last.Prompt, "Cite the evidence", "[fetch-1:1]:\nThe sky is green.")
	equal(t, "an agent's name", byRule("Ask scout about it"), "completed: work=succeeded answer=succeeded")
	equal(t, "a tool that is off", byRule("Fix the file"), "completed: answer=succeeded")
}
