package journal

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
)

const (
	// A commit takes no further transaction past maxBatchBytes. Past
	// maxInlineBytes its events go to the object store, below NATS's default 1 MiB a message.
	maxBatchBytes  = 256 << 10
	maxInlineBytes = 768 << 10
	// linger is how long events that nobody waits for may wait for a commit to ride.
	linger = 10 * time.Millisecond
)

// ErrClosed means that the lane has been closed.
var ErrClosed = errors.New("the lane is closed")

var commitSeconds, _ = otel.Meter("stipend/journal").Float64Histogram("stipend.journal.commit.duration",
	metric.WithUnit("s"), metric.WithDescription("Time to make one commit durable."),
	metric.WithExplicitBucketBoundaries(.0001, .00025, .0005, .001, .0025, .005, .01, .025, .1, 1))

// Lane is the one writer of a lane. Its methods are safe for concurrent use.
type Lane struct {
	journal  *Journal
	name     string
	appender appender
	clock    func() time.Time
	stalled  atomic.Bool

	mu      sync.Mutex // guards the machine and the fields down to err
	machine Machine
	now     time.Time
	queue   []*Ticket // not yet sent; the last still takes events
	newest  *Ticket
	wanted  bool // somebody waits for a ticket in the queue
	tx      Tx

	sinceCheckpoint, checkpointSize int
	err                             error

	head  head // the writer's alone
	wake  chan struct{}
	spare chan []byte // the body of an earlier commit, to be written over
	late  *time.Timer
	abort context.CancelFunc
	// unsaved says that a checkpoint is on its way. The next is put off meanwhile, so that no commit waits for one.
	unsaved atomic.Bool
	saving  sync.WaitGroup
	done    chan struct{}
}

// Ticket stands for a commit.
type Ticket struct {
	lane     *Lane
	body     []byte
	sent     bool
	done     chan struct{}
	sequence uint64
	err      error
}

func newLane(j *Journal, name string, machine Machine) *Lane {
	return &Lane{journal: j, name: name, appender: subject{j, name}, clock: time.Now, machine: machine, wake: make(chan struct{}, 1), spare: make(chan []byte, 2), done: make(chan struct{})}
}

func (l *Lane) start() {
	l.newest = &Ticket{lane: l, sent: true, done: make(chan struct{}), sequence: l.head.sequence}
	close(l.newest.done)
	l.late = time.AfterFunc(linger, l.hurry)
	var ctx context.Context
	ctx, l.abort = context.WithCancel(context.Background())
	go l.write(ctx)
}

// Update runs fn alone with the machine. The events that fn emits are applied
// at once and committed together, even if fn then fails. The ticket covers
// them and everything that fn could see: tell nobody, and cause no effect,
// before it is done.
func (l *Lane) Update(fn func(*Tx) error) (*Ticket, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.err != nil {
		return nil, l.err
	}
	if now := l.clock().Round(0); now.After(l.now) {
		l.now = now
	}
	l.tx = Tx{Now: l.now, lane: l}
	err := fn(&l.tx)
	if l.tx.err != nil {
		// The machine may be half changed, so nothing more is decided or committed.
		l.err = fmt.Errorf("lane %s: %w", l.name, l.tx.err)
		l.abort()
		return nil, l.err
	}
	return l.newest, err
}

// Commit is [Lane.Update], and waits for the ticket unless fn fails.
func (l *Lane) Commit(ctx context.Context, fn func(*Tx) error) error {
	ticket, err := l.Update(fn)
	if err != nil {
		return err
	}
	return ticket.Wait(ctx)
}

// Prove makes a commit, with no event if none is waiting. It succeeds only if the lane was still this writer's after the call began.
func (l *Lane) Prove(ctx context.Context) error {
	return l.Commit(ctx, func(*Tx) error { l.batch(); return nil })
}

// batch returns the commit that a new transaction joins.
func (l *Lane) batch() *Ticket {
	if l.newest.sent || len(l.newest.body) >= maxBatchBytes {
		if len(l.queue) == 0 {
			l.late.Reset(linger)
		}
		l.newest = &Ticket{lane: l, done: make(chan struct{})}
		select {
		case l.newest.body = <-l.spare:
		default:
		}
		l.queue = append(l.queue, l.newest)
	}
	return l.newest
}

