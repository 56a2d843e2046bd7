package config_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stipend-run/stipend/internal/testbed"
	"github.com/stipend-run/stipend/pkg/config"
	"github.com/stipend-run/stipend/pkg/principal"
)

var sample = testbed.Files{
	"budgets.yaml":   "default_budget: 0.50\nprincipals:\n  acme: {day: 5, month: 100}\n  acme/research/*: {day: 1} # each user\n  acme/research/ana@x.org: {week: 2}\n",
	"providers.yaml": "providers:\n  local:\n    api: openai-chat\n    base_url: http://127.0.0.1:9/v1\n",
	"pricing.yaml":   "models:\n  local/org/m-4.1: {input: 0.1, output: 0.123456789}\n  local/big: {input: 5, output: 50}\ndiscounts: {local/big: 10%}\n",
	"tiers.yaml":     "order: [pebble, boulder]\ntiers:\n  pebble: {model: local/org/m-4.1, max_tokens: 512}\n  boulder: {model: local/big, max_tokens: 1024}\n",
}

// load reads the sample with some text replaced, and with the variables that are named set.
func load(t *testing.T, files testbed.Files, change func(string) string, set ...string) (*config.Config, error) {
	t.Helper()
	dir, changed := t.TempDir(), testbed.Files{}
	for name, content := range files {
		changed[name] = change(content)
	}
	if err := changed.Write(dir); err != nil {
		t.Fatal(err)
	}
	return config.Load(dir, func(name string) string { return map[bool]string{true: "key"}[name == strings.Join(set, "")] })
}

func shown(cfg *config.Config, err error) string {
	var text strings.Builder
	if err == nil {
		err = cfg.Show(&text)
	}
	return fmt.Sprint(text.String(), err)
}

func TestFilesAsPeopleSaveThemReadLikeCleanOnes(t *testing.T) {
	want := shown(load(t, sample, strings.Clone))
	for _, part := range []string{"output: 0.123456789", "input: 4.5", "default_budget: 0.5\n", "refuse_at: 0.9"} {
		if !strings.Contains(want, part) {
			t.Fatalf("%q is not in:\n%s", part, want)
		}
	}
	for name, change := range map[string]func(string) string{
		"BOM and CRLF": func(s string) string { return "\uFEFF" + strings.ReplaceAll(s, "\n", "\r\n") },
		"blank lines":  func(s string) string { return "---\n\n" + strings.ReplaceAll(s, "\n", "  \n\n") },
		"as typed":     strings.NewReplacer("0.50", "$0.50", "openai-chat", "OpenAI-Chat", "  acme:", "  Acme:", "10%", "0.1", "1024", "1_024", "[pebble", "[Pebble").Replace,
	} {
		if got := strings.Replace(shown(load(t, sample, change)), "Acme:", "acme:", 1); got != want {
			t.Errorf("%s:\n%s", name, got)
		}
	}
}

func TestAFaultNamesItsFileAndKey(t *testing.T) {
	for _, c := range [][3]string{
		{"default_budget", "default_budgte", "budgets.yaml: default_budgte: unknown key: did you mean default_budget?"},
		{"0.50", "-1", "budgets.yaml: default_budget: "},
		{"0.50", "0,50", "budgets.yaml: default_budget: "},
		{"{day: 5, month: 100}", "{}", "principals.acme: tenant acme needs a cap"},
		{"{day: 1}", "{day: }", "principals.acme/research/*.day: "},
		{"{day: 1}", "{day: 1, time_zone: Paris}", "IANA"},
		{"default_budget: 0.50", "refuse_at: 90", "refuse_at: 90 is above 1"},
		{"default_budget: 0.50", "max_wait: 30", "max_wait: \"30\" is not a length of time"},
		{"default_budget: 0.50", "max_wait: 1s\nmax_wait: 2s", "already defined"},
		{"  acme:", "\tacme:", "line 3 is indented with a tab"},
		{"default_budget: ", "default_budget:\u00a0", "line 1 has a no-break space"},
		{"openai-chat", "openai", "providers.yaml: providers.local.api: "},
		{"http://127.0.0.1:9/v1", "localhost:9", "providers.local.base_url: "},
		{"input: 5", "inptu: 5", "pricing.yaml: models.local/big.inptu: unknown key"},
		{"[pebble, boulder]", "[boulder, pebble]", "tiers.yaml: order"},
		{"[pebble, boulder]", "[pebble, rock]", "rock"},
		{"model: local/big", "model: local/huge", "local/huge has no price"},
		{"max_tokens: 512", "max_tokens: 512, min_tokens: 600", "tiers.pebble.min_tokens"},
	} {
		if _, err := load(t, sample, strings.NewReplacer(c[0], c[1]).Replace); err == nil || !strings.Contains(err.Error(), c[2]) {
			t.Errorf("%s: got %v, want %s", c[1], err, c[2])
		}
	}
	if _, err := load(t, testbed.Files{"budget.yaml": "{}"}, strings.Clone); err == nil || !strings.Contains(err.Error(), "name it budgets.yaml") {
		t.Errorf("a misnamed file: got %v", err)
	}
}

func TestAnExactEntryReplacesAWildcard(t *testing.T) {
	cfg, err := load(t, sample, strings.Clone)
	if err != nil {
		t.Fatal(err)
	}
	for account, want := range map[principal.Path]string{
		"acme": "5  100", "other": "100  ", "acme/research": "  ", "acme/research/_": "1  ", "acme/research/ana@x.org": " 2 ",
	} {
		if caps := cfg.Rules.Caps(account).Proto(); caps.GetDay()+" "+caps.GetWeek()+" "+caps.GetMonth() != want {
			t.Errorf("%s has %v", account, caps)
		}
	}
}

func TestEachKnownProvidersKeyChoosesItsLadder(t *testing.T) {
	simulated, err := load(t, nil, nil)
	if err != nil || !simulated.Simulated || len(simulated.KeyEnvs) < 6 {
		t.Fatalf("with no key: %v", shown(simulated, err))
	}
	for _, env := range simulated.KeyEnvs {
		cfg, err := load(t, nil, nil, env)
		if err != nil || cfg.Simulated || len(cfg.Providers) != 1 {
			t.Fatalf("%s: %v", env, shown(cfg, err))
		}
		for _, tier := range cfg.Ladder.Tiers {
			if model := tier.Models[0]; model.Provider.APIKeyEnv != env || model.Describe(time.Now())["output"] == nil {
				t.Errorf("%s: tier %s has %s", env, tier.Name, model.Name)
			}
		}
	}
}
