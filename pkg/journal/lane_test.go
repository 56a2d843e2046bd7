package journal

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	"google.golang.org/protobuf/proto"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
)

// list is a machine that remembers its events' run ids, and counts those that it applied itself.
type list struct {
	items   []string
	applied int
}

func (l *list) Apply(e *pb.Event) error {
	if e.GetRunId() == "poison" {
		return errors.New("poisoned")
	}
	l.items, l.applied = append(l.items, e.GetRunId()), l.applied+1
	return nil
}

func (l *list) Snapshot() ([]byte, error) { return []byte(strings.Join(l.items, " ")), nil }

func (l *list) Restore(data []byte) error {
	l.items = strings.Fields(string(data))
	return nil
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newJournal(t *testing.T) *Journal {
	t.Parallel()
	log := slog.New(slog.DiscardHandler)
	embedded := must(Embed(t.TempDir(), log))
	t.Cleanup(embedded.Close)
	return must(Open(t.Context(), embedded.Conn, log))
}

func own(t *testing.T, j *Journal) (*Lane, *list) {
	machine := new(list)
	lane := must(j.Own(t.Context(), Control, machine))
	t.Cleanup(func() { lane.Close(t.Context()) })
	return lane, machine
}

func add(ctx context.Context, lane *Lane, id string) error {
	return lane.Commit(ctx, func(tx *Tx) error { tx.Emit(&pb.Event{RunId: id}); return nil })
}

func wantItems(t *testing.T, machine *list, want ...string) {
	t.Helper()
	if !slices.Equal(machine.items, want) {
		t.Fatalf("the lane has %.200q, want %.200q", machine.items, want)
	}
}

// hooked lets a test come between a lane and JetStream.
type hooked struct {
	appender
	onAppend func(send func() (uint64, error)) (uint64, error)
	stale    func() bool
}

func (h *hooked) Append(ctx context.Context, after uint64, commit []byte) (uint64, error) {
	return h.onAppend(func() (uint64, error) { return h.appender.Append(ctx, after, commit) })
}

func (h *hooked) Next(ctx context.Context, after uint64) (uint64, []byte, error) {
	if h.stale != nil && h.stale() {
		return 0, nil, jetstream.ErrMsgNotFound
	}
	return h.appender.Next(ctx, after)
}

func TestEventsDecidedDuringACommitShareTheNext(t *testing.T) {
	j := newJournal(t)
	lane, _ := own(t, j)
	inFlight, proceed, commits := make(chan struct{}, 2), make(chan struct{}), 0
	lane.appender = &hooked{appender: lane.appender, onAppend: func(send func() (uint64, error)) (uint64, error) {
		commits++
		inFlight <- struct{}{}
		<-proceed
		return send()
	}}
	first := make(chan error)
	go func() { first <- add(t.Context(), lane, "first") }()
	<-inFlight
	var last *Ticket
	for range 100 {
		last = must(lane.Update(func(tx *Tx) error { tx.Emit(&pb.Event{RunId: "later"}); return nil }))
	}
	close(proceed)
	if err := errors.Join(<-first, last.Wait(t.Context())); err != nil || commits != 2 || len(must(j.Read(t.Context(), last.Sequence()))) != 100 {
		t.Fatalf("101 events took %d commits (%v)", commits, err)
	}
}

func TestAnUnknownOutcomeNeitherLosesNorDoublesACommit(t *testing.T) {
	j := newJournal(t)
	lane, _ := own(t, j)
	rng := rand.New(rand.NewPCG(1, 0))
	lane.appender = &hooked{appender: lane.appender, stale: func() bool { return rng.IntN(3) == 0 }, onAppend: func(send func() (uint64, error)) (uint64, error) {
		switch rng.IntN(5) {
		case 0: // it landed, and the acknowledgement was lost
			_, _ = send()
			return 0, context.DeadlineExceeded
		case 1: // it never arrived
			return 0, context.DeadlineExceeded
		}
		return send()
	}}
	var want []string
	for i := range 60 {
		if want = append(want, fmt.Sprint(i)); add(t.Context(), lane, want[i]) != nil {
			t.Fatal(lane.Err())
		}
	}
	_, replayed := own(t, j)
	wantItems(t, replayed, want...)
}

func TestANewOwnerFencesABusyOne(t *testing.T) {
	j := newJournal(t)
	var acknowledged []string
	lane, _ := own(t, j)
	for round := range 10 {
		var busy sync.WaitGroup
		var err error
		writing := make(chan struct{})
		busy.Go(func() {
			for i := 0; err == nil; i++ {
				if err = add(t.Context(), lane, fmt.Sprint(round, "-", i)); err == nil {
					acknowledged = append(acknowledged, fmt.Sprint(round, "-", i))
				}
				if i == 0 {
					close(writing)
				}
			}
		})
		<-writing
		next, machine := own(t, j)
		if busy.Wait(); !errors.Is(err, ErrFenced) {
			t.Fatalf("the old owner got %v", err)
		}
		wantItems(t, machine, acknowledged...)
		lane = next
	}
}

func TestACheckpointSparesTheReplay(t *testing.T) {
	j := newJournal(t)
	lane, _ := own(t, j)
	_ = add(t.Context(), lane, "before")
	lane.Close(t.Context())
	lane, _ = own(t, j)
	_ = add(t.Context(), lane, "after")
	_, machine := own(t, j)
	if wantItems(t, machine, "before", "after"); machine.applied != 1 {
		t.Errorf("replayed %d events", machine.applied)
	}

	must(j.objects.PutBytes(t.Context(), checkpointPrefix+Control, []byte("not a checkpoint")))
	_, machine = own(t, j)
	wantItems(t, machine, "before", "after")
}

func TestAForgedCommitStopsTheLaneAndSaysWhere(t *testing.T) {
	j := newJournal(t)
	lane, _ := own(t, j)
	_ = add(t.Context(), lane, "true")
	forged := must(j.js.Publish(t.Context(), Control, must(proto.Marshal(&pb.Commit{Format: Format, Epoch: 1, Events: []*pb.Event{{RunId: "false"}}}))))
	_, err := j.Own(t.Context(), Control, new(list))
	if where := fmt.Sprintf("between commits %d and %d", forged.Sequence-1, forged.Sequence); !errors.Is(err, ErrBrokenChain) || !strings.Contains(err.Error(), where) {
		t.Fatalf("got %v", err)
	}
}

func TestANewerFormatIsRefused(t *testing.T) {
	j := newJournal(t)
	must(j.js.Publish(t.Context(), Control, must(proto.Marshal(&pb.Commit{Format: Format + 1}))))
	if _, err := j.Own(t.Context(), Control, new(list)); err == nil || !strings.Contains(err.Error(), "upgrade") {
		t.Fatalf("got %v", err)
	}
}

func TestLargeAndMalformedTextIsKept(t *testing.T) {
	j := newJournal(t)
	lane, _ := own(t, j)
	large := strings.Repeat("x", 3<<20)
	if err := errors.Join(add(t.Context(), lane, large), add(t.Context(), lane, "a\xffb")); err != nil {
		t.Fatal(err)
	}
	_, machine := own(t, j)
	wantItems(t, machine, large, "a\uFFFDb")

	followed, done := new(list), errors.New("done")
	if err := j.Follow(t.Context(), 0, func(_ uint64, events []*pb.Event) error {
		for _, event := range events {
			if _ = followed.Apply(event); followed.applied == 2 {
				return done
			}
		}
		return nil
	}); !errors.Is(err, done) {
		t.Fatal(err)
	}
	wantItems(t, followed, machine.items...)
}

func TestAnEventThatCannotBeAppliedIsNeverCommitted(t *testing.T) {
	j := newJournal(t)
	lane, _ := own(t, j)
	if add(t.Context(), lane, "good") != nil || add(t.Context(), lane, "poison") == nil || add(t.Context(), lane, "later") == nil {
		t.Fatal("the lane went on:", lane.Err())
	}
	_, machine := own(t, j)
	wantItems(t, machine, "good")
}
