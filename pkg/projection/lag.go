package projection

import (
	"context"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
)

// reportLag offers the projection's lag as a metric, until stop is called.
func (p *Projection) reportLag() (stop func() error, err error) {
	meter := otel.Meter("stipend/projection")
	lag, err := meter.Int64ObservableGauge("stipend.projection.lag", metric.WithDescription("Commits that a projection has not stored or sent yet."))
	if err != nil {
		return nil, err
	}
	registration, err := meter.RegisterCallback(func(ctx context.Context, o metric.Observer) error {
		ctx, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		saved := p.saved.Load()
		last, err := p.journal.Last(ctx)
		if err == nil { // without the journal there is no lag to state, and the other metrics still matter
			o.ObserveInt64(lag, int64(last-saved), metric.WithAttributes(attribute.String("projection", p.name)))
		}
		return nil
	}, lag)
	if err != nil {
		return nil, err
	}
	return registration.Unregister, nil
}
