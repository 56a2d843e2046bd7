package main

import (
	"context"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/stipend-run/stipend/pkg/client"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
)

// limitFlags are a run's limits besides its budget.
type limitFlags struct {
	limits      pb.Limits
	maxDuration time.Duration
}

func (l *limitFlags) add(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.Int64Var(&l.limits.MaxTokens, "max-tokens", 0, "limit on input and output tokens together")
	flags.Int32Var(&l.limits.MaxHops, "max-hops", 0, "limit on started nodes")
	flags.Int32Var(&l.limits.MaxFanOut, "max-fan-out", 0, "limit on the nodes after one node, and on the tool calls of one turn")
	flags.Int32Var(&l.limits.MaxDepth, "max-depth", 0, "limit on the nodes in a chain, through sub-runs too")
	lengthFlag(flags, &l.maxDuration, "max-duration", "start no call after this `time`, such as 30s")
}

// given is nil if no flag was.
func (l *limitFlags) given() *pb.Limits {
	if l.maxDuration != 0 {
		l.limits.MaxDuration = durationpb.New(l.maxDuration)
	}
	if proto.Size(&l.limits) == 0 {
		return nil
	}
	return &l.limits
}

func forkCommand(asJSON *bool) *cobra.Command {
	request, limits := new(pb.ForkRunRequest), new(limitFlags)
	cmd := &cobra.Command{
		Use: "fork ID", Short: "Run part of an ended run again, and reuse the rest free", Args: cobra.ExactArgs(1), ValidArgsFunction: completeRun,
		Example: "  stipend runs fork ID --budget 0.50\n  stipend runs fork ID --from draft --ladder frontier",
		PreRunE: func(cmd *cobra.Command, _ []string) error { return checkAmount(cmd, "budget") },
		RunE: calling(func(ctx context.Context, c *client.Client, args []string) error {
			request.RunId, request.Limits = args[0], limits.given()
			return startAndFollow(ctx, c, *asJSON, func() (*pb.Run, error) {
				forked, err := c.Runs.ForkRun(ctx, request)
				return forked.GetRun(), err
			})
		}),
	}
	limits.add(cmd)
	flags := cmd.Flags()
	flags.StringVar(&request.NodeId, "from", "", "run this node and those after it again, besides any that did not succeed")
	flags.StringVar(&request.Budget, "budget", "", "the fork's ceiling (default: the source's)")
	flags.StringSliceVar(&request.Ladder, "ladder", nil, "the only tiers that the fork may use")
	flags.StringVar(&request.JobKey, "job-key", "", "repeating the command with this key shows the same fork")
	flags.BoolVar(&request.Pause, "pause", false, "wait for a top-up when the money runs out")
	return cmd
}

func topUpCommand(asJSON *bool) *cobra.Command {
	request := new(pb.TopUpRunRequest)
	cmd := &cobra.Command{
		Use: "top-up ID TOTAL", Aliases: []string{"topup"}, Short: "Raise a live run's ceiling to a new total", Args: cobra.ExactArgs(2), ValidArgsFunction: completeRun,
		RunE: calling(func(ctx context.Context, c *client.Client, args []string) error {
			request.RunId, request.Budget = args[0], args[1]
			raised, err := c.Runs.TopUpRun(ctx, request)
			if err != nil {
				return err
			}
			return printActedOn(raised.GetRun(), request.GetWait(), *asJSON)
		}),
	}
	cmd.Flags().BoolVar(&request.Wait, "wait", false, "print the run once it has ended, or waits again")
	return cmd
}
