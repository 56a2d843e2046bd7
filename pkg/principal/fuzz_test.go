package principal_test

import (
	"strings"
	"testing"

	"github.com/stipend-run/stipend/pkg/principal"
)

func FuzzParse(f *testing.F) {
	for _, seed := range []string{"acme", "ACME/research/ana@example.com", " a / b ", "a/b/c/d", "a//c", "*/x", "a/\x00", "K/é"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		path, err := principal.Parse(text)
		if err != nil {
			return
		}
		// The tenant goes into NATS subjects as it is.
		again, err := principal.Parse(string(path))
		if err != nil || again != path || path.Tenant() == "" || strings.Trim(path.Tenant(), "abcdefghijklmnopqrstuvwxyz0123456789_-") != "" ||
			strings.Contains(string(path), "*") || path.Full().Depth() != principal.Levels || !path.Covers(path.Full()) {
			t.Fatalf("%q reads as %q, and that as %q (%v)", text, path, again, err)
		}
	})
}
