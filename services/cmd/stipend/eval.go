package main

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/url"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/stipend-run/stipend/pkg/answer"
	"github.com/stipend-run/stipend/pkg/config"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/money"
	"github.com/stipend-run/stipend/pkg/schema"
	"github.com/stipend-run/stipend/services/cmd/stipend/internal/eval"
	"github.com/stipend-run/stipend/services/cmd/stipend/internal/show"
)

type evalOptions struct {
	folders
	eval                          eval.Eval
	runner                        eval.Runner
	tuner                         eval.Tuner
	strategies                    []string
	budget, taskBudget, tolerance string
	schema, out                   string
	tune, json                    bool
}

func evalCommand() *cobra.Command {
	o := new(evalOptions)
	cmd := &cobra.Command{
		Use: "eval TASKS", Short: "Compare strategies on a task set by cost and quality, or tune a cascade", Args: cobra.ExactArgs(1),
		Long: `Compare strategies on a task set by cost and quality, or tune a cascade.

TASKS is JSON Lines or CSV, with a prompt and optionally an id and an expected answer.
A strategy is always-frontier, cheapest-retries, cascade, a cascade of evals.yaml, a tier or a provider/model.
The table, an SVG plot and a JSON report go to a new folder. Ctrl-C lets the started tasks end, and reports on them.`,
		Example: `  stipend eval tasks.jsonl --budget 2
  stipend eval train.csv --match --field answer --tune > tuned.yaml`,
		RunE: func(cmd *cobra.Command, args []string) error { return o.run(cmd, args[0]) },
	}
	o.configFlag(cmd)
	flags := cmd.Flags()
	flags.StringSliceVar(&o.strategies, "strategy", nil, "what to compare (default: the three built-in strategies; with --tune, every tier)")
	flags.StringVar(&o.budget, "budget", "", "the ceiling of the whole eval (default: eval.budget)")
	flags.StringVar(&o.taskBudget, "task-budget", "", "the ceiling of one answer or judgement (default: eval.task_budget)")
	flags.StringVar(&o.runner.Principal, "principal", "", "who pays: tenant/project/user (default: the key's)")
	flags.StringVar(&o.runner.JobKey, "job-key", "", "repeating the command with this key buys no run again (default: a new key)")
	flags.BoolVar(&o.eval.Match, "match", false, "score by comparing with the expected answer, not with the judge")
	flags.StringVar(&o.eval.Field, "field", "", "the JSON field of an answer that --match and the tuned agreement compare (default: all of it)")
	flags.IntVar(&o.eval.Parallel, "parallel", 8, "tasks at a time")
	flags.StringVar(&o.out, "out", "", "the folder for table.txt, plot.svg and report.json (default: one named after the job key)")
	flags.BoolVar(&o.json, "json", false, "print the report as JSON")
	flags.BoolVar(&o.tune, "tune", false, "ask each tier or model once, pick a ladder and a check, and print them as YAML")
	flags.StringSliceVar(&o.tuner.Checks, "check", nil, "the checks that --tune tries: agreement, judge, schema (default: all; schema needs --schema)")
	flags.StringVar(&o.schema, "schema", "", "a JSON Schema file for --tune to try as a check")
	flags.StringVar(&o.tolerance, "tolerance", "", "how much of the best model's resolved rate --tune may give up, like 1% (default: eval.tolerance)")
	return cmd
}

// check finds what is wrong with the command line and the task set, before any server is asked.
func (o *evalOptions) check(cmd *cobra.Command, path string) (tasks []eval.Task, err error) {
	const mostParallel, longestKey = 256, 200
	text, err := readText(path)
	if err != nil {
		return nil, usageError("%w", err)
	} else if tasks, err = eval.ReadTasks(text); err != nil {
		return nil, usageError("%s: %w", path, err)
	}
	bare := slices.IndexFunc(tasks, func(t eval.Task) bool { return answer.Of(t.Expected, "").Empty() })
	switch {
	case o.eval.Match && bare >= 0:
		return nil, usageError("%s: task %.80q has no expected answer, which --match needs", path, tasks[bare].ID)
	case o.eval.Parallel < 1 || o.eval.Parallel > mostParallel:
		return nil, usageError("--parallel is from 1 to %d", mostParallel)
	case len(o.runner.JobKey) > longestKey:
		return nil, usageError("--job-key has at most %d bytes", longestKey)
	case !o.tune && (len(o.tuner.Checks) > 0 || o.schema+o.tolerance != ""):
		return nil, usageError("--check, --schema and --tolerance are for --tune")
	case !o.tune && !o.eval.Match && o.eval.Field != "":
		return nil, usageError("--field is for --match and --tune")
	case o.tune:
		err = o.checkTuning()
	}
	return tasks, cmp.Or(err, checkAmount(cmd, "budget"), checkAmount(cmd, "task-budget"))
}

