package testbed

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/money"
)

// Span is what a backend has of a span. Times are Unix nanoseconds.
type Span struct {
	ID, Parent, Name string
	Start, End       int64
	Attributes       map[string]string
	// Whole is every field, as text.
	Whole string
}

// Spans are the spans of one run and its sub-runs.
type Spans []Span

// rounding allows for a backend that keeps a start and a duration in microseconds.
const rounding = 1000

// allowedParents are the roles that each role may be directly below.
var allowedParents = map[string][]string{
	"run": {"node"}, "loop": {"run"}, "plan": {"loop"}, "node": {"loop"}, "tool": {"node"}, "call": {"plan", "node", "tool", "run", "call"},
}

// Text is every field of every span.
func (spans Spans) Text() string {
	var text strings.Builder
	for _, s := range spans {
		text.WriteString(s.Whole + "\n")
	}
	return text.String()
}

// Hierarchy says what is wrong with the tree: its root, a role's place, or a span outside its parent's time.
func (spans Spans) Hierarchy(run *pb.Run) error {
	byID := map[string]Span{}
	for _, s := range spans {
		byID[s.ID] = s
	}
	for _, s := range spans {
		parent, role := byID[s.Parent], s.Attributes["stipend.role"]
		switch parentRole := parent.Attributes["stipend.role"]; {
		case role == "run" && s.Attributes["stipend.run.id"] == run.GetId():
		case !slices.Contains(allowedParents[role], parentRole), role == "call" && parentRole == "run" && run.GetKind() != pb.RunKind_RUN_KIND_EXTERNAL:
			return fmt.Errorf("%s is below %q", s.Name, parent.Name)
		case s.End < s.Start || s.Start < parent.Start || s.End > parent.End+rounding && parentRole != "call":
			return fmt.Errorf("%s is outside the time of %s", s.Name, parent.Name)
		}
	}
	return nil
}

// Sums says how the costs and the usage of all spans differ from the ledger's.
func (spans Spans) Sums(run *pb.Run) error {
	var cost money.Amount
	var got, want [2]int
	for _, s := range spans {
		if _, has := s.Attributes["stipend.cost"]; has != (s.Attributes["stipend.role"] == "call") {
			return fmt.Errorf("only calls have a cost, and all of them: not so for %s", s.Name)
		}
		cost += money.Of(s.Attributes["stipend.cost"])
		for i, key := range []string{"gen_ai.usage.input_tokens", "gen_ai.usage.output_tokens"} {
			tokens, _ := strconv.Atoi(s.Attributes[key])
			got[i] += tokens
		}
	}
	for _, c := range run.GetLedger().GetCharges() {
		want[0], want[1] = want[0]+int(c.GetInputTokens()), want[1]+int(c.GetOutputTokens())
	}
	if cost != Used(run) || got != want {
		return fmt.Errorf("the spans have %v and %v tokens, and the ledger %v and %v", cost, got, Used(run), want)
	}
	return nil
}
