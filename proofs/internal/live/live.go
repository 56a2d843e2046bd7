// Package live runs Stipend against a real model, served by llama.cpp on loopback.
package live

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/stipend-run/stipend/internal/testbed"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/proofs/internal/harness"
)

const (
	model = "HuggingFaceTB/SmolLM2-135M-Instruct"
	// The proof has a network of its own, so no port is taken.
	address = "http://127.0.0.1:8080"
)

var files = testbed.Files{
	"providers.yaml": "providers: {llamacpp: {api: openai-chat, base_url: " + address + "/v1}}",
	"pricing.yaml":   "models: {llamacpp/smol: {input: 1, output: 10, context_window: 8192}}",
	"tiers.yaml":     "order: [short, long]\ntiers: {short: {model: llamacpp/smol, max_tokens: 48}, long: {model: llamacpp/smol, max_tokens: 96}}\nrole_tiers: {answer: long}",
}

// Model compares the ledger's tokens with the model server's own counters.
var Model = harness.Proof{
	Name: "live", Group: "live", About: "runs against " + model + " on llama.cpp",
	Install: []harness.Install{harness.Conda("llama.cpp"), harness.Once([]string{harness.Python, harness.Source("internal/live/to_gguf.py"), model, "model.gguf"})},
	Run:     run,
}

func run(ctx context.Context, r *harness.Report) error {
	// Without the prompt cache, the server's counter is of every prompt token.
	llama := exec.CommandContext(ctx, "llama-server", "--model", r.Installed("model.gguf"), "--port", "8080", "--metrics", "--no-cache-prompt", "--parallel", "1", "--temp", "0")
	if err := llama.Start(); err != nil {
		return err
	}
	r.Cleanup(func() { _, _ = llama.Process.Kill(), llama.Wait() })
	if _, err := backoff.Retry(ctx, func() (map[string]int, error) { return counters(ctx) }, backoff.WithMaxElapsedTime(time.Minute)); err != nil {
		return fmt.Errorf("llama-server did not start: %w", err)
	}
	home, err := r.TempDir()
	if err = errors.Join(err, files.Write(filepath.Join(home, "config"))); err != nil {
		return err
	}
	p, err := r.Up(ctx, home)
	if err != nil {
		return err
	}

	question := &pb.NodeSpec{Id: "ask", Input: &pb.NodeInput{Prompt: "What is the capital of France?"}}
	var input, output int
	for name, req := range map[string]*pb.StartRunRequest{
		"a planned run":     {Prompt: r.Arguments.Task, Budget: "0.1"},
		"a graph":           {Graph: &pb.Graph{Nodes: []*pb.NodeSpec{question}}},
		"a graph, streamed": {Graph: &pb.Graph{Nodes: []*pb.NodeSpec{question}}, Stream: new(true)},
	} {
		req.Wait, req.Principal = true, r.Arguments.Principal
		started, err := p.Runs.StartRun(ctx, req)
		if err != nil {
			return err
		}
		run := started.GetRun()
		sensible := req.GetGraph() == nil && run.GetAnswer() != "" || strings.Contains(run.GetAnswer(), "Paris")
		r.Check(name+" completes with a real answer", run.GetState() == pb.RunState_RUN_STATE_COMPLETED && sensible && !run.GetSimulated() && testbed.Audit(run) == nil,
			"%d calls, %s spent: %.100q", len(run.GetLedger().GetCharges()), run.GetLedger().GetSpent(), run.GetAnswer())
		for _, charge := range run.GetLedger().GetCharges() {
			input, output = input+int(charge.GetInputTokens()), output+int(charge.GetOutputTokens())
		}
	}
	counted, err := counters(ctx)
	in, out := counted["llamacpp:prompt_tokens_total"], counted["llamacpp:tokens_predicted_total"]
	r.Check("the ledger's tokens equal the server's", input == in && output == out && output > 0, "%d in and %d out, against %d and %d", input, output, in, out)
	return err
}

// counters reads the server's metrics, once its model is loaded.
func counters(ctx context.Context) (map[string]int, error) {
	text, err := harness.Get(ctx, address+"/metrics", "")
	values := map[string]int{}
	for line := range strings.Lines(text) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		values[name], _ = strconv.Atoi(value)
	}
	return values, err
}
