package telemetry_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/money"
)

const (
	settled     = pb.ChargeStatus_CHARGE_STATUS_SETTLED
	unconfirmed = pb.ChargeStatus_CHARGE_STATUS_UNCONFIRMED
)

// The charges span the night on which Havana's clocks skip midnight.
var epoch = time.Date(2026, 3, 6, 0, 0, 0, 0, time.UTC)

func pick[T any](rng *rand.Rand, choices ...T) T { return choices[rng.IntN(len(choices))] }

func anyTime(rng *rand.Rand) *timestamppb.Timestamp {
	return timestamppb.New(epoch.Add(time.Duration(rng.Int64N(int64(96 * time.Hour))).Truncate(pick(rng, 1, time.Hour))))
}

func runOf(c *pb.Charge) string { return c.GetId()[:strings.IndexByte(c.GetId(), '.')] }

func charged(c *pb.Charge) *pb.Event {
	return &pb.Event{Tenant: "acme", RunId: runOf(c), Kind: &pb.Event_Charged{Charged: &pb.Charged{Charge: c}}}
}

// nextCharges makes new charges, and corrects or releases unconfirmed ones. It keeps book up to date.
func nextCharges(rng *rand.Rand, round int, book map[string]*pb.Charge) (events []*pb.Event) {
	for i := range 100 {
		c := &pb.Charge{
			Id: fmt.Sprintf("r%d.%d", rng.IntN(12), round*100+i), Status: pick(rng, settled, settled, unconfirmed), Time: anyTime(rng),
			Principal: pick(rng, "acme/a/ana", "acme/a/bo", "acme/ab/_", "acme2/a/ana"), Model: pick(rng, "p/one", "p/two", "q/p/one"),
			Cost: money.Amount(rng.Int64N(1e9)).String(), InputTokens: rng.Int32N(1000),
		}
		book[c.GetId()], events = c, append(events, charged(c))
	}
	for _, id := range slices.Sorted(maps.Keys(book)) {
		switch c, choice := book[id], rng.IntN(8); {
		case c.GetStatus() == settled:
		case choice == 0:
			delete(book, id)
			events = append(events, &pb.Event{RunId: runOf(c), Kind: &pb.Event_Released{Released: &pb.Released{HoldId: id}}})
		case choice == 1:
			book[id] = &pb.Charge{Id: id, Status: settled, Time: c.GetTime(), Principal: c.GetPrincipal(), Model: c.GetModel(), Cost: "0.001"}
			events = append(events, charged(book[id]))
		}
	}
	return events
}

func anyFilter(rng *rand.Rand) *pb.SpendFilter {
	f := &pb.SpendFilter{
		Since: pick(rng, nil, anyTime(rng)), Until: pick(rng, nil, anyTime(rng)), Principal: pick(rng, "", "", "acme", "acme/a"),
		Provider: pick(rng, "", "", "p"), RunId: pick(rng, "", "", "r1"), Status: pick(rng, 0, 0, settled, unconfirmed),
	}
	if !f.GetSince().AsTime().Before(f.GetUntil().AsTime()) {
		f.Until = nil
	}
	return f
}

func selects(f *pb.SpendFilter, c *pb.Charge) bool {
	at := c.GetTime().AsTime()
	return !at.Before(f.GetSince().AsTime()) && (f.GetUntil() == nil || at.Before(f.GetUntil().AsTime())) &&
		(f.GetPrincipal() == "" || strings.HasPrefix(c.GetPrincipal(), f.GetPrincipal()+"/")) &&
		(f.GetProvider() == "" || strings.HasPrefix(c.GetModel(), f.GetProvider()+"/")) &&
		(f.GetRunId() == "" || f.GetRunId() == runOf(c)) && (f.GetStatus() == 0 || f.GetStatus() == c.GetStatus())
}

