package show

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/money"
)

// mostHops keeps the account of a large run readable. Past it, only hops that did not simply run are told.
const mostHops = 200

// Explain writes a run as an incident note: what happened, where the money went, and why each hop ran or did not.
func Explain(w io.Writer, run *pb.Run, events []*pb.Event) {
	book := run.GetLedger()
	fmt.Fprintf(w, "Run %s for %s is %s", run.GetId(), Line(run.GetPrincipal()), Word(run.GetState()))
	if run.GetEnded() != nil {
		fmt.Fprintf(w, " after %v", run.GetEnded().AsTime().Sub(run.GetStarted().AsTime()).Round(time.Millisecond))
	}
	fmt.Fprintln(w, ".")
	if run.GetReason() != "" {
		fmt.Fprintf(w, "Because: %s\n", Line(run.GetReason()))
	}
	fmt.Fprintf(w, "It %s. Tokens: %s. Hops: %s.\n", balance(book),
		outOf(book.GetTokens(), run.GetLimits().GetMaxTokens()), outOf(int64(book.GetHops()), int64(run.GetLimits().GetMaxHops())))
	if from := run.GetForkedFrom(); from != nil {
		fmt.Fprintf(w, "It is a fork of %s.\n", from.GetRunId())
	} else if parent := run.GetParent(); parent != nil {
		fmt.Fprintf(w, "It is node %s of run %s.\n", parent.GetNodeId(), parent.GetRunId())
	}
	if run.GetSimulated() {
		fmt.Fprintln(w, Simulated)
	}
	if len(book.GetCharges()) > 0 {
		fmt.Fprintln(w, "\nWhere the money went")
		Table(w, spending(run))
	}
	part(w, "Each hop", hops(run, events))
	part(w, "Skipped and refused", declined(book))
	part(w, "Not confirmed, or above its hold", doubtful(book))
	part(w, "Plans and people", decisions(run, events))
	waits(w, run)
}

func part(w io.Writer, heading string, lines []string) {
	if len(lines) > 0 {
		fmt.Fprintf(w, "\n%s\n%s\n", heading, Text(strings.Join(lines, "\n")))
	}
}

func outOf(used, limit int64) string {
	if limit == 0 {
		return strconv.FormatInt(used, 10)
	}
	return fmt.Sprintf("%d of %d", used, limit)
}

// spending sums the charges by node and by model or tool, dearest first.
func spending(run *pb.Run) [][]string {
	type key struct{ node, on string }
	type sum struct {
		cost          money.Amount
		calls, tokens int
	}
	sums, total := map[key]sum{}, money.Amount(0)
	for _, c := range run.GetLedger().GetCharges() {
		k := key{c.GetNodeId(), cmp.Or(c.GetModel(), c.GetTool())}
		if strings.HasPrefix(k.node, "plan:") {
			k.node = "(planner)"
		}
		sums[k] = sum{sums[k].cost + money.Of(c.GetCost()), sums[k].calls + 1, sums[k].tokens + int(c.GetInputTokens()+c.GetOutputTokens())}
		total += money.Of(c.GetCost())
	}
	keys := slices.SortedFunc(maps.Keys(sums), func(a, b key) int {
		return cmp.Or(cmp.Compare(sums[b].cost, sums[a].cost), cmp.Compare(a.node, b.node), cmp.Compare(a.on, b.on))
	})
	const most = 20
	if len(keys) > most {
		var rest sum
		for _, k := range keys[most:] {
			rest = sum{rest.cost + sums[k].cost, rest.calls + sums[k].calls, rest.tokens + sums[k].tokens}
		}
		others := key{node: fmt.Sprintf("(%d others)", len(keys)-most)}
		sums[others], keys = rest, append(keys[:most], others)
	}
	rows := [][]string{{"NODE", "ON", "CALLS", "TOKENS", "COST", "SHARE"}}
	for _, k := range keys {
		s := sums[k]
		rows = append(rows, []string{k.node, k.on, strconv.Itoa(s.calls), strconv.Itoa(s.tokens), s.cost.String(), fmt.Sprintf("%.0f%%", 100*s.cost.Float()/max(total.Float(), 1e-9))})
	}
	return rows
}

// hops tells of each node, with the reasons of its holds, its tool calls and its sub-runs below it.
func hops(run *pb.Run, events []*pb.Event) (lines []string) {
	details := map[string][]string{}
	detail := func(node, format string, args ...any) {
		details[node] = append(details[node], "    "+Line(fmt.Sprintf(format, args...)))
	}
	calls, tiers := map[string]*pb.ToolCalled{}, map[string]string{}
	for _, e := range events {
		switch kind := e.GetKind().(type) {
		case *pb.Event_Held:
			// Of an agent's many calls, only one that changes the tier is news.
			if h := kind.Held; h.GetReason() != "" && tiers[h.GetNodeId()] != h.GetTier() {
				tiers[h.GetNodeId()] = h.GetTier()
				detail(h.GetNodeId(), "%s, on %s: %s", Word(h.GetDecision()), cmp.Or(h.GetTier(), h.GetModel()), h.GetReason())
			}
		case *pb.Event_ToolCalled:
			calls[kind.ToolCalled.GetCallId()] = kind.ToolCalled
		case *pb.Event_ToolEnded:
			ended := kind.ToolEnded
			called := calls[ended.GetCallId()]
			detail(ended.GetNodeId(), "[%s] %s %s: %s%s", ended.GetCallId(), called.GetTool(), Short(called.GetArguments(), 80),
				strings.ReplaceAll(Word(ended.GetState()), "_", " "), because(ended.GetError()))
		case *pb.Event_NodeEnded:
			if ended := kind.NodeEnded; ended.GetExhausted() != "" && ended.GetError() == "" {
				detail(ended.GetNodeId(), "cut short%s", because(ended.GetExhausted()))
			}
		}
	}
	for _, sub := range run.GetSubRuns() {
		detail(sub.GetNodeId(), "sub-run %s: %s%s", sub.GetRunId(), Word(sub.GetState()), because(sub.GetReason()))
	}
	plain := 0
	for _, n := range run.GetNodes() {
		if len(lines) >= mostHops && n.GetState() == pb.NodeState_NODE_STATE_SUCCEEDED && details[n.GetId()] == nil {
			plain++
			continue
		}
		lines = append(append(lines, fmt.Sprintf("  %s (%s) %s", n.GetId(), n.GetKind(), fate(n))), details[n.GetId()]...)
	}
	if plain > 0 {
		lines = append(lines, fmt.Sprintf("  %d more ran as asked.", plain))
	}
	return lines
}

