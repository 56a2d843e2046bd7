package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/stipend-run/stipend/pkg/client"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/services/cmd/stipend/internal/period"
	"github.com/stipend-run/stipend/services/cmd/stipend/internal/show"
)

const (
	spendDimensions = "hour, day, week, month, tenant, project, principal, provider, model, tier, tool or run"
	// mostSpendRows is the most that GetSpend returns.
	mostSpendRows = 250_000
)

// spendOptions are the flags that a report and a listing share.
type spendOptions struct {
	filter                             pb.SpendFilter
	period, since, until, zone, status string
	format                             string
	asJSON, asCSV                      bool
	limit                              int
}

func spendCommand() *cobra.Command {
	o := new(spendOptions)
	var by []string
	cmd := &cobra.Command{
		Use: "spend", Short: "Report what has been spent", Args: cobra.NoArgs,
		Example: "  stipend spend --period month --by day,model\n  stipend spend --period 2027-01 --by project --csv\n  stipend spend charges --since 24h --provider openai",
		RunE: func(cmd *cobra.Command, args []string) error {
			request := new(pb.GetSpendRequest)
			for _, name := range by {
				dimension := pb.SpendDimension(pb.SpendDimension_value["SPEND_DIMENSION_"+strings.ToUpper(strings.TrimSpace(name))])
				if dimension == pb.SpendDimension_SPEND_DIMENSION_UNSPECIFIED {
					return usageError("--by %.40q: use %s", name, spendDimensions)
				} else if !slices.Contains(request.GetGroupBy(), dimension) {
					request.GroupBy = append(request.GroupBy, dimension)
				}
			}
			return o.calling(func(ctx context.Context, c *client.Client, _ *time.Location) error { return o.report(ctx, c, request) })(cmd, args)
		},
	}
	cmd.Flags().StringSliceVar(&by, "by", []string{"principal", "model"}, "one row for each: "+spendDimensions)
	flags := cmd.PersistentFlags()
	flags.StringVar(&o.period, "period", "", "today, yesterday, week, last-week, month, last-month, 2027, 2027-01 or 2027-01-04 (default: all time)")
	flags.StringVar(&o.since, "since", "", "from this time on: a period's start, 2027-01-04T13:00, or an age such as 24h or 7d")
	flags.StringVar(&o.until, "until", "", "before this time, written like --since")
	flags.StringVar(&o.zone, "time-zone", "UTC", "the IANA zone of dates and periods")
	flags.StringVar(&o.filter.Principal, "principal", "", "only charges at or below this principal")
	flags.StringVar(&o.filter.Provider, "provider", "", "only this provider's charges")
	flags.StringVar(&o.filter.Model, "model", "", "only this model's charges, with or without provider/")
	flags.StringVar(&o.filter.Tool, "tool", "", "only this tool's charges")
	flags.StringVar(&o.filter.RunId, "run", "", "only this run's charges")
	flags.StringVar(&o.status, "status", "", "only settled, or only unconfirmed charges")
	flags.IntVar(&o.limit, "limit", 0, "the most rows to print (default: 1000 in a table, and otherwise all)")
	flags.StringVar(&o.format, "format", "table", "table, csv or json")
	flags.BoolVar(&o.asCSV, "csv", false, "the same as --format csv")
	flags.BoolVar(&o.asJSON, "json", false, "the same as --format json")
	cmd.MarkFlagsMutuallyExclusive("format", "csv", "json")
	cmd.MarkFlagsMutuallyExclusive("period", "since")
	cmd.MarkFlagsMutuallyExclusive("period", "until")
	cmd.AddCommand(&cobra.Command{Use: "charges", Short: "List each charge, to reconcile with an invoice", Args: cobra.NoArgs, RunE: o.calling(o.list)})
	return cmd
}

