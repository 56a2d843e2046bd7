package eval

import (
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/stipend-run/stipend/pkg/config"
	"github.com/stipend-run/stipend/pkg/money"
	"github.com/stipend-run/stipend/services/cmd/stipend/internal/show"
)

// Report is all that an eval found.
type Report struct {
	// Done of the set's Tasks were finished by every strategy. The figures are of those alone.
	Tasks     int    `json:"tasks"`
	Done      int    `json:"done"`
	JobKey    string `json:"jobKey"`
	Currency  string `json:"currency"`
	Simulated bool   `json:"simulated"`
	// Used is what every run has spent or left unconfirmed, scoring and unfinished tasks included.
	Budget     money.Amount `json:"budget"`
	Used       money.Amount `json:"used"`
	Strategies []Summary    `json:"strategies"`
	Tuned      *Tuned       `json:"tuned,omitempty"`
	Outcomes   []Outcome    `json:"outcomes"`
}

// shown are the strategies, and the tuned one after them.
func (r *Report) shown() []Summary {
	if r.Tuned == nil {
		return r.Strategies
	}
	return append(slices.Clip(r.Strategies), r.Tuned.Summary)
}

// figure gives an amount to three significant digits, with no exponent.
func figure(amount float64) string {
	if amount <= 0 {
		return "0"
	}
	return strconv.FormatFloat(amount, 'f', max(0, 2-int(math.Floor(math.Log10(amount)))), 64)
}

func percent(share float64) string { return fmt.Sprintf("%.1f%%", 100*share) }

func (e *Estimate) text(format func(float64) string) string {
	if e == nil {
		return "-"
	}
	return fmt.Sprintf("%s (%s to %s)", format(e.Value), format(e.Low), format(e.High))
}

// WriteTable writes the comparison, and what a reader should know before trusting it.
func (r *Report) WriteTable(w io.Writer) {
	rows := [][]string{{"STRATEGY", "RESOLVED", "RATE (95% CI)", "CALLS", "COST", "CHECKS", "PER CALL", "PER RESOLVED (95% CI)"}}
	for _, s := range r.shown() {
		rows = append(rows, []string{
			s.Strategy, fmt.Sprint(s.Resolved, "/", s.Tasks-s.JudgeFailed), s.Rate.text(percent), strconv.Itoa(s.Calls),
			figure(s.Cost.Float()), figure(s.Checks.Float()), figure(s.PerCall), s.PerResolved.text(figure),
		})
	}
	show.Table(w, rows)
	fmt.Fprintln(w)
	var scoring money.Amount
	for _, s := range r.Strategies {
		for _, note := range s.notes() {
			fmt.Fprintf(w, "%s: %s\n", show.Line(s.Strategy), show.Line(note))
		}
		scoring += s.Scoring
	}
	fmt.Fprintf(w, "%d of %d tasks. Used %v of %v %s, of which %v for scoring, which no strategy's cost includes.\n", r.Done, r.Tasks, r.Used, r.Budget, r.Currency, scoring)
	if r.Simulated {
		fmt.Fprintln(w, show.Simulated)
	}
}

func (s *Summary) notes() (notes []string) {
	note := func(applies bool, format string, args ...any) {
		if applies {
			notes = append(notes, fmt.Sprintf(format, args...))
		}
	}
	if rate := s.BreakEven; rate != nil {
		note(*rate < 1, "%s costs more for each resolved task if it resolves under %s", CheapestRetries, percent(*rate))
		note(*rate == 1, "%s saves nothing on it, whatever it resolves", CheapestRetries)
	}
	note(s.Troubled > 0, "%d runs failed or ran out, the first because %s", s.Troubled, s.Trouble)
	note(s.JudgeFailed > 0, "%d tasks are judge-failed and left out, the first because %s", s.JudgeFailed, s.JudgeTrouble)
	note(s.Judges > 1, "the panel's agreement is %s, with %d of %d verdicts disputed", percent(s.Agreement), s.Disputed, s.Verdicts)
	note(s.SelfJudged > 0, "%d of %d verdicts are self-judged: a judge's model wrote the answer", s.SelfJudged, s.Verdicts)
	return notes
}

// WriteYAML writes the cascade as evals.yaml takes it.
func (t *Tuned) WriteYAML(w io.Writer) error {
	var text strings.Builder
	fmt.Fprintf(&text, "# On %d tasks it resolves %s at %s a task. The best single model, %s, resolves %s at %s.\n", t.Summary.Tasks,
		percent(t.Summary.Rate.Value), figure(t.Summary.PerTask.Value), show.Line(t.Best.Strategy), percent(t.Best.Rate.Value), figure(t.Best.PerTask.Value))
	fmt.Fprintf(&text, "# It was picked from %d candidates on those same tasks: try it on others with `stipend eval --strategy tuned`.\n", t.Tried)
	if err := config.WriteYAML(&text, map[string]any{"cascades": map[string]any{t.Summary.Strategy: t.Cascade}}); err != nil {
		return err
	}
	_, err := io.WriteString(w, text.String())
	return err
}
