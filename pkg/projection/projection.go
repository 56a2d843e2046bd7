// Package projection keeps a disposable SQLite store in step with the journal.
//
// A projection is a consumer of its own: one that is stopped, slow or deleted
// delays no run and no other projection. It folds commits into memory, and
// writes them out with its position about once a second. A store that is
// missing, damaged, of another schema or of another journal is built again.
package projection

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"
	"golang.org/x/sync/errgroup"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/journal"
)

const (
	flushEvery  = time.Second
	longestRest = 30 * time.Second
	// flushEvents bounds memory while a projection is being rebuilt.
	flushEvents = 200_000
	// retryEvery is how often a JetStream that has gone away is asked again.
	retryEvery = 100 * time.Millisecond
	// patience is how long a read waits for the projection to catch up.
	patience = 5 * time.Second
)

// ErrBehind means that a read would be stale.
var ErrBehind = errors.New("the query store has not caught up with the journal")

// Folder is what a projection makes of events. Its methods run under the projection's lock.
type Folder interface {
	// Fold takes in one commit, whose events it may keep and must not change.
	Fold(sequence uint64, events []*pb.Event) error
	// Drain hands over what has changed since the last call.
	Drain() (Changes, error)
}

// Changes are a folder's writes.
type Changes struct {
	// Send, if set, runs first, outside the lock, and may take as long as the projection runs.
	// The position is stored only after it, so what it sends arrives at least once.
	Send func(context.Context) error
	// Write runs outside the lock, in the transaction that stores the position.
	// After a full disk it runs again, so it changes nothing but the store.
	Write func(*sql.Tx) error
	// Stored, if set, runs under the lock once that has committed.
	Stored func()
	// Rest puts off the next write that no read asks for, by up to half a minute.
	Rest time.Duration
}

// Projection is one store and its consumer.
type Projection struct {
	// DB is for queries, after [Projection.Flush].
	DB *sql.DB
	// Mutex guards the folder.
	sync.Mutex
	// MostUnsaved is how many events may be folded and not stored. It may be lowered before [Projection.Run].
	MostUnsaved int

	name     string
	journal  *journal.Journal
	folder   Folder
	position uint64
	unsaved  int
	advanced chan struct{} // nil while nobody waits

	flushing sync.Mutex // guards broken and unstored, and changes of saved
	saved    atomic.Uint64
	rest     atomic.Int64 // what is left of the last changes' Rest
	broken   error
	unstored *drained
}

// drained is changes that the folder has handed over, up to a position.
type drained struct {
	Changes
	position uint64
}

