package provider

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/stipend-run/stipend/pkg/config"
	"github.com/stipend-run/stipend/pkg/policy"
	"github.com/stipend-run/stipend/pkg/pricing"
)

// maxPasses keeps bounds within range. No real request comes near it.
const maxPasses = 10_000

// Facts are what a bound depends on besides the request and the model.
type Facts struct {
	Config *config.Config
	Now    time.Time
	// Stored gives the recorded tokens of stored replies and items that passed through Stipend.
	Stored map[string]int64
	// Counted, if above zero, is a tight bound on the input.
	Counted int64
}

// StoredIDs lists the stored context that the request refers to.
func (r *Request) StoredIDs() []string { return r.stored }

// Bound returns an offer's prices and token bounds, without its caps. An error
// says why there is none, and names the setting that would admit the request.
func (r *Request) Bound(model *config.Model, facts Facts) (policy.Offer, error) {
	if r.unbounded != "" {
		return policy.Offer{}, errors.New(r.unbounded)
	}
	offer := policy.Offer{Model: model.Name, Outputs: r.outputs, ExtraOutput: r.extraOutput}
	models, window := []*config.Model{model}, model.Price.ContextWindow
	for _, id := range r.others {
		other, err := facts.Config.Model(model.Provider.Name+"/"+id, r.API)
		if err != nil {
			return offer, err
		}
		models, window = append(models, other), max(window, other.Price.ContextWindow)
	}
	exposure := r.exposure
	uses, err := r.hostedUses(models, &exposure)
	if err != nil {
		return offer, err
	}

	input, whole := r.input(model.Provider, facts)
	if whole != "" {
		input = max(input, window)
	} else if uses > 0 {
		whole = "a hosted tool"
	} else if model.Provider.ReasoningOutsideCap && model.Price.MaxOutput == 0 {
		whole = "reasoning, which this provider does not cap,"
	}
	if whole != "" && window == 0 {
		return offer, fmt.Errorf("%s is bounded only by the context window, and %w", whole, &config.UnpricedError{Model: model.Name, Key: "context_window"})
	}
	offer.InputTokens = input*(1+r.reruns) + uses*window
	offer.Outputs *= 1 + r.reruns
	if r.API != config.Responses { // elsewhere the cap holds for each pass, not for the reply
		offer.Outputs *= 1 + uses
	}
	if offer.Outputs > maxPasses {
		return offer, fmt.Errorf("the request asks for more than %d replies and passes", maxPasses)
	}
	if model.Provider.ReasoningOutsideCap {
		offer.ExtraOutput += offer.Outputs * cmp.Or(model.Price.MaxOutput, window)
	}
	for _, m := range models {
		worst, err := r.worst(m, facts.Now, offer.InputTokens, exposure)
		if err != nil {
			return offer, err
		}
		offer.Worst = offer.Max(worst)
	}
	return offer, nil
}

// input bounds one pass. It also names a field that only the context window bounds, if there is one.
func (r *Request) input(p *config.Provider, facts Facts) (tokens int64, whole string) {
	tokens, whole = max(0, r.textBytes)+r.beyondText(p), r.window
	if facts.Counted > 0 {
		tokens, whole = facts.Counted, ""
	}
	for _, id := range r.stored {
		known, ok := facts.Stored[id]
		if tokens += known; !ok {
			whole = fmt.Sprintf("stored context %.80q, which did not pass through Stipend lately,", id)
		}
	}
	return tokens, whole
}

func (r *Request) beyondText(p *config.Provider) int64 {
	return p.Overhead + r.hiddenTokens + int64(len(r.images))*p.ImageTokens
}

