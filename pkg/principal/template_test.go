package principal_test

import (
	"math/rand/v2"
	"testing"

	"github.com/stipend-run/stipend/pkg/principal"
)

func TestNoValueLeavesItsLevelOrTakesAnothersName(t *testing.T) {
	template, err := principal.ParseTemplate("Acme/{https://example.com/team}/u-{sub}")
	if err != nil {
		t.Fatal(err)
	}
	pieces := []string{"/", "*", "_", "%", "2F", "5F", "a", "A", "..", "\n", "\x00", "é", "{sub}", "\u202e"}
	rng, made := rand.New(rand.NewPCG(1, 2)), map[principal.Path][2]string{}
	text := func() (s string) {
		for range 1 + rng.IntN(3) {
			s += pieces[rng.IntN(len(pieces))]
		}
		return s
	}
	for range 20_000 {
		values := [2]string{text(), text()}
		path, err := template.Fill(func(name string) (string, error) {
			return map[string]string{"https://example.com/team": values[0], "sub": values[1]}[name], nil
		})
		if err != nil || path.Tenant() != "acme" || path.Depth() != 3 || principal.Path("acme/_").Covers(path) {
			t.Fatalf("%q gave %q, %v", values, path, err)
		}
		if other, ok := made[path]; ok && other != values {
			t.Fatalf("%q and %q both gave %q", values, other, path)
		}
		made[path] = values
	}
}