// Open opens or creates the store at path. Its schema is its version.
func Open(ctx context.Context, j *journal.Journal, path, schema string, folder Folder, log *slog.Logger) (*Projection, error) {
	last, err := j.Last(ctx)
	if err != nil {
		return nil, err
	}
	whole, err := j.WholeFrom(ctx)
	if err != nil {
		return nil, err
	}
	db, position, err := openStore(ctx, path, j.ID(), schema, last)
	if err == nil && position > 0 && position+1 < whole {
		err = errors.Join(errors.New("retention has removed commits that it has not seen"), db.Close())
	}
	if err != nil {
		log.Warn("rebuilding a query store", "path", path, "because", err)
		if err = removeStore(path); err == nil {
			db, position, err = openStore(ctx, path, j.ID(), schema, last)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("query store %s: %w", path, err)
	}
	name := strings.TrimSuffix(filepath.Base(path), filepath.Ext(path))
	p := &Projection{DB: db, MostUnsaved: flushEvents, name: name, journal: j, folder: folder, position: position}
	p.saved.Store(position)
	return p, nil
}

// Run follows the journal until the context ends, and then closes the store.
func (p *Projection) Run(ctx context.Context) error {
	stopReporting, err := p.reportLag()
	if err != nil {
		return errors.Join(err, p.DB.Close())
	}
	group, running := errgroup.WithContext(ctx)
	group.Go(func() error { return p.follow(running) })
	group.Go(func() error {
		for tick := time.Tick(flushEvery); ; {
			select {
			case <-running.Done():
				return nil
			case <-tick:
				if p.rest.Add(-int64(flushEvery)) > 0 {
					continue
				}
				if err := p.flush(running); err != nil && !errors.Is(err, errNoRoom) {
					return err
				}
			}
		}
	})
	// One that has failed goes on reporting its lag, which is how it is noticed.
	if err = group.Wait(); ctx.Err() != nil {
		if err = p.flush(ctx); errors.Is(err, ctx.Err()) || errors.Is(err, errNoRoom) { // what was not sent is sent after the next start
			err = nil
		}
		err = errors.Join(err, stopReporting())
	}
	return errors.Join(err, p.DB.Close())
}

// follow outlasts a JetStream that goes away, but not a commit that it cannot fold.
func (p *Projection) follow(ctx context.Context) error {
	for {
		var foldErr error
		_ = p.journal.Follow(ctx, p.Position(), func(sequence uint64, events []*pb.Event) error {
			var full bool
			if full, foldErr = p.fold(sequence, events); full && foldErr == nil {
				foldErr = p.flushWhenRoom(ctx)
			}
			return foldErr
		})
		if foldErr != nil && !errors.Is(foldErr, errNoRoom) {
			return foldErr
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(retryEvery):
		}
	}
}

func (p *Projection) fold(sequence uint64, events []*pb.Event) (full bool, err error) {
	p.Lock()
	defer p.Unlock()
	if err := p.folder.Fold(sequence, events); err != nil {
		return false, fmt.Errorf("project commit %d: %w", sequence, err)
	}
	p.position = sequence
	p.unsaved += len(events)
	if p.advanced != nil {
		close(p.advanced)
		p.advanced = nil
	}
	return p.unsaved > p.MostUnsaved, nil
}

// Position is the last commit that has been folded.
func (p *Projection) Position() uint64 {
	p.Lock()
	defer p.Unlock()
	return p.position
}

// Saved is the last commit that has been stored.
func (p *Projection) Saved() uint64 { return p.saved.Load() }

// Sync waits until the folder has everything that was committed before the call.
func (p *Projection) Sync(ctx context.Context) error {
	bounded, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	last, err := backoff.Retry(bounded, func() (uint64, error) {
		attempt, cancel := context.WithTimeout(bounded, patience/5) // a question to a server that was just lost is never answered
		defer cancel()
		return p.journal.Last(attempt)
	}, backoff.WithBackOff(backoff.NewConstantBackOff(retryEvery)))
	if err != nil {
		return errors.Join(ErrBehind, ctx.Err())
	}
	for {
		p.Lock()
		if p.position >= last {
			p.Unlock()
			return nil
		}
		if p.advanced == nil {
			p.advanced = make(chan struct{})
		}
		advanced := p.advanced
		p.Unlock()
		select {
		case <-advanced:
		case <-bounded.Done():
			return errors.Join(ErrBehind, ctx.Err())
		}
	}
}

// Flush waits until the store has everything that was committed before the call.
func (p *Projection) Flush(ctx context.Context) error {
	if err := p.Sync(ctx); err != nil {
		return err
	}
	return p.flush(ctx)
}

// flush is never abandoned halfway, since the folder does not hand changes over twice.
func (p *Projection) flush(ctx context.Context) error {
	p.flushing.Lock()
	defer p.flushing.Unlock()
	if err := p.storeDrained(ctx); err != nil {
		return err
	}
	p.Lock()
	position := p.position
	if position == p.saved.Load() {
		p.Unlock()
		return nil
	}
	changes, err := p.folder.Drain()
	p.unsaved = 0
	p.rest.Store(int64(min(changes.Rest, longestRest)))
	p.Unlock()
	if err == nil && changes.Send != nil {
		err = changes.Send(ctx)
	}
	p.broken, p.unstored = err, &drained{changes, position}
	return p.storeDrained(ctx)
}

// storeDrained writes the changes that wait, if any. On a full disk they wait on.
func (p *Projection) storeDrained(ctx context.Context) error {
	d := p.unstored
	if p.broken != nil || d == nil {
		return p.broken
	}
	if err := store(context.WithoutCancel(ctx), p.DB, d.position, d.Write); noRoom(err) {
		return errors.Join(errNoRoom, err)
	} else if p.broken = err; err != nil {
		return err
	}
	p.unstored = nil
	p.saved.Store(d.position)
	if d.Stored != nil {
		p.Lock()
		defer p.Unlock()
		d.Stored()
	}
	return nil
}
