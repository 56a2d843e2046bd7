package controller

import (
	"testing"

	"connectrpc.com/connect/v2"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/journal"
	"github.com/stipend-run/stipend/pkg/ledger"
)

func openBelow(t *testing.T, b *book, id string, parent *pb.Origin) error {
	opened := must(opening(b.config.Load(), pb.RunKind_RUN_KIND_GRAPH, "a/b/c", "1", ""))
	opened.Parent = parent
	return b.lane.Commit(t.Context(), func(tx *journal.Tx) error {
		_, err := b.openRun(tx, id, opened)
		return err
	})
}

// The executor may have died between a sub-run's opening and its start. Nobody else would then write its terminal event.
func TestASubRunThatNeverBeganEndsWhenItsParentCloses(t *testing.T) {
	c, b := newOwner(t)
	must(0, openBelow(t, b, "top", nil))
	must(0, openBelow(t, b, "sub", &pb.Origin{RunId: "top"}))
	must(0, b.close(t.Context(), "top", ledger.Done, false))
	must(0, b.close(t.Context(), "sub", ledger.Abandoned, false))

	events := must(c.journal.Read(t.Context(), must(c.journal.LastOf(t.Context(), journal.Ledger.Lane(0)))))
	if len(events) != 2 || events[0].GetRunClosed().GetReason() != ledger.NeverBegan || events[1].GetRunId() != "top" || events[1].GetRunClosed() == nil {
		t.Fatalf("the last commit has %v", events)
	}
}

// An executor that has lost its lane may still be repeating its request.
func TestAnAbandonedRunIsNotOpenedAgain(t *testing.T) {
	_, b := newOwner(t)
	must(0, openBelow(t, b, "run", nil))
	must(0, b.close(t.Context(), "run", ledger.Abandoned, false))
	if err := openBelow(t, b, "run", nil); connect.CodeOf(err) != connect.CodeUnavailable {
		t.Fatalf("got %v", err)
	}
}
