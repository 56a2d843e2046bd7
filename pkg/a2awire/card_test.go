package a2awire_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stipend-run/stipend/pkg/a2awire"
)

// Whatever empty or unknown fields a card is served with, its reduced forms stay; any real change shows in all of them.
func TestSignedFormsIgnoreOnlyWhatSaysNothing(t *testing.T) {
	forms := func(card map[string]any) [][]byte {
		served, _ := json.Marshal(card)
		return a2awire.SignedForms(served)
	}
	noise := map[string]any{"iconUrl": "", "defaultInputModes": []any{""}, "provider": map[string]any{"url": ""}, "url": "old", "skills": []any{}}
	for seed := range uint64(100) {
		rng := rand.New(rand.NewPCG(seed, 0))
		endpoint := map[string]any{"url": fmt.Sprint(rng.Int())}
		card := map[string]any{"name": fmt.Sprint(rng.Int()), "supportedInterfaces": []any{endpoint}}
		clean := forms(card)
		for _, name := range []string{"iconUrl", "defaultInputModes", "provider", "url", "skills"} {
			if rng.IntN(2) == 0 {
				card[name] = noise[name]
			}
		}
		noisy := forms(card)
		endpoint["url"] = "elsewhere"
		for i, changed := range forms(card) {
			if i > 0 && string(noisy[i]) != string(clean[i]) || string(changed) == string(noisy[i]) {
				t.Fatalf("seed %d, form %d: clean %s, noisy %s, changed %s", seed, i, clean[i], noisy[i], changed)
			}
		}
	}
}
