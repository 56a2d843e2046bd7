package executor

import (
	"cmp"
	"context"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/journal"
	"github.com/stipend-run/stipend/pkg/money"
)

// A task that needs a person, a top-up or a sub-run parks. Parking is not
// journalled: after a restart, the task comes to the same point and parks again.
// When every task is parked on something that only a person can end, the run is waiting.
//
// A run and the runs below it share a lane, whose lock guards all that is in this file.

// wait is a parked task. It is for one of an approval, a top-up and a sub-run.
type wait struct {
	// node is "" for the planner.
	node     string
	approval *pb.Approval
	refusal  *pb.Refusal
	subRun   string
	// over says that the wait has ended.
	over func() bool

	left  <-chan struct{}
	woken chan struct{}
}

// park returns when the wait is over and what ended it is on disk, or when the context ends.
func (d *driver) park(ctx context.Context, w *wait) error {
	w.left, w.woken = ctx.Done(), make(chan struct{})
	if _, err := d.lane.Update(func(*journal.Tx) error {
		d.waits = append(d.waits, w)
		d.wake()
		return nil
	}); err != nil {
		return err
	}
	select {
	case <-w.woken:
		return d.lane.Commit(ctx, func(*journal.Tx) error { return nil })
	case <-ctx.Done():
		return ctx.Err()
	}
}

// wake ends the waits that are over, and has the driver look at the rest.
func (d *driver) wake() {
	d.waits = slices.DeleteFunc(d.waits, func(w *wait) bool {
		select {
		case <-w.left:
			return true
		default:
		}
		over := w.over()
		if over {
			close(w.woken)
		}
		return over
	})
	d.parked.Store(len(d.waits) > 0)
	d.nudge()
}

func (d *driver) nudge() {
	select {
	case d.nudged <- struct{}{}:
	default:
	}
}

// parent is the driver of the run above, or nil.
func (d *driver) parent() *driver { return d.lane.driver(d.started.GetParent().GetRunId()) }

// below visits the drivers of all live runs below this one.
func (d *driver) below(visit func(*driver)) {
	for _, sub := range d.subRuns {
		if child := d.lane.driver(sub.GetRunId()); child != nil {
			visit(child)
			child.below(visit)
		}
	}
}

// resume follows something that may end a wait: this run and those above it are running again.
func (d *driver) resume(tx *journal.Tx) {
	for ; d != nil; d = d.parent() {
		if d.waiting != nil && d.stopping == nil {
			tx.Emit(event(d.ref, &pb.Event{Kind: &pb.Event_RunResumed{RunResumed: &pb.RunResumed{}}}))
		}
		d.wake()
	}
}

// unpause ends a pause, for the runs below too, which spend the same money.
func (d *driver) unpause(tx *journal.Tx, why *pb.RunResumed) {
	tx.Emit(event(d.ref, &pb.Event{Kind: &pb.Event_RunResumed{RunResumed: why}}))
	d.resume(tx)
	d.below(func(sub *driver) { sub.resume(tx) })
}

// rest puts the run in the waiting state, if nothing more can happen until a person acts.
func (d *driver) rest(ctx context.Context) error {
	rests := false
	ticket, err := d.lane.Update(func(tx *journal.Tx) error {
		if rests = d.waiting == nil && d.stuck(); !rests {
			return nil
		}
		waiting, pause := new(pb.RunWaiting), new(pb.Pause)
		d.gather(waiting, pause, "")
		slices.SortFunc(waiting.Approvals, func(a, b *pb.Approval) int { return a.GetExpires().AsTime().Compare(b.GetExpires().AsTime()) })
		if pause.GetReason() != "" && d.parent() == nil {
			if d.pause == nil {
				slices.Sort(pause.NodeIds)
				pause.NodeIds, pause.Budget = slices.Compact(pause.GetNodeIds()), d.pausedAt
				pause.Expires = timestamppb.New(tx.Now.Add(d.config.Agents.PauseTimeout))
				tx.Emit(event(d.ref, &pb.Event{Kind: &pb.Event_RunPaused{RunPaused: pause}}))
			}
			waiting.Pause, d.pauseEnds = d.pause, time.After(time.Until(d.pause.GetExpires().AsTime()))
		}
		tx.Emit(event(d.ref, &pb.Event{Kind: &pb.Event_RunWaiting{RunWaiting: waiting}}))
		if parent := d.parent(); parent != nil {
			parent.nudge()
		}
		return nil
	})
	if err != nil || !rests {
		return err
	}
	return ticket.Wait(ctx)
}

