package period_test

import (
	"testing"
	"time"

	"github.com/stipend-run/stipend/services/cmd/stipend/internal/period"
)

func FuzzParse(f *testing.F) {
	for _, seed := range []string{"today", "Last Week", "2027-01", "2027-02-30", "2027", "7d", "36h", "2027-01-04T05:00:00Z"} {
		f.Add(seed)
	}
	now := time.Date(2027, 1, 4, 5, 0, 0, 0, time.FixedZone("east", 9*3600))
	f.Fuzz(func(t *testing.T, text string) {
		start, end, err := period.Parse(text, now)
		if moment, momentErr := period.Moment(text, now); err == nil && (!start.Before(end) || momentErr != nil || !moment.Equal(start)) {
			t.Fatalf("%q is from %v to %v, and as a moment %v (%v)", text, start, end, moment, momentErr)
		}
	})
}
