package show

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/stipend-run/stipend/pkg/journal"
	"github.com/stipend-run/stipend/pkg/ledger"
	"github.com/stipend-run/stipend/pkg/money"
)

// lifetime is an account's balance over all time.
type lifetime struct {
	Spent       string `json:"spent"`
	Unconfirmed string `json:"unconfirmed"`
	Held        string `json:"held"`
}

// Findings writes what a journal that verifies holds: as JSON with every account, or else with the tenants alone.
func Findings(w io.Writer, found *journal.Findings, asJSON bool) error {
	accounts, live := map[string]lifetime{}, 0
	for _, machine := range found.Lanes {
		if state, ok := machine.(*ledger.State); ok {
			live += len(state.View().GetRuns())
			for path, account := range state.View().GetAccounts() {
				b := account.GetWindows()[len(account.GetWindows())-1].GetBalance()
				accounts[path] = lifetime{money.Amount(b.GetSpent()).String(), money.Amount(b.GetUnconfirmed()).String(), money.Amount(b.GetHeld()).String()}
			}
		}
	}
	if asJSON {
		encoder := json.NewEncoder(w)
		encoder.SetIndent("", "  ")
		return encoder.Encode(map[string]any{
			"time": found.Time, "lanes": slices.Sorted(maps.Keys(found.Lanes)), "commits": found.Commits, "events": found.Events, "objects": found.Objects,
			"trimmed": found.Trimmed, "liveRuns": live, "accounts": accounts,
		})
	}
	fmt.Fprintf(w, "The journal of %s verifies. Lanes: %d, commits: %d, events: %d, objects: %d, live runs: %d.\n",
		found.Time.Local().Format(time.DateTime), len(found.Lanes), found.Commits, found.Events, found.Objects, live)
	if found.Trimmed {
		fmt.Fprintln(w, "Retention has removed its oldest runs. The balances include them.")
	}
	rows := [][]string{{"TENANT", "SPENT", "UNCONFIRMED", "HELD"}}
	for _, path := range slices.Sorted(maps.Keys(accounts)) {
		if b := accounts[path]; !strings.Contains(path, "/") {
			rows = append(rows, []string{path, b.Spent, b.Unconfirmed, b.Held})
		}
	}
	if len(rows) > 1 {
		fmt.Fprintln(w)
		Table(w, rows)
	}
	return nil
}
