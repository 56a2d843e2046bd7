package view

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"maps"
	"math"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/graph"
	"github.com/stipend-run/stipend/pkg/principal"
	"github.com/stipend-run/stipend/pkg/projection"
)

// A large run has its outline beside it, so that a listing or a page of events need not read the rest.
const (
	schema = `
CREATE TABLE runs (position INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, tenant TEXT NOT NULL, principal TEXT NOT NULL,
	state INTEGER NOT NULL, outline BLOB, record BLOB NOT NULL);
CREATE INDEX runs_by_tenant ON runs (tenant);
CREATE INDEX runs_not_completed ON runs (state) WHERE state != 3;`

	largeRecordBytes = 8 << 10
	// A live run is written whole each time, so large ones are written less often: at about this many bytes a second.
	rewriteRate = 256 << 10
	// outlineColumns are what outlineOf takes.
	outlineColumns = `outline, iif(outline IS NULL, record, NULL)`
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
	rewritten := 0
	for i, r := range drained {
		r.dirty = false
		stored, err := proto.Marshal(r.RunRecord)
		var outline []byte
		if err == nil && len(stored) > largeRecordBytes {
			outline, err = proto.Marshal(&pb.RunRecord{Run: r.summary(), Commits: r.GetCommits()})
			if !Ended(r.RunRecord) {
				rewritten += len(stored)
			}
		}
		if err != nil {
			return projection.Changes{}, err
		}
		run := r.GetRun()
		rows[i] = []any{r.GetPosition(), run.GetId(), principal.Path(run.GetPrincipal()).Tenant(), run.GetPrincipal(), int64(run.GetState()), outline, stored}
	}
	return projection.Changes{
		Rest: time.Duration(rewritten) * time.Second / rewriteRate,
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
	rows, err := v.DB.QueryContext(ctx, `SELECT position, `+outlineColumns+` FROM runs WHERE `+where+
		` ORDER BY position DESC LIMIT ?`, append(args, q.Limit+1)...)
	if err != nil {
		return nil, 0, err
	}
	defer rows.Close()
	for rows.Next() {
		if len(runs) == q.Limit {
			return runs, next, nil
		}
		var outline, stored []byte
		if err := rows.Scan(&next, &outline, &stored); err != nil {
			return nil, 0, err
		}
		found, err := outlineOf(outline, stored)
		if err != nil {
			return nil, 0, err
		}
		runs = append(runs, found.Run)
	}
	return runs, 0, rows.Err()
}

// Outline is [View.Get] with only the run's summary, and so takes little longer for a large run.
func (v *View) Outline(ctx context.Context, id string) (Snapshot, error) {
	if err := v.Sync(ctx); err != nil {
		return Snapshot{}, err
	}
	v.Lock()
	defer v.Unlock()
	if r := v.folder.records[id]; r != nil {
		return Snapshot{r.summary(), slices.Clip(r.GetCommits())}, nil
	}
	var outline, stored []byte
	switch err := v.DB.QueryRowContext(ctx, `SELECT `+outlineColumns+` FROM runs WHERE id = ? AND position >= ?`, id, v.folder.first).Scan(&outline, &stored); {
	case errors.Is(err, sql.ErrNoRows):
		return Snapshot{}, nil
	case err != nil:
		return Snapshot{}, err
	}
	return outlineOf(outline, stored)
}

func outlineOf(outline, stored []byte) (Snapshot, error) {
	if stored == nil {
		r := new(pb.RunRecord)
		err := proto.Unmarshal(outline, r)
		return Snapshot{r.GetRun(), r.GetCommits()}, err
	}
	r, err := decode(stored)
	if err != nil {
		return Snapshot{}, err
	}
	return Snapshot{r.summary(), r.GetCommits()}, nil
}
