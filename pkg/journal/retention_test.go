package journal

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
)

func emit(t *testing.T, lane *Lane, e *pb.Event) {
	if err := lane.Commit(t.Context(), func(tx *Tx) error { tx.Emit(e); return nil }); err != nil {
		t.Fatal(err)
	}
}

func opens(id string, jobExpires *timestamppb.Timestamp) *pb.Event {
	return &pb.Event{RunId: id, Kind: &pb.Event_RunOpened{RunOpened: &pb.RunOpened{JobExpires: jobExpires}}}
}

func endOf(id string) *pb.Event {
	return &pb.Event{RunId: id, Kind: &pb.Event_RunEnded{RunEnded: &pb.RunEnded{}}}
}

// followed lists the run ids that a projection would see if it were built now.
func followed(t *testing.T, j *Journal) string {
	var ids []string
	last := must(j.Last(t.Context()))
	if err := j.Follow(t.Context(), 0, func(sequence uint64, events []*pb.Event) error {
		for _, e := range events {
			if id := e.GetRunId(); id != "" {
				ids = append(ids, id[:min(len(id), 4)])
			}
		}
		if sequence == last {
			return errReached
		}
		return nil
	}); !errors.Is(err, errReached) {
		t.Fatal(err)
	}
	return strings.Join(ids, " ")
}

func TestRetentionKeepsStateLiveRunsAndOtherLanes(t *testing.T) {
	j := newJournal(t)
	take := func(j *Journal, name string) (*Lane, *list) {
		machine := new(list)
		lane := must(j.Own(t.Context(), name, machine))
		t.Cleanup(func() { lane.Close(t.Context()) })
		return lane, machine
	}
	trim := func(j *Journal, until time.Time, want string) {
		t.Helper()
		if err := j.NewTrimmer(lists).Trim(t.Context(), until, 0); err != nil {
			t.Fatal(err)
		}
		if got := followed(t, j); got != want {
			t.Fatalf("the journal has %q, want %q", got, want)
		}
	}
	control, _ := own(t, j)
	book, _ := take(j, Ledger.Lane(0))
	idle, _ := take(j, Ledger.Lane(1))
	runs, _ := take(j, Run.Lane(0))
	large := "big-" + strings.Repeat("x", 1<<20)
	_, _ = add(t.Context(), control, "key"), add(t.Context(), idle, "idle")
	emit(t, book, opens("old", nil))
	_ = add(t.Context(), runs, large)
	emit(t, runs, endOf("old"))
	emit(t, book, opens("long", nil))
	trim(j, time.Now().Add(-time.Hour), "key idle old big- old long")
	trim(j, time.Now(), "key long")

	// A run's age counts from its end, and a job key keeps its run.
	whileLive := time.Now()
	emit(t, runs, endOf("long"))
	trim(j, whileLive, "key long long")
	emit(t, book, opens("job", timestamppb.New(time.Now().Add(time.Hour))))
	emit(t, runs, endOf("job"))
	trim(j, time.Now(), "key job job")

	names := must(j.objectNames(t.Context()))
	if stored := must(j.js.Stream(t.Context(), Stream)).CachedInfo().State; len(names) != 3 || stored.Msgs != 7 {
		t.Errorf("%d messages and the objects %q are left, want 7 and three bases", stored.Msgs, names)
	}
	restored := another(t)
	must(restored.Restore(t.Context(), j.Export, lists))
	_ = add(t.Context(), idle, "again") // its writer goes on, though all that it wrote is behind the horizon
	for journal, idleItems := range map[*Journal][]string{j: {"idle", "again"}, restored: {"idle"}} {
		if lanes := must(journal.Lanes(t.Context(), Ledger, 1)); lanes != 2 || journal.Rebuild(t.Context(), lists) != nil {
			t.Fatalf("%d ledger lanes, or no rebuild", lanes)
		}
		for name, want := range map[string][]string{Ledger.Lane(0): {"old", "long", "job"}, Ledger.Lane(1): idleItems, Run.Lane(0): {large, "old", "long", "job"}} {
			_, machine := take(journal, name)
			wantItems(t, machine, want...)
			wantItems(t, must(Verify(t.Context(), journal.Export, lists, nil)).Lanes[name].(*list), want...)
		}
	}
}

func TestATrimThatWasCutOffIsHiddenAndThenFinished(t *testing.T) {
	j := newJournal(t)
	book := must(j.Own(t.Context(), Ledger.Lane(0), new(list)))
	defer book.Close(t.Context())
	emit(t, book, opens("old", nil))
	emit(t, book, endOf("old"))
	until := time.Now()
	emit(t, book, opens("new", nil))

	ctx, stop := context.WithCancel(t.Context())
	go func() {
		_ = j.Follow(ctx, 0, func(_ uint64, events []*pb.Event) error {
			if slices.ContainsFunc(events, func(e *pb.Event) bool { return e.GetTrimmed() != nil }) {
				stop()
			}
			return nil
		})
	}()
	if err := j.NewTrimmer(lists).Trim(ctx, until, time.Hour); !errors.Is(err, context.Canceled) {
		t.Fatal(err)
	}
	if _, err := j.Read(t.Context(), 3); err != nil || followed(t, j) != "new" {
		t.Fatalf("within the grace, the journal has %q (%v)", followed(t, j), err)
	}
	if err := j.NewTrimmer(lists).Trim(t.Context(), until, 0); err != nil {
		t.Fatal(err)
	}
	if _, err := j.Read(t.Context(), 3); err == nil {
		t.Error("the old commit is still there")
	}
}
