package show

import (
	"cmp"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"strings"

	"golang.org/x/term"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/graph"
	"github.com/stipend-run/stipend/pkg/money"
)

const meterWidth = 24

// Progress shows a run as it goes.
type Progress interface {
	Update(*pb.Run)
	// Close makes way for the result.
	Close()
}

// NewProgress redraws a graph and a spend meter on a terminal, and writes plain lines anywhere else.
func NewProgress(out *os.File) Progress {
	if term.IsTerminal(int(out.Fd())) && term.IsTerminal(int(os.Stdout.Fd())) && os.Getenv("TERM") != "dumb" {
		return &screen{out: out}
	}
	return &lines{out: out}
}

type lines struct {
	out    io.Writer
	states map[string]pb.NodeState
}

func (l *lines) Update(run *pb.Run) {
	var text strings.Builder
	if l.states == nil {
		l.states = map[string]pb.NodeState{}
		fmt.Fprintln(&text, heading(run))
	}
	for _, n := range run.GetNodes() {
		if l.states[n.GetId()] == n.GetState() || n.GetState() == pb.NodeState_NODE_STATE_PENDING {
			continue
		}
		l.states[n.GetId()] = n.GetState()
		if fmt.Fprintf(&text, "%s %s", n.GetId(), nodeState(n)); n.GetCost() != "0" {
			fmt.Fprintf(&text, " on %s for %s", Line(cmp.Or(n.GetTier(), n.GetTool(), map[string]string{"judge": "the panel"}[n.GetSkill()], "a sub-run")), n.GetCost())
		}
		text.WriteString("\n")
	}
	fmt.Fprint(l.out, text.String())
}

func (*lines) Close() {}

func heading(run *pb.Run) string {
	text := fmt.Sprintf("run %s, budget %s %s", run.GetId(), run.GetLedger().GetBudget(), run.GetLedger().GetCurrency())
	if run.GetSimulated() {
		text += " (simulated)"
	}
	return text
}

type screen struct {
	out   *os.File
	drawn int
}

func (s *screen) Update(run *pb.Run) {
	width, height, err := term.GetSize(int(s.out.Fd()))
	if err != nil || width < 20 || height < 8 {
		width, height = 80, 24
	}
	var frame strings.Builder
	fmt.Fprintln(&frame, heading(run))
	// When the graph is taller than the screen, it scrolls with the first live node.
	nodes, room := run.GetNodes(), height-6
	first := max(0, min(len(nodes)-room, slices.IndexFunc(nodes, func(n *pb.Node) bool { return !graph.Ended(n.GetState()) })-1))
	if len(nodes) == 0 && run.GetKind() == pb.RunKind_RUN_KIND_PLANNED {
		fmt.Fprintln(&frame, "planning…")
	} else if len(nodes) > 0 {
		Table(&frame, nodeRows(nodes[first:min(first+room, len(nodes))]))
	}
	fmt.Fprintln(&frame, meter(run.GetLedger()), balance(run.GetLedger()))

	var text strings.Builder
	text.WriteString(s.erase())
	for line := range strings.Lines(frame.String()) {
		runes := []rune(strings.TrimRight(line, " \n"))
		fmt.Fprintln(&text, string(runes[:min(len(runes), width-1)]))
		s.drawn++
	}
	fmt.Fprint(s.out, text.String())
}

func (s *screen) Close() { fmt.Fprint(s.out, s.erase()) }

func (s *screen) erase() string {
	drawn := s.drawn
	if s.drawn = 0; drawn == 0 {
		return ""
	}
	return fmt.Sprintf("\r\x1b[%dA\x1b[J", drawn)
}

// meter draws spent, unconfirmed and held against the budget.
func meter(book *pb.Ledger) string {
	var bar strings.Builder
	budget, total, cells := math.Max(money.Of(book.GetBudget()).Float(), 1e-9), 0.0, 0
	for i, amount := range []string{book.GetSpent(), book.GetUnconfirmed(), book.GetHeld(), book.GetBudget()} {
		total += money.Of(amount).Float()
		for end := math.Min(math.Ceil(total/budget*meterWidth), meterWidth); cells < int(end) || i == 3 && cells < meterWidth; cells++ {
			bar.WriteRune([]rune("█▓▒·")[i])
		}
	}
	return "[" + bar.String() + "]"
}
