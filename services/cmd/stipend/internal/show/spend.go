package show

import (
	"encoding/csv"
	"fmt"
	"io"
	"strconv"
	"strings"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
)

var totalsColumns = []string{
	"spent", "unconfirmed", "fees", "settled_charges", "unconfirmed_charges",
	"input_tokens", "cache_read_tokens", "cache_write_tokens", "output_tokens", "reasoning_tokens",
}

// Spend writes a report as a table, with its totals.
func Spend(w io.Writer, by []pb.SpendDimension, report *pb.GetSpendResponse) {
	if len(report.GetRows()) == 0 {
		fmt.Fprintln(w, "No charges.")
		return
	}
	header := append(dimensionNames(by), "charges", "in", "out", "spent", "unconfirmed")
	rows := [][]string{strings.Fields(strings.ToUpper(strings.Join(header, " ")))}
	for _, row := range report.GetRows() {
		t := row.GetTotals()
		cells := append(dimensions(by, row), whole(t.GetSettledCharges()+t.GetUnconfirmedCharges()), whole(t.GetInputTokens()), whole(t.GetOutputTokens()), t.GetSpent(), t.GetUnconfirmed())
		if row.GetSimulated() {
			cells = append(cells, "[simulated]")
		}
		rows = append(rows, cells)
	}
	Table(w, rows)
	if more := report.GetOmittedRows(); more > 0 {
		fmt.Fprintf(w, "… and %d more, which the total includes: use --limit or --csv\n", more)
	}
	total := report.GetTotal()
	fmt.Fprintf(w, "\nTotal: spent %s %s", total.GetSpent(), report.GetCurrency())
	if total.GetUnconfirmedCharges() > 0 {
		fmt.Fprintf(w, ", and up to %s unconfirmed", total.GetUnconfirmed())
	}
	fmt.Fprintln(w)
	if simulated := report.GetSimulatedTotal(); simulated.GetSettledCharges()+simulated.GetUnconfirmedCharges() > 0 {
		fmt.Fprintf(w, "Simulated, with no money spent: %s %s\n", simulated.GetSpent(), report.GetCurrency())
	}
}

// SpendCSV writes a report's rows. It has no row of totals, so its columns can be added up.
func SpendCSV(w io.Writer, by []pb.SpendDimension, report *pb.GetSpendResponse) error {
	out := csv.NewWriter(w)
	_ = out.Write(append(append(dimensionNames(by), totalsColumns...), "currency", "simulated")) // Error reports a failed write
	for _, row := range report.GetRows() {
		t := row.GetTotals()
		_ = out.Write(inert(append(dimensions(by, row),
			t.GetSpent(), t.GetUnconfirmed(), t.GetFees(), whole(t.GetSettledCharges()), whole(t.GetUnconfirmedCharges()),
			whole(t.GetInputTokens()), whole(t.GetCacheReadTokens()), whole(t.GetCacheWriteTokens()), whole(t.GetOutputTokens()), whole(t.GetReasoningTokens()),
			report.GetCurrency(), strconv.FormatBool(row.GetSimulated()))))
	}
	out.Flush()
	return out.Error()
}

func dimensionNames(by []pb.SpendDimension) (names []string) {
	for _, dimension := range by {
		names = append(names, Word(dimension))
	}
	return names
}

func dimensions(by []pb.SpendDimension, row *pb.SpendRow) []string {
	cells := make([]string, len(by))
	for i, dimension := range by {
		switch dimension {
		case pb.SpendDimension_SPEND_DIMENSION_TENANT, pb.SpendDimension_SPEND_DIMENSION_PROJECT, pb.SpendDimension_SPEND_DIMENSION_PRINCIPAL:
			cells[i] = row.GetPrincipal()
		case pb.SpendDimension_SPEND_DIMENSION_PROVIDER:
			cells[i] = row.GetProvider()
		case pb.SpendDimension_SPEND_DIMENSION_MODEL:
			cells[i] = row.GetModel()
		case pb.SpendDimension_SPEND_DIMENSION_TIER:
			cells[i] = row.GetTier()
		case pb.SpendDimension_SPEND_DIMENSION_TOOL:
			cells[i] = row.GetTool()
		case pb.SpendDimension_SPEND_DIMENSION_RUN:
			cells[i] = row.GetRunId()
		default:
			cells[i] = row.GetPeriod()
		}
	}
	return cells
}

// inert keeps cells text: none steers a terminal, and a spreadsheet reads none as a formula.
func inert(cells []string) []string {
	for i, cell := range cells {
		cells[i] = Text(cell)
		if start := strings.TrimSpace(cells[i]); start != "" && strings.IndexByte("=+-@", start[0]) >= 0 {
			cells[i] = "'" + cells[i]
		}
	}
	return cells
}

func whole[T int32 | int64](n T) string { return strconv.FormatInt(int64(n), 10) }
