// Package calendar says where days and weeks start, so that caps and reports agree on it.
package calendar

import "time"

// Midnight is the first moment of a date in a zone. Like [time.Date], it takes a month or day that is out of range.
func Midnight(year int, month time.Month, day int, zone *time.Location) time.Time {
	t := time.Date(year, month, day, 0, 0, 0, 0, zone)
	if t.Hour() > 12 { // the clocks skipped this midnight
		_, t = t.ZoneBounds()
	}
	return t
}

// Monday is the day of t's month on which its week starts. It is below 1 if that is in the month before.
func Monday(t time.Time) int { return t.Day() - (int(t.Weekday())+6)%7 }
