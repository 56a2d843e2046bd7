package telemetry_test

import (
	"fmt"
	"testing"

	"go.opentelemetry.io/otel/attribute"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
)

// metrics returns each series by its name and labels, once the projection has caught up.
func (e *env) metrics() map[string]float64 {
	_, err := e.spend.GetSpend(e.ctx, &pb.GetSpendRequest{})
	e.must(err)
	var collected metricdata.ResourceMetrics
	e.must(e.reader.Collect(e.ctx, &collected))
	all := map[string]float64{}
	if len(collected.ScopeMetrics) == 0 {
		return all
	}
	for _, m := range collected.ScopeMetrics[0].Metrics {
		sum, _ := m.Data.(metricdata.Sum[float64])
		gauge, _ := m.Data.(metricdata.Gauge[float64])
		for _, point := range append(sum.DataPoints, gauge.DataPoints...) {
			all[m.Name+" "+point.Attributes.Encoded(attribute.DefaultEncoder())] = point.Value
		}
	}
	return all
}

func (e *env) newMeter() {
	e.reader = sdkmetric.NewManualReader()
	e.options.Meter = sdkmetric.NewMeterProvider(sdkmetric.WithReader(e.reader)).Meter("test")
}

func TestMetricsCountThisProcessAndKeepTheirLabelsBounded(t *testing.T) {
	e := newEnv(t, nil)
	call := func(n int, model string, status pb.ChargeStatus) {
		id := fmt.Sprint("r.", n)
		events := []*pb.Event{{RunId: "r", Kind: &pb.Event_Held{Held: &pb.Hold{Id: id, Amount: "2", Decision: pb.Decision_DECISION_PROCEED}}}}
		if status != 0 {
			events = append(events, charged(&pb.Charge{Id: id, Status: status, Model: model, Cost: "0.5", Principal: "acme/_/_", Time: timestamppb.Now()}))
		}
		e.must(e.Write(e.ctx, events...))
	}
	expect := func(when string, want map[string]float64) {
		got := e.metrics()
		for series, value := range want {
			if got[series] != value {
				t.Errorf("%s: %s is %v, want %v", when, series, got[series], value)
			}
		}
	}
	call(1, "p/m", settled)
	call(2, "p/m", unconfirmed)
	call(3, "p/m", 0)
	want := map[string]float64{
		"stipend.spent model=p/m,tenant=acme": 0.5, "stipend.decisions cause=,decision=proceed": 3,
		"stipend.holds.amount state=open": 2, "stipend.holds.amount state=unconfirmed": 0.5,
	}
	expect("at first", want)
	want["stipend.spent model=p/m,tenant=acme"], want["stipend.decisions cause=,decision=proceed"] = 0, 0
	e.restart()
	expect("after a restart", want)
	e.rebuild()
	expect("after a rebuild", want)
	for n := range 510 {
		call(10+n, fmt.Sprint("p/", n), settled)
	}
	expect("with many models", map[string]float64{"stipend.charges model=(other),tenant=(other)": 10})
}
