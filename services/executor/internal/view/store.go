package view

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"maps"
	"math"

	"google.golang.org/protobuf/proto"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/graph"
	"github.com/stipend-run/stipend/pkg/principal"
	"github.com/stipend-run/stipend/pkg/projection"
)

// A large run has its summary beside it, so that a listing need not read the rest.
const (
	schema = `
CREATE TABLE runs (position INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, tenant TEXT NOT NULL, principal TEXT NOT NULL,
	state INTEGER NOT NULL, summary BLOB, record BLOB NOT NULL);
CREATE INDEX runs_by_tenant ON runs (tenant);
CREATE INDEX runs_not_completed ON runs (state) WHERE state != 3;`

	largeRecordBytes = 8 << 10
)

// positionOf gives the place in listings of the run that a commit's nth event opens.
func positionOf(sequence uint64, index int) int64 { return int64(sequence)<<20 | int64(index) }

// trim forgets the runs before a position.
func (f *folder) trim(first int64) {
	f.first = first
	maps.DeleteFunc(f.records, func(_ string, r *record) bool { return r.GetPosition() < first })
}

// Drain implements [projection.Folder].
func (f *folder) Drain() (projection.Changes, error) {
	drained, rows, first := f.dirty, make([][]any, len(f.dirty)), f.first
	f.dirty = nil
	for i, r := range drained {
		r.dirty = false
		stored, err := proto.Marshal(r.RunRecord)
		var summary []byte
		if err == nil && len(stored) > largeRecordBytes {
			summary, err = proto.Marshal(r.summary())
		}
		if err != nil {
			return projection.Changes{}, err
		}
		run := r.GetRun()
		rows[i] = []any{r.GetPosition(), run.GetId(), principal.Path(run.GetPrincipal()).Tenant(), run.GetPrincipal(), int64(run.GetState()), summary, stored}
	}
	return projection.Changes{
		Write: func(tx *sql.Tx) error {
			err := projection.Insert(tx, `INSERT OR REPLACE INTO runs`, rows)
			if err == nil && first > 0 {
				_, err = tx.ExecContext(context.Background(), `DELETE FROM runs WHERE position < ?`, first)
			}
			return err
		},
		Stored: func() {
			for _, r := range drained {
				if !r.dirty && graph.Terminal(r.GetRun().GetState()) {
					delete(f.records, r.GetRun().GetId())
				}
			}
		},
	}, nil
}

// find returns a run's record from memory or else from the store, or nil.
func (f *folder) find(ctx context.Context, id string) (*record, error) {
	if r := f.records[id]; r != nil {
		return r, nil
	}
	var data []byte
	switch err := f.db.QueryRowContext(ctx, `SELECT record FROM runs WHERE id = ? AND position >= ?`, id, f.first).Scan(&data); {
	case errors.Is(err, sql.ErrNoRows):
		return nil, nil
	case err != nil:
		return nil, err
	}
	return decode(data)
}

func decode(data []byte) (*record, error) {
	stored := new(pb.RunRecord)
	if err := proto.Unmarshal(data, stored); err != nil {
		return nil, err
	}
	return restore(stored), nil
}

// Query selects runs.
type Query struct {
	Under principal.Path
	State pb.RunState
	// Before is a position that List returned, or zero.
	Before int64
	Limit  int
}

// List returns summaries, newest first, and the position to go on from, or zero.
func (v *View) List(ctx context.Context, q Query) (runs []*pb.Run, next int64, err error) {
	if err := v.Flush(ctx); err != nil {
		return nil, 0, err
	}
	where, args := `position < ?`, []any{cmp.Or(q.Before, math.MaxInt64)}
	if q.Under != "" {
		where, args = where+` AND tenant = ? AND `+projection.UnderPrincipal, append(args, q.Under.Tenant(), string(q.Under), string(q.Under))
	}
	if q.State != pb.RunState_RUN_STATE_UNSPECIFIED {
		if where, args = where+` AND state = ?`, append(args, int64(q.State)); q.State != pb.RunState_RUN_STATE_COMPLETED {
			where += ` AND state != 3` // lets SQLite use the partial index
		}
	}
	//nolint:gosec // the clauses are constants, and the values are bound
	rows, err := v.DB.QueryContext(ctx, `SELECT position, summary, iif(summary IS NULL, record, NULL) FROM runs WHERE `+where+
		` ORDER BY position DESC LIMIT ?`, append(args, q.Limit+1)...)
	if err != nil {
		return nil, 0, err
	}
	defer rows.Close()
	for rows.Next() {
		if len(runs) == q.Limit {
			return runs, next, nil
		}
		var summary, stored []byte
		if err := rows.Scan(&next, &summary, &stored); err != nil {
			return nil, 0, err
		}
		run, err := summaryOf(summary, stored)
		if err != nil {
			return nil, 0, err
		}
		runs = append(runs, run)
	}
	return runs, 0, rows.Err()
}

func summaryOf(summary, stored []byte) (*pb.Run, error) {
	if stored == nil {
		run := new(pb.Run)
		return run, proto.Unmarshal(summary, run)
	}
	r, err := decode(stored)
	if err != nil {
		return nil, err
	}
	return r.summary(), nil
}
