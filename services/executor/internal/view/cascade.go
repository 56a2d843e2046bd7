package view

import pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"

// climbed shows a cascade's node as served by the rung that was chosen, which need not be the last that held or settled.
func climbed(n *pb.Node, steps []*pb.CascadeStep) {
	n.Steps = steps
	for _, step := range steps {
		if step.GetChosen() {
			n.Tier, n.Truncated = step.GetRung(), step.GetTruncated()
		}
	}
}
