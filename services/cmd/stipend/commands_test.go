package main

import (
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/stipend-run/stipend/internal/testbed"
	"github.com/stipend-run/stipend/pkg/simulator"
)

func TestRunGraphFilesAndExitCodes(t *testing.T) {
	s := newShell(t)
	s.serve(func(r *simulator.Request) simulator.Reply {
		if strings.HasPrefix(r.Prompt, "fail") {
			return simulator.Reply{Status: 400, Text: "no"}
		}
		return simulator.Reply{Text: "\x1b[2Jre: " + r.Prompt}
	}, nil)
	s.write(testbed.Files{
		"windows.yaml": "\uFEFFnodes:\r\n\r\n  - {id: a, input: {prompt: 007, maxTokens: 99}}\r\n",
		"graph.json":   `{"nodes": [{"id": "a", "input": {"prompt": "fail"}}]}`,
		"typo.yaml":    "nodes: [{id: a, inptu: {}}]",
	})
	s.equal("an escape sequence", strings.Contains(s.do("run --graph windows.yaml", 0, "re: 007", "Ledger: spent"), "\x1b"), false)
	id := gjson.Get(s.do("run --graph graph.json --json", 1), "id").Str
	s.do("runs show "+id, 0, "a failed", "HTTP 400")
	s.do("runs events "+id, 0, "released")
	s.do("run --graph windows.yaml --budget 0.000001", 3, "raise the budget")
	s.do("run --graph typo.yaml", 2, "typo.yaml", "inptu")
	s.do("run --graph absent.yaml", 2, "absent.yaml")
	s.do("run --budget= hello", 2, "--budget")
	s.do("run --bugdet 1 hello", 2, "Try: stipend run --help")
	s.do("runs show nothing", 1, "no run has the id")
	s.do("completion bash", 0, "__start_stipend")

	s.environ = []string{"STIPEND_KEY=" + strings.TrimSpace(s.do("keys create --principal acme --rights read", 0))}
	s.do("run hello", 1, "lacks the run right")
}

func TestInitAndConfigCheck(t *testing.T) {
	s := newShell(t)
	s.do("init mine", 0, "wrote")
	s.do("config check --config mine", 0, "simulated", "default_budget: 0.05")
	s.write(testbed.Files{"mine/budgets.yaml": "refuse_ta: 1"})
	s.do("init mine", 0, "kept")
	s.do("config check --config mine", 2, "budgets.yaml: refuse_ta: unknown key")
	s.do("run --config mine hello", 2, "refuse_ta")
}

func TestAccountsAndCorrections(t *testing.T) {
	s := newShell(t)
	s.serve(func(r *simulator.Request) simulator.Reply { return simulator.Reply{Text: "ok", NoUsage: true} }, testbed.Files{"tiers.yaml": testbed.Flat})
	s.write(testbed.Files{"graph.yaml": "nodes: [{id: a, input: {prompt: hi}}]"})
	s.do("accounts set acme --month $20 --requests-per-minute 90", 0, "month     20", "90 requests a minute")
	s.do("accounts set acme --day lots", 2, "day")
	s.do("run --graph graph.yaml --budget 1 --principal acme", 0, "unconfirmed 1")
	id := gjson.Get(s.do("unconfirmed list --json", 0), "charges.0.id").Str
	s.do("unconfirmed correct "+id+" --cost 1.5", 2, "reason")
	s.do("unconfirmed correct "+id+" --cost 1.5 --reason invoice", 0, "overrun")
	s.do("accounts list acme", 0, "18.5")
	s.do("accounts show acme", 0, "Suspended: mock/flat")
	s.do("models resume mock/flat --tenant acme", 0, "resumed")
}

func TestPrices(t *testing.T) {
	s := newShell(t)
	s.do("prices show openai/gpt-4o", 0, "input: 2.5", "genai-prices")
	s.do("prices show anthropic", 0, "anthropic/claude-sonnet-4-5:")
	s.do("prices show openai/unheard-of", 2, `"openai/unheard-of": {input: PRICE`)
	table := `[{"id": "openai", "models": [{"id": "new", "match": {"equals": "new"}, "prices": {"input_mtok": 7, "output_mtok": 9}}]}]`
	s.write(testbed.Files{"data.json": "\uFEFF" + table, "bad.json": strings.Replace(table, "7", "-7", 1)})
	s.do("prices import bad.json", 2, "openai/new: input_mtok")
	s.environ = []string{"OPENAI_API_KEY=key"}
	s.do("prices import data.json", 2, "has no price")
	s.environ = nil
	s.do("prices import data.json --date 2027-02-03", 0, "1 models of 1 providers")
	s.do("prices show openai/new", 0, "2027-02-03", "output: 9")
}
