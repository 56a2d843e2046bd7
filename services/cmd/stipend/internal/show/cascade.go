package show

import pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"

// stepRows has a header, and a row for each rung that a cascade asked.
func stepRows(run *pb.Run) [][]string {
	rows := [][]string{{"NODE", "RUNG", "CHOSEN", "CHECK"}}
	for _, n := range run.GetNodes() {
		for _, step := range n.GetSteps() {
			rows = append(rows, []string{n.GetId(), step.GetRung(), map[bool]string{true: "yes"}[step.GetChosen()], Short(step.GetReason(), 90)})
		}
	}
	return rows
}
