package config

import (
	"cmp"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/stipend-run/stipend/pkg/money"
)

// The APIs that a provider may speak. A provider of either OpenAI API also serves embeddings.
const (
	Chat       = "openai-chat"
	Responses  = "openai-responses"
	Anthropic  = "anthropic"
	Gemini     = "gemini"
	Embeddings = "openai-embeddings"
)

// Simulator is the provider that stands in when no other has a key.
const Simulator = "simulated"

// Provider is an entry of providers.yaml, with its profile filled in. See docs/providers.md for each key.
type Provider struct {
	Name      string `yaml:"-"`
	API       string `yaml:"api"`
	BaseURL   string `yaml:"base_url"`
	APIKeyEnv string `yaml:"api_key_env,omitempty"`
	Profile   string `yaml:"profile,omitempty"`
	// Catalog is the provider's id in the price table.
	Catalog string `yaml:"catalog,omitempty"`
	// Also lists other APIs that it speaks, each with what to append to the base URL.
	Also    map[string]string `yaml:"also,omitempty,flow"`
	Headers map[string]string `yaml:"headers,omitempty"`
	Timeout time.Duration     `yaml:"timeout"`
	Stream  bool              `yaml:"stream"`

	IncludeUsage        bool   `yaml:"include_usage"`
	CapField            string `yaml:"cap_field"`
	ReasoningOutsideCap bool   `yaml:"reasoning_outside_cap,omitempty"`
	// DefaultCaps go to a request with no cap for a model with no max_output, by the longest prefix of its name.
	DefaultCaps map[string]int64 `yaml:"default_caps,flow"`
	Overhead    int64            `yaml:"overhead"`
	ImageTokens int64            `yaml:"image_tokens"`
	Count       string           `yaml:"count"`
	// HostedTools state the most uses of tools for which a request sets no limit.
	HostedTools map[string]int64 `yaml:"hosted_tools,omitempty,flow"`
	// HostedModels are parts of the names of models that use hosted tools unasked.
	HostedModels []string `yaml:"hosted_models,omitempty,flow"`
	// CacheMarkers are the starts of the names of models that cache a prompt only if it is marked.
	CacheMarkers []string `yaml:"cache_markers,omitempty,flow"`

	BilledStatuses []int                     `yaml:"billed_statuses,flow"`
	ServiceTier    string                    `yaml:"service_tier,omitempty"`
	Regions        map[string]money.Fraction `yaml:"regions,omitempty,flow"`
	ReportsCost    bool                      `yaml:"reports_cost,omitempty"`
	LimitPrice     bool                      `yaml:"limit_price,omitempty"`
	// Unsupported fields are dropped from a request that names a tier and lands here.
	Unsupported []string `yaml:"unsupported,omitempty,flow"`
}

// Speaks reports whether the provider serves an API.
func (p *Provider) Speaks(api string) bool {
	_, also := p.Also[api]
	return p.API == api || also || api == Embeddings && p.API != Anthropic
}

// Surcharge is the factor on prices in a region. For "", it is the dearest, since an account's settings then choose.
func (p *Provider) Surcharge(region string) money.Fraction {
	factor := money.Whole
	for name, regional := range p.Regions {
		if region == "" || strings.EqualFold(region, name) {
			factor = max(factor, regional)
		}
	}
	return factor
}

type profiles struct {
	Ladders  []string                  `yaml:"ladders"`
	Hosts    map[string]string         `yaml:"hosts"`
	Default  map[string]any            `yaml:"default"`
	APIs     map[string]map[string]any `yaml:"apis"`
	Profiles map[string]map[string]any `yaml:"profiles"`
}

type providersFile struct {
	Providers map[string]map[string]any `yaml:"providers"`
}

var (
	providerName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.-]*$`)
	envName      = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_]{0,63}$`)
)

func (l *loader) providers() {
	f := l.file("providers")
	var shipped, given providersFile
	f.decode("", embedded("profiles.yaml"), &l.profiles)
	f.decode("", embedded("providers.yaml"), &shipped)
	f.decode("", f.given, &given)

	// A file that lists no provider leaves the shipped ones.
	l.Providers, l.ownProviders = map[string]*Provider{}, len(given.Providers) > 0
	for name, values := range shipped.Providers {
		provider := f.provider(name, values)
		if l.KeyEnvs = append(l.KeyEnvs, provider.APIKeyEnv); !l.ownProviders {
			l.Providers[name] = provider
		}
	}
	for _, name := range slices.Sorted(maps.Keys(given.Providers)) {
		l.Providers[name] = f.provider(name, given.Providers[name])
		if env := l.Providers[name].APIKeyEnv; env != "" {
			l.KeyEnvs = append(l.KeyEnvs, env)
		}
		if !providerName.MatchString(name) || name == Simulator {
			f.fault("providers."+name, `a provider's name has letters, digits, "_", "-" and ".", and is not %q`, Simulator)
		}
	}
	slices.Sort(l.KeyEnvs)
	l.KeyEnvs = slices.Compact(l.KeyEnvs)
	l.Providers[Simulator] = f.provider(Simulator, map[string]any{"api": Chat, "base_url": "http://simulator.invalid/v1"})
}

func (f *file) provider(name string, values map[string]any) *Provider {
	key := "providers." + name
	var own Provider
	f.decode(key, values, &own)
	f.oneOf(key+".api", &own.API, Chat, Responses, Anthropic, Gemini)
	base, err := url.Parse(own.BaseURL)
	if err != nil || base.Host == "" || base.Scheme != "http" && base.Scheme != "https" || base.User != nil || base.RawQuery != "" {
		f.fault(key+".base_url", "write a URL like https://host/v1, with no credentials or query")
		return &own
	}
	if own.APIKeyEnv != "" && !envName.MatchString(own.APIKeyEnv) {
		f.fault(key+".api_key_env", "write the name of an environment variable here, not the key")
	}
	if own.Profile != "" {
		f.oneOf(key+".profile", &own.Profile, slices.Sorted(maps.Keys(f.profiles.Profiles))...)
	}

	p, profile := &Provider{Name: name}, cmp.Or(own.Profile, f.profiles.Hosts[base.Hostname()], name)
	for _, layer := range []map[string]any{f.profiles.Default, f.profiles.APIs[own.API], f.profiles.Profiles[profile], values} {
		f.decode(key, layer, p)
	}
	p.API, p.BaseURL, p.Catalog = own.API, strings.TrimRight(p.BaseURL, "/"), cmp.Or(p.Catalog, profile)
	f.oneOf(key+".cap_field", &p.CapField, "max_tokens", "max_completion_tokens")
	f.oneOf(key+".count", &p.Count, "none", "endpoint", "o200k_base")
	for api := range p.Also {
		f.oneOf(key+".also", &api, Chat, Responses, Anthropic)
	}
	return p
}
