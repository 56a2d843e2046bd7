// Package span turns a run's events into spans.
//
// Ids come from the run's id and times from its events, so the same journal
// always gives the same trace. A finished span never changes: what happens
// later, such as a correction, is a span of its own. Only a call's span has
// usage or a cost, so a sum over all spans is the ledger's.
package span

import (
	"crypto/sha256"
	"time"

	"go.opentelemetry.io/otel/attribute"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/money"
)

// mostEvents is the OpenTelemetry SDK's own default limit for one span.
const mostEvents = 128

// Span is one piece of a run.
type Span struct {
	TraceID      trace.TraceID
	ID, ParentID trace.SpanID
	Role         pb.SpanRole
	Name         string
	// Start is zero for a node that has not started. End is final once Finished is set.
	Start, End    time.Time
	Finished      bool
	Attributes    []attribute.KeyValue
	Events        []sdktrace.Event
	DroppedEvents int
	// Failure is one word. Detail may quote a prompt or an output, so it is content.
	Failure, Detail string
	// Spent and Unconfirmed are what a call adds to the ledger.
	Spent, Unconfirmed money.Amount
	// Corrected says that a later span has taken back Unconfirmed.
	Corrected bool

	// A span is finished once it has ended and waits for no child.
	parent  *Span
	waiting int
	ended   bool
}

// idOf derives a span's id from a key that is unique within its run.
func idOf(runID string, role pb.SpanRole, key string) trace.SpanID {
	sum := sha256.Sum256([]byte(runID + string(rune(role)) + key))
	return trace.SpanID(sum[:8])
}

// begin moves the start of a span, and of those above it, back to a time. Two lanes' events can come out of order.
func (s *Span) begin(at time.Time) *Span {
	for up := s; up != nil && !up.Finished && (up.Start.IsZero() || at.Before(up.Start)); up = up.parent {
		up.Start = at
	}
	return s
}

// set adds attributes, but for those that are empty text.
func (s *Span) set(attributes ...attribute.KeyValue) {
	if !s.Finished {
		s.Attributes = appendSet(s.Attributes, attributes)
	}
}

func appendSet(to, attributes []attribute.KeyValue) []attribute.KeyValue {
	for _, a := range attributes {
		if a.Value.Type() != attribute.STRING || a.Value.AsString() != "" {
			to = append(to, a)
		}
	}
	return to
}

// note adds an event to the span, or to the nearest one above it that is not finished.
func (s *Span) note(at time.Time, name string, attributes ...attribute.KeyValue) {
	for s != nil && s.Finished {
		s = s.parent
	}
	switch {
	case s == nil:
	case len(s.Events) == mostEvents:
		s.DroppedEvents++
	default:
		s.begin(at)
		s.Events = append(s.Events, sdktrace.Event{Name: name, Time: at, Attributes: appendSet(make([]attribute.KeyValue, 0, len(attributes)), attributes)})
	}
}

func (s *Span) fail(failure, detail string) {
	s.Failure, s.Detail = failure, detail
	s.set(keyErrorType.String(failure))
}
