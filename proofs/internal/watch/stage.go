// Package watch checks the AG-UI feed, A2UI surfaces and the console with outside clients, and times the feed.
package watch

import (
	"bufio"
	"context"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"

	"github.com/stipend-run/stipend/internal/testbed"
	"github.com/stipend-run/stipend/pkg/simulator"
	"github.com/stipend-run/stipend/proofs/internal/harness"
)

//go:embed scripts
var scripts embed.FS

var (
	// Client runs the reference AG-UI client, and checks surfaces against A2UI's own schemas.
	Client = harness.Proof{
		Name: "agui", Group: "interop", About: "@ag-ui/client reads every kind of feed, and surfaces pass A2UI's schemas",
		Install: []harness.Install{harness.Npm("@ag-ui/client@1.0.5", "@a2ui/web_core@0.18.0", "ajv@8.21.0", "ajv-formats@3.0.1")},
		Run:     script("agui.js"),
	}
	// Console uses the console as a person does. It leaves screenshots beside its report.
	Console = harness.Proof{
		Name: "console", Group: "interop", About: "Chromium signs in, starts a run, sees it stream, approves, tops up and reads the trace",
		Install: browser, Run: script("console.js"),
	}
	// LargeRun times the console on a run of 1,000 nodes.
	LargeRun = harness.Proof{
		Name: "bench-console", Group: "bench", About: "the console during a run of 1,000 nodes",
		Install: browser, Run: script("large.js"),
	}

	browser = []harness.Install{harness.Npm("playwright-core@1.66.1"), func(context.Context, string) error {
		if _, err := exec.LookPath("chromium"); err != nil {
			return fmt.Errorf("%w\nTry: apt-get install chromium", err)
		}
		return nil
	}}
)

// rule is a reply that a script has asked the mock for.
type rule struct {
	// When is a part of the prompt's first line. A rule with Plan answers only the planner.
	When, Text string
	Plan       bool
	// Tool is called first, if it is set, and Text follows its result.
	Tool, Arguments string
	// HaltAt, if above zero, holds a stream before that word until the script releases it. Cut then drops the first attempt.
	HaltAt int
	Cut    bool
	Output int

	gate *testbed.Gate
	used bool
}

// director plays the rules of a script: POST /rules adds one, and POST /release lets halted replies go on.
type director struct {
	mu    sync.Mutex
	rules []*rule
}

func (d *director) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if r.URL.Path == "/release" {
		for _, old := range d.rules {
			old.gate.Open()
		}
		return
	}
	added := &rule{gate: testbed.NewGate()}
	if err := json.NewDecoder(r.Body).Decode(added); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	d.rules = append([]*rule{added}, d.rules...)
}

func (d *director) reply(r *simulator.Request) simulator.Reply {
	d.mu.Lock()
	defer d.mu.Unlock()
	planning := simulator.IsPlanning(r)
	line, _, _ := strings.Cut(r.Prompt, "\n")
	for _, rule := range d.rules {
		if rule.Plan != planning || !planning && !strings.Contains(line, rule.When) || !strings.Contains(r.Prompt, rule.When) {
			continue
		}
		if rule.Tool != "" && !r.Body.Get(`messages.#(role=="tool")`).Exists() {
			return simulator.Reply{ToolCalls: []simulator.ToolCall{{Name: rule.Tool, Arguments: rule.Arguments}}}
		}
		cut := rule.Cut && !rule.used
		rule.used = true
		return simulator.Reply{Text: rule.Text, Output: min(rule.Output, r.Cap), Before: func(ctx context.Context, piece int) {
			if piece == rule.HaltAt && piece > 0 {
				if rule.gate.Hold(ctx, -1); cut {
					panic(http.ErrAbortHandler)
				}
			}
		}}
	}
	if planning {
		return simulator.Default(r)
	}
	return testbed.Echo(r)
}

// script runs a Node.js program against the binary. Each line that it prints is a check or a fact.
func script(name string) func(context.Context, *harness.Report) error {
	return func(ctx context.Context, r *harness.Report) error {
		folder, err := r.TempDir()
		if err != nil {
			return err
		}
		rules := new(director)
		control := httptest.NewServer(rules)
		r.Cleanup(control.Close)
		server, _, err := r.Mocked(ctx, rules.reply, testbed.Files{
			"tiers.yaml": "order: [economy, frontier]\ntiers:\n  economy: {model: mock/small, max_tokens: 512}\n" +
				"  frontier: {model: mock/large, max_tokens: 1024}\nrole_tiers: {answer: frontier}\n",
			"tools.yaml":   fmt.Sprintf("folders: {notes: %q}\nbuiltin:\n  write_file: {enabled: true}\n", folder),
			"budgets.yaml": "max_calls_per_run: 5000\nprincipals:\n  '*': {day: 100}\n  acme: {day: 2, month: 20}\n  acme/research: {day: 0.25}\n",
		})
		if err != nil {
			return err
		}
		source, _ := fs.Sub(scripts, "scripts")
		if err := errors.Join(os.RemoveAll(r.Installed("scripts")), os.CopyFS(r.Installed("scripts"), source), os.MkdirAll(r.Arguments.Out, 0o750)); err != nil {
			return err
		}
		chromium, _ := exec.LookPath("chromium")
		command := exec.CommandContext(ctx, "node", r.Installed("scripts", name))
		command.Stderr, command.Env = os.Stderr, append(os.Environ(),
			"STIPEND="+r.Arguments.Binary, "STIPEND_URL="+server.URL, "STIPEND_KEY="+testbed.AdminKey,
			"DIRECTOR="+control.URL, "NOTES="+folder, "CHROMIUM="+chromium, "SHOTS="+filepath.Join(r.Arguments.Out, r.Proof))
		output, err := command.StdoutPipe()
		if err == nil {
			err = command.Start()
		}
		if err != nil {
			return err
		}
		for lines := bufio.NewScanner(output); lines.Scan(); {
			var line struct {
				harness.Check
				Fact any
			}
			if err := json.Unmarshal(lines.Bytes(), &line); err != nil {
				r.Check("the script prints only checks", false, "%s", lines.Text())
			} else if line.Fact != nil {
				r.Fact(line.Name, line.Fact)
			} else {
				r.Check(line.Name, line.OK, "%s", line.Detail)
			}
		}
		return command.Wait()
	}
}
