package principal_test

import (
	"testing"

	"github.com/stipend-run/stipend/pkg/principal"
)

func TestParse(t *testing.T) {
	for text, want := range map[string]principal.Path{
		"Acme": "acme/_/_", "acme/Research": "acme/Research/_", "acme/r d/ana@example.com": "acme/r d/ana@example.com",
		"": "", "acme/": "", "a/b/c/d": "", "ac.me": "", "acme/*": "", "acme/a\nb": "", "acme/\xff": "",
	} {
		got, err := principal.Parse(text)
		if (err != nil) != (want == "") || err == nil && got.Full() != want {
			t.Errorf("Parse(%q) = %q, %v; want %q", text, got, err, want)
		}
	}
}

func TestCoversWholeLevelsOnly(t *testing.T) {
	for _, c := range []struct {
		scope, other principal.Path
		want         bool
	}{{"", "acme", true}, {"acme", "acme", true}, {"acme", "acme/x/y", true}, {"acme", "acme2/x", false}, {"acme/x", "acme", false}} {
		if got := c.scope.Covers(c.other); got != c.want {
			t.Errorf("%q covers %q = %v", c.scope, c.other, got)
		}
	}
}

func TestPatterns(t *testing.T) {
	ranked := []principal.Path{"*/*/*", "*/*/ana", "acme/*/*", "acme/*/ana", "acme/lab/*", "acme/lab/ana"}
	for i, pattern := range ranked {
		if !pattern.Matches("acme/lab/ana") || pattern.Matches("acme/lab") {
			t.Errorf("%q matches the wrong depth", pattern)
		}
		if i > 0 && pattern.Specificity() <= ranked[i-1].Specificity() {
			t.Errorf("%q does not outrank %q", pattern, ranked[i-1])
		}
	}
}
