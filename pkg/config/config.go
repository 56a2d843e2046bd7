// Package config reads a folder of YAML files over the embedded defaults.
//
// [Load] returns a whole, checked configuration or every fault that it found,
// each with its file and key. A [Config] never changes once it is loaded.
package config

import (
	"sync"
	"sync/atomic"
	"time"
	_ "time/tzdata" // windows must not depend on the host's zone files

	"github.com/stipend-run/stipend/pkg/ledger"
	"github.com/stipend-run/stipend/pkg/money"
	"github.com/stipend-run/stipend/pkg/pricing"
)

// Config is the effective configuration.
type Config struct {
	Budgets   Budgets
	Runtime   Runtime
	Pricing   Pricing
	Providers map[string]*Provider
	Ladder    Ladder
	Tools     Tools
	Agents    Agents
	Alerts    Alerts
	Access    Access
	A2A       A2A
	Evals     Evals
	Memory    Memory
	Cache     Cache
	// Catalog is the dated price table.
	Catalog *pricing.Catalog
	// Rules are what the ledger needs of all this.
	Rules ledger.Rules
	// Simulated says that the ladder is the built-in simulator's.
	Simulated bool
	// KeyEnvs name the variables that hold a configured or shipped provider's key.
	KeyEnvs []string
	// Warnings are not faults, but an operator should see them.
	Warnings []string

	// keyless are the shipped providers that are left out for want of a key.
	keyless     map[string]*Provider
	models      sync.Map // of *Model, by the name that was asked for
	modelsCount atomic.Int32
}

// MaxLanes limits each family of lanes.
const MaxLanes = 256

// Live is the configuration in force. Take one [Config] from it for each piece of work.
type Live = atomic.Pointer[Config]

// Runtime is runtime.yaml.
type Runtime struct {
	Planner struct {
		Kind       string         `yaml:"kind"`
		MaxShare   money.Fraction `yaml:"max_share"`
		MaxRounds  int32          `yaml:"max_rounds"`
		MaxNodes   int            `yaml:"max_nodes"`
		MaxFanOut  int            `yaml:"max_fan_out"`
		MaxRepairs int            `yaml:"max_repairs"`
	} `yaml:"planner"`
	Retries struct {
		Attempts   int           `yaml:"attempts"`
		Backoff    time.Duration `yaml:"backoff"`
		MaxBackoff time.Duration `yaml:"max_backoff"`
	} `yaml:"retries"`
	MaxParallelNodes int           `yaml:"max_parallel_nodes"`
	MaxGraphNodes    int           `yaml:"max_graph_nodes"`
	Drain            time.Duration `yaml:"drain"`
	Lanes            struct {
		Ledger int `yaml:"ledger"`
		Run    int `yaml:"run"`
	} `yaml:"lanes"`
	Retention Age `yaml:"retention"`
	Overload  struct {
		MaxRequests int `yaml:"max_requests"`
		MaxRuns     int `yaml:"max_runs"`
	} `yaml:"overload"`
	CORS struct {
		Origins []string `yaml:"origins"`
	} `yaml:"cors"`
}

func (l *loader) runtime() {
	r, f := &l.Runtime, l.file("runtime")
	f.overlay(r)
	f.oneOf("planner.kind", &r.Planner.Kind, "llm", "deterministic")
	f.fraction("planner.max_share", r.Planner.MaxShare)
	f.between("planner.max_rounds", int(r.Planner.MaxRounds), 1, 1_000_000)
	f.between("planner.max_nodes", r.Planner.MaxNodes, 1, 100_000)
	f.between("planner.max_fan_out", r.Planner.MaxFanOut, 1, 100_000)
	f.between("planner.max_repairs", r.Planner.MaxRepairs, 0, 5)
	f.between("retries.attempts", r.Retries.Attempts, 1, 100)
	f.between("max_parallel_nodes", r.MaxParallelNodes, 1, 10_000)
	f.between("max_graph_nodes", r.MaxGraphNodes, 1, 100_000)
	f.between("lanes.ledger", r.Lanes.Ledger, 1, MaxLanes)
	f.between("lanes.run", r.Lanes.Run, 1, MaxLanes)
	f.between("overload.max_requests", r.Overload.MaxRequests, 1, 10_000_000)
	f.between("overload.max_runs", r.Overload.MaxRuns, 1, 10_000_000)
	f.origins("cors.origins", r.CORS.Origins)
}
