package ledger_test

import (
	"errors"
	"testing"
	"time"
	_ "time/tzdata"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/ledger"
	"github.com/stipend-run/stipend/pkg/principal"
)

func TestWindowsFollowTheAccountsClock(t *testing.T) {
	for _, c := range []struct{ zone, now, day, week, month string }{
		{"UTC", "2027-01-31T23:59:59Z", "2027-02-01T00:00:00Z", "2027-02-01T00:00:00Z", "2027-02-01T00:00:00Z"},
		{"Asia/Kolkata", "2027-12-31T19:00:00Z", "2028-01-01T18:30:00Z", "2028-01-02T18:30:00Z", "2028-01-31T18:30:00Z"},
		{"Europe/Paris", "2027-03-28T00:30:00Z", "2027-03-28T22:00:00Z", "2027-03-28T22:00:00Z", "2027-03-31T22:00:00Z"},     // a day of 23 hours
		{"America/Santiago", "2024-09-07T12:00:00Z", "2024-09-08T04:00:00Z", "2024-09-09T03:00:00Z", "2024-10-01T03:00:00Z"}, // a day with no midnight
	} {
		location, err := time.LoadLocation(c.zone)
		now, timeErr := time.Parse(time.RFC3339, c.now)
		if err != nil || timeErr != nil {
			t.Fatal(err, timeErr)
		}
		rules := &ledger.Rules{Caps: func(principal.Path) ledger.Caps { return ledger.NoCaps }, Zone: func(string) *time.Location { return location }}
		windows := ledger.New().Windows(now, rules, "acme")
		for i, want := range []string{c.day, c.week, c.month} {
			if got := windows[i].Resets().AsTime().Format(time.RFC3339); got != want {
				t.Errorf("%s at %s: the %v resets at %s, want %s", c.zone, c.now, windows[i].Period, got, want)
			}
		}
	}
}

func TestApplyChecksTheInvariantAgain(t *testing.T) {
	opened := &pb.Event{RunId: "r", Kind: &pb.Event_RunOpened{RunOpened: &pb.RunOpened{Principal: "a/_/_", Budget: "1"}}}
	hold := func(id, amount string) *pb.Event {
		return &pb.Event{RunId: "r", Kind: &pb.Event_Held{Held: &pb.Hold{Id: id, Amount: amount}}}
	}
	for name, event := range map[string]*pb.Event{
		"an overdraft": hold("r.2", "0.400000001"), "a repeated hold": hold("r.1", "0.1"), "a second opening": opened,
		"a close with a hold open": {RunId: "r", Kind: &pb.Event_RunClosed{RunClosed: &pb.RunClosed{}}},
		"an unknown hold":          {RunId: "r", Kind: &pb.Event_Released{Released: &pb.Released{HoldId: "r.9"}}},
	} {
		state := ledger.New()
		if err := errors.Join(state.Apply(opened), state.Apply(hold("r.1", "0.6"))); err != nil {
			t.Fatal(err)
		}
		if err := state.Apply(event); !errors.Is(err, ledger.ErrCorrupt) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}
