package main

import (
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/stipend-run/stipend/pkg/client"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/services/cmd/stipend/internal/show"
)

func accountsCommand() *cobra.Command {
	var asJSON bool
	cmd := group("accounts", "Read balances and set caps", setCapsCommand(&asJSON), &cobra.Command{
		Use: "list [PRINCIPAL]", Short: "List the accounts at or below a principal, with their caps", Args: cobra.MaximumNArgs(1),
		RunE: calling(func(ctx context.Context, c *client.Client, args []string) error {
			all := new(pb.ListAccountsResponse)
			for page, err := range client.Pages(ctx, c.Accounts.ListAccounts, &pb.ListAccountsRequest{Principal: strings.Join(args, ""), PageSize: 1000}) {
				if all.Accounts = append(all.Accounts, page.GetAccounts()...); err != nil {
					return err
				}
			}
			if asJSON {
				return show.JSON(os.Stdout, all, true)
			}
			show.Accounts(os.Stdout, all.GetAccounts(), false)
			return nil
		}),
	}, &cobra.Command{
		Use: "show [PRINCIPAL]", Short: "Show one account's day, week, month and lifetime", Args: cobra.MaximumNArgs(1),
		RunE: calling(func(ctx context.Context, c *client.Client, args []string) error {
			got, err := c.Accounts.GetAccount(ctx, &pb.GetAccountRequest{Principal: strings.Join(args, "")})
			if err != nil {
				return err
			}
			return printAccount(got.GetAccount(), asJSON)
		}),
	})
	cmd.PersistentFlags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func setCapsCommand(asJSON *bool) *cobra.Command {
	request := new(pb.SetCapsRequest)
	cmd := &cobra.Command{
		Use: "set PRINCIPAL", Short: "Change an account's caps, with no restart", Args: cobra.ExactArgs(1),
		Long:    "Change an account's caps. Those that you leave out stay as they are, and from then on budgets.yaml does not apply to the account, until --restore.",
		Example: "  stipend accounts set acme/research --day 20 --month 300 --time-zone Europe/Paris\n  stipend accounts set acme/research --day none",
	}
	flags := cmd.Flags()
	given := func(field **string) func(string) error {
		return func(value string) error { *field = &value; return nil }
	}
	for period, field := range map[string]**string{"day": &request.Day, "week": &request.Week, "month": &request.Month, "lifetime": &request.Lifetime} {
		flags.Func(period, "an `amount`, or none", given(field))
	}
	flags.Func("time-zone", "an IANA `name`, in which the windows start", given(&request.TimeZone))
	perMinute := flags.Int32("requests-per-minute", 0, "a limit on requests, or 0 for none")
	flags.BoolVar(&request.Restore, "restore", false, "go back to budgets.yaml")
	cmd.RunE = calling(func(ctx context.Context, c *client.Client, args []string) error {
		if request.Principal = args[0]; flags.Changed("requests-per-minute") {
			request.RequestsPerMinute = perMinute
		}
		set, err := c.Accounts.SetCaps(ctx, request)
		if err != nil {
			return err
		}
		return printAccount(set.GetAccount(), *asJSON)
	})
	return cmd
}

func printAccount(account *pb.Account, asJSON bool) error {
	if asJSON {
		return show.JSON(os.Stdout, account, true)
	}
	show.Account(os.Stdout, account)
	return nil
}

func modelsCommand() *cobra.Command {
	request := new(pb.ResumeModelRequest)
	resume := &cobra.Command{
		Use: "resume MODEL", Short: "Lift the suspension that an overrun caused", Args: cobra.ExactArgs(1),
		RunE: calling(func(ctx context.Context, c *client.Client, args []string) error {
			request.Model = args[0]
			resumed, err := c.Accounts.ResumeModel(ctx, request)
			if err == nil {
				fmt.Printf("%s is resumed for %s.\n", show.Line(request.GetModel()), resumed.GetAccount().GetPrincipal())
			}
			return err
		}),
	}
	resume.Flags().StringVar(&request.Tenant, "tenant", "", "whose suspension (default: your key's)")
	resume.Flags().StringVar(&request.Reason, "reason", "", "what you checked; it is kept in the journal")
	return group("models", "Resume a suspended model", resume)
}
