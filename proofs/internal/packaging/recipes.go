package packaging

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"

	"github.com/stipend-run/stipend/internal/testbed"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/money"
	"github.com/stipend-run/stipend/pkg/simulator"
	"github.com/stipend-run/stipend/proofs/internal/harness"
)

// Recipes has each framework's recipe finish a task with a tool call, and then loop for ever.
var Recipes = harness.Proof{
	Name: "recipes", Group: "interop", About: "LangGraph, the OpenAI Agents SDK and Pydantic AI on the compatible endpoints",
	Install: []harness.Install{afresh(`test -d venv || python3 -m venv venv
		venv/bin/pip install --quiet --no-compile --requirement "$REPO/docs/examples/recipes/requirements.txt"`)},
	Run: recipes,
}

func recipes(ctx context.Context, r *harness.Report) error {
	const budget, secret, answer = "0.25", "swordfish", "The word is known."
	var endless atomic.Bool
	p, mock, err := r.Mocked(ctx, func(request *simulator.Request) simulator.Reply {
		if endless.Load() || !strings.Contains(request.Body.Raw, secret) {
			return simulator.Reply{ToolCalls: []simulator.ToolCall{{Name: "look_up", Arguments: "{}"}}, Output: min(request.Cap, 1000)}
		}
		return simulator.Reply{Text: answer}
	}, testbed.Files{"tiers.yaml": "order: [standard]\ntiers: {standard: {model: mock/large, max_tokens: 1000}}"})
	if err != nil {
		return err
	}
	for _, name := range []string{"langgraph", "openai_agents", "pydantic_ai"} {
		for _, loops := range []bool{false, true} {
			endless.Store(loops)
			billed := len(mock.Bill())
			output, failure := shell(ctx, r.Installed(), `python "$REPO/docs/examples/recipes/with_`+name+`.py"`, clientOf(p)...)
			listed, err := p.Runs.ListRuns(ctx, &pb.ListRunsRequest{PageSize: 1})
			if err != nil || len(listed.GetRuns()) == 0 {
				return fmt.Errorf("%s made no run: %w\n%s", name, err, output)
			}
			bill, book := mock.Bill()[billed:], listed.GetRuns()[0].GetLedger()
			owed := testbed.Price(bill)
			ok, what := failure == nil && len(bill) == 2 && strings.Contains(output, answer), " finishes a task with a tool call"
			if loops {
				ok, what = strings.Contains(output, "Stopped by the budget") && owed > money.Of(budget)/2, " is stopped in an endless loop"
			}
			ok = ok && owed <= money.Of(budget) && owed.String() == book.GetSpent()
			r.Check(name+what, ok, "%d calls, billed %v, spent %s of %s", len(bill), owed, book.GetSpent(), book.GetBudget())
			if !ok {
				fmt.Println(output)
			}
		}
	}
	return nil
}
