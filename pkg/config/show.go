package config

import (
	"fmt"
	"io"
	"maps"
	"regexp"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/stipend-run/stipend/pkg/money"
	"github.com/stipend-run/stipend/pkg/pricing"
)

// Show writes the effective configuration as YAML, one document a file. It holds no key and no header's value.
func (c *Config) Show(w io.Writer) error {
	providers := map[string]Provider{}
	for name, p := range c.Providers {
		shown := *p
		shown.Headers = maps.Clone(p.Headers)
		for header := range shown.Headers {
			shown.Headers[header] = "(hidden)"
		}
		providers[name] = shown
	}
	prices := map[string]map[string]any{}
	for name := range c.Pricing.Models {
		if model, err := c.Model(name, ""); err == nil {
			prices[name] = model.Describe(time.Now())
		}
	}
	for _, tier := range c.Ladder.Tiers {
		for _, model := range tier.Models {
			prices[model.Name] = model.Describe(time.Now())
		}
	}
	documents := map[string]any{
		"budgets": c.Budgets, "runtime": c.Runtime, "tiers": c.Ladder, "tools": c.Tools, "agents": c.Agents,
		"evals":     c.Evals,
		"alerts":    c.Alerts.shown(),
		"access":    c.Access,
		"a2a":       c.A2A,
		"memory":    c.Memory,
		"cache":     c.Cache,
		"providers": map[string]any{"providers": providers},
		"pricing":   map[string]any{"currency": c.Pricing.Currency, "models": prices},
	}
	for _, name := range Names {
		if _, err := fmt.Fprintf(w, "--- # %s.yaml\n", name); err != nil {
			return err
		}
		if err := WriteYAML(w, documents[name]); err != nil {
			return err
		}
	}
	return nil
}

var decimal = regexp.MustCompile(`^\d+(\.\d+)?$`)

// WriteYAML writes one value in the style of the configuration files.
func WriteYAML(w io.Writer, value any) error {
	var document yaml.Node
	if err := document.Encode(value); err != nil {
		return err
	}
	eachText(&document, func(scalar *yaml.Node) {
		if decimal.MatchString(scalar.Value) { // it is read back as text, so it needs no quotes
			scalar.Tag, scalar.Style = "", 0
		}
	})
	encoder := yaml.NewEncoder(w)
	encoder.SetIndent(2)
	if err := encoder.Encode(&document); err != nil {
		return err
	}
	return encoder.Close()
}

// Describe gives a model's price at a time, discount included, as an entry of pricing.yaml.
func (m *Model) Describe(now time.Time) map[string]any {
	rates, _ := m.Price.At(now, "")
	entry, above := map[string]any{}, map[int64]map[string]money.Amount{}
	for class, rate := range rates {
		if name := pricing.Class(class).String(); rate.Set {
			entry[name] = rate.Base
			for _, step := range rate.Steps {
				if above[step.Above] == nil {
					above[step.Above] = map[string]money.Amount{}
				}
				above[step.Above][name] = step.Price
			}
		}
	}
	if len(above) > 0 {
		entry["above"] = above
	}
	for key, tokens := range map[string]int64{"context_window": m.Price.ContextWindow, "max_output": m.Price.MaxOutput} {
		if tokens > 0 {
			entry[key] = tokens
		}
	}
	return entry
}
