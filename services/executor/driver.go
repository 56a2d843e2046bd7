package executor

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stipend-run/stipend/pkg/config"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/graph"
	"github.com/stipend-run/stipend/pkg/journal"
)

// driver takes one run to its end. Nodes and the planner work in goroutines of their own, and report to it.
type driver struct {
	*run
	executor *Executor
	lane     *lane
	config   *config.Config
	// top is the topmost run above this one, nesting runs up, or else this run.
	top     *run
	nesting int
	surface *graph.Node

	// outputs are the results of succeeded nodes. The ledger has them, so they are not in the run's state.
	outputs  map[string]string
	running  map[string]context.CancelFunc
	planning bool
	offered  *pb.PlanRequest
	// tasks may write to the journal after their nodes have ended, so the run's end waits for them.
	tasks sync.WaitGroup
	// What nodes had bought and begun before a restart.
	bought map[string]map[int32]*pb.Result
	left   map[string]leftovers

	// The lane's lock guards these three: see waiting.go. pausedAt is the ceiling at which a call last paused.
	waits    []*wait
	strands  map[string]int
	pausedAt string
	// parked says that there may be waits, and nudged that they have changed.
	parked    atomic.Bool
	nudged    chan struct{}
	pauseEnds <-chan time.Time

	ended    chan outcome
	proposed chan proposal
	// canceled takes the reason for a cancellation. sealed is closed once the run can start no more calls.
	canceled chan string
	sealed   chan struct{}
}

