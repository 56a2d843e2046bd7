package server

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/stipend-run/stipend/pkg/journal"
	"github.com/stipend-run/stipend/services/executor"
	"github.com/stipend-run/stipend/services/telemetry"
)

// ErrNoJournal means that a data folder has never been served.
var ErrNoJournal = errors.New("there is no journal")

// Offline is a journal and its data folder with no service on them, so nothing is spent or sent.
type Offline struct {
	*journal.Journal
	s *Server
}

// OpenOffline opens the journal of a data folder, which it locks, or else the one in the options' NATS.
func OpenOffline(ctx context.Context, o Options, create bool) (_ *Offline, err error) {
	s := &Server{Options: o}
	defer func() {
		if err != nil {
			s.Stop()
		}
	}()
	if o.NATS == nil {
		if _, err := os.Stat(filepath.Join(o.DataDir, "journal")); !create && errors.Is(err, fs.ErrNotExist) {
			return nil, fmt.Errorf("%w in %s\nTry: another folder with --data", ErrNoJournal, o.DataDir)
		}
		if err := s.claimData(); err != nil {
			return nil, err
		}
	}
	if err := s.openJournal(ctx); err != nil {
		return nil, err
	}
	if s.Fresh && !create {
		return nil, fmt.Errorf("%w there, or it is empty", ErrNoJournal)
	}
	return &Offline{s.journal, s}, nil
}

// Close frees the folder.
func (o *Offline) Close() { o.s.Stop() }

// RebuildStores deletes the folder's query stores. It builds the two large ones again, and leaves any other to the next start.
// The span exporter's stays, since it says what has been sent.
func (o *Offline) RebuildStores(ctx context.Context) error {
	s := o.s
	if err := s.Reload(); err != nil {
		return err
	}
	dir := filepath.Dir(s.storePath("graph"))
	stores, _ := os.ReadDir(dir) // there may be none
	for _, store := range stores {
		if path := filepath.Join(dir, store.Name()); !strings.HasPrefix(path, s.storePath("spans")) {
			if err := os.RemoveAll(path); err != nil {
				return err
			}
		}
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return executor.BuildStore(ctx, s.journal, s.storePath("graph"), s.Log) })
	group.Go(func() error {
		return telemetry.BuildStore(ctx, telemetry.Options{Journal: s.journal, Config: &s.Config, Log: s.Log, Getenv: s.Getenv, SpendPath: s.storePath("spend")})
	})
	return group.Wait()
}
