package config_test

import (
	"testing"
	"time"

	"github.com/stipend-run/stipend/pkg/config"
)

func TestLengthsOfTime(t *testing.T) {
	const day, refused = 24 * time.Hour, 0
	for text, want := range map[string]time.Duration{
		"500ms": time.Second / 2, "1h 30M": 90 * time.Minute, "7d": 7 * day, "1 Day": day, "1.5 days": 36 * time.Hour,
		"30": refused, "0s": refused, "-1d": refused, "1h1d": refused, "d": refused, "200000d": refused,
	} {
		if got, err := config.ParseLength(text); got != want || (err != nil) != (want == refused) {
			t.Errorf("%q: got %v (%v), want %v", text, got, err, want)
		}
	}
}
