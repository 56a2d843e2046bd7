package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"connectrpc.com/connect/v2"
	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/stipend-run/stipend/pkg/client"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/graph"
	"github.com/stipend-run/stipend/pkg/money"
	"github.com/stipend-run/stipend/services/cmd/stipend/internal/show"
)

// reconnectFor is how long a watch waits for a server that has gone away.
const reconnectFor = 30 * time.Second

type runOptions struct {
	folders
	request        pb.StartRunRequest
	limits         pb.Limits
	maxDuration    time.Duration
	graph, planner string
	json           bool
}

func runCommand() *cobra.Command {
	o := new(runOptions)
	cmd := &cobra.Command{
		Use:   "run (PROMPT | --graph FILE)",
		Short: "Start a run, show it live, and print its answer and ledger",
		Long: `Start a run, show it live, and print its answer and ledger.

A PROMPT or FILE of "-" is read from standard input. Ctrl-C cancels the run.
If no server is running, one is started for as long as it is needed.`,
		Example: `  stipend run --budget 0.02 "Compare SQLite and PostgreSQL"
  stipend run --graph steps.yaml --principal acme/research/ana --json`,
		RunE: func(cmd *cobra.Command, args []string) error { return o.run(cmd, args) },
	}
	o.configFlag(cmd)
	flags := cmd.Flags()
	flags.StringVar(&o.request.Budget, "budget", "", "the run's ceiling (default: default_budget)")
	flags.StringVar(&o.request.Principal, "principal", "", "who pays: tenant/project/user (default: the key's)")
	flags.StringVar(&o.request.JobKey, "job-key", "", "repeating the command with this key shows the same run")
	flags.StringVar(&o.graph, "graph", "", "run this JSON or YAML graph as given")
	flags.StringVar(&o.planner, "planner", "", "llm or deterministic (default: as configured)")
	flags.Int64Var(&o.limits.MaxTokens, "max-tokens", 0, "limit on input and output tokens together")
	flags.Int32Var(&o.limits.MaxHops, "max-hops", 0, "limit on started nodes")
	flags.DurationVar(&o.maxDuration, "max-duration", 0, "start no call later than this, such as 30s")
	flags.BoolVar(&o.json, "json", false, "print only the Run, as JSON")
	_ = cmd.MarkFlagFilename("graph", "yaml", "yml", "json")
	return cmd
}

// checkAmount checks a flag that was given. An empty one is likely an unset variable, and must not mean the default.
func checkAmount(cmd *cobra.Command, flag string) error {
	if given := cmd.Flags().Lookup(flag); given.Changed {
		if _, err := money.Parse(given.Value.String()); err != nil {
			return usageError("--%s: %w", flag, err)
		}
	}
	return nil
}

func (o *runOptions) complete(cmd *cobra.Command, args []string) (err error) {
	request := &o.request
	if o.maxDuration != 0 {
		o.limits.MaxDuration = durationpb.New(o.maxDuration)
	}
	if o.maxDuration != 0 || o.limits.GetMaxTokens() != 0 || o.limits.GetMaxHops() != 0 {
		request.Limits = &o.limits
	}
	if request.Planner = pb.Planner(pb.Planner_value["PLANNER_"+strings.ToUpper(o.planner)]); o.planner != "" && request.GetPlanner() == 0 {
		return usageError("--planner is llm or deterministic")
	}
	switch request.Prompt = strings.ToValidUTF8(strings.Join(args, " "), "\uFFFD"); {
	case (o.graph == "") == (len(args) == 0):
		return usageError("give a prompt or --graph, and not both\nTry: stipend run --budget 0.02 \"your question\"")
	case o.graph != "":
		request.Graph, err = readGraph(o.graph)
	case request.GetPrompt() == "-":
		request.Prompt, err = readText("-")
	}
	if err != nil {
		return usageError("%w", err)
	}
	return checkAmount(cmd, "budget")
}

func (o *runOptions) run(cmd *cobra.Command, args []string) error {
	if err := o.complete(cmd, args); err != nil {
		return err
	}
	ctx := cmd.Context()
	c, done, err := connectTo(ctx, &o.folders)
	if err != nil {
		return err
	}
	defer done()
	interrupts := make(chan os.Signal, 1)
	signal.Notify(interrupts, os.Interrupt, syscall.SIGTERM)
	started, err := c.Runs.StartRun(ctx, &o.request)
	if err != nil {
		return err
	}
	id := started.GetRun().GetId()
	go func() {
		<-interrupts
		signal.Stop(interrupts) // a second one ends the command at once
		if _, err := c.Runs.CancelRun(ctx, &pb.CancelRunRequest{RunId: id}); err != nil {
			os.Exit(report(fmt.Errorf("run %s is not canceled: %s\nTry: stipend runs cancel %s", id, err.Error(), id)))
		}
	}()
	return follow(ctx, c, id, o.json)
}

// follow shows a run until it is no longer running, prints it, and gives the exit code for its state.
func follow(ctx context.Context, c *client.Client, id string, asJSON bool) error {
	progress := show.NewProgress(os.Stderr)
	var run *pb.Run
	var lost time.Time
	for {
		var err error
		if asJSON {
			var got *pb.GetRunResponse
			got, err = c.Runs.GetRun(ctx, &pb.GetRunRequest{RunId: id, Wait: true})
			run = got.GetRun()
		} else {
			run, err = watch(ctx, c, id, func(run *pb.Run) { lost = time.Time{}; progress.Update(run) })
		}
		if err == nil {
			break
		}
		if lost.IsZero() {
			lost = time.Now()
		}
		// A run outlives its server, so wait for the next one.
		if remote, ok := errors.AsType[*connect.Error](err); ok && remote.IsRemote() && remote.Code() != connect.CodeUnavailable || time.Since(lost) > reconnectFor {
			progress.Close()
			return fmt.Errorf("lost sight of run %s: %s\nTry: stipend runs watch %s", id, err.Error(), id)
		}
		time.Sleep(200 * time.Millisecond)
		if again, _, err := find(); err == nil {
			c = again
		}
	}
	progress.Close()
	if err := printRun(run, asJSON); err != nil {
		return err
	}
	switch run.GetState() {
	case pb.RunState_RUN_STATE_COMPLETED:
		return nil
	case pb.RunState_RUN_STATE_EXHAUSTED:
		return &exitError{code: exitStopped}
	default:
		return &exitError{code: exitFailed}
	}
}

func watch(ctx context.Context, c *client.Client, id string, update func(*pb.Run)) (*pb.Run, error) {
	stream, err := c.Runs.WatchRun(ctx, &pb.WatchRunRequest{RunId: id})
	if err != nil {
		return nil, err
	}
	defer stream.Close()
	for {
		response, err := stream.Receive()
		if errors.Is(err, io.EOF) {
			return nil, io.ErrUnexpectedEOF
		} else if err != nil {
			return nil, err
		}
		if run := response.GetRun(); run != nil {
			if update(run); graph.Terminal(run.GetState()) {
				return run, nil
			}
		}
	}
}

func printRun(run *pb.Run, asJSON bool) error {
	if asJSON {
		return show.JSON(os.Stdout, run, true)
	}
	show.Run(os.Stdout, run)
	return nil
}
