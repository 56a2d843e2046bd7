package config

import (
	"fmt"
	"strings"
	"time"
)

const (
	forever = "forever"
	day     = 24 * time.Hour
)

// Age is a length of time that may be written in days. Zero is for ever.
type Age time.Duration

// UnmarshalText implements [encoding.TextUnmarshaler].
func (a *Age) UnmarshalText(text []byte) error {
	written := strings.ToLower(strings.ReplaceAll(string(text), " ", ""))
	if written == forever {
		*a = 0
		return nil
	}
	times := time.Duration(1)
	if days, ok := strings.CutSuffix(strings.Replace(written, "days", "d", 1), "d"); ok {
		written, times = days+"h", 24
	}
	// Only one unit, and not minutes: "6m" may well mean months, and what it removes is gone.
	length, err := time.ParseDuration(written)
	if unit := strings.TrimLeft(written, "0123456789."); err != nil || unit != "h" && unit != "s" || length <= 0 || length > 100*365*day/times {
		return fmt.Errorf("%.40q is not an age: write days or hours, like 90d or 36h, or %s", text, forever)
	}
	*a = Age(length * times)
	return nil
}

// MarshalText implements [encoding.TextMarshaler].
func (a Age) MarshalText() ([]byte, error) {
	switch length := time.Duration(a); {
	case length == 0:
		return []byte(forever), nil
	case length%day == 0:
		return fmt.Appendf(nil, "%dd", length/day), nil
	case length%time.Hour == 0:
		return fmt.Appendf(nil, "%dh", length/time.Hour), nil
	default:
		return fmt.Appendf(nil, "%d.%09ds", length/time.Second, length%time.Second), nil
	}
}
