// Package agui turns a run's journal events into AG-UI 1.0 events.
//
// A feed is one thread. It is one AG-UI run until the Stipend run waits for a
// person, and another each time that it goes on. Whatever order previews come
// in, and whichever are lost, the feed is valid and ends with the journal's
// text. The package reads no clock and does no I/O. A Projector is not safe for
// concurrent use.
package agui

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
)

// maxResultBytes limits an answer that is repeated in a result. The messages have all of it.
const maxResultBytes = 128 << 10

// Projector makes the feed of one run and its sub-runs.
type Projector struct {
	root *run
	runs map[string]*run
	// order has each run before its sub-runs.
	order []*run
	state state
	thread
	respondsAsUI bool
	// paused are the nodes that wait for a top-up.
	paused []string

	// turn counts AG-UI runs, and active says that the last has not finished.
	turn          int
	active, ended bool
	usage         []*Usage
	// now is the time of the last journal event, in milliseconds.
	now    int64
	frames []Frame
}

// run is the feed's own run, or one below it.
type run struct {
	id     string
	parent *run
	// prefix goes before its nodes' ids in the state.
	prefix string
	nodes  map[string]*node
	order  []*node
	// sub is set while a sub-run is shown as a subagent.
	sub *pb.SubRun
}

// subagent is what the run's events are attributed to.
func (r *run) subagent() string {
	if r.parent == nil {
		return ""
	}
	return r.id
}

// New returns the projector of a run.
func New(runID string) *Projector {
	p := &Projector{runs: map[string]*run{}, state: newState(runID), thread: thread{drafts: map[string]*draft{}}}
	p.root = p.addRun(runID, nil, "")
	return p
}

func (p *Projector) addRun(id string, parent *run, prefix string) *run {
	r := &run{id: id, parent: parent, prefix: prefix, nodes: map[string]*node{}}
	p.runs[id], p.order = r, append(p.order, r)
	return r
}

// Ended reports whether the feed has had its last event.
func (p *Projector) Ended() bool { return p.ended }

// Take returns the frames that have been made since the last call.
func (p *Projector) Take() []Frame {
	frames := p.frames
	p.frames = nil
	return frames
}

// Apply folds in an event of the run, or of a sub-run whose start it has had. Changes of state wait for [Projector.Flush].
func (p *Projector) Apply(e *pb.Event) {
	r := p.runs[e.GetRunId()]
	if r == nil || p.ended {
		return
	}
	p.now = max(p.now, e.GetTime().AsTime().UnixMilli())
	if r == p.root {
		p.applyOwn(e)
	}
	switch kind := e.GetKind().(type) {
	case *pb.Event_Held:
		p.held(r, kind.Held)
	case *pb.Event_Charged:
		p.charged(r, kind.Charged)
	case *pb.Event_Released:
		p.state.lift(kind.Released.GetHoldId())
		p.settle(kind.Released.GetHoldId(), nil)
	case *pb.Event_Declined:
		p.declined(r, kind.Declined)
	case *pb.Event_RunStarted:
		p.patch(r, &pb.GraphPatch{Add: kind.RunStarted.GetNodes()})
	case *pb.Event_Patched:
		p.patch(r, kind.Patched.GetPatch())
	case *pb.Event_NodeStarted:
		p.move(r.nodes[kind.NodeStarted.GetNodeId()], pb.NodeState_NODE_STATE_RUNNING)
	case *pb.Event_NodeEnded:
		p.nodeEnded(r.nodes[kind.NodeEnded.GetNodeId()], kind.NodeEnded)
	case *pb.Event_RunStopping:
		for _, n := range r.order {
			p.move(n, pb.NodeState_NODE_STATE_CANCELED)
		}
	case *pb.Event_ToolCalled:
		p.toolCalled(r, kind.ToolCalled)
	case *pb.Event_ToolEnded:
		p.toolEnded(r, kind.ToolEnded)
	case *pb.Event_ApprovalRequested:
		p.asked(r, kind.ApprovalRequested)
	case *pb.Event_ApprovalResolved:
		p.state.dropApprovals(func(a *approval) bool { return a.ID == kind.ApprovalResolved.GetApprovalId() })
		p.wake(r.nodes[kind.ApprovalResolved.GetNodeId()])
	case *pb.Event_SubRunStarted:
		p.subRunStarted(r, kind.SubRunStarted)
	case *pb.Event_SubRunEnded:
		p.subRunEnded(kind.SubRunEnded)
	}
}

