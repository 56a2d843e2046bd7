// Package reports holds the benchmark of spend reports.
package reports

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"connectrpc.com/connect/v2"

	"github.com/stipend-run/stipend/internal/testbed"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/proofs/internal/harness"
)

// Spend times the commands as a user runs them, the process's start included.
var Spend = harness.Proof{
	Name: "bench-spend", Group: "bench", About: "spend reports over 100,000 and 1,000,000 charges",
	Run: func(ctx context.Context, r *harness.Report) error {
		return errors.Join(measure(ctx, r, 100_000), measure(ctx, r, 1_000_000))
	},
}

func measure(ctx context.Context, r *harness.Report, charges int) error {
	home, err := r.TempDir()
	if err != nil {
		return err
	}
	past, err := writeHistory(ctx, filepath.Join(home, "data", "journal"), charges, r.Arguments.Seed)
	if err = errors.Join(err, testbed.Files{}.Write(filepath.Join(home, "config"))); err != nil {
		return err
	}
	began := time.Now()
	server, err := r.Up(ctx, home)
	if err != nil {
		return err
	}
	defer server.Stop()
	report, err := server.Spend.GetSpend(ctx, &pb.GetSpendRequest{})
	for connect.CodeOf(err) == connect.CodeUnavailable && time.Since(began) < 10*time.Minute {
		report, err = server.Spend.GetSpend(ctx, &pb.GetSpendRequest{})
	}
	if err != nil {
		return err
	}
	took := map[string]int64{"rebuild": time.Since(began).Milliseconds()}
	total := report.GetTotal()
	r.Check(fmt.Sprintf("%d charges add up", charges), total.GetSpent() == past.spent.String() && total.GetSettledCharges() == int64(charges), "%s of %v", total.GetSpent(), past.spent)
	for connect.CodeOf(errorOf(server.Runs.GetRun(ctx, &pb.GetRunRequest{RunId: past.lastRun}))) == connect.CodeUnavailable && ctx.Err() == nil {
		continue // the graph projection is being built too, and would share the cores
	}

	for _, flags := range []string{
		"--by principal,model", "--since 30d --by day,model", "--by month,project --time-zone Asia/Kolkata", "--by run --limit 20", "--run RUN",
		"charges --principal tenant1/project1 --since 7d", "charges --csv",
	} {
		args := strings.Fields("spend " + strings.Replace(flags, "RUN", past.lastRun, 1))
		command := exec.CommandContext(ctx, r.Arguments.Binary, args...)
		command.Env, began = testbed.Environ(home, "STIPEND_URL="+server.URL, "STIPEND_KEY="+testbed.AdminKey), time.Now()
		lines, err := countLines(command)
		if err != nil {
			return fmt.Errorf("spend %s: %w", flags, err)
		}
		if took[flags] = time.Since(began).Milliseconds(); flags == "charges --csv" {
			r.Check(fmt.Sprintf("%d charges are listed", charges), lines == charges+1, "%d lines", lines)
		}
	}
	r.Fact(fmt.Sprintf("ms with %d charges", charges), took)
	return nil
}

func errorOf[T any](_ T, err error) error { return err }

func countLines(command *exec.Cmd) (lines int, err error) {
	out, err := command.StdoutPipe()
	if err == nil {
		err = command.Start()
	}
	if err != nil {
		return 0, err
	}
	for scanner := bufio.NewScanner(out); scanner.Scan(); {
		lines++
	}
	return lines, command.Wait()
}
