package config

import (
	"fmt"
	"regexp"
	"strings"
	"time"
)

const day = 24 * time.Hour

var inDays = regexp.MustCompile(`^([\d.]+)d(ays?)?$`)

// ParseLength reads a length of time, from above zero to a century, which may be in days.
func ParseLength(text string) (time.Duration, error) {
	written, times := strings.ToLower(strings.ReplaceAll(text, " ", "")), time.Duration(1)
	if inDays.MatchString(written) {
		written, times = inDays.ReplaceAllString(written, "${1}h"), 24
	}
	length, err := time.ParseDuration(written)
	if err != nil || length <= 0 || length > 100*365*day/times {
		return 0, fmt.Errorf("%.40q is not a length of time: write it like 500ms, 30s, 10m, 24h or 7d", text)
	}
	return length * times, nil
}
