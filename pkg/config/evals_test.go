package config_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stipend-run/stipend/pkg/config"
)

func TestEvalsFaults(t *testing.T) {
	for text, want := range map[string]string{
		"judge: {bar: 75}":                                        "judge.bar: 75 is above 1",
		"judge: {panel: [standart]}":                              `judge.panel: "standart" is not a tier`,
		"judge: {criteria: []}":                                   "judge.criteria: give 1 to 32",
		"judge: {criteria: [{name: a b, weight: 1, asks: x}]}":    "judge.criteria.0.name",
		"judge: {criteria: [{name: a, asks: x}]}":                 "judge.criteria.0.weight",
		"cascades: {a: {ladder: [economy, frontier], field: x}}":  "cascades.a: agreement needs a ladder of at least three",
		"cascades: {a: {tool: fetch_url, pass: (}}":               "cascades.a: pass: ",
		"cascades: {a: {check: schema, schema: {type: nothing}}}": "cascades.a.schema",
		"cascades: {economy: }":                                   "a tier has this name",
		"cascades: {a: }\nrole_cascades: {answer: a}":             "role_cascades.answer: unknown key",
		"role_cascades: {llm: a}":                                 `"a" is not a cascade`,
	} {
		dir := t.TempDir()
		if err := os.WriteFile(filepath.Join(dir, "evals.yaml"), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := config.Load(dir, func(string) string { return "" }); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}
