package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"

	"connectrpc.com/connect/v2"
	"github.com/spf13/cobra"

	"github.com/stipend-run/stipend/pkg/client"
	"github.com/stipend-run/stipend/pkg/config"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/money"
	"github.com/stipend-run/stipend/services/cmd/stipend/internal/child"
	"github.com/stipend-run/stipend/services/cmd/stipend/internal/show"
)

type execOptions struct {
	folders
	request pb.OpenJobRequest
}

func execCommand() *cobra.Command {
	o := new(execOptions)
	cmd := &cobra.Command{
		Use:   "exec [flags] -- COMMAND...",
		Short: "Run any agent program under a ceiling",
		Long: `Run any agent program under a ceiling, and print its ledger to standard error.

The program gets a key for this one run in OPENAI_API_KEY and ANTHROPIC_API_KEY, both
base URLs, and no other Stipend or provider key. Claude Code and Codex are redirected too.
Only network isolation stops a hostile program from using credentials of its own.

The exit code is 3 if a budget or a limit refused a call, and otherwise the program's.`,
		Example: `  stipend exec --budget 0.50 -- python agent.py
  stipend exec --budget 2 --job-key "$GITHUB_SHA" -- claude -p "fix the failing test"`,
		Args: cobra.MinimumNArgs(1),
		RunE: o.run,
	}
	o.configFlag(cmd)
	flags := cmd.Flags()
	flags.SetInterspersed(false)
	flags.StringVar(&o.request.Budget, "budget", "", "the run's ceiling (default: default_budget)")
	flags.StringVar(&o.request.Principal, "principal", "", "who pays: tenant/project/user (default: the key's)")
	flags.StringVar(&o.request.JobKey, "job-key", "", "commands with the same key share the first one's ceiling")
	return cmd
}

func (o *execOptions) run(cmd *cobra.Command, args []string) error {
	if err := checkAmount(cmd, "budget"); err != nil {
		return err
	}
	if cmd.Flags().Changed("job-key") && o.request.GetJobKey() == "" {
		return usageError("--job-key is empty, so the ceiling would not be shared: is its variable set?")
	}
	program, err := exec.LookPath(args[0])
	if err != nil {
		return usageError("%w", err)
	}
	ctx := cmd.Context()
	c, done, err := connectTo(ctx, &o.folders)
	if err != nil {
		return err
	}
	defer done()
	job, err := c.Jobs.OpenJob(ctx, &o.request)
	if err != nil {
		return err
	}
	before, keyEnvs := job.GetStatus(), job.GetProviderKeyEnvs()
	if asked, _ := money.Parse(o.request.GetBudget()); before.GetCalls() > 0 || o.request.GetBudget() != "" && asked.String() != before.GetBudget() {
		fmt.Fprintf(os.Stderr, "stipend: this job key's ceiling was set earlier, and %s %s of it is left\n", before.GetRemaining(), before.GetCurrency())
	}
	if own, err := config.Load(o.configDir(), os.Getenv); err == nil { // the server may be another machine's
		keyEnvs = append(keyEnvs, own.SecretEnvs()...)
	}

	code, runErr := child.Run(ctx, program, args[1:], child.Environ(os.Environ(), keyEnvs, c.URL, job.GetRunKey()))
	closed, err := c.Jobs.CloseJob(ctx, &pb.CloseJobRequest{RunKey: job.GetRunKey()})
	if connect.CodeOf(err) == connect.CodeUnauthenticated { // a CI job's token lasts minutes
		closed, err = client.New(c.URL, job.GetRunKey()).Jobs.CloseJob(ctx, &pb.CloseJobRequest{RunKey: job.GetRunKey()})
	}
	if runErr != nil {
		return runErr
	} else if err != nil {
		report(err)
		return &exitError{cmp.Or(code, exitFailed), fmt.Errorf("run %s was canceled, or its server has gone\nTry: stipend runs show %[1]s", before.GetRunId())}
	}
	after := closed.GetStatus()
	printJob(ctx, c, after)
	if after.GetRefusals() > before.GetRefusals() {
		return &exitError{code: exitStopped}
	}
	if after.GetCalls() == before.GetCalls() && after.GetFailure() == before.GetFailure() {
		fmt.Fprintln(os.Stderr, "stipend: warning: no call arrived. If the program used a model, it ignores OPENAI_BASE_URL and ANTHROPIC_BASE_URL, and was not metered.")
	}
	if code != 0 {
		return &exitError{code: code}
	}
	return nil
}

// printJob prints the run's ledger, or its totals if the key may not read it.
func printJob(ctx context.Context, c *client.Client, status *pb.JobStatus) {
	fmt.Fprintln(os.Stderr)
	if got, err := c.Runs.GetRun(ctx, &pb.GetRunRequest{RunId: status.GetRunId()}); err == nil {
		show.Ledger(os.Stderr, got.GetRun())
	} else {
		show.Job(os.Stderr, status)
	}
}

// runShimmed is the whole program when a script under `stipend exec` starts it by an agent's name.
func runShimmed(agent string) int {
	code, err := child.Run(context.Background(), agent, os.Args[1:], os.Environ())
	return cmp.Or(report(err), code)
}
