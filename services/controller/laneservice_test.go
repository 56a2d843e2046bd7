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

// An answer can be lost, and the run closed, before the carrier asks again. Its id may then be the one that the carrier sends.
func TestARepeatedRequestNeverReopensARun(t *testing.T) {
	ctx, log, noEnv := t.Context(), slog.New(slog.DiscardHandler), func(string) string { return "" }
	embedded := must(journal.Embed(t.TempDir(), log))
	defer embedded.Close()
	var live config.Live
	live.Store(must(config.Load(t.TempDir(), noEnv)))
	c := must(Open(ctx, Options{Journal: must(journal.Open(ctx, embedded.Conn, log)), Config: &live, Log: log, Getenv: noEnv}))
	defer must(c.takeBook(ctx, journal.Ledger.Lane(0))).Close(context.WithoutCancel(ctx))
	b := c.books[0].Load()

	for _, jobKey := range []string{"", "job"} {
		req := attemptToWire(&ledger.Attempt{Call: policy.Call{External: true, Offers: []policy.Offer{{Worst: pricing.Worst{Fees: 1}}}}, Tool: "outside", Timeout: time.Minute})
		req.Opening = &pb.Opening{Payer: "a/b/c", Opened: must(opening(live.Load(), pb.RunKind_RUN_KIND_EXTERNAL, "a/b/c", "1", jobKey))}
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