func because(reason string) string {
	if reason == "" {
		return ""
	}
	return ": " + Short(reason, 300)
}

func fate(n *pb.Node) string {
	spent := ""
	if n.GetCost() != "0" {
		spent = " after spending " + n.GetCost()
	}
	switch state := n.GetState(); {
	case n.GetReused():
		return "was reused, free"
	case state == pb.NodeState_NODE_STATE_SUCCEEDED && n.GetTier() != "":
		return fmt.Sprintf("ran on %s for %s", Line(n.GetTier()), n.GetCost())
	case state == pb.NodeState_NODE_STATE_SUCCEEDED:
		return "ran for " + n.GetCost()
	case state == pb.NodeState_NODE_STATE_FAILED:
		return "failed" + spent + because(n.GetError())
	case state < pb.NodeState_NODE_STATE_SUCCEEDED:
		return "is " + Word(state) + spent
	default:
		return "was " + Word(state) + spent + because(n.GetError())
	}
}

// declined is the skip log, sub-runs included.
func declined(book *pb.Ledger) (lines []string) {
	refusals := book.GetRefusals()
	for _, r := range refusals[:min(len(refusals), mostHops)] {
		line := fmt.Sprintf("  %s: %s (%s)", cmp.Or(r.GetNodeId(), "a call"), Word(r.GetDecision()), strings.ReplaceAll(Word(r.GetCause()), "_", "-"))
		if r.GetNeeded() != "" && r.GetLeft() != "" {
			line += fmt.Sprintf(", for a hold of %s with %s left", r.GetNeeded(), r.GetLeft())
		}
		if strings.ContainsAny(r.GetNodeId(), "/:") || r.GetNodeId() == "" { // no hop above tells of it
			line += because(r.GetReason())
		}
		lines = append(lines, line)
	}
	if more := len(refusals) - mostHops; more > 0 {
		lines = append(lines, fmt.Sprintf("  and %d more", more))
	}
	return lines
}

func doubtful(book *pb.Ledger) (lines []string) {
	for _, c := range book.GetCharges() {
		if c.GetOverrun() {
			lines = append(lines, fmt.Sprintf("  %s %s was billed %s on a hold of %s", c.GetId(), c.GetNodeId(), c.GetCost(), c.GetHeld()))
		} else if c.GetStatus() == pb.ChargeStatus_CHARGE_STATUS_UNCONFIRMED {
			lines = append(lines, fmt.Sprintf("  %s %s counts its whole hold of %s%s", c.GetId(), c.GetNodeId(), c.GetCost(), because(c.GetNote())))
		}
	}
	return lines
}

// decisions lists what the planner and people decided, with the time since the start.
func decisions(run *pb.Run, events []*pb.Event) (lines []string) {
	for _, e := range events {
		var what string
		switch kind := e.GetKind().(type) {
		case *pb.Event_Patched:
			if patch := kind.Patched.GetPatch(); len(patch.GetAdd())+len(patch.GetCancel()) > 0 || kind.Patched.GetExhausted() != "" {
				what = fmt.Sprintf("round %d added %d and canceled %d%s", kind.Patched.GetRound(), len(patch.GetAdd()), len(patch.GetCancel()),
					because(cmp.Or(kind.Patched.GetExhausted(), patch.GetReason())))
			}
		case *pb.Event_PatchRejected:
			what = "a plan was rejected" + because(kind.PatchRejected.GetReason())
		case *pb.Event_ApprovalResolved:
			answer := kind.ApprovalResolved
			what = fmt.Sprintf("%s was %s by %s%s", cmp.Or(answer.GetCallId(), answer.GetNodeId()), Word(answer.GetState()), cmp.Or(answer.GetBy(), "its timeout"), because(answer.GetReason()))
		case *pb.Event_RunPaused:
			what = "paused" + because(kind.RunPaused.GetReason())
		case *pb.Event_ToppedUp:
			what = fmt.Sprintf("topped up from %s to %s by %s", kind.ToppedUp.GetPrevious(), kind.ToppedUp.GetBudget(), kind.ToppedUp.GetBy())
		}
		if what != "" {
			lines = append(lines, fmt.Sprintf("  +%v %s", e.GetTime().AsTime().Sub(run.GetStarted().AsTime()).Round(time.Millisecond), what))
		}
	}
	return lines
}