// hostedUses adds up how often hosted tools may run, and notes their fees.
func (r *Request) hostedUses(models []*config.Model, exposure *pricing.Exposure) (total int64, err error) {
	provider, tools := models[0].Provider, r.hosted
	for _, model := range models {
		if slices.ContainsFunc(provider.HostedModels, func(part string) bool { return strings.Contains(model.ID, part) }) {
			tools = append(slices.Clip(tools), hostedTool{name: "web_search, which " + model.ID + " uses unasked,"})
		}
	}
	for _, tool := range tools {
		uses, key := tool.uses, toolKey(tool.name)
		if assumed, declared := provider.HostedTools[key]; declared && uses == 0 {
			uses = assumed
		} else if !declared && !slices.Contains(meteredTools, key) {
			return 0, fmt.Errorf("%s may be run and billed by the provider in a way that Stipend cannot meter: remove it, or state its most uses "+
				"(0 if the client runs it) under providers.%s.hosted_tools.%s in providers.yaml", tool.name, provider.Name, key)
		} else if uses == 0 {
			fix := "remove it"
			if tool.limit != "" {
				fix = "set " + tool.limit
			}
			return 0, fmt.Errorf("hosted tool %s has no use limit, so its cost has no bound: %s, or state its most uses under providers.%s.hosted_tools.%s in providers.yaml",
				tool.name, fix, provider.Name, key)
		}
		switch key {
		case "web_search":
			exposure.WebSearches += uses
		case "file_search":
			exposure.FileSearches += uses
		case "advisor":
			uses *= 2 // the advisor's pass, and the one after it
		}
		// One limit in a Responses request holds for all of its tools together.
		if total += uses; r.API == config.Responses && tool.uses > 0 {
			total = max(total-uses, uses)
		}
	}
	if total > maxPasses {
		return 0, fmt.Errorf("hosted tools may run %d times, and the limit is %d", total, maxPasses)
	}
	return total, nil
}

// meteredTools cost only tokens and fees that a reply reports.
var meteredTools = []string{"web_search", "web_fetch", "file_search", "tool_search", "mcp", "advisor"}

// toolKey drops a tool's vendor, version and variant.
func toolKey(name string) string {
	name = strings.TrimPrefix(name, "openrouter:")
	if i := slices.IndexFunc(meteredTools, func(known string) bool { return strings.HasPrefix(name, known) }); i >= 0 {
		return meteredTools[i]
	}
	return strings.TrimRight(name, "_0123456789")
}

// worst takes the dearest rates from now until the call's deadline, in the dearest region that may serve it.
func (r *Request) worst(model *config.Model, now time.Time, inputTokens int64, exposure pricing.Exposure) (worst pricing.Worst, err error) {
	times, tiers := []time.Time{now, now.Add(model.Provider.Timeout)}, []string{"", r.tier(model.Provider)}
	if len(model.Price.Lists) < 2 {
		times = times[:1]
	}
	for _, tier := range slices.Compact(tiers) { // a cheaper tier may be served as the standard one
		for _, t := range times {
			rates, err := model.Price.At(t, tier)
			var at pricing.Worst
			if rates.Scale(model.Provider.Surcharge(r.region)); err == nil {
				at, err = rates.Worst(inputTokens, exposure)
			}
			if missing, ok := errors.AsType[*pricing.UnpricedError](err); ok {
				return worst, &config.UnpricedError{Model: model.Name, Key: missing.Key}
			} else if err != nil {
				return worst, err
			}
			if !rates[pricing.Output].Set && r.API != config.Embeddings {
				return worst, &config.UnpricedError{Model: model.Name, Key: "output"}
			}
			worst = worst.Max(at)
		}
	}
	return worst, nil
}

// tier is the service tier that the request is sent with, or "" for the standard one.
func (r *Request) tier(p *config.Provider) string {
	if (r.serviceTier == "" || r.serviceTier == "auto") && r.API != config.Embeddings {
		return standard(p.ServiceTier)
	}
	return standard(r.serviceTier)
}

func standard(tier string) string {
	if tier = strings.ToLower(tier); slices.Contains([]string{"auto", "default", "standard", "standard_only", "on_demand"}, tier) {
		return ""
	}
	return tier
}
