package ledger_test

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/ledger"
	"github.com/stipend-run/stipend/pkg/money"
	"github.com/stipend-run/stipend/pkg/policy"
	"github.com/stipend-run/stipend/pkg/pricing"
	"github.com/stipend-run/stipend/pkg/principal"
)

const cent = money.Unit / 100

// machine drives a ledger with random commands, and keeps books of its own from what it was told.
type machine struct {
	*testing.T
	rng     *rand.Rand
	now     time.Time
	rules   *ledger.Rules
	state   *ledger.State
	journal []*pb.Event
	runs    []*modelRun
	holds   map[string]*modelHold
	seen    map[string]int
}

type modelRun struct {
	id      string
	payer   principal.Path
	ceiling money.Amount
	parent  *modelRun
}

// modelHold counts as its amount until it is settled or released.
type modelHold struct {
	run      *modelRun
	taken    time.Time
	counts   money.Amount
	resolved bool
}

var (
	payers = []principal.Path{"acme/a/ana", "acme/a/bo", "acme/b/_", "zeta/_/_"}
	zone   = time.FixedZone("east", 9*3600)
	// dayCaps and the lifetime cap of every tenant.
	dayCaps     = map[principal.Path]money.Amount{"acme": 300 * cent, "acme/a": 200 * cent, "acme/a/ana": 90 * cent, "zeta": 150 * cent}
	lifetimeCap = 700 * cent
)

func newMachine(t *testing.T, seed uint64, seen map[string]int) *machine {
	return &machine{
		T: t, rng: rand.New(rand.NewPCG(seed, 0)), now: time.Date(2027, 1, 30, 9, 0, 0, 0, time.UTC), state: ledger.New(), holds: map[string]*modelHold{}, seen: seen,
		rules: &ledger.Rules{
			Rules: policy.Rules{DowngradeAt: money.Whole / 2, RefuseAt: money.Whole * 9 / 10, ExploreFraction: money.Whole * 6 / 10},
			Zone:  func(string) *time.Location { return zone },
			Caps: func(account principal.Path) ledger.Caps {
				caps := ledger.NoCaps
				if limit, ok := dayCaps[account]; ok {
					caps.Limits[0] = limit
				}
				if account.Depth() == 1 {
					caps.Limits[3] = lifetimeCap
				}
				return caps
			},
		},
	}
}

// commit applies events as the journal would hand them back: encoded, and stamped with the time.
func (m *machine) commit(events []*pb.Event, err error) {
	m.Helper()
	if err != nil && !errors.Is(err, ledger.ErrClosed) && !errors.Is(err, ledger.ErrLowered) {
		m.Fatal(err)
	}
	for _, event := range events {
		event.Time = timestamppb.New(m.now)
		m.journal = append(m.journal, proto.CloneOf(event))
		if err := m.state.Apply(event); err != nil {
			m.Fatal(err)
		}
	}
}

func (m *machine) step() {
	m.now = m.now.Add(time.Duration(m.rng.IntN(30)) * time.Minute)
	if len(m.runs) == 0 {
		m.open(nil)
	}
	run := m.runs[max(0, len(m.runs)-1-m.rng.IntN(5))]
	switch roll := m.rng.IntN(100); {
	case roll < 7:
		m.open(nil)
	case roll < 10:
		m.open(run)
	case roll < 55:
		m.admit(run)
	case roll < 94:
		m.resolve()
	case roll < 96:
		total := run.ceiling + money.Amount(m.rng.IntN(40)-5)*cent
		events, err := m.state.TopUp(run.id, total, money.Whole/5, "key")
		if m.commit(events, err); err == nil {
			run.ceiling = total
		}
	default:
		m.commit(m.state.Close(run.id, ledger.Ending(m.rng.IntN(2))), nil)
		m.commit(m.state.Finish(run.id), nil)
	}
}

func (m *machine) open(parent *modelRun) {
	run := &modelRun{id: fmt.Sprint("r", len(m.runs)), payer: payers[m.rng.IntN(len(payers))], ceiling: money.Amount(m.rng.IntN(120)) * cent, parent: parent}
	opened := &pb.RunOpened{Kind: pb.RunKind(1 + m.rng.IntN(2)), Budget: run.ceiling.String(), MaxCalls: 40, MaxCallsPerNode: 4, Currency: "USD"}
	if parent != nil {
		run.payer, opened.Parent = parent.payer, &pb.Origin{RunId: parent.id}
	}
	if opened.Principal = string(run.payer); opened.GetKind() == pb.RunKind_RUN_KIND_PLANNED {
		opened.Reserve = (run.ceiling / 5).String()
	}
	_, events, err := m.state.Open(m.now, run.id, opened)
	if m.commit(events, err); err == nil {
		m.runs = append(m.runs, run)
	}
}

