package journal

import (
	"bytes"
	"context"
	"errors"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
)

// hung is far above what any of these tests takes, and below the deadlines that they must not wait out.
const hung = 40 * time.Second

// lossy is a connection on which one request to JetStream gets no answer, as if its server had died.
type lossy struct {
	net.Conn
	// until counts the requests down to that one.
	until atomic.Int32
}

func (l *lossy) InProcessConn() (net.Conn, error) { return l, nil }

func (l *lossy) Write(data []byte) (int, error) {
	lines := bytes.SplitAfter(data, []byte("\n"))
	for i, line := range lines {
		if bytes.HasPrefix(line, []byte("PUB $JS.API.")) && l.until.Add(-1) == 0 {
			lines[i] = bytes.Replace(line, []byte("$JS.API."), []byte("lost.it."), 1)
		}
	}
	return l.Conn.Write(bytes.Join(lines, nil))
}

func TestATakeoverOutlastsTheLossOfAnyRequest(t *testing.T) {
	j := newJournal(t)
	ctx, cancel := context.WithTimeout(t.Context(), hung)
	defer cancel()
	must(j.js.Conn().Subscribe("lost.>", func(*nats.Msg) {}))
	large := strings.Repeat("x", maxInlineBytes+1)

	const requests = 12 // more than a takeover makes
	var takeovers sync.WaitGroup
	var lost atomic.Int32
	for n := range requests {
		// Each lane has a checkpoint, and then a commit in the object store.
		first := must(j.Own(ctx, Run.Lane(n), new(list)))
		_ = add(ctx, first, "before")
		first.Close(ctx)
		second := must(j.Own(ctx, Run.Lane(n), new(list)))
		defer second.Close(ctx)
		_ = add(ctx, second, large)

		options := j.js.Conn().Opts
		link := &lossy{Conn: must(options.InProcessServer.InProcessConn())}
		conn := must(nats.Connect("", nats.InProcessServer(link), nats.Token(options.Token)))
		defer conn.Close()
		afar := must(Open(ctx, conn, j.log))
		link.until.Store(int32(n + 1))
		takeovers.Go(func() {
			machine := new(list)
			lane, err := afar.Own(ctx, Run.Lane(n), machine)
			if err != nil || len(machine.items) != 2 || machine.applied != 1 {
				t.Errorf("without request %d: %d events, %d of them replayed: %v", n+1, len(machine.items), machine.applied, err)
				return
			}
			if link.until.Swap(0) <= 0 {
				lost.Add(1)
			}
			lane.Close(ctx)
		})
	}
	if takeovers.Wait(); !t.Failed() && (lost.Load() < 6 || lost.Load() == requests) {
		t.Errorf("%d of %d takeovers lost a request", lost.Load(), requests)
	}
}

// A busy incumbent may replace its checkpoint between a reader's two requests for it.
func TestAnObjectThatIsReplacedAsItIsReadIsReadAgain(t *testing.T) {
	j := newJournal(t)
	ctx, cancel := context.WithTimeout(t.Context(), hung)
	defer cancel()
	old := must(j.objects.PutString(ctx, "name", "old"))
	if err := must(j.js.Stream(ctx, "OBJ_"+bucket)).Purge(ctx, jetstream.WithPurgeSubject("$O."+bucket+".C."+old.NUID)); err != nil {
		t.Fatal(err)
	}
	replace := sync.OnceFunc(func() { must(j.objects.PutString(ctx, "name", "new")) })
	must(j.js.Conn().Subscribe("$JS.API.CONSUMER.CREATE.>", func(*nats.Msg) { replace() }))
	if data, err := j.fetcher(ctx)("name"); string(data) != "new" {
		t.Fatalf("got %q: %v", data, err)
	}
}

// unanswered is a lane whose checkpoints are never acknowledged.
type unanswered struct {
	appender
	saves atomic.Int32
}

func (u *unanswered) Save(ctx context.Context, _ *pb.Checkpoint) error {
	u.saves.Add(1)
	<-ctx.Done()
	return ctx.Err()
}

func TestACheckpointThatHangsHoldsUpNeitherCommitsNorTheFence(t *testing.T) {
	j := newJournal(t)
	ctx, cancel := context.WithTimeout(t.Context(), hung)
	defer cancel()
	lane, _ := own(t, j)
	store := &unanswered{appender: lane.appender}
	lane.appender = store
	for range 3 {
		if err := errors.Join(add(ctx, lane, strings.Repeat("x", checkpointBytes+1)), add(ctx, lane, "next")); err != nil {
			t.Fatal(err)
		}
	}
	own(t, j)
	if err := add(ctx, lane, "late"); !errors.Is(err, ErrFenced) {
		t.Fatalf("got %v", err)
	}
	select {
	case <-lane.Done():
	case <-ctx.Done():
		t.Fatal("the fenced lane has not stopped")
	}
	if store.saves.Load() != 1 {
		t.Errorf("%d checkpoints were begun", store.saves.Load())
	}
}

// An election refuses writes at once for seconds on end. If the next is then lost, it must not be waited on for long.
func TestRefusalsDoNotLengthenTheWaitForAWrite(t *testing.T) {
	lane, _ := own(t, newJournal(t))
	refusals := 0
	if err := lane.persist(t.Context(), 0, func(ctx context.Context) error {
		if deadline, _ := ctx.Deadline(); time.Until(deadline) > attemptTimeout {
			t.Errorf("after %d refusals, an attempt may take %v", refusals, time.Until(deadline))
		}
		if refusals++; refusals <= 11 {
			return nats.ErrNoResponders
		}
		return nil
	}); err != nil {
		t.Fatal(err)
	}
}