// stuck reports whether the planner, if it is at work, and every strand of every running node wait for a person.
func (d *driver) stuck() bool {
	parked := map[string]int{}
	for _, w := range d.waits {
		if sub := d.lane.runs[w.subRun]; w.subRun == "" || sub != nil && sub.waiting != nil {
			parked[w.node]++
		}
	}
	for id := range d.running {
		if parked[id] < max(1, d.strands[id]) {
			return false
		}
	}
	return !d.planning || parked[""] > 0
}

// gather lists what a run waits for, through its sub-runs. Node is the one of the topmost run that all of it holds up.
func (d *driver) gather(waiting *pb.RunWaiting, pause *pb.Pause, node string) {
	for _, w := range d.waits {
		select {
		case <-w.left:
			continue
		default:
		}
		if w.approval != nil {
			waiting.Approvals = append(waiting.Approvals, w.approval)
		} else if sub := d.lane.driver(w.subRun); sub != nil {
			sub.gather(waiting, pause, cmp.Or(node, w.node))
		} else if w.refusal != nil {
			pause.Reason = cmp.Or(pause.GetReason(), w.refusal.GetReason())
			pause.Needed = max(money.Of(pause.GetNeeded()), money.Of(w.refusal.GetNeeded())).String()
			if id := cmp.Or(node, w.node); id != "" {
				pause.NodeIds = append(pause.NodeIds, id)
			}
		}
	}
}

// endPause gives up on a pause whose time is over. The calls that it held back are then refused.
func (d *driver) endPause(ctx context.Context) error {
	return d.lane.Commit(ctx, func(tx *journal.Tx) error {
		if d.pause != nil {
			d.unpause(tx, &pb.RunResumed{PauseExpired: true})
		}
		return nil
	})
}

// recoverPause takes up a pause, and a top-up that reached the ledger just before a crash.
func (d *driver) recoverPause(ctx context.Context) error {
	var pause *pb.Pause
	if d.lane.read(func() { pause = d.pause }); pause == nil {
		return nil
	}
	d.pauseEnds = time.After(time.Until(pause.GetExpires().AsTime()))
	quote, err := persist(ctx, d.executor.Controller.Quote, &pb.QuoteRequest{Run: d.ref})
	if err != nil || quote.GetBudget() == pause.GetBudget() {
		return err
	}
	return d.lane.Commit(ctx, func(tx *journal.Tx) error {
		d.unpause(tx, &pb.RunResumed{ToppedUp: true})
		return nil
	})
}

// funded asks for an admission until the answer is not a pause, and parks in between until the topmost run is topped up.
func (d *driver) funded(ctx context.Context, node string, ask func(pause bool) (*pb.Refusal, error)) error {
	top := d.top
	if !top.started.GetPause() {
		_, err := ask(false)
		return err
	}
	for {
		var seen int
		var expired bool
		d.lane.read(func() { seen, expired = top.unpaused, top.pauseExpired })
		refusal, err := ask(!expired)
		if err != nil || refusal.GetDecision() != pb.Decision_DECISION_PAUSE {
			return err
		}
		quote, err := persist(ctx, d.executor.Controller.Quote, &pb.QuoteRequest{Run: top.ref})
		if err != nil {
			return err
		}
		d.lane.read(func() {
			if top.unpaused == seen {
				top.driver.pausedAt = quote.GetBudget()
			}
		})
		if err := d.park(ctx, &wait{node: node, refusal: refusal, over: func() bool { return top.unpaused != seen }}); err != nil {
			return err
		}
	}
}

// together runs some of a node's work side by side. The node waits for a person only if every strand does.
func (d *driver) together(node string, strands []func()) {
	if len(strands) == 1 {
		strands[0]()
		return
	}
	d.lane.read(func() { put(&d.strands, node, len(strands)) })
	done := make(chan struct{})
	for _, strand := range strands {
		go func() {
			strand()
			d.lane.read(func() { d.strands[node]-- })
			d.nudge()
			done <- struct{}{}
		}()
	}
	for range strands {
		<-done
	}
}
