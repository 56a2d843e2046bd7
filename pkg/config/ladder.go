package config

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/stipend-run/stipend/pkg/pricing"
)

// PlannerRole is the planner's key in role_tiers.
const PlannerRole = "planner"

// Roles are the keys of role_tiers: the planner, and the skills that call a model.
var Roles = []string{PlannerRole, "llm", "agent", "researcher", "distiller", "summariser", "formatter", "validator", "answer"}

// Ladder is tiers.yaml.
type Ladder struct {
	// Order names the tiers, cheapest first.
	Order       []string          `yaml:"order,flow"`
	DefaultTier string            `yaml:"default_tier"`
	Tiers       map[string]*Tier  `yaml:"tiers"`
	RoleTiers   map[string]string `yaml:"role_tiers,omitempty"`
}

// Tier is one rung of the ladder.
type Tier struct {
	Name  string `yaml:"-"`
	Model string `yaml:"model"`
	// Fallbacks take over, in order, when a provider is down.
	Fallbacks []string `yaml:"fallbacks,omitempty,flow"`
	MaxTokens int64    `yaml:"max_tokens"`
	// MinTokens is how far the cap may be lowered to fit. Default: not at all.
	MinTokens int64 `yaml:"min_tokens"`
	// Free capacity serves only explore hops.
	Free bool `yaml:"free,omitempty"`
	// Params are added to the requests of a run's own calls.
	Params map[string]any `yaml:"params,omitempty,flow"`
	// Models are Model and Fallbacks.
	Models []*Model `yaml:"-"`
}

// For returns the tier that a role asks for.
func (l *Ladder) For(role string) string { return cmp.Or(l.RoleTiers[role], l.DefaultTier) }

// First returns the cheapest tier that is marked free, or that is not; or nil.
func (l *Ladder) First(free bool) *Tier {
	for _, name := range l.Order {
		if tier := l.Tiers[name]; tier != nil && tier.Free == free {
			return tier
		}
	}
	return nil
}

// Down lists the tiers that a call may use, from the one that it asks for down.
// A call that may not use free capacity, and finds nothing else there, gets the cheapest other tier.
func (l *Ladder) Down(from string, free bool) []*Tier {
	var tiers []*Tier
	for i := slices.Index(l.Order, from); i >= 0; i-- {
		if tier := l.Tiers[l.Order[i]]; free || !tier.Free {
			tiers = append(tiers, tier)
		}
	}
	if tiers == nil {
		return []*Tier{l.First(false)}
	}
	return tiers
}

// Within is [Ladder.Down] for a run that may use only some tiers. A call that asks for less than all of them gets the cheapest.
func (l *Ladder) Within(only []string, from string, free bool) []*Tier {
	if len(only) == 0 {
		return l.Down(from, free)
	}
	barred := func(t *Tier) bool { return !slices.Contains(only, t.Name) }
	if tiers := slices.DeleteFunc(l.Down(from, free), barred); len(tiers) > 0 {
		return tiers
	}
	all := slices.DeleteFunc(l.Down(l.Order[len(l.Order)-1], free), barred)
	return all[max(0, len(all)-1):]
}

// Check says what is wrong with a tier's name, if anything.
func (l *Ladder) Check(tier string) error {
	if l.Tiers[tier] == nil {
		return fmt.Errorf("%.80q is not a tier; the tiers are %s", tier, strings.Join(l.Order, ", "))
	}
	return nil
}

// respell has each mention of a tier take the letter case of its definition, where only one tier could be meant.
func (l *Ladder) respell() {
	spelt := func(name string) string {
		meant := slices.DeleteFunc(slices.Collect(maps.Keys(l.Tiers)), func(tier string) bool { return !strings.EqualFold(tier, name) })
		if len(meant) == 1 {
			return meant[0]
		}
		return name
	}
	l.DefaultTier = spelt(l.DefaultTier)
	for i, name := range l.Order {
		l.Order[i] = spelt(name)
	}
	for role, name := range l.RoleTiers {
		l.RoleTiers[role] = spelt(name)
	}
}

func (l *loader) ladder(resolve bool) {
	f, ladder := l.file("tiers"), &l.Ladder
	before := len(l.faults)
	if f.given == nil && l.paths["tiers"] != "" {
		return
	}
	f.decode("", f.given, ladder)
	if len(ladder.Tiers) == 0 && len(ladder.Order) == 0 && !f.shippedLadder() {
		return
	}
	ladder.respell()
	f.checkNames()
	if !resolve || len(l.faults) > before {
		return
	}
	used := map[string]bool{}
	for _, name := range ladder.Order {
		f.resolve(ladder.Tiers[name], used)
	}
	if len(l.faults) == before {
		f.checkOrder()
	}
	if l.Simulated = used[Simulator]; l.Simulated && len(used) > 1 {
		f.fault("tiers", "simulated models cannot share a ladder with real ones")
	}
	for _, name := range slices.Sorted(maps.Keys(l.Providers)) {
		env := l.Providers[name].APIKeyEnv
		switch keyless := env != "" && l.getenv(env) == ""; {
		case keyless && !used[name] && !l.ownProviders:
			l.keyless[name] = l.Providers[name]
			fallthrough
		case (name == Simulator) != l.Simulated:
			delete(l.Providers, name)
		case keyless:
			l.Warnings = append(l.Warnings, fmt.Sprintf("%s is not set, so calls to provider %s go without a key", env, name))
		}
	}
	l.models.Clear()
}

