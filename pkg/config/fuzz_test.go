package config_test

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"testing"
	"time"

	shipped "github.com/stipend-run/stipend/config"
	"github.com/stipend-run/stipend/pkg/config"
)

// FuzzLoad checks that any file either loads, or gets faults that name it.
func FuzzLoad(f *testing.F) {
	for i, name := range config.Names {
		text, _ := shipped.Files.ReadFile(name + ".yaml")
		f.Add(uint8(i), text)
	}
	f.Add(uint8(0), []byte("\uFEFFprincipals: &a {acme: {day: $5, time_zone: Asia/Tokyo}, x: *a}\r\n"))
	f.Add(uint8(2), []byte("models: {a/b: {input: 1, output: 2, above: {1000: {input: 2}}}, c/d: }"))
	f.Add(uint8(4), []byte("order: [a]\ntiers: {a: {model: [simulator/x], max_tokens: 5}, b: }"))
	f.Add(uint8(5), []byte("http: {a: {url: 'https://example.com/{{q}}', schema: {properties: {q: {}}}}, b: }\nmcp: {c: }\nresources: {d: }"))
	f.Fuzz(func(t *testing.T, file uint8, text []byte) {
		dir := t.TempDir()
		if err := os.WriteFile(filepath.Join(dir, config.Names[int(file)%len(config.Names)]+".yaml"), text, 0o600); err != nil {
			t.Fatal(err)
		}
		cfg, err := config.Load(dir, func(string) string { return "" })
		if err == nil {
			err = cfg.Show(io.Discard)
		}
		if err != nil && !errors.As(err, new(config.Faults)) {
			t.Fatal(err)
		}
	})
}

func FuzzAge(f *testing.F) {
	for text, want := range map[string]time.Duration{
		"90d": 90 * 24 * time.Hour, "90 Days": 90 * 24 * time.Hour, "1.5d": 36 * time.Hour, "36h": 36 * time.Hour, "Forever": 0,
		"6m": -1, "90": -1, "0": -1, "0d": -1, "-1d": -1, "1h2d": -1, "1y": -1, "99999d": -1, "": -1,
	} {
		age := config.Age(-1)
		if _ = age.UnmarshalText([]byte(text)); time.Duration(age) != want {
			f.Errorf("%q reads as %v", text, time.Duration(age))
		}
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		var age, again config.Age
		if age.UnmarshalText(text) != nil {
			return
		}
		if written, _ := age.MarshalText(); again.UnmarshalText(written) != nil || again != age || age < 0 {
			t.Fatalf("%q is written as %q", text, written)
		}
	})
}
