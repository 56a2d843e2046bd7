package server_test

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"connectrpc.com/connect/v2"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/stipend-run/stipend/internal/testbed"
	"github.com/stipend-run/stipend/pkg/client"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
)

// day is an account's cap, spent, unconfirmed, held and remaining for the day.
func (e *env) day(principal string) string {
	e.t.Helper()
	got, err := e.Accounts.GetAccount(e.ctx, &pb.GetAccountRequest{Principal: principal})
	e.must(err)
	w := got.GetAccount().GetWindows()[0]
	return strings.Join([]string{w.GetCap(), w.GetSpent(), w.GetUnconfirmed(), w.GetHeld(), w.GetRemaining()}, " ")
}

func TestCapsChangeWithNoRestart(t *testing.T) {
	e := newEnv(t, atCap, files{"budgets.yaml": "principals: {acme: {day: 5, month: 50}}"})
	call := func() int {
		return e.chat("flat", `"max_tokens":3000`, "Stipend-Principal", "acme/research/ana").status
	}
	set := func(c *client.Client, req *pb.SetCapsRequest) (*pb.Account, error) {
		response, err := c.Accounts.SetCaps(e.ctx, req)
		return response.GetAccount(), err
	}
	equal(t, "call", call(), http.StatusOK)
	account, err := set(e.Client, &pb.SetCapsRequest{Principal: "ACME", Day: new("$0.20"), TimeZone: new("Asia/Tokyo")})
	e.must(err)
	equal(t, "what was left out", account.GetCaps().GetMonth(), "50")
	e.restart()
	equal(t, "under a lower cap", fmt.Sprint(call(), " ", e.day("acme")), "402 0.2 0.3 0 0 -0.1")
	_, err = set(e.Client, &pb.SetCapsRequest{Principal: "acme", Restore: true})
	e.must(err)
	equal(t, "restored", fmt.Sprint(call(), " ", e.day("acme")), "200 5 0.6 0 0 4.4")

	owner := e.as("acme", pb.Right_RIGHT_ADMIN, pb.Right_RIGHT_READ)
	account, err = set(owner, &pb.SetCapsRequest{Principal: "acme/new", Week: new("1"), TimeZone: new("Asia/Tokyo")})
	e.must(err)
	equal(t, "the day ends at", account.GetWindows()[0].GetResets().AsTime().Hour(), 15)
	_, err = set(owner, &pb.SetCapsRequest{Principal: "acme", Day: new("1000")})
	refused(t, err, connect.CodePermissionDenied, "a key above it")
	for cause, req := range map[string]*pb.SetCapsRequest{
		"needs a cap": {Day: new("none"), Month: new("None")}, "day": {Day: new("")}, "IANA": {TimeZone: new("Mars/Olympus")}, "either": {},
	} {
		req.Principal = "acme"
		_, err = set(e.Client, req)
		refused(t, err, connect.CodeInvalidArgument, cause)
	}

	e.chat("flat", `"max_tokens":1`)
	var names []string
	for req, more := (&pb.ListAccountsRequest{PageSize: 3}), true; more; more = req.GetPageToken() != "" {
		listed, err := owner.Accounts.ListAccounts(e.ctx, req)
		e.must(err)
		for _, account := range listed.GetAccounts() {
			names = append(names, account.GetPrincipal())
		}
		req.PageToken = listed.GetNextPageToken()
	}
	equal(t, "accounts", strings.Join(names, " "), "acme acme/new acme/research acme/research/ana")
	_, err = e.as("acme/research").Accounts.GetAccount(e.ctx, &pb.GetAccountRequest{Principal: "acme"})
	refused(t, err, connect.CodePermissionDenied)
}

func TestAReloadTakesAGoodConfigurationAndKeepsTheOldOverABadOne(t *testing.T) {
	e := newEnv(t, atCap, nil)
	e.must(files{"budgets.yaml": "principals: {default: {day: 7}}"}.Write(e.options.ConfigDir))
	e.must(e.server.Reload())
	e.must(files{"budgets.yaml": "principals: {default: {dya: 9}}"}.Write(e.options.ConfigDir))
	contains(t, fmt.Sprint(e.server.Reload()), "budgets.yaml", "dya")
	equal(t, "cap", e.day("default"), "7 0 0 0 7")
}

