package journal

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/ledger"
	"github.com/stipend-run/stipend/pkg/money"
	"github.com/stipend-run/stipend/pkg/policy"
	"github.com/stipend-run/stipend/pkg/pricing"
	"github.com/stipend-run/stipend/pkg/principal"
)

const (
	simLength = 3 * time.Second
	simDayCap = money.Unit / 2
	// A call holds a cent.
	simTokens = 100
	simRate   = 100 * money.Unit
)

var simRules = &ledger.Rules{
	Rules: policy.Rules{DowngradeAt: money.Whole, RefuseAt: money.Whole, ExploreFraction: money.Whole},
	Zone:  func(string) *time.Location { return time.UTC },
	Caps: func(account principal.Path) ledger.Caps {
		caps := ledger.NoCaps
		if account.Depth() == 1 {
			caps.Limits[0] = simDayCap
		}
		return caps
	},
}

// procedure is how the processes of a world write. Its zero value is the product's.
type procedure struct {
	stream   func(*simStream)
	wrap     func(appender) appender
	takeOver func(context.Context, *Lane, *simStream) error
	// before runs ahead of each transaction.
	before func(*Lane)
}

// world is processes that race for one ledger lane in virtual time, and spend through it at a provider that keeps a bill.
type world struct {
	procedure
	seed   uint64
	stream *simStream
	late   sync.WaitGroup

	mu sync.Mutex
	// acknowledged and fenced are the events whose writer was told that they are on disk, or never will be.
	acknowledged, fenced []string
	bill                 map[string]billed
	owners               map[uint64]int
	violations           []string
	seen                 map[string]int
}

type billed struct {
	day  int64
	cost money.Amount
}

func (w *world) note(fn func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	fn()
}

func (w *world) violate(format string, args ...any) {
	w.violations = append(w.violations, fmt.Sprintf(format, args...))
}

// simulate runs inside a synctest bubble. First three processes meet every fault; then, with no fault, one takes over from a busy one.
func simulate(seed uint64, p procedure) *world {
	w := &world{procedure: p, seed: seed, stream: new(simStream), bill: map[string]billed{}, owners: map[uint64]int{}, seen: map[string]int{}}
	if p.stream != nil {
		p.stream(w.stream)
	}
	ctx, cancel := context.WithTimeout(context.Background(), simLength)
	defer cancel()
	var all sync.WaitGroup
	for n := range uint64(3) {
		all.Go(func() {
			for rng := rand.New(rand.NewPCG(seed, n)); ctx.Err() == nil; {
				time.Sleep(upTo(rng, 400*time.Millisecond))
				w.live(ctx, rng, upTo(rng, 600*time.Millisecond), false)
			}
		})
	}
	for rng := rand.New(rand.NewPCG(seed, 3)); ctx.Err() == nil; w.stream.cutPower() {
		time.Sleep(upTo(rng, 400*time.Millisecond))
	}
	all.Wait()
	w.late.Wait()

	time.Sleep(time.Second)
	all.Go(func() { w.live(context.Background(), rand.New(rand.NewPCG(seed, 4)), 400*time.Millisecond, true) })
	time.Sleep(100 * time.Millisecond)
	if !w.live(context.Background(), rand.New(rand.NewPCG(seed, 5)), 100*time.Millisecond, true) {
		w.note(func() { w.violate("starved: a takeover lost to a busy incumbent") })
	}
	all.Wait()
	w.audit()
	return w
}

// live is one process, from its takeover until it is fenced, stops or is killed. It reports whether it got the lane.
func (w *world) live(ctx context.Context, rng *rand.Rand, length time.Duration, calm bool) bool {
	ctx, cancel := context.WithTimeout(ctx, length)
	defer cancel()
	state, skew := ledger.New(), new(atomic.Int64)
	lane := newLane(&Journal{log: slog.New(slog.DiscardHandler)}, Ledger.Lane(0), state)
	lane.appender = &simLink{w.stream, rand.New(rand.NewPCG(rng.Uint64(), 0)), calm, &w.late}
	lane.clock = func() time.Time { return time.Now().Add(time.Duration(skew.Load())) }
	if w.wrap != nil {
		lane.appender = w.wrap(lane.appender)
	}
	takeOver := lane.takeOver
	if w.takeOver != nil {
		takeOver = func(ctx context.Context) error { return w.takeOver(ctx, lane, w.stream) }
	}
	if takeOver(ctx) != nil {
		return false
	}
	w.note(func() {
		if w.owners[lane.head.epoch]++; w.owners[lane.head.epoch] > 1 {
			w.violate("two owners: of epoch %d", lane.head.epoch)
		}
	})
	lane.start()
	w.commit(ctx, rng, lane, func(tx *Tx) (events []*pb.Event) {
		for _, id := range slices.Sorted(maps.Keys(state.View().GetHolds())) {
			events = append(events, state.Unconfirm(tx.Now, simRules, id, &pb.Charged{Charge: &pb.Charge{}})...)
		}
		return events
	})
	var clients sync.WaitGroup
	for range 3 {
		rng := rand.New(rand.NewPCG(rng.Uint64(), 0))
		clients.Go(func() {
			for ctx.Err() == nil && lane.Err() == nil {
				if time.Sleep(upTo(rng, time.Microsecond)); rng.IntN(25) == 0 { // the clock jumps, by as much as a day and a half either way
					skew.Store(int64(upTo(rng, 72*time.Hour) - 36*time.Hour))
				}
				w.call(ctx, rng, lane, state)
			}
		})
	}
	clients.Wait()
	closing, kill := context.WithTimeout(context.Background(), time.Duration(rng.IntN(2))*time.Second)
	defer kill()
	if closing.Err() != nil {
		lane.abort()
		<-lane.Done()
	}
	lane.Close(closing)
	return true
}

