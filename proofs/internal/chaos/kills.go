// Package chaos holds the fault tests.
package chaos

import (
	"context"
	"strings"

	"github.com/stipend-run/stipend/internal/testbed"
	"github.com/stipend-run/stipend/proofs/internal/harness"
)

const kills = 200

// Kills is kill -9 at random points of parallel runs.
var Kills = harness.Proof{
	Name: "kills", Group: "chaos", About: "200 kill -9s at random points of parallel runs",
	Run: func(ctx context.Context, r *harness.Report) error {
		home, err := r.TempDir()
		if err != nil {
			return err
		}
		found, err := testbed.Crash(ctx, r.Arguments.Binary, home, kills, r.Arguments.Seed)
		if err != nil {
			return err
		}
		r.Check("every run ends once, within its ceiling and the bill, and buys no settled call twice", len(found.Violations) == 0,
			"%d violations in %d runs %s", len(found.Violations), found.Runs, strings.Join(found.Violations[:min(5, len(found.Violations))], "; "))
		r.Check("spent <= the provider's bill <= spent + unconfirmed", found.Spent <= found.Bill && found.Bill <= found.Used,
			"%v <= %v <= %v", found.Spent, found.Bill, found.Used)
		r.Check("the kills landed on calls in flight", found.Unconfirmed >= kills/2, "%d unconfirmed charges", found.Unconfirmed)
		r.Fact("kills", found.Kills)
		r.Fact("runs", found.States)
		r.Fact("calls", map[string]int{"billed": found.Billed, "settled": found.Settled, "unconfirmed": found.Unconfirmed})
		return nil
	},
}
