package main

import (
	"encoding/xml"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/stipend-run/stipend/internal/testbed"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/money"
	"github.com/stipend-run/stipend/pkg/simulator"
)

// doubling is twelve tasks. The small model fails every third, the medium one every fourth, and the judge is always right.
func doubling() (tasks string, script testbed.Script) {
	tasks = "id,prompt,expected\n"
	for n := 1; n <= 12; n++ {
		tasks += fmt.Sprintf("t%d,double %d,%d.000\n", n, n, 2*n)
	}
	return tasks, func(r *simulator.Request) simulator.Reply {
		var n int
		if simulator.IsJudging(r) {
			_, _ = fmt.Sscanf(gjson.Get(r.Prompt, "task").Str, "double %d", &n)
			right := gjson.Get(gjson.Get(r.Prompt, "answer").Str, "result").Int() == int64(2*n)
			return simulator.Vote(r, map[bool]float64{true: 1}[right], "checked")
		}
		_, _ = fmt.Sscanf(r.Prompt, "double %d", &n)
		if every := map[string]int{"small": 3, "medium": 4}[r.Model]; every > 0 && n%every == 0 {
			n = -every
		}
		return simulator.Reply{Text: fmt.Sprintf(`{"result": %d}`, 2*n), Output: map[string]int{"small": 20, "medium": 20, "large": 400}[r.Model]}
	}
}

func TestEvalComparesStrategies(t *testing.T) {
	s := newShell(t)
	tasks, script := doubling()
	p := s.serve(script, nil)
	s.write(testbed.Files{"tasks.csv": tasks})
	report := gjson.Parse(s.do("eval tasks.csv --json --out found --job-key k", 0, "12/12 tasks"))
	s.equal("resolved", report.Get("strategies.#.resolved").Raw, "[12,8,12]")
	s.equal("calls", report.Get("strategies.#.calls").Raw, "[12,20,16]")
	s.equal("self-judged", report.Get("strategies.#.selfJudged").Raw, "[0,12,8]")
	s.equal("the provider's bill", report.Get("used").Str, s.mock.Owed().String())
	for _, entry := range s.mock.Bill() {
		if strings.Contains(entry.Prompt, ".000") && !strings.Contains(entry.Prompt, `"expected":`) {
			t.Errorf("an expected answer reached a strategy: %s", entry.Prompt)
		}
	}
	plot, err := os.ReadFile(filepath.Join(s.home, "found", "plot.svg"))
	s.must(err)
	var drawn struct {
		Circles []struct{} `xml:"circle"`
	}
	s.must(xml.Unmarshal(plot, &drawn))
	s.equal("points and their legend", len(drawn.Circles), 6)

	calls := s.mock.Calls()
	s.do("eval tasks.csv --job-key k", 0, "66.7% (39.1% to 86.2%)", "if it resolves under", "12 of 12 verdicts are self-judged")
	s.equal("calls after a repeat", s.mock.Calls(), calls)

	s.do("eval tasks.csv --strategy pebble,nope", exitUsage, `"nope" is not a strategy`)
	s.do("eval tasks.csv --strategy pebble,mock/nope", exitUsage, "has no price")
	s.do("eval tasks.csv --tune --strategy cascade", exitUsage, "tiers or models")
	s.equal("calls after mistakes", s.mock.Calls(), calls)

	p.Stop()
	s.write(testbed.Files{"config/evals.yaml": "judge: {bar: 0.9}"})
	s.up()
	s.do("eval tasks.csv --job-key k --strategy always-frontier", 0)
	s.equal("a new rubric buys the verdicts again, and no answer", s.mock.Calls(), calls+12)
}

func TestEvalReportsOnItsPanel(t *testing.T) {
	s := newShell(t)
	tasks, script := doubling()
	s.serve(func(r *simulator.Request) simulator.Reply {
		switch judging := simulator.IsJudging(r); {
		case judging && strings.Contains(r.Prompt, "double 7"):
			return simulator.Reply{Text: "Pass."}
		case judging && r.Model == "flat":
			return simulator.Vote(r, 1, "all is well")
		}
		return script(r)
	}, testbed.Files{"evals.yaml": "judge: {panel: [boulder, mock/medium, mock/flat]}"})
	s.write(testbed.Files{"tasks.csv": tasks, "one.csv": "prompt\ndouble 7"})
	s.do("eval tasks.csv --strategy pebble", 0, " 7/11 ", "1 tasks are judge-failed", "agreement is 87.9%, with 4 of 11 verdicts disputed")
	s.do("eval one.csv --strategy pebble", exitFailed, "no answer could be judged")
}

