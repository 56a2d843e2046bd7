package config

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"

	defaults "github.com/stipend-run/stipend/config"
	"github.com/stipend-run/stipend/pkg/money"
	"github.com/stipend-run/stipend/pkg/pricing"
)

// Names are the YAML files of a configuration folder, without their extension.
var Names = []string{"budgets", "runtime", "pricing", "providers", "tiers", "tools", "agents", "evals", "alerts", "access", "a2a", "memory", "cache"}

// Fault is one thing wrong with a file.
type Fault struct{ File, Key, Problem string }

// Faults is the error that [Load] returns.
type Faults []Fault

func (faults Faults) Error() string {
	lines := make([]string, len(faults))
	for i, f := range faults {
		lines[i] = strings.Join(slices.DeleteFunc([]string{f.File, f.Key, f.Problem}, func(s string) bool { return s == "" }), ": ")
	}
	return strings.Join(lines, "\n")
}

type loader struct {
	*Config
	dir    string
	getenv func(string) string
	paths  map[string]string // of the given files, by name
	faults Faults

	profiles     profiles
	ownProviders bool
}

// Load reads a folder, or only the defaults if dir is "". Getenv decides which providers have a key.
func Load(dir string, getenv func(string) string) (*Config, error) { return LoadWith(dir, getenv, nil) }

// LoadWith is [Load] with a price table in place of the folder's, unless that is nil.
func LoadWith(dir string, getenv func(string) string, catalog *pricing.Catalog) (*Config, error) {
	l := &loader{Config: &Config{Catalog: catalog, keyless: map[string]*Provider{}}, dir: dir, getenv: getenv, paths: map[string]string{}}
	l.list()
	l.budgets()
	l.runtime()
	l.alerts()
	l.access()
	l.a2a()
	before := len(l.faults)
	l.pricing()
	l.providers()
	// Faults in those two would only come back as faults in the ladder.
	l.ladder(len(l.faults) == before)
	l.tools()
	l.agents(len(l.faults) == before)
	l.evals(len(l.faults) == before)
	l.memory(len(l.faults) == before)
	l.cache(len(l.faults) == before)
	if len(l.faults) > 0 {
		return nil, l.faults
	}
	return l.Config, nil
}

// list finds the given files. One that is nearly named right would be ignored, caps and all, so it is a fault.
func (l *loader) list() {
	if l.dir == "" {
		return
	}
	entries, err := os.ReadDir(l.dir)
	if err != nil {
		l.faults = append(l.faults, Fault{File: l.dir, Problem: "cannot read this as a configuration folder: " + errors.Unwrap(err).Error()})
	}
	for _, entry := range entries {
		name, extension, _ := strings.Cut(strings.ToLower(entry.Name()), ".")
		path := filepath.Join(l.dir, entry.Name())
		isYAML := extension == "yaml" || extension == "yml"
		if !isYAML && !slices.Contains([]string{"yaml.txt", "yml.txt", "json", "toml"}, extension) || name+"."+extension == CatalogFile {
			continue
		}
		switch near := nearest(name, Names); {
		case near == "":
		case near != name || !isYAML:
			l.faults = append(l.faults, Fault{File: path, Problem: "this file is not read: name it " + near + ".yaml, or move it away"})
		case l.paths[name] != "":
			l.faults = append(l.faults, Fault{File: path, Problem: "this and " + l.paths[name] + " are the same file: keep one"})
		default:
			l.paths[name] = path
		}
	}
}

// nearest returns the choice that a word is, or is a slip for, or "".
func nearest(word string, choices []string) string {
	best, limit := "", min(2, len(word)/3)
	for _, choice := range choices {
		if distance := levenshtein.ComputeDistance(word, choice); distance <= limit {
			best, limit = choice, distance-1
		}
	}
	return best
}

// file is one file's content, and the place for its faults.
type file struct {
	*loader
	name, path string
	// given is nil if the user has no such file, or it could not be read.
	given map[string]any
}

func (l *loader) file(name string) *file {
	f := &file{loader: l, name: name, path: l.paths[name]}
	if f.path == "" {
		f.path = name + ".yaml (default)"
		return f
	}
	data, err := os.ReadFile(f.path)
	if err == nil {
		f.given, err = ParseYAML(data)
	}
	if err != nil {
		f.fault("", "%v", err)
	}
	return f
}

// overlay decodes the embedded file of this name, and then the given one over it.
func (f *file) overlay(into any) {
	f.decode("", embedded(f.name+".yaml"), into)
	f.decode("", f.given, into)
}

func embedded(path string) map[string]any {
	data, err := fs.ReadFile(defaults.Files, path)
	var values map[string]any
	if err == nil {
		values, err = ParseYAML(data)
	}
	if err != nil {
		panic(fmt.Errorf("embedded %s: %w", path, err))
	}
	return values
}

func (f *file) fault(key, format string, args ...any) {
	if key == "" || !slices.ContainsFunc(f.faults, func(other Fault) bool { return other.File == f.path && other.Key == key }) {
		f.faults = append(f.faults, Fault{f.path, key, fmt.Sprintf(format, args...)})
	}
}

func (f *file) between(key string, value, least, most int) {
	if value < least || value > most {
		f.fault(key, "%d is not between %d and %d", value, least, most)
	}
}

func (f *file) fraction(key string, value money.Fraction) {
	if value > money.Whole {
		f.fault(key, "%v is above 1: write a share like 0.2 or 20%%", value)
	}
}

// oneOf checks a word, and lower-cases it.
func (f *file) oneOf(key string, value *string, choices ...string) {
	if *value = strings.ToLower(*value); !slices.Contains(choices, *value) {
		f.fault(key, "%q is not one of %s", *value, strings.Join(choices, ", "))
	}
}