// applyOwn takes the events that matter only for the feed's own run.
func (p *Projector) applyOwn(e *pb.Event) {
	switch kind := e.GetKind().(type) {
	case *pb.Event_RunOpened:
		if p.state.open(kind.RunOpened); kind.RunOpened.GetKind() == pb.RunKind_RUN_KIND_EXTERNAL {
			p.begin()
		}
	case *pb.Event_RunStarted:
		if prompt := kind.RunStarted.GetPrompt(); prompt != "" {
			p.messages = append(p.messages, &Message{ID: p.root.id + "/prompt", Role: "user", Content: clip(prompt)})
		}
		p.respondsAsUI = kind.RunStarted.GetRespondAsUi()
		p.begin()
	case *pb.Event_ToppedUp:
		p.state.topUp(kind.ToppedUp)
	case *pb.Event_SurfaceMade:
		p.surface(kind.SurfaceMade)
	case *pb.Event_RunWaiting:
		p.wait(kind.RunWaiting)
	case *pb.Event_RunPaused:
		p.paused = kind.RunPaused.GetNodeIds()
		for _, id := range p.paused {
			p.move(p.root.nodes[id], pb.NodeState_NODE_STATE_WAITING)
		}
	case *pb.Event_RunResumed:
		p.resume(kind.RunResumed.GetToppedUp() || kind.RunResumed.GetPauseExpired())
	case *pb.Event_RunStopping:
		p.resume(false)
	case *pb.Event_RunEnded:
		p.end(kind.RunEnded)
	case *pb.Event_RunClosed:
		if state := kind.RunClosed.GetState(); state != pb.RunState_RUN_STATE_UNSPECIFIED {
			p.end(&pb.RunEnded{State: state, Reason: kind.RunClosed.GetReason()})
		}
	}
}

// Flush states what has changed. While the run waits, that is kept for when it goes on.
func (p *Projector) Flush() {
	if p.active {
		for ops := range slices.Chunk(p.state.changes(), opsPerDelta) {
			p.emit(&Event{Type: "STATE_DELTA", Delta: ops})
		}
	}
}

// emit adds an event, in a new AG-UI run if the last has finished.
func (p *Projector) emit(e *Event) {
	p.begin()
	p.put(e, Plain, nil)
}

func (p *Projector) put(e *Event, mark Mark, about *Event) {
	e.Timestamp = p.now
	p.frames = append(p.frames, Frame{JSON: Encode(e), Mark: mark, Event: about})
}

// turnID is the id of an AG-UI run. The first has the run's own.
func (p *Projector) turnID(turn int) string {
	if turn <= 1 {
		return p.root.id
	}
	return p.root.id + separator + strconv.Itoa(turn)
}

func (p *Projector) begin() {
	if p.active {
		return
	}
	p.turn, p.active, p.usage = p.turn+1, true, nil
	started := &Event{Type: "RUN_STARTED", ThreadID: p.root.id, RunID: p.turnID(p.turn), Metadata: object{"stipendRunId": p.root.id}}
	if p.turn > 1 {
		started.ParentRunID = p.turnID(p.turn - 1)
	}
	if p.put(started, Opens, started); p.turn == 1 {
		p.restate(Resets) // so a client that reconnects drops what it had
	}
	for _, r := range p.order {
		if r.sub != nil {
			p.put(subagentStarted(r), Reopens, nil)
		}
		for _, n := range r.order {
			if n.stepping {
				p.put(n.step("STEP_STARTED"), Reopens, nil)
			}
		}
	}
	for _, d := range p.speaking() {
		p.put(d.start(), Reopens, nil)
	}
	p.emit(&Event{Type: "STATE_SNAPSHOT", Snapshot: p.state.snapshot()})
}

