package traces

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"time"

	"github.com/tidwall/gjson"

	"github.com/stipend-run/stipend/internal/testbed"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/proofs/internal/harness"
)

const jaegerPackage = "github.com/jaegertracing/jaeger/cmd/all-in-one"

// Jaeger has the ports to itself, in the check's own network.
var Jaeger = harness.Proof{
	Name: "jaeger", Group: "interop", About: "a real Jaeger takes a run's spans over HTTP and gRPC, and returns them",
	// Its go.mod has a replace, which `go install` refuses.
	Install: []harness.Install{harness.Once(
		[]string{"sh", "-c", "echo module peer > go.mod"},
		[]string{"env", "GOWORK=off", "go", "get", jaegerPackage + "@v1.75.0"},
		[]string{"env", "GOWORK=off", "go", "build", "-o", "jaeger", jaegerPackage},
	)},
	Run: func(ctx context.Context, r *harness.Report) error {
		ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
		r.Cleanup(cancel)
		jaeger := exec.CommandContext(ctx, r.Installed("jaeger"), "--collector.otlp.http.host-port=127.0.0.1:4318", "--collector.otlp.grpc.host-port=127.0.0.1:4317")
		if err := jaeger.Start(); err != nil {
			return err
		}
		r.Cleanup(func() {
			_ = jaeger.Process.Kill()
			_ = jaeger.Wait()
		})
		for _, way := range [][2]string{{"http/protobuf", "4318"}, {"http/json", "4318"}, {"grpc", "4317"}} {
			if err := throughJaeger(ctx, r, way[0], way[1]); err != nil {
				return fmt.Errorf("%s: %w", way[0], err)
			}
		}
		return nil
	},
}

func throughJaeger(ctx context.Context, r *harness.Report, protocol, port string) error {
	server, _, err := r.Mocked(ctx, talkative, nil, "OTEL_EXPORTER_OTLP_ENDPOINT=http://127.0.0.1:"+port, "OTEL_EXPORTER_OTLP_PROTOCOL="+protocol, "OTEL_SERVICE_NAME=billing")
	if err != nil {
		return err
	}
	started, err := server.Runs.StartRun(ctx, request(r, true))
	if err != nil {
		return err
	}
	trace, err := server.Traces.GetTrace(ctx, &pb.GetTraceRequest{RunId: started.GetRun().GetId()})
	if err != nil {
		return err
	}
	for tick := time.Tick(100 * time.Millisecond); ctx.Err() == nil; <-tick {
		if found := queryJaeger(ctx, trace.GetTraceId()); len(found.Get("spans").Array()) >= len(trace.GetSpans()) {
			check(r, protocol, started.GetRun(), spansOf(found))
			service := found.Get("processes.p1.serviceName").String()
			r.Check(protocol+": OTEL_SERVICE_NAME names the service", service == "billing", "%s", service)
			return nil
		}
	}
	return fmt.Errorf("the trace did not arrive whole:\n%s", server.Log())
}

// queryJaeger returns a trace, or nothing while Jaeger is not up or does not have it.
func queryJaeger(ctx context.Context, traceID string) gjson.Result {
	query, _ := http.NewRequestWithContext(ctx, http.MethodGet, "http://127.0.0.1:16686/api/traces/"+traceID, nil)
	response, err := http.DefaultClient.Do(query)
	if err != nil {
		return gjson.Result{}
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	return gjson.GetBytes(body, "data.0")
}

func spansOf(trace gjson.Result) (spans testbed.Spans) {
	for _, s := range trace.Get("spans").Array() {
		span := testbed.Span{
			ID: s.Get("spanID").String(), Parent: s.Get("references.0.spanID").String(), Name: s.Get("operationName").String(),
			Start: s.Get("startTime").Int() * 1000, End: (s.Get("startTime").Int() + s.Get("duration").Int()) * 1000, Attributes: map[string]string{}, Whole: s.Raw,
		}
		for _, tag := range s.Get("tags").Array() {
			span.Attributes[tag.Get("key").String()] = tag.Get("value").String()
		}
		spans = append(spans, span)
	}
	return spans
}
