package config

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	defaults "github.com/stipend-run/stipend/config"
	"github.com/stipend-run/stipend/pkg/money"
	"github.com/stipend-run/stipend/pkg/pricing"
)

// CatalogFile, in a configuration folder, replaces the built-in price table.
const CatalogFile = "prices.json"

// Pricing is pricing.yaml.
type Pricing struct {
	Currency  string                    `yaml:"currency"`
	Models    map[string]ModelPrice     `yaml:"models"`
	Discounts map[string]money.Fraction `yaml:"discounts,omitempty"`
}

// ModelPrice is an entry under models. Its other keys are rates.
type ModelPrice struct {
	ContextWindow int64 `yaml:"context_window,omitempty"`
	MaxOutput     int64 `yaml:"max_output,omitempty"`
	// Above reprices a whole request whose input has more tokens than the key.
	Above        map[string]map[string]money.Amount `yaml:"above,omitempty"`
	ServiceTiers map[string]map[string]money.Amount `yaml:"service_tiers,omitempty"`
	Rates        map[string]money.Amount            `yaml:",remain"`
}

var (
	currencyCode = regexp.MustCompile(`^[A-Z]{3}$`)

	builtInCatalog = sync.OnceValues(func() (*pricing.Catalog, error) {
		data, err := fs.ReadFile(defaults.Files, CatalogFile)
		if err != nil {
			return nil, err
		}
		return pricing.ParseCatalog(data)
	})
)

func (l *loader) pricing() {
	p, f := &l.Pricing, l.file("pricing")
	f.overlay(p)
	if p.Currency = strings.ToUpper(p.Currency); !currencyCode.MatchString(p.Currency) {
		f.fault("currency", "%q is not a code of three letters, such as USD", p.Currency)
	}
	for _, name := range slices.Sorted(maps.Keys(p.Models)) {
		if !strings.Contains(name, "/") {
			f.fault("models."+name, "name the model as provider/model")
		}
		p.Models[name].apply(new(pricing.Price), func(key string, err error) { f.fault("models."+name+"."+key, "%v", err) })
	}
	for name, discount := range p.Discounts {
		f.fraction("discounts."+name, discount)
	}

	path := filepath.Join(l.dir, CatalogFile)
	data, err := os.ReadFile(path)
	switch {
	case p.Currency != "USD":
		l.Catalog, err = &pricing.Catalog{}, nil
	case l.Catalog != nil:
		err = nil
	case l.dir == "" || errors.Is(err, fs.ErrNotExist):
		l.Catalog, err = builtInCatalog()
	case err == nil:
		l.Catalog, err = pricing.ParseCatalog(data)
	}
	if err != nil {
		l.faults = append(l.faults, Fault{File: path, Problem: err.Error()})
	}
}

// apply lays the entry over a price from the table.
func (m ModelPrice) apply(price *pricing.Price, fault func(key string, err error)) {
	rates := func(prefix string, amounts map[string]money.Amount) (rates pricing.Rates) {
		for _, name := range slices.Sorted(maps.Keys(amounts)) {
			if class, err := pricing.ParseClass(strings.ToLower(name)); err != nil {
				fault(prefix+name, err)
			} else {
				rates[class] = pricing.Rate{Set: true, Base: amounts[name]}
			}
		}
		return rates
	}
	override := rates("", m.Rates)
	for size, amounts := range m.Above {
		above, err := strconv.ParseUint(strings.ReplaceAll(size, "_", ""), 10, 31)
		if err != nil {
			fault("above."+size, errors.New("not a number of input tokens"))
		}
		for class, step := range rates("above."+size+".", amounts) {
			if rate := &override[class]; step.Set && !rate.Set {
				fault("above."+size, errors.New("give the ordinary "+pricing.Class(class).String()+" rate too"))
			} else if step.Set {
				rate.Steps = append(rate.Steps, pricing.Step{Above: int64(above), Price: step.Base})
				slices.SortFunc(rate.Steps, func(a, b pricing.Step) int { return int(a.Above - b.Above) })
			}
		}
	}
	for tier, amounts := range m.ServiceTiers {
		if price.ServiceTiers == nil {
			price.ServiceTiers = map[string][]pricing.Dated{}
		}
		price.ServiceTiers[tier] = []pricing.Dated{{Rates: rates("service_tiers."+tier+".", amounts)}}
	}
	if len(m.Rates) > 0 {
		price.Override, price.Version = &override, "pricing.yaml"
	}
	if m.ContextWindow > 0 {
		price.ContextWindow = m.ContextWindow
	}
	price.MaxOutput = m.MaxOutput
}
