package config

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/stipend-run/stipend/pkg/ledger"
	"github.com/stipend-run/stipend/pkg/money"
	"github.com/stipend-run/stipend/pkg/policy"
	"github.com/stipend-run/stipend/pkg/principal"
)

// Budgets is budgets.yaml.
type Budgets struct {
	DefaultBudget   money.Amount     `yaml:"default_budget"`
	ReserveFraction money.Fraction   `yaml:"reserve_fraction"`
	DowngradeAt     money.Fraction   `yaml:"downgrade_at"`
	RefuseAt        money.Fraction   `yaml:"refuse_at"`
	ExploreFraction money.Fraction   `yaml:"explore_fraction"`
	MaxCallsPerRun  int32            `yaml:"max_calls_per_run"`
	MaxCallsPerNode int32            `yaml:"max_calls_per_node"`
	MaxWait         time.Duration    `yaml:"max_wait"`
	JobKeyWindow    time.Duration    `yaml:"job_key_window"`
	JobIdle         time.Duration    `yaml:"job_idle"`
	MinOutputTokens int64            `yaml:"min_output_tokens"`
	AlertThresholds []money.Fraction `yaml:"alert_thresholds,flow"`
	Principals      map[string]Caps  `yaml:"principals"`
}

// Caps is an entry under principals.
type Caps struct {
	Day               *money.Amount `yaml:"day,omitempty"`
	Week              *money.Amount `yaml:"week,omitempty"`
	Month             *money.Amount `yaml:"month,omitempty"`
	Lifetime          *money.Amount `yaml:"lifetime,omitempty"`
	TimeZone          string        `yaml:"time_zone,omitempty"`
	RequestsPerMinute int32         `yaml:"requests_per_minute,omitempty"`
}

// CheckCaps says why an account cannot have these caps, if it cannot.
func CheckCaps(account principal.Path, caps ledger.Caps) error {
	if _, err := time.LoadLocation(caps.Zone); err != nil || caps.Zone == "Local" {
		return fmt.Errorf("time_zone %.60q is not an IANA name such as Europe/Paris", caps.Zone)
	}
	if caps.RequestsPerMinute < 0 {
		return fmt.Errorf("requests_per_minute is %d, below zero", caps.RequestsPerMinute)
	}
	if account.Depth() == 1 && caps.Limits == ledger.NoCaps.Limits {
		return fmt.Errorf("tenant %s needs a cap: give it a day, week, month or lifetime", account)
	}
	return nil
}

func (l *loader) budgets() {
	b, f := &l.Budgets, l.file("budgets")
	f.overlay(b)
	f.fraction("reserve_fraction", b.ReserveFraction)
	f.fraction("downgrade_at", b.DowngradeAt)
	f.fraction("refuse_at", b.RefuseAt)
	f.fraction("explore_fraction", b.ExploreFraction)
	for _, threshold := range b.AlertThresholds {
		f.fraction("alert_thresholds", threshold)
	}
	f.between("max_calls_per_run", int(b.MaxCallsPerRun), 1, 2_000_000_000)
	f.between("max_calls_per_node", int(b.MaxCallsPerNode), 1, 2_000_000_000)
	f.between("min_output_tokens", int(b.MinOutputTokens), 1, 1_000_000)
	l.Rules = ledger.Rules{
		Rules:      policy.Rules{DowngradeAt: b.DowngradeAt, RefuseAt: b.RefuseAt, ExploreFraction: b.ExploreFraction},
		Caps:       f.principals(b.Principals),
		Zone:       zone,
		Thresholds: b.AlertThresholds,
	}
}

// principals checks the entries, and returns the look-up: an exact entry, or else the most specific wildcard.
func (f *file) principals(entries map[string]Caps) func(principal.Path) ledger.Caps {
	byPattern := map[principal.Path]ledger.Caps{}
	var wildcards []principal.Path
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		entry := entries[name]
		caps := ledger.Caps{Limits: ledger.NoCaps.Limits, Zone: entry.TimeZone, RequestsPerMinute: entry.RequestsPerMinute}
		for i, limit := range [...]*money.Amount{entry.Day, entry.Week, entry.Month, entry.Lifetime} {
			if limit != nil {
				caps.Limits[i] = *limit
			}
		}
		pattern, err := principal.ParsePattern(name)
		if _, twice := byPattern[pattern]; err == nil && twice {
			err = fmt.Errorf("%s has two entries, since a tenant's name is lower-cased", pattern)
		} else if err == nil {
			err = CheckCaps(pattern, caps)
		}
		if err != nil {
			f.fault("principals."+name, "%v", err)
			continue
		}
		if byPattern[pattern] = caps; strings.Contains(name, principal.Wildcard) {
			wildcards = append(wildcards, pattern)
		}
	}
	slices.SortFunc(wildcards, func(a, b principal.Path) int { return cmp.Compare(b.Specificity(), a.Specificity()) })
	return func(account principal.Path) ledger.Caps {
		if caps, ok := byPattern[account]; ok {
			return caps
		}
		for _, pattern := range wildcards {
			if pattern.Matches(account) {
				return byPattern[pattern]
			}
		}
		return ledger.NoCaps
	}
}

func zone(name string) *time.Location {
	location, err := time.LoadLocation(name)
	if err != nil { // a name that the zone database has since dropped
		return time.UTC
	}
	return location
}
