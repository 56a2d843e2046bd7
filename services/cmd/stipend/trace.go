package main

import (
	"context"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/stipend-run/stipend/pkg/client"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/services/cmd/stipend/internal/show"
)

func traceCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use: "trace ID", Short: "Print a run's spans as a waterfall, with costs", Args: cobra.ExactArgs(1), ValidArgsFunction: completeRun,
		RunE: calling(func(ctx context.Context, c *client.Client, args []string) error {
			trace, err := c.Traces.GetTrace(ctx, &pb.GetTraceRequest{RunId: args[0]})
			if err != nil {
				return err
			} else if asJSON {
				return show.JSON(os.Stdout, trace, true)
			}
			return show.Trace(os.Stdout, trace, time.Now())
		}),
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON, with every attribute and event")
	return cmd
}
