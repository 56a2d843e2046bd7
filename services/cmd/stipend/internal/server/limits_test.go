package server_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stipend-run/stipend/internal/testbed"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/simulator"
)

type hop struct {
	name            string
	in, out, fanout int32
	kind            string
}

var (
	failingTest = []hop{
		{"list_files", 800, 120, 1, "explore"}, {"read_a", 2200, 400, 1, "explore"}, {"read_b", 1800, 350, 1, "explore"}, {"read_c", 2600, 500, 1, "explore"},
		{"draft_patch", 3100, 900, 1, "mutate"}, {"run_tests", 400, 1800, 3, "verify"}, {"patch_again", 3500, 1100, 1, "mutate"},
	}
	greedy = []hop{{"repo_dump", 7000, 200, 1, "explore"}, {"more_dump", 4000, 200, 1, "explore"}, {"draft_patch", 2000, 800, 1, "mutate"}}
)

func TestTheCallGraphExamples(t *testing.T) {
	// The provider can count, and each prompt is as long as its hop says.
	e := newEnv(t, func(r *request) reply {
		var tokens int
		_, _ = fmt.Sscan(r.Prompt, &tokens)
		return reply{Text: ".", Input: tokens, Output: r.Cap}
	}, files{
		"providers.yaml": "providers:\n  mock: {api: anthropic, base_url: MOCK_URL/v1}\n",
		"tiers.yaml":     "order: [one]\ntiers: {one: {model: mock/small, max_tokens: 2000}}",
	})
	for _, c := range []struct {
		hops    []hop
		tokens  int64
		maxHops int32
		want    string
	}{
		{failingTest, 12000, 8, "run run run skip run run abort (11870; 7)"},
		{failingTest, 9000, 6, "run run skip skip run abort abort (7520; 3)"},
		{failingTest, 50000, 20, "run run run run run run run (19570; 9)"},
		{greedy, 10000, 10, "skip run run (7000; 2)"},
	} {
		graph := new(pb.Graph)
		for i, h := range c.hops {
			node := &pb.NodeSpec{Id: h.name, Kind: h.kind, Fanout: h.fanout, Input: &pb.NodeInput{MaxTokens: h.out}}
			node.Input.Prompt = fmt.Sprintf("%-*d", 4*(int(h.in)-new(simulator.Request).Tokens()), h.in)
			if graph.Nodes = append(graph.Nodes, node); i > 0 {
				node.After = []string{c.hops[i-1].name}
			}
		}
		run := e.run(&pb.StartRunRequest{Budget: "10", Graph: graph, Limits: &pb.Limits{MaxTokens: c.tokens, MaxHops: c.maxHops}})
		var got []string
		for _, node := range run.GetNodes() {
			got = append(got, map[string]string{"succeeded": "run", "skipped": "skip", "refused": "abort"}[word(node.GetState())])
		}
		equal(t, fmt.Sprint("caps ", c.tokens), fmt.Sprintf("%s (%d; %d)", strings.Join(got, " "), run.GetLedger().GetTokens(), run.GetLedger().GetHops()), c.want)
	}
}

func TestLimitsOnDepthAndFanOut(t *testing.T) {
	api := newToolAPI(t)
	e := newEnv(t, testbed.Turns(testbed.Calls("look", `{"q": "1"}`, "look", `{"q": "2"}`, "look", `{"q": "3"}`), reply{Text: "ok"}), api.with(nil))
	run := func(limits *pb.Limits, nodes ...*pb.NodeSpec) *pb.Run {
		return e.run(&pb.StartRunRequest{Budget: "1", Limits: limits, Graph: graphOf(nodes...)})
	}
	equal(t, "depth", outline(run(&pb.Limits{MaxDepth: 2}, testbed.Node("a"), testbed.Node("b", "a"), testbed.Tool("c", "look", "{}", "b"), testbed.Node("d", "a"))),
		"exhausted: a=succeeded b=succeeded c=refused d=succeeded")
	deep := run(&pb.Limits{MaxDepth: 3}, testbed.Node("a"), subRunNode("sub", "", testbed.Chain("n", 2, 0), "a"))
	equal(t, "through a sub-run", deep.GetLedger().GetRefusals()[0].GetNodeId()+" "+word(deep.GetLedger().GetRefusals()[0].GetCause()), "sub/n1 depth")
	equal(t, "fan-out", outline(run(&pb.Limits{MaxFanOut: 2}, testbed.Node("a"), testbed.Node("b", "a"), testbed.Node("c", "a"), testbed.Node("d", "a"))),
		"exhausted: a=succeeded b=succeeded c=succeeded d=refused")
	equal(t, "in one turn", toolStates(run(&pb.Limits{MaxFanOut: 2}, testbed.Agent("a", "look"))), "look=succeeded look=succeeded look=refused")
	equal(t, "a free tool is a hop", outline(run(&pb.Limits{MaxHops: 1}, testbed.Tool("a", "look", "{}"), testbed.Tool("b", "look", "{}", "a"))), "exhausted: a=succeeded b=refused")
	equal(t, "a sub-run's hops", outline(run(&pb.Limits{MaxHops: 2}, subRunNode("sub", "", testbed.Chain("n", 2, 0)))), "exhausted: sub=refused")
}

func TestAPaidToolIsSkippedOrRefusedByItsKind(t *testing.T) {
	api := newToolAPI(t)
	e := newEnv(t, testbed.Echo, api.with(nil))
	extra := testbed.Tool("extra", "buy", "{}", "a")
	extra.Kind = "explore"
	run := e.run(&pb.StartRunRequest{Budget: "0.025", Graph: graphOf(
		testbed.Tool("a", "buy", "{}"), extra, testbed.Tool("b", "buy", `{"from": "{{a}}", "keep": "{{x}}"}`, "a", "extra"), testbed.Tool("c", "buy", "{}", "b"), testbed.Tool("d", "look", `{"q": "{{c}}"}`, "c"))})
	equal(t, "run", outline(run)+" "+balance(run), "exhausted: a=succeeded extra=skipped b=succeeded c=refused d=failed 0.02 0 0 0.005")
	equal(t, "calls", api.got(), `/buy {"from":"/buy {}","keep":"{{x}}"}; /buy {}`)
}

func TestAnAgentWithABudgetIsHeldToItsRunsLimits(t *testing.T) {
	e := newEnv(t, atCap, files{"tiers.yaml": testbed.Flat, "agents.yaml": "agents: {scout: {budget: 1, max_tokens: 2000}}"})
	scout := func(id, kind string, after ...string) *pb.NodeSpec {
		return &pb.NodeSpec{Id: id, Agent: "scout", Kind: kind, After: after, Input: &pb.NodeInput{Prompt: id}}
	}
	run := e.run(&pb.StartRunRequest{Budget: "1", Limits: &pb.Limits{MaxFanOut: 1}, Graph: graphOf(
		testbed.Chain("n", 1, 4500).GetNodes()[0], scout("extra", "explore", "n0"), scout("needed", "", "extra"), scout("wide", "", "extra"))})
	equal(t, "run", outline(run)+" "+fmt.Sprint(run.GetLedger().GetHops()), "exhausted: n0=succeeded extra=skipped needed=succeeded wide=refused 2")
	e.matchesBill(run)
}
