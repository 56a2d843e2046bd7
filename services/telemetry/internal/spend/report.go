package spend

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/money"
	"github.com/stipend-run/stipend/pkg/principal"
	"github.com/stipend-run/stipend/pkg/rpc"
)

const (
	defaultRows = 10_000
	mostRows    = 250_000
	// mostGroups bounds a report's memory.
	mostGroups = 2_000_000
)

type totals struct {
	settled                         figures
	unconfirmedCharges, unconfirmed int64
}

func (t *totals) add(e *entry, settled bool) {
	if settled {
		t.settled.add(&e.figures)
	} else {
		t.unconfirmedCharges, t.unconfirmed = t.unconfirmedCharges+1, t.unconfirmed+e.figures[cost]
	}
}

func (t *totals) used() int64 { return t.settled[cost] + t.unconfirmed }

func (t *totals) proto() *pb.SpendTotals {
	f := &t.settled
	return &pb.SpendTotals{
		Spent: money.Amount(f[cost]).String(), Unconfirmed: money.Amount(t.unconfirmed).String(), Fees: money.Amount(f[fees]).String(),
		SettledCharges: f[charges], UnconfirmedCharges: t.unconfirmedCharges,
		InputTokens: f[input], CacheReadTokens: f[cacheRead], CacheWriteTokens: f[cacheWrite], OutputTokens: f[output], ReasoningTokens: f[reasoning],
	}
}

type rowKey struct {
	period int64
	labels *labels
	run    string
}

type row struct {
	rowKey
	totals
}

// report is a sum in the making.
type report struct {
	grouping
	// labelsOf has one pointer for all the series whose labels are equal.
	labelsOf        []*labels
	rows            []*row
	byKey           map[rowKey]*row
	real, simulated totals
	err             error
}

// Report adds up the charges at or below a principal.
func (s *Store) Report(ctx context.Context, under principal.Path, req *pb.GetSpendRequest) (*pb.GetSpendResponse, error) {
	g, err := groupingOf(req)
	if err != nil {
		return nil, err
	}
	if req.GetLimit() < 0 || req.GetLimit() > mostRows {
		return nil, rpc.Invalid("limit is between 1 and %d", mostRows)
	}
	sc, err := s.begin(ctx, under, req.GetFilter())
	if err != nil {
		return nil, err
	}
	r, shared := &report{grouping: g, labelsOf: make([]*labels, len(sc.series)), byKey: map[rowKey]*row{}}, map[labels]*labels{}
	for id, one := range sc.series {
		if sc.selected[id] {
			l := g.labels(one)
			if shared[l] == nil {
				shared[l] = &l
			}
			r.labelsOf[id] = shared[l]
		}
	}
	err = errors.Join(sc.settled(ctx, !g.run, r.adder(true)), sc.unconfirmed(ctx, r.adder(false)))
	_ = sc.tx.Rollback() // it only read
	if err = cmp.Or(err, r.err); err != nil {
		return nil, err
	}
	return r.response(int(cmp.Or(req.GetLimit(), defaultRows))), nil
}

func (r *report) adder(settled bool) visitor {
	current, period := int64(-1), int64(0)
	return func(q int64, e *entry) bool {
		if q != current {
			current, period = q, r.periodStart(q)
		}
		key, total := rowKey{period: period, labels: r.labelsOf[e.series]}, &r.real
		if r.run {
			key.run = string(e.run)
		}
		if key.labels.simulated {
			total = &r.simulated
		}
		if total.add(e, settled); total.used() < 0 {
			r.err = rpc.Invalid("the total is too large to state: ask for fewer tenants")
		}
		into := r.byKey[key]
		if into == nil && len(r.rows) == mostGroups {
			r.err = rpc.Invalid("the report has more than %d rows: ask for a shorter time, or fewer dimensions", mostGroups)
			return false
		} else if into == nil {
			into = &row{rowKey: key}
			r.byKey[key], r.rows = into, append(r.rows, into)
		}
		into.add(e, settled)
		return r.err == nil
	}
}

func (r *report) response(limit int) *pb.GetSpendResponse {
	slices.SortFunc(r.rows, compareRows)
	response := &pb.GetSpendResponse{
		Total: r.real.proto(), SimulatedTotal: r.simulated.proto(), TimeZone: r.zone.String(), OmittedRows: int32(max(0, len(r.rows)-limit)),
	}
	for _, one := range r.rows[:min(len(r.rows), limit)] {
		l := one.labels
		out := &pb.SpendRow{
			Principal: l.principal, Provider: l.provider, Model: l.model, Tier: l.tier, Tool: l.tool, RunId: one.run, Simulated: l.simulated, Totals: one.proto(),
		}
		if r.unit != pb.SpendDimension_SPEND_DIMENSION_UNSPECIFIED {
			start := time.Unix(one.period, 0)
			out.Period, out.PeriodStart = r.periodName(start), timestamppb.New(start)
		}
		response.Rows = append(response.Rows, out)
	}
	return response
}

func compareRows(a, b *row) int {
	if order := cmp.Or(cmp.Compare(a.period, b.period), cmp.Compare(b.used(), a.used())); order != 0 {
		return order
	}
	if order := strings.Compare(a.run, b.run); order != 0 {
		return order
	}
	x, y := a.labels, b.labels
	if order := slices.Compare([]string{x.principal, x.provider, x.model, x.tier, x.tool}, []string{y.principal, y.provider, y.model, y.tier, y.tool}); order != 0 || x == y {
		return order
	} else if x.simulated {
		return 1
	}
	return -1
}
