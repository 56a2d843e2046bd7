package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/stipend-run/stipend/pkg/journal"
	"github.com/stipend-run/stipend/services/cmd/stipend/internal/broker"
	"github.com/stipend-run/stipend/services/cmd/stipend/internal/local"
	"github.com/stipend-run/stipend/services/cmd/stipend/internal/server"
	"github.com/stipend-run/stipend/services/cmd/stipend/internal/show"
)

const whichJournal = `

It reads the journal of the server that commands talk to, with the admin key. If none is running, or with
--data, it reads a data folder that no server is using. With --nats, it reads a cluster's.`

// journalOptions say which journal a command works on.
type journalOptions struct {
	folders
	nats broker.Options
	json bool
}

func journalCommand() *cobra.Command {
	var o journalOptions
	commands := []*cobra.Command{{
		Use: "verify [BACKUP]", Short: "Replay the journal or a backup, and print its balances", Args: cobra.MaximumNArgs(1), RunE: o.run(o.verify),
		Long: "Replay the journal or a backup from its start. Check every hash chain, event and checkpoint, and print each tenant's balance." + whichJournal,
	}, {
		Use: "backup FILE", Short: "Copy the journal to a file, while it is in use", Args: cobra.ExactArgs(1), RunE: o.run(o.backup),
		Long: "Copy the journal as of one moment to a file, or to standard output for -, and verify it on the way.\nThe file holds prompts and answers." + whichJournal,
	}, {
		Use: "restore FILE", Short: "Fill a new data folder or cluster from a backup", Args: cobra.ExactArgs(1), RunE: o.run(o.restore),
		Long: "Fill a new data folder or cluster from a backup, or from standard input for -. It never overwrites a journal.\nWhat was spent after the backup is not in it, and can be spent again.",
	}, {
		Use: "rebuild", Short: "Build a data folder's checkpoints and query stores again", Args: cobra.NoArgs, RunE: o.run(o.rebuild),
		Long: "Verify a data folder's journal, and build its checkpoints and query stores again from the events. Stop its server first.",
	}}
	for _, cmd := range commands {
		flags := cmd.Flags()
		flags.StringVar(&o.data, "data", "", "data folder (default: $STIPEND_DATA, or ~/.local/share/stipend)")
		flags.BoolVar(&o.json, "json", false, "print the findings as JSON")
		if cmd.Name() != "rebuild" {
			o.nats.Flags(flags)
			cmd.MarkFlagsMutuallyExclusive("data", "nats")
		}
		if cmd.Name() == "rebuild" || cmd.Name() == "restore" {
			o.configFlag(cmd)
		}
	}
	return group("journal", "Verify, back up, restore and rebuild the journal", commands...)
}

// run makes a command's body from one that gives findings.
func (o *journalOptions) run(body func(ctx context.Context, file string) (*journal.Findings, error)) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
		defer stop()
		context.AfterFunc(ctx, stop) // a second signal ends the process at once
		if cmd.Flags().Lookup("nats") != nil && o.data == "" && (len(args) == 0 || cmd.Name() != "verify") {
			o.nats.URL = cmp.Or(o.nats.URL, os.Getenv("STIPEND_NATS"))
		}
		file, out := append(args, "")[0], os.Stdout
		if file == "-" && cmd.Name() == "backup" {
			out = os.Stderr
		}
		found, err := body(ctx, file)
		if err != nil {
			return err
		}
		if err := show.Findings(out, found, o.json); err != nil || len(found.Wrong) == 0 {
			return err
		}
		return fmt.Errorf("the events are whole, but the checkpoints of %v differ from them\nTry: stopping the server, and `stipend journal rebuild`", found.Wrong)
	}
}

func (o *journalOptions) verify(ctx context.Context, file string) (*journal.Findings, error) {
	open := o.source
	if file != "" {
		if o.data != "" || o.nats.URL != "" {
			return nil, usageError("give a backup, --data or --nats, not two of them")
		}
		open = func(context.Context) (journal.Source, func(), error) { return readBackup(file) }
	}
	source, done, err := open(ctx)
	if err != nil {
		return nil, err
	}
	defer done()
	return journal.Verify(ctx, source, server.Machines, nil)
}

