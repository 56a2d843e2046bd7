package eval

import (
	"cmp"
	"math"

	"github.com/stipend-run/stipend/pkg/money"
)

// z makes an interval of 95%.
const z = 1.959964

// Estimate is a figure with its 95% confidence interval.
type Estimate struct {
	Value float64 `json:"value"`
	Low   float64 `json:"low"`
	High  float64 `json:"high"`
}

// Summary is one strategy over a task set. A task whose judge failed says nothing of the strategy, so no rate or mean counts it.
type Summary struct {
	Strategy    string `json:"strategy"`
	Tasks       int    `json:"tasks"`
	Resolved    int    `json:"resolved"`
	JudgeFailed int    `json:"judgeFailed"`
	// Troubled counts the runs that failed or ran out, and Trouble is the first one's reason.
	Troubled int    `json:"troubled"`
	Trouble  string `json:"trouble,omitempty"`
	// Cost includes Checks, and not Scoring, which is the eval's own.
	Calls   int          `json:"calls"`
	Cost    money.Amount `json:"cost"`
	Checks  money.Amount `json:"checks"`
	Scoring money.Amount `json:"scoring"`
	// PerCall is the cost of one answer with its check.
	PerCall float64 `json:"costPerCall"`
	// These are nil where they would divide by zero.
	Rate        *Estimate `json:"resolvedRate"`
	PerTask     *Estimate `json:"costPerTask"`
	PerResolved *Estimate `json:"costPerResolved"`
	// BreakEven is the resolved rate below which cheapest-retries costs more for each resolved task than this strategy.
	BreakEven *float64 `json:"breakEven,omitempty"`
	// Verdicts counts those of a panel of Judges, and Agreement is their mean.
	Judges       int     `json:"judges"`
	Verdicts     int     `json:"verdicts"`
	Agreement    float64 `json:"agreement"`
	Disputed     int     `json:"disputed"`
	SelfJudged   int     `json:"selfJudged"`
	JudgeTrouble string  `json:"judgeTrouble,omitempty"`
}

// Summarize sums up each column of an eval's rows.
func Summarize(strategies []Strategy, rows [][]Outcome) []Summary {
	summaries := make([]Summary, len(strategies))
	for i, s := range strategies {
		column := make([]Outcome, len(rows))
		for t, row := range rows {
			column[t] = row[i]
		}
		summaries[i] = summarize(s.Name, column)
	}
	for i, s := range strategies {
		for j, rival := range summaries {
			if cheap := summaries[i].PerCall; s.Name == CheapestRetries && s.Cascade.GetName() == "" && j != i && rival.PerResolved != nil && cheap > 0 {
				summaries[j].BreakEven = new(breakEven(len(s.Cascade.GetLadder()), cheap, rival.PerResolved.Value))
			}
		}
	}
	return summaries
}

// breakEven solves (r + (1-r)·attempts)·perCall / r = rival: a task that resolves takes one call, and any other all of them.
func breakEven(attempts int, perCall, rival float64) float64 {
	if rival <= perCall {
		return 1
	}
	return float64(attempts) / (rival/perCall - 1 + float64(attempts))
}

func summarize(name string, column []Outcome) Summary {
	s := Summary{Strategy: name, Tasks: len(column)}
	var costs, wins, ones []float64
	for _, o := range column {
		s.Calls, s.Cost, s.Checks, s.Scoring = s.Calls+o.Calls, s.Cost+o.Cost, s.Checks+o.Checks, s.Scoring+o.Score.Cost
		if o.Trouble != "" {
			s.Troubled, s.Trouble = s.Troubled+1, cmp.Or(s.Trouble, o.Trouble)
		}
		if o.Score.Status == JudgeFailed {
			s.JudgeFailed, s.JudgeTrouble = s.JudgeFailed+1, cmp.Or(s.JudgeTrouble, o.Score.Reason)
			continue
		}
		won := count(o.Score.Status == Resolved)
		s.Resolved, costs, wins, ones = s.Resolved+won, append(costs, o.Cost.Float()), append(wins, float64(won)), append(ones, 1)
		s.Judges, s.Verdicts, s.Agreement = max(s.Judges, o.Score.Judges), s.Verdicts+count(o.Score.Judges > 0), s.Agreement+o.Score.Agreement
		s.Disputed, s.SelfJudged = s.Disputed+count(o.Score.Disputed), s.SelfJudged+count(o.Score.SelfJudged)
	}
	s.PerCall, s.Agreement = s.Cost.Float()/float64(max(s.Calls, 1)), s.Agreement/float64(max(s.Verdicts, 1))
	s.Rate, s.PerTask, s.PerResolved = wilson(s.Resolved, len(wins)), ratio(costs, ones), ratio(costs, wins)
	return s
}

func count(truth bool) int {
	if truth {
		return 1
	}
	return 0
}

// wilson is the score interval of a proportion, which stays honest at 0% and 100%.
func wilson(wins, of int) *Estimate {
	if of == 0 {
		return nil
	}
	n := float64(of)
	p := float64(wins) / n
	middle, spread := p+z*z/(2*n), z*math.Sqrt(p*(1-p)/n+z*z/(4*n*n))
	return &Estimate{p, max(0, min(p, (middle-spread)/(1+z*z/n))), min(1, max(p, (middle+spread)/(1+z*z/n)))}
}

// ratio is one sum over another. Its interval is taken on the logarithm, so it stays above zero.
func ratio(over, under []float64) *Estimate {
	value, deviation := ratioOf(over, under)
	if math.IsNaN(value) || math.IsInf(value, 0) {
		return nil
	} else if value == 0 {
		return new(Estimate)
	}
	factor := math.Exp(z * deviation / value)
	return &Estimate{value, value / factor, value * factor}
}

// ratioOf is one sum over another, with its standard error by the delta method.
func ratioOf(over, under []float64) (value, deviation float64) {
	var top, bottom, squares float64
	for i := range over {
		top, bottom = top+over[i], bottom+under[i]
	}
	value = top / bottom
	for i := range over {
		residual := over[i] - value*under[i]
		squares += residual * residual
	}
	n := float64(len(over))
	return value, math.Sqrt(squares*n/max(n-1, 1)) / bottom
}
