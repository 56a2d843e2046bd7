package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stipend-run/stipend/internal/testbed"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/simulator"
)

var runIDs = regexp.MustCompile(`Run (r\S+) for`)

// example copies one of the documented examples into the home folder.
func (s *shell) example(name string) {
	s.must(os.CopyFS(s.home, os.DirFS(filepath.Join("..", "..", "..", "docs", "examples", name))))
}

func (s *shell) read(name string) string {
	data, _ := os.ReadFile(filepath.Join(s.home, name))
	return string(data)
}

func TestExampleFixingAFailingTest(t *testing.T) {
	s := newShell(t)
	s.example("fix-test")
	const test = `{"command": ["sh", "test.sh"]}`
	s.serve(testbed.Turns(
		testbed.Calls("list_files", "{}", "run_command", test),
		testbed.Calls("read_file", `{"path": "total.sh"}`),
		testbed.Calls("write_file", `{"path": "total.sh", "replace": "+ $3", "content": "- $3"}`, "run_command", test),
		simulator.Reply{Text: "The discount was added, not subtracted [fixer:3]. The test passes now [fixer:5]."},
	), nil)
	output := s.run([]string{"run", "--budget", "0.25", "--max-duration", "5m", "--agent", "fixer", "Fix the failing test."}, 0,
		"Sources:\n[fixer:3] project/total.sh\n[fixer:5] sh test.sh", ": completed")
	seen := s.mock.Bill()[3].Prompt
	s.equal("the test's verdicts", regexp.MustCompile(`(?s)exit code 1\nFAIL.*exit code 0\nPASS`).MatchString(seen), true)
	s.equal("the fix", strings.Contains(s.read("project/total.sh"), "$2 - $3"), true)
	s.do("runs explain "+runIDs.FindStringSubmatch(output)[1], 0, "It spent "+s.mock.Owed().String(), "fixer (mutate) ran on", `[fixer:4] write_file`)
}

func TestExampleResearchWithAnApproval(t *testing.T) {
	s := newShell(t)
	s.example("research")
	var web *httptest.Server
	web = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/search" && r.FormValue("format") == "json" {
			fmt.Fprintf(w, `{"results": [{"title": "Pricing", "url": "%s/pricing", "content": "What it costs"}]}`, web.URL)
		} else {
			fmt.Fprint(w, "<html><h1>Pricing</h1><p>Billed by the second.</p></html>")
		}
	}))
	t.Cleanup(web.Close)
	tools := strings.Replace(s.read("config/tools.yaml"), "http://127.0.0.1:8888", web.URL, 1) + "  fetch_url: {allow_private: ['" + web.Listener.Addr().String() + "']}\n"
	scout := testbed.Turns(testbed.Calls("web_search", `{"query": "pricing"}`), testbed.Calls("fetch_url", `{"url": "`+web.URL+`/pricing"}`))
	s.serve(func(r *simulator.Request) simulator.Reply {
		if page := regexp.MustCompile(`(\[\w+:2\]) .*\n(?s:.*)Billed by the second`).FindStringSubmatch(r.Prompt); page != nil {
			return simulator.Reply{Text: "By the second " + page[1]}
		} else if r.Body.Get("tools").Exists() {
			return scout(r)
		}
		return simulator.Reply{Text: "All bill by the second " + strings.Join(regexp.MustCompile(`\[\w+:2\]`).FindAllString(r.Prompt, -1), "") + "."}
	}, testbed.Files{"tools.yaml": tools})

	const report = "All bill by the second [fly:2][modal:2][e2b:2]."
	output := s.do("run --budget 0.50 --max-hops 5 --graph graph.yaml", 3, ": waiting", "Try: stipend approvals approve")
	id := runIDs.FindStringSubmatch(output)[1]
	s.do("approvals", 0, id+".a1: node publish wants write_file", `{"content":"`+report+`","path":"sandboxes.md"}`)
	s.equal("before the approval", s.read("reports/sandboxes.md"), "")
	s.do("approvals approve "+id+".a1 --wait --reason checked", 0, ": completed")
	s.equal("after it", s.read("reports/sandboxes.md"), report)
	s.do("approvals reject "+id+".a1", 1, "already approved")
	s.do("approvals", 0, "Nothing waits")
	s.do("runs explain "+id, 0, "Hops: 5 of 5", "[fly:2] fetch_url", "publish:1 was approved by", ": checked")
}

func TestDryRunPauseTopUpAndFork(t *testing.T) {
	s := newShell(t)
	s.serve(func(r *simulator.Request) simulator.Reply { return simulator.Reply{Text: "ok", Output: r.Cap} }, testbed.Files{"tiers.yaml": testbed.Flat})
	s.write(testbed.Files{"g.yaml": "\uFEFFnodes:\r\n- {id: a, input: {prompt: a, maxTokens: 1000}}\r\n- {id: look, kind: explore, after: [a], input: {maxTokens: 3000}}\r\n" +
		"- {id: b, after: [look], needsApproval: false, input: {prompt: b, maxTokens: 1000}}\r\n"})
	s.do("run --dry-run --budget 0.15 --graph g.yaml", 0, "Worst case: 0.5 USD", "is lower")
	s.do("run --dry-run why", 2, "needs a graph")
	id := runIDs.FindStringSubmatch(s.do("run --pause --budget 0.15 --graph g.yaml", 3, "Try: stipend runs top-up"))[1]
	s.do("runs top-up "+id+" lots", 2, "the new total")
	s.do("runs top-up "+id+" $0.20 --wait", 0, "spent 0.2 of 0.2")
	s.do("runs explain "+id, 0, "look (explore) was skipped: exploring may take the run to 0.09", "look: skip (explore)", "topped up from 0.15 to 0.2")
	s.do("runs fork "+id+" --budget 1", 0, "reused", "spent 0.4 of 1")
	s.equal("calls", s.mock.Calls(), 4)
}

func TestAKillLeavesNoMachineBehind(t *testing.T) {
	for _, step := range []string{"create", "use"} {
		t.Run(step, func(t *testing.T) {
			s, sandbox, gate := newShell(t), testbed.NewSandbox(), testbed.NewGate()
			t.Cleanup(sandbox.Close)
			sandbox.Before = func(r *http.Request, now string) int {
				if now == step {
					gate.Hold(r.Context(), -1)
				}
				return 0
			}
			server := s.serve(testbed.Turns(testbed.Calls("sandbox", `{"command": "make"}`), simulator.Reply{Text: "it was cut off"}), testbed.Files{"tools.yaml": sandbox.Tools()})
			started, err := server.Runs.StartRun(s.ctx, &pb.StartRunRequest{Budget: "1", Graph: &pb.Graph{Nodes: []*pb.NodeSpec{testbed.Agent("a", "sandbox")}}})
			s.must(err)
			<-gate.Arrived
			server.Kill()

			got, err := s.up().Runs.GetRun(s.ctx, &pb.GetRunRequest{RunId: started.GetRun().GetId(), Wait: true})
			s.must(err)
			run := got.GetRun()
			_, created, running := sandbox.Counts()
			s.equal("machines created and running", fmt.Sprint(created, running), "1 0")
			s.equal("call", run.GetNodes()[0].GetToolCalls()[0].GetState(), pb.ToolState_TOOL_STATE_OUTCOME_UNKNOWN)
			s.equal("ledger", run.GetLedger().GetSpent()+" "+run.GetLedger().GetUnconfirmed(), (s.mock.Owed()+920_000).String()+" 0")
			s.equal("model calls", s.mock.Calls(), 2)
		})
	}
}
