package config_test

import (
	"strings"
	"testing"

	"github.com/stipend-run/stipend/internal/testbed"
)

var withTools = testbed.Files{
	"tools.yaml": `folders: {here: .}
builtin:
  run_command: {enabled: true, allow: [make test]}
http:
  ticket:
    description: Open a ticket.
    url: "http://127.0.0.1:9/{{queue}}"
    headers: {Authorization: literal-token}
    schema: {properties: {queue: {type: string, maxLength: 9}}}
    needs_approval: false
mcp:
  files: {command: [server, --flag], tools: {read: {kind: Explore}}}
resources:
  box:
    description: A machine.
    rate_per_hour: $0.36
    ttl: 10m
    create: {url: "http://127.0.0.1:9/m"}
    use: {url: "http://127.0.0.1:9/m/{{resource.id}}/exec"}
    delete: {url: "http://127.0.0.1:9/m/{{resource.id}}"}
`,
	"agents.yaml": "agents:\n  fixer: {tier: economy, tools: [ticket, files__read], delegates: [helper], max_turns: 5}\n  helper:\n",
}

func TestToolsAndAgentsLoad(t *testing.T) {
	cfg, err := load(t, withTools, strings.Clone)
	if text := shown(cfg, err); err != nil || strings.Contains(text, "literal-token") || !strings.Contains(text, "maxLength: 9") {
		t.Fatal(text)
	}
	on := cfg.Tools.On
	if got := strings.Join(cfg.Tools.For("acme"), " "); got != "box create_reminder fetch_url files list_files read_file recall run_command ticket" {
		t.Errorf("these are on: %s", got)
	}
	if on["box"].Price.String() != "0.06" || on["ticket"].Approved() || !on["run_command"].Approved() || !on["files"].Approved() || on["read_file"].Approved() {
		t.Errorf("terms: %+v", on)
	}
}

func TestAFaultInToolsOrAgentsNamesItsKey(t *testing.T) {
	for _, c := range [][3]string{
		{"{here: .}", "{here: missing}", "folders.here: "},
		{"{here: .}", "{}", "builtin.run_command: it needs an entry under folders"},
		{", allow: [make test]", "", "builtin.run_command: it needs the commands"},
		{"needs_approval", "needs_aproval", "did you mean needs_approval?"},
		{"127.0.0.1:9/{{queue}}", "{{queue}}/x", "http.ticket.url: it is not an http or https URL with a fixed host"},
		{"{{queue}}", "{{qeue}}", "http.ticket: {{qeue}} is neither"},
		{"type: string", "type: text", "http.ticket.schema: "},
		{"needs_approval: false", "cost: {paths: cost}", "http.ticket.price: state the most"},
		{"  ticket:", "  fetch_url:", "http.fetch_url: another tool has this name"},
		{"  files:", "  my__files:", "mcp.my__files: a name is"},
		{"[server, --flag]", "server --flag", "mcp.files.command: no shell reads it"},
		{"Explore", "peek", "mcp.files.tools.read.kind: "},
		{"    ttl: 10m\n", "", "resources.box: give rate_per_hour, and a ttl"},
		{"ttl: 10m", "ttl: 10m\n    find: {url: 'http://127.0.0.1:9/m', output: 0.id}", "resources.box.find: it must look for {{call.key}}"},
		{"builtin:", "builtin:\n  web_search: {engine: brave}", "builtin.web_search.price: "},
		{"tier: economy", "tier: gold", "agents.yaml: agents.fixer.tier: "},
		{"[ticket,", "[write_file,", `agents.fixer.tools: "write_file" is not a tool that is on`},
		{"[helper]", "[nobody]", "agents.fixer.delegates: "},
	} {
		if _, err := load(t, withTools, strings.NewReplacer(c[0], c[1]).Replace); err == nil || !strings.Contains(err.Error(), c[2]) {
			t.Errorf("%s: got %v, want %s", c[1], err, c[2])
		}
	}
}
