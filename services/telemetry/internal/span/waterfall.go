package span

import (
	"bytes"
	"cmp"
	"slices"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/money"
)

// Waterfall orders the spans of a run and of its sub-runs, and adds up their costs.
func (b *Builder) Waterfall(spans []*Span) *pb.GetTraceResponse {
	slices.SortFunc(spans, func(x, y *Span) int {
		return cmp.Or(x.Start.Compare(y.Start), cmp.Compare(x.Role, y.Role), cmp.Compare(x.Name, y.Name), bytes.Compare(x.ID[:], y.ID[:]))
	})
	below := map[trace.SpanID][]*Span{}
	var spent, unconfirmed money.Amount
	for _, s := range spans {
		if s != b.run {
			below[s.ParentID] = append(below[s.ParentID], s)
		}
		spent, unconfirmed = spent+s.Spent, unconfirmed+s.Unconfirmed
	}
	response := &pb.GetTraceResponse{
		TraceId: b.TraceID().String(), Spent: spent.String(), Unconfirmed: unconfirmed.String(), Currency: b.opened.GetCurrency(), Simulated: b.opened.GetSimulated(),
	}
	var walk func(s *Span, depth int32) money.Amount
	walk = func(s *Span, depth int32) money.Amount {
		shown, subtotal := s.proto(), s.Spent+s.Unconfirmed
		response.Spans = append(response.Spans, shown)
		for _, child := range below[s.ID] {
			subtotal += walk(child, depth+1)
		}
		shown.Depth, shown.Subtotal = depth, subtotal.String()
		return subtotal
	}
	walk(b.run, 0)
	return response
}

func (s *Span) proto() *pb.Span {
	shown := &pb.Span{
		SpanId: s.ID.String(), Name: s.Name, Role: s.Role, Start: timestamppb.New(s.Start), Error: s.Failure,
		Unconfirmed: s.Failure == "unconfirmed" && !s.Corrected, Attributes: texts(s.Attributes),
	}
	if shown.Cost = shown.GetAttributes()[string(keyCost)]; s.ParentID.IsValid() {
		shown.ParentSpanId = s.ParentID.String()
	}
	if s.Finished {
		shown.End = timestamppb.New(s.End)
	}
	if s.Detail != "" {
		shown.Error += ": " + Clip(s.Detail)
	}
	for _, event := range s.Events {
		shown.Events = append(shown.Events, &pb.SpanEvent{Name: event.Name, Time: timestamppb.New(event.Time), Attributes: texts(event.Attributes)})
	}
	return shown
}

func texts(attributes []attribute.KeyValue) map[string]string {
	all := make(map[string]string, len(attributes))
	for _, a := range attributes {
		all[string(a.Key)] = a.Value.String()
	}
	return all
}
