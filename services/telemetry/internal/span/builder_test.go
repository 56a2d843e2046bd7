package span_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"go.opentelemetry.io/otel/trace"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/services/telemetry/internal/span"
)

// script is a run whose first node is canceled while a paid tool call is in flight and another awaits approval.
// L is the ledger lane and R the run lane. Between two rules, the lanes' commits can come in any order.
const script = `L run_opened {kind: RUN_KIND_PLANNED, currency: "USD"}
--
R run_started {prompt: "secret"}
R patched {round: 1, patch: {add: {id: "a"}, add: {id: "b"}, reason: "secret"}}
--
R node_started {node_id: "a"}
L held {id: "r.1", node_id: "a", model: "p/m", max_tokens: 9, amount: "1"}
L charged {charge: {id: "r.1", status: CHARGE_STATUS_SETTLED, cost: "0.5"}, result: {text: "secret"}}
R tool_called {node_id: "a", call_id: "a:1", tool: "search", kind: "explore", arguments: "secret"}
L held {id: "r.2", node_id: "a", call_id: "a:1", tool: "search", amount: "0.25"}
R tool_started {node_id: "a", call_id: "a:1", attempt: 1}
R tool_called {node_id: "a", call_id: "a:2", tool: "send", kind: "mutate"}
R approval_requested {id: "r.a1", node_id: "a", call_id: "a:2", arguments: "secret"}
R tool_called {node_id: "a", call_id: "a:3", tool: "secret"}
R tool_ended {node_id: "a", call_id: "a:3", state: TOOL_STATE_FAILED, output: "secret"}
--
R patched {round: 2, patch: {cancel: "a"}}
R run_stopping {state: RUN_STATE_CANCELED}
R tool_ended {node_id: "a", call_id: "a:1", state: TOOL_STATE_SUCCEEDED, output: "secret"}
L charged {charge: {id: "r.2", status: CHARGE_STATUS_UNCONFIRMED, cost: "0.25"}}
--
R run_ended {state: RUN_STATE_CANCELED}
--
L charged {charge: {id: "r.2", status: CHARGE_STATUS_SETTLED, cost: "0.1"}}`

const want = `invoke_workflow planned 0-21 0.6
 agent_loop 1 3-19 0.6
  plan 3-3 0
  node a 5-19 0.6
   chat m 6-7 0.5
   execute_tool search 8-19 0.1
    charge search 9-19 0.1
     correction 23-23 -0.15
   execute_tool send 11-16 0
   execute_tool unknown 13-14 0
  node b 17-17 0
 agent_loop 2 16-16 0
  plan 16-16 0
`

// journal gives the script's events in an order that the lanes allow. An event's time is its line's number.
func journal(t *testing.T, rng *rand.Rand) (events []*pb.Event) {
	var lanes [2][]*pb.Event
	for n, line := range strings.Split(script+"\n--", "\n") {
		if line != "--" {
			e, lane := new(pb.Event), strings.IndexByte("LR", line[0])
			if err := prototext.Unmarshal([]byte(line[2:]), e); err != nil {
				t.Fatal(err)
			}
			e.RunId, e.Time, lanes[lane] = "r", timestamppb.New(time.Unix(int64(n), 0)), append(lanes[lane], e)
		}
		for line == "--" && len(lanes[0])+len(lanes[1]) > 0 {
			if lane := rng.IntN(2); len(lanes[lane]) > 0 {
				events, lanes[lane] = append(events, lanes[lane][0]), lanes[lane][1:]
			}
		}
	}
	return events
}

func TestATraceIsTheSameHoweverTheLanesInterleave(t *testing.T) {
	for seed := range uint64(100) {
		events := journal(t, rand.New(rand.NewPCG(seed, 0)))
		b, spans := span.New(events[0], trace.TraceID{}, false), []*span.Span{}
		b.Finished = func(s *span.Span) { spans = append(spans, s) }
		for _, e := range events {
			b.Apply(e)
		}
		waterfall := b.Waterfall(spans)
		var got strings.Builder
		for _, s := range waterfall.GetSpans() {
			fmt.Fprintf(&got, "%*s%s %d-%d %s\n", s.GetDepth(), "", s.GetName(), s.GetStart().GetSeconds(), s.GetEnd().GetSeconds(), s.GetSubtotal())
		}
		if got.String() != want || !b.Final() || strings.Contains(waterfall.String(), "secret") {
			t.Fatalf("seed %d: got\n%s%v", seed, &got, waterfall)
		}
	}
}
