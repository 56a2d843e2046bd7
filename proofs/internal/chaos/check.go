package chaos

import (
	"cmp"
	"fmt"
	"maps"
	"math/big"
	"slices"
	"strings"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
)

// evidence is three accounts of what happened, from three parties. The checker uses none of Stipend's ledger code or arithmetic.
type evidence struct {
	journal []*pb.Event
	// bill is the provider's, by its request id.
	bill map[string]billed
	told told
}

// billed is one request that reached the provider. Amounts are billionths of a dollar.
type billed struct {
	group string
	// cost is zero if it failed for free. Excess is the part of it that is above the output cap, which no hold can foresee.
	cost, excess int64
}

// The promises, as the checker names them.
const (
	ceilings = "no account passes its ceiling but by a recorded overrun"
	metered  = "no call is unmetered"
	kept     = "no acknowledged event is lost or doubled"
	once     = "no settled call is bought twice"
	ends     = "no run is stuck"
)

var promises = []string{ceilings, metered, kept, once, ends}

type checker struct {
	broken map[string][]string
	runs   map[string]*checkedRun
	holds  map[string]*checkedHold
	// used is spent, unconfirmed and held, by project and by group. charged has the settled charges, by the provider's request id.
	used    map[string]int64
	charged map[string]*pb.Charge
	// attempts counts the holds of each group.
	attempts map[string]int
}

type checkedRun struct {
	parent           *checkedRun
	project, group   string
	budget, used     int64
	started, endings int
	// settled has the calls whose result has been bought.
	settled map[string]bool
}

type checkedHold struct {
	run *checkedRun
	// counts is the hold's amount until it is resolved, and then its cost.
	counts         int64
	open, resolved bool
}

func nanos(amount string) int64 {
	value, ok := new(big.Rat).SetString(amount)
	if !ok {
		return -1
	}
	return value.Mul(value, big.NewRat(1e9, 1)).Num().Int64()
}

// check returns the violations of each promise.
func (e *evidence) check() map[string][]string {
	c := &checker{
		broken: map[string][]string{}, runs: map[string]*checkedRun{}, holds: map[string]*checkedHold{},
		used: map[string]int64{}, charged: map[string]*pb.Charge{}, attempts: map[string]int{},
	}
	for _, event := range e.journal {
		c.fold(event)
	}
	c.compareBill(e.bill)
	c.compareTold(e.told)
	for id, run := range c.runs {
		if run.endings != 1 {
			c.violated(ends, "run %s has %d terminal events", id, run.endings)
		}
	}
	for id, hold := range c.holds {
		if hold.open {
			c.violated(ends, "hold %s is still open", id)
		}
	}
	return c.broken
}

func (c *checker) violated(promise, format string, args ...any) {
	c.broken[promise] = append(c.broken[promise], fmt.Sprintf(format, args...))
}

func (c *checker) fold(e *pb.Event) {
	run := c.runs[e.GetRunId()]
	switch opened := e.GetRunOpened(); {
	case e.GetRunId() == "":
	case opened != nil && run == nil:
		_, trace, _ := strings.Cut(opened.GetTraceparent(), "-")
		c.runs[e.GetRunId()] = &checkedRun{
			project: opened.GetPrincipal()[:strings.LastIndexByte(opened.GetPrincipal(), '/')], group: cmp.Or(opened.GetJobKey(), trace[:min(32, len(trace))]),
			budget: nanos(opened.GetBudget()), settled: map[string]bool{},
		}
		if run, parent := c.runs[e.GetRunId()], c.runs[opened.GetParent().GetRunId()]; parent != nil {
			run.parent, run.group = parent, parent.group
		}
	case opened != nil || run == nil:
		c.violated(kept, "run %s opens twice, or never", e.GetRunId())
	case e.GetRunStarted() != nil:
		run.started++
	case e.GetRunEnded() != nil || e.GetRunClosed().GetState() != pb.RunState_RUN_STATE_UNSPECIFIED:
		run.endings++
	case e.GetHeld() != nil:
		c.hold(run, e.GetHeld())
	case e.GetCharged() != nil:
		c.charge(run, e.GetCharged())
	case e.GetReleased() != nil:
		c.close(e.GetReleased().GetHoldId(), 0, true)
	}
}

