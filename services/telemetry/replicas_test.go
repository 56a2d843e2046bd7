package telemetry_test

import (
	"fmt"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/stipend-run/stipend/internal/testbed"
	"github.com/stipend-run/stipend/pkg/cluster"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/relay"
)

// replica is the service once more on the same journal, with a store of its own. The test says whose turn it is.
type replica struct {
	*env
	relays map[string]*relay.Relay
}

func (e *env) replica() replica {
	board, err := e.Board(e.ctx)
	e.must(err)
	copied := *e
	r := replica{&copied, map[string]*relay.Relay{}}
	r.options.SpendPath = filepath.Join(e.t.TempDir(), "spend.db")
	r.options.Relays = func(name string) *relay.Relay {
		r.relays[name] = relay.New(name, e.Journal, board)
		return r.relays[name]
	}
	r.up()
	e.t.Cleanup(r.stop)
	return r
}

func (r replica) take(name string) cluster.Holding {
	turn, err := r.relays[name].Duty().Take(r.ctx, name)
	r.must(err)
	r.t.Cleanup(func() { turn.Close(r.ctx) })
	return turn
}

// awaitMark returns once a sender has got to the journal's end, and owes so many deliveries.
func (r replica) awaitMark(name string, owed int) {
	last, err := r.Last(r.ctx)
	for tick := time.Tick(10 * time.Millisecond); ; <-tick {
		r.must(err)
		var mark relay.Mark
		if mark, err = r.relays[name].Mark(r.ctx); mark.Through >= last && len(mark.Owed) == owed {
			return
		}
	}
}

func TestATakeoverSendsWhatIsOwedAndNoHistory(t *testing.T) {
	good, bad := receiver(t, 200), receiver(t, 500)
	e := newEnv(t, nil)
	e.configure(alertsYAML(good.URL, bad.URL+", tenants: [a]"))
	first := e.replica()
	turn := first.take("webhooks")
	e.must(e.Write(e.ctx, pause("a")))
	e.must(e.Write(e.ctx, pause("b")))
	failed := bad.Next(e.ctx, 500)
	first.awaitMark("webhooks", 1)
	turn.Close(e.ctx)

	e.must(e.Write(e.ctx, pause("c")))
	bad.Status.Store(200)
	second := e.replica() // it builds its store from the start
	turn = second.take("webhooks")
	if got := bad.Next(e.ctx, 200); got.ID != failed.ID {
		t.Errorf("got %+v, want %+v", got, failed)
	}
	second.awaitMark("webhooks", 0)
	turn.Close(e.ctx)
	first.take("webhooks")
	e.must(e.Write(e.ctx, pause("d")))
	expectTenants(e, good, "a", "b", "c", "d")
}

func expectTenants(e *env, r *testbed.Receiver, want ...string) {
	var got []string
	for range want {
		got = append(got, r.Next(e.ctx, 200).Data["tenant"])
	}
	if !slices.Equal(got, want) {
		e.t.Errorf("got alerts for %v, want %v", got, want)
	}
}

func TestMetricsAddUpOverReplicas(t *testing.T) {
	e := newEnv(t, nil)
	replicas := []replica{e.replica(), e.replica()}
	e.must(e.Write(e.ctx, &pb.Event{RunId: "r", Kind: &pb.Event_Held{Held: &pb.Hold{Id: "r.open", Amount: "2"}}}))
	for i := range 3 {
		// Nobody has the turn yet, as after a crash.
		e.must(e.Write(e.ctx, charged(&pb.Charge{Id: fmt.Sprint("r.", i), Status: settled, Model: "m", Cost: "0.5", Principal: "acme/_/_", Time: timestamppb.Now()})))
		turn := replicas[i%2].take("metrics")
		replicas[0].awaitMark("metrics", 0)
		sums := map[string]float64{}
		for _, r := range replicas {
			for series, value := range r.metrics() {
				sums[series] += value
			}
		}
		if sums["stipend.spent model=m,tenant=acme"] != 0.5*float64(i+1) || sums["stipend.holds.amount state=open"] != 2 {
			t.Errorf("after %d charges: %v", i+1, sums)
		}
		turn.Close(e.ctx)
	}
}