// finish ends the AG-UI run. What is still open is closed first, and is opened again if another follows.
func (p *Projector) finish(last *Event) {
	p.Flush()
	for _, d := range p.speaking() {
		p.put(d.end(nil), Suspends, last)
	}
	for _, r := range slices.Backward(p.order) {
		for _, n := range r.order {
			if n.stepping {
				p.put(n.step("STEP_FINISHED"), Suspends, last)
			}
		}
		if r.sub != nil {
			p.put(&Event{Type: "SUBAGENT_FINISHED", Subagent: r.id, Outcome: &Outcome{Type: "suspended"}}, Suspends, last)
		}
	}
	if p.stale {
		p.restate(Restates)
	}
	if last.Usage = p.usage; last.Type == "RUN_FINISHED" {
		last.ThreadID, last.RunID = p.root.id, p.turnID(p.turn)
	}
	p.put(last, Closes, last)
	p.active = false
}

func (p *Projector) end(end *pb.RunEnded) {
	p.begin()
	p.state.set(end.GetState(), end.GetReason(), nil)
	p.state.dropApprovals(func(*approval) bool { return true })
	var outputs []string
	for _, id := range end.GetAnswerNodes() {
		if n := p.root.nodes[id]; n != nil {
			outputs = append(outputs, n.output)
		}
	}
	state, answer := word(end.GetState(), "RUN_STATE_"), strings.Join(outputs, "\n\n")
	switch {
	case end.GetState() == pb.RunState_RUN_STATE_CANCELED:
		p.finish(&Event{Type: "RUN_FINISHED", Outcome: &Outcome{Type: "cancelled"}})
	case end.GetState() == pb.RunState_RUN_STATE_FAILED, end.GetState() == pb.RunState_RUN_STATE_EXHAUSTED && answer == "":
		p.finish(&Event{Type: "RUN_ERROR", Code: state, Message: cmp.Or(end.GetReason(), "the run ended as "+state)})
	default:
		result := object{"runId": p.root.id, "state": state, "partial": end.GetState() == pb.RunState_RUN_STATE_EXHAUSTED, "reason": end.GetReason()}
		if len(answer) <= maxResultBytes && !p.respondsAsUI {
			result["answer"] = answer
		}
		p.finish(&Event{Type: "RUN_FINISHED", Outcome: &Outcome{Type: "success"}, Result: result})
	}
	p.ended = true
}

func (p *Projector) subRunStarted(parent *run, sub *pb.SubRun) {
	if p.runs[sub.GetRunId()] != nil {
		return
	}
	p.begin()
	r := p.addRun(sub.GetRunId(), parent, parent.prefix+cmp.Or(sub.GetCallId(), sub.GetNodeId())+"/")
	r.sub = sub
	p.emit(subagentStarted(r))
}

func subagentStarted(r *run) *Event {
	return &Event{
		Type: "SUBAGENT_STARTED", Subagent: r.id, Name: r.sub.GetNodeId(),
		ParentSubagent: r.parent.subagent(), ParentToolCall: callID(r.parent.id, r.sub.GetCallId()),
	}
}

func (p *Projector) subRunEnded(sub *pb.SubRun) {
	r := p.runs[sub.GetRunId()]
	if r == nil || r.sub == nil {
		return
	}
	for _, n := range r.order {
		p.stopStep(n)
	}
	state := word(sub.GetState(), "RUN_STATE_")
	if sub.GetState() == pb.RunState_RUN_STATE_COMPLETED || sub.GetAnswer() != "" {
		p.emit(&Event{Type: "SUBAGENT_FINISHED", Subagent: r.id, Outcome: &Outcome{Type: "success"}, Result: object{"state": state, "answer": clip(sub.GetAnswer())}})
	} else {
		p.emit(&Event{Type: "SUBAGENT_ERROR", Subagent: r.id, Code: state, Message: cmp.Or(sub.GetReason(), "the sub-run ended as "+state)})
	}
	r.sub = nil
}

// clip keeps text that is only quoted small enough for one message.
func clip(text string) string {
	if len(text) > maxResultBytes {
		return strings.ToValidUTF8(text[:maxResultBytes], "") + "…"
	}
	return text
}
