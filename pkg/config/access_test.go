package config_test

import (
	"strings"
	"testing"

	"github.com/stipend-run/stipend/internal/testbed"
	"github.com/stipend-run/stipend/pkg/config"
)

func TestAnIssuerIsNotTrustedLoosely(t *testing.T) {
	const good = "\ufeffoidc:\r\n\r\n  - name: ci\r\n    issuer: https://id.example\r\n    audience: stipend\r\n    require: {owner: 065}\r\n    principal: Acme/{repo}\r\n    rights: Run\r\n"
	for _, c := range [][3]string{
		{"", "", "- 065"},
		{"name: ci", "name:", "oidc.0.name: give each"},
		{"https:", "http:", "oidc.0.issuer: write"},
		{"audience: stipend", "audience:", "oidc.0.audience: write"},
		{"{owner: 065}", "", "oidc.0.require: name a claim"},
		{"{owner: 065}", "{aud: stipend}", "oidc.0.require: name a claim"},
		{"{owner: 065}", "{owner: }", "oidc.0.require.owner: write a value"},
		{"require:", "requires:", "did you mean require?"},
		{"Acme/{repo}", `"{org}/ci"`, "write the tenant out"},
		{"Acme/{repo}", "acme/{a}-{b}", "one {claim} at most"},
		{"Acme/{repo}", "acme/*", "oidc.0.principal"},
		{"Acme/{repo}", "", "a level is empty"},
		{"Run", "[]", "name a right"},
		{"Run", "root", `"root" is not one of`},
	} {
		dir := t.TempDir()
		if err := (testbed.Files{"access.yaml": strings.Replace(good, c[0], c[1], 1)}).Write(dir); err != nil {
			t.Fatal(err)
		}
		var got strings.Builder
		cfg, err := config.Load(dir, func(string) string { return "" })
		if err == nil {
			err = cfg.Show(&got)
		}
		if err != nil {
			got.WriteString(err.Error())
		}
		if !strings.Contains(got.String(), c[2]) {
			t.Errorf("%q for %q: got %v, want %s", c[1], c[0], err, c[2])
		}
	}
}