func (o *evalOptions) checkTuning() error {
	possible := []string{config.CheckAgreement, config.CheckJudge}
	if o.schema != "" {
		var document map[string]any
		text, err := readText(o.schema)
		if err = cmp.Or(err, json.Unmarshal([]byte(text), &document)); err == nil {
			o.tuner.Schema, err = schema.New(document)
		}
		if err != nil {
			return usageError("--schema: %w", err)
		}
		possible = append(possible, config.CheckSchema)
	}
	for _, check := range o.tuner.Checks {
		if !slices.Contains(possible, check) {
			return usageError("--check is agreement, judge, or with --schema, schema; not %.40q", check)
		}
	}
	if len(o.tuner.Checks) == 0 {
		o.tuner.Checks = possible
	}
	o.tuner.Field, o.eval.Blind = o.eval.Field, slices.Contains(o.tuner.Checks, config.CheckJudge)
	return nil
}

// complete fills in the server's settings.
func (o *evalOptions) complete(settings *pb.GetEvalSettingsResponse) error {
	var tolerance money.Fraction
	if err := tolerance.UnmarshalText([]byte(cmp.Or(o.tolerance, settings.GetTolerance()))); err != nil || tolerance >= money.Whole {
		return usageError("--tolerance is a share below 1, like 0.01 or 1%%")
	}
	o.tuner.Tolerance = money.Amount(tolerance).Float()
	o.runner.Budget, o.runner.TaskBudget = money.Of(cmp.Or(o.budget, settings.GetBudget())), money.Of(cmp.Or(o.taskBudget, settings.GetTaskBudget()))
	o.runner.JobKey = cmp.Or(o.runner.JobKey, strings.ToLower(rand.Text()[:10]))
	o.out = cmp.Or(o.out, "eval-"+url.PathEscape(o.runner.JobKey))
	if len(o.strategies) == 0 && o.tune {
		o.strategies = settings.GetTiers()
	} else if len(o.strategies) == 0 {
		o.strategies = []string{eval.AlwaysFrontier, eval.CheapestRetries, eval.WholeLadder}
	}
	for i, name := range o.strategies {
		strategy, err := eval.StrategyOf(strings.TrimSpace(name), settings)
		switch {
		case err != nil:
			return usageError("--strategy: %w", err)
		case slices.Index(o.strategies, name) < i:
			return usageError("--strategy names %.80q twice", name)
		case o.tune && (!slices.Equal(strategy.Cascade.GetLadder(), []string{strategy.Name}) || i == eval.MostModels):
			return usageError("with --tune, --strategy names at most %d tiers or models to build a ladder from; not %.80q", eval.MostModels, name)
		}
		o.eval.Strategies = append(o.eval.Strategies, strategy)
	}
	return nil
}

