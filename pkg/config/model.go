package config

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/stipend-run/stipend/pkg/pricing"
)

const (
	maxModelName = 256
	// maxCachedModels bounds the cache, since callers choose the names.
	maxCachedModels = 4096
)

// Model is a priced model of a configured provider.
type Model struct {
	// Name is provider/model, and ID the provider's own name for it.
	Name, ID string
	Provider *Provider
	Price    *pricing.Price
}

// DefaultCap is the output cap for a request that has none.
func (m *Model) DefaultCap() int64 {
	longest := ""
	for prefix := range m.Provider.DefaultCaps {
		if len(prefix) > len(longest) && strings.HasPrefix(m.ID, prefix) {
			longest = prefix
		}
	}
	return cmp.Or(m.Price.MaxOutput, m.Provider.DefaultCaps[longest])
}

// UnpricedError says that a model lacks a price, or one part of it.
type UnpricedError struct {
	Model string
	// Key is the missing part, or "" if the model has no price at all.
	Key string
}

func (e *UnpricedError) Error() string {
	if e.Key != "" {
		return fmt.Sprintf("model %s has no %s: set it under models.%q in pricing.yaml", e.Model, e.Key, e.Model)
	}
	return fmt.Sprintf("model %s has no price, so its cost cannot be bounded. Add it to pricing.yaml, per million tokens:\n"+
		"models:\n  %q: {input: PRICE, output: PRICE, context_window: TOKENS, max_output: TOKENS}", e.Model, e.Model)
}

// Model finds provider/model, or a bare name that one provider serves. Where
// several do, it takes the one whose own API is api, or else the one that speaks it.
func (c *Config) Model(name, api string) (*Model, error) {
	key := [2]string{name, api}
	if cached, ok := c.models.Load(key); ok {
		return cached.(*Model), nil
	}
	if len(name) > maxModelName {
		return nil, fmt.Errorf("a model's name has at most %d bytes", maxModelName)
	}
	model, err := c.find(name, api)
	if err == nil && c.modelsCount.Load() < maxCachedModels {
		c.modelsCount.Add(1)
		c.models.Store(key, model)
	}
	return model, err
}

func (c *Config) find(name, api string) (*Model, error) {
	prefix, id, qualified := strings.Cut(name, "/")
	if provider := c.Providers[prefix]; qualified && provider != nil {
		if model := c.priced(provider, id); model != nil {
			return model, nil
		}
		return nil, &UnpricedError{Model: name}
	}

	names := slices.Sorted(maps.Keys(c.Providers))
	var best []*Model
	bestRank, likely := -1, names[0]
	rank := func(p *Provider) int {
		switch {
		case p.API == api:
			return 2
		case p.Speaks(api):
			return 1
		}
		return 0
	}
	for _, providerName := range names {
		provider := c.Providers[providerName]
		if rank(provider) > rank(c.Providers[likely]) {
			likely = providerName
		}
		if model := c.priced(provider, name); model != nil && rank(provider) > bestRank {
			best, bestRank = []*Model{model}, rank(provider)
		} else if model != nil && rank(provider) == bestRank {
			best = append(best, model)
		}
	}
	switch {
	case len(best) > 1:
		return nil, fmt.Errorf("model %s is served by more than one provider: name it as %s or %s", name, best[0].Name, best[1].Name)
	case len(best) == 1:
		return best[0], nil
	case c.Simulated:
		return nil, fmt.Errorf("no provider serves model %s: this server has only the simulator, whose tiers are %s. Start it with a provider's key (%s) or a providers.yaml",
			name, strings.Join(c.Ladder.Order, ", "), strings.Join(c.KeyEnvs, ", "))
	}
	for _, provider := range slices.SortedFunc(maps.Values(c.keyless), func(a, b *Provider) int { return cmp.Or(rank(b)-rank(a), cmp.Compare(a.Name, b.Name)) }) {
		if provider.Name == prefix || !qualified && c.priced(provider, name) != nil {
			return nil, fmt.Errorf("model %s is served by %s, which has no key: start the server with %s", name, provider.Name, provider.APIKeyEnv)
		}
	}
	return nil, &UnpricedError{Model: likely + "/" + name}
}

// Priced is [Config.Model] for looking prices up. It also finds the models of a shipped provider
// that has no key, and for a provider's name alone it gives every model that has a price.
func (c *Config) Priced(name string) (models []*Model, err error) {
	all := &Config{Pricing: c.Pricing, Catalog: c.Catalog, Providers: maps.Clone(c.Providers)}
	maps.Copy(all.Providers, c.keyless)
	provider := all.Providers[name]
	if provider == nil {
		model, err := all.Model(name, "")
		return []*Model{model}, err
	}
	var ids []string
	if listed := c.Catalog.Provider(provider.Catalog); listed != nil {
		for _, model := range listed.Models {
			ids = append(ids, model.ID)
		}
	}
	for override := range c.Pricing.Models {
		if id, ok := strings.CutPrefix(override, name+"/"); ok {
			ids = append(ids, id)
		}
	}
	for _, id := range ids {
		if model := c.priced(provider, id); model != nil {
			models = append(models, model)
		}
	}
	return models, nil
}

// priced lays pricing.yaml over the table. It returns nil if neither has an input price.
func (c *Config) priced(provider *Provider, id string) *Model {
	name := provider.Name + "/" + id
	price := cmp.Or(c.Catalog.Find(provider.Catalog, id), new(pricing.Price))
	c.Pricing.Models[name].apply(price, nil) // Load has checked it
	if discount, ok := c.Pricing.Discounts[name]; ok {
		price.Discount = discount
	} else {
		price.Discount = c.Pricing.Discounts[provider.Name]
	}
	if rates, _ := price.At(time.Time{}, ""); !rates[pricing.Input].Set || id == "" {
		return nil
	}
	return &Model{Name: name, ID: id, Provider: provider, Price: price}
}
