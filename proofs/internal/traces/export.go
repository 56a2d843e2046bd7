// Package traces holds the checks of span export.
package traces

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"github.com/stipend-run/stipend/internal/testbed"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/simulator"
	"github.com/stipend-run/stipend/proofs/internal/harness"
)

// canary is in every prompt and output of these checks, and must be in no span.
const canary = "canary-7f3a"

// Export is proof p4.
var Export = harness.Proof{
	Name: "p4", Group: "proofs", About: "a run exports as spans whose costs are the ledger's, also after a crash and a rebuild", Run: proveExport,
}

// stage is a server that can be stopped and started, before a mock provider and a collector.
type stage struct {
	*harness.Report
	*testbed.Process
	home      string
	mock      *testbed.Mock
	collector *testbed.Collector
}

func talkative(r *simulator.Request) simulator.Reply {
	if simulator.IsPlanning(r) {
		return simulator.Reply{Text: strings.NewReplacer("Gather", canary, "two lines", canary).Replace(simulator.Default(r).Text)}
	}
	return simulator.Reply{Text: "an output with " + canary}
}

func request(r *harness.Report, wait bool) *pb.StartRunRequest {
	return &pb.StartRunRequest{Prompt: r.Arguments.Task + " " + canary, Budget: "1", Principal: r.Arguments.Principal, Wait: wait}
}

func proveExport(ctx context.Context, r *harness.Report) (err error) {
	r.Mode = "simulated" // a crash must land on a call in flight, which takes a provider that can be held
	gate := testbed.NewGate()
	var holdNext atomic.Bool
	s := &stage{Report: r, collector: testbed.NewCollector(), mock: testbed.NewMock(func(req *simulator.Request) simulator.Reply {
		reply := talkative(req)
		if strings.Contains(req.Prompt, "Merge the findings") && holdNext.Swap(false) {
			reply.Before = gate.Hold
		}
		return reply
	})}
	r.Cleanup(s.collector.Close)
	r.Cleanup(s.mock.Close)
	if s.home, err = r.TempDir(); err != nil {
		return err
	}
	if err := s.mock.Config(filepath.Join(s.home, "config"), nil); err != nil {
		return err
	}
	if s.Process, err = r.Up(ctx, s.home); err != nil {
		return err
	}
	plain, err := s.Runs.StartRun(ctx, request(r, true))
	if err != nil {
		return err
	}
	trace, err := s.Traces.GetTrace(ctx, &pb.GetTraceRequest{RunId: plain.GetRun().GetId()})
	r.Check("with no collector, GetTrace has the provider's bill", err == nil && trace.GetSpent() == s.mock.Owed().String(), "%s and %v in %d spans", trace.GetSpent(), s.mock.Owed(), len(trace.GetSpans()))

	s.Stop()
	if err := s.upWithCollector(ctx); err != nil {
		return err
	}
	holdNext.Store(true)
	crashed, err := s.Runs.StartRun(ctx, request(r, false))
	if err != nil {
		return err
	}
	select {
	case <-gate.Arrived:
	case <-ctx.Done():
		return ctx.Err()
	}
	s.Kill()
	if err := s.upWithCollector(ctx); err != nil {
		return err
	}
	return s.judge(ctx, plain.GetRun().GetId(), crashed.GetRun().GetId())
}

func (s *stage) upWithCollector(ctx context.Context) (err error) {
	s.Process, err = s.Up(ctx, s.home, "OTEL_EXPORTER_OTLP_ENDPOINT="+s.collector.URL)
	return err
}

// judge checks both runs' spans, and then that a rebuild sends the same again.
func (s *stage) judge(ctx context.Context, plain, crashed string) error {
	var before []string
	for i, id := range []string{plain, crashed} {
		run, spans, err := s.exported(ctx, id)
		if err != nil {
			return err
		}
		check(s.Report, []string{"a plain run", "after kill -9"}[i], run, spans)
		if before = append(before, spans.Text()); id == crashed {
			s.Check("the crash cut a call off", run.GetLedger().GetUnconfirmed() != "0", "unconfirmed %s", run.GetLedger().GetUnconfirmed())
		}
	}
	s.Stop()
	s.collector.Forget()
	if err := os.RemoveAll(filepath.Join(s.home, "data", "projections")); err != nil {
		return err
	}
	if err := s.upWithCollector(ctx); err != nil {
		return err
	}
	for i, id := range []string{plain, crashed} {
		_, spans, err := s.exported(ctx, id)
		if err != nil {
			return err
		}
		s.Check(fmt.Sprintf("with every projection deleted, trace %d is the same", i+1), spans.Text() == before[i], "%d spans, field for field", len(spans))
	}
	return nil
}

func (s *stage) exported(ctx context.Context, id string) (*pb.Run, testbed.Spans, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	got, err := s.Runs.GetRun(ctx, &pb.GetRunRequest{RunId: id, Wait: true})
	if err != nil {
		return nil, nil, err
	}
	trace, err := s.Traces.GetTrace(ctx, &pb.GetTraceRequest{RunId: id})
	if err != nil {
		return nil, nil, err
	}
	spans, err := s.collector.Trace(ctx, trace.GetTraceId(), len(trace.GetSpans()))
	return got.GetRun(), spans, err
}

// check judges what a backend has of a planned run.
func check(r *harness.Report, when string, run *pb.Run, spans testbed.Spans) {
	roles := map[string]int{}
	for _, s := range spans {
		roles[s.Attributes["stipend.role"]]++
	}
	holds := func(name string, err error, detail string) {
		if err != nil {
			detail = err.Error()
		}
		r.Check(when+": "+name, err == nil, "%s", detail)
	}
	holds("run > agent loop > plan or node > call", spans.Hierarchy(run), fmt.Sprint(roles))
	r.Check(when+": every node and attempt has a span", roles["plan"] > 0 && roles["node"] == len(run.GetNodes()) && roles["call"] == int(run.GetLedger().GetAttempts()),
		"%d nodes, %d attempts", len(run.GetNodes()), run.GetLedger().GetAttempts())
	holds("costs and usage add up to the ledger's", spans.Sums(run), testbed.Used(run).String())
	text := spans.Text()
	r.Check(when+": no prompt, output or key is in a span", !strings.Contains(text, canary) && !strings.Contains(text, testbed.ProviderKey), "%d bytes searched", len(text))
}
