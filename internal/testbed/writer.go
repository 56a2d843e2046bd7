package testbed

import (
	"context"
	"log/slog"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/journal"
)

// Writer puts made-up events into an embedded journal, on a lane that only projections read.
type Writer struct {
	*journal.Journal
	lane     *journal.Lane
	embedded *journal.Embedded
}

// stateless is the machine of a lane that decides nothing.
type stateless struct{}

func (stateless) Apply(*pb.Event) error     { return nil }
func (stateless) Snapshot() ([]byte, error) { return nil, nil }
func (stateless) Restore([]byte) error      { return nil }

// NewWriter opens or creates the journal in a folder.
func NewWriter(ctx context.Context, dir string) (w *Writer, err error) {
	w, log := new(Writer), slog.New(slog.DiscardHandler)
	if w.embedded, err = journal.Embed(dir, log); err != nil {
		return nil, err
	}
	if w.Journal, err = journal.Open(ctx, w.embedded.Conn, log); err == nil {
		w.lane, err = w.Own(ctx, "journal.testbed", stateless{})
	}
	if err != nil {
		w.embedded.Close()
	}
	return w, err
}

// Write commits events.
func (w *Writer) Write(ctx context.Context, events ...*pb.Event) error {
	return w.lane.Commit(ctx, func(tx *journal.Tx) error {
		tx.Emit(events...)
		return nil
	})
}

// Close frees the folder.
func (w *Writer) Close(ctx context.Context) {
	w.lane.Close(ctx)
	w.embedded.Close()
}
