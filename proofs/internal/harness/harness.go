// Package harness runs proofs and benchmarks against the built binary, through its public interfaces.
package harness

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"
)

// Arguments are the same for every proof.
type Arguments struct {
	Binary    string `json:"-"`
	Out       string `json:"-"`
	Peers     string `json:"-"`
	Task      string `json:"task"`
	Budget    string `json:"budget"`
	Principal string `json:"principal"`
	// Config is a configuration folder with real providers, or "" for the simulator.
	Config string `json:"config"`
	Seed   uint64 `json:"seed"`
}

// Proof is one program of checks.
type Proof struct {
	Name string
	// Group is the make target that runs it.
	Group string
	About string
	// Install fetches the outside programs that the proof needs. With it, Run has only a loopback
	// network and an empty environment: a scratch HOME, and a PATH that finds those programs.
	Install []Install
	// Shares, if set, names another proof with the same Install, whose folder this one uses.
	Shares string
	Run    func(context.Context, *Report) error
}

// Check is one thing that must hold.
type Check struct {
	Name   string `json:"name"`
	OK     bool   `json:"ok"`
	Detail string `json:"detail"`
}

// Report is what a proof found.
type Report struct {
	Proof     string         `json:"proof"`
	OK        bool           `json:"ok"`
	Mode      string         `json:"mode"`
	Arguments Arguments      `json:"arguments"`
	Checks    []Check        `json:"checks"`
	Facts     map[string]any `json:"facts"`

	shares   string
	cleanups []func()
}

// Check records whether something holds, with the figures that show it.
func (r *Report) Check(name string, ok bool, format string, args ...any) {
	check := Check{name, ok, fmt.Sprintf(format, args...)}
	r.Checks, r.OK = append(r.Checks, check), r.OK && ok
	fmt.Printf("  %s %s: %s\n", map[bool]string{true: "ok  ", false: "FAIL"}[ok], name, check.Detail)
}

// Fact records a finding, which can be neither right nor wrong.
func (r *Report) Fact(name string, value any) {
	r.Facts[name] = value
	text, _ := json.Marshal(value)
	fmt.Printf("       %s: %s\n", name, text)
}

// Cleanup has fn run when the proof is over, before those registered earlier.
func (r *Report) Cleanup(fn func()) { r.cleanups = append(r.cleanups, fn) }

// TempDir returns a folder that lasts until the proof is over.
func (r *Report) TempDir() (string, error) {
	dir, err := os.MkdirTemp("", "stipend-"+r.Proof+"-")
	r.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir, err
}

// Keep copies some files of a folder to the reports' folder, to show why a proof failed.
func (r *Report) Keep(dir, pattern string) {
	paths, _ := filepath.Glob(filepath.Join(dir, pattern))
	for _, path := range paths {
		if data, err := os.ReadFile(path); err == nil && os.MkdirAll(r.Arguments.Out, 0o750) == nil {
			_ = os.WriteFile(filepath.Join(r.Arguments.Out, r.Proof+"-"+filepath.Base(path)), data, 0o600)
		}
	}
}

func newReport(name string, args Arguments) *Report {
	report := &Report{Proof: name, OK: true, Mode: "simulated", Arguments: args, Checks: []Check{}, Facts: map[string]any{}}
	if args.Config != "" {
		report.Mode = "live"
	}
	return report
}

// Run runs the proof with that name, or every proof of that group. It writes a report on each and on the group, and says whether all passed.
func Run(ctx context.Context, proofs []Proof, name string, args Arguments) (bool, error) {
	group, found := newReport(name, args), false
	for _, proof := range proofs {
		if proof.Name != name && proof.Group != name {
			continue
		}
		outermost := os.Getenv(isolatedMark) == ""
		if outermost {
			fmt.Printf("%s: %s\n", proof.Name, proof.About)
		}
		report, began := newReport(proof.Name, args), time.Now()
		if err := report.run(ctx, proof); err != nil {
			report.Check("it ran to its end", false, "%v", err)
		}
		for _, cleanup := range slices.Backward(report.cleanups) {
			cleanup()
		}
		if outermost {
			fmt.Printf("  (%v)\n", time.Since(began).Round(100*time.Millisecond))
		}
		if err := report.write(); err != nil || proof.Name == name {
			return report.OK, err
		}
		for _, check := range report.Checks {
			check.Name = proof.Name + ": " + check.Name
			group.Checks = append(group.Checks, check)
		}
		group.OK, group.Facts[proof.Name], found = group.OK && report.OK, report.Facts, true
	}
	if !found {
		return false, fmt.Errorf("%q is neither a proof nor a group", name)
	}
	return group.OK, group.write()
}

func (r *Report) write() error {
	data, err := json.MarshalIndent(r, "", "  ")
	if err == nil {
		err = os.MkdirAll(r.Arguments.Out, 0o750)
	}
	if err != nil {
		return err
	}
	return os.WriteFile(r.path(), append(data, '\n'), 0o600)
}

func (r *Report) path() string { return filepath.Join(r.Arguments.Out, r.Proof+".json") }
