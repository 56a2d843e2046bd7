package controller

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"time"

	"github.com/stipend-run/stipend/pkg/config"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/journal"
	"github.com/stipend-run/stipend/pkg/ledger"
)

// book is one ledger lane, with the calls that wait on it. The lane's lock guards every field.
type book struct {
	lane   *journal.Lane
	number int
	state  *ledger.State
	config *config.Live
	log    *slog.Logger
	queues
	rates rateLimits
	// draining is closed when waiting calls are to give up.
	draining <-chan struct{}
	// closing signals, by the id of a run or a hold, that it has closed.
	closing map[string]chan struct{}
	// withdrawn says when a carrier's request was given up, or a run abandoned, by its id. A copy of the request may still arrive, and must open nothing.
	withdrawn map[string]time.Time
}

// withdrawnFor is far longer than a request can trail its withdrawal.
const withdrawnFor = 5 * time.Minute

func (b *book) rules() *ledger.Rules { return &b.config.Load().Rules }

func (b *book) run(id string) *pb.RunAccount { return b.state.View().GetRuns()[id] }

// sweep charges the open holds that nobody will close, and closes idle runs. Lost says why a hold is one of them, or "".
func (b *book) sweep(tx *journal.Tx, lost func(h *pb.Hold, now time.Time) string) {
	for _, id := range b.state.OpenHolds(func(h *pb.Hold) bool { return lost(h, tx.Now) != "" }) {
		b.unconfirm(tx, id, lost(b.state.View().GetHolds()[id].GetHold(), tx.Now))
	}
	maps.DeleteFunc(b.withdrawn, func(_ string, at time.Time) bool { return tx.Now.Sub(at) > withdrawnFor })
	for _, id := range b.state.Idle(tx.Now) {
		if !b.waits(id) {
			b.closeRun(tx, id, ledger.Done)
		}
	}
}

func (b *book) unconfirm(tx *journal.Tx, holdID, why string) {
	b.closeHold(tx, holdID, b.state.Unconfirm(tx.Now, b.rules(), holdID, &pb.Charged{Charge: &pb.Charge{Note: why}}), true)
}

// closeHold emits the events that close a hold, and what follows from them: waiting
// calls are decided afresh, and a run that waited for it closes. Last says that its call is over.
func (b *book) closeHold(tx *journal.Tx, holdID string, events []*pb.Event, last bool) {
	runID, blockers := ledger.RunOf(holdID), b.state.Blockers(holdID)
	tx.Emit(events...)
	b.signal(holdID)
	if last && b.run(runID).GetOpened().GetSingle() {
		b.closeRun(tx, runID, ledger.Done)
	} else {
		b.finish(tx, runID)
	}
	for _, blocker := range blockers {
		b.wake(tx, blocker)
	}
}

// closeRun refuses the run's waiting and later calls, and closes it once it has no open hold.
func (b *book) closeRun(tx *journal.Tx, runID string, why ledger.Ending) {
	parent := b.run(runID).GetOpened().GetParent()
	b.seal(tx, runID, why)
	if b.finish(tx, runID); parent != nil {
		b.finish(tx, parent.GetRunId())
	}
	b.wakeRun(tx, runID)
}

// seal ends a run's calls, and cancels the runs below it. One of those that has made no call may never have begun.
// Only the executor knows, so it is left for that to close, or to abandon.
func (b *book) seal(tx *journal.Tx, runID string, why ledger.Ending) {
	tx.Emit(b.state.Close(runID, why)...)
	for _, sub := range b.state.SubRuns(runID) {
		if b.run(sub).GetCalls() > 0 {
			b.closeRun(tx, sub, ledger.Canceled)
		} else {
			b.seal(tx, sub, ledger.Canceled)
			b.wakeRun(tx, sub)
		}
	}
}

func (b *book) finish(tx *journal.Tx, runID string) {
	parent := b.run(runID).GetOpened().GetParent()
	tx.Emit(b.state.Finish(runID)...)
	if b.run(runID) == nil {
		b.signal(runID)
	}
	if parent != nil {
		b.finish(tx, parent.GetRunId())
	}
}

// closed returns a channel that is closed with an open run or hold.
func (b *book) closed(id string) chan struct{} {
	if b.closing[id] == nil {
		b.closing[id] = make(chan struct{})
	}
	return b.closing[id]
}

func (b *book) signal(id string) {
	if closed := b.closing[id]; closed != nil {
		close(closed)
		delete(b.closing, id)
	}
}

// awaitClosed waits for channels from [book.closed], and then for the commit.
func (b *book) awaitClosed(ctx context.Context, signals []chan struct{}) error {
	for _, closed := range signals {
		select {
		case <-closed:
		case <-b.lane.Done():
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return b.sync(ctx)
}

// close closes a run durably. With wait, it returns only when the run has no open hold.
func (b *book) close(ctx context.Context, runID string, why ledger.Ending, wait bool) error {
	var signals []chan struct{}
	err := b.lane.Commit(ctx, func(tx *journal.Tx) error {
		if why == ledger.Abandoned {
			b.withdrawn[runID] = tx.Now
		}
		if b.closeRun(tx, runID, why); wait && b.run(runID) != nil {
			signals = append(signals, b.closed(runID))
		}
		return nil
	})
	if err != nil || signals == nil {
		return err
	}
	return b.awaitClosed(ctx, signals)
}

// answer runs fn, and returns its error only once what it saw is on disk, since an error tells something too.
func (b *book) answer(ctx context.Context, fn func(*journal.Tx) error) error {
	ticket, err := b.lane.Update(fn)
	if ticket == nil {
		return err
	}
	return cmp.Or(ticket.Wait(ctx), err)
}

// sync waits until everything decided so far is on disk.
func (b *book) sync(ctx context.Context) error {
	return b.lane.Commit(ctx, func(*journal.Tx) error { return nil })
}