func (c *checker) add(run *checkedRun, amount int64) {
	for above := run; above != nil; above = above.parent {
		above.used += amount
	}
	c.used[run.project] += amount
	c.used[run.group] += amount
}

func call(of interface {
	GetNodeId() string
	GetTurn() int32
},
) string {
	return fmt.Sprint(of.GetNodeId(), "#", of.GetTurn())
}

func (c *checker) hold(run *checkedRun, h *pb.Hold) {
	if c.holds[h.GetId()] != nil {
		c.violated(kept, "hold %s is taken twice", h.GetId())
		return
	}
	c.holds[h.GetId()] = &checkedHold{run: run, counts: nanos(h.GetAmount()), open: true}
	if h.GetCallId() != "" && h.GetAmount() == "0" { // a free tool
		return
	}
	c.attempts[run.group]++
	c.add(run, nanos(h.GetAmount()))
	for above := run; above != nil; above = above.parent {
		if c.used[run.project] > nanos(projectCap) || above.budget >= 0 && above.used > above.budget {
			c.violated(ceilings, "hold %s takes a run to %d of %d, and %s to %d", h.GetId(), above.used, above.budget, run.project, c.used[run.project])
		}
	}
	if h.GetNodeId() != "" && run.settled[call(h)] {
		c.violated(once, "hold %s is for a call that was settled", h.GetId())
	}
}

func (c *checker) charge(run *checkedRun, charged *pb.Charged) {
	charge := charged.GetCharge()
	cost, settled := nanos(charge.GetCost()), charge.GetStatus() == pb.ChargeStatus_CHARGE_STATUS_SETTLED
	if hold := c.holds[charge.GetId()]; hold != nil && cost > hold.counts && !charge.GetOverrun() {
		c.violated(ceilings, "charge %s is above its hold, and is not recorded as an overrun", charge.GetId())
	}
	if c.close(charge.GetId(), cost, settled); settled {
		run.settled[call(charge)] = true
		c.charged[cmp.Or(charge.GetProviderRequestId(), charge.GetId())] = charge
	}
}

func (c *checker) close(holdID string, cost int64, resolved bool) {
	hold := c.holds[holdID]
	if hold == nil || hold.resolved || !hold.open && !resolved {
		c.violated(kept, "hold %s closes twice, or was never taken", holdID)
		return
	}
	c.add(hold.run, cost-hold.counts)
	hold.counts, hold.open, hold.resolved = cost, false, resolved
}

// compareBill finds a hold for each request that the provider got, and money for each that it billed.
func (c *checker) compareBill(bill map[string]billed) {
	requests, owed := map[string]int{}, map[string]int64{}
	for id, entry := range bill {
		requests[entry.group]++
		if charge := c.charged[id]; charge == nil {
			owed[entry.group] += entry.cost - entry.excess
		} else if owed[entry.group] += entry.cost; nanos(charge.GetCost()) != entry.cost {
			c.violated(metered, "request %s was billed %d, and charged %s", id, entry.cost, charge.GetCost())
		}
	}
	for _, group := range slices.Sorted(maps.Keys(requests)) {
		if requests[group] > c.attempts[group] || owed[group] > c.used[group] {
			c.violated(metered, "%s sent %d requests on %d holds, and was billed %d for %d in the ledger", group, requests[group], c.attempts[group], owed[group], c.used[group])
		}
	}
}

func (c *checker) compareTold(told told) {
	for _, id := range told.runs {
		if run := c.runs[id]; run == nil || run.started != 1 {
			c.violated(kept, "run %s was acknowledged, and does not start once", id)
		}
	}
	for _, answered := range told.calls {
		if !strings.HasPrefix(c.charged[answered.requestID].GetId(), answered.runID+".") {
			c.violated(kept, "request %s was answered, and run %s has no charge for it", answered.requestID, answered.runID)
		}
	}
	for id, cost := range told.holds {
		if c.holds[id] == nil || cost != "" && c.charged[id].GetCost() != cost {
			c.violated(kept, "hold %s was acknowledged, settled at %q, and the journal differs", id, cost)
		}
	}
}
