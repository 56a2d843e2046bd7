package show

import (
	"cmp"
	"fmt"
	"io"
	"strconv"
	"strings"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/ledger"
)

// mostRows keeps a large run's tables readable. JSON has every row.
const mostRows = 60

// Simulated is on every output of a run that the simulator served.
const Simulated = "SIMULATED: no real model was called, and no money was spent."

// Run writes a run's answer, graph and ledger.
func Run(w io.Writer, run *pb.Run) {
	if answer := strings.TrimSpace(Text(run.GetAnswer())); answer != "" {
		fmt.Fprintf(w, "%s\n\n", answer)
	}
	if sources(w, run); len(run.GetNodes()) > 0 {
		section(w, nodeRows(run.GetNodes()))
	}
	if rows := toolRows(run); len(rows) > 1 {
		section(w, rows)
	}
	if rows := stepRows(run); len(rows) > 1 {
		section(w, rows)
	}
	Ledger(w, run)
	waits(w, run)
}

func nodeRows(nodes []*pb.Node) [][]string {
	rows := [][]string{{"NODE", "SKILL", "AFTER", "STATE", "TIER", "DECISION", "COST"}}
	for _, n := range nodes {
		rows = append(rows, []string{n.GetId(), cmp.Or(n.GetAgent(), n.GetTool(), n.GetSkill()), Short(strings.Join(n.GetAfter(), ", "), 30), nodeState(n), n.GetTier(), Word(n.GetDecision()), n.GetCost()})
	}
	return rows
}

func nodeState(n *pb.Node) string {
	if n.GetReused() {
		return "reused"
	}
	if n.GetTruncated() && n.GetState() == pb.NodeState_NODE_STATE_SUCCEEDED {
		return "succeeded (cut at the cap)"
	}
	return Word(n.GetState())
}

// Ledger writes a run's charges, what was refused or failed, and its balance.
func Ledger(w io.Writer, run *pb.Run) {
	book := run.GetLedger()
	if len(book.GetCharges()) > 0 {
		rows := [][]string{{"CALL", "MODEL", "IN", "OUT", "HELD", "COST", "STATUS"}}
		for _, c := range book.GetCharges() {
			status := Word(c.GetStatus())
			if c.GetOverrun() {
				status = "overrun"
			} else if c.GetCache() != nil {
				status = "cached"
			}
			rows = append(rows, []string{
				cmp.Or(c.GetNodeId(), strings.TrimPrefix(c.GetId(), ledger.RunOf(c.GetId())+".")), cmp.Or(c.GetModel(), c.GetTool()),
				strconv.Itoa(int(c.GetInputTokens())), strconv.Itoa(int(c.GetOutputTokens())), c.GetHeld(), c.GetCost(), status,
			})
		}
		section(w, rows)
	}
	if notes := troubles(run); len(notes) > 0 {
		fmt.Fprintf(w, "%s\n\n", strings.Join(notes, "\n"))
	}
	state := Word(run.GetState())
	if run.GetPartial() && run.GetKind() != pb.RunKind_RUN_KIND_EXTERNAL {
		state += ", so the answer is partial"
	}
	fmt.Fprintf(w, "Run %s for %s: %s\n", run.GetId(), Line(run.GetPrincipal()), state)
	if reason := run.GetReason(); reason != "" {
		fmt.Fprintf(w, "Because: %s\n", Text(reason))
	}
	fmt.Fprintln(w, "Ledger: "+balance(book))
	if run.GetContinues() != "" {
		fmt.Fprintf(w, "The budget is what run %s of the same job left.\n", run.GetContinues())
	}
	if run.GetSimulated() {
		fmt.Fprintln(w, Simulated)
	}
}

func troubles(run *pb.Run) (notes []string) {
	const most = 10
	for _, r := range run.GetLedger().GetRefusals() {
		verb := map[pb.Decision]string{pb.Decision_DECISION_SKIP: "skipped", pb.Decision_DECISION_REFUSE: "refused"}[r.GetDecision()]
		notes = append(notes, fmt.Sprintf("%s was %s: %s", cmp.Or(r.GetNodeId(), "a call"), verb, Text(r.GetReason())))
	}
	for _, n := range run.GetNodes() {
		if n.GetState() == pb.NodeState_NODE_STATE_FAILED {
			notes = append(notes, fmt.Sprintf("%s failed: %s", n.GetId(), Line(n.GetError())))
		}
	}
	if len(notes) > most {
		return append(notes[:most], fmt.Sprintf("… and %d more", len(notes)-most))
	}
	return notes
}

func balance(book *pb.Ledger) string {
	text := fmt.Sprintf("spent %s of %s %s", book.GetSpent(), book.GetBudget(), book.GetCurrency())
	if book.GetUnconfirmed() != "0" {
		text += ", unconfirmed " + book.GetUnconfirmed()
	}
	if book.GetSaved() != "" {
		text += ", saved " + book.GetSaved()
	}
	if book.GetHeld() != "0" {
		text += ", held " + book.GetHeld()
	}
	return text + ", remaining " + book.GetRemaining()
}

func section(w io.Writer, rows [][]string) {
	Table(w, rows[:min(len(rows), mostRows+1)])
	if more := len(rows) - 1 - mostRows; more > 0 {
		fmt.Fprintf(w, "… and %d more: use --json for all\n", more)
	}
	fmt.Fprintln(w)
}
