package server_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"connectrpc.com/connect/v2"

	"github.com/stipend-run/stipend/internal/testbed"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/money"
	"github.com/stipend-run/stipend/pkg/simulator"
)

func TestCase16ASubRunSpendsFromItsParent(t *testing.T) {
	gate := testbed.NewGate()
	e := newEnv(t, func(r *request) reply { return reply{Text: "found", Output: r.Cap, Before: gate.Hold} }, files{"tiers.yaml": testbed.Flat, "runtime.yaml": "lanes: {run: 2}"})
	run := e.start(&pb.StartRunRequest{Budget: "1", Graph: graphOf(subRunNode("child", "0.40", testbed.Chain("n", 1, 2500)))})
	e.arrive(gate, 1)
	equal(t, "only the call is held", balance(e.get(run.GetId())), "0 0 0.25 0.75")
	gate.Open()
	run = e.settled(run)
	equal(t, "parent", outline(run)+" "+balance(run)+" "+run.GetAnswer(), "completed: child=succeeded 0.25 0 0 0.75 found")
	equal(t, "charge", run.GetLedger().GetCharges()[0].GetNodeId()+" "+run.GetNodes()[0].GetCost(), "child/n0 0.25")
	equal(t, "hops", run.GetLedger().GetHops(), 2)
	child := e.await(run.GetSubRuns()[0].GetRunId())
	equal(t, "child", balance(child)+" "+child.GetParent().GetRunId(), "0.25 0 0 0.15 "+run.GetId())
	e.matchesBill(run)
}

func TestCase17ASubRunExhaustsItsCeiling(t *testing.T) {
	e := newEnv(t, atCap, files{"tiers.yaml": testbed.Flat})
	run := e.run(&pb.StartRunRequest{Budget: "1", Graph: graphOf(subRunNode("child", "0.30", testbed.Chain("n", 2, 2000)), testbed.Chain("next", 1, 1000).GetNodes()[0])})
	equal(t, "parent", outline(run)+" "+balance(run), "exhausted: child=refused next0=succeeded 0.3 0 0 0.7")
	sub := run.GetSubRuns()[0]
	equal(t, "typed result", sub.GetState(), pb.RunState_RUN_STATE_EXHAUSTED)
	equal(t, "child", outline(e.await(sub.GetRunId())), "exhausted: n0=succeeded n1=refused")
	equal(t, "the child's end", e.story(sub.GetRunId(), "run_ended"), "run_ended")
	equal(t, "the parent's end", e.story(run.GetId(), "sub_run", "run_ended"), "sub_run_started sub_run_ended run_ended")
	e.matchesBill(run)
}

func TestCancelGoesDownTheTree(t *testing.T) {
	api, gate := newToolAPI(t), testbed.NewGate()
	e := newEnv(t, func(*request) reply { return reply{Text: "ok", Before: gate.Hold} }, api.with(nil))
	inner := graphOf(append(testbed.Chain("n", 2, 0).GetNodes(), testbed.Tool("slow", "buy", `{"slow": 1}`))...)
	run := e.start(&pb.StartRunRequest{Budget: "1", Graph: graphOf(subRunNode("child", "", graphOf(subRunNode("grandchild", "", inner))))})
	e.arrive(gate, 1)
	e.arrive(api.gate, 1)
	go func() {
		e.watch(run.GetId(), func(event *pb.Event) bool { return event.GetRunSealed() != nil })
		gate.Open()
	}()
	run = e.cancelRun(run.GetId())
	child := e.await(run.GetSubRuns()[0].GetRunId())
	grandchild := e.await(child.GetSubRuns()[0].GetRunId())
	equal(t, "tree", outline(run)+" "+outline(child)+" "+word(grandchild.GetState()), "canceled: child=canceled canceled: grandchild=canceled canceled")
	equal(t, "the tool's call", toolStates(grandchild)+" "+run.GetLedger().GetUnconfirmed(), "buy=canceled 0.01")
	equal(t, "spent", run.GetLedger().GetSpent(), e.mock.Owed().String())
	equal(t, "calls", e.mock.Calls(), 1)
}

