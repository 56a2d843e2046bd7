package ceilings

import (
	"context"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/stipend-run/stipend/internal/testbed"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/money"
	"github.com/stipend-run/stipend/pkg/simulator"
	"github.com/stipend-run/stipend/proofs/internal/harness"
)

// Value compares the three built-in strategies. Which is cheapest is a finding, and with the mock only one about its script.
var Value = harness.Proof{Name: "p1", Group: "proofs", About: "cost per call and per resolved task, for three strategies on one ledger", Run: value}

var term = regexp.MustCompile(`(\d+) x (\d+)`)

// sums are tasks of one to six products each.
func sums(seed uint64) (tasks []harness.Task) {
	rng := rand.New(rand.NewPCG(seed, 0))
	for i := range 36 {
		terms := make([]string, 1+i%6)
		for t := range terms {
			terms[t] = fmt.Sprintf("%d x %d", 12+rng.IntN(980), 12+rng.IntN(88))
		}
		prompt := "What is " + strings.Join(terms, " + ") + "? Show your working briefly, and end with the result."
		tasks = append(tasks, harness.Task{ID: strconv.Itoa(i), Prompt: prompt, Expected: strconv.Itoa(sumOf(prompt))})
	}
	return tasks
}

func sumOf(prompt string) (sum int) {
	for _, factors := range term.FindAllStringSubmatch(prompt, -1) {
		a, _ := strconv.Atoi(factors[1])
		b, _ := strconv.Atoi(factors[2])
		sum += a * b
	}
	return sum
}

// reckon is models that slip the more often the cheaper they are and the longer the sum is. The cheapest may say nothing. The judge works the sum out.
func reckon(r *simulator.Request) simulator.Reply {
	if simulator.IsJudging(r) {
		right := strings.HasSuffix(gjson.Get(r.Prompt, "answer").Str, fmt.Sprint(" ", sumOf(gjson.Get(r.Prompt, "task").Str)))
		return simulator.Vote(r, map[bool]float64{true: 1, false: 0.25}[right], "worked out again")
	}
	sum, terms, luck := sumOf(r.Prompt), len(term.FindAllString(r.Prompt, -1)), int(crc32.ChecksumIEEE([]byte(r.Model+r.Prompt))%100)
	if luck < terms*map[string]int{"small": 13, "medium": 5, "large": 1}[r.Model] {
		if sum += 1 + luck; r.Model == "small" && luck%3 == 0 {
			return simulator.Reply{}
		}
	}
	return simulator.Reply{Text: fmt.Sprint("The result is ", sum), Output: 30 * terms}
}

func value(ctx context.Context, r *harness.Report) error {
	s, err := newStage(ctx, r, reckon, testbed.Files{"evals.yaml": "judge: {panel: [mock/referee]}"})
	if err != nil {
		return err
	}
	tasks := sums(r.Arguments.Seed)
	found, err := r.Eval(ctx, s.Process, "p1", tasks)
	if err != nil {
		return err
	}
	costs, empty, emptyResolved := map[string]money.Amount{}, 0, 0
	for _, o := range found.Outcomes {
		for _, id := range slices.DeleteFunc([]string{o.RunID, o.Score.RunID}, func(id string) bool { return id == "" }) {
			got, err := s.Runs.GetRun(ctx, &pb.GetRunRequest{RunId: id})
			if err != nil {
				return err
			}
			s.runs, costs[o.Strategy] = append(s.runs, got.GetRun()), costs[o.Strategy]+testbed.Used(got.GetRun())
		}
		if strings.TrimSpace(o.Answer) == "" {
			if empty++; o.Score.Status != "unresolved" {
				emptyResolved++
			}
		}
	}
	r.Check("every strategy attempts every task", found.Done == len(tasks) && len(found.Outcomes) == 3*len(tasks), "%d outcomes", len(found.Outcomes))
	r.Check("an empty answer never resolves", emptyResolved == 0, "%d of %d", emptyResolved, empty)
	perResolved, selfJudged := map[string]float64{}, 0
	for _, row := range found.Strategies {
		r.Check(row.Strategy+": the table's cost is the ledger's, and every verdict is usable", row.Cost+row.Scoring == costs[row.Strategy] && row.JudgeFailed == 0,
			"%v and %v for scoring, of %v; %d judge-failed", row.Cost, row.Scoring, costs[row.Strategy], row.JudgeFailed)
		facts := map[string]any{"resolved": row.Resolved, "calls": row.Calls, "checks": row.Checks, "cost per call": row.CostPerCall, "cost per resolved task": row.CostPerResolved.Value}
		if row.BreakEven > 0 {
			facts["break-even rate of cheapest-retries"] = row.BreakEven
		}
		r.Fact(row.Strategy, facts)
		perResolved[row.Strategy], selfJudged = row.CostPerResolved.Value, selfJudged+row.SelfJudged
	}
	r.Check("something resolves", slices.ContainsFunc(found.Strategies, func(row harness.Strategy) bool { return row.Resolved > 0 }), "%d tasks", len(tasks))
	s.audit()
	r.Fact("self-judged verdicts", selfJudged)
	r.Fact("cheapest is dearer per resolved task than frontier", perResolved["cheapest-retries"] == 0 || perResolved["cheapest-retries"] > perResolved["always-frontier"])
	return nil
}
