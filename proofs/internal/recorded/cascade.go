// Package recorded proves the cascade on real models' recorded answers, which a provider on loopback replays to the real controller.
package recorded

import (
	"context"
	"errors"
	"maps"
	"math"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/stipend-run/stipend/internal/testbed"
	"github.com/stipend-run/stipend/pkg/config"
	"github.com/stipend-run/stipend/pkg/pricing"
	"github.com/stipend-run/stipend/pkg/simulator"
	"github.com/stipend-run/stipend/proofs/internal/harness"
)

// Cascade tunes on one half of the data and scores on the other.
var Cascade = harness.Proof{Name: "cascade", Group: "proofs", About: "a tuned cascade against the best single model, on recorded GSM8K answers", Run: cascade}

// Each provider speaks its own API, and is priced by the shipped table.
var configuration = testbed.Files{
	"providers.yaml": `providers:
  anthropic: {api: anthropic, base_url: MOCK_URL, api_key_env: MOCK_API_KEY}
  gemini: {api: gemini, base_url: MOCK_URL/v1beta, api_key_env: MOCK_API_KEY}
  groq: {api: openai-chat, base_url: MOCK_URL/v1, api_key_env: MOCK_API_KEY}
  openai: {api: openai-chat, base_url: MOCK_URL/v1, api_key_env: MOCK_API_KEY}`,
	"pricing.yaml": "currency: USD",
	"tiers.yaml":   "order: [only]\ntiers: {only: {model: openai/gpt-4o-mini-2024-07-18, max_tokens: 4096}}",
}

func cascade(ctx context.Context, r *harness.Report) error {
	if os.Getenv(testbed.DataEnv) == "" {
		r.Fact("skipped", "set "+testbed.DataEnv+" to the folder of recordings")
		return nil
	}
	r.Mode = "replayed"
	z, err := load(filepath.Join(os.Getenv(testbed.DataEnv), "zeroeval"))
	if err != nil {
		return err
	}
	home, err := r.TempDir()
	if err != nil {
		return err
	}
	mock, dir := testbed.NewMock(z.replay), filepath.Join(home, "config")
	r.Cleanup(mock.Close)
	// Each half has a server of its own, and only the printed YAML goes from the first to the second.
	half := func(name string, tasks []harness.Task, more testbed.Files, args ...string) (*harness.Eval, error) {
		maps.Copy(more, configuration)
		if err := errors.Join(os.RemoveAll(home), mock.Config(dir, more)); err != nil {
			return nil, err
		}
		server, err := r.Up(ctx, home)
		if err != nil {
			return nil, err
		}
		defer server.Stop()
		models := strings.Join(slices.Sorted(maps.Keys(files)), ",")
		return r.Eval(ctx, server, name, tasks, append(args, "--match", "--field", "answer", "--budget", "10", "--parallel", "32", "--strategy", models)...)
	}
	trained, err := half("cascade-tuning", z.halves[0], testbed.Files{}, "--tune", "--check", "agreement") // no judge was recorded
	if err != nil {
		return err
	}
	tuned, err := os.ReadFile(filepath.Join(trained.Dir, "tuned.yaml"))
	if err != nil {
		return err
	}
	scored, err := half("cascade", z.halves[1], testbed.Files{"evals.yaml": string(tuned)}, "--strategy", "tuned")
	if err != nil {
		return err
	}
	r.Fact("tuned on even ids", trained.Tuned.Cascade)
	z.compare(r, scored)
	r.Check("the provider got the recorded prompts and nothing else", z.strays.Load() == 0, "%d calls, %d others", mock.Calls(), z.strays.Load())
	billed, err := listPrice(dir, mock.Bill())
	used := (trained.Used + scored.Used).Float()
	r.Check("the ledger has the provider's bill", math.Abs(billed-used) < 1e-6*billed, "%.6f for %.6f", used, billed)
	return err
}

// compare scores by the data set's own marking of each chosen answer, so that the result owes nothing to the product's scorer.
func (z *zeroEval) compare(r *harness.Report, scored *harness.Eval) {
	right, altered, differing := map[string]int{}, 0, 0
	for _, o := range scored.Outcomes {
		said := z.said[[2]string{path.Base(o.Rung), o.Task}]
		if said.Output != o.Answer {
			altered++
		} else if said.Correct {
			right[o.Strategy]++
		}
		if said.Correct != (o.Score.Status == "resolved") {
			differing++
		}
	}
	tasks, ours := len(z.halves[1]), scored.Strategies[0]
	best := slices.MaxFunc(scored.Strategies[1:], func(a, b harness.Strategy) int { return right[a.Strategy] - right[b.Strategy] })
	accuracy := func(s harness.Strategy) float64 { return 100 * float64(right[s.Strategy]) / float64(tasks) }
	r.Check("every odd id is answered with a recording", scored.Done == tasks && altered == 0, "%d tasks, %d answers are no recording", scored.Done, altered)
	r.Check("it is at least 4 times cheaper than the best single model, checking included", best.Cost >= 4*ours.Cost,
		"%.2f times: %v, and %v for %s", best.Cost.Float()/ours.Cost.Float(), ours.Cost, best.Cost, best.Strategy)
	r.Check("it is within 0.5 points of that model's accuracy", accuracy(ours) >= accuracy(best)-0.5, "%.2f%% and %.2f%%", accuracy(ours), accuracy(best))
	for name, s := range map[string]harness.Strategy{"cascade": ours, "best single model": best} {
		r.Fact(name, map[string]any{"strategy": s.Strategy, "right": right[s.Strategy], "of": tasks, "cost": s.Cost, "calls": s.Calls})
	}
	r.Fact("answers that --match marks otherwise than the data set", map[string]int{"answers": differing, "of": len(scored.Outcomes)})
}

// listPrice prices a bill at the table's plain rates, with none of the ledger's arithmetic.
func listPrice(configDir string, bill []simulator.Entry) (total float64, err error) {
	cfg, err := config.Load(configDir, func(name string) string { return testbed.Env[name] })
	if err != nil {
		return 0, err
	}
	for name := range files {
		model, err := cfg.Model(name, "")
		if err != nil {
			return 0, err
		}
		rates, _ := model.Price.At(time.Now(), "")
		for _, entry := range bill {
			if entry.Model == model.ID {
				total += (float64(entry.Input)*rates[pricing.Input].Base.Float() + float64(entry.Output)*rates[pricing.Output].Base.Float()) / 1e6
			}
		}
	}
	return total, nil
}
