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
	book   *book
	payer  principal.Path
	// opened describes the run, should it be new. It is nil for a run key.
	opened *pb.RunOpened
	// runID is known once the tab has been opened.
	runID string
}

// tab checks who is to pay, and under which ceiling. Nothing is opened yet.
func (c *Controller) tab(ctx context.Context, caller auth.Identity, requested, budget, jobKey string) (_ *tab, err error) {
	t := &tab{Controller: c, caller: caller, config: c.config.Load(), runID: caller.RunID}
	if t.payer, err = caller.Narrow(requested); err != nil {
		return nil, err
	}
	switch t.payer = t.payer.Full(); {
	case caller.RunID == "":
		if err = caller.Need(pb.Right_RIGHT_RUN); err == nil {
			t.opened, err = opening(t.config, pb.RunKind_RUN_KIND_EXTERNAL, t.payer, budget, jobKey)
		}
	case budget != "" || jobKey != "":
		err = connect.NewError(connect.CodePermissionDenied, "a run key spends inside its own run, so it takes no budget and no job key")
	}
	if err != nil {
		return nil, err
	}
	if t.opened != nil {
		t.opened.Idle = durationpb.New(t.config.Budgets.JobIdle)
	}
	t.book, err = c.book(ctx, t.payer.Tenant())
	return t, err
}

// forOneCall makes a run that has no job key close with its call. Without a budget, its ceiling is that call's hold.
func (t *tab) forOneCall(budget string) {
	if t.opened == nil || t.opened.GetJobKey() != "" {
		return
	}
	t.opened.Single, t.opened.Idle = true, durationpb.New(t.config.Budgets.MaxWait+singleIdle)
	if budget == "" {
		t.opened.Budget = ""
	}
}

// open counts the request against the rate limits, and opens its run or finds it.
func (t *tab) open(tx *journal.Tx) (err error) {
	if err = t.rates.take(tx.Now, t.book, t.payer); err == nil && t.opened != nil {
		t.runID, err = t.book.openRun(tx, runid.External(), t.opened)
	}
	return err
}

// unheld closes the run of a single call that got no hold. One that did closes with its hold.
func (t *tab) unheld(ctx context.Context) error {
	if !t.opened.GetSingle() || t.runID == "" {
		return nil
	}
	return t.book.close(ctx, t.runID, ledger.Done, false)
}

// refused is the error for a refusal. It shows a balance above the run only to a key that may read that account.
func (t *tab) refused(outcome ledger.Outcome) error {
	refusal := outcome.Refusal
	message, code := fmt.Sprintf("run %s of %s: %s", t.runID, t.payer, refusal.GetReason()), connect.CodeResourceExhausted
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
