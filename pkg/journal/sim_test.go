package journal

import (
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
)

var simSeeds = flag.Uint64("seeds", 40, "how many worlds the simulation runs")

func inBubble(t *testing.T, seed uint64, p procedure) (w *world) {
	synctest.Test(t, func(*testing.T) { w = simulate(seed, p) })
	return w
}

func TestSimulationKeepsEveryPromise(t *testing.T) {
	t.Parallel()
	seen := map[string]int{}
	for seed := range *simSeeds {
		w := inBubble(t, seed, procedure{})
		if len(w.violations) > 0 {
			t.Fatalf("seed %d: %d violations, such as %s", seed, len(w.violations), w.violations[0])
		}
		for what, count := range w.seen {
			seen[what] += count
		}
	}
	t.Log(seen)
	for _, what := range []string{"calls", "owners", "fenced", "lost writes", "later days", "checkpoints", "CAUSE_CAP", "CHARGE_STATUS_UNCONFIRMED"} {
		if seen[what] == 0 {
			t.Errorf("no seed reached %s", what)
		}
	}
}

// misread takes one of JetStream's errors for proof that a commit was rejected.
type misread struct {
	appender
	proof error
}

func (m misread) judge(err error) error {
	if errors.Is(err, m.proof) {
		return ErrFenced
	}
	return err
}

func (m misread) Append(ctx context.Context, after uint64, commit []byte) (uint64, error) {
	sequence, err := m.appender.Append(ctx, after, commit)
	return sequence, m.judge(err)
}

func (m misread) Next(ctx context.Context, after uint64) (uint64, []byte, error) {
	sequence, data, err := m.appender.Next(ctx, after)
	return sequence, data, m.judge(err)
}

func misreading(proof error) procedure {
	return procedure{wrap: func(a appender) appender { return misread{a, proof} }}
}

// atTail claims after the last message that it can read, which a rival may read too. The product claims after its own marker.
func atTail(marker, nonce bool) procedure {
	return procedure{takeOver: func(ctx context.Context, l *Lane, stream *simStream) (err error) {
		var end uint64
		if marker {
			if end, err = l.appender.Mark(ctx); err != nil {
				return err
			}
			time.Sleep(20 * time.Millisecond)
		}
		if err := l.replay(ctx, nil, stream.last(end)); err != nil {
			return err
		}
		claim := new(pb.Commit)
		if nonce {
			claim.Nonce = []byte(rand.Text())
		}
		return l.commit(ctx, claim, nil)
	}}
}

func TestSimulationCatchesPlantedBugs(t *testing.T) {
	t.Parallel()
	for name, bug := range map[string]struct {
		procedure
		violation string
	}{
		"a message id of lane and sequence":  {procedure{stream: func(s *simStream) { s.ids = map[uint64]uint64{} }}, "lost"},
		"10071 read as rejected":             {misreading(errRejected), "stored"},
		"10164 read as rejected":             {misreading(errInProgress), "stored"},
		"absence from the leader read so":    {misreading(jetstream.ErrMsgNotFound), "stored"},
		"a claim without a nonce":            {atTail(true, false), "two owners"},
		"a takeover without the marker":      {atTail(false, true), "starved"},
		"an acknowledgement before the sync": {procedure{stream: func(s *simStream) { s.lazySync = true }}, "lost"},
		"lane time that follows the clock": {procedure{before: func(l *Lane) {
			l.mu.Lock()
			defer l.mu.Unlock()
			l.now = time.Time{}
		}}, "backwards"},
	} {
		t.Run(name, func(t *testing.T) {
			for seed := range uint64(100) {
				found := inBubble(t, seed, bug.procedure).violations
				if i := slices.IndexFunc(found, func(v string) bool { return strings.HasPrefix(v, bug.violation+":") }); i >= 0 {
					t.Logf("seed %d: %s", seed, found[i])
					return
				}
			}
			t.Errorf("no seed found %q", bug.violation)
		})
	}
}

// So it is the missing nonce that the test above catches, and not the way to claim.
func TestSimulationPassesAClaimAtTheTailWithANonce(t *testing.T) {
	t.Parallel()
	for seed := range uint64(10) {
		if found := inBubble(t, seed, atTail(true, true)).violations; len(found) > 0 {
			t.Fatalf("seed %d: %s", seed, found[0])
		}
	}
}