// newDriver needs the lane to itself.
func (e *Executor) newDriver(l *lane, r *run) *driver {
	d := &driver{
		run: r, executor: e, lane: l, config: e.Config.Load(),
		outputs: map[string]string{}, running: map[string]context.CancelFunc{},
		ended: make(chan outcome), proposed: make(chan proposal, 1), canceled: make(chan string, 1), sealed: make(chan struct{}),
		nudged: make(chan struct{}, 1), top: r, surface: r.surfaceNode(),
	}
	for r.driver = d; d.top.started.GetParent() != nil; d.nesting++ {
		d.top = l.runs[d.top.started.GetParent().GetRunId()]
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.drivers[r.ref.GetId()] = d
	e.shares.Add(r.ref.GetTenant(), 1)
	return d
}

// drive returns when the run has ended, or when the executor stops and leaves it to the next start.
func (d *driver) drive(ctx context.Context, recovering bool) {
	work, stopWork := context.WithCancel(ctx)
	defer stopWork()
	var err error
	if recovering {
		err = d.recover(work)
	}
	for err == nil && d.stopping == nil {
		err = d.step(work)
	}
	if stopWork(); err == nil {
		err = d.end(ctx)
	}
	d.tasks.Wait()
	if err != nil && ctx.Err() == nil && !journal.Gone(err) {
		d.executor.Log.Error("a run cannot go on until the next start", "run", d.ref.GetId(), "error", err)
	}
	d.executor.mu.Lock()
	defer d.executor.mu.Unlock()
	delete(d.executor.drivers, d.ref.GetId())
	d.executor.shares.Add(d.ref.GetTenant(), -1)
}

// cancel has the driver end the run as canceled, unless it is ending already.
func (d *driver) cancel(reason string) {
	select {
	case d.canceled <- reason:
	default:
	}
}

// step starts what can start, and then takes in one thing that happened.
func (d *driver) step(ctx context.Context) error {
	select {
	case reason := <-d.canceled:
		return d.stop(ctx, pb.RunState_RUN_STATE_CANCELED, reason)
	default:
	}
	if err := d.schedule(ctx); err != nil {
		return err
	}
	if len(d.running) == 0 && !d.planning {
		if d.planned() && (d.answer == nil || !graph.Ended(d.answer.State)) {
			return d.conclude(ctx)
		}
		state, reason := d.verdict()
		return d.stop(ctx, state, reason)
	}
	if d.parked.Load() {
		if err := d.rest(ctx); err != nil {
			return err
		}
	}
	select {
	case <-d.nudged:
		return nil
	case <-d.pauseEnds:
		return d.endPause(ctx)
	case result := <-d.ended:
		return d.record(ctx, result)
	case p := <-d.proposed:
		d.planning = false
		return d.consider(ctx, p)
	case reason := <-d.canceled:
		return d.stop(ctx, pb.RunState_RUN_STATE_CANCELED, reason)
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (d *driver) schedule(ctx context.Context) error {
	if err := d.plan(ctx); err != nil {
		return err
	}
	var ready []*graph.Node
	for len(d.running)+len(ready) < d.config.Runtime.MaxParallelNodes {
		node := d.graph.Next()
		if node == nil {
			break
		}
		if node != d.answer { // which runs last, whatever its edges say
			ready = append(ready, node)
		}
	}
	return d.start(ctx, ready...)
}

// start does not wait for its events: a call's own hold is what must be on disk before it is sent.
func (d *driver) start(ctx context.Context, nodes ...*graph.Node) error {
	if len(nodes) == 0 {
		return nil
	}
	events := make([]*pb.Event, len(nodes))
	for i, node := range nodes {
		events[i] = &pb.Event{Kind: &pb.Event_NodeStarted{NodeStarted: &pb.NodeStarted{NodeId: node.ID()}}}
	}
	if _, err := d.emit(events...); err != nil {
		return err
	}
	for _, node := range nodes {
		d.launch(ctx, node)
	}
	return nil
}

func (d *driver) launch(ctx context.Context, node *graph.Node) {
	task := d.task(node)
	ctx, d.running[node.ID()] = context.WithCancel(ctx)
	left := d.left[node.ID()]
	d.tasks.Add(1)
	d.executor.workers.start(func() {
		defer d.tasks.Done()
		result := task.perform(ctx)
		d.clear(task.spec.GetId(), left)
		result.end.NodeId = task.spec.GetId()
		if ctx.Err() == nil {
			select {
			case d.ended <- result:
			case <-ctx.Done():
			}
		}
	})
}

// record journals the outcomes that are in. Recovery can derive a success again
// from its settled call, so that rides a later commit. Nothing builds on any other outcome before it is on disk.
func (d *driver) record(ctx context.Context, result outcome) error {
	var events []*pb.Event
	derivable := true
	for more := true; more; {
		if id := result.end.GetNodeId(); d.release(id) {
			if result.end.GetState() == pb.NodeState_NODE_STATE_SUCCEEDED && result.end.Output == nil {
				d.outputs[id] = result.output
			}
			// A verdict may rest on a vote that failed, and would not fail again.
			derivable = derivable && result.end.GetState() == pb.NodeState_NODE_STATE_SUCCEEDED && d.graph.Node(id).Spec.GetSkill() != judgeSkill
			events = append(events, &pb.Event{Kind: &pb.Event_NodeEnded{NodeEnded: result.end}})
		}
		select {
		case result = <-d.ended:
		default:
			more = false
		}
	}
	ticket, err := d.emit(events...)
	if err != nil || derivable {
		return err
	}
	return ticket.Wait(ctx)
}

// release stops waiting for a node, and reports whether it was running.
func (d *driver) release(id string) bool {
	cancel, running := d.running[id]
	if running {
		cancel()
		delete(d.running, id)
	}
	return running
}

func (d *driver) emit(events ...*pb.Event) (*journal.Ticket, error) {
	return d.lane.Update(func(tx *journal.Tx) error {
		for _, e := range events {
			if d.waiting != nil && e.GetNodeEnded() != nil { // after a restart, it had no need to wait again
				d.resume(tx)
			}
			tx.Emit(event(d.ref, e))
		}
		return nil
	})
}

func (d *driver) commit(ctx context.Context, events ...*pb.Event) error {
	ticket, err := d.emit(events...)
	if err != nil {
		return err
	}
	return ticket.Wait(ctx)
}

// output is what a succeeded node hands on.
func (d *driver) output(node *graph.Node) string {
	if succeeded(node) && node.End.Output != nil {
		return node.End.GetOutput()
	}
	return d.outputs[node.ID()]
}

// stop fixes how the run ends. It is committed before the account closes, which drops the results that recovery would need.
func (d *driver) stop(ctx context.Context, state pb.RunState, reason string) error {
	stopping := &pb.RunStopping{State: state, Reason: reason}
	events := []*pb.Event{{Kind: &pb.Event_RunStopping{RunStopping: stopping}}}
	if d.started.GetParent() != nil || d.started.GetRespondAsUi() {
		var outputs []string
		for _, id := range d.answerNodes(state) {
			outputs = append(outputs, d.output(d.graph.Node(id)))
		}
		if answer := strings.Join(outputs, "\n\n"); d.started.GetParent() != nil {
			stopping.Answer = answer
		} else if answer != "" {
			events = []*pb.Event{{Kind: &pb.Event_SurfaceMade{SurfaceMade: surfaceOf(d.ref.GetId(), answer)}}, events[0]}
		}
	}
	// A task that hears of it sooner would end its calls as canceled, in a run that a crash could leave running.
	err := d.commit(ctx, events...)
	for id := range d.running {
		d.release(id)
	}
	return err
}

// end closes the run's account, waits for its tasks and open holds, and writes the terminal event.
func (d *driver) end(ctx context.Context) error {
	if d.stopping.GetState() == pb.RunState_RUN_STATE_CANCELED {
		d.lane.read(func() { d.below(func(sub *driver) { sub.cancel("run " + d.ref.GetId() + " above it was canceled") }) })
		if _, err := persist(ctx, d.executor.Controller.CloseRun, &pb.CloseRunRequest{Run: d.ref}); err != nil {
			return fmt.Errorf("seal the account: %w", err)
		}
	}
	close(d.sealed)
	if d.tasks.Wait(); ctx.Err() != nil {
		return ctx.Err()
	}
	if _, err := persist(ctx, d.executor.Controller.CloseRun, &pb.CloseRunRequest{Run: d.ref, Wait: true}); err != nil {
		return fmt.Errorf("close the account: %w", err)
	}
	return d.lane.Commit(ctx, func(tx *journal.Tx) error {
		tx.Emit(event(d.ref, &pb.Event{Kind: &pb.Event_RunEnded{RunEnded: &pb.RunEnded{
			State: d.stopping.GetState(), Reason: d.stopping.GetReason(), AnswerNodes: d.answerNodes(d.stopping.GetState()),
		}}}))
		d.report(tx)
		return nil
	})
}
