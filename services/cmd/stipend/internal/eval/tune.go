package eval

import (
	"cmp"
	"encoding/json"
	"errors"
	"math/bits"
	"slices"
	"strings"

	"github.com/stipend-run/stipend/pkg/answer"
	"github.com/stipend-run/stipend/pkg/config"
	"github.com/stipend-run/stipend/pkg/schema"
)

const (
	// MostModels limits what a tuner chooses from.
	MostModels = 12
	// longestLadder keeps the candidates few. The more there are, the likelier it is that one only looks good.
	longestLadder = 4
)

// Tuner picks a cascade from the outcomes of single models, by working out what each cascade would have made of them. It makes no call.
type Tuner struct {
	// Checks are those to try: agreement on Field, the judge by the outcomes' blind judgements, and Schema.
	Checks []string
	Field  string
	Schema *schema.Schema
	// Tolerance is how much of the best model's resolved rate may be given up.
	Tolerance float64
}

// Tuned is a cascade, with its own figures and those of the best single model on the same tasks.
type Tuned struct {
	Cascade config.Cascade `json:"cascade"`
	Summary Summary        `json:"summary"`
	Best    Summary        `json:"best"`
	Tried   int            `json:"tried"`
}

// sample is one model's outcome on one task, with what the free checks see of it.
type sample struct {
	*Outcome
	value        answer.Value
	usable, fits bool
}

// Tune returns the cheapest candidate whose resolved rate is within the tolerance of the best model's, even after
// one standard error of their difference is taken off. Without that margin, the choice would often be a lucky one.
func (t *Tuner) Tune(models []Strategy, rows [][]Outcome) (*Tuned, error) {
	rows = slices.DeleteFunc(slices.Clone(rows), func(row []Outcome) bool {
		return slices.ContainsFunc(row, func(o Outcome) bool { return o.Score.Status == JudgeFailed })
	})
	singles, order := Summarize(models, rows), make([]int, len(models))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(singles[a].Cost, singles[b].Cost) })
	best := slices.MaxFunc(order, func(a, b int) int { return singles[a].Resolved - singles[b].Resolved })
	if singles[best].Resolved == 0 {
		return nil, errors.New("no model resolved a task, so there is nothing to tune for")
	}
	samples, ones := t.samples(rows), slices.Repeat([]float64{1}, len(rows))
	tuned := &Tuned{Cascade: config.Cascade{Ladder: []string{models[best].Name}}, Summary: singles[best], Best: singles[best]}
	column, gains := make([]Outcome, len(rows)), make([]float64, len(rows))
	for _, c := range t.candidates(order) {
		for i, row := range samples {
			column[i] = t.play(c, row)
			gains[i] = float64(count(column[i].Score.Status == Resolved) - count(row[best].Score.Status == Resolved))
		}
		gain, deviation := ratioOf(gains, ones)
		summary := summarize("", column)
		if tuned.Tried++; gain-deviation >= -t.Tolerance && summary.Cost < tuned.Summary.Cost {
			tuned.Cascade, tuned.Summary = t.describe(c, models), summary
		}
	}
	tuned.Summary.Strategy = "tuned"
	return tuned, nil
}

func (t *Tuner) samples(rows [][]Outcome) [][]sample {
	samples := make([][]sample, len(rows))
	for i, row := range rows {
		for m := range row {
			s := sample{Outcome: &row[m], value: answer.Of(row[m].Answer, t.Field), usable: strings.TrimSpace(row[m].Answer) != "" && !row[m].Truncated}
			if t.Schema != nil {
				_, err := t.Schema.Find(s.Answer)
				s.fits = err == nil
			}
			samples[i] = append(samples[i], s)
		}
	}
	return samples
}

// candidate is a ladder of models, by their columns. One of a single rung has no check.
type candidate struct {
	ladder []int
	check  string
}

// candidates are the ladders that rise in cost, with each check that they are long enough for.
func (t *Tuner) candidates(byCost []int) (all []candidate) {
	for set := uint(1); set < 1<<len(byCost); set++ {
		if bits.OnesCount(set) > longestLadder {
			continue
		}
		var ladder []int
		for i, model := range byCost {
			if set&(1<<i) != 0 {
				ladder = append(ladder, model)
			}
		}
		if len(ladder) == 1 {
			all = append(all, candidate{ladder: ladder})
		}
		for _, check := range t.Checks {
			if len(ladder) > 2 || len(ladder) == 2 && check != config.CheckAgreement {
				all = append(all, candidate{ladder, check})
			}
		}
	}
	return all
}

// play is the outcome that the executor's cascade would reach, had its models said the same again.
func (t *Tuner) play(c candidate, row []sample) Outcome {
	o := Outcome{Score: Judgement{Status: Unresolved}}
	for i, model := range c.ladder {
		s, passed := row[model], false
		switch o.Calls, o.Cost = o.Calls+1, o.Cost+s.Cost; {
		case c.check == config.CheckSchema:
			passed = s.usable && s.fits
		case i == len(c.ladder)-1:
			passed = true
		case !s.usable:
		case c.check == config.CheckAgreement:
			passed = slices.ContainsFunc(c.ladder[:i], func(earlier int) bool { return row[earlier].usable && s.value.Same(row[earlier].value) })
		default:
			o.Cost, o.Checks, passed = o.Cost+s.Blind.Cost, o.Checks+s.Blind.Cost, s.Blind.Status == Resolved
		}
		if passed {
			o.Score.Status = s.Score.Status
			break
		}
	}
	return o
}

func (t *Tuner) describe(c candidate, models []Strategy) config.Cascade {
	cascade := config.Cascade{Check: c.check}
	for _, model := range c.ladder {
		cascade.Ladder = append(cascade.Ladder, models[model].Name)
	}
	switch c.check {
	case config.CheckAgreement:
		cascade.Field = t.Field
	case config.CheckSchema:
		_ = json.Unmarshal([]byte(t.Schema.JSON), &cascade.Schema) // it came from an object
	}
	return cascade
}