// shippedLadder takes the ladder of the first shipped provider that has a key, under the given default and roles.
func (f *file) shippedLadder() bool {
	name := Simulator
	if f.ownProviders {
		name = ""
	}
	for _, keyless := range []bool{f.ownProviders, false} { // one with a key wins
		for _, candidate := range slices.Backward(f.profiles.Ladders) {
			if p := f.Providers[candidate]; p != nil && (keyless || f.getenv(p.APIKeyEnv) != "") {
				name = candidate
			}
		}
	}
	if name == "" {
		f.fault("tiers", "no ladder is shipped for these providers: write a tiers.yaml with order and tiers")
		return false
	}
	given := f.Ladder
	f.Ladder = Ladder{}
	f.decode("", embedded("ladders/"+name+".yaml"), &f.Ladder)
	f.Ladder.DefaultTier = cmp.Or(given.DefaultTier, f.Ladder.DefaultTier)
	if given.RoleTiers != nil {
		f.Ladder.RoleTiers = given.RoleTiers
	}
	return true
}

func (f *file) checkNames() {
	ladder := &f.Ladder
	for i, name := range ladder.Order {
		if ladder.Tiers[name] == nil {
			f.fault("order", "%q has no entry under tiers", name)
		} else if slices.Index(ladder.Order, name) < i {
			f.fault("order", "%q is listed twice", name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(ladder.Tiers)) {
		tier := ladder.Tiers[name]
		tier.Name, tier.MinTokens = name, cmp.Or(tier.MinTokens, tier.MaxTokens)
		if !slices.Contains(ladder.Order, name) {
			f.fault("order", "tier %q is not listed: name every tier, cheapest first", name)
		}
		f.between("tiers."+name+".max_tokens", int(tier.MaxTokens), 1, 10_000_000)
		if tier.MinTokens > tier.MaxTokens {
			f.fault("tiers."+name+".min_tokens", "%d is above max_tokens, %d", tier.MinTokens, tier.MaxTokens)
		}
	}
	paid := ladder.First(false)
	if paid == nil {
		f.fault("order", "the ladder needs a tier that is not marked free, for mutate and verify hops")
		return
	}
	ladder.DefaultTier = cmp.Or(ladder.DefaultTier, paid.Name)
	if err := ladder.Check(ladder.DefaultTier); err != nil {
		f.fault("default_tier", "%v", err)
	}
	for _, role := range slices.Sorted(maps.Keys(ladder.RoleTiers)) {
		if !slices.Contains(Roles, role) {
			f.fault("role_tiers."+role, "unknown key; the roles are %s", strings.Join(Roles, ", "))
		} else if err := ladder.Check(ladder.RoleTiers[role]); err != nil {
			f.fault("role_tiers."+role, "%v", err)
		}
	}
}

func (f *file) resolve(tier *Tier, used map[string]bool) {
	key := "tiers." + tier.Name + ".model"
	for _, name := range append([]string{tier.Model}, tier.Fallbacks...) {
		model, err := f.tierModel(name)
		switch {
		case err != nil:
			f.fault(key, "%v", err)
		case model.Price.MaxOutput > 0 && tier.MaxTokens > model.Price.MaxOutput:
			f.fault("tiers."+tier.Name+".max_tokens", "%d is above the max_output of %s, %d", tier.MaxTokens, name, model.Price.MaxOutput)
		default:
			tier.Models, used[model.Provider.Name] = append(tier.Models, model), true
		}
		key = "tiers." + tier.Name + ".fallbacks"
	}
}

func (f *file) tierModel(name string) (*Model, error) {
	provider, _, qualified := strings.Cut(name, "/")
	if !qualified {
		return nil, errors.New("name the model as provider/model")
	}
	if f.Providers[provider] == nil {
		return nil, fmt.Errorf("model %s: provider %q is not in providers.yaml", name, provider)
	}
	model, err := f.find(name, "")
	if err == nil && !listRates(model)[pricing.Output].Set {
		err = &UnpricedError{Model: name, Key: "output"}
	}
	return model, err
}

func listRates(model *Model) pricing.Rates {
	rates, _ := model.Price.At(time.Now(), "")
	return rates
}

// checkOrder refuses a ladder on which a downgrade would cost more.
func (f *file) checkOrder() {
	order := f.Ladder.Order
	for i := 1; i < len(order); i++ {
		low, high := listRates(f.Ladder.Tiers[order[i-1]].Models[0]), listRates(f.Ladder.Tiers[order[i]].Models[0])
		input, output := high[pricing.Input].Base-low[pricing.Input].Base, high[pricing.Output].Base-low[pricing.Output].Base
		if input <= 0 && output <= 0 && input+output < 0 {
			f.fault("order", "%s is cheaper than %s: list the tiers cheapest first", order[i], order[i-1])
		}
	}
}
