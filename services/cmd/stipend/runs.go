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

func runsCommand() *cobra.Command {
	var asJSON bool
	one := func(use, short string, body func(ctx context.Context, c *client.Client, id string) error) *cobra.Command {
		return &cobra.Command{
			Use: use + " ID", Short: short, Args: cobra.ExactArgs(1), ValidArgsFunction: completeRun,
			RunE: calling(func(ctx context.Context, c *client.Client, args []string) error { return body(ctx, c, args[0]) }),
		}
	}
	cmd := listRunsCommand("runs", "List, show, watch, explain, top up, fork and cancel runs", &asJSON)
	cmd.PersistentFlags().BoolVar(&asJSON, "json", false, "print JSON")
	cmd.AddCommand(
		listRunsCommand("list", "List runs, newest first", &asJSON),
		one("show", "Print a run's answer, graph and ledger", func(ctx context.Context, c *client.Client, id string) error {
			got, err := c.Runs.GetRun(ctx, &pb.GetRunRequest{RunId: id})
			if err != nil {
				return err
			}
			return printRun(got.GetRun(), asJSON)
		}),
		one("watch", "Show a run live until it ends", func(ctx context.Context, c *client.Client, id string) error {
			run, err := follow(ctx, c, id, asJSON, true)
			if err != nil {
				return err
			}
			return conclude(run, asJSON)
		}),
		one("explain", "Say where a run's money went, and why each hop ran or did not", explain),
		forkCommand(&asJSON), topUpCommand(&asJSON),
		one("cancel", "Cancel a run; its calls in flight are still charged", func(ctx context.Context, c *client.Client, id string) error {
			canceled, err := c.Runs.CancelRun(ctx, &pb.CancelRunRequest{RunId: id})
			if err != nil {
				return err
			}
			if !asJSON && canceled.GetRun().GetState() == pb.RunState_RUN_STATE_RUNNING {
				fmt.Println("The run starts no more calls, and ends when those in flight have.")
			}
			return printRun(canceled.GetRun(), asJSON)
		}),
		one("events", "Print a run's journal events, as a line of JSON each", printEvents),
	)
	return cmd
}

func listRunsCommand(use, short string, asJSON *bool) *cobra.Command {
	var state string
	var limit int
	request := new(pb.ListRunsRequest)
	cmd := &cobra.Command{Use: use, Short: short, Args: cobra.NoArgs, RunE: calling(func(ctx context.Context, c *client.Client, _ []string) error {
		if request.State = pb.RunState(pb.RunState_value["RUN_STATE_"+strings.ToUpper(state)]); state != "" && request.GetState() == 0 {
			return usageError("--state is running, waiting, completed, exhausted, failed or canceled")
		}
		all := new(pb.ListRunsResponse)
		request.PageSize = int32(min(limit, 1000))
		for page, err := range client.Pages(ctx, c.Runs.ListRuns, request) {
			if all.Runs = append(all.Runs, page.GetRuns()...); err != nil {
				return err
			} else if len(all.GetRuns()) >= limit {
				all.Runs = all.GetRuns()[:limit]
				break
			}
		}
		if *asJSON {
			return show.JSON(os.Stdout, all, true)
		}
		rows := [][]string{{"ID", "STARTED", "STATE", "SPENT", "UNCONFIRMED", "BUDGET", "PRINCIPAL", "WHAT"}}
		for _, run := range all.GetRuns() {
			what := show.Short(run.GetPrompt(), 48)
			if what == "" {
				what = "(" + show.Word(run.GetKind()) + ") " + run.GetJobKey()
			}
			if run.GetSimulated() {
				what = "[simulated] " + what
			}
			book := run.GetLedger()
			rows = append(rows, []string{
				run.GetId(), show.Time(run.GetStarted()), show.Word(run.GetState()), book.GetSpent(), book.GetUnconfirmed(), book.GetBudget(), run.GetPrincipal(), what,
			})
		}
		show.Table(os.Stdout, rows)
		return nil
	})}
	cmd.Flags().StringVar(&request.Principal, "principal", "", "only runs at or below this principal")
	cmd.Flags().StringVar(&state, "state", "", "only runs in this state")
	cmd.Flags().IntVar(&limit, "limit", 20, "how many runs to list")
	return cmd
}

func explain(ctx context.Context, c *client.Client, id string) error {
	got, err := c.Runs.GetRun(ctx, &pb.GetRunRequest{RunId: id})
	var events []*pb.Event
	if err == nil {
		err = eachEvent(ctx, c, id, func(event *pb.Event) error {
			events = append(events, event)
			return nil
		})
	}
	if err == nil {
		show.Explain(os.Stdout, got.GetRun(), events)
	}
	return err
}

func printEvents(ctx context.Context, c *client.Client, id string) error {
	return eachEvent(ctx, c, id, func(event *pb.Event) error { return show.JSON(os.Stdout, event, false) })
}

func eachEvent(ctx context.Context, c *client.Client, id string, visit func(*pb.Event) error) error {
	for page, err := range client.Pages(ctx, c.Runs.ListEvents, &pb.ListEventsRequest{RunId: id}) {
		if err != nil {
			return err
		}
		for _, event := range page.GetEvents() {
			if err := visit(event); err != nil {
				return err
			}
		}
	}
	return nil
}

// completeRun offers the latest runs of a server that is already running.
func completeRun(cmd *cobra.Command, args []string, _ string) (ids []cobra.Completion, _ cobra.ShellCompDirective) {
	if c, _, err := find(); err == nil && len(args) == 0 {
		page, _ := c.Runs.ListRuns(cmd.Context(), &pb.ListRunsRequest{})
		for _, run := range page.GetRuns() {
			ids = append(ids, cobra.CompletionWithDesc(run.GetId(), show.Short(show.Word(run.GetState())+" "+run.GetPrompt(), 50)))
		}
	}
	return ids, cobra.ShellCompDirectiveNoFileComp
}
