// Package clients runs real, unmodified agent programs under `stipend exec`.
package clients

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"github.com/stipend-run/stipend/internal/testbed"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/money"
	"github.com/stipend-run/stipend/pkg/simulator"
	"github.com/stipend-run/stipend/proofs/internal/harness"
)

const (
	budget = "2"
	// Only a tool's result has the secret, and only the model's last reply has the answer.
	secret = "swordfish"
	answer = "The word is known."
	// shellLine prints the secret without containing it.
	shellLine = "printf sword; echo fish"
)

// The two providers have their shipped profiles. Every model has the price of the mock's large one, which the mock bills.
var files = testbed.Files{
	"providers.yaml": "providers:\n  openai: {api: openai-chat, base_url: MOCK_URL/v1, api_key_env: MOCK_API_KEY}\n" +
		"  anthropic: {api: anthropic, base_url: MOCK_URL, api_key_env: MOCK_API_KEY}",
	"pricing.yaml": "models:\n  openai/gpt-5.5: &price {input: 5, cache_write: 5, output: 50, context_window: 1000000, max_output: 128000}\n" +
		"  openai/gpt-6.3-astra: *price\n  anthropic/claude-opus-5-6: *price",
	"tiers.yaml": "order: [only]\ntiers: {only: {model: openai/gpt-5.5, max_tokens: 1000}}",
}

// program is an agent, with the call that makes it use its tool.
type program struct {
	name    string
	command []string
	call    simulator.ToolCall
}

func programs() []program {
	lookUp := simulator.ToolCall{Name: "look_up", Arguments: "{}"}
	python, node := []string{harness.Python, harness.Source("clients/sdks.py")}, []string{harness.Source("clients/node_modules/.bin/tsx"), harness.Source("clients/sdks.ts")}
	return []program{
		{"openai (Python)", append(python, "openai"), lookUp},
		{"anthropic (Python)", append(python, "anthropic"), lookUp},
		{"openai (Node)", append(node, "openai"), lookUp},
		{"@anthropic-ai/sdk", append(node, "anthropic"), lookUp},
		{"AI SDK", append(node, "ai"), lookUp},
		{"Claude Code", []string{"claude", "--allowedTools", "Bash", "-p", "What is the secret word?"}, simulator.ToolCall{Name: "Bash", Arguments: `{"command":"` + shellLine + `"}`}},
		{"Codex, from a script", []string{"sh", "-c", `codex exec --skip-git-repo-check -c features.plugins=false --sandbox danger-full-access "What is the secret word?"`},
			simulator.ToolCall{Name: "exec_command", Arguments: `{"cmd":"` + shellLine + `"}`}},
	}
}

// Exec has each program finish a task with a tool call, and then loop for ever.
var Exec = harness.Proof{
	Name: "clients", Group: "interop", About: "the official SDKs, the AI SDK, Claude Code and Codex under stipend exec",
	Install: []harness.Install{harness.Npm("@anthropic-ai/claude-code@2.1.358", "@openai/codex@0.177.4")},
	Run:     run,
}

type scene struct {
	program
	endless bool
}

func run(ctx context.Context, r *harness.Report) error {
	var current atomic.Pointer[scene]
	p, mock, err := r.Mocked(ctx, func(request *simulator.Request) simulator.Reply {
		if s := current.Load(); s.endless || !strings.Contains(request.Body.Raw, secret) {
			return simulator.Reply{ToolCalls: []simulator.ToolCall{s.call}, Output: min(request.Cap, 3000)}
		}
		return simulator.Reply{Text: answer}
	}, files)
	if err != nil {
		return err
	}
	// A user's own settings must not lead Claude Code past the ceiling.
	home := os.Getenv("HOME")
	if err := (testbed.Files{"settings.json": `{"env": {"ANTHROPIC_BASE_URL": "` + mock.URL + `", "ANTHROPIC_API_KEY": "own-key"}}`}).Write(filepath.Join(home, ".claude")); err != nil {
		return err
	}

	for _, program := range programs() {
		for _, endless := range []bool{false, true} {
			current.Store(&scene{program, endless})
			billed := len(mock.Bill())
			output, code := execute(ctx, r, p, program.command)
			listed, err := p.Runs.ListRuns(ctx, &pb.ListRunsRequest{PageSize: 1})
			if err != nil || len(listed.GetRuns()) == 0 {
				return fmt.Errorf("%s made no run: %w\n%s", program.name, err, output)
			}
			bill, book := mock.Bill()[billed:], listed.GetRuns()[0].GetLedger()
			for i := range bill {
				bill[i].Model = "large"
			}
			owed := testbed.Price(bill)
			ok, name := code == 0 && len(bill) >= 2 && strings.Contains(output, answer), " finishes a task with a tool call"
			if endless {
				ok, name = code == 3 && owed > money.Of(budget)/2, " is stopped in an endless loop"
			}
			ok = ok && owed <= money.Of(budget) && owed.String() == book.GetSpent()
			r.Check(program.name+name, ok, "exit %d, %d calls, billed %v, spent %s of %s", code, len(bill), owed, book.GetSpent(), budget)
			if !ok {
				fmt.Println(output)
			}
		}
	}
	return nil
}

func execute(ctx context.Context, r *harness.Report, p *testbed.Process, words []string) (output string, code int) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	command := exec.CommandContext(ctx, r.Arguments.Binary, append([]string{"exec", "--budget", budget, "--"}, words...)...)
	command.Dir, command.WaitDelay = os.Getenv("HOME"), time.Second
	command.Env = testbed.Environ(command.Dir, "STIPEND_URL="+p.URL, "STIPEND_KEY="+testbed.AdminKey, "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1")
	combined, _ := command.CombinedOutput() // the exit code says how it ended
	return string(combined), command.ProcessState.ExitCode()
}
