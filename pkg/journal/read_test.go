package journal

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
)

func TestReadEachGivesJustTheCommitsAskedFor(t *testing.T) {
	j := newJournal(t)
	lane, _ := own(t, j)
	var sequences []uint64
	var ids []string
	for i := range 3 * scanFrom {
		ticket := must(lane.Update(func(tx *Tx) error { tx.Emit(&pb.Event{RunId: fmt.Sprint(i)}); return nil }))
		if err := ticket.Wait(t.Context()); err != nil {
			t.Fatal(err)
		} else if i%2 == 0 {
			sequences, ids = append(sequences, ticket.Sequence()), append(ids, fmt.Sprint(i))
		}
	}
	for _, asked := range []int{0, scanFrom - 1, len(sequences)} {
		for _, wanted := range []int{3, len(sequences) + 1} {
			var got []string
			err := j.ReadEach(t.Context(), sequences[:asked], func(events []*pb.Event) bool {
				got = append(got, events[0].GetRunId())
				return len(got) < wanted
			})
			if err != nil || !slices.Equal(got, ids[:min(asked, wanted)]) {
				t.Errorf("%d of %d commits: got %v, %v", wanted, asked, got, err)
			}
		}
	}
}

type dependent struct {
	list
	before func() error
}

func (d *dependent) BeforeCommit(context.Context) error { return d.before() }

func TestNothingIsCommittedAheadOfWhatItBuildsOn(t *testing.T) {
	j := newJournal(t)
	machine := &dependent{before: func() error { return nil }}
	lane := must(j.Own(t.Context(), Control, machine))
	if err := add(t.Context(), lane, "kept"); err != nil {
		t.Fatal(err)
	}
	lost := errors.New("lost")
	machine.before = func() error { return lost }
	if err := add(t.Context(), lane, "built on what was lost"); !errors.Is(err, lost) {
		t.Fatalf("got %v", err)
	}
	lane.Close(t.Context())
	_, replayed := own(t, j)
	wantItems(t, replayed, "kept")
}
