// Package view is the graph projection: each run as users see it, with its nodes and its ledger.
//
// Live runs, and those that have just ended, are in memory. The rest are in SQLite.
package view

import (
	"context"
	"database/sql"
	"log/slog"
	"slices"
	"time"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/graph"
	"github.com/stipend-run/stipend/pkg/journal"
	"github.com/stipend-run/stipend/pkg/projection"
)

// checkEvery is how often a waiting reader makes sure that the projection is not simply behind.
const checkEvery = 5 * time.Second

// View answers questions about runs.
type View struct {
	*projection.Projection
	folder *folder
}

// Snapshot is a run at one moment. Nothing in it may be changed.
type Snapshot struct {
	Run *pb.Run
	// Commits are the journal's commits that hold the run's events.
	Commits []uint64
}

// Condition is something about a run to wait for.
type Condition func(*pb.RunRecord) bool

// Started holds once the run is durable.
func Started(r *pb.RunRecord) bool { return r.GetStarted() }

// Settled holds in any state but running.
func Settled(r *pb.RunRecord) bool { return r.GetRun().GetState() != pb.RunState_RUN_STATE_RUNNING }

// Ended holds after the terminal event.
func Ended(r *pb.RunRecord) bool { return graph.Terminal(r.GetRun().GetState()) }

type folder struct {
	db      *sql.DB
	records map[string]*record
	dirty   []*record
	waiters map[string][]*waiter
	// first is the position before which retention has removed the runs.
	first int64
}

type waiter struct {
	until Condition
	met   chan Snapshot
}

// Open opens the store. [projection.Projection.Run] keeps it up to date.
func Open(ctx context.Context, j *journal.Journal, path string, log *slog.Logger) (*View, error) {
	f := &folder{records: map[string]*record{}, waiters: map[string][]*waiter{}}
	p, err := projection.Open(ctx, j, path, schema, f, log)
	if err != nil {
		return nil, err
	}
	f.db = p.DB
	return &View{p, f}, nil
}

// Fold implements [projection.Folder].
func (f *folder) Fold(sequence uint64, events []*pb.Event) error {
	var watched []*record
	for i, e := range events {
		if trimmed := e.GetTrimmed(); trimmed != nil {
			f.trim(positionOf(trimmed.GetBefore(), 0))
		}
		if e.GetRunId() == "" {
			continue
		}
		var r *record
		if e.GetRunOpened() != nil {
			r = open(e, positionOf(sequence, i))
		} else if found, err := f.find(context.Background(), e.GetRunId()); err != nil {
			return err
		} else if r = found; r == nil {
			continue
		}
		// What a sub-run holds and spends is in the ledger of every run above it.
		for e := e; r != nil; {
			r.apply(e)
			if f.touch(r, sequence) {
				watched = append(watched, r)
			}
			parent := r.GetRun().GetParent()
			if e = lifted(e, parent); e == nil {
				break
			}
			var err error
			if r, err = f.find(context.Background(), parent.GetRunId()); err != nil {
				return err
			}
		}
	}
	for _, r := range watched {
		f.forget(r.GetRun().GetId(), func(w *waiter) bool {
			met := w.until(r.RunRecord)
			if met {
				w.met <- r.snapshot()
			}
			return met
		})
	}
	return nil
}

// touch notes that a commit has changed a record, and reports whether that is news to somebody who waits.
func (f *folder) touch(r *record, sequence uint64) bool {
	id := r.GetRun().GetId()
	if !r.dirty {
		r.dirty, f.dirty, f.records[id] = true, append(f.dirty, r), r
	}
	if n := len(r.GetCommits()); n > 0 && r.GetCommits()[n-1] == sequence {
		return false
	}
	r.Commits = append(r.Commits, sequence)
	return len(f.waiters[id]) > 0
}

func (f *folder) forget(id string, which func(*waiter) bool) {
	if f.waiters[id] = slices.DeleteFunc(f.waiters[id], which); len(f.waiters[id]) == 0 {
		delete(f.waiters, id)
	}
}

// Get returns a run with everything that was committed before the call. Its Run is nil if there is none.
func (v *View) Get(ctx context.Context, id string) (Snapshot, error) {
	if err := v.Sync(ctx); err != nil {
		return Snapshot{}, err
	}
	v.Lock()
	defer v.Unlock()
	r, err := v.folder.find(ctx, id)
	if r == nil {
		return Snapshot{}, err
	}
	return r.snapshot(), nil
}

// Approval says how one of a run's approvals stands, or that there is none by that id.
func (v *View) Approval(ctx context.Context, runID, id string) (pb.ApprovalState, error) {
	if err := v.Sync(ctx); err != nil {
		return 0, err
	}
	v.Lock()
	defer v.Unlock()
	r, err := v.folder.find(ctx, runID)
	if r == nil {
		return 0, err
	}
	return r.GetResolved()[id], nil
}

// Await returns a run that is known to be in the journal, once a condition holds.
func (v *View) Await(ctx context.Context, id string, until Condition) (*pb.Run, error) {
	found, err := v.await(ctx, id, until)
	return found.Run, err
}

// Next returns a run once it has changed since a snapshot, but unless it ends, not before some time has passed.
func (v *View) Next(ctx context.Context, since Snapshot, pace time.Duration) (Snapshot, error) {
	paced, cancel := context.WithTimeout(ctx, pace)
	defer cancel()
	if found, err := v.await(paced, since.Run.GetId(), Ended); err == nil {
		return found, nil
	}
	return v.await(ctx, since.Run.GetId(), func(r *pb.RunRecord) bool { return len(r.GetCommits()) > len(since.Commits) })
}

func (v *View) await(ctx context.Context, id string, until Condition) (Snapshot, error) {
	w := &waiter{until, make(chan Snapshot, 1)}
	v.Lock()
	r, err := v.folder.find(ctx, id)
	if r != nil && until(r.RunRecord) {
		w.met <- r.snapshot()
	} else {
		v.folder.waiters[id] = append(v.folder.waiters[id], w)
	}
	v.Unlock()

	for tick := time.Tick(checkEvery); err == nil; {
		select {
		case found := <-w.met:
			return found, nil
		case <-tick:
			err = v.Sync(ctx)
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	v.Lock()
	defer v.Unlock()
	v.folder.forget(id, func(other *waiter) bool { return other == w })
	return Snapshot{}, err
}
