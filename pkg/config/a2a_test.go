package config_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stipend-run/stipend/pkg/config"
)

func TestAFaultyPeerIsNamed(t *testing.T) {
	for entry, want := range map[string]string{
		"url: https://a.invalid":                                 "peers.far.price",
		"url: https://a.invalid, price: 0":                       "peers.far.price",
		"url: a.invalid, price: 1":                               "peers.far.url",
		"url: https://a.invalid, price: 1, jwks: none.jwks":      "none.jwks",
		"url: https://a.invalid, price: 1, jwks: tools.yaml":     `not like {"keys"`,
		"url: https://a.invalid, price: 1, safe_to_repeat: true": "never started again",
	} {
		dir := t.TempDir()
		if err := os.WriteFile(filepath.Join(dir, "tools.yaml"), []byte("peers: {far: {description: Far., "+entry+"}}"), 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := config.Load(dir, func(string) string { return "" }); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", entry, err, want)
		}
	}
}