func (o *evalOptions) run(cmd *cobra.Command, path string) error {
	tasks, err := o.check(cmd, path)
	if err != nil {
		return err
	}
	ctx := cmd.Context()
	c, done, err := connectTo(ctx, &o.folders)
	if err != nil {
		return err
	}
	defer done()
	settings, err := c.Evals.GetEvalSettings(ctx, &pb.GetEvalSettingsRequest{})
	if err != nil {
		return err
	} else if err := o.complete(settings); err != nil {
		return err
	} else if err := os.MkdirAll(o.out, 0o750); err != nil { // found out before money is spent
		return usageError("--out: %w", err)
	}
	o.runner.Runs, o.eval.Runner, o.eval.Settings = c.Runs, &o.runner, settings
	rows, stopped := o.measure(ctx, tasks, settings.GetCurrency())
	report := &eval.Report{
		Tasks: len(tasks), Done: len(rows), JobKey: o.runner.JobKey, Currency: settings.GetCurrency(), Simulated: settings.GetSimulated(),
		Budget: o.runner.Budget, Used: o.runner.Used(), Strategies: eval.Summarize(o.eval.Strategies, rows), Outcomes: slices.Concat(rows...),
	}
	if len(rows) == 0 {
		_ = os.Remove(o.out) // only if it is empty
		return o.ending(report, stopped)
	}
	if o.tune && stopped == nil {
		report.Tuned, err = o.tuner.Tune(o.eval.Strategies, rows)
	}
	return cmp.Or(o.write(report), o.ending(report, stopped), err)
}

func (o *evalOptions) measure(ctx context.Context, tasks []eval.Task, currency string) ([][]eval.Outcome, error) {
	interrupted, release := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer release()
	context.AfterFunc(interrupted, release) // a second one ends the command at once
	expecting := len(slices.DeleteFunc(slices.Clone(tasks), func(t eval.Task) bool { return t.Expected == "" }))
	fmt.Fprintf(os.Stderr, "%d tasks, %d with an expected answer; %d strategies; budget %v %s; job key %s\n",
		len(tasks), expecting, len(o.eval.Strategies), o.runner.Budget, currency, show.Line(o.runner.JobKey))
	bar := show.NewBar(os.Stderr, len(tasks))
	defer bar.Close()
	o.eval.Progress = func() { bar.Step(fmt.Sprintf("tasks, used %v", o.runner.Used())) }
	return o.eval.Run(ctx, tasks, interrupted.Done())
}

// ending gives the exit code of an eval that stopped early or judged nothing.
func (o *evalOptions) ending(report *eval.Report, stopped error) error {
	_, exhausted := errors.AsType[*eval.StoppedError](stopped)
	advice := fmt.Errorf("stopped after %d of %d tasks: %w\nTry: the same command with --job-key %s, which buys no run again", report.Done, report.Tasks, stopped, report.JobKey)
	switch {
	case exhausted:
		return &exitError{exitStopped, advice}
	case stopped != nil && report.Used > 0:
		return &exitError{exitFailed, advice}
	case stopped == nil && !slices.ContainsFunc(report.Strategies, func(s eval.Summary) bool { return s.JudgeFailed < s.Tasks }):
		return errors.New("no answer could be judged: " + report.Strategies[0].JudgeTrouble)
	case stopped == nil && !slices.ContainsFunc(report.Outcomes, func(o eval.Outcome) bool { return o.Answer != "" || o.Trouble == "" }):
		return errors.New("no task was answered: " + report.Strategies[0].Trouble)
	}
	return stopped
}

// write prints the table, or with --tune the YAML alone, so that it can be redirected. It also writes the files.
func (o *evalOptions) write(report *eval.Report) error {
	table := func(w io.Writer) error { report.WriteTable(w); return nil }
	asJSON := func(w io.Writer) error { return json.NewEncoder(w).Encode(report) }
	files := map[string]func(io.Writer) error{"table.txt": table, "plot.svg": report.WritePlot, "report.json": asJSON}
	printed := table
	if o.tune {
		report.WriteTable(os.Stderr)
		if printed = func(io.Writer) error { return nil }; report.Tuned != nil {
			printed, files["tuned.yaml"] = report.Tuned.WriteYAML, report.Tuned.WriteYAML
		}
	}
	if o.json {
		printed = asJSON
	}
	var err error
	for name, write := range files {
		var content bytes.Buffer
		err = cmp.Or(err, write(&content), os.WriteFile(filepath.Join(o.out, name), content.Bytes(), 0o600))
	}
	if err = cmp.Or(printed(os.Stdout), err); err == nil {
		fmt.Fprintf(os.Stderr, "Wrote %s in %s\n", strings.Join(slices.Sorted(maps.Keys(files)), ", "), show.Line(o.out))
	}
	return err
}
