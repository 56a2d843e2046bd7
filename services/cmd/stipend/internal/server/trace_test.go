package server_test

import (
	"cmp"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"connectrpc.com/connect/v2"

	"github.com/stipend-run/stipend/internal/testbed"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/simulator"
	"github.com/stipend-run/stipend/services/cmd/stipend/internal/server"
)

// tracedEnv is a server that sends spans to a collector.
type tracedEnv struct {
	*env
	collector *testbed.Collector
}

func newTracedEnv(t *testing.T, script testbed.Script, replaced files, environ map[string]string) tracedEnv {
	collector := testbed.NewCollector()
	t.Cleanup(collector.Close)
	endpoint := map[string]string{"OTEL_EXPORTER_OTLP_ENDPOINT": collector.URL}
	return tracedEnv{newEnv(t, script, replaced, func(o *server.Options) {
		o.Getenv = func(name string) string { return cmp.Or(environ[name], endpoint[name], testbed.Env[name]) }
	}), collector}
}

func (e *env) trace(runID string) *pb.GetTraceResponse {
	e.t.Helper()
	trace, err := e.Traces.GetTrace(e.ctx, &pb.GetTraceRequest{RunId: runID})
	e.must(err)
	return trace
}

// exported waits for a run's end and its spans, and checks them against GetTrace and the ledger.
func (e tracedEnv) exported(runID string) testbed.Spans {
	e.t.Helper()
	run := e.await(runID)
	trace := e.trace(runID)
	spans, err := e.collector.Trace(e.ctx, trace.GetTraceId(), len(trace.GetSpans()))
	e.must(errors.Join(err, spans.Hierarchy(run), spans.Sums(run)))
	equal(e.t, "spans", len(spans), len(trace.GetSpans()))
	equal(e.t, "totals", trace.GetSpent()+" "+trace.GetUnconfirmed(), run.GetLedger().GetSpent()+" "+run.GetLedger().GetUnconfirmed())
	equal(e.t, "the run's subtotal", trace.GetSpans()[0].GetSubtotal(), testbed.Used(run).String())
	return spans
}

// tree is each span's depth, as dots, and its name.
func tree(trace *pb.GetTraceResponse) string {
	var lines []string
	for _, s := range trace.GetSpans() {
		lines = append(lines, strings.Repeat(".", int(s.GetDepth()))+s.GetName())
	}
	return strings.Join(lines, " | ")
}

func TestAPlannedRunsTrace(t *testing.T) {
	for _, protocol := range []string{"http/protobuf", "grpc"} {
		t.Run(protocol, func(t *testing.T) {
			e := newTracedEnv(t, simulator.Default, nil, map[string]string{"OTEL_EXPORTER_OTLP_PROTOCOL": protocol})
			id := e.run(&pb.StartRunRequest{Prompt: "a private goal", Budget: "1"}).GetId()
			contains(t, tree(e.trace(id)), "invoke_workflow planned | .agent_loop 1 | ..plan | ...chat small | ..node ", "..node answer | ...chat large")
			e.restart() // stopping sends what is left
			first := e.exported(id).Text()
			contains(t, first, "gen_ai.provider.name", "stipend.decision", "req_1")
			if strings.Contains(first, "private") || strings.Contains(first, "Gather") {
				t.Errorf("content is in the spans: %s", first)
			}

			e.server.Stop()
			e.collector.Forget()
			e.must(os.RemoveAll(filepath.Join(e.options.DataDir, "projections")))
			e.up()
			equal(t, "after a rebuild", e.exported(id).Text(), first)

			_, err := e.as("other", pb.Right_RIGHT_READ).Traces.GetTrace(e.ctx, &pb.GetTraceRequest{RunId: id})
			refused(t, err, connect.CodeNotFound)
			_, err = e.as("default", pb.Right_RIGHT_RUN).Traces.GetTrace(e.ctx, &pb.GetTraceRequest{RunId: id})
			refused(t, err, connect.CodePermissionDenied)
		})
	}
}

func TestCase21SpansOfAResumedRunAddUpToTheLedger(t *testing.T) {
	gate := testbed.NewGate()
	e := newTracedEnv(t, func(r *request) reply {
		if r.Number == 2 {
			return reply{Text: "ok", Before: gate.Hold}
		}
		return reply{Text: "ok"}
	}, files{"runtime.yaml": "drain: 1ms\nretries: {backoff: 1ms}\n"}, nil)
	id := e.start(&pb.StartRunRequest{Budget: "1", Graph: testbed.Chain("n", 3, 0)}).GetId()
	e.arrive(gate, 1)
	live := e.trace(id)
	contains(t, tree(live), "..node n1 | ...chat small")
	equal(t, "the open call has no end", live.GetSpans()[len(live.GetSpans())-1].GetEnd(), nil)

	e.restart()
	spans := e.exported(id)
	contains(t, spans.Text(), "unconfirmed")
	equal(t, "spans that were sent, repeats too", e.collector.Forget(), len(spans))
}

