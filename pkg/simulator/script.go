package simulator

import (
	"fmt"
	"strings"
)

const plan = `{"add": [
 {"id": "facts", "skill": "researcher", "prompt": "Gather the main facts."},
 {"id": "tradeoffs", "skill": "researcher", "prompt": "Gather the trade-offs."},
 {"id": "brief", "skill": "distiller", "prompt": "Merge the findings.", "after": ["facts", "tradeoffs"]},
 {"id": "answer", "skill": "answer", "after": ["brief"]}],
 "reason": "[simulated] two lines of research, then a brief"}`

// Default is the script that stands in for a provider. Every reply says that it is simulated.
func Default(r *Request) Reply {
	if IsPlanning(r) {
		return Reply{Text: plan}
	} else if IsJudging(r) {
		return Vote(r, 1, "[simulated] No real model read the answer.")
	}
	subject, _, _ := strings.Cut(strings.TrimSpace(r.Prompt), "\n")
	return Reply{Text: fmt.Sprintf("[simulated] No real model was called: %s stands in, and was asked %.120q. "+
		"Start the server with a provider's key for a real answer.", r.Model, subject)}
}

// IsPlanning reports whether a request is the LLM planner's.
func IsPlanning(r *Request) bool { return strings.Contains(r.System, `{"add":`) }
