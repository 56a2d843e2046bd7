// Package relay lets replicas that all read the journal send what it gives rise to once between them.
//
// One replica at a time has the turn. It sends, and then writes a [Mark] on the
// board. The others drop only what a mark covers, so whichever takes over has
// the rest, and sends no history. Every mark that was ever written stays true,
// so an old one, or two replicas that both think it their turn, cost only repeats.
package relay

import (
	"context"
	"encoding/json"
	"errors"
	"hash/crc32"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/stipend-run/stipend/pkg/cluster"
	"github.com/stipend-run/stipend/pkg/journal"
)

const (
	// Every is how often marks are read and written.
	Every = 500 * time.Millisecond
	// grace is how long an exchange with the board gets, and a send whose turn has ended.
	grace = time.Second
)

var errStopped = errors.New("this member's sender has stopped")

// Mark says how far sending has got.
type Mark struct {
	// Through is a commit. Everything up to it has been sent, but for what Owed names.
	Through uint64   `json:"through"`
	Owed    []string `json:"owed,omitempty"`
}

// Relay is one sender's part in a cluster. A nil one is a process that runs alone, whose turn it always is.
type Relay struct {
	name, key string
	board     *journal.Shelf
	// jobs is read only during a turn.
	jobs    chan func(turn context.Context)
	leading atomic.Bool
	stopped chan struct{}
	stop    sync.Once
}

// Source makes a service's relays. It is nil for a process that runs alone.
type Source func(name string) *Relay

// Named returns a new relay, or nil.
func (s Source) Named(name string) *Relay {
	if s == nil {
		return nil
	}
	return s(name)
}

// New returns a relay whose [Relay.Duty] must be offered to the cluster.
func New(name string, j *journal.Journal, board *journal.Shelf) *Relay {
	// A mark means nothing in another journal, such as one that was restored.
	key := "sent." + name + "." + strconv.FormatUint(uint64(crc32.ChecksumIEEE([]byte(j.ID()))), 16)
	return &Relay{name: name, key: key, board: board, jobs: make(chan func(context.Context)), stopped: make(chan struct{})}
}

// Duty is the turn. It is handed over only once the job in progress has returned.
func (r *Relay) Duty() cluster.Duty {
	return cluster.Task(r.name, func(context.Context) (func(context.Context) error, error) {
		return func(turn context.Context) error {
			r.leading.Store(true)
			defer r.leading.Store(false)
			for turn.Err() == nil {
				select {
				case job := <-r.jobs:
					job(turn)
				case <-r.stopped:
					return errStopped
				case <-turn.Done():
				}
			}
			return nil
		}, nil
	})
}

// Stop says that this process sends no more, so that the turn goes to one that does.
func (r *Relay) Stop() {
	if r != nil {
		r.stop.Do(func() { close(r.stopped) })
	}
}

// Leading reports whether it is this process's turn.
func (r *Relay) Leading() bool { return r == nil || r.leading.Load() }

// Try runs a job if this process has the turn, or gets it within [Every]. The job's context ends with the turn.
func (r *Relay) Try(ctx context.Context, job func(context.Context)) {
	done := make(chan struct{})
	select {
	case r.jobs <- func(turn context.Context) {
		defer close(done)
		both, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(turn, cancel)()
		job(both)
	}:
		<-done
	case <-time.After(Every):
	case <-ctx.Done():
	}
}

// Send returns once what comes of the commits up to one has been sent, here or elsewhere. It fails only when the context ends.
// In this process's turn it calls send, which leaves out the commits up to sent, and fails only when its own context ends.
func (r *Relay) Send(ctx context.Context, through uint64, send func(ctx context.Context, sent uint64) error) error {
	if r == nil {
		return send(ctx, 0)
	}
	for done := false; !done; {
		if mark, err := r.Mark(ctx); err == nil && mark.Through >= through {
			break
		} else if ctx.Err() != nil {
			return ctx.Err()
		}
		r.Try(ctx, func(turn context.Context) {
			mark, err := backoff.Retry(turn, func() (Mark, error) { return r.Mark(turn) }, backoff.WithBackOff(backoff.NewConstantBackOff(Every)))
			if done = err == nil; !done || mark.Through >= through {
				return
			}
			// What is cut off halfway is sent twice, so it may finish.
			sending, cancel := context.WithCancel(ctx)
			defer cancel()
			defer context.AfterFunc(turn, func() { time.AfterFunc(grace, cancel) })()
			if done = send(sending, mark.Through) == nil; done {
				for r.Share(ctx, Mark{Through: through}) != nil && turn.Err() == nil { // the others wait for it
					time.Sleep(Every)
				}
			}
		})
	}
	return nil
}

// Mark reads the mark.
func (r *Relay) Mark(ctx context.Context) (mark Mark, err error) {
	_, err = r.read(ctx, r.key, &mark)
	return mark, err
}

// Share writes the mark, even if the context has ended.
func (r *Relay) Share(ctx context.Context, mark Mark) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), grace)
	defer cancel()
	data, _ := json.Marshal(mark) // it is only numbers and strings
	_, err := r.board.Change(ctx, r.key, func([]byte) ([]byte, error) { return data, nil })
	return err
}

func (r *Relay) read(ctx context.Context, key string, into any) (revision uint64, err error) {
	ctx, cancel := context.WithTimeout(ctx, grace)
	defer cancel()
	value, revision, err := r.board.Get(ctx, key)
	if err != nil || revision == 0 {
		return 0, err
	}
	return revision, json.Unmarshal(value, into)
}

// Inbox changes the list of things to send that no commit gives rise to. Any replica may. Change may run more than once.
func Inbox[T any](ctx context.Context, r *Relay, change func([]T) (changed []T, write bool)) error {
	waits := backoff.NewExponentialBackOff()
	waits.InitialInterval = 2 * time.Millisecond
	_, err := backoff.Retry(ctx, func() (uint64, error) {
		var items []T
		revision, err := r.read(ctx, r.key+".inbox", &items)
		if err != nil {
			return 0, err
		}
		items, write := change(items)
		if !write {
			return 0, nil
		}
		data, err := json.Marshal(items)
		if err != nil {
			return 0, err
		}
		return r.board.Swap(ctx, r.key+".inbox", data, revision)
	}, backoff.WithBackOff(waits), backoff.WithMaxElapsedTime(5*time.Second))
	return err
}
