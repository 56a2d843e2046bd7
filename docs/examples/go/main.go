// Command go runs a prompt under a ceiling, and pays for something of its own under another.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/stipend-run/stipend/pkg/client"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
)

func main() {
	if err := example(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func example(ctx context.Context) error {
	c, err := client.FromEnv()
	if err != nil {
		return err
	}
	run, err := c.Start(ctx, &pb.StartRunRequest{Prompt: "Compare SQLite and PostgreSQL.", Budget: "0.05"})
	if err != nil {
		return err
	}
	for event, err := range c.Events(ctx, run.GetId()) {
		if err != nil {
			return err
		}
		if charge := event.GetCharged().GetCharge(); charge != nil {
			fmt.Println(charge.GetNodeId(), "cost", charge.GetCost())
		}
	}
	if run, err = c.Wait(ctx, run.GetId()); err != nil {
		return err
	}
	fmt.Printf("%s\nspent %s of %s\n", run.GetAnswer(), run.GetLedger().GetSpent(), run.GetLedger().GetBudget())

	// Searches share one ceiling through their job key, until the next would not fit.
	search := &pb.HoldRequest{Amount: "0.01", Tool: "search", JobKey: "searches-" + run.GetId(), Budget: "0.02"}
	for err == nil {
		err = c.WithHold(ctx, search, func(hold *client.Hold) error {
			_, err := hold.Settle(ctx, "0.008") // what the vendor charged
			return err
		})
	}
	if stopped, ok := errors.AsType[*client.BudgetError](err); ok {
		fmt.Println("refused: needed", stopped.Refusal.GetNeeded(), "with", stopped.Refusal.GetLeft(), "left")
		return nil
	}
	return err
}
