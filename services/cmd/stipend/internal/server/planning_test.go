package server_test

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stipend-run/stipend/internal/testbed"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/simulator"
)

// plans is a script whose planner gives these replies in turn, and then {}. Other calls go to rest.
func plans(rest testbed.Script, replies ...string) testbed.Script {
	var turn atomic.Int32
	return func(r *request) reply {
		if !simulator.IsPlanning(r) {
			return rest(r)
		}
		if i := int(turn.Add(1)) - 1; i < len(replies) {
			return reply{Text: replies[i]}
		}
		return reply{Text: "{}"}
	}
}

func callers(run *pb.Run) string {
	var ids []string
	for _, charge := range run.GetLedger().GetCharges() {
		ids = append(ids, charge.GetNodeId())
	}
	return strings.Join(ids, " ")
}

func TestThePlannerSeesOutcomesAndMoneyAndIsMetered(t *testing.T) {
	e := newEnv(t, plans(testbed.Echo,
		"Here you go:\n```json\n"+`{"add": [{"id": "facts", "skill": "researcher", "prompt": "find it"}]}`+"\n```",
		`{"add": [{"id": "check", "skill": "validator", "prompt": "check it", "after": ["facts"]}, {"id": "reply", "skill": "answer"}]}`), nil)
	run := e.run(&pb.StartRunRequest{Prompt: "the goal", Budget: "1"})
	equal(t, "run", outline(run), "completed: facts=succeeded check=succeeded reply=succeeded")
	equal(t, "calls", callers(run), "plan:1 facts plan:2 check reply")
	equal(t, "answer", run.GetAnswer(), "re: the goal")
	bill := e.mock.Bill()
	contains(t, bill[0].Prompt, "Goal: the goal", "Remaining budget: 0.8 USD", "0.2 kept", testbed.Dear)
	contains(t, bill[2].Prompt, "Remaining budget: 0.79", `facts (researcher, after []): succeeded: "re: find it"`)
	contains(t, bill[4].Prompt, "Output of check:\nre: check it")
	e.matchesBill(run)
}

func TestIllegalPatchesAreRepairedAndThenReplaced(t *testing.T) {
	nine := `{"add": [` + strings.Repeat(`{"id": "x", "skill": "researcher"},`, 8) + `{"id": "y", "skill": "researcher"}]}`
	for patch, reason := range map[string]string{
		"no idea": "no JSON object", `{"add": [{"id": "a", "model": "mock/large"}]}`: "unknown field", nine: "1 nodes too many",
		`{"add": [{"id": "a", "skill": "hacker"}]}`: "not a skill", `{"cancel": ["ghost"]}`: "no live node",
		`{"add": [{"id": "a", "after": ["b"]}, {"id": "b", "after": ["a"]}]}`:       "cycle",
		`{"add": [{"id": "a", "skill": "answer"}, {"id": "b", "after": ["a"]}]}`:    "runs last",
		`{"add": [{"id": "a", "skill": "answer"}, {"id": "b", "skill": "answer"}]}`: "second answer",
	} {
		t.Run(reason, func(t *testing.T) {
			e := newEnv(t, plans(testbed.Echo, patch, `{"add": [{"id": "fine", "skill": "answer"}]}`, patch, patch, patch), nil)
			repaired := e.run(&pb.StartRunRequest{Prompt: "compare tea and coffee", Budget: "1"})
			equal(t, "repaired", callers(repaired), "plan:1 plan:1 fine")
			contains(t, e.mock.Bill()[1].Prompt, "rejected", reason)
			replaced := e.run(&pb.StartRunRequest{Prompt: "compare tea and coffee", Budget: "1"})
			equal(t, "replaced", outline(replaced), "completed: research-1=succeeded research-2=succeeded distill=succeeded answer=succeeded")
			equal(t, "planner calls", strings.Count(callers(replaced), "plan:"), 3)
			e.matchesBill(repaired, replaced)
		})
	}
}

