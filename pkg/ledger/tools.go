package ledger

import (
	"strconv"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
)

func toolKey(callID string, attempt int32) string { return callID + "#" + strconv.Itoa(int(attempt)) }

// ToolHold returns the last hold that an attempt at a tool call was given, or "".
func (s *State) ToolHold(runID, callID string, attempt int32) string {
	return s.data.GetRuns()[runID].GetToolHolds()[toolKey(callID, attempt)]
}

// free admits a tool call that costs nothing. It takes a hold only to count its node's hops, and gives that back at once.
func (d *decision) free(held Outcome) Outcome {
	if held.Hold.GetHops() == 0 {
		return Outcome{}
	}
	d.emit(&pb.Event{Kind: &pb.Event_Released{Released: &pb.Released{HoldId: held.Hold.GetId(), Reason: "it is free"}}})
	return Outcome{Events: d.events}
}
