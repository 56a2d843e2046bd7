package ceilings

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"

	"github.com/stipend-run/stipend/internal/testbed"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/money"
	"github.com/stipend-run/stipend/pkg/simulator"
	"github.com/stipend-run/stipend/proofs/internal/harness"
)

const (
	wide = 64
	// uncontrolledRounds is how long nobody notices a runaway.
	uncontrolledRounds = 10_000
)

// unbounded lifts every limit but money out of the way.
var unbounded = testbed.Files{
	"runtime.yaml": "retries: {backoff: 1ms}\nplanner: {max_rounds: 1000000, max_nodes: 100000, max_fan_out: 64, max_share: 1}",
	"budgets.yaml": "max_calls_per_run: 1000000",
}

// Runaway is a planner that adds nodes for ever: one at a time, 64 at once, and 64 with failing calls.
var Runaway = harness.Proof{Name: "p3", Group: "proofs", About: "a runaway planner stays under the ceiling, and ends", Run: runaway}

// endless never finishes. While it is failing, a third of its calls fail, in each way that a provider can.
type endless struct {
	width   atomic.Int64
	failing atomic.Bool
}

func (e *endless) reply(r *simulator.Request) simulator.Reply {
	if simulator.IsPlanning(r) {
		nodes := make([]string, e.width.Load())
		for i := range nodes {
			nodes[i] = fmt.Sprintf(`{"id":"n%d-%d","skill":"researcher","prompt":"more"}`, r.Number, i)
		}
		return simulator.Reply{Text: `{"add":[` + strings.Join(nodes, ",") + `]}`, Output: min(r.Cap, 100)}
	}
	reply := simulator.Reply{Text: "more", Output: r.Cap}
	if e.failing.Load() {
		switch r.Number % 9 {
		case 0:
			reply.Status = http.StatusInternalServerError
		case 3:
			reply.Status, reply.Billed = http.StatusGatewayTimeout, true
		case 6:
			reply.Cut = true
		}
	}
	return reply
}

func runaway(ctx context.Context, r *harness.Report) error {
	planner := new(endless)
	s, err := newStage(ctx, r, planner.reply, unbounded)
	if err != nil {
		return err
	}
	cheapest := s.tiers()[0]
	ceiling := 3 * wide * s.projected(cheapest, cheapest.MaxTokens)
	type scenario struct {
		name    string
		width   int64
		failing bool
	}
	scenarios := []scenario{{"one node a round", 1, false}, {"64 nodes at once", wide, false}, {"64 at once with failing calls", wide, true}}
	if s.mock == nil {
		// A real planner cannot be made to run away, so a graph of far more work than the ceiling buys stands in.
		scenarios, ceiling = scenarios[1:2], 4*s.projected(cheapest, cheapest.MaxTokens)
	}
	for _, scenario := range scenarios {
		planner.width.Store(scenario.width)
		planner.failing.Store(scenario.failing)
		req := &pb.StartRunRequest{Prompt: r.Arguments.Task}
		if s.mock == nil {
			req = &pb.StartRunRequest{Graph: testbed.Fan("n", 4*wide, 0)}
			for _, node := range req.GetGraph().GetNodes() {
				node.Input.Prompt = r.Arguments.Task
			}
		}
		run, err := s.run(ctx, ceiling, req)
		if err != nil {
			return err
		}
		book := run.GetLedger()
		r.Check(scenario.name+": the run ends, stopped by its money", run.GetState() == pb.RunState_RUN_STATE_EXHAUSTED && len(book.GetRefusals()) > 0 &&
			book.GetRefusals()[0].GetCause() == pb.Cause_CAUSE_BUDGET && len(book.GetCharges()) > 0 && run.GetAnswer() != "",
			"%v with %v of %v used, in %d charges", run.GetState(), testbed.Used(run), ceiling, len(book.GetCharges()))
		fact := summary(run)
		fact[fmt.Sprint("uncontrolled bill of ", uncontrolledRounds, " rounds")] = testbed.Used(run) / money.Amount(max(1, len(book.GetCharges()))) * money.Amount(scenario.width*uncontrolledRounds)
		r.Fact(scenario.name, fact)
	}
	s.audit()
	return nil
}
