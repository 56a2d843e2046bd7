package show

import (
	"cmp"
	"fmt"
	"io"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
)

// Job writes the totals of a run that a program had a key for.
func Job(w io.Writer, status *pb.JobStatus) {
	fmt.Fprintf(w, "Run %s: %d calls\n", status.GetRunId(), status.GetCalls())
	if reason := cmp.Or(status.GetRefused(), status.GetFailure()); reason != "" {
		fmt.Fprintf(w, "A call was not served: %s\n", Text(reason))
	}
	fmt.Fprintln(w, "Ledger: "+balance(&pb.Ledger{
		Budget: status.GetBudget(), Spent: status.GetSpent(), Unconfirmed: status.GetUnconfirmed(), Held: "0", Remaining: status.GetRemaining(), Currency: status.GetCurrency(),
	}))
	if status.GetSimulated() {
		fmt.Fprintln(w, Simulated)
	}
}

// Account writes one account's windows, settings and suspended models.
func Account(w io.Writer, account *pb.Account) {
	Accounts(w, []*pb.Account{account}, true)
	caps, source := account.GetCaps(), "budgets.yaml"
	if account.GetOverridden() {
		source = "`stipend accounts set`"
	}
	fmt.Fprintf(w, "\nAmounts are in %s, windows in %s, and caps from %s.\n", account.GetCurrency(), cmp.Or(caps.GetTimeZone(), "UTC"), source)
	if caps.GetRequestsPerMinute() > 0 {
		fmt.Fprintf(w, "It allows %d requests a minute.\n", caps.GetRequestsPerMinute())
	}
	for _, s := range account.GetSuspended() {
		fmt.Fprintf(w, "Suspended: %s, since charge %s was above its hold.\n", Line(s.GetModel()), s.GetChargeId())
	}
}

// Accounts writes a row for every window, or only for those with a cap. An account with no cap then shows its month.
func Accounts(w io.Writer, accounts []*pb.Account, every bool) {
	rows := [][]string{{"ACCOUNT", "PERIOD", "CAP", "SPENT", "UNCONFIRMED", "HELD", "REMAINING", "RESETS"}}
	for _, account := range accounts {
		caps := account.GetCaps()
		uncapped := caps.GetDay()+caps.GetWeek()+caps.GetMonth()+caps.GetLifetime() == ""
		for _, p := range account.GetWindows() {
			if every || p.GetCap() != "" || uncapped && p.GetPeriod() == pb.Period_PERIOD_MONTH {
				rows = append(rows, []string{
					account.GetPrincipal(), Word(p.GetPeriod()), p.GetCap(), p.GetSpent(), p.GetUnconfirmed(), p.GetHeld(), p.GetRemaining(), Time(p.GetResets()),
				})
			}
		}
	}
	Table(w, rows)
}

// Unconfirmed writes charges with what an operator needs to look them up on an invoice.
func Unconfirmed(w io.Writer, charges []*pb.Charge) {
	rows := [][]string{{"ID", "TIME", "PRINCIPAL", "FOR", "COST", "PROVIDER'S ID", "WHY"}}
	for _, c := range charges {
		rows = append(rows, []string{c.GetId(), Time(c.GetTime()), c.GetPrincipal(), cmp.Or(c.GetModel(), c.GetTool()), c.GetCost(), c.GetProviderRequestId(), Short(c.GetNote(), 70)})
	}
	Table(w, rows)
}