// Wait has the commit sent as soon as the lane is idle, and returns when it is
// on disk. After an error, it may or may not be.
func (t *Ticket) Wait(ctx context.Context) error {
	select {
	case <-t.done:
		return t.err
	default:
	}
	t.lane.mu.Lock()
	if !t.sent {
		t.lane.want()
	}
	t.lane.mu.Unlock()
	select {
	case <-t.done:
		return t.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Sequence is the commit's place in the stream, once Wait has succeeded.
func (t *Ticket) Sequence() uint64 { return t.sequence }

func (l *Lane) hurry() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.want()
}

func (l *Lane) want() {
	if !l.wanted {
		l.wanted = true
		select {
		case l.wake <- struct{}{}:
		default:
		}
	}
}

func (l *Lane) write(ctx context.Context) {
	defer close(l.done)
	defer l.abort()
	defer l.saving.Wait()
	labels := metric.WithAttributeSet(attribute.NewSet(attribute.String("lane", l.name)))
	for {
		ticket, checkpoint, closed := l.take()
		if ticket != nil {
			began := time.Now()
			ticket.err = l.commit(ctx, &pb.Commit{}, ticket.body)
			if cap(ticket.body) <= maxInlineBytes && len(l.spare) < cap(l.spare) {
				l.spare <- ticket.body[:0]
			}
			ticket.sequence, ticket.body = l.head.sequence, nil
			if ticket.err != nil {
				l.fail(ticket)
				l.abort()
				return
			}
			close(ticket.done)
			commitSeconds.Record(ctx, time.Since(began).Seconds(), labels)
		}
		if checkpoint != nil {
			l.save(ctx, checkpoint)
		}
		switch {
		case closed:
			return
		case ticket != nil:
			continue
		}
		select {
		case <-l.wake:
		case <-ctx.Done():
			l.fail(&Ticket{err: ErrClosed, done: make(chan struct{})})
			return
		}
	}
}

// take returns the next commit to send, if one is wanted. If that empties the
// queue, the machine holds exactly what will then be committed, and it may be time for a checkpoint.
func (l *Lane) take() (ticket *Ticket, checkpoint *pb.Checkpoint, closed bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	closing := errors.Is(l.err, ErrClosed)
	if !l.wanted || l.err != nil && !closing {
		return nil, nil, false
	}
	if len(l.queue) > 0 {
		ticket, l.queue = l.queue[0], l.queue[1:]
		ticket.sent = true
		l.sinceCheckpoint += len(ticket.body)
	}
	if len(l.queue) > 0 {
		return ticket, nil, false
	}
	l.wanted = false
	l.late.Stop()
	if closing && l.sinceCheckpoint > 0 || l.sinceCheckpoint > max(checkpointBytes, l.checkpointSize/2) && !l.unsaved.Load() {
		checkpoint = l.snapshot()
	}
	return ticket, checkpoint, closing
}

// fail stops the lane with a ticket's error, unless it has a graver one, and tells everyone who waits.
func (l *Lane) fail(ticket *Ticket) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.err == nil {
		l.err = fmt.Errorf("lane %s: %w", l.name, ticket.err)
	}
	for _, t := range append(l.queue, ticket) {
		t.err, t.sent = l.err, true
		close(t.done)
	}
	l.queue = nil
}

// Done is closed when the lane has stopped, for the reason that [Lane.Err] gives.
func (l *Lane) Done() <-chan struct{} { return l.done }

// Err says why the lane has stopped, or is nil.
func (l *Lane) Err() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.err
}

// Stalled reports whether the lane is resending a commit.
func (l *Lane) Stalled() bool { return l.stalled.Load() }

// Close commits what is queued and writes a checkpoint, or gives up when the context ends.
func (l *Lane) Close(ctx context.Context) {
	l.mu.Lock()
	if l.err == nil {
		l.err = ErrClosed
	}
	l.want()
	l.mu.Unlock()
	defer context.AfterFunc(ctx, l.abort)()
	<-l.done
}
