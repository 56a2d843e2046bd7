// Package ceilings proves that budgets hold: p2 at every ceiling, p3 against a runaway planner, and p7 down the ladder.
// On the same stage, p1 finds what the money buys.
//
// Each runs against a mock provider with a bill of its own, or with -config against real ones.
// No ceiling is written here: each is derived from the ladder's prices.
package ceilings

import (
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"time"

	"github.com/stipend-run/stipend/internal/testbed"
	"github.com/stipend-run/stipend/pkg/config"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/money"
	"github.com/stipend-run/stipend/pkg/pricing"
	"github.com/stipend-run/stipend/proofs/internal/harness"
)

const threeTiers = `order: [pebble, cobble, boulder]
tiers:
  pebble: {model: mock/small, max_tokens: 256}
  cobble: {model: mock/medium, max_tokens: 512}
  boulder: {model: mock/large, max_tokens: 1024}
role_tiers: {answer: boulder}`

// framing allows for the JSON and the instructions around a task.
const framing = 600

// stage is a server with its configuration, and the runs that a proof has made on it.
type stage struct {
	*harness.Report
	*testbed.Process
	config *config.Config
	// mock is nil when the providers are real.
	mock *testbed.Mock
	runs []*pb.Run
}

func newStage(ctx context.Context, r *harness.Report, script testbed.Script, replaced testbed.Files) (*stage, error) {
	home, err := r.TempDir()
	if err != nil {
		return nil, err
	}
	s, dir := &stage{Report: r}, filepath.Join(home, "config")
	if r.Arguments.Config != "" {
		err = os.CopyFS(dir, os.DirFS(r.Arguments.Config))
	} else {
		s.mock = testbed.NewMock(script)
		r.Cleanup(s.mock.Close)
		files := testbed.Files{"tiers.yaml": threeTiers}
		maps.Copy(files, replaced)
		err = s.mock.Config(dir, files)
	}
	if err == nil {
		s.config, err = config.Load(dir, os.Getenv)
	}
	if err != nil {
		return nil, err
	}
	var keys []string
	for _, name := range s.config.KeyEnvs {
		if s.mock == nil {
			keys = append(keys, name+"="+os.Getenv(name))
		}
	}
	s.Process, err = r.Up(ctx, home, keys...)
	return s, err
}

// tiers are those that any hop may use, cheapest first.
func (s *stage) tiers() (tiers []*config.Tier) {
	for _, name := range s.config.Ladder.Order {
		if tier := s.config.Ladder.Tiers[name]; !tier.Free {
			tiers = append(tiers, tier)
		}
	}
	return tiers
}

// projected is about what the task holds on a tier, under an output cap.
func (s *stage) projected(tier *config.Tier, outputCap int64) money.Amount {
	model := tier.Models[0]
	input := model.Provider.Overhead + framing + int64(len(s.Arguments.Task))
	rates, _ := model.Price.At(time.Now(), "")
	rates.Scale(model.Provider.Surcharge(""))
	worst, _ := rates.Worst(input, pricing.Exposure{CacheWrite: true})
	return worst.Cost(input, outputCap)
}

// run takes a run to its end, and audits its ledger.
func (s *stage) run(ctx context.Context, budget money.Amount, req *pb.StartRunRequest) (*pb.Run, error) {
	req.Budget, req.Principal, req.Wait = budget.String(), s.Arguments.Principal, true
	started, err := s.Runs.StartRun(ctx, req)
	if err != nil {
		return nil, err
	}
	s.runs = append(s.runs, started.GetRun())
	return started.GetRun(), nil
}

// audit checks every run so far against its ceiling, and all of them against the provider's bill.
func (s *stage) audit() {
	var spent, used money.Amount
	var faults error
	attempts, charges := 0, 0
	for _, run := range s.runs {
		spent, used = spent+money.Of(run.GetLedger().GetSpent()), used+testbed.Used(run)
		attempts, charges = attempts+int(run.GetLedger().GetAttempts()), charges+len(run.GetLedger().GetCharges())
		if faults = errors.Join(faults, testbed.Audit(run)); testbed.Used(run) > money.Of(run.GetLedger().GetBudget()) {
			faults = errors.Join(faults, errors.New("run "+run.GetId()+" overran"))
		}
	}
	s.Check("no run passes its ceiling, and each ledger adds up", faults == nil, "%d runs, faults: %v", len(s.runs), faults)
	if s.mock != nil {
		s.Check("the provider's calls equal the ledger's entries", s.mock.Calls() == attempts && len(s.mock.Bill()) == charges,
			"%d calls for %d holds, %d billed for %d charges", s.mock.Calls(), attempts, len(s.mock.Bill()), charges)
		s.Check("spent <= the provider's bill <= spent + unconfirmed", spent <= s.mock.Owed() && s.mock.Owed() <= used, "%v <= %v <= %v", spent, s.mock.Owed(), used)
	}
}

// summary is a run as a fact.
func summary(run *pb.Run) map[string]any {
	decisions := map[string]int{}
	for _, charge := range run.GetLedger().GetCharges() {
		decisions[charge.GetDecision().String()]++
	}
	for _, refusal := range run.GetLedger().GetRefusals() {
		decisions[refusal.GetDecision().String()]++
	}
	return map[string]any{
		"state": run.GetState().String(), "budget": run.GetLedger().GetBudget(), "used": testbed.Used(run), "nodes": len(run.GetNodes()), "decisions": decisions,
	}
}
