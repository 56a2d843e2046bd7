package config

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

const forever = "forever"

// Age is a length of time that may be written in days. Zero is for ever.
type Age time.Duration

// UnmarshalText implements [encoding.TextUnmarshaler].
func (a *Age) UnmarshalText(text []byte) error {
	written := strings.ToLower(strings.ReplaceAll(string(text), " ", ""))
	if written == forever {
		*a = 0
		return nil
	}
	// Only one unit, and not minutes: "6m" may well mean months, and what it removes is gone.
	length, err := ParseLength(written)
	if err != nil || !slices.Contains([]string{"days", "day", "d", "h", "s"}, strings.TrimLeft(written, "0123456789.")) {
		return fmt.Errorf("%.40q is not an age: write days or hours, like 90d or 36h, or %s", text, forever)
	}
	*a = Age(length)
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
