package harness

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/stipend-run/stipend/internal/testbed"
	"github.com/stipend-run/stipend/pkg/money"
)

// Task is a row of a task set.
type Task struct {
	ID       string `json:"id"`
	Prompt   string `json:"prompt"`
	Expected string `json:"expected"`
}

// Eval is what a proof reads of the report of `stipend eval`.
type Eval struct {
	// Dir has its files.
	Dir        string `json:"-"`
	Done       int
	Used       money.Amount
	Strategies []Strategy
	Tuned      struct {
		Cascade map[string]any
		Summary Strategy
	}
	Outcomes []struct {
		Task, Strategy, RunID, Rung, Answer string
		Score                               struct{ Status, RunID string }
	}
}

// Strategy is one row of an eval's table.
type Strategy struct {
	Strategy                                                  string
	Tasks, Resolved, JudgeFailed, Troubled, Calls, SelfJudged int
	Cost, Checks, Scoring                                     money.Amount
	CostPerCall, BreakEven                                    float64
	CostPerResolved                                           struct{ Value float64 }
}

// Eval runs `stipend eval` on some tasks against a server. Its table and plot stay beside the reports, in a folder with this name.
func (r *Report) Eval(ctx context.Context, server *testbed.Process, name string, tasks []Task, args ...string) (*Eval, error) {
	home, err := r.TempDir()
	if err != nil {
		return nil, err
	}
	var lines, stderr bytes.Buffer
	for _, task := range tasks {
		_ = json.NewEncoder(&lines).Encode(task) // strings always encode
	}
	found := &Eval{Dir: filepath.Join(r.Arguments.Out, name)}
	command := exec.CommandContext(ctx, r.Arguments.Binary, append([]string{"eval", "-", "--json", "--out", found.Dir, "--principal", r.Arguments.Principal}, args...)...)
	command.Env, command.Stdin, command.Stderr = testbed.Environ(home, "STIPEND_URL="+server.URL, "STIPEND_KEY="+testbed.AdminKey), &lines, &stderr
	report, err := command.Output()
	if err != nil {
		return nil, fmt.Errorf("stipend eval: %w\n%s", err, &stderr)
	}
	table, err := os.ReadFile(filepath.Join(found.Dir, "table.txt"))
	if err != nil {
		return nil, err
	}
	fmt.Printf("\n%s\n", table)
	return found, json.Unmarshal(report, found)
}
