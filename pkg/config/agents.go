package config

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/stipend-run/stipend/pkg/money"
	"github.com/stipend-run/stipend/pkg/principal"
	"github.com/stipend-run/stipend/pkg/schema"
)

// MostTurns is the highest max_turns.
const MostTurns = 10_000

// Agents is agents.yaml.
type Agents struct {
	MaxTurns         int32             `yaml:"max_turns"`
	MaxParallelCalls int32             `yaml:"max_parallel_calls"`
	MaxRepeats       int               `yaml:"max_repeats"`
	MaxRepairs       int               `yaml:"max_repairs"`
	MaxNesting       int               `yaml:"max_nesting"`
	ApprovalTimeout  time.Duration     `yaml:"approval_timeout"`
	PauseTimeout     time.Duration     `yaml:"pause_timeout"`
	Named            map[string]*Agent `yaml:"agents"`
}

// Agent is a named agent.
type Agent struct {
	// Description is what planners and other agents are told. An agent without one is not offered to a planner.
	Description  string `yaml:"description,omitempty"`
	Instructions string `yaml:"instructions,omitempty"`
	Tier         string `yaml:"tier,omitempty"`
	// Tools name tools and MCP servers. Delegates name agents, each of whose tasks is a sub-run.
	Tools     []string       `yaml:"tools,flow"`
	Delegates []string       `yaml:"delegates,omitempty,flow"`
	Schema    map[string]any `yaml:"schema,omitempty"`
	MaxTurns  int32          `yaml:"max_turns,omitempty"`
	// MaxTokens lowers the tier's output cap.
	MaxTokens int32 `yaml:"max_tokens,omitempty"`
	// With a budget or a duration, each of the agent's tasks is a sub-run under those.
	Budget      *money.Amount `yaml:"budget,omitempty"`
	MaxDuration time.Duration `yaml:"max_duration,omitempty"`
}

// Bounded reports whether the agent has a ceiling or a limit that needs a run of its own.
func (a *Agent) Bounded() bool { return a.Budget != nil || a.MaxDuration > 0 }

// CheckAgent says why a name is not that of an agent whose tools a principal may use, if it is not.
func (c *Config) CheckAgent(name string, payer principal.Path) error {
	agent := c.Agents.Named[name]
	if agent == nil {
		return unknown("an agent of agents.yaml", name, slices.Sorted(maps.Keys(c.Agents.Named)))
	}
	for _, tool := range agent.Tools {
		if err := c.Tools.Check(tool, payer); err != nil {
			return err
		}
	}
	return nil
}

func unknown(what, name string, choices []string) error {
	return fmt.Errorf("%.80q is not %s; the choices are %s", name, what, cmp.Or(strings.Join(choices, ", "), "none"))
}

// agents checks their tiers and tools only if those loaded without a fault.
func (l *loader) agents(resolve bool) {
	a, f := &l.Agents, l.file("agents")
	f.overlay(a)
	f.between("max_turns", int(a.MaxTurns), 1, MostTurns)
	f.between("max_parallel_calls", int(a.MaxParallelCalls), 1, 1024)
	f.between("max_repeats", a.MaxRepeats, 1, MostTurns)
	f.between("max_repairs", a.MaxRepairs, 0, 5)
	f.between("max_nesting", a.MaxNesting, 1, 32)
	for _, name := range slices.Sorted(maps.Keys(a.Named)) {
		agent, key := a.Named[name], "agents."+name
		f.checkName(key, name)
		f.between(key+".max_turns", int(agent.MaxTurns), 0, MostTurns)
		if _, err := schema.New(agent.Schema); agent.Schema != nil && err != nil {
			f.fault(key+".schema", "%v", err)
		}
		for _, delegate := range agent.Delegates {
			if a.Named[delegate] == nil {
				f.fault(key+".delegates", "%v", l.CheckAgent(delegate, ""))
			}
		}
		if !resolve {
			continue
		}
		if err := l.CheckAgent(name, ""); err != nil {
			f.fault(key+".tools", "%v", err)
		}
		if err := l.Ladder.Check(agent.Tier); agent.Tier != "" && err != nil {
			f.fault(key+".tier", "%v", err)
		}
	}
}
