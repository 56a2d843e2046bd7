package controller

import (
	"context"
	"fmt"
	"time"

	"connectrpc.com/connect/v2"
	"connectrpc.com/connect/v2/connectproto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/stipend-run/stipend/pkg/auth"
	"github.com/stipend-run/stipend/pkg/config"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/journal"
	"github.com/stipend-run/stipend/pkg/ledger"
	"github.com/stipend-run/stipend/pkg/principal"
	"github.com/stipend-run/stipend/pkg/runid"
)

// singleIdle is how long a single call's run outlasts its wait for a hold, if its process dies in between.
const singleIdle = time.Minute

// tab is the run that another program's request is charged to: its run key's, its job key's, or one of its own.
type tab struct {
	*Controller
	caller auth.Identity
	config *config.Config
	payer  principal.Path
	lane   int
	// opening describes the run, should it be new.
	opening *pb.Opening
}

// tab checks who is to pay, and under which ceiling. Nothing is opened yet.
func (c *Controller) tab(ctx context.Context, caller auth.Identity, requested, budget, jobKey string) (_ *tab, err error) {
	t := &tab{Controller: c, caller: caller, config: c.config.Load()}
	if t.payer, err = caller.Narrow(requested); err != nil {
		return nil, err
	}
	t.payer = t.payer.Full()
	switch t.opening = (&pb.Opening{Payer: string(t.payer)}); {
	case caller.RunID == "":
		if err = caller.Need(pb.Right_RIGHT_RUN); err == nil {
			t.opening.Opened, err = opening(t.config, pb.RunKind_RUN_KIND_EXTERNAL, t.payer, budget, jobKey)
		}
	case budget != "" || jobKey != "":
		err = connect.NewError(connect.CodePermissionDenied, "a run key spends inside its own run, so it takes no budget and no job key")
	}
	if err != nil {
		return nil, err
	}
	if caller.RunID == "" {
		t.opening.Opened.Idle, t.opening.Opened.By = durationpb.New(t.config.Budgets.JobIdle), caller.KeyID
	}
	t.lane, err = c.laneOf(ctx, t.payer.Tenant())
	return t, err
}

// forOneCall makes a run that has no job key close with its call. Without a budget, its ceiling is that call's hold.
func (t *tab) forOneCall(budget string) {
	opened := t.opening.GetOpened()
	if opened == nil || opened.GetJobKey() != "" {
		return
	}
	opened.Single, opened.Idle = true, durationpb.New(t.config.Budgets.MaxWait+singleIdle)
	if budget == "" {
		opened.Budget = ""
	}
}

// open counts a request against the rate limits, and opens its run or finds it. RunID is a run key's run.
// A new run is named here: a request may be repeated after the run that it opened has closed, and an id that it brought would be used twice.
func (b *book) open(tx *journal.Tx, runID string, o *pb.Opening) (string, error) {
	if err := b.count(tx.Now, principal.Path(o.GetPayer())); err != nil || o.GetOpened() == nil {
		return runID, err
	}
	return b.openRun(tx, runid.External(), o.GetOpened())
}

// refused is the error for a refusal. It shows a balance above the run only to a key that may read that account.
func (t *tab) refused(runID string, outcome ledger.Outcome) error {
	refusal := outcome.Refusal
	message, code := fmt.Sprintf("run %s of %s: %s", runID, t.payer, refusal.GetReason()), connect.CodeResourceExhausted
	switch refusal.GetCause() {
	case pb.Cause_CAUSE_UNBOUNDED:
		message, code = refusal.GetReason(), connect.CodeInvalidArgument
	case pb.Cause_CAUSE_CAP:
		if t.caller.Has(pb.Right_RIGHT_READ) && t.caller.Scope.Covers(principal.Path(refusal.GetAccount())) {
			message += fmt.Sprintf(" (it has %v left)", outcome.AccountLeft)
		}
	default:
	}
	detail, err := connectproto.NewErrorDetail(refusal)
	if err != nil {
		return connect.NewError(code, message)
	}
	return connect.NewError(code, message).WithDetail(detail)
}
