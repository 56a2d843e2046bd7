package telemetry

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/stipend-run/stipend/pkg/projection"
	"github.com/stipend-run/stipend/services/telemetry/internal/export"
)

// mostUnsent bounds the events that are in memory while the collector is down. The rest wait in the journal.
const mostUnsent = 20_000

// capturing reports whether the environment lets prompts and outputs into spans.
func capturing(getenv func(string) string) bool {
	value := strings.ToLower(strings.TrimSpace(getenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT")))
	return slices.Contains([]string{"true", "span_only", "span_and_event"}, value)
}

// OpenExport opens the span projection, whose file may be deleted. The result
// sends spans until its context ends, and is nil if the environment names no collector.
func (t *Telemetry) OpenExport(ctx context.Context, path string) (func(context.Context) error, error) {
	collector, err := export.Dial(ctx, t.Getenv, t.capture, t.Log)
	if collector == nil {
		return nil, err
	}
	turns := t.Relays.Named("spans")
	folder := export.NewFolder(collector, turns, t.capture)
	p, err := projection.Open(ctx, t.Journal, path, export.Schema, folder, t.Log)
	if err != nil {
		return nil, errors.Join(err, collector.Close(ctx))
	}
	folder.DB, p.MostUnsaved = p.DB, mostUnsent
	return func(ctx context.Context) error {
		defer turns.Stop()
		err := p.RunAndFinish(ctx, lastCall, func(ctx context.Context) {
			if turns == nil && !collector.Down() {
				_ = p.Flush(ctx) // what does not leave now stays in the journal
			}
		})
		return errors.Join(err, collector.Close(context.WithoutCancel(ctx)))
	}, nil
}
