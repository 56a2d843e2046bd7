package show

import (
	"bufio"
	"cmp"
	"encoding/csv"
	"fmt"
	"io"
	"strconv"
	"time"

	"google.golang.org/protobuf/reflect/protoreflect"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
)

const chargeTime = "2006-01-02T15:04:05.000Z07:00"

// usageFields are the token classes and the hosted tools' counts. Each is a column.
var usageFields = new(pb.Usage).ProtoReflect().Descriptor().Fields()

// Charges writes a listing of charges, page by page.
type Charges struct {
	out    *bufio.Writer
	format string
	zone   *time.Location
	// begun says that the header is out, and separator goes before the next JSON value.
	begun     bool
	separator string
	table     [][]string
}

// NewCharges starts a listing as a "table", "csv" or "json".
func NewCharges(w io.Writer, format string, zone *time.Location) *Charges {
	return &Charges{out: bufio.NewWriterSize(w, 64<<10), format: format, zone: zone}
}

// Add writes a page.
func (l *Charges) Add(page *pb.ListChargesResponse) error {
	defer func() { l.begun = true }()
	switch l.format {
	case "csv":
		return l.addCSV(page)
	case "json":
		return l.addJSON(page)
	}
	for _, listed := range page.GetCharges() {
		c, status := listed.GetCharge(), Word(listed.GetCharge().GetStatus())
		if c.GetOverrun() {
			status = "overrun"
		}
		if listed.GetSimulated() {
			status += " [simulated]"
		}
		l.table = append(l.table, []string{
			c.GetTime().AsTime().In(l.zone).Format(time.RFC3339), c.GetId(), c.GetPrincipal(), cmp.Or(c.GetModel(), c.GetTool()),
			whole(c.GetInputTokens()), whole(c.GetOutputTokens()), c.GetCost(), c.GetProviderRequestId(), status,
		})
	}
	return nil
}

func (l *Charges) addJSON(page *pb.ListChargesResponse) error {
	if !l.begun {
		fmt.Fprintf(l.out, "{\"currency\": %q, \"charges\": [\n", page.GetCurrency())
	}
	for _, listed := range page.GetCharges() {
		fmt.Fprint(l.out, l.separator)
		if err := JSON(l.out, listed, false); err != nil {
			return err
		}
		l.separator = ","
	}
	return nil
}

func (l *Charges) addCSV(page *pb.ListChargesResponse) error {
	out := csv.NewWriter(l.out)
	if !l.begun {
		header := []string{
			"time", "id", "run", "node", "principal", "provider", "model", "answered_by", "tier", "service_tier", "tool", "provider_request_id",
			"status", "cost", "fees", "held", "currency", "price_version", "overrun", "simulated", "corrected_by", "note",
		}
		for i := range usageFields.Len() {
			header = append(header, string(usageFields.Get(i).Name()))
		}
		_ = out.Write(header) // Error reports a failed write
	}
	var cells []string
	for _, listed := range page.GetCharges() {
		c := listed.GetCharge()
		cells = inert(append(cells[:0],
			c.GetTime().AsTime().In(l.zone).Format(chargeTime), c.GetId(), listed.GetRunId(), c.GetNodeId(), c.GetPrincipal(), listed.GetProvider(), c.GetModel(),
			c.GetAnsweredBy(), c.GetTier(), c.GetServiceTier(), c.GetTool(), c.GetProviderRequestId(),
			Word(c.GetStatus()), c.GetCost(), cmp.Or(c.GetFees(), "0"), c.GetHeld(), page.GetCurrency(), c.GetPriceVersion(),
			strconv.FormatBool(c.GetOverrun()), strconv.FormatBool(listed.GetSimulated()), c.GetCorrectedBy(), c.GetNote()))
		_ = out.Write(appendUsage(cells, c.GetUsage().ProtoReflect()))
	}
	out.Flush()
	return out.Error()
}

func appendUsage(cells []string, usage protoreflect.Message) []string {
	for i := range usageFields.Len() {
		cells = append(cells, whole(usage.Get(usageFields.Get(i)).Int()))
	}
	return cells
}

// Close ends the listing.
func (l *Charges) Close() error {
	switch {
	case l.format == "json":
		fmt.Fprintln(l.out, "]}")
	case l.format == "csv":
	case len(l.table) == 0:
		fmt.Fprintln(l.out, "No charges.")
	default:
		Table(l.out, append([][]string{{"TIME", "ID", "PRINCIPAL", "FOR", "IN", "OUT", "COST", "REQUEST", "STATUS"}}, l.table...))
	}
	return l.out.Flush()
}
