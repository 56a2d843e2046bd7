package config_test

import (
	"strings"
	"testing"

	"github.com/stipend-run/stipend/internal/testbed"
	"github.com/stipend-run/stipend/pkg/config"
)

func TestAlertsAreCheckedAndShownWithoutCredentials(t *testing.T) {
	env := map[string]string{"GOOD": testbed.WebhookSecret + "\n", "SHORT": "whsec_c2hvcnQ="}
	for entry, want := range map[string]string{
		"url: https://user:hush@host/hush, secret_env: GOOD":    "url: https://host/(hidden)",
		"url: host/hush, secret_env: GOOD":                      "webhooks.a.url: write a URL",
		"url: http://host":                                      "webhooks.a.secret_env: write the name",
		"url: http://host, secret_env: whsec_hush":              "not the secret",
		"url: http://host, secret_env: UNSET":                   "UNSET is not set",
		"url: http://host, secret_env: SHORT":                   "24 bytes or more",
		"url: http://host, secret_env: GOOD, events: [paused]":  `"paused" is not one of`,
		"url: http://host, secret_env: GOOD, tenants: [acme/a]": "not a tenant's name",
	} {
		dir := t.TempDir()
		if err := (testbed.Files{"alerts.yaml": "webhooks:\n  a: {" + entry + "}\n"}).Write(dir); err != nil {
			t.Fatal(err)
		}
		var got strings.Builder
		cfg, err := config.Load(dir, func(name string) string { return env[name] })
		if err == nil {
			err = cfg.Show(&got)
		}
		if err != nil {
			got.WriteString(err.Error())
		}
		if !strings.Contains(got.String(), want) || strings.Contains(got.String(), "hush") {
			t.Errorf("%s: got %s, want %s", entry, &got, want)
		}
	}
}