// call opens a run, holds, spends at the provider, and settles.
func (w *world) call(ctx context.Context, rng *rand.Rand, lane *Lane, state *ledger.State) {
	var hold *pb.Hold
	var day int64
	runID := fmt.Sprintf("x-%x", rng.Uint64())
	held := w.commit(ctx, rng, lane, func(tx *Tx) []*pb.Event {
		_, opening, _ := state.Open(tx.Now, runID, &pb.RunOpened{
			Kind: pb.RunKind_RUN_KIND_EXTERNAL, Principal: "acme/_/_", Budget: "1", MaxCalls: 9, JobKey: runID, JobExpires: timestamppb.New(tx.Now.Add(time.Hour)),
		})
		tx.Emit(opening...)
		outcome := must(state.Admit(tx.Now, simRules, &ledger.Attempt{
			RunID: runID, Carrier: "here", Timeout: time.Minute, Call: policy.Call{Kind: policy.Mutate, External: true,
				Offers: []policy.Offer{{Model: "m", Worst: pricing.Worst{OutputRate: simRate}, MaxTokens: simTokens, MinTokens: simTokens, Outputs: 1}}},
		}))
		hold, day = outcome.Hold, tx.Now.Unix()/86400
		return outcome.Events
	})
	if !held || hold == nil {
		w.commit(ctx, rng, lane, func(*Tx) []*pb.Event { return state.Close(runID, ledger.Done) })
		return
	}
	cost := money.Of(hold.GetAmount()) - money.Amount(rng.Int64N(int64(money.Unit/1000)))
	w.note(func() {
		w.bill[hold.GetId()] = billed{day, cost}
		w.seen["calls"]++
	})
	time.Sleep(upTo(rng, 5*time.Millisecond))
	w.commit(ctx, rng, lane, func(tx *Tx) []*pb.Event {
		return must(state.Settle(tx.Now, simRules, hold.GetId(), cost, &pb.Charged{Charge: &pb.Charge{}}))
	})
	w.commit(ctx, rng, lane, func(*Tx) []*pb.Event { return state.Close(runID, ledger.Done) })
}

// commit notes what its writer is told of some events, and reports whether they are on disk.
func (w *world) commit(ctx context.Context, rng *rand.Rand, lane *Lane, decide func(*Tx) []*pb.Event) bool {
	// One commit wakes several clients at once, and the scheduler is not to choose who goes first.
	if time.Sleep(upTo(rng, time.Millisecond)); ctx.Err() != nil {
		return false
	}
	if w.before != nil {
		w.before(lane)
	}
	var names []string
	err := lane.Commit(ctx, func(tx *Tx) error {
		events := decide(tx)
		tx.Emit(events...)
		for _, e := range events {
			if name := nameOf(e); name != "" {
				names = append(names, name)
			}
		}
		return nil
	})
	w.note(func() {
		if err == nil {
			w.acknowledged = append(w.acknowledged, names...)
		} else if errors.Is(err, ErrFenced) {
			w.fenced = append(w.fenced, names...)
		}
	})
	return err == nil
}

// nameOf names the events that only one process can have decided.
func nameOf(e *pb.Event) string {
	if charge := e.GetCharged().GetCharge(); charge.GetStatus() == pb.ChargeStatus_CHARGE_STATUS_SETTLED {
		return "settled " + charge.GetId()
	} else if e.GetHeld() != nil {
		return "held " + e.GetHeld().GetId()
	}
	return ""
}

// audit compares what is on disk with what the writers were told, and with the provider's bill.
func (w *world) audit() {
	w.stream.cutPower()
	state, stored := ledger.New(), map[string]int{}
	replay, now := must(newChain(state, nil)), time.Time{}
	for i, message := range w.stream.messages {
		events, err := replay.take(uint64(i+1), message.data, nil)
		if err != nil {
			w.violate("fork: %v", err)
			break
		}
		for _, e := range events {
			if e.GetTime().AsTime().Before(now) {
				w.violate("backwards: in commit %d", i+1)
			}
			now = e.GetTime().AsTime()
			stored[nameOf(e)]++
			w.seen[e.GetDeclined().GetCause().String()]++
			w.seen[e.GetCharged().GetCharge().GetStatus().String()]++
		}
		if checkpoint := w.stream.checkpoint; checkpoint.GetSequence() == uint64(i+1) {
			if w.seen["checkpoints"]++; !state.Matches(checkpoint.GetState()) {
				w.violate("checkpoint: it differs from the events up to commit %d", i+1)
			}
		}
	}
	for _, name := range w.acknowledged {
		if stored[name] != 1 {
			w.violate("lost: %s was acknowledged, and is stored %d times", name, stored[name])
		}
	}
	for _, name := range w.fenced {
		if stored[name] > 0 {
			w.violate("stored: %s, which its writer dropped as rejected", name)
		}
	}
	var owed money.Amount
	byDay := map[int64]money.Amount{}
	for _, call := range w.bill {
		if owed, byDay[call.day] = owed+call.cost, byDay[call.day]+call.cost; byDay[call.day] > simDayCap {
			w.violate("overspent: %v on one day", byDay[call.day])
		}
	}
	life := state.Windows(now, simRules, "acme")[3].Balance
	if used := -ledger.Remaining(0, life); owed > used || owed < money.Amount(life.GetSpent()) {
		w.violate("unmetered: the bill is %v, and the ledger has %v", owed, life)
	}
	w.seen["fenced"] += len(w.fenced)
	w.seen["lost writes"] += w.stream.lostWrites
	w.seen["owners"] += len(w.owners)
	w.seen["later days"] += len(byDay) - 1
}
