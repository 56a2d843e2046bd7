package controller

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"connectrpc.com/connect/v2"

	"github.com/stipend-run/stipend/pkg/auth"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/journal"
	"github.com/stipend-run/stipend/pkg/ledger"
	"github.com/stipend-run/stipend/pkg/money"
	"github.com/stipend-run/stipend/pkg/principal"
)

// A run key is this prefix, then its ledger lane, its run and a secret, with "_" between them.
// Its digest is kept in the run's account, so it dies with the run.
const runKeyPrefix = auth.SecretPrefix + "run_"

var errDeadRunKey = connect.NewError(connect.CodeUnauthenticated, "this run key is unknown, or its run has ended")

// jobService issues and withdraws run keys.
type jobService struct{ *Controller }

// withRunKey shows fn the run of a live run key.
func (c *Controller) withRunKey(ctx context.Context, secret string, fn func(tx *journal.Tx, b *book, runID string) error) error {
	parts := strings.SplitN(strings.TrimPrefix(secret, runKeyPrefix), "_", 3)
	lane, err := strconv.ParseUint(parts[0], 10, 16)
	if err != nil || len(parts) < 3 || int(lane) >= c.lanes() {
		return errDeadRunKey
	}
	b, err := c.bookAt(ctx, int(lane))
	if err != nil {
		return err
	}
	runID, digest := parts[1], auth.Digest(secret)
	_, err = b.lane.Update(func(tx *journal.Tx) error {
		if !slices.Contains(b.run(runID).GetKeys(), digest) {
			return errDeadRunKey
		}
		return fn(tx, b, runID)
	})
	return err
}

func (c *Controller) verifyRunKey(ctx context.Context, secret string) (id auth.Identity, err error) {
	err = c.withRunKey(ctx, secret, func(_ *journal.Tx, b *book, runID string) error {
		id = auth.Identity{KeyID: runID, RunID: runID, Scope: principal.Path(b.run(runID).GetOpened().GetPrincipal())}
		return nil
	})
	return id, err
}

func (s jobService) OpenJob(ctx context.Context, req *pb.OpenJobRequest) (*pb.OpenJobResponse, error) {
	caller, err := auth.Require(ctx, pb.Right_RIGHT_RUN)
	if err != nil {
		return nil, err
	}
	t, err := s.tab(ctx, caller, req.GetPrincipal(), req.GetBudget(), req.GetJobKey())
	if err != nil {
		return nil, err
	}
	b, err := s.bookAt(ctx, t.lane)
	if err != nil {
		return nil, err
	}
	response := &pb.OpenJobResponse{ProviderKeyEnvs: t.config.SecretEnvs()}
	return response, b.answer(ctx, func(tx *journal.Tx) error {
		runID, err := b.open(tx, t.caller.RunID, t.opening)
		if err != nil {
			return err
		}
		response.RunKey = fmt.Sprintf("%s%d_%s_%s", runKeyPrefix, b.number, runID, rand.Text())
		tx.Emit(b.state.ChangeKey(runID, &pb.RunKeyChanged{Digest: auth.Digest(response.GetRunKey()), IssuedBy: caller.KeyID})...)
		response.Status = jobStatus(runID, b.run(runID))
		return nil
	})
}

func (s jobService) CloseJob(ctx context.Context, req *pb.CloseJobRequest) (*pb.CloseJobResponse, error) {
	// A run key may withdraw itself, since a job can outlast the token that opened it.
	caller, err := auth.Require(ctx, pb.Right_RIGHT_RUN)
	if err != nil && (caller.RunID == "" || !strings.Contains(req.GetRunKey(), "_"+caller.RunID+"_")) {
		return nil, err
	}
	var (
		b        *book
		run      *pb.RunAccount
		runID    string
		inFlight []chan struct{}
	)
	if err := s.withRunKey(ctx, req.GetRunKey(), func(tx *journal.Tx, its *book, id string) error {
		if b, runID, run = its, id, its.run(id); !caller.Scope.Covers(principal.Path(run.GetOpened().GetPrincipal())) {
			return errDeadRunKey
		}
		for _, holdID := range b.state.OpenHolds(func(h *pb.Hold) bool { return h.GetCarrier() != "" && ledger.RunOf(h.GetId()) == id }) {
			inFlight = append(inFlight, b.closed(holdID))
		}
		tx.Emit(b.state.ChangeKey(id, &pb.RunKeyChanged{Digest: auth.Digest(req.GetRunKey()), Withdrawn: true})...)
		if run.GetOpened().GetJobKey() == "" {
			b.closeRun(tx, id, ledger.Done)
		}
		return nil
	}); err != nil {
		if connect.CodeOf(err) == connect.CodeUnauthenticated { // the caller's own key is good
			err = connect.NewError(connect.CodeNotFound, errDeadRunKey.Message())
		}
		return nil, err
	}
	if err := b.awaitClosed(ctx, inFlight); err != nil {
		return nil, err
	}
	response := new(pb.CloseJobResponse)
	return response, b.answer(ctx, func(*journal.Tx) error {
		response.Status = jobStatus(runID, run) // an account keeps its last figures when it leaves the ledger
		return nil
	})
}

func jobStatus(runID string, run *pb.RunAccount) *pb.JobStatus {
	balance := run.GetBalance()
	return &pb.JobStatus{
		RunId: runID, Budget: money.Amount(run.GetCeiling()).String(), Currency: run.GetOpened().GetCurrency(), Simulated: run.GetOpened().GetSimulated(),
		Spent: money.Amount(balance.GetSpent()).String(), Unconfirmed: money.Amount(balance.GetUnconfirmed()).String(),
		Remaining: ledger.Remaining(run.GetCeiling(), balance).String(),
		Calls:     run.GetCalls(), Refusals: run.GetRefusals(), Refused: run.GetExhausted(), Failure: run.GetFailure(),
	}
}
