package export

import (
	"context"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/sdk/instrumentation"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/services/telemetry/internal/span"
)

const firstWait, longestWait = 100 * time.Millisecond, 15 * time.Second

// The SDK tells a collector's answers apart only in its errors' text.
var (
	tooLarge = []string{": 413 ", "larger than max"}
	// OTLP forbids sending these spans again.
	rejected = []string{"OTLP partial success", ": 400 ", "code = InvalidArgument"}
)

// Collector is where spans go.
type Collector struct {
	exporter sdktrace.SpanExporter
	resource *resource.Resource
	capture  bool
	batch    int
	log      *slog.Logger
	down     atomic.Bool
}

// Down reports whether the last attempt failed.
func (c *Collector) Down() bool { return c.down.Load() }

// Close ends the connection.
func (c *Collector) Close(ctx context.Context) error { return c.exporter.Shutdown(ctx) }

// Send returns once the collector has taken or rejected every span. It fails only when the context ends.
func (c *Collector) Send(ctx context.Context, spans []*span.Span) error {
	for batch := range slices.Chunk(spans, c.batch) {
		snapshots := make([]sdktrace.ReadOnlySpan, len(batch))
		for i, s := range batch {
			snapshots[i] = c.snapshot(s)
		}
		if err := c.send(ctx, snapshots); err != nil {
			return err
		}
	}
	return nil
}

func (c *Collector) send(ctx context.Context, batch []sdktrace.ReadOnlySpan) error {
	waits := backoff.NewExponentialBackOff()
	waits.InitialInterval, waits.MaxInterval = firstWait, longestWait
	for {
		switch err := c.exporter.ExportSpans(ctx, batch); {
		case err == nil:
			if c.down.Swap(false) {
				c.log.Info("the OTLP collector takes spans again")
			}
			return nil
		case ctx.Err() != nil:
			return ctx.Err()
		case says(err, tooLarge) && len(batch) > 1:
			if err := c.send(ctx, batch[:len(batch)/2]); err != nil {
				return err
			}
			batch = batch[len(batch)/2:]
			continue
		case says(err, tooLarge), says(err, rejected):
			c.log.Error("the OTLP collector rejected spans: they are not sent again, but `stipend trace` has them", "batch", len(batch), "error", err)
			return nil
		case !c.down.Swap(true):
			c.log.Warn("the OTLP collector takes no spans: they wait in the journal", "error", err)
		}
		select {
		case <-time.After(waits.NextBackOff()):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func says(err error, phrases []string) bool {
	return slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(err.Error(), phrase) })
}

// snapshot gives a span in the SDK's form. A stub is the only way to make one with given ids and times.
func (c *Collector) snapshot(s *span.Span) sdktrace.ReadOnlySpan {
	ids := trace.NewSpanContext(trace.SpanContextConfig{TraceID: s.TraceID, SpanID: s.ID, TraceFlags: trace.FlagsSampled})
	stub := tracetest.SpanStub{
		Name: s.Name, SpanContext: ids, Parent: ids.WithSpanID(s.ParentID), SpanKind: trace.SpanKindInternal,
		StartTime: s.Start, EndTime: s.End, Attributes: s.Attributes, Events: s.Events, DroppedEvents: s.DroppedEvents,
		Resource: c.resource, InstrumentationScope: instrumentation.Scope{Name: "stipend"},
	}
	if s.Role == pb.SpanRole_SPAN_ROLE_CALL {
		stub.SpanKind = trace.SpanKindClient
	}
	if s.Failure != "" {
		if stub.Status = (sdktrace.Status{Code: codes.Error, Description: s.Failure}); c.capture && s.Detail != "" {
			stub.Status.Description = span.Clip(s.Detail)
		}
	}
	return stub.Snapshot()
}
