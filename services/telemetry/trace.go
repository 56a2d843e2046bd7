package telemetry

import (
	"context"

	"go.opentelemetry.io/otel/trace"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/services/telemetry/internal/span"
)

// traceService keeps nothing. It asks for a run's events as its caller, so it shows what that caller may read.
type traceService struct{ *Telemetry }

func (s traceService) GetTrace(ctx context.Context, req *pb.GetTraceRequest) (*pb.GetTraceResponse, error) {
	var spans []*span.Span
	root, err := s.build(ctx, req.GetRunId(), trace.TraceID{}, &spans)
	if err != nil {
		return nil, err
	}
	return root.Waterfall(spans), nil
}

// build adds the spans of a run and of its sub-runs. Its parent's trace is looked up if it is not given.
func (s traceService) build(ctx context.Context, runID string, parentTrace trace.TraceID, spans *[]*span.Span) (*span.Builder, error) {
	var b *span.Builder
	var subRuns []string
	for request := (&pb.ListEventsRequest{RunId: runID}); b == nil || request.GetPageToken() != ""; {
		page, err := s.Runs.ListEvents(ctx, request)
		if err != nil {
			return nil, err
		}
		if b == nil {
			opening := page.GetEvents()[0]
			if !parentTrace.IsValid() {
				if parentTrace, err = s.traceOf(ctx, opening); err != nil {
					return nil, err
				}
			}
			b = span.New(opening, parentTrace, s.capture)
			b.Finished = func(finished *span.Span) { *spans = append(*spans, finished) }
		}
		for _, e := range page.GetEvents() {
			if b.Apply(e); e.GetSubRunStarted() != nil {
				subRuns = append(subRuns, e.GetSubRunStarted().GetRunId())
			}
		}
		request.PageToken = page.GetNextPageToken()
	}
	*spans = append(*spans, b.Unfinished()...)
	for _, id := range subRuns {
		if _, err := s.build(ctx, id, b.TraceID(), spans); err != nil {
			return nil, err
		}
	}
	return b, nil
}

// traceOf returns the trace of the topmost run above an opening.
func (s traceService) traceOf(ctx context.Context, opening *pb.Event) (trace.TraceID, error) {
	for opening.GetRunOpened().GetParent() != nil {
		page, err := s.Runs.ListEvents(ctx, &pb.ListEventsRequest{RunId: opening.GetRunOpened().GetParent().GetRunId(), PageSize: 1})
		if err != nil {
			return trace.TraceID{}, err
		}
		opening = page.GetEvents()[0]
	}
	id, _ := span.Context(opening)
	return id, nil
}