func TestASubRunWaitsThroughItsParent(t *testing.T) {
	api := newToolAPI(t)
	e := newEnv(t, atCap, api.with(files{"tiers.yaml": testbed.Flat}))
	inner := graphOf(testbed.Tool("ask", "post", "{}"), testbed.Chain("n", 1, 3000).GetNodes()[0])
	inner.Nodes[1].After = []string{"ask"}
	run := e.run(&pb.StartRunRequest{Budget: "0.5", Pause: true, Graph: graphOf(testbed.Chain("own", 1, 3000).GetNodes()[0], subRunNode("child", "", inner, "own0"))})
	equal(t, "for the approval", outline(run), "waiting: own0=succeeded child=running")
	e.restart()
	resolved, err := e.Runs.ResolveApproval(e.ctx, &pb.ResolveApprovalRequest{RunId: run.GetId(), ApprovalId: run.GetApprovals()[0].GetId(), Approve: new(true), Wait: true})
	e.must(err)
	equal(t, "for the parent's money", outline(resolved.GetRun())+" "+resolved.GetRun().GetPause().GetNeeded(), "waiting: own0=succeeded child=waiting 0.3")
	e.restart()
	run = e.topUp(run.GetId(), "0.7")
	equal(t, "run", outline(run)+" "+balance(run)+" "+api.got(), "completed: own0=succeeded child=succeeded 0.6 0 0 0.1 /post {}")
	e.matchesBill(run)
}

func TestNoTreeOfRunsPassesACeiling(t *testing.T) {
	e := newEnv(t, func(r *request) reply { return reply{Text: "ok", Output: 1 + int(r.Number)*37%r.Cap} }, files{"tiers.yaml": testbed.Flat})
	var roots []*pb.Run
	for seed := range uint64(12) {
		rng := rand.New(rand.NewPCG(seed, 0))
		var grow func(depth int) *pb.Graph
		grow = func(depth int) *pb.Graph {
			graph := testbed.Fan("n", 1+rng.IntN(3), int32(500+rng.IntN(1500)))
			for i := range rng.IntN(depth + 1) {
				graph.Nodes = append(graph.Nodes, subRunNode(fmt.Sprint("sub", i), fmt.Sprintf("0.%d", 1+rng.IntN(9)), grow(depth-1)))
			}
			return graph
		}
		roots = append(roots, e.run(&pb.StartRunRequest{Budget: "0.6", Graph: grow(3)}))
		for queue := roots[len(roots)-1:]; len(queue) > 0; queue = queue[1:] {
			var below money.Amount
			for _, sub := range queue[0].GetSubRuns() {
				queue = append(slices.Clip(queue), e.await(sub.GetRunId())) // which audits it
				below += testbed.Used(queue[len(queue)-1])
			}
			if below > testbed.Used(queue[0]) {
				t.Fatalf("seed %d: sub-runs used %v of their parent's %v", seed, below, testbed.Used(queue[0]))
			}
		}
	}
	e.matchesBill(roots...)
}

func TestANamedAgentDelegatesUnderCeilings(t *testing.T) {
	api := newToolAPI(t)
	lead, scout := testbed.Turns(testbed.Calls("ask_scout", `{"task": "x"}`, "ask_spender", `{"task": "y"}`), reply{Text: "merged"}), testbed.Turns(testbed.Calls("look", "{}"), reply{Text: "seen"})
	e := newEnv(t, func(r *request) reply {
		if strings.HasPrefix(r.System, "Lead") {
			return lead(r)
		}
		return scout(r)
	}, api.with(files{"agents.yaml": `agents:
  lead: {instructions: Lead., delegates: [scout, spender], budget: 0.5}
  scout: {description: Looks., tools: [look], tier: ` + testbed.Dear + `, budget: 0.2}
  spender: {budget: 0.0001}`}))
	run := e.run(&pb.StartRunRequest{Budget: "1", Graph: graphOf(&pb.NodeSpec{Id: "a", Agent: "lead", Input: &pb.NodeInput{Prompt: "go"}})})
	equal(t, "run", outline(run)+" "+run.GetAnswer(), "completed: a=succeeded merged")
	own := e.await(run.GetSubRuns()[0].GetRunId())
	equal(t, "the lead's own run", own.GetLedger().GetBudget()+" "+toolStates(own), "0.5 ask_scout=succeeded ask_spender=failed")
	contains(t, e.mock.Bill()[3].Prompt, "seen", "is exhausted")
	equal(t, "the scout's tier", e.mock.Bill()[1].Model, "large")
	e.matchesBill(run)
}

