// Package period reads dates, periods and ages as people type them.
package period

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/stipend-run/stipend/pkg/calendar"
)

// Parse returns the start and the end of a day, week, month or year, in now's zone. Weeks start on Monday.
func Parse(text string, now time.Time) (start, end time.Time, err error) {
	year, month, day := now.Date()
	monday := calendar.Monday(now)
	span := func(year int, month time.Month, day, months, days int) (time.Time, time.Time, error) {
		return calendar.Midnight(year, month, day, now.Location()), calendar.Midnight(year, month+time.Month(months), day+days, now.Location()), nil
	}
	word := strings.ToLower(strings.TrimSpace(text))
	switch word {
	case "today", "day":
		return span(year, month, day, 0, 1)
	case "yesterday":
		return span(year, month, day-1, 0, 1)
	case "week":
		return span(year, month, monday, 0, 7)
	case "last-week":
		return span(year, month, monday-7, 0, 7)
	case "month":
		return span(year, month, 1, 1, 0)
	case "last-month":
		return span(year, month-1, 1, 1, 0)
	}
	for layout, length := range map[string][2]int{"2006": {12, 0}, "2006-01": {1, 0}, time.DateOnly: {0, 1}} {
		if at, err := time.Parse(layout, word); err == nil {
			return span(at.Year(), at.Month(), at.Day(), length[0], length[1])
		}
	}
	return start, end, fmt.Errorf("%.40q is not a period: write today, yesterday, week, last-week, month, last-month, 2027, 2027-01 or 2027-01-04", text)
}

// Moment returns a period's start, a time of day, or the time that is some age before now.
func Moment(text string, now time.Time) (time.Time, error) {
	if start, _, err := Parse(text, now); err == nil {
		return start, nil
	}
	word := strings.ToLower(strings.TrimSpace(text))
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04Z07:00", "2006-01-02T15:04:05", "2006-01-02T15:04"} {
		if at, err := time.ParseInLocation(layout, strings.ToUpper(strings.Replace(word, " ", "t", 1)), now.Location()); err == nil {
			return at, nil
		}
	}
	if digits, ok := strings.CutSuffix(word, "d"); ok {
		if days, err := strconv.ParseUint(digits, 10, 16); err == nil {
			return now.AddDate(0, 0, -int(days)), nil
		}
	}
	if age, err := time.ParseDuration(word); err == nil && age > 0 {
		return now.Add(-age), nil
	}
	return now, fmt.Errorf("%.40q is not a time: write it like 2027-01-04, 2027-01-04T13:00, yesterday, 24h or 7d", text)
}
