package controller

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"

	"github.com/stipend-run/stipend/pkg/config"
	"github.com/stipend-run/stipend/pkg/policy"
	"github.com/stipend-run/stipend/services/controller/internal/compat"
	"github.com/stipend-run/stipend/services/controller/internal/provider"
)

// routeOutside finds the model that another program names, or the models at or below its tier that speak its API.
// Its cap is a maximum, which admission may lower as far as min_output_tokens.
func (c *call) routeOutside(request *provider.Request) error {
	if tier := c.config.Ladder.Tiers[request.Model]; tier != nil && request.API != config.Embeddings {
		tiers := c.config.Ladder.Down(tier.Name, c.attempt.Kind == policy.Explore)
		_ = c.addTiers(tiers, request.Cap, func(_ *config.Tier, model *config.Model) (*provider.Request, error) {
			if !model.Provider.Speaks(request.API) {
				return nil, nil
			}
			return request, nil
		})
		if len(c.routes) == 0 || c.routes[0].tier != tiers[0] {
			return wrongAPI(tiers[0].Models[0], request.API)
		}
	} else if tier != nil {
		return fmt.Errorf("%s is a tier, and vectors from different models cannot be compared: name an embedding model", tier.Name)
	} else {
		model, err := c.config.Model(request.Model, request.API)
		if err != nil {
			return err
		} else if !model.Provider.Speaks(request.API) {
			return wrongAPI(model, request.API)
		}
		c.routes = []route{{model: model, request: request}}
		if limit := cmp.Or(request.Cap, model.DefaultCap()); request.API != config.Embeddings {
			c.routes[0].maxTokens = min(limit, cmp.Or(model.Price.MaxOutput, limit))
		}
	}
	for i := range c.routes {
		c.routes[i].minTokens = min(c.routes[i].maxTokens, c.config.Budgets.MinOutputTokens)
	}
	return nil
}

func wrongAPI(model *config.Model, api string) error {
	p := model.Provider
	return fmt.Errorf("model %s speaks %s, and this request is in %s; Stipend does not translate. Use that API, or if the provider serves this one too, "+
		"list it under providers.%s.also in providers.yaml", model.Name, p.API, api, p.Name)
}

// modelEntry has the fields of both OpenAI's and Anthropic's listings.
type modelEntry struct {
	ID          string `json:"id"`
	Object      string `json:"object"`
	Type        string `json:"type"`
	OwnedBy     string `json:"owned_by"`
	DisplayName string `json:"display_name"`
	Created     int    `json:"created"`
	CreatedAt   string `json:"created_at"`
}

// entry describes a tier, or a model that has a price.
func (p *passage) entry(name string) (modelEntry, error) {
	entry := modelEntry{ID: name, Object: "model", Type: "model", OwnedBy: "stipend", DisplayName: name, CreatedAt: "1970-01-01T00:00:00Z"}
	if p.config.Ladder.Tiers[name] != nil {
		return entry, nil
	}
	model, err := p.config.Model(name, p.out.API)
	if err != nil {
		return entry, &compat.Error{Status: http.StatusNotFound, Message: err.Error()}
	}
	entry.OwnedBy = model.Provider.Name
	return entry, nil
}

// models lists the tiers, their models and those in pricing.yaml. Any other model in the price table can be called too.
func (p *passage) models() (err error) {
	var reply any
	if name := p.in.PathValue("id"); name != "" {
		reply, err = p.entry(name)
	} else {
		names := slices.Collect(maps.Keys(p.config.Pricing.Models))
		for _, tier := range p.config.Ladder.Tiers {
			for _, model := range tier.Models {
				names = append(names, model.Name)
			}
		}
		slices.Sort(names)
		var entries []modelEntry
		for _, name := range slices.Concat(p.config.Ladder.Order, slices.Compact(names)) {
			if entry, err := p.entry(name); err == nil { // pricing.yaml may price a provider that is not configured
				entries = append(entries, entry)
			}
		}
		reply = map[string]any{"object": "list", "data": entries, "has_more": false, "first_id": entries[0].ID, "last_id": entries[len(entries)-1].ID}
	}
	if err != nil {
		return err
	}
	body, err := json.Marshal(reply)
	if err == nil {
		p.out.Whole(http.StatusOK, nil, body)
	}
	return err
}