func TestAForkReusesWhatWasSettled(t *testing.T) {
	api := newToolAPI(t)
	e := newEnv(t, func(r *request) reply { return reply{Text: r.Model + " on " + r.Prompt, Output: r.Cap} }, api.with(nil))
	source := e.run(&pb.StartRunRequest{Principal: "acme", Budget: "0.021", Graph: graphOf(
		testbed.Tool("t", "buy", "{}"), testbed.Node("a", "t"), testbed.Node("b", "a"))})
	equal(t, "source", outline(source), "exhausted: t=succeeded a=succeeded b=refused")
	fork := func(req *pb.ForkRunRequest) *pb.Run {
		req.RunId, req.Wait = source.GetId(), true
		forked, err := e.Runs.ForkRun(e.ctx, req)
		e.must(err)
		return forked.GetRun()
	}
	e.restart()
	rest := fork(&pb.ForkRunRequest{Budget: "1", JobKey: "once"})
	equal(t, "the rest", outline(rest)+" "+decisions(rest), "completed: t=succeeded a=succeeded b=succeeded pebble/proceed")
	contains(t, rest.GetAnswer(), "Output of a:\nsmall on a")
	equal(t, "reused", fmt.Sprint(rest.GetNodes()[1].GetReused(), rest.GetNodes()[1].GetCost(), rest.GetPrincipal()), "true0acme/_/_")
	equal(t, "a repeat", fork(&pb.ForkRunRequest{Budget: "1.0", JobKey: "once"}).GetId(), rest.GetId())

	dear := fork(&pb.ForkRunRequest{NodeId: "a", Budget: "0.06", Ladder: []string{testbed.Dear}})
	equal(t, "no tier but the ladder's", outline(dear)+" "+decisions(dear), "exhausted: t=succeeded a=succeeded b=refused boulder/branch")
	equal(t, "tool calls", api.got(), "/buy {}")
	equal(t, "bill", testbed.Used(source)+testbed.Used(rest)+testbed.Used(dear), e.mock.Owed()+money.Of("0.01"))

	for want, req := range map[string]*pb.ForkRunRequest{"has no node": {NodeId: "z"}, "not a tier": {Ladder: []string{"z"}}, "budget": {Budget: "lots"}} {
		req.RunId = source.GetId()
		_, err := e.Runs.ForkRun(e.ctx, req)
		refused(t, err, connect.CodeInvalidArgument, want)
	}
	_, err := e.as("acme", pb.Right_RIGHT_RUN).Runs.ForkRun(e.ctx, &pb.ForkRunRequest{RunId: source.GetId()})
	refused(t, err, connect.CodePermissionDenied, "read")
}

func TestAPlannedRunIsForked(t *testing.T) {
	e := newEnv(t, simulator.Default, nil)
	source := e.run(&pb.StartRunRequest{Prompt: "Why?", Budget: "1"})
	forked, err := e.Runs.ForkRun(e.ctx, &pb.ForkRunRequest{RunId: source.GetId(), NodeId: "brief", Ladder: []string{testbed.Cheap}, Wait: true})
	e.must(err)
	run := forked.GetRun()
	equal(t, "fork", outline(run)+" "+decisions(run), outline(source)+" pebble/proceed pebble/proceed")
	e.matchesBill(source, run)
}

func TestADryRunQuotesTheWorstCase(t *testing.T) {
	api := newToolAPI(t)
	e := newEnv(t, func(r *request) reply {
		if r.Body.Get("tools").Exists() && testbed.Turn(r) < 2 {
			return reply{ToolCalls: testbed.Calls("buy", fmt.Sprintf(`{"n": %d}`, r.Number)).ToolCalls, Output: r.Cap}
		}
		return reply{Text: strings.Repeat("word ", r.Cap), Output: r.Cap}
	}, api.with(nil))
	agent := testbed.Agent("agent", "buy")
	agent.Input.MaxTurns = 3
	req := &pb.StartRunRequest{Budget: "10", DryRun: true, Graph: graphOf(
		testbed.Node("b", "a"), testbed.Node("a"), testbed.Tool("t", "buy", "{}"), agent, subRunNode("sub", "0.5", testbed.Chain("n", 2, 0), "b"))}
	dry, err := e.Runs.StartRun(e.ctx, req)
	e.must(err)
	listed, err := e.Runs.ListRuns(e.ctx, &pb.ListRunsRequest{})
	e.must(err)
	equal(t, "what it started", fmt.Sprint(len(listed.GetRuns()), e.mock.Calls(), api.got()), "0 0")

	req.DryRun = false
	run, held := e.run(req), map[string]money.Amount{}
	for _, charge := range run.GetLedger().GetCharges() {
		node, _, _ := strings.Cut(charge.GetNodeId(), "/")
		held[node] += money.Of(charge.GetHeld())
	}
	for _, line := range dry.GetQuote().GetNodes() {
		if worst := money.Of(line.GetWorstCase()); worst < held[line.GetNodeId()] || line.GetNodeId() != "agent" && worst > held[line.GetNodeId()]*5/4 {
			t.Errorf("%s was quoted %v, and held %v", line.GetNodeId(), worst, held[line.GetNodeId()])
		}
	}
	equal(t, "lines and hops", fmt.Sprint(len(dry.GetQuote().GetNodes()), dry.GetQuote().GetHops()), fmt.Sprint(5, run.GetLedger().GetHops()))
	_, err = e.Runs.StartRun(e.ctx, &pb.StartRunRequest{Prompt: "x", DryRun: true})
	refused(t, err, connect.CodeInvalidArgument, "needs a graph")
}
