// Command stipend runs AI agents under a hard money ceiling.
package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"runtime"
	"runtime/debug"

	"connectrpc.com/connect/v2"
	"github.com/spf13/cobra"

	"github.com/stipend-run/stipend/pkg/config"
	"github.com/stipend-run/stipend/pkg/journal"
	"github.com/stipend-run/stipend/services/cmd/stipend/internal/child"
	"github.com/stipend-run/stipend/services/cmd/stipend/internal/show"
)

const (
	exitFailed  = 1
	exitUsage   = 2
	exitStopped = 3
)

// version is set by the build, or else read from the module.
var version string

// exitError ends the program with a code, and with a message if it has one.
type exitError struct {
	code int
	err  error
}

func (e *exitError) Error() string { return fmt.Sprint(e.err) }

func usageError(format string, args ...any) error {
	return &exitError{exitUsage, fmt.Errorf(format, args...)}
}

func main() {
	if agent := child.Shimmed(); agent != "" {
		os.Exit(runShimmed(agent))
	}
	root := &cobra.Command{
		Use:   "stipend",
		Short: "Run AI agents under a hard money ceiling",
		Long: `Stipend runs AI agents under a hard money ceiling.

Commands use STIPEND_URL and STIPEND_KEY, or else find your local server.
Exit codes: 0 done, 1 failed, 2 usage or configuration, 3 stopped by a budget or limit.`,
		Version:       versionText(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	// Whatever fails before a command begins is a mistake on the command line.
	begun := false
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		err := errors.Join(cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups())
		begun = err == nil
		return err
	}
	root.AddCommand(upCommand(), runCommand(), runsCommand(), approvalsCommand(), keysCommand(), configCommand(), initCommand(), &cobra.Command{
		Use: "version", Short: "Print the version", Args: cobra.NoArgs,
		Run: func(*cobra.Command, []string) { fmt.Println("stipend", versionText()) },
	})
	root.AddCommand(spendCommand(), traceCommand())
	root.AddCommand(consoleCommand())
	root.AddCommand(journalCommand())
	root.AddCommand(memoryCommand())
	root.AddCommand(evalCommand())
	root.AddCommand(serveCommand(), execCommand(), accountsCommand(), unconfirmedCommand(), modelsCommand(), pricesCommand())
	cmd, err := root.ExecuteContextC(context.Background())
	if err != nil && !begun {
		err = usageError("%w\nTry: %s --help", err, cmd.CommandPath())
	}
	os.Exit(report(err))
}

// group is a command that only has subcommands.
func group(use, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: use, Short: short, Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() }}
	cmd.AddCommand(commands...)
	return cmd
}

// report prints an error with what to try next, and returns the exit code.
func report(err error) int {
	if err == nil {
		return 0
	}
	code, text := exitFailed, err.Error()
	if exit, ok := errors.AsType[*exitError](err); ok && exit.err == nil {
		return exit.code
	} else if ok {
		code = exit.code
	} else if _, ok := errors.AsType[config.Faults](err); ok {
		code, text = exitUsage, "the configuration has faults:\n"+text
	} else if dial, ok := errors.AsType[*net.OpError](err); ok && dial.Op == "dial" {
		text = fmt.Sprintf("cannot reach the server: %v\nTry: starting it with `stipend up`, or checking STIPEND_URL", dial)
	} else if remote, ok := errors.AsType[*connect.Error](err); ok {
		text = remote.Message()
		switch remote.Code() {
		case connect.CodeInvalidArgument, connect.CodeAlreadyExists:
			code = exitUsage
		case connect.CodeResourceExhausted:
			code = exitStopped
		case connect.CodeUnauthenticated:
			text += "\nTry: setting STIPEND_KEY to a key of this server"
		default:
		}
	}
	fmt.Fprintln(os.Stderr, "stipend:", show.Text(text))
	return code
}

func versionText() string {
	name := version
	if info, ok := debug.ReadBuildInfo(); ok && name == "" {
		name = info.Main.Version
	}
	return fmt.Sprintf("%s (journal format %d, %s)", name, journal.Format, runtime.Version())
}
