// Package telemetry projects the journal into spend reports, metrics, webhooks and spans.
//
// It only reads the journal, so nothing here can delay a run. Reports, metrics
// and webhooks share one consumer, which decodes each commit once for all three.
// Spans have their own, which waits for the collector.
package telemetry

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"connectrpc.com/connect/v2"
	"go.opentelemetry.io/otel/metric"

	"github.com/stipend-run/stipend/pkg/config"
	"github.com/stipend-run/stipend/pkg/gen/stipend/v1/stipendv1connect"
	"github.com/stipend-run/stipend/pkg/journal"
	"github.com/stipend-run/stipend/pkg/projection"
	"github.com/stipend-run/stipend/pkg/relay"
	"github.com/stipend-run/stipend/pkg/webhook"
	"github.com/stipend-run/stipend/services/telemetry/internal/alert"
	"github.com/stipend-run/stipend/services/telemetry/internal/meter"
	"github.com/stipend-run/stipend/services/telemetry/internal/spend"
)

// lastCall is how long what is still unsent gets to leave when the server stops. The rest leaves after the next start.
// In a cluster it is left to the next replica.
const lastCall = 2 * time.Second

// Options are what telemetry needs.
type Options struct {
	Journal *journal.Journal
	Config  *config.Live
	Log     *slog.Logger
	Meter   metric.Meter
	// Getenv gives the OTEL_ variables.
	Getenv func(string) string
	// Runs is asked for a run's events, as the caller of GetTrace.
	Runs stipendv1connect.RunServiceClient
	// SpendPath is the spend projection's file, which may be deleted.
	SpendPath string
	// Relays, in a cluster, gives each thing that only one replica may send its relay.
	Relays relay.Source
}

// Telemetry serves reports and traces. [Telemetry.Project] keeps the reports up to date.
type Telemetry struct {
	Options
	projection *projection.Projection
	spend      *spend.Store
	meter      *meter.Folder
	outbox     *alert.Outbox
	capture    bool
}

// Open opens the store. Metrics count what is committed from now on.
func Open(ctx context.Context, o Options) (*Telemetry, error) {
	last, err := o.Journal.Last(ctx)
	if err != nil {
		return nil, err
	}
	t, charges := &Telemetry{Options: o, capture: capturing(o.Getenv), meter: new(meter.Folder), outbox: alert.NewOutbox(o.Journal.ID(), o.Config, o.Log)}, new(spend.Folder)
	t.outbox.Relay = o.Relays.Named("webhooks")
	p, err := projection.Open(ctx, o.Journal, o.SpendPath, spend.Schema+meter.Schema+webhook.Schema, projection.Folders{charges, t.meter, t.outbox}, o.Log)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(charges.Load(ctx, p.DB), t.meter.Load(ctx, p.DB, last, o.Relays.Named("metrics"))); err != nil {
		return nil, errors.Join(fmt.Errorf("read %s: %w\nTry: deleting it, since it is built again", o.SpendPath, err), p.DB.Close())
	}
	t.projection, t.spend = p, &spend.Store{DB: p.DB, Folder: charges, Guard: p, Read: o.Journal.Read}
	return t, nil
}

// Project keeps reports and metrics up to date, and sends webhooks, until the context ends.
func (t *Telemetry) Project(ctx context.Context) error {
	metrics, err := t.meter.Register(t.Meter, t.projection, t.spend.Folder.Unconfirmed)
	if err != nil {
		return errors.Join(err, t.projection.DB.Close())
	}
	sending, stopSending := context.WithCancel(context.WithoutCancel(ctx))
	var sender sync.WaitGroup
	sender.Go(func() { t.outbox.Deliver(sending, t.projection) })
	sender.Go(func() { t.meter.Share(sending, t.projection) })
	stopSender := func() {
		stopSending()
		sender.Wait()
	}
	defer stopSender()
	err = t.projection.RunAndFinish(ctx, lastCall, func(ctx context.Context) {
		if t.Relays == nil && len(t.Config.Load().Alerts.Webhooks) > 0 && t.projection.Flush(ctx) == nil {
			t.outbox.AwaitFirstAttempts(ctx, t.projection.DB)
		}
		stopSender()
	})
	return errors.Join(err, metrics.Unregister())
}

// RegisterPublic serves what users call.
func (t *Telemetry) RegisterPublic(server *connect.Server) {
	stipendv1connect.RegisterSpendServiceHandler(server, spendService{t})
	stipendv1connect.RegisterTraceServiceHandler(server, traceService{t})
}
