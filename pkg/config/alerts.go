package config

import (
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/stipend-run/stipend/pkg/principal"
)

// The kinds of alert.
const (
	AlertThreshold = "threshold"
	AlertOverrun   = "overrun"
	AlertPause     = "pause"
	AlertApproval  = "approval"
)

// leastSecret is 24 bytes in base64, the shortest secret that Standard Webhooks allows.
const leastSecret = 32

// Alerts is alerts.yaml.
type Alerts struct {
	Webhooks map[string]Webhook `yaml:"webhooks"`
	Retry    `yaml:",inline"`
}

// Retry says how a webhook is tried.
type Retry struct {
	Timeout     time.Duration `yaml:"timeout"`
	Backoff     time.Duration `yaml:"backoff"`
	MaxBackoff  time.Duration `yaml:"max_backoff"`
	GiveUpAfter time.Duration `yaml:"give_up_after"`
}

// Webhook is an entry under webhooks.
type Webhook struct {
	URL       string   `yaml:"url"`
	SecretEnv string   `yaml:"secret_env"`
	Events    []string `yaml:"events,omitempty,flow"`
	Tenants   []string `yaml:"tenants,omitempty,flow"`

	Signer *standardwebhooks.Webhook `yaml:"-"`
}

// Wants reports whether the webhook gets a tenant's alerts of a kind.
func (w Webhook) Wants(kind, tenant string) bool {
	return (len(w.Events) == 0 || slices.Contains(w.Events, kind)) && (len(w.Tenants) == 0 || slices.Contains(w.Tenants, tenant))
}

func (l *loader) alerts() {
	a, f := &l.Alerts, l.file("alerts")
	f.overlay(a)
	for _, name := range slices.Sorted(maps.Keys(a.Webhooks)) {
		key, w := "webhooks."+name, a.Webhooks[name]
		if target, err := url.Parse(w.URL); err != nil || target.Host == "" || target.Scheme != "http" && target.Scheme != "https" {
			f.fault(key+".url", "write a URL like https://host/path")
		}
		for i := range w.Events {
			f.oneOf(key+".events", &w.Events[i], AlertThreshold, AlertOverrun, AlertPause, AlertApproval)
		}
		for i, tenant := range w.Tenants {
			path, err := principal.Parse(tenant)
			if w.Tenants[i] = string(path); err != nil || path.Depth() != 1 {
				f.fault(key+".tenants", "%.60q is not a tenant's name", tenant)
			}
		}
		w.Signer = f.signer(key+".secret_env", w.SecretEnv)
		a.Webhooks[name] = w
	}
}

func (f *file) signer(key, env string) *standardwebhooks.Webhook {
	const example = "whsec_$(openssl rand -base64 32)"
	if !envName.MatchString(env) || strings.HasPrefix(env, "whsec_") {
		f.fault(key, "write the name of an environment variable here, not the secret")
		return nil
	}
	secret := strings.TrimSpace(f.getenv(env))
	signer, err := standardwebhooks.NewWebhook(secret)
	if secret == "" {
		f.fault(key, "%s is not set: export %s=%s", env, env, example)
	} else if err != nil || len(strings.TrimPrefix(secret, "whsec_")) < leastSecret {
		f.fault(key, "%s does not hold 24 bytes or more in base64: export %s=%s", env, env, example)
	}
	return signer
}

// shown cuts each URL after its host, since the rest is often a credential.
func (a Alerts) shown() Alerts {
	a.Webhooks = maps.Clone(a.Webhooks)
	for name, w := range a.Webhooks {
		if target, err := url.Parse(w.URL); err == nil {
			w.URL = target.Scheme + "://" + target.Host + "/(hidden)"
		}
		a.Webhooks[name] = w
	}
	return a
}

// SecretEnvs name the variables that an agent's program must not see: providers' keys, webhooks' secrets, and what mints tokens.
func (c *Config) SecretEnvs() []string {
	names := slices.Concat(c.KeyEnvs, c.Access.mintingEnvs())
	for _, w := range c.Alerts.Webhooks {
		names = append(names, w.SecretEnv)
	}
	return names
}
