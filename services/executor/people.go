package executor

import (
	"cmp"
	"context"
	"strings"

	"connectrpc.com/connect/v2"

	"github.com/stipend-run/stipend/pkg/auth"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/graph"
	"github.com/stipend-run/stipend/pkg/journal"
	"github.com/stipend-run/stipend/pkg/money"
	"github.com/stipend-run/stipend/pkg/principal"
	"github.com/stipend-run/stipend/pkg/rpc"
	"github.com/stipend-run/stipend/services/executor/internal/view"
)

const maxReasonBytes = 4 << 10

func (s runService) ResolveApproval(ctx context.Context, req *pb.ResolveApprovalRequest) (*pb.ResolveApprovalResponse, error) {
	caller, err := auth.Require(ctx, pb.Right_RIGHT_APPROVE)
	id := req.GetApprovalId()
	runID, _, named := strings.Cut(id, approvalMark)
	switch {
	case err != nil:
		return nil, err
	case !named:
		return nil, rpc.Invalid("give an approvalId, as the run's approvals list it")
	case req.Approve == nil:
		return nil, rpc.Invalid("set approve to true or false")
	case len(req.GetReason()) > maxReasonBytes:
		return nil, rpc.Invalid("a reason has at most %d bytes", maxReasonBytes)
	}
	if err := s.checkBelow(ctx, runID, cmp.Or(req.GetRunId(), runID)); err != nil {
		return nil, err
	}
	answer := &pb.ApprovalResolved{State: pb.ApprovalState_APPROVAL_STATE_REJECTED, By: caller.KeyID, Reason: req.GetReason()}
	if req.GetApprove() {
		answer.State = pb.ApprovalState_APPROVAL_STATE_APPROVED
	}
	l, err := s.laneOf(ctx, runID)
	if err != nil {
		return nil, err
	}
	if d := s.driver(runID); d != nil {
		if err := d.answerApproval(ctx, id, req.GetDigest(), answer); err != nil {
			return nil, err
		}
	}
	// The journal has the first answer, whoever gave it.
	switch state, err := s.view.Approval(ctx, runID, id); {
	case err != nil:
		return nil, err
	case state == pb.ApprovalState_APPROVAL_STATE_UNSPECIFIED:
		return nil, connect.Errorf(connect.CodeNotFound, "no approval has the id %.80q", id)
	case state == pb.ApprovalState_APPROVAL_STATE_PENDING && l.stopped() != nil:
		return nil, rpc.ErrStopping
	case state == pb.ApprovalState_APPROVAL_STATE_PENDING:
		return nil, connect.Errorf(connect.CodeFailedPrecondition, "approval %s was dropped: its node has been canceled", id)
	case state != answer.GetState():
		return nil, connect.Errorf(connect.CodeFailedPrecondition, "approval %s is already %s", id, strings.ToLower(strings.TrimPrefix(state.String(), "APPROVAL_STATE_")))
	}
	run, err := s.afterwards(ctx, caller, cmp.Or(req.GetRunId(), runID), req.GetWait())
	return &pb.ResolveApprovalResponse{Run: run}, err
}

// checkBelow fails unless the caller may approve for a run, and that is the run called top or one below it.
func (s runService) checkBelow(ctx context.Context, id, top string) error {
	for id != "" {
		found, err := s.find(ctx, pb.Right_RIGHT_APPROVE, id)
		if err != nil || id == top {
			return err
		}
		id = found.Run.GetParent().GetRunId()
	}
	return connect.Errorf(connect.CodeNotFound, "run %.60q has no such approval", top)
}

// answerApproval resolves an approval, if it is pending.
func (d *driver) answerApproval(ctx context.Context, id, digest string, answer *pb.ApprovalResolved) error {
	return d.lane.Commit(ctx, func(tx *journal.Tx) error {
		for _, a := range d.approvals {
			switch {
			case a.asked.GetId() != id:
			case digest != "" && !strings.EqualFold(digest, a.asked.GetDigest()):
				return connect.Errorf(connect.CodeFailedPrecondition, "the digest is not that of approval %s: read its arguments again", id)
			case a.resolved != nil || !d.live(a.asked.GetNodeId()):
			case tx.Now.After(a.asked.GetExpires().AsTime()):
				d.resolve(tx, a, &pb.ApprovalResolved{State: pb.ApprovalState_APPROVAL_STATE_EXPIRED})
			default:
				d.resolve(tx, a, answer)
			}
		}
		return nil
	})
}

func (s runService) TopUpRun(ctx context.Context, req *pb.TopUpRunRequest) (*pb.TopUpRunResponse, error) {
	found, err := s.find(ctx, pb.Right_RIGHT_APPROVE, req.GetRunId())
	if err != nil {
		return nil, err
	}
	total, err := money.Parse(req.GetBudget())
	if err != nil {
		return nil, rpc.Invalid("budget, the new total: %v", err)
	}
	caller, _ := auth.Require(ctx, pb.Right_RIGHT_APPROVE)
	// A repeat is answered as the first was, even if the run has ended since.
	if run := found.Run; total != money.Of(run.GetLedger().GetBudget()) {
		if graph.Terminal(run.GetState()) {
			return nil, connect.Errorf(connect.CodeFailedPrecondition, "run %s has ended: fork it with the new budget, or start runs with pause", run.GetId())
		}
		if err := s.topUp(ctx, run, total, caller.KeyID); err != nil {
			return nil, err
		}
	}
	run, err := s.afterwards(ctx, caller, req.GetRunId(), req.GetWait())
	return &pb.TopUpRunResponse{Run: run}, err
}

// topUp does not heed the caller, who could otherwise leave a run paused with money to spend.
func (e *Executor) topUp(ctx context.Context, run *pb.Run, total money.Amount, by string) error {
	if run.GetKind() != pb.RunKind_RUN_KIND_EXTERNAL {
		l, err := e.laneOf(ctx, run.GetId())
		if err != nil {
			return err
		}
		ctx = l.life
	}
	ref := &pb.RunRef{Tenant: principal.Path(run.GetPrincipal()).Tenant(), Id: run.GetId()}
	response, err := e.Controller.RaiseCeiling(ctx, &pb.RaiseCeilingRequest{Run: ref, Budget: total.String(), By: by})
	d := e.driver(run.GetId())
	if err != nil || !response.GetRaised() || d == nil {
		return err
	}
	return d.lane.Commit(ctx, func(tx *journal.Tx) error {
		if d.stopping == nil {
			d.unpause(tx, &pb.RunResumed{ToppedUp: true})
		}
		return nil
	})
}

// afterwards returns a run that the caller has just acted on. Acting must not be a way to read.
func (e *Executor) afterwards(ctx context.Context, caller auth.Identity, id string, wait bool) (*pb.Run, error) {
	found, err := e.view.Get(ctx, id)
	if err == nil && wait {
		found.Run, err = e.view.Await(ctx, id, view.Settled)
	}
	if !caller.Has(pb.Right_RIGHT_READ) {
		return &pb.Run{Id: id, State: found.Run.GetState()}, err
	}
	return found.Run, err
}
