package main

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/stipend-run/stipend/pkg/client"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/services/cmd/stipend/internal/show"
)

func approvalsCommand() *cobra.Command {
	var asJSON bool
	list := func(use, short string) *cobra.Command {
		return &cobra.Command{Use: use, Short: short, Args: cobra.NoArgs, RunE: calling(func(ctx context.Context, c *client.Client, _ []string) error {
			pending, err := pendingApprovals(ctx, c)
			if err != nil {
				return err
			} else if asJSON {
				return show.JSON(os.Stdout, &pb.RunWaiting{Approvals: pending}, true)
			} else if len(pending) == 0 {
				fmt.Println("Nothing waits for an approval.")
			}
			for _, approval := range pending {
				show.Approval(os.Stdout, approval)
			}
			return nil
		})}
	}
	cmd := list("approvals", "List, approve and reject the calls that wait for a person")
	cmd.PersistentFlags().BoolVar(&asJSON, "json", false, "print JSON")
	cmd.AddCommand(list("list", "List pending approvals, with their exact arguments"),
		resolveCommand("approve", "Let a call be made", true, &asJSON), resolveCommand("reject", "Refuse a call; an agent is told why", false, &asJSON))
	return cmd
}

func resolveCommand(verb, short string, approve bool, asJSON *bool) *cobra.Command {
	request := &pb.ResolveApprovalRequest{Approve: &approve}
	cmd := &cobra.Command{Use: verb + " ID", Short: short, Args: cobra.ExactArgs(1), RunE: calling(func(ctx context.Context, c *client.Client, args []string) error {
		request.ApprovalId = args[0]
		resolved, err := c.Runs.ResolveApproval(ctx, request)
		if err != nil {
			return err
		}
		return printActedOn(resolved.GetRun(), request.GetWait(), *asJSON)
	})}
	cmd.Flags().StringVar(&request.Reason, "reason", "", "kept in the journal")
	cmd.Flags().StringVar(&request.Digest, "digest", "", "fail unless this is the approval's digest")
	cmd.Flags().BoolVar(&request.Wait, "wait", false, "print the run once it has ended, or waits again")
	return cmd
}

// printActedOn prints a run that was approved or topped up. A key without the read right gets only its state.
func printActedOn(run *pb.Run, waited, asJSON bool) error {
	if asJSON || waited && run.GetLedger() != nil {
		return printRun(run, asJSON)
	}
	fmt.Printf("Done. Run %s is %s.\n", run.GetId(), show.Word(run.GetState()))
	return nil
}

// pendingApprovals looks at running runs too, whose other nodes may be at work.
func pendingApprovals(ctx context.Context, c *client.Client) (pending []*pb.Approval, err error) {
	seen := map[string]bool{}
	for _, state := range []pb.RunState{pb.RunState_RUN_STATE_RUNNING, pb.RunState_RUN_STATE_WAITING} {
		for page, err := range client.Pages(ctx, c.Runs.ListRuns, &pb.ListRunsRequest{State: state, PageSize: 1000}) {
			if err != nil {
				return nil, err
			}
			for _, run := range page.GetRuns() {
				for _, approval := range run.GetApprovals() {
					if !seen[approval.GetId()] {
						seen[approval.GetId()], pending = true, append(pending, approval)
					}
				}
			}
		}
	}
	slices.SortFunc(pending, func(a, b *pb.Approval) int { return a.GetExpires().AsTime().Compare(b.GetExpires().AsTime()) })
	return pending, nil
}

func interactive() bool {
	return term.IsTerminal(int(os.Stdin.Fd())) && term.IsTerminal(int(os.Stderr.Fd()))
}

// askPerson puts the first thing that a run waits for to the person at the terminal, and reports whether they answered.
func askPerson(ctx context.Context, c *client.Client, run *pb.Run) (bool, error) {
	ask := func(question string) string {
		fmt.Fprint(os.Stderr, question)
		line, _ := bufio.NewReader(os.Stdin).ReadString('\n') // the end of input is no answer
		return strings.ToLower(strings.TrimSpace(line))
	}
	if len(run.GetApprovals()) > 0 {
		approval := run.GetApprovals()[0]
		show.Approval(os.Stderr, approval)
		approve, answered := map[string]bool{"y": true, "yes": true, "n": false, "no": false}[ask("Approve? [y/n, or Enter to decide later] ")]
		if !answered {
			return false, nil
		}
		_, err := c.Runs.ResolveApproval(ctx, &pb.ResolveApprovalRequest{ApprovalId: approval.GetId(), Approve: &approve, Digest: approval.GetDigest()})
		return true, err
	} else if run.GetPause() == nil {
		return false, nil
	}
	total := ask(fmt.Sprintf("Paused: %s\nNew total, above %s? [Enter to decide later] ", show.Line(run.GetPause().GetReason()), run.GetPause().GetBudget()))
	if total == "" {
		return false, nil
	}
	_, err := c.Runs.TopUpRun(ctx, &pb.TopUpRunRequest{RunId: run.GetId(), Budget: total})
	return true, err
}