func (m *machine) admit(run *modelRun) {
	attempt := &ledger.Attempt{
		RunID: run.id, NodeID: fmt.Sprint("n", m.rng.IntN(12)), Carrier: "here", Timeout: time.Minute,
		Share: "boulder", Round: int32(m.rng.IntN(4)), Groups: []policy.Group{{Tier: "boulder", Nodes: 1 + m.rng.Int64N(3), Weight: cent}},
		Call: policy.Call{Kind: []string{policy.Explore, policy.Mutate, policy.Verify}[m.rng.IntN(3)], Final: m.rng.IntN(8) == 0, Hops: 1},
	}
	for i, tier := range []string{"boulder", "pebble"} {
		rate := money.Amount(100-70*i) * money.Unit
		attempt.Offers = append(attempt.Offers, policy.Offer{
			Tier: tier, Model: tier, Worst: pricing.Worst{InputRate: rate / 10, OutputRate: rate}, InputTokens: m.rng.Int64N(3000), MaxTokens: 3000, MinTokens: 2000, Outputs: 1,
		})
	}
	before := proto.CloneOf(m.state.View())
	outcome, err := m.state.Admit(m.now, m.rules, attempt)
	if !proto.Equal(before, m.state.View()) {
		m.Fatal("deciding changed the state")
	}
	m.commit(outcome.Events, err)
	if outcome.Blocker != "" {
		m.seen["wait"]++
	}
	m.seen[outcome.Refusal.GetCause().String()]++
	if hold := outcome.Hold; hold != nil {
		m.seen[hold.GetDecision().String()]++
		m.holds[hold.GetId()] = &modelHold{run: run, taken: m.now, counts: money.Of(hold.GetAmount())}
		m.checkCeilings(run)
	}
}

func (m *machine) resolve() {
	ids := slices.Sorted(maps.Keys(m.holds))
	if len(ids) == 0 {
		return
	}
	id := ids[m.rng.IntN(len(ids))]
	if open := slices.DeleteFunc(ids, func(id string) bool { return m.holds[id].resolved }); len(open) > 0 && m.rng.IntN(10) > 0 {
		id = open[m.rng.IntN(len(open))]
	}
	hold, charged := m.holds[id], &pb.Charged{Charge: &pb.Charge{}}
	var events []*pb.Event
	var err error
	cost := money.Amount(m.rng.Int64N(int64(hold.counts) + 1))
	switch roll := m.rng.IntN(100); {
	case roll < 20:
		m.commit(m.state.Unconfirm(m.now, m.rules, id, charged), nil)
		m.commit(m.state.Finish(hold.run.id), nil)
		return
	case roll < 35:
		cost = 0
		events, err = m.state.Release(&pb.Released{HoldId: id})
	case roll == 35:
		cost = hold.counts + cent
		fallthrough
	default:
		charged.Result = &pb.Result{Text: id}
		events, err = m.state.Settle(m.now, m.rules, id, cost, charged)
	}
	if hold.resolved != errors.Is(err, ledger.ErrNoHold) {
		m.Fatalf("hold %s had closed: %v, and closing it gave %v", id, hold.resolved, err)
	} else if !hold.resolved {
		hold.counts, hold.resolved = cost, true
		m.commit(events, err)
		m.commit(m.state.Finish(hold.run.id), nil)
	}
}

func (m *machine) sum(counts func(*modelHold) bool) (total money.Amount) {
	for _, hold := range m.holds {
		if counts(hold) {
			total += hold.counts
		}
	}
	return total
}

func (m *machine) today(h *modelHold) bool {
	return h.taken.In(zone).YearDay() == m.now.In(zone).YearDay()
}

// checkCeilings is the promise: the hold that was just granted took nothing above it past its ceiling.
func (m *machine) checkCeilings(run *modelRun) {
	for above := run; above != nil; above = above.parent {
		if total := m.sum(func(h *modelHold) bool { return h.run.under(above) }); total > above.ceiling {
			m.Fatalf("run %s has used %v of %v", above.id, total, above.ceiling)
		}
	}
	for _, account := range run.payer.Accounts() {
		day := m.sum(func(h *modelHold) bool { return account.Covers(h.run.payer) && m.today(h) })
		life := m.sum(func(h *modelHold) bool { return account.Covers(h.run.payer) })
		if limit, capped := dayCaps[account]; capped && day > limit || life > lifetimeCap {
			m.Fatalf("account %s has used %v today, and %v in all", account, day, life)
		}
		windows := m.state.Windows(m.now, m.rules, account)
		if gotDay, gotLife := -ledger.Remaining(0, windows[0].Balance), -ledger.Remaining(0, windows[3].Balance); gotDay != day || gotLife != life {
			m.Fatalf("the ledger has %v today and %v in all for %s, want %v and %v", gotDay, gotLife, account, day, life)
		}
	}
}

func (r *modelRun) under(above *modelRun) bool {
	return r != nil && (r == above || r.parent.under(above))
}

// replay rebuilds the state from a snapshot taken part of the way through the journal, and the events after it.
func (m *machine) replay(snapshotAt int) *ledger.State {
	state := ledger.New()
	for i, event := range m.journal {
		if i == snapshotAt {
			snapshot, err := state.Snapshot()
			if state = ledger.New(); err != nil || state.Restore(snapshot) != nil {
				m.Fatal("the snapshot does not restore", err)
			}
		}
		if err := state.Apply(proto.CloneOf(event)); err != nil {
			m.Fatalf("replaying event %d: %v", i, err)
		}
	}
	return state
}

func TestNoHoldPassesACeilingAndReplayEqualsLive(t *testing.T) {
	seen := map[string]int{}
	for seed := range uint64(80) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			m := newMachine(t, seed, seen)
			for range 300 {
				m.step()
			}
			for _, snapshotAt := range []int{-1, m.rng.IntN(len(m.journal))} {
				if !proto.Equal(m.replay(snapshotAt).View(), m.state.View()) {
					t.Fatalf("replay with a snapshot at %d differs from the live state", snapshotAt)
				}
			}
		})
	}
	for _, outcome := range []string{
		"wait", "DECISION_PROCEED", "DECISION_DOWNGRADE", "DECISION_BRANCH", "CAUSE_BUDGET", "CAUSE_CAP", "CAUSE_EXPLORE", "CAUSE_OVERRUN",
	} {
		if seen[outcome] == 0 {
			t.Errorf("no seed reached %s: %v", outcome, seen)
		}
	}
}
