package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"connectrpc.com/connect/v2"
	"github.com/spf13/cobra"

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
	request               pb.StartRunRequest
	limits                limitFlags
	graph, planner, agent string
	tools                 []string
	json                  bool
}

func runCommand() *cobra.Command {
	o := new(runOptions)
	cmd := &cobra.Command{
		Use:   "run (PROMPT | --graph FILE)",
		Short: "Start a run, show it live, and print its answer and ledger",
		Long: `Start a run, show it live, and print its answer and ledger.

A PROMPT or FILE of "-" is read from standard input. Ctrl-C cancels the run.
A run that waits for an approval or a top-up asks you, on a terminal. Elsewhere
the command exits 3, and the run waits on.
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
	flags.StringVar(&o.agent, "agent", "", "give the prompt to this agent of agents.yaml, with no planner")
	flags.StringSliceVar(&o.tools, "tools", nil, "give the prompt to an agent with these tools, with no planner")
	flags.StringVar(&o.request.RespondAs, "respond-as", "", "text, or ui for an A2UI surface")
	flags.StringVar(&o.request.Cache, "cache", "", "off, exact or semantic (default: as configured)")
	flags.BoolVar(&o.request.Pause, "pause", false, "wait for a top-up when the money runs out")
	flags.BoolVar(&o.request.DryRun, "dry-run", false, "start nothing, and quote the worst case of a graph or an agent")
	o.limits.add(cmd)
	cmd.MarkFlagsMutuallyExclusive("graph", "agent")
	cmd.MarkFlagsMutuallyExclusive("graph", "tools")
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
	request.Limits = o.limits.given()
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
	if o.agent != "" || len(o.tools) > 0 {
		node := &pb.NodeSpec{Id: cmp.Or(o.agent, "agent"), Agent: o.agent, Input: &pb.NodeInput{Prompt: request.GetPrompt(), Tools: o.tools}}
		request.Prompt, request.Graph = "", &pb.Graph{Nodes: []*pb.NodeSpec{node}}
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
	if !o.request.GetDryRun() {
		return startAndFollow(ctx, c, o.json, func() (*pb.Run, error) {
			started, err := c.Runs.StartRun(ctx, &o.request)
			return started.GetRun(), err
		})
	}
	dry, err := c.Runs.StartRun(ctx, &o.request)
	if err == nil && o.json {
		return show.JSON(os.Stdout, dry.GetQuote(), true)
	} else if err == nil {
		show.Quote(os.Stdout, dry.GetQuote())
	}
	return err
}

// startAndFollow follows a new run, which Ctrl-C cancels, and asks the person at the terminal what it waits for.
func startAndFollow(ctx context.Context, c *client.Client, asJSON bool, start func() (*pb.Run, error)) error {
	interrupts := make(chan os.Signal, 1)
	signal.Notify(interrupts, os.Interrupt, syscall.SIGTERM)
	run, err := start()
	if err != nil {
		return err
	}
	id := run.GetId()
	var asking atomic.Bool
	go func() {
		<-interrupts
		signal.Stop(interrupts) // a second one ends the command at once
		if _, err := c.Runs.CancelRun(ctx, &pb.CancelRunRequest{RunId: id}); err != nil {
			os.Exit(report(fmt.Errorf("run %s is not canceled: %s\nTry: stipend runs cancel %s", id, err.Error(), id)))
		} else if asking.Load() {
			os.Exit(report(fmt.Errorf("run %s is canceled", id)))
		}
	}()
	for {
		if run, err = follow(ctx, c, id, asJSON, false); err != nil {
			return err
		} else if run.GetState() != pb.RunState_RUN_STATE_WAITING || asJSON || !interactive() {
			return conclude(run, asJSON)
		}
		asking.Store(true)
		answered, err := askPerson(ctx, c, run)
		if asking.Store(false); err != nil {
			report(err) // and it is asked again, unless somebody else has answered
		} else if !answered {
			return conclude(run, asJSON)
		}
	}
}

// follow shows a run until it has ended or, unless patient, until it waits for a person.
func follow(ctx context.Context, c *client.Client, id string, asJSON, patient bool) (*pb.Run, error) {
	progress := show.NewProgress(os.Stderr)
	var run *pb.Run
	var lost time.Time
	for {
		var err error
		if asJSON && !patient {
			var got *pb.GetRunResponse
			got, err = c.Runs.GetRun(ctx, &pb.GetRunRequest{RunId: id, Wait: true})
			run = got.GetRun()
		} else {
			run, err = watch(ctx, c, id, func(run *pb.Run) bool {
				if lost = (time.Time{}); !asJSON {
					progress.Update(run)
				}
				return graph.Terminal(run.GetState()) || !patient && run.GetState() == pb.RunState_RUN_STATE_WAITING
			})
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
			return nil, fmt.Errorf("lost sight of run %s: %s\nTry: stipend runs watch %s", id, err.Error(), id)
		}
		time.Sleep(200 * time.Millisecond)
		if again, _, err := find(); err == nil {
			c = again
		}
	}
	progress.Close()
	return run, nil
}

// conclude prints a run, and gives the exit code for its state.
func conclude(run *pb.Run, asJSON bool) error {
	if err := printRun(run, asJSON); err != nil {
		return err
	}
	switch run.GetState() {
	case pb.RunState_RUN_STATE_COMPLETED:
		return nil
	case pb.RunState_RUN_STATE_EXHAUSTED, pb.RunState_RUN_STATE_WAITING:
		return &exitError{code: exitStopped}
	default:
		return &exitError{code: exitFailed}
	}
}

func watch(ctx context.Context, c *client.Client, id string, done func(*pb.Run) bool) (*pb.Run, error) {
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
		if run := response.GetRun(); run != nil && done(run) {
			return run, nil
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
