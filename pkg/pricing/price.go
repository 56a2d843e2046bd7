package pricing

import (
	"time"

	"github.com/stipend-run/stipend/pkg/money"
)

// Price is everything known about what one model costs.
type Price struct {
	// Entry is the catalogue's id for the model, which its dated names share.
	Entry string
	// Version is the catalogue's date, or the file that overrides it.
	Version string
	// ContextWindow and MaxOutput are in tokens, and zero when unknown.
	ContextWindow, MaxOutput int64
	// Lists are whole price lists. The last that is in force applies, or else the first.
	Lists []Dated
	// Override lies over whichever list applies.
	Override *Rates
	// ServiceTiers lie over both, by the tier's name. The first in force applies.
	ServiceTiers map[string][]Dated
	// Discount comes off every price.
	Discount money.Fraction
}

// Dated rates are in force from a date, or else between two times of the UTC day.
type Dated struct {
	From                 time.Time
	DailyStart, DailyEnd time.Duration
	Rates                Rates
}

func (d *Dated) inForce(t time.Time) bool {
	if d.DailyStart == d.DailyEnd {
		return !t.Before(d.From)
	}
	clock := t.Sub(t.Truncate(24 * time.Hour))
	if d.DailyEnd < d.DailyStart {
		return clock >= d.DailyStart || clock < d.DailyEnd
	}
	return clock >= d.DailyStart && clock < d.DailyEnd
}

// At returns the rates at a time. The standard service tier is "".
func (p *Price) At(t time.Time, serviceTier string) (Rates, error) {
	var rates Rates
	for i := len(p.Lists) - 1; i >= 0; i-- {
		if i == 0 || p.Lists[i].inForce(t) {
			rates = p.Lists[i].Rates
			break
		}
	}
	if p.Override != nil {
		rates.Overlay(p.Override)
	}
	if serviceTier != "" {
		variant := p.serviceTier(t, serviceTier)
		if variant == nil {
			return rates, &UnpricedError{Key: "service_tiers." + serviceTier}
		}
		rates.Overlay(variant)
	}
	rates.Scale(money.Whole - p.Discount)
	return rates, nil
}

func (p *Price) serviceTier(t time.Time, name string) *Rates {
	for i, variant := range p.ServiceTiers[name] {
		if variant.inForce(t) {
			return &p.ServiceTiers[name][i].Rates
		}
	}
	return nil
}