func TestAnOperatorResumesASuspendedModel(t *testing.T) {
	e := newEnv(t, func(r *request) reply { return reply{Output: map[bool]int{true: 5000, false: 1}[r.Number == 1]} }, nil)
	call := func() answer { return e.chat("flat", `"max_tokens":1000`, "Stipend-Principal", "acme/research") }
	equal(t, "the overrun", call().header.Get("Stipend-Remaining"), "-0.4")
	contains(t, call().body, "stipend models resume mock/flat --tenant acme")

	req := &pb.ResumeModelRequest{Tenant: "acme", Model: "mock/flat", Reason: "the cap was misnamed"}
	_, err := e.as("acme/research", pb.Right_RIGHT_ADMIN).Accounts.ResumeModel(e.ctx, req)
	refused(t, err, connect.CodePermissionDenied)
	_, err = e.Accounts.ResumeModel(e.ctx, req)
	e.must(err)
	equal(t, "afterwards", call().status, http.StatusOK)
	_, err = e.Accounts.ResumeModel(e.ctx, req)
	refused(t, err, connect.CodeNotFound, "not suspended")
}

func TestAnUnconfirmedChargeIsCorrectedWithWhoAndWhy(t *testing.T) {
	e := newEnv(t, func(*request) reply { return reply{Output: 500, NoUsage: true} }, nil)
	first := e.chat("flat", `"max_tokens":3000`, "Stipend-Principal", "acme/research")
	e.chat("flat", `"max_tokens":1000`, "Stipend-Principal", "acme/research")
	listed, err := e.as("acme").Accounts.ListUnconfirmed(e.ctx, &pb.ListUnconfirmedRequest{PageSize: 1})
	e.must(err)
	charge := listed.GetCharges()[0]
	equal(t, "the oldest", charge.GetCost()+charge.GetProviderRequestId(), "0.3req_1")
	listed, err = e.Accounts.ListUnconfirmed(e.ctx, &pb.ListUnconfirmedRequest{PageToken: listed.GetNextPageToken()})
	e.must(err)
	equal(t, "the rest", fmt.Sprint(len(listed.GetCharges()), listed.GetCharges()[0].GetCost()), "10.1")

	req := &pb.CorrectChargeRequest{ChargeId: charge.GetId(), Cost: "0.05"}
	_, err = e.Accounts.CorrectCharge(e.ctx, req)
	refused(t, err, connect.CodeInvalidArgument, "reason")
	req.Reason = "invoice line 12"
	for principal, code := range map[string]connect.Code{"acme/research": connect.CodePermissionDenied, "other": connect.CodeNotFound} {
		_, err = e.as(principal, pb.Right_RIGHT_ADMIN).Accounts.CorrectCharge(e.ctx, req)
		refused(t, err, code)
	}
	_, err = e.Accounts.CorrectCharge(e.ctx, req)
	e.must(err)
	_, err = e.Accounts.CorrectCharge(e.ctx, req)
	refused(t, err, connect.CodeNotFound)

	run := e.runOf(first)
	e.must(testbed.Audit(run))
	charge = run.GetLedger().GetCharges()[0]
	equal(t, "the charge", fmt.Sprint(balance(run), charge.GetCorrectedBy(), charge.GetNote(), charge.GetProviderRequestId()), "0.05 0 0 0.25admininvoice line 12req_1")
	equal(t, "the account", e.day("acme"), "100 0.05 0.1 0 99.85")
}

func TestOutsideHolds(t *testing.T) {
	e := newEnv(t, atCap, files{"budgets.yaml": "principals: {acme: {day: 1}}"})
	c := e.as("acme/research", pb.Right_RIGHT_RUN)
	hold := func(req *pb.HoldRequest) string {
		t.Helper()
		held, err := c.Holds.Hold(e.ctx, req)
		e.must(err)
		return held.GetHold().GetId()
	}
	settle := func(c *client.Client, id, cost string) error {
		_, err := c.Holds.Settle(e.ctx, &pb.SettleRequest{HoldId: id, Cost: cost})
		return err
	}

	ids := make([]string, 8)
	var repeats sync.WaitGroup
	for i := range ids {
		repeats.Go(func() { ids[i] = hold(&pb.HoldRequest{Amount: "0.6", RequestId: "once", Tool: "ocr"}) })
	}
	repeats.Wait()
	e.restart()
	c = e.as("acme/research", pb.Right_RIGHT_RUN)
	equal(t, "a repeated request", strings.Repeat(hold(&pb.HoldRequest{Amount: "0.6", RequestId: "once"}), len(ids)), strings.Join(ids, ""))
	equal(t, "held", e.day("acme"), "1 0 0 0.6 0.4")
	_, err := c.Holds.Hold(e.ctx, &pb.HoldRequest{Amount: "0.1", RequestId: "once"})
	refused(t, err, connect.CodeAlreadyExists, "another amount")
	refused(t, settle(e.as("acme/other"), ids[0], "0"), connect.CodeNotFound)
	e.must(settle(c, ids[0], "0.5"))
	refused(t, settle(c, ids[0], "0.4"), connect.CodeFailedPrecondition, "settled at 0.5")
	_, err = c.Holds.Hold(e.ctx, &pb.HoldRequest{Amount: "0.6", RequestId: "once"})
	refused(t, err, connect.CodeAlreadyExists, "has closed")
	_, err = c.Holds.Hold(e.ctx, &pb.HoldRequest{Amount: "0.6"})
	refused(t, err, connect.CodeResourceExhausted, "account acme")

	released := &pb.ReleaseRequest{HoldId: hold(&pb.HoldRequest{Amount: "0.5"})}
	for range 2 {
		_, err = c.Holds.Release(e.ctx, released)
		e.must(err)
	}
	refused(t, settle(c, released.GetHoldId(), "0"), connect.CodeFailedPrecondition, "released")

	late := hold(&pb.HoldRequest{Amount: "0.2", Ttl: durationpb.New(time.Millisecond)})
	runID, _, _ := strings.Cut(late, ".")
	equal(t, "past its deadline", balance(e.await(runID)), "0 0.2 0 0")
	e.must(settle(c, late, "0.3"))
	equal(t, "settled late, above its hold", e.day("acme"), "1 0.8 0 0 0.2")
	equal(t, "no model is suspended", e.chat("flat", `"max_tokens":1`, "Stipend-Principal", "acme").status, http.StatusOK)
}

