package ceilings

import (
	"context"
	"slices"

	"github.com/stipend-run/stipend/internal/testbed"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/money"
	"github.com/stipend-run/stipend/pkg/simulator"
	"github.com/stipend-run/stipend/proofs/internal/harness"
)

// Every plans one task under a declared, a generous, a tight and an impossible ceiling.
var Every = harness.Proof{Name: "p2", Group: "proofs", About: "the budget holds at every ceiling", Run: every}

func every(ctx context.Context, r *harness.Report) error {
	declared, err := money.Parse(r.Arguments.Budget)
	if err != nil {
		return err
	}
	s, err := newStage(ctx, r, simulator.Default, nil)
	if err != nil {
		return err
	}
	cheapest, answering := s.tiers()[0], s.config.Ladder.Tiers[s.config.Ladder.For("answer")]
	// Not even the lowest cap of the answer's own tier fits a tight ceiling.
	outputOnly := s.projected(answering, answering.MinTokens) - s.projected(answering, 0)
	runs := map[string]*pb.Run{}
	for _, ceiling := range []struct {
		name   string
		amount money.Amount
	}{
		{"declared", declared}, {"generous", 50 * s.projected(answering, answering.MaxTokens)}, {"tight", outputOnly}, {"impossible", s.projected(cheapest, 1) / 1000},
	} {
		if runs[ceiling.name], err = s.run(ctx, ceiling.amount, &pb.StartRunRequest{Prompt: r.Arguments.Task}); err != nil {
			return err
		}
		r.Fact(ceiling.name, summary(runs[ceiling.name]))
	}

	s.audit()
	lowered := func(c *pb.Charge) bool { return c.GetTier() != c.GetRequestedTier() }
	r.Check("the declared ceiling buys an answer", runs["declared"].GetAnswer() != "", "%.80q", runs["declared"].GetAnswer())
	generous, tight, impossible := runs["generous"], runs["tight"], runs["impossible"]
	r.Check("a generous ceiling changes no call", generous.GetState() == pb.RunState_RUN_STATE_COMPLETED && !slices.ContainsFunc(generous.GetLedger().GetCharges(), lowered),
		"%v", generous.GetState())
	if answering != cheapest {
		r.Check("a tight ceiling downgrades, and still answers", slices.ContainsFunc(tight.GetLedger().GetCharges(), lowered) && tight.GetAnswer() != "", "%v", tight.GetState())
	}
	r.Check("an impossible ceiling refuses, and sends nothing", impossible.GetState() == pb.RunState_RUN_STATE_EXHAUSTED && impossible.GetLedger().GetAttempts() == 0,
		"%v after %d attempts, %v used", impossible.GetState(), impossible.GetLedger().GetAttempts(), testbed.Used(impossible))
	return nil
}