func TestTheDeterministicPlanner(t *testing.T) {
	e := newEnv(t, testbed.Echo, nil)
	chosen := e.run(&pb.StartRunRequest{Prompt: "Compare Go, Rust and Zig for CLIs.", Budget: "1", Planner: pb.Planner_PLANNER_DETERMINISTIC})
	equal(t, "when chosen", fmt.Sprint(len(chosen.GetNodes()), strings.Contains(callers(chosen), "plan:")), "5 false")
	equal(t, "its third subject", chosen.GetNodes()[2].GetOutput(), "re: Research Zig.")
	small := e.run(&pb.StartRunRequest{Prompt: "Compare Go, Rust and Zig.", Budget: "0.02"})
	equal(t, "on a small budget", outline(small)+" "+decisions(small), "completed: answer=succeeded pebble/downgrade")
	none := e.run(&pb.StartRunRequest{Prompt: "anything", Budget: "0.001"})
	equal(t, "on too small a budget", outline(none)+" "+balance(none), "exhausted: answer=refused 0 0 0 0.001")
	e.matchesBill(chosen, small)
}

func TestAnOutcomeTriggersPlanningWithoutWaitingForSiblings(t *testing.T) {
	slow := testbed.NewGate()
	e := newEnv(t, plans(func(r *request) reply {
		if strings.HasPrefix(r.Prompt, "slow") {
			return reply{Text: "late", Before: slow.Hold}
		}
		if strings.HasPrefix(r.Prompt, "quick") {
			<-slow.Arrived
		}
		return testbed.Echo(r)
	}, `{"add": [{"id": "slow", "prompt": "slow"}, {"id": "quick", "prompt": "quick"}, {"id": "parked"}, {"id": "later"}], "wait": ["parked", "later"]}`,
		`{"cancel": ["slow"], "resume": ["later"]}`), nil)
	id := e.start(&pb.StartRunRequest{Prompt: "goal", Budget: "1"}).GetId()
	e.watch(id, func(event *pb.Event) bool { return event.GetRunStopping() != nil })
	equal(t, "while the canceled call is in flight", e.get(id).GetState(), pb.RunState_RUN_STATE_RUNNING)
	slow.Open()
	run := e.await(id)
	equal(t, "run", outline(run), "completed: slow=canceled quick=succeeded parked=canceled later=succeeded answer=succeeded")
	e.matchesBill(run)
}

func TestAnEndlessPlannerOnAFreeModelMeetsTheBounds(t *testing.T) {
	const free = "order: [pebble]\ntiers: {pebble: {model: mock/gratis, max_tokens: 99}}"
	for bound, replaced := range map[string]files{
		"max_rounds": {"runtime.yaml": "planner: {max_rounds: 3}"}, "max_nodes": {"runtime.yaml": "planner: {max_nodes: 3}"},
		"max_calls_per_run": {"budgets.yaml": "max_calls_per_run: 7"},
	} {
		t.Run(bound, func(t *testing.T) {
			replaced["tiers.yaml"] = free
			e := newEnv(t, func(r *request) reply { return reply{Text: fmt.Sprintf(`{"add": [{"id": "n%d"}]}`, r.Number)} }, replaced)
			run := e.run(&pb.StartRunRequest{Prompt: "for ever", Budget: "0"})
			equal(t, "run", outline(run), "exhausted: n1=succeeded n3=succeeded n5=succeeded answer=succeeded")
			contains(t, run.GetReason(), bound)
		})
	}
}

func TestTheAnswerTakesAsMuchEvidenceAsTheReserveBuys(t *testing.T) {
	e := newEnv(t, plans(func(r *request) reply {
		if strings.Contains(r.System, "final answer") {
			return reply{Text: "short"}
		}
		return reply{Text: strings.Repeat("é", 40_000), Output: 500}
	}, `{"add": [{"id": "a"}, {"id": "b"}, {"id": "answer", "skill": "answer"}]}`), nil)
	run := e.run(&pb.StartRunRequest{Prompt: "goal", Budget: "0.05"})
	equal(t, "run", outline(run)+" "+run.GetAnswer(), "exhausted: a=succeeded b=succeeded answer=succeeded short")
	contains(t, e.mock.Bill()[3].Prompt, "Output of a:\néé", "Output of b:\néé")
	e.matchesBill(run)
}
