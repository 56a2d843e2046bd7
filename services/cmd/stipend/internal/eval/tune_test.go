package eval

import (
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stipend-run/stipend/pkg/config"
	"github.com/stipend-run/stipend/pkg/money"
	"github.com/stipend-run/stipend/pkg/schema"
)

// The intervals claim 95%, so of many samples about that share must cover the truth.
func TestIntervalsCover(t *testing.T) {
	const samples, rate, meanCost = 1000, 0.7, 1000
	var covered [3]int
	for seed := range uint64(samples) {
		rng, column := rand.New(rand.NewPCG(seed, 0)), make([]Outcome, 200)
		for i := range column {
			column[i] = Outcome{Cost: money.Amount(math.Round(rng.ExpFloat64() * meanCost)), Score: Judgement{Status: status(rng.Float64() < rate)}}
		}
		s, cost := summarize("", column), money.Amount(meanCost).Float()
		for i, e := range []*Estimate{s.Rate, s.PerTask, s.PerResolved} {
			truth := []float64{rate, cost, cost / rate}[i]
			covered[i] += count(e.Low <= truth && truth <= e.High)
		}
	}
	for _, n := range covered {
		if n < 925 || n > 975 {
			t.Errorf("covered %v of %d", covered, samples)
		}
	}
}

func TestBreakEven(t *testing.T) {
	// At a rate of 1/4, three tries at 1 cost 2.5 a task, and 10 for each that is resolved.
	if got := breakEven(3, 1, 10); got != 0.25 || breakEven(3, 2, 1) != 1 {
		t.Errorf("got %v", got)
	}
}

func TestTunerWeighsChecks(t *testing.T) {
	shape, err := schema.New(map[string]any{"type": "number"})
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		name      string
		wrong     [2]string // what the two cheap models say on every tenth task
		judgeCost money.Amount
		tolerance float64
		want      string
	}{
		{"their mistakes differ", [2]string{"1", "2"}, 5, 0, "[a b dear] agreement"},
		{"they err alike", [2]string{"1", "1"}, 5, 0, "[a dear] judge"},
		{"and the judge is dear", [2]string{"1", "1"}, 500, 0, "[dear] "},
		{"a mistake is malformed", [2]string{"x", "x"}, 5, 0, "[a dear] schema"},
		{"the loss is at the tolerance, and may be above it", [2]string{"1", "1"}, 500, 0.1, "[dear] "},
		{"the loss is well within it", [2]string{"1", "1"}, 500, 0.2, "[a] "},
	} {
		rows := make([][]Outcome, 100)
		for i := range rows {
			for model, cost := range []money.Amount{1, 2, 100} {
				o := Outcome{Answer: "0", Cost: cost}
				if model < 2 && i%10 == 0 {
					o.Answer = c.wrong[model]
				}
				o.Score.Status = status(o.Answer == "0")
				o.Blind = &Judgement{Status: o.Score.Status, Cost: c.judgeCost}
				rows[i] = append(rows[i], o)
			}
		}
		tuner := Tuner{Checks: []string{config.CheckAgreement, config.CheckJudge, config.CheckSchema}, Schema: shape, Tolerance: c.tolerance}
		tuned, err := tuner.Tune([]Strategy{Single("a"), Single("b"), Single("dear")}, rows)
		if err != nil {
			t.Fatal(err)
		} else if got := fmt.Sprint(tuned.Cascade.Ladder, " ", tuned.Cascade.Check); got != c.want {
			t.Errorf("%s: got %s, want %s", c.name, got, c.want)
		}
	}
}

func TestPlotOfOddStrategies(t *testing.T) {
	rows := [][]Outcome{{{Score: Judgement{Status: Unresolved}}, {Cost: 5, Score: Judgement{Status: JudgeFailed}}}}
	var svg strings.Builder
	report := Report{Strategies: Summarize([]Strategy{Single("<free>"), Single("unjudged")}, rows)}
	if err := report.WritePlot(&svg); err != nil || strings.Contains(svg.String(), "NaN") || !strings.Contains(svg.String(), "&lt;free&gt;") {
		t.Errorf("%v: %s", err, &svg)
	}
}
