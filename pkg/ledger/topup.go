package ledger

import (
	"errors"
	"fmt"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/money"
)

// ErrLowered means that a top-up states less than the run's ceiling.
var ErrLowered = errors.New("a top-up states the new total, and cannot lower it")

// TopUp raises a run's ceiling to a total, and a planned run's reserve to a share of that. Repeating it changes nothing.
func (s *State) TopUp(runID string, total money.Amount, reserve money.Fraction, by string) ([]*pb.Event, error) {
	run := s.data.GetRuns()[runID]
	ceiling := money.Amount(run.GetCeiling())
	switch {
	case run == nil || run.GetSealed() || run.GetOpened().GetBudget() == "":
		return nil, ErrClosed
	case total < ceiling:
		return nil, fmt.Errorf("%w: the budget is %v already", ErrLowered, ceiling)
	case total == ceiling:
		return nil, nil
	}
	raised := &pb.ToppedUp{Budget: total.String(), Previous: ceiling.String(), By: by}
	if run.GetOpened().GetKind() == pb.RunKind_RUN_KIND_PLANNED {
		raised.Reserve = max(money.Amount(run.GetReserve()), reserve.Of(total)).String()
	}
	return []*pb.Event{{Tenant: tenantOf(run.GetOpened().GetPrincipal()), RunId: runID, Kind: &pb.Event_ToppedUp{ToppedUp: raised}}}, nil
}

// applyToppedUp also forgets the allowances, so that the next call divides the new money.
func applyToppedUp(run *pb.RunAccount, raised *pb.ToppedUp) {
	run.Ceiling, run.Reserve = int64(money.Of(raised.GetBudget())), int64(money.Of(raised.GetReserve()))
	run.Round, run.Allowances = 0, nil
	if !run.GetHalted() {
		run.Exhausted = ""
	}
}
