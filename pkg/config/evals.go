package config

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/stipend-run/stipend/pkg/money"
)

// Evals is evals.yaml.
type Evals struct {
	Judge Judge `yaml:"judge"`
	Eval  struct {
		Budget     money.Amount   `yaml:"budget"`
		TaskBudget money.Amount   `yaml:"task_budget"`
		Attempts   int32          `yaml:"attempts"`
		Tolerance  money.Fraction `yaml:"tolerance"`
	} `yaml:"eval"`
	Cascades     map[string]*Cascade `yaml:"cascades"`
	RoleCascades map[string]string   `yaml:"role_cascades"`
}

// Judge is the rubric, its bar and the panel that applies them.
type Judge struct {
	Panel        []string       `yaml:"panel,flow"`
	Tie          string         `yaml:"tie"`
	Scale        int32          `yaml:"scale"`
	Bar          money.Fraction `yaml:"bar"`
	Floor        money.Fraction `yaml:"floor"`
	Criteria     []Criterion    `yaml:"criteria"`
	MaxRepairs   int32          `yaml:"max_repairs"`
	MaxTextBytes int            `yaml:"max_text_bytes"`
}

// Criterion is one question of the rubric.
type Criterion struct {
	Name   string `yaml:"name"`
	Weight int64  `yaml:"weight"`
	// NeedsExpected leaves the criterion out for a task with no expected answer.
	NeedsExpected bool   `yaml:"needs_expected,omitempty"`
	Asks          string `yaml:"asks"`
}

// Rung tells a tier's name from a model's, and returns one of the two.
func (c *Config) Rung(name string) (tier, model string) {
	if c.Ladder.Tiers[name] == nil && strings.Contains(name, "/") {
		return "", name
	}
	return name, ""
}

// RungModel returns the model that a tier asks first, or the one with this name.
func (c *Config) RungModel(name string) (*Model, error) {
	tier, model := c.Rung(name)
	if model != "" {
		return c.Model(model, "")
	} else if err := c.Ladder.Check(tier); err != nil {
		return nil, fmt.Errorf("%w; a model is named provider/model", err)
	}
	return c.Ladder.Tiers[tier].Models[0], nil
}

// checkRungs accepts tiers and priced models, and free tiers only for hops that explore.
func (c *Config) checkRungs(names []string, explores bool) error {
	for _, name := range names {
		if _, err := c.RungModel(name); err != nil {
			return err
		} else if tier := c.Ladder.Tiers[name]; tier != nil && tier.Free && !explores {
			return fmt.Errorf("tier %s is marked free, and serves only explore hops", name)
		}
	}
	return nil
}

// PaidTiers names the tiers that any hop may use, cheapest first.
func (c *Config) PaidTiers() []string {
	return slices.DeleteFunc(slices.Clone(c.Ladder.Order), func(name string) bool { return c.Ladder.Tiers[name].Free })
}

var criterionName = regexp.MustCompile(`^\w{1,64}$`)

// evals checks tiers, models and tools only if those loaded without a fault.
func (l *loader) evals(resolve bool) {
	e, f := &l.Evals, l.file("evals")
	f.overlay(e)
	judge := &e.Judge
	f.oneOf("judge.tie", &judge.Tie, "mean", "fail")
	f.between("judge.scale", int(judge.Scale), 1, 100)
	f.fraction("judge.bar", judge.Bar)
	f.fraction("judge.floor", judge.Floor)
	f.between("judge.max_repairs", int(judge.MaxRepairs), 0, 5)
	f.between("judge.max_text_bytes", judge.MaxTextBytes, 256, 4<<20)
	f.between("eval.attempts", int(e.Eval.Attempts), 1, MostRungs)
	f.fraction("eval.tolerance", e.Eval.Tolerance)
	f.criteria(judge.Criteria)
	if !resolve {
		return
	}
	if len(judge.Panel) == 0 {
		judge.Panel = []string{l.Ladder.Down(l.Ladder.DefaultTier, false)[0].Name}
	}
	if err := l.checkRungs(judge.Panel, false); err != nil {
		f.fault("judge.panel", "%v", err)
	} else if len(judge.Panel) > MostRungs {
		f.fault("judge.panel", "it has %d judges, and the limit is %d", len(judge.Panel), MostRungs)
	}
	f.cascades()
}

func (f *file) criteria(criteria []Criterion) {
	const most = 32
	if !slices.ContainsFunc(criteria, func(c Criterion) bool { return !c.NeedsExpected }) || len(criteria) > most {
		f.fault("judge.criteria", "give 1 to %d criteria, at least one of them without needs_expected", most)
	}
	for i := range criteria {
		c, key := &criteria[i], fmt.Sprint("judge.criteria.", i)
		f.between(key+".weight", int(c.Weight), 1, 1000)
		if !criterionName.MatchString(c.Name) || slices.ContainsFunc(criteria[:i], func(other Criterion) bool { return other.Name == c.Name }) {
			f.fault(key+".name", "%.80q is not a name of its own, made of letters, digits and _", c.Name)
		}
		if strings.TrimSpace(c.Asks) == "" {
			f.fault(key+".asks", "say what the judge is to ask of an answer")
		}
	}
}
