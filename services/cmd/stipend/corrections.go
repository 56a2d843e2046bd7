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

func unconfirmedCommand() *cobra.Command {
	var asJSON bool
	cmd := group("unconfirmed", "List and correct the charges whose real cost is unknown", correctCommand(&asJSON), &cobra.Command{
		Use: "list [PRINCIPAL]", Short: "List unconfirmed charges, oldest first", Args: cobra.MaximumNArgs(1),
		RunE: calling(func(ctx context.Context, c *client.Client, args []string) error {
			all := new(pb.ListUnconfirmedResponse)
			for page, err := range client.Pages(ctx, c.Accounts.ListUnconfirmed, &pb.ListUnconfirmedRequest{Principal: strings.Join(args, ""), PageSize: 1000}) {
				if all.Charges, all.Currency = append(all.Charges, page.GetCharges()...), page.GetCurrency(); err != nil {
					return err
				}
			}
			if asJSON {
				return show.JSON(os.Stdout, all, true)
			}
			show.Unconfirmed(os.Stdout, all.GetCharges())
			return nil
		}),
	})
	cmd.PersistentFlags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func correctCommand(asJSON *bool) *cobra.Command {
	request := new(pb.CorrectChargeRequest)
	cmd := &cobra.Command{
		Use: "correct ID", Short: "Replace an unconfirmed charge with what was really billed", Args: cobra.ExactArgs(1),
		Example: `  stipend unconfirmed correct x-0d3k9.1 --cost 0 --reason "not on the January invoice"`,
		RunE: calling(func(ctx context.Context, c *client.Client, args []string) error {
			request.ChargeId = args[0]
			corrected, err := c.Accounts.CorrectCharge(ctx, request)
			charge := corrected.GetCharge()
			if err != nil {
				return err
			} else if *asJSON {
				return show.JSON(os.Stdout, charge, true)
			}
			fmt.Printf("Charge %s is settled at %s, in place of %s.\n", charge.GetId(), charge.GetCost(), charge.GetHeld())
			if charge.GetOverrun() {
				fmt.Println("That is above its hold, so it counts as an overrun.")
			}
			return nil
		}),
	}
	cmd.Flags().StringVar(&request.Cost, "cost", "", "the real cost, or 0")
	cmd.Flags().StringVar(&request.Reason, "reason", "", "how you know; it is kept on the charge")
	_, _ = cmd.MarkFlagRequired("cost"), cmd.MarkFlagRequired("reason")
	return cmd
}