func TestReportsAndListingsMatchAPlainSum(t *testing.T) {
	e, rng, book := newEnv(t, nil), rand.New(rand.NewPCG(1, 0)), map[string]*pb.Charge{}
	for round := range 8 {
		e.must(e.Write(e.ctx, nextCharges(rng, round, book)...))
		switch round {
		case 3:
			e.restart()
		case 6:
			e.rebuild()
		}
		for range 6 {
			filter := anyFilter(rng)
			chosen := maps.Clone(book)
			maps.DeleteFunc(chosen, func(_ string, c *pb.Charge) bool { return !selects(filter, c) })
			e.checkReport(filter, pick(rng, "UTC", "Asia/Kathmandu", "America/Havana"), pick(rng, true, false), chosen)
			e.checkListing(filter, chosen)
		}
	}
}

func (e *env) checkReport(filter *pb.SpendFilter, zoneName string, byRun bool, chosen map[string]*pb.Charge) {
	type sums struct {
		spent, unconfirmed money.Amount
		input              int64
	}
	zone, err := time.LoadLocation(zoneName)
	e.must(err)
	request := &pb.GetSpendRequest{Filter: filter, TimeZone: zoneName, GroupBy: []pb.SpendDimension{pb.SpendDimension_SPEND_DIMENSION_DAY, pb.SpendDimension_SPEND_DIMENSION_MODEL}}
	if byRun {
		request.GroupBy = append(request.GroupBy, pb.SpendDimension_SPEND_DIMENSION_RUN)
	}
	want, got := map[[3]string]sums{}, map[[3]string]sums{}
	for _, c := range chosen {
		key := [3]string{c.GetTime().AsTime().In(zone).Format(time.DateOnly), c.GetModel()}
		if byRun {
			key[2] = runOf(c)
		}
		sum := want[key]
		if c.GetStatus() == settled {
			sum.spent, sum.input = sum.spent+money.Of(c.GetCost()), sum.input+int64(c.GetInputTokens())
		} else {
			sum.unconfirmed += money.Of(c.GetCost())
		}
		want[key] = sum
	}
	report, err := e.spend.GetSpend(e.ctx, request)
	e.must(err)
	for _, row := range report.GetRows() {
		t := row.GetTotals()
		got[[3]string{row.GetPeriod(), row.GetModel(), row.GetRunId()}] = sums{money.Of(t.GetSpent()), money.Of(t.GetUnconfirmed()), t.GetInputTokens()}
	}
	if !maps.Equal(got, want) || len(got) != len(report.GetRows()) {
		e.t.Fatalf("%v:\ngot  %v\nwant %v", request, got, want)
	}
}

func (e *env) checkListing(filter *pb.SpendFilter, chosen map[string]*pb.Charge) {
	for request, more := (&pb.ListChargesRequest{Filter: filter, PageSize: 97}), true; more; more = request.GetPageToken() != "" {
		page, err := e.spend.ListCharges(e.ctx, request)
		e.must(err)
		for _, listed := range page.GetCharges() {
			c := listed.GetCharge()
			if want := chosen[c.GetId()]; want.GetCost() != c.GetCost() || want.GetStatus() != c.GetStatus() {
				e.t.Fatalf("%v: listed %v, want %v", filter, c, want)
			}
			delete(chosen, c.GetId())
		}
		request.PageToken = page.GetNextPageToken()
	}
	if len(chosen) > 0 {
		e.t.Fatalf("%v: %d charges were not listed", filter, len(chosen))
	}
}

func TestSimulatedSpendIsKeptApart(t *testing.T) {
	e := newEnv(t, nil)
	for i, model := range []string{"simulated/small", "p/one"} {
		e.must(e.Write(e.ctx, charged(&pb.Charge{Id: fmt.Sprint("r.", i), Status: settled, Time: timestamppb.Now(), Principal: "a/_/_", Model: model, Cost: fmt.Sprint(i + 1)})))
	}
	report, err := e.spend.GetSpend(e.ctx, &pb.GetSpendRequest{Limit: 1})
	e.must(err)
	if report.GetTotal().GetSpent() != "2" || report.GetSimulatedTotal().GetSpent() != "1" || len(report.GetRows()) != 1 || report.GetOmittedRows() != 1 {
		t.Errorf("got %v", report)
	}
}
