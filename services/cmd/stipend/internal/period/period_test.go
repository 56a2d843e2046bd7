package period_test

import (
	"testing"
	"time"

	"github.com/stipend-run/stipend/services/cmd/stipend/internal/period"
)

var now = time.Date(2027, 1, 3, 0, 30, 0, 0, time.FixedZone("", 3600)) // a Sunday

func TestParse(t *testing.T) {
	for text, want := range map[string]string{
		"Today": "2027-01-03 2027-01-04", "yesterday": "2027-01-02 2027-01-03", "week": "2026-12-28 2027-01-04", "last-week": "2026-12-21 2026-12-28",
		"month": "2027-01-01 2027-02-01", "last-month": "2026-12-01 2027-01-01", "2026": "2026-01-01 2027-01-01", "2026-02": "2026-02-01 2026-03-01",
		"2026-02-28": "2026-02-28 2026-03-01", "2026-02-30": "", "01/02/2026": "",
	} {
		start, end, err := period.Parse(text, now)
		if got := start.Format(time.DateOnly) + " " + end.Format(time.DateOnly); (err != nil) != (want == "") || err == nil && got != want {
			t.Errorf("%s: got %s, %v; want %s", text, got, err, want)
		}
	}
}

func TestMoment(t *testing.T) {
	for text, want := range map[string]string{
		"2027-01-01": "2026-12-31 23:00:00", "2027-01-01 13:00": "2027-01-01 12:00:00", "2027-01-01T13:00:05Z": "2027-01-01 13:00:05",
		"90m": "2027-01-02 22:00:00", "7d": "2026-12-26 23:30:00", "-1h": "", "soon": "",
	} {
		at, err := period.Moment(text, now)
		if got := at.UTC().Format(time.DateTime); (err != nil) != (want == "") || err == nil && got != want {
			t.Errorf("%s: got %s, %v; want %s", text, got, err, want)
		}
	}
}
