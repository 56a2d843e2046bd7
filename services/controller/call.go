package controller

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/stipend-run/stipend/pkg/config"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/ledger"
	"github.com/stipend-run/stipend/pkg/money"
	"github.com/stipend-run/stipend/pkg/policy"
	"github.com/stipend-run/stipend/services/controller/internal/provider"
)

// call is one model call, with the routes that it may take.
type call struct {
	config  *config.Config
	lane    int
	attempt ledger.Attempt
	// routes run from the requested tier down, and within a tier from its first model on.
	routes []route
	// stored gives the recorded size of stored context that the request refers to.
	stored   map[string]int64
	listener provider.Listener
	// held, if set, hears of each hold before its request is sent.
	held func(*pb.Hold)
	// opening, if set, opens the call's run together with its first decision.
	opening *pb.Opening
	// followed keeps a single call's run open, because another call is to follow.
	followed bool
	// early lets the call return before its settlement is on disk.
	early bool
	// spent is what all its attempts have been charged.
	spent money.Amount
	// cache is set if the call uses the cache. single then describes its run, if that is of this call alone.
	cache  *lookup
	single *pb.Opening
}

// route is one model that could serve a call.
type route struct {
	// tier is nil for a model that the caller named.
	tier                 *config.Tier
	model                *config.Model
	request              *provider.Request
	maxTokens, minTokens int64
	// counted is a tight bound on the input, once there is one.
	counted int64
}

func (r *route) tierName() string {
	if r.tier == nil {
		return ""
	}
	return r.tier.Name
}

// addTiers adds a route for each model of each tier that request has a request for.
// Limit, if above zero, lowers the tiers' caps.
func (c *call) addTiers(tiers []*config.Tier, limit int64, request func(*config.Tier, *config.Model) (*provider.Request, error)) error {
	for _, tier := range tiers {
		maxTokens := min(tier.MaxTokens, cmp.Or(limit, tier.MaxTokens))
		for _, model := range tier.Models {
			if r, err := request(tier, model); err != nil {
				return err
			} else if r != nil {
				c.routes = append(c.routes, route{tier: tier, model: model, request: r, maxTokens: maxTokens, minTokens: min(tier.MinTokens, maxTokens)})
			}
		}
	}
	return nil
}

// offer bounds each route. One with no bound is left out, and if that is all of them, the attempt says why.
func (c *call) offer() {
	a := &c.attempt
	a.Offers, a.Loose = a.Offers[:0], false
	if r := c.routes; c.cache.hits() { // nothing is sent, so nothing is held
		a.Offers, a.Timeout = append(a.Offers, policy.Offer{Tier: r[0].tierName(), Model: r[0].model.Name, MaxTokens: r[0].maxTokens, MinTokens: r[0].maxTokens}), r[0].model.Provider.Timeout
		return
	}
	facts := provider.Facts{Config: c.config, Now: time.Now(), Stored: c.stored}
	var unbounded error
	for i := range c.routes {
		r := &c.routes[i]
		facts.Counted = max(r.counted, 0)
		offer, err := r.request.Bound(r.model, facts)
		if err != nil {
			unbounded = cmp.Or(unbounded, err)
			continue
		}
		offer.Tier, offer.MaxTokens, offer.MinTokens = r.tierName(), r.maxTokens, r.minTokens
		a.Offers, a.Timeout = append(a.Offers, offer), max(a.Timeout, r.model.Provider.Timeout)
		a.Loose = a.Loose || r.counted == 0 && r.request.Countable(r.model)
	}
	if len(a.Offers) == 0 && unbounded != nil {
		a.Unbounded = unbounded.Error()
	}
}

// hold gets a committed decision, and recounts once if the loose bound would cost the call something.
func (c *call) hold(ctx context.Context, teller *Controller) (ledger.Outcome, error) {
	for {
		c.offer()
		c.attempt.Waited = false
		outcome, err := teller.admit(ctx, c.lane, &c.attempt, c.opening)
		if c.opening = nil; err != nil || !outcome.Recount {
			return outcome, err
		}
		for i := range c.routes {
			r := &c.routes[i]
			if r.counted != 0 || !r.request.Countable(r.model) {
				continue
			}
			// A tokenizer's count holds for all of a provider's models, and an endpoint's for one.
			if prior := &c.routes[max(i-1, 0)]; prior.counted > 0 && prior.request == r.request && prior.model.Provider == r.model.Provider && r.model.Provider.Count != "endpoint" {
				r.counted = prior.counted
			} else {
				r.counted = cmp.Or(teller.providers.Count(ctx, r.request, r.model), -1)
			}
		}
	}
}

// chosen returns the route that a hold is for, with the terms that it was granted on.
func (c *call) chosen(outcome ledger.Outcome) (*route, provider.Terms) {
	tier, model := outcome.Hold.GetTier(), outcome.Hold.GetModel()
	r := &c.routes[slices.IndexFunc(c.routes, func(r route) bool { return r.tierName() == tier && r.model.Name == model })]
	offer := c.attempt.Offers[slices.IndexFunc(c.attempt.Offers, func(o policy.Offer) bool { return o.Tier == tier && o.Model == model })]
	return r, provider.Terms{Model: r.model, Cap: int64(outcome.Hold.GetMaxTokens()), Worst: offer.Worst, Tiered: r.tier != nil}
}

// failOver drops a failed route if its tier has a later model, and reports whether it did.
func (c *call) failOver(failed *route) bool {
	tier, model := failed.tier, failed.model
	i := slices.IndexFunc(c.routes, func(r route) bool { return r.tier == tier && r.model == model })
	if i+1 == len(c.routes) || c.routes[i+1].tier != tier {
		return false
	}
	c.routes = slices.Delete(c.routes, i, i+1)
	return true
}
