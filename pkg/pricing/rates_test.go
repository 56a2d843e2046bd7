package pricing_test

import (
	"math/rand/v2"
	"testing"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/money"
	"github.com/stipend-run/stipend/pkg/pricing"
)

func TestNoUsageWithinItsBoundsCostsMoreThanTheWorstCase(t *testing.T) {
	for seed := range uint64(5000) {
		rng := rand.New(rand.NewPCG(seed, 0))
		var rates pricing.Rates
		for class := range rates {
			if c := pricing.Class(class); c == pricing.Input || c == pricing.Output || c >= pricing.WebSearch || rng.IntN(2) == 0 {
				price := func() money.Amount { return money.Amount(rng.Int64N(80 * int64(money.Unit))) }
				rates[class] = pricing.Rate{Set: true, Base: price(), Steps: []pricing.Step{{Above: 200_000, Price: price()}}[:rng.IntN(2)]}
			}
		}
		input, output := rng.Int32N(400_000), rng.Int32N(100_000)
		part := func(whole int32) int32 { return rng.Int32N(whole + 1) }
		u := &pb.Usage{InputTokens: part(input), OutputTokens: part(output), WebSearches: part(3), FileSearches: part(2)}
		// The details may overlap, or add up to more than their total.
		for _, detail := range []*int32{&u.CacheReadTokens, &u.CacheWriteTokens, &u.LongCacheWriteTokens, &u.InputAudioTokens, &u.CacheAudioTokens, &u.InputImageTokens} {
			*detail = part(u.GetInputTokens())
		}
		u.ReasoningTokens, u.OutputAudioTokens = part(u.GetOutputTokens()), part(u.GetOutputTokens())

		worst, err := rates.Worst(int64(input), pricing.Exposure{CacheWrite: true, LongCache: true, Media: true, Audio: true, WebSearches: 3, FileSearches: 2})
		cost, fees, costErr := rates.Cost(u)
		if hold := worst.Cost(int64(input), int64(output)); err != nil || costErr != nil || cost > hold || fees > cost {
			t.Fatalf("seed %d: %v costs %v with fees of %v, and holds %v (%v, %v)", seed, u, cost, fees, hold, err, costErr)
		}
	}
}

func TestALongContextRepricesTheWholeRequest(t *testing.T) {
	step := func(base, long string) pricing.Rate {
		return pricing.Rate{Set: true, Base: money.Of(base), Steps: []pricing.Step{{Above: 200_000, Price: money.Of(long)}}}
	}
	rates := pricing.Rates{pricing.Input: step("3", "6"), pricing.Output: step("15", "22.5")}
	for input, want := range map[int32]string{200_000: "0.615", 200_001: "1.222506"} {
		if cost, _, err := rates.Cost(&pb.Usage{InputTokens: input, OutputTokens: 1000}); err != nil || cost.String() != want {
			t.Errorf("%d tokens cost %v, want %s (%v)", input, cost, want, err)
		}
	}
}
