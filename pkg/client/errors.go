package client

import (
	"errors"
	"fmt"

	"connectrpc.com/connect/v2"
	"connectrpc.com/connect/v2/connectproto"

	"github.com/stipend-run/stipend/pkg/enum"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
)

// BudgetError reports that a budget or a limit stopped a run, or refused a hold. Trying again does not help.
type BudgetError struct {
	Message string
	// Refusal has the cause, the account in the way and what was needed. It is nil if no call was refused, as after an overrun.
	Refusal *pb.Refusal
	// Run has the partial answer and the ledger. It is nil for a hold.
	Run *pb.Run
}

func (e *BudgetError) Error() string { return e.Message }

// RunError reports a run that failed or was canceled.
type RunError struct{ Run *pb.Run }

func (e *RunError) Error() string { return ending(e.Run) }

func ending(run *pb.Run) string {
	return fmt.Sprintf("run %s ended as %s: %s", run.GetId(), enum.Word(run.GetState()), run.GetReason())
}

// outcome is the error of a run that ended without completing.
func outcome(run *pb.Run) error {
	switch run.GetState() {
	case pb.RunState_RUN_STATE_EXHAUSTED:
		stopped := &BudgetError{Message: ending(run), Run: run}
		for _, refusal := range run.GetLedger().GetRefusals() {
			if refusal.GetDecision() == pb.Decision_DECISION_REFUSE {
				stopped.Refusal = refusal
			}
		}
		return stopped
	case pb.RunState_RUN_STATE_FAILED, pb.RunState_RUN_STATE_CANCELED:
		return &RunError{run}
	default:
		return nil
	}
}

// typed turns a refusal into a [BudgetError]. A rate limit has the same code and no Refusal, and stays as it is.
func typed(err error) error {
	if remote, ok := errors.AsType[*connect.Error](err); ok && remote.Code() == connect.CodeResourceExhausted {
		for _, detail := range remote.Details() {
			message, _ := connectproto.UnmarshalErrorDetail(detail) // nil for a type that this program does not know
			if refusal, ok := message.(*pb.Refusal); ok {
				return &BudgetError{Message: remote.Message(), Refusal: refusal}
			}
		}
	}
	return err
}
