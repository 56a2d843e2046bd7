package controller

import (
	"context"
	"log/slog"
	"math/rand"
	"reflect"
	"testing"
	"testing/quick"
	"time"

	"github.com/stipend-run/stipend/pkg/config"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/journal"
	"github.com/stipend-run/stipend/pkg/ledger"
	"github.com/stipend-run/stipend/pkg/policy"
	"github.com/stipend-run/stipend/pkg/pricing"
)

// A field that the wire left out would be decided on in one process, and ignored in a cluster.
func TestAnAttemptCrossesTheWireWhole(t *testing.T) {
	if err := quick.Check(func(a ledger.Attempt) bool {
		a.Waited = false // the lane's owner keeps this for itself
		return len(a.Offers) == 0 || len(a.Groups) == 0 || reflect.DeepEqual(attemptFromWire(attemptToWire(&a)), &a)
	}, &quick.Config{Rand: rand.New(rand.NewSource(1)), MaxCount: 20}); err != nil {
		t.Errorf("%.300s", err)
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// newOwner is a controller that owns ledger lane 0.
func newOwner(t *testing.T) (*Controller, *book) {
	log, noEnv := slog.New(slog.DiscardHandler), func(string) string { return "" }
	embedded, live := must(journal.Embed(t.TempDir(), log)), new(config.Live)
	t.Cleanup(embedded.Close)
	live.Store(must(config.Load(t.TempDir(), noEnv)))
	c := must(Open(t.Context(), Options{Journal: must(journal.Open(t.Context(), embedded.Conn, log)), Config: live, Log: log, Getenv: noEnv}))
	holding := must(c.takeBook(t.Context(), journal.Ledger.Lane(0)))
	t.Cleanup(func() { holding.Close(context.Background()) })
	return c, c.books[0].Load()
}

func admission(c *Controller, jobKey string) *pb.AdmitRequest {
	req := attemptToWire(&ledger.Attempt{Call: policy.Call{External: true, Offers: []policy.Offer{{Worst: pricing.Worst{Fees: 1}}}}, Tool: "outside", Timeout: time.Minute})
	req.Opening = &pb.Opening{Payer: "a/b/c", Opened: must(opening(c.config.Load(), pb.RunKind_RUN_KIND_EXTERNAL, "a/b/c", "1", jobKey))}
	return req
}

// An owner that was frozen takes up a request and its withdrawal together, in either order.
func TestARequestThatIsOvertakenByItsWithdrawalHoldsNothing(t *testing.T) {
	c, b := newOwner(t)
	req := admission(c, "job")
	req.Carrier, req.RequestId = "other", "other-1"
	must(b.resolve(t.Context(), &pb.CloseHoldRequest{RequestId: req.GetRequestId(), Payer: "a/b/c", Released: new("the caller left")}))
	if got, err := (laneService{c}).Admit(t.Context(), req); got.GetHold() != nil || err == nil {
		t.Fatalf("got %v, %v", got, err)
	}
	req.RequestId = "other-2"
	if got := must(laneService{c}.Admit(t.Context(), req)); got.GetHold().GetId() != ledger.HoldID(got.GetRunId(), 1) {
		t.Fatalf("the next request got %v", got)
	}
}

// An answer can be lost, and the run closed, before the carrier asks again. Its id may then be the one that the carrier sends.
func TestARepeatedRequestNeverReopensARun(t *testing.T) {
	ctx := t.Context()
	c, b := newOwner(t)
	for _, jobKey := range []string{"", "job"} {
		req := admission(c, jobKey)
		seen := map[string]bool{}
		for range 3 {
			got := must(laneService{c}.Admit(ctx, req))
			if got.GetHold() == nil || seen[got.GetRunId()] {
				t.Fatalf("with job key %q, got %v after %v", jobKey, got, seen)
			}
			seen[got.GetRunId()], req.RunId = true, got.GetRunId()
			must(b.resolve(ctx, &pb.CloseHoldRequest{HoldId: got.GetHold().GetId(), Released: new("not sent")}))
			must(0, b.close(ctx, got.GetRunId(), ledger.Done, false))
		}
	}
}