// calling checks the flags before it looks for a server.
func (o *spendOptions) calling(body func(context.Context, *client.Client, *time.Location) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		zone, err := time.LoadLocation(o.zone)
		if err != nil || o.zone == "Local" {
			return usageError("--time-zone %.60q is not an IANA name such as Europe/Paris", o.zone)
		}
		if err := cmp.Or(o.readTimes(time.Now().In(zone)), o.readWords()); err != nil {
			return err
		}
		return calling(func(ctx context.Context, c *client.Client, _ []string) error { return body(ctx, c, zone) })(cmd, args)
	}
}

func (o *spendOptions) readTimes(now time.Time) error {
	if o.period != "" {
		start, end, err := period.Parse(o.period, now)
		if err != nil {
			return usageError("--period %w", err)
		}
		o.filter.Since, o.filter.Until = timestamppb.New(start), timestamppb.New(end)
	}
	for _, flag := range []struct {
		name, text string
		into       **timestamppb.Timestamp
	}{{"since", o.since, &o.filter.Since}, {"until", o.until, &o.filter.Until}} {
		if flag.text != "" {
			at, err := period.Moment(flag.text, now)
			if err != nil {
				return usageError("--%s %w", flag.name, err)
			}
			*flag.into = timestamppb.New(at)
		}
	}
	return nil
}

func (o *spendOptions) readWords() error {
	if o.format = strings.ToLower(o.format); o.asCSV {
		o.format = "csv"
	} else if o.asJSON {
		o.format = "json"
	}
	o.filter.Status = pb.ChargeStatus(pb.ChargeStatus_value["CHARGE_STATUS_"+strings.ToUpper(o.status)])
	switch {
	case !slices.Contains([]string{"table", "csv", "json"}, o.format):
		return usageError("--format is table, csv or json")
	case o.status != "" && o.filter.GetStatus() == pb.ChargeStatus_CHARGE_STATUS_UNSPECIFIED:
		return usageError("--status is settled or unconfirmed")
	case o.limit < 0:
		return usageError("--limit is below zero")
	case o.limit == 0 && o.format == "table":
		o.limit = 1000
	}
	return nil
}

func (o *spendOptions) report(ctx context.Context, c *client.Client, request *pb.GetSpendRequest) error {
	request.Filter, request.TimeZone, request.Limit = &o.filter, o.zone, int32(min(cmp.Or(o.limit, mostSpendRows), mostSpendRows))
	report, err := c.Spend.GetSpend(ctx, request)
	switch {
	case err != nil:
		return err
	case report.GetOmittedRows() > 0 && (o.limit == 0 || o.limit > mostSpendRows): // a file that looks whole must be whole
		return usageError("the report has %d rows, and the most is %d\nTry: a shorter --period, or `stipend spend charges`", mostSpendRows+report.GetOmittedRows(), mostSpendRows)
	case o.format == "json":
		return show.JSON(os.Stdout, report, true)
	case o.format == "csv":
		return show.SpendCSV(os.Stdout, request.GetGroupBy(), report)
	}
	show.Spend(os.Stdout, request.GetGroupBy(), report)
	return nil
}

// list prints page by page, so its memory does not grow with the number of charges.
func (o *spendOptions) list(ctx context.Context, c *client.Client, zone *time.Location) error {
	out, printed := show.NewCharges(os.Stdout, o.format, zone), 0
	for request := (&pb.ListChargesRequest{Filter: &o.filter}); ; {
		if o.limit > 0 {
			request.PageSize = int32(min(o.limit-printed, 1000))
		}
		page, err := c.Spend.ListCharges(ctx, request)
		if err == nil {
			err = out.Add(page)
		}
		if err != nil {
			return err
		}
		printed += len(page.GetCharges())
		if request.PageToken = page.GetNextPageToken(); request.GetPageToken() == "" {
			return out.Close()
		} else if printed == o.limit {
			defer fmt.Fprintf(os.Stderr, "These are the oldest %d charges. For more, use --limit, --since or --csv.\n", printed)
			return out.Close()
		}
	}
}
