package executor

import (
	"fmt"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
)

// repeats finds an agent's loops: the same call, again and again, with nothing changed.
// Running the tests again after an edit is none, and neither is polling something whose answer moves.
type repeats map[signature]*repeat

type signature struct{ tool, arguments string }

type repeat struct {
	times int
	last  *pb.ToolEnded
}

func signatureOf(u *use) signature { return signature{u.called.GetTool(), u.called.GetArguments()} }

// count notes a call that is about to be made, and says why it must not be, if so.
func (r repeats) count(u *use, most int) string {
	seen := r[signatureOf(u)]
	if seen == nil {
		seen = new(repeat)
		r[signatureOf(u)] = seen
	}
	if seen.last.GetState() == pb.ToolState_TOOL_STATE_OUTCOME_UNKNOWN && u.mutates() && !u.needsApproval {
		return fmt.Sprintf("the agent repeats call %s, whose outcome is unknown", seen.last.GetCallId())
	} else if seen.times++; seen.times > most {
		return fmt.Sprintf("the agent is in a loop: it has made this same call to %s %d times, with nothing changed (max_repeats)", u.called.GetTool(), most)
	}
	return ""
}

// learn takes in how a call ended.
func (r repeats) learn(u *use) {
	own := r[signatureOf(u)]
	if u.result == nil || u.barred != nil {
		return
	}
	if own.last != nil && !u.mutates() && own.last.GetOutput() != u.result.GetOutput() {
		own.times = 1
	}
	if own.last = u.result; u.mutates() && u.result.GetState() == pb.ToolState_TOOL_STATE_SUCCEEDED && own.times == 1 {
		for _, other := range r {
			if other != own {
				other.times = 0
			}
		}
	}
}