func (o *journalOptions) backup(ctx context.Context, file string) (found *journal.Findings, err error) {
	source, done, err := o.source(ctx)
	if err != nil {
		return nil, err
	}
	defer done()
	write := func(w io.Writer) (err error) {
		found, err = journal.WriteBackup(ctx, w, source, server.Machines)
		return err
	}
	switch info, statErr := os.Stat(file); {
	case file == "-":
		err = write(os.Stdout)
	case statErr == nil && !info.Mode().IsRegular():
		err = usageError("%s is not a file\nTry: a file's name, or - for standard output", file)
	case statErr == nil: // it may be the only good backup, and this journal an empty or older one
		err = usageError("%s exists already\nTry: another name, or removing it first", file)
	default:
		err = local.WriteWith(file, write)
	}
	return found, err
}

func (o *journalOptions) restore(ctx context.Context, file string) (*journal.Findings, error) {
	source, done, err := readBackup(file)
	if err != nil {
		return nil, err
	}
	defer done()
	offline, closeOffline, err := o.offline(ctx, true)
	if err != nil {
		return nil, err
	}
	defer closeOffline()
	found, err := offline.Restore(ctx, source, server.Machines)
	if errors.Is(err, journal.ErrNotEmpty) {
		return nil, usageError("%w, and a restore overwrites none\nTry: a new folder with --data, or a new NATS account with --nats", err)
	} else if err != nil {
		return nil, err
	}
	return found, o.derive(ctx, offline)
}

func (o *journalOptions) rebuild(ctx context.Context, _ string) (*journal.Findings, error) {
	offline, done, err := o.offline(ctx, false)
	if err != nil {
		return nil, err
	}
	defer done()
	found, err := journal.Verify(ctx, offline.Export, server.Machines, nil)
	if err != nil {
		return nil, err
	}
	found.Wrong = nil
	return found, o.derive(ctx, offline)
}

// derive makes what the events give, so that the next start is quick. A cluster's processes build their own stores.
func (o *journalOptions) derive(ctx context.Context, offline *server.Offline) error {
	err := offline.Rebuild(ctx, server.Machines)
	if err == nil && o.nats.URL == "" {
		err = offline.RebuildStores(ctx)
	}
	if err != nil {
		return fmt.Errorf("the journal is whole, and the next start builds what this did not: %w", err)
	}
	return nil
}

// source opens the journal that the flags name, or else the server's, or else the default folder's.
func (o *journalOptions) source(ctx context.Context) (_ journal.Source, done func(), _ error) {
	if o.data == "" && o.nats.URL == "" {
		if c, _, err := find(); err == nil {
			done, _ := local.Attend(ctx) // keeps a server that was started on demand
			return c.Export, done, nil
		} else if !errors.Is(err, errNoServer) {
			return nil, nil, err
		}
	}
	offline, done, err := o.offline(ctx, false)
	if errors.Is(err, server.ErrDataInUse) {
		return nil, nil, fmt.Errorf("%w\nTry: leaving --data out, to read through that server", server.ErrDataInUse)
	} else if err != nil {
		return nil, nil, err
	}
	return offline.Export, done, nil
}

func (o *journalOptions) offline(ctx context.Context, create bool) (_ *server.Offline, done func(), err error) {
	options := server.Options{ConfigDir: o.configDir(), Getenv: os.Getenv, Log: slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn}))}
	if o.nats.URL != "" {
		options.NATS, err = broker.Connect(ctx, o.nats, options.Log)
	} else {
		options.DataDir, err = o.dataDir()
	}
	if err != nil {
		return nil, nil, err
	}
	offline, err := server.OpenOffline(ctx, options, create)
	if err != nil {
		options.NATS.Close()
		return nil, nil, err
	}
	return offline, func() {
		offline.Close()
		options.NATS.Close()
	}, nil
}

func readBackup(path string) (_ journal.Source, done func(), err error) {
	file := os.Stdin
	if path != "-" {
		if file, err = os.Open(path); err != nil {
			return nil, nil, usageError("%w", err)
		}
	}
	return func(ctx context.Context, sink journal.Sink) error {
		if err := journal.ReadBackup(file)(ctx, sink); err != nil {
			return fmt.Errorf("%s: %w", file.Name(), err)
		}
		return nil
	}, func() { _ = file.Close() }, nil
}
