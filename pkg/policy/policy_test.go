package policy_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/stipend-run/stipend/pkg/money"
	"github.com/stipend-run/stipend/pkg/policy"
	"github.com/stipend-run/stipend/pkg/pricing"
)

var rules = policy.Rules{DowngradeAt: money.Whole / 2, RefuseAt: money.Whole * 9 / 10, ExploreFraction: money.Whole * 6 / 10}

// At its full cap, boulder holds 0.4 and pebble 0.1. Each cap may be halved.
func ladder() []policy.Offer {
	return []policy.Offer{
		{Tier: "boulder", Worst: pricing.Worst{OutputRate: money.Of("400")}, MaxTokens: 1000, MinTokens: 500, Outputs: 1},
		{Tier: "pebble", Worst: pricing.Worst{OutputRate: money.Of("100")}, MaxTokens: 1000, MinTokens: 500, Outputs: 1},
	}
}

func standing(used, allowance string) policy.Standing {
	return policy.Standing{
		Ceiling: money.Unit, Used: money.Of(used), Left: money.Unit - money.Of(used), Above: money.Unlimited, Allowance: money.Of(allowance),
		Calls: 1, NodeCalls: 1, Hops: 1, Tokens: math.MaxInt64,
	}
}

func TestTheAdmissionOrder(t *testing.T) {
	for _, c := range []struct {
		used, allowance string
		change          func(*policy.Call, *policy.Standing)
		want            string
	}{
		{"0", "1", nil, "PROCEED UNSPECIFIED boulder 1000"},
		{"0", "0.3", nil, "PROCEED UNSPECIFIED boulder 750"},
		{"0", "0.19", nil, "DOWNGRADE UNSPECIFIED pebble 1000"},
		{"0.5", "1", nil, "DOWNGRADE UNSPECIFIED pebble 1000"},
		{"0", "0.04", nil, "BRANCH UNSPECIFIED pebble 1000"},
		{"0.9", "1", nil, "REFUSE BUDGET pebble 1000"},
		{"0.9", "1", func(c *policy.Call, _ *policy.Standing) { c.Final = true }, "DOWNGRADE UNSPECIFIED pebble 1000"},
		{"0.96", "1", func(c *policy.Call, _ *policy.Standing) { c.Final = true }, "REFUSE BUDGET pebble 500"},
		{"0.21", "1", func(c *policy.Call, _ *policy.Standing) { c.Kind = policy.Explore }, "SKIP EXPLORE boulder 1000"},
		{"0.95", "1", func(c *policy.Call, s *policy.Standing) { c.Kind, s.Hops = policy.Explore, 0 }, "REFUSE HOPS pebble 500"},
		{"0", "1", func(_ *policy.Call, s *policy.Standing) { s.Above = money.Of("0.01") }, "REFUSE CAP pebble 500"},
		{"0", "1", func(_ *policy.Call, s *policy.Standing) { s.Tokens = 600 }, "PROCEED UNSPECIFIED boulder 600"},
		{"0", "1", func(_ *policy.Call, s *policy.Standing) { s.Overdue = true }, "REFUSE TIME boulder 1000"},
		{"0.4", "1", func(c *policy.Call, _ *policy.Standing) { c.External = true }, "PROCEED UNSPECIFIED boulder 750"},
	} {
		call, s := policy.Call{Offers: ladder(), Hops: 1}, standing(c.used, c.allowance)
		if c.change != nil {
			c.change(&call, &s)
		}
		v := policy.Decide(rules, &call, &s)
		if got := fmt.Sprint(v.Decision.String()[len("DECISION_"):], " ", v.Cause.String()[len("CAUSE_"):], " ", call.Offers[v.Offer].Tier, " ", v.MaxTokens); got != c.want {
			t.Errorf("with %s used and an allowance of %s: got %s, want %s", c.used, c.allowance, got, c.want)
		}
	}
}

func TestAllowancesNeverExceedThePool(t *testing.T) {
	for seed := range uint64(2000) {
		rng := rand.New(rand.NewPCG(seed, 0))
		pool, groups := money.Amount(rng.Int64N(int64(money.Max))>>rng.IntN(60)), make([]policy.Group, 1+rng.IntN(4))
		for i := range groups {
			groups[i] = policy.Group{Nodes: 1 + rng.Int64N(20_000), Weight: money.Amount(rng.Int64() >> rng.IntN(64))}
		}
		var total money.Amount
		for i, allowance := range policy.Divide(pool, groups) {
			total += allowance * money.Amount(groups[i].Nodes)
		}
		if total > pool || total < 0 {
			t.Fatalf("seed %d: %v is divided from %v", seed, total, pool)
		}
	}
}
