package ceilings

import (
	"context"
	"slices"
	"strings"

	"github.com/stipend-run/stipend/internal/testbed"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/money"
	"github.com/stipend-run/stipend/pkg/simulator"
	"github.com/stipend-run/stipend/proofs/internal/harness"
)

// Ladder asks for the top tier again and again, with less money each time.
var Ladder = harness.Proof{Name: "p7", Group: "proofs", About: "pressure walks the whole ladder", Run: ladder}

func ladder(ctx context.Context, r *harness.Report) error {
	s, err := newStage(ctx, r, simulator.Default, nil)
	if err != nil {
		return err
	}
	tiers := s.tiers()
	top := tiers[len(tiers)-1]
	node := testbed.Node("task")
	node.Tier, node.Input.Prompt = top.Name, r.Arguments.Task

	var walked, want []string
	projected, measured := map[string]money.Amount{}, map[string]money.Amount{}
	answered := true
	// Each ceiling is just below the last hold, so that every rung on the way is tried.
	for budget := 2 * s.projected(top, top.MaxTokens); len(s.runs) < 40; {
		run, err := s.run(ctx, budget, &pb.StartRunRequest{Graph: &pb.Graph{Nodes: []*pb.NodeSpec{node}}})
		if err != nil {
			return err
		}
		charges := run.GetLedger().GetCharges()
		if len(charges) == 0 {
			walked = append(walked, run.GetState().String())
			break
		}
		tier, held := charges[0].GetTier(), money.Of(charges[0].GetHeld())
		if !slices.Contains(walked, tier) {
			projected[tier], measured[tier] = held, money.Of(charges[0].GetCost())
		}
		walked, answered, budget = append(walked, tier), answered && strings.TrimSpace(run.GetAnswer()) != "", held*3/4
	}
	for _, tier := range slices.Backward(tiers) {
		want = append(want, tier.Name)
	}
	walked = slices.Compact(walked)
	r.Check("every tier serves in turn, and then the call is refused", slices.Equal(walked, append(want, pb.RunState_RUN_STATE_EXHAUSTED.String())), "%s", strings.Join(walked, " > "))
	r.Check("every tier answers", answered, "%d runs", len(s.runs)-1)
	r.Check("holds fall with the tier", slices.IsSortedFunc(want, func(a, b string) int { return int(projected[b] - projected[a]) }), "%v", projected)
	s.audit()
	spread := func(amounts map[string]money.Amount) float64 {
		return float64(100*amounts[top.Name]/max(1, amounts[tiers[0].Name])) / 100
	}
	r.Fact("measured cost", measured)
	r.Fact("spread from top to bottom", map[string]float64{"projected": spread(projected), "measured": spread(measured)})
	return nil
}
