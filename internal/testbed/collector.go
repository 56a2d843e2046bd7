package testbed

import (
	"context"
	"encoding/hex"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	collectorpb "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
)

// Collector takes OTLP traces over HTTP and gRPC, on one loopback port.
type Collector struct {
	collectorpb.UnimplementedTraceServiceServer
	*httptest.Server
	// Status, if set, is what every request gets. MostBytes, if set, limits one over HTTP.
	Status, MostBytes atomic.Int32
	// Refused gets a value when a request has got Status, if it has room.
	Refused chan struct{}

	mu      sync.Mutex
	spans   []*tracepb.Span
	changed chan struct{}
}

// NewCollector serves until it is closed.
func NewCollector() *Collector {
	c, overGRPC := &Collector{Refused: make(chan struct{}, 1), changed: make(chan struct{})}, grpc.NewServer()
	collectorpb.RegisterTraceServiceServer(overGRPC, c)
	c.Server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch status := c.Status.Load(); {
		case status != 0:
			w.WriteHeader(int(status))
			select {
			case c.Refused <- struct{}{}:
			default:
			}
		case r.ProtoMajor == 2:
			overGRPC.ServeHTTP(w, r)
		default:
			w.WriteHeader(c.post(r))
		}
	}))
	c.Config.Protocols = new(http.Protocols)
	c.Config.Protocols.SetHTTP1(true)
	c.Config.Protocols.SetUnencryptedHTTP2(true)
	c.Start()
	return c
}

func (c *Collector) post(r *http.Request) int {
	request := new(collectorpb.ExportTraceServiceRequest)
	body, err := io.ReadAll(r.Body)
	if most := int(c.MostBytes.Load()); most > 0 && len(body) > most {
		return http.StatusRequestEntityTooLarge
	} else if err != nil || r.URL.Path != "/v1/traces" || proto.Unmarshal(body, request) != nil {
		return http.StatusBadRequest
	}
	_, _ = c.Export(r.Context(), request)
	return http.StatusOK
}

// Export implements OTLP's trace service.
func (c *Collector) Export(_ context.Context, request *collectorpb.ExportTraceServiceRequest) (*collectorpb.ExportTraceServiceResponse, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, resource := range request.GetResourceSpans() {
		for _, scope := range resource.GetScopeSpans() {
			c.spans = append(c.spans, scope.GetSpans()...)
		}
	}
	close(c.changed)
	c.changed = make(chan struct{})
	return new(collectorpb.ExportTraceServiceResponse), nil
}

// Forget drops what has arrived, and says how many spans that was.
func (c *Collector) Forget() (spans int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	spans, c.spans = len(c.spans), nil
	return spans
}

// Trace returns a trace once it has so many different spans. A span that came twice must be the same both times.
func (c *Collector) Trace(ctx context.Context, traceID string, count int) (Spans, error) {
	for {
		c.mu.Lock()
		all, changed := slices.Clip(c.spans), c.changed
		c.mu.Unlock()
		var spans Spans
		seen := map[string]*tracepb.Span{}
		for _, s := range all {
			if id := string(s.GetSpanId()); hex.EncodeToString(s.GetTraceId()) != traceID {
				continue
			} else if seen[id] == nil {
				seen[id], spans = s, append(spans, spanOf(s))
			} else if !proto.Equal(seen[id], s) {
				return nil, fmt.Errorf("span %s came again with other content", s.GetName())
			}
		}
		if len(spans) >= count {
			slices.SortFunc(spans, func(a, b Span) int { return strings.Compare(a.ID, b.ID) })
			return spans, nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, fmt.Errorf("the collector has %d of %d spans: %w", len(spans), count, ctx.Err())
		}
	}
}

func spanOf(s *tracepb.Span) Span {
	span := Span{
		ID: hex.EncodeToString(s.GetSpanId()), Parent: hex.EncodeToString(s.GetParentSpanId()), Name: s.GetName(),
		Start: int64(s.GetStartTimeUnixNano()), End: int64(s.GetEndTimeUnixNano()), Attributes: map[string]string{}, Whole: s.String(),
	}
	for _, a := range s.GetAttributes() {
		if number, ok := a.GetValue().GetValue().(*commonpb.AnyValue_IntValue); ok {
			span.Attributes[a.GetKey()] = fmt.Sprint(number.IntValue)
		} else {
			span.Attributes[a.GetKey()] = a.GetValue().GetStringValue()
		}
	}
	return span
}
