// Package meter turns ledger events into metrics.
//
// An event only changes plain numbers, which are read when metrics are
// collected. Counters start at zero with the process, so that rebuilding
// a store never looks like spending. In a cluster, each event is counted by
// one replica and gauges come from one, so that sums over replicas are right.
package meter

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"maps"
	"sync"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/stipend-run/stipend/pkg/enum"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/money"
	"github.com/stipend-run/stipend/pkg/projection"
	"github.com/stipend-run/stipend/pkg/relay"
)

// Schema is this package's part of the store: the open holds, as one JSON object of amounts.
const Schema = `
CREATE TABLE open_holds (amounts BLOB NOT NULL);
INSERT INTO open_holds VALUES ('{}');`

// mostSeries bounds the labels. Further combinations of tenant and model count as [other].
const mostSeries = 500

type series struct{ tenant, model string }

var other = series{"(other)", "(other)"}

type counts struct {
	spent                          money.Amount
	input, output, calls, overruns int64
}

type decision struct {
	decision pb.Decision
	cause    pb.Cause
}

// Folder counts. Its zero value is ready for [Folder.Load].
type Folder struct {
	// start is the last commit that an earlier process wrote.
	start     uint64
	holds     map[string]string
	spend     map[series]*counts
	decisions map[decision]int64
	// With a relay, tallies wait in unshared until it is known which replica counts them.
	relay    *relay.Relay
	unshared []tally
}

// Load reads the holds that were open at the store's position. Commits past start are counted.
func (f *Folder) Load(ctx context.Context, db *sql.DB, start uint64, turns *relay.Relay) error {
	*f = Folder{start: start, relay: turns, spend: map[series]*counts{}, decisions: map[decision]int64{}}
	var stored []byte
	if err := db.QueryRowContext(ctx, `SELECT amounts FROM open_holds`).Scan(&stored); err != nil {
		return err
	}
	return json.Unmarshal(stored, &f.holds)
}

// Fold implements [projection.Folder].
func (f *Folder) Fold(sequence uint64, events []*pb.Event) error {
	for _, event := range events {
		switch kind := event.GetKind().(type) {
		case *pb.Event_Held:
			f.holds[kind.Held.GetId()] = kind.Held.GetAmount()
			f.note(tally{sequence: sequence, decision: decision{decision: kind.Held.GetDecision()}})
		case *pb.Event_Declined:
			f.note(tally{sequence: sequence, decision: decision{kind.Declined.GetDecision(), kind.Declined.GetCause()}})
		case *pb.Event_Released:
			delete(f.holds, kind.Released.GetHoldId())
		case *pb.Event_Charged:
			charge := kind.Charged.GetCharge()
			if delete(f.holds, charge.GetId()); sequence > f.start && charge.GetStatus() == pb.ChargeStatus_CHARGE_STATUS_SETTLED {
				f.note(tally{sequence: sequence, series: series{event.GetTenant(), charge.GetModel()}, counts: countsOf(charge)})
			}
		}
	}
	return nil
}

// Drain implements [projection.Folder].
func (f *Folder) Drain() (projection.Changes, error) {
	holds := maps.Clone(f.holds)
	return projection.Changes{Write: func(tx *sql.Tx) error {
		stored, err := json.Marshal(holds)
		if err == nil {
			_, err = tx.ExecContext(context.Background(), `UPDATE open_holds SET amounts = ?`, stored)
		}
		return err
	}}, nil
}

// Register offers the numbers to a meter. They are read under guard, as is unconfirmed.
func (f *Folder) Register(meter metric.Meter, guard sync.Locker, unconfirmed func() (int, money.Amount)) (metric.Registration, error) {
	var all []metric.Observable
	var errs []error
	counter := func(name, about string) metric.Float64Observable {
		made, err := meter.Float64ObservableCounter(name, metric.WithDescription(about))
		all, errs = append(all, made), append(errs, err)
		return made
	}
	gauge := func(name, about string) metric.Float64Observable {
		made, err := meter.Float64ObservableGauge(name, metric.WithDescription(about))
		all, errs = append(all, made), append(errs, err)
		return made
	}
	spent, calls := counter("stipend.spent", "Settled cost, in the ledger's currency."), counter("stipend.charges", "Settled charges.")
	tokens, overruns := counter("stipend.tokens", "Tokens of settled charges."), counter("stipend.overruns", "Charges above their hold.")
	decisions := counter("stipend.decisions", "Admission decisions.")
	holds, held := gauge("stipend.holds", "Holds that are open or unconfirmed."), gauge("stipend.holds.amount", "Their amount, in the ledger's currency.")
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	return meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		observe := func(into metric.Float64Observable, value float64, labels ...attribute.KeyValue) {
			o.ObserveFloat64(into, value, metric.WithAttributes(labels...))
		}
		guard.Lock()
		defer guard.Unlock()
		for s, c := range f.spend {
			tenant, model := attribute.String("tenant", s.tenant), attribute.String("model", s.model)
			observe(spent, c.spent.Float(), tenant, model)
			observe(calls, float64(c.calls), tenant, model)
			observe(overruns, float64(c.overruns), tenant, model)
			observe(tokens, float64(c.input), tenant, model, attribute.String("type", "input"))
			observe(tokens, float64(c.output), tenant, model, attribute.String("type", "output"))
		}
		for d, n := range f.decisions {
			observe(decisions, float64(n), attribute.String("decision", enum.Word(d.decision)), attribute.String("cause", enum.Word(d.cause)))
		}
		if !f.relay.Leading() {
			return nil
		}
		var open money.Amount
		for _, amount := range f.holds {
			open += money.Of(amount)
		}
		count, amount := unconfirmed()
		observe(holds, float64(len(f.holds)), attribute.String("state", "open"))
		observe(held, open.Float(), attribute.String("state", "open"))
		observe(holds, float64(count), attribute.String("state", "unconfirmed"))
		observe(held, amount.Float(), attribute.String("state", "unconfirmed"))
		return nil
	}, all...)
}