func TestACorrectionKeepsSpansAndReportsEqualToTheLedger(t *testing.T) {
	e := newTracedEnv(t, func(*request) reply { return reply{Text: "ok", NoUsage: true} }, flat, nil)
	run := e.run(&pb.StartRunRequest{Budget: "1", Graph: testbed.Fan("n", 2, 1000)})
	e.restart()
	for i, cost := range []string{"0.03", "0"} {
		_, err := e.Accounts.CorrectCharge(e.ctx, &pb.CorrectChargeRequest{ChargeId: run.GetLedger().GetCharges()[i].GetId(), Cost: cost, Reason: "the invoice"})
		e.must(err)
	}
	contains(t, e.exported(run.GetId()).Text(), `"-0.07"`, `"-0.1"`)
	report, err := e.Spend.GetSpend(e.ctx, &pb.GetSpendRequest{})
	e.must(err)
	equal(t, "report", report.GetTotal().GetSpent()+" "+report.GetTotal().GetUnconfirmed(), "0.03 0")
}

func TestACollectorOutageLosesNothing(t *testing.T) {
	e := newTracedEnv(t, testbed.Echo, nil, nil)
	e.collector.Status.Store(http.StatusServiceUnavailable)
	before := e.run(&pb.StartRunRequest{Budget: "1", Graph: testbed.Fan("n", 20, 0)})
	<-e.collector.Refused
	during := e.run(&pb.StartRunRequest{Budget: "0", Graph: testbed.Chain("n", 2, 0)})
	e.restart()
	e.collector.MostBytes.Store(4000) // so batches must be split
	e.collector.Status.Store(0)
	e.exported(before.GetId())
	contains(t, e.exported(during.GetId()).Text(), "refuse", "exhausted")
}

func TestSpansThatACollectorRejectsHoldUpNoOthers(t *testing.T) {
	e := newTracedEnv(t, testbed.Echo, nil, nil)
	e.collector.Status.Store(http.StatusBadRequest)
	rejected := e.run(&pb.StartRunRequest{Graph: testbed.Fan("n", 1, 0)})
	e.restart()
	e.collector.Status.Store(0)
	e.exported(e.run(&pb.StartRunRequest{Graph: testbed.Fan("n", 1, 0)}).GetId())
	spans, err := e.collector.Trace(e.ctx, e.trace(rejected.GetId()).GetTraceId(), 0)
	e.must(err)
	equal(t, "rejected spans that were sent again", len(spans), 0)
}

func TestContentIsInSpansOnlyOnRequest(t *testing.T) {
	for capture, want := range map[string]int{"NO_CONTENT": 0, "true": 1} {
		t.Run(capture, func(t *testing.T) {
			e := newTracedEnv(t, func(r *request) reply {
				if strings.Contains(r.Prompt, "Output of") {
					return reply{Status: 400, Text: "private-error"}
				}
				return reply{Text: "private-output"}
			}, nil, map[string]string{"OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": capture})
			text := e.exported(e.run(&pb.StartRunRequest{Graph: graphOf(&pb.NodeSpec{Id: "a", Input: &pb.NodeInput{Prompt: "private-prompt"}}, testbed.Node("b", "a"))}).GetId()).Text()
			for _, content := range []string{"private-prompt", "private-output", "private-error"} {
				equal(t, content, min(1, strings.Count(text, content)), want)
			}
		})
	}
}

func TestACallersTraceIsContinued(t *testing.T) {
	const traceID, spanID = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
	e := newTracedEnv(t, testbed.Echo, nil, nil)
	call := func(path, body, traceparent string) *pb.GetTraceResponse {
		response, err := e.send(http.MethodPost, path, testbed.AdminKey, body, "Traceparent", traceparent)
		e.must(err)
		defer response.Body.Close()
		equal(t, "status", response.StatusCode, http.StatusOK)
		return e.trace(response.Header.Get("Stipend-Run-Id"))
	}
	trace := call("/v1/chat/completions", `{"model": "pebble", "messages": [{"role": "user", "content": "hi"}]}`, "00-"+traceID+"-"+spanID+"-01")
	equal(t, "trace", trace.GetTraceId()+" "+trace.GetSpans()[0].GetParentSpanId(), traceID+" "+spanID)
	equal(t, "tree", tree(trace), "invoke_workflow external | .chat small")
	contains(t, e.exported(trace.GetSpans()[0].GetAttributes()["stipend.run.id"]).Text(), "chat small")

	trace = call("/v1/embeddings", `{"model": "mock/small", "input": "hi"}`, "nonsense")
	equal(t, "with a bad traceparent", trace.GetSpans()[0].GetParentSpanId()+tree(trace), "invoke_workflow external | .embeddings small")
}
