package show

import (
	"cmp"
	"fmt"
	"io"
	"strconv"
	"strings"
	"unicode"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/money"
)

// Approval writes what a person is asked. The arguments are whole, and nothing in them is invisible.
func Approval(w io.Writer, a *pb.Approval) {
	cost := ""
	if money.Of(a.GetPrice()) > 0 {
		cost = ", which may cost " + a.GetPrice()
	}
	var arguments strings.Builder
	for _, r := range a.GetArguments() {
		if unicode.IsPrint(r) {
			arguments.WriteRune(r)
		} else {
			fmt.Fprintf(&arguments, `\u%04x`, r)
		}
	}
	fmt.Fprintf(w, "Approval %s: node %s wants %s%s. It expires %s.\n  %s\n", a.GetId(), a.GetNodeId(), Line(a.GetTool()), cost, Time(a.GetExpires()), arguments.String())
}

// waits writes what a run waits for, and the commands that answer it.
func waits(w io.Writer, run *pb.Run) {
	for _, a := range run.GetApprovals() {
		Approval(w, a)
		fmt.Fprintf(w, "Try: stipend approvals approve %s (or reject)\n", a.GetId())
	}
	if pause := run.GetPause(); pause != nil {
		fmt.Fprintf(w, "Paused until %s: %s\nTry: stipend runs top-up %s TOTAL\n", Time(pause.GetExpires()), Line(pause.GetReason()), run.GetId())
	}
}

// sources writes where the tool results that the answer cites came from. A citation of no result gets no line.
func sources(w io.Writer, run *pb.Run) {
	var lines []string
	for _, node := range run.GetNodes() {
		for _, use := range node.GetToolCalls() {
			if use.GetState() == pb.ToolState_TOOL_STATE_SUCCEEDED && strings.Contains(run.GetAnswer(), "["+use.GetId()+"]") {
				lines = append(lines, fmt.Sprintf("[%s] %s\n", use.GetId(), Line(cmp.Or(use.GetSource(), use.GetTool()))))
			}
		}
	}
	if len(lines) > 0 {
		fmt.Fprintf(w, "Sources:\n%s\n", strings.Join(lines, ""))
	}
}

func toolRows(run *pb.Run) [][]string {
	rows := [][]string{{"TOOL CALL", "TOOL", "ARGUMENTS", "STATE"}}
	for _, node := range run.GetNodes() {
		for _, use := range node.GetToolCalls() {
			rows = append(rows, []string{use.GetId(), Short(use.GetTool(), 40), Short(use.GetArguments(), 50), Word(use.GetState())})
		}
	}
	return rows
}

// Quote writes a dry run.
func Quote(w io.Writer, quote *pb.GraphQuote) {
	rows := [][]string{{"NODE", "TIER", "CALLS", "TOKENS", "WORST CASE"}}
	for _, line := range quote.GetNodes() {
		rows = append(rows, []string{line.GetNodeId(), line.GetTier(), strconv.Itoa(int(line.GetCalls())), strconv.FormatInt(line.GetTokens(), 10), line.GetWorstCase()})
	}
	section(w, rows)
	fmt.Fprintf(w, "Worst case: %s %s, %d tokens, %d hops. Nothing was started.\n", quote.GetWorstCase(), quote.GetCurrency(), quote.GetTokens(), quote.GetHops())
	if money.Of(quote.GetWorstCase()) > money.Of(quote.GetBudget()) {
		fmt.Fprintf(w, "The budget of %s is lower, so calls may be downgraded or refused. The run cannot pass it.\n", quote.GetBudget())
	} else {
		fmt.Fprintf(w, "The budget of %s covers that.\n", quote.GetBudget())
	}
}
