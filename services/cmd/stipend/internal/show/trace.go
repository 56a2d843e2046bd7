package show

import (
	"bufio"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
)

const barWidth = 24

// Trace writes a waterfall. A span that is still open lasts until now.
func Trace(w io.Writer, trace *pb.GetTraceResponse, now time.Time) error {
	end := func(s *pb.Span) time.Time {
		if s.GetEnd() == nil {
			return now
		}
		return s.GetEnd().AsTime()
	}
	root := trace.GetSpans()[0]
	began := root.GetStart().AsTime()
	length := max(1, end(root).Sub(began))
	column := func(at time.Time) int {
		return max(0, min(barWidth, int(barWidth*at.Sub(began).Seconds()/length.Seconds())))
	}

	out := bufio.NewWriter(w)
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "SPAN\tWHEN\tTOOK\tCOST\tNOTES")
	for _, s := range trace.GetSpans() {
		from := min(column(s.GetStart().AsTime()), barWidth-1)
		to := max(column(end(s)), from+1)
		bar := strings.Repeat("·", from) + strings.Repeat("█", to-from) + strings.Repeat("·", barWidth-to)
		fmt.Fprintf(table, "%s%s\t%s\t%s\t%s\t%s\n", strings.Repeat("  ", int(s.GetDepth())), Short(s.GetName(), 48), bar,
			took(end(s).Sub(s.GetStart().AsTime())), s.GetSubtotal(), Short(strings.Join(spanNotes(s), ", "), 100))
	}
	_ = table.Flush() // out keeps the error
	fmt.Fprintf(out, "\nTrace %s: spent %s %s", trace.GetTraceId(), trace.GetSpent(), trace.GetCurrency())
	if trace.GetUnconfirmed() != "0" {
		fmt.Fprint(out, ", unconfirmed ", trace.GetUnconfirmed())
	}
	if fmt.Fprintln(out); trace.GetSimulated() {
		fmt.Fprintln(out, Simulated)
	}
	return out.Flush()
}

func took(d time.Duration) string {
	if d < time.Second {
		return fmt.Sprintf("%.1fms", max(0, d).Seconds()*1000)
	}
	return d.Round(10 * time.Millisecond).String()
}

// spanNotes are a span's tokens, and whatever about it was not plain sailing.
func spanNotes(s *pb.Span) (notes []string) {
	add := func(note string, plain ...string) {
		if note != "" && !slices.Contains(plain, note) && !slices.Contains(notes, note) {
			notes = append(notes, note)
		}
	}
	attributes := s.GetAttributes()
	if in := attributes["gen_ai.usage.input_tokens"]; in != "" {
		add(in + " in, " + attributes["gen_ai.usage.output_tokens"] + " out")
	}
	add(attributes["stipend.planner"])
	for _, event := range s.GetEvents() {
		if event.GetName() == "stipend.decision" {
			add(event.GetAttributes()["stipend.decision"], "proceed", "refuse", "skip") // the last two are also how the span ends
		} else {
			add(strings.ReplaceAll(strings.TrimPrefix(event.GetName(), "stipend."), "_", " "), "tool started", "waiting", "resumed")
		}
	}
	switch {
	case s.GetError() != "":
		add(s.GetError())
	case s.GetEnd() == nil:
		add("still open")
	default:
		add(attributes["stipend.state"], "succeeded", "completed")
	}
	return notes
}
