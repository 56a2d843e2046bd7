package server_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stipend-run/stipend/internal/testbed"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
)

// toolAPI is a server behind three HTTP tools: look (free, explores), buy ($0.01), and post (needs approval).
// Each answers with its path and the body that it got.
type toolAPI struct {
	*httptest.Server
	// gate, if set, holds back the replies to requests with "slow" in them.
	gate *testbed.Gate

	mu   sync.Mutex
	seen []string
}

func newToolAPI(t *testing.T) *toolAPI {
	api := &toolAPI{gate: testbed.NewGate()}
	api.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		line := r.URL.Path + " " + string(body)
		api.mu.Lock()
		api.seen = append(api.seen, line)
		api.mu.Unlock()
		if strings.Contains(line, "slow") {
			api.gate.Hold(r.Context(), -1)
		}
		_, _ = io.WriteString(w, line)
	}))
	t.Cleanup(func() { api.gate.Open(); api.Close() })
	return api
}

// with adds the tools to some files.
func (api *toolAPI) with(more files) files {
	if more == nil {
		more = files{}
	}
	more["tools.yaml"] += strings.ReplaceAll(`
http:
  look: {description: Look., url: URL/look, kind: explore, safe_to_repeat: true, schema: {properties: {q: {type: string}}}}
  buy: {description: Buy., url: URL/buy, price: 0.01, needs_approval: false}
  post: {description: Post., url: URL/post}
`, "URL", api.URL)
	return more
}

func (api *toolAPI) got() string {
	api.mu.Lock()
	defer api.mu.Unlock()
	return strings.Join(slices.Sorted(slices.Values(api.seen)), "; ")
}

// toolStates lists each tool call of a run with how it stands.
func toolStates(run *pb.Run) string {
	var parts []string
	for _, node := range run.GetNodes() {
		for _, use := range node.GetToolCalls() {
			parts = append(parts, use.GetTool()+"="+word(use.GetState()))
		}
	}
	return strings.Join(parts, " ")
}

// settled waits until a run is not running, and audits its ledger.
func (e *env) settled(run *pb.Run) *pb.Run {
	e.t.Helper()
	return e.await(run.GetId())
}

func (e *env) resolve(approval *pb.Approval, approve bool, reason string) *pb.Run {
	e.t.Helper()
	resolved, err := e.Runs.ResolveApproval(e.ctx, &pb.ResolveApprovalRequest{ApprovalId: approval.GetId(), Approve: &approve, Reason: reason, Wait: true})
	e.must(err)
	return resolved.GetRun()
}

func (e *env) topUp(id, total string) *pb.Run {
	e.t.Helper()
	raised, err := e.Runs.TopUpRun(e.ctx, &pb.TopUpRunRequest{RunId: id, Budget: total, Wait: true})
	e.must(err)
	return raised.GetRun()
}

func (e *env) cancelRun(id string) *pb.Run {
	e.t.Helper()
	canceled, err := e.Runs.CancelRun(e.ctx, &pb.CancelRunRequest{RunId: id, Wait: true})
	e.must(err)
	e.must(testbed.Audit(canceled.GetRun()))
	return canceled.GetRun()
}

func (e *env) awaitEnd(id string) *pb.Run {
	e.t.Helper()
	e.watch(id, func(event *pb.Event) bool { return event.GetRunEnded() != nil })
	return e.await(id)
}

// story lists a run's events of some kinds, by their field names.
func (e *env) story(id string, kinds ...string) string {
	e.t.Helper()
	var names []string
	for _, event := range e.events(id) {
		message := event.ProtoReflect()
		name := string(message.WhichOneof(message.Descriptor().Oneofs().Get(0)).Name())
		if slices.ContainsFunc(kinds, func(kind string) bool { return strings.Contains(name, kind) }) {
			names = append(names, name)
		}
	}
	return strings.Join(names, " ")
}

func subRunNode(id, budget string, graph *pb.Graph, after ...string) *pb.NodeSpec {
	return &pb.NodeSpec{Id: id, After: after, Input: &pb.NodeInput{Budget: budget, Graph: graph}}
}
