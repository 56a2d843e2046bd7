// Package export is the projection that sends spans to an OTLP collector.
//
// Its position is stored only once the collector has every span up to there,
// so the journal is the buffer during an outage. The store has the events of
// unfinished runs, from which their open spans are rebuilt after a restart.
// A run that ends before the next write never reaches the store.
package export

import (
	"context"
	"database/sql"
	"errors"
	"slices"

	"go.opentelemetry.io/otel/trace"
	"google.golang.org/protobuf/proto"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/projection"
	"github.com/stipend-run/stipend/pkg/relay"
	"github.com/stipend-run/stipend/services/telemetry/internal/span"
)

// Schema is the store's. Each row has some of a run's events, as a Commit.
const Schema = `
CREATE TABLE unfinished (run TEXT NOT NULL, trace BLOB NOT NULL, events BLOB NOT NULL);
CREATE INDEX unfinished_by_run ON unfinished (run);`

// Folder folds events into spans.
type Folder struct {
	// DB is the projection's store. Set it before the first fold.
	DB *sql.DB

	collector *Collector
	relay     *relay.Relay
	capture   bool
	runs      map[string]*run
	changed   map[string]*run
	finished  []*span.Span
	// finishedBy has the commit that finished each of those, and sequence is the one being folded.
	finishedBy []uint64
	sequence   uint64
}

type run struct {
	*span.Builder
	unsaved []*pb.Event
	stored  bool
}

// NewFolder returns a folder that sends to a collector what no other replica has sent.
func NewFolder(collector *Collector, turns *relay.Relay, capture bool) *Folder {
	return &Folder{collector: collector, relay: turns, capture: capture, runs: map[string]*run{}, changed: map[string]*run{}}
}

// Fold implements [projection.Folder].
func (f *Folder) Fold(sequence uint64, events []*pb.Event) error {
	f.sequence = sequence
	for _, e := range events {
		r, err := f.runOf(e)
		if err != nil {
			return err
		} else if r == nil {
			continue
		}
		r.Apply(e)
		id := e.GetRunId()
		if r.Final() && !r.stored {
			delete(f.runs, id)
			delete(f.changed, id)
			continue
		}
		if r.unsaved = append(r.unsaved, e); len(r.unsaved) == 1 {
			f.runs[id], f.changed[id] = r, r
		}
	}
	return nil
}

func (f *Folder) runOf(e *pb.Event) (*run, error) {
	if e.GetRunOpened() == nil {
		return f.find(e.GetRunId())
	}
	var parentTrace trace.TraceID
	if parent, err := f.find(e.GetRunOpened().GetParent().GetRunId()); err != nil {
		return nil, err
	} else if parent != nil {
		parentTrace = parent.TraceID()
	}
	r := &run{Builder: span.New(e, parentTrace, f.capture)}
	r.Finished = f.finish
	return r, nil
}

func (f *Folder) finish(s *span.Span) {
	f.finished, f.finishedBy = append(f.finished, s), append(f.finishedBy, f.sequence)
}

func (f *Folder) send(ctx context.Context, spans []*span.Span, finishedBy []uint64) error {
	if len(spans) == 0 {
		return nil
	}
	return f.relay.Send(ctx, finishedBy[len(spans)-1], func(ctx context.Context, sent uint64) error {
		first, _ := slices.BinarySearch(finishedBy, sent+1)
		return f.collector.Send(ctx, spans[first:])
	})
}

// find returns a run from memory, or else rebuilt from the store, or nil.
func (f *Folder) find(id string) (*run, error) {
	r := f.runs[id]
	if r != nil || id == "" {
		return r, nil
	}
	var traceID, packed sql.RawBytes
	err := projection.Each(context.Background(), f.DB, `SELECT trace, events FROM unfinished WHERE run = ? ORDER BY rowid`, []any{id}, []any{&traceID, &packed}, func() error {
		stored := new(pb.Commit)
		if err := proto.Unmarshal(packed, stored); err != nil {
			return err
		}
		for _, e := range stored.GetEvents() {
			if r == nil {
				r = &run{Builder: span.New(e, trace.TraceID(traceID), f.capture), stored: true}
			}
			r.Apply(e)
		}
		return nil
	})
	if r != nil { // the spans that those events finished have been sent
		f.runs[id], r.Finished = r, f.finish
	}
	return r, err
}

// Drain implements [projection.Folder].
func (f *Folder) Drain() (projection.Changes, error) {
	changed, finished, finishedBy := f.changed, f.finished, f.finishedBy
	f.changed, f.finished, f.finishedBy = map[string]*run{}, nil, nil
	var rows [][]any
	var final []string
	for id, r := range changed {
		if r.Final() {
			final = append(final, id)
		} else if packed, err := proto.Marshal(&pb.Commit{Events: r.unsaved}); err != nil {
			return projection.Changes{}, err
		} else {
			traceID := r.TraceID()
			rows = append(rows, []any{id, traceID[:], packed})
		}
		r.unsaved, r.stored = nil, true
	}
	return projection.Changes{
		Send: func(ctx context.Context) error { return f.send(ctx, finished, finishedBy) },
		Write: func(tx *sql.Tx) (err error) {
			for _, id := range final {
				_, failed := tx.ExecContext(context.Background(), `DELETE FROM unfinished WHERE run = ?`, id)
				err = errors.Join(err, failed)
			}
			return errors.Join(err, projection.Insert(tx, `INSERT INTO unfinished`, rows))
		},
		Stored: func() {
			for id, r := range changed {
				if r.Ended() && len(r.unsaved) == 0 { // a correction will find it in the store
					delete(f.runs, id)
				}
			}
		},
	}, nil
}