func TestAModelCallsHoldIsTheControllersAlone(t *testing.T) {
	gate := testbed.NewGate()
	e := newEnv(t, func(*request) reply { return reply{Text: "ok", Before: gate.Hold} }, nil)
	id := e.start(&pb.StartRunRequest{Graph: testbed.Fan("n", 1, 0)}).GetId()
	e.arrive(gate, 1)
	_, err := e.Holds.Release(e.ctx, &pb.ReleaseRequest{HoldId: id + ".1"})
	refused(t, err, connect.CodeNotFound)
	gate.Open()
	e.matchesBill(e.await(id))
}

func TestARunKeySpendsOnlyInItsRunAndDiesWithIt(t *testing.T) {
	gate := testbed.NewGate()
	e := newEnv(t, func(r *request) reply {
		if r.Number == 2 {
			return reply{Output: r.Cap, Before: gate.Hold}
		}
		return atCap(r)
	}, nil)
	job, err := e.Jobs.OpenJob(e.ctx, &pb.OpenJobRequest{Budget: "0.5", Principal: "acme"})
	e.must(err)
	e.restart()
	call := func(maxTokens int, headers ...string) int {
		return e.fetch(http.MethodPost, chatPath, job.GetRunKey(), ask(chatPath, "flat", "hi", fmt.Sprint(`"max_tokens":`, maxTokens)), headers...).status
	}
	equal(t, "within the ceiling, and past it", fmt.Sprint(call(3000), call(3000)), "200 402")
	for _, header := range [][]string{{"Stipend-Budget", "9"}, {"Stipend-Job-Key", "other"}, {"Stipend-Principal", "acme/other"}} {
		equal(t, header[0], call(1, header...), http.StatusForbidden)
	}
	own := client.New(e.URL, job.GetRunKey())
	_, err = own.Runs.StartRun(e.ctx, &pb.StartRunRequest{Prompt: "more"})
	refused(t, err, connect.CodePermissionDenied)
	_, err = own.Jobs.OpenJob(e.ctx, &pb.OpenJobRequest{})
	refused(t, err, connect.CodePermissionDenied)
	_, err = e.as("other").Jobs.CloseJob(e.ctx, &pb.CloseJobRequest{RunKey: job.GetRunKey()})
	refused(t, err, connect.CodeNotFound)

	var inFlight sync.WaitGroup
	inFlight.Go(func() { call(1000) })
	e.arrive(gate, 1)
	inFlight.Go(func() {
		e.watch(job.GetStatus().GetRunId(), func(event *pb.Event) bool { return event.GetRunSealed() != nil })
		gate.Open()
	})
	closed, err := e.Jobs.CloseJob(e.ctx, &pb.CloseJobRequest{RunKey: job.GetRunKey()})
	e.must(err)
	inFlight.Wait()
	equal(t, "totals", fmt.Sprint(closed.GetStatus().GetSpent(), closed.GetStatus().GetCalls(), closed.GetStatus().GetRefusals()), "0.42 1")
	equal(t, "afterwards", call(1), http.StatusUnauthorized)
	equal(t, "the key in the data folder", e.stored(job.GetRunKey()), false)
	e.matchesBill(e.await(job.GetStatus().GetRunId()))
}