func TestEvalStopsAtItsBudgetAndGoesOn(t *testing.T) {
	s := newShell(t)
	tasks, script := doubling()
	p := s.serve(script, testbed.Files{"budgets.yaml": "principals: {poor: {day: 0.1}}"})
	s.write(testbed.Files{"tasks.csv": tasks})
	const command = "eval tasks.csv --strategy boulder --match --field result --json "
	done := gjson.Get(s.do(command+"--job-key k --budget 0.2", exitStopped, "raise --budget", "--job-key k"), "done").Int()
	if done == 0 || done == 12 || s.mock.Owed() > money.Of("0.2") {
		t.Errorf("%d tasks for %v", done, s.mock.Owed())
	}
	s.equal("resolved", gjson.Get(s.do(command+"--job-key k --budget 1", 0), "strategies.0.resolved").Int(), int64(12))
	s.equal("calls", s.mock.Calls(), 12)

	s.do(command+"--job-key c --principal poor", exitStopped, "day cap")
	p.Stop()
	s.write(testbed.Files{"config/budgets.yaml": "principals: {poor: {day: 1}}"})
	s.up()
	s.do(command+"--job-key c --principal poor", 0)
	s.equal("calls after the cap is raised", s.mock.Calls(), 24)
}

func TestInterruptedEvalReportsWhatItHas(t *testing.T) {
	s, gate := newShell(t), testbed.NewGate()
	s.serve(func(*simulator.Request) simulator.Reply { return simulator.Reply{Text: "1", Before: gate.Hold} }, nil)
	s.write(testbed.Files{"tasks.csv": "prompt,expected" + strings.Repeat("\nsay 1,1", 10_000)})
	var report strings.Builder
	command := s.command(strings.Fields("eval tasks.csv --strategy pebble --match --json --parallel 2")...)
	command.Stdout = &report
	s.must(command.Start())
	<-gate.Arrived
	s.must(command.Process.Signal(os.Interrupt))
	gate.Open()
	_ = command.Wait() // the state says how it ended
	s.equal("exit code", command.ProcessState.ExitCode(), exitFailed)
	s.equal("every call is reported", gjson.Get(report.String(), "done").Int(), int64(s.mock.Calls()))
}

func TestTunedCascadeDoesWhatWasPredicted(t *testing.T) {
	for _, check := range []string{"agreement", "judge"} {
		t.Run(check, func(t *testing.T) {
			s := newShell(t)
			tasks, script := doubling()
			p := s.serve(script, nil)
			s.write(testbed.Files{"tasks.csv": tasks})
			yaml := s.do("eval tasks.csv --tune --match --field result --strategy boulder,mock/medium,pebble --out found --check "+check, 0, "check: "+check)
			predicted, err := os.ReadFile(filepath.Join(s.home, "found", "report.json"))
			s.must(err)
			p.Stop()
			s.write(testbed.Files{"config/evals.yaml": yaml})
			s.up()
			measured := s.do("eval tasks.csv --match --field result --strategy tuned --json", 0)
			const figures = ".[resolved,calls,cost,checks]"
			s.equal("figures", gjson.Get(measured, "strategies.0"+figures).Raw, gjson.GetBytes(predicted, "tuned.summary"+figures).Raw)
			s.equal("resolved", gjson.Get(measured, "strategies.0.resolved").Int(), int64(12))
		})
	}
}

func TestKilledCascadeBuysNothingSettledAgain(t *testing.T) {
	// The calls are pebble, its judge, mock/medium, its judge, and boulder. The server dies during each.
	for fatal := range int64(5) {
		t.Run(fmt.Sprint(fatal+1), func(t *testing.T) {
			s, gate := newShell(t), testbed.NewGate()
			_, script := doubling()
			p := s.serve(func(r *simulator.Request) simulator.Reply {
				reply := script(r)
				if r.Number == fatal+1 {
					reply.Before = gate.Hold
				}
				return reply
			}, nil)
			started, err := p.Runs.StartRun(s.ctx, &pb.StartRunRequest{Budget: "1", Graph: &pb.Graph{Nodes: []*pb.NodeSpec{{
				Id: "n", Input: &pb.NodeInput{Prompt: "double 12"}, Cascade: &pb.Cascade{Ladder: []string{testbed.Cheap, "mock/medium", testbed.Dear}},
			}}}})
			s.must(err)
			<-gate.Arrived
			p.Kill()
			got, err := s.up().Runs.GetRun(s.ctx, &pb.GetRunRequest{RunId: started.GetRun().GetId(), Wait: true})
			s.must(err)
			s.must(testbed.Audit(got.GetRun()))
			s.equal("answer", got.GetRun().GetAnswer(), `{"result": 24}`)
			s.equal("calls: five, and the one that was lost", s.mock.Calls(), 6)
			bill := s.mock.Bill()
			s.equal("spent", got.GetRun().GetLedger().GetSpent(), (s.mock.Owed() - testbed.Price(bill[fatal:fatal+1])).String())
		})
	}
}
