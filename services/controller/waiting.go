package controller

import (
	"cmp"
	"container/list"
	"context"
	"errors"
	"time"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/journal"
	"github.com/stipend-run/stipend/pkg/ledger"
	"github.com/stipend-run/stipend/pkg/rpc"
)

// errWaitedTooLong is retryable: the call holds nothing, and was not refused.
var errWaitedTooLong = errors.New("other calls' open holds left no room within max_wait: try again")

// queues are the calls that only open holds block, in order of arrival at each blocking run or account.
type queues struct {
	byBlocker map[string]*list.List
	byRun     map[string]map[*waiter]struct{}
}

func newQueues() queues {
	return queues{byBlocker: map[string]*list.List{}, byRun: map[string]map[*waiter]struct{}{}}
}

type waiter struct {
	attempt *ledger.Attempt
	outcome ledger.Outcome
	err     error
	// place is nil unless the waiter is in its blocker's queue. decided is closed when it leaves for good.
	place   *list.Element
	blocker string
	decided chan struct{}
}

func (q *queues) waits(runID string) bool { return len(q.byRun[runID]) > 0 }

func (q *queues) enqueue(w *waiter, blocker string) {
	if q.byBlocker[blocker] == nil {
		q.byBlocker[blocker] = list.New()
	}
	if q.byRun[w.attempt.RunID] == nil {
		q.byRun[w.attempt.RunID] = map[*waiter]struct{}{}
	}
	w.place, w.blocker = q.byBlocker[blocker].PushBack(w), blocker
	q.byRun[w.attempt.RunID][w] = struct{}{}
}

func (q *queues) dequeue(w *waiter) {
	if w.place == nil {
		return
	}
	if q.byBlocker[w.blocker].Remove(w.place); q.byBlocker[w.blocker].Len() == 0 {
		delete(q.byBlocker, w.blocker)
	}
	if delete(q.byRun[w.attempt.RunID], w); !q.waits(w.attempt.RunID) {
		delete(q.byRun, w.attempt.RunID)
	}
	w.place = nil
}

// decide decides a waiter afresh, and reports whether it is still where it was.
func (b *book) decide(tx *journal.Tx, w *waiter) (stays bool) {
	if _, withdrawn := b.withdrawn[w.attempt.RequestID]; withdrawn {
		w.outcome, w.err = ledger.Outcome{}, context.Canceled
	} else {
		w.outcome, w.err = b.state.Admit(tx.Now, b.rules(), w.attempt)
	}
	tx.Emit(w.outcome.Events...)
	blocker := w.outcome.Blocker
	if w.place != nil && blocker == w.blocker {
		return true
	}
	b.dequeue(w)
	if blocker != "" {
		w.attempt.Waited = true
		b.enqueue(w, blocker)
	} else if w.decided != nil {
		close(w.decided)
	}
	return false
}

// wake decides the calls that wait at a blocker, until one must wait on.
func (b *book) wake(tx *journal.Tx, blocker string) {
	for queue := b.byBlocker[blocker]; queue != nil; queue = b.byBlocker[blocker] {
		if b.decide(tx, queue.Front().Value.(*waiter)) {
			return
		}
	}
}

// wakeRun decides every waiting call of a run, and then those that stood behind them.
func (b *book) wakeRun(tx *journal.Tx, runID string) {
	for w := range b.byRun[runID] {
		if blocker := w.blocker; w.place != nil && !b.decide(tx, w) {
			b.wake(tx, blocker)
		}
	}
}

// admit returns a committed decision on an attempt, waiting behind open holds if it must.
// First, if set, runs in the same transaction beforehand. After an error, an attempt without a request id holds nothing.
func (b *book) admit(ctx context.Context, attempt *ledger.Attempt, first func(*journal.Tx) error) (ledger.Outcome, error) {
	w, patience := &waiter{attempt: attempt}, b.config.Load().Budgets.MaxWait
	var decided chan struct{}
	ticket, err := b.lane.Update(func(tx *journal.Tx) error {
		if first != nil {
			if err := first(tx); err != nil {
				return err
			}
		}
		if b.decide(tx, w); w.place != nil {
			w.decided = make(chan struct{})
			decided = w.decided
			if deadline, ok := ledger.Deadline(b.run(attempt.RunID)); ok {
				patience = min(patience, deadline.Sub(tx.Now))
			}
		}
		return nil
	})
	if err == nil && decided != nil {
		ticket, err = b.await(ctx, w, decided, patience)
	}
	if err != nil {
		return ledger.Outcome{}, err
	}
	if w.err != nil || w.outcome.Recount && attempt.External { // a run's recount may send the provider a result that came back early
		return w.outcome, w.err
	}
	// A repeat of a named request may already have been told of its hold.
	if err = errors.Join(ticket.Wait(ctx), ctx.Err()); err != nil && w.outcome.Hold != nil && attempt.RequestID == "" {
		b.release(w.outcome.Hold, "the caller left before the call was sent")
	}
	return w.outcome, err
}

func (b *book) await(ctx context.Context, w *waiter, decided <-chan struct{}, patience time.Duration) (*journal.Ticket, error) {
	var gaveUp error
	select {
	case <-decided:
	case <-time.After(patience):
	case <-ctx.Done():
		gaveUp = ctx.Err()
	case <-b.draining:
		gaveUp = rpc.ErrStopping
	case <-b.lane.Done():
	}
	return b.lane.Update(func(tx *journal.Tx) error {
		if w.place == nil {
			return nil
		}
		blocker := w.blocker
		// It may have been stuck behind a larger call, or have passed its run's limit on time.
		if gaveUp == nil {
			b.decide(tx, w)
		}
		if w.place != nil {
			b.dequeue(w)
			w.err = cmp.Or(gaveUp, errWaitedTooLong)
		}
		b.wake(tx, blocker)
		return nil
	})
}

// release frees a hold whose call was never sent. Nobody is told, so it need not wait for the commit.
func (b *book) release(hold *pb.Hold, why string) {
	_, _ = b.lane.Update(func(tx *journal.Tx) error { // on a lane that has failed, recovery charges the hold instead
		events, err := b.state.Release(&pb.Released{HoldId: hold.GetId(), Reason: why})
		b.closeHold(tx, hold.GetId(), events, true)
		return err
	})
}
