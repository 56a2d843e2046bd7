package span

import (
	"context"
	"crypto/sha256"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/stipend-run/stipend/pkg/enum"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
)

// Builder follows one run.
type Builder struct {
	// Finished, if set, gets each span once, after those below it.
	Finished func(*Span)

	runID   string
	opened  *pb.RunOpened
	capture bool
	run     *Span
	// work has the spans that events name: loops, plans, nodes and tools. order is the same, oldest first.
	work  map[place]*Span
	order []*Span
	// unstarted are each node's tool calls that have had no attempt.
	unstarted map[string][]*Span
	// calls are the open and the unconfirmed ones, by their hold's id.
	calls map[string]*Span
}

type place struct {
	role pb.SpanRole
	key  string
}

// Context returns the trace of a run that is not a sub-run, and the caller's span, if its traceparent is valid.
func Context(opening *pb.Event) (trace.TraceID, trace.SpanID) {
	if header := opening.GetRunOpened().GetTraceparent(); header != "" {
		caller := trace.SpanContextFromContext(propagation.TraceContext{}.Extract(context.Background(), propagation.MapCarrier{"traceparent": header}))
		if caller.IsValid() {
			return caller.TraceID(), caller.SpanID()
		}
	}
	sum := sha256.Sum256([]byte(opening.GetRunId()))
	return trace.TraceID(sum[:16]), trace.SpanID{}
}

// New starts at a run's RunOpened event. A sub-run is in parentTrace. Capture lets content into attributes.
func New(opening *pb.Event, parentTrace trace.TraceID, capture bool) *Builder {
	opened, kind := opening.GetRunOpened(), enum.Word(opening.GetRunOpened().GetKind())
	b := &Builder{runID: opening.GetRunId(), opened: opened, capture: capture, calls: map[string]*Span{}}
	b.run = b.open(nil, pb.SpanRole_SPAN_ROLE_RUN, "", "invoke_workflow "+kind).begin(opening.GetTime().AsTime())
	if parent := opened.GetParent(); parent != nil {
		b.run.TraceID, b.run.ParentID = parentTrace, idOf(parent.GetRunId(), pb.SpanRole_SPAN_ROLE_NODE, parent.GetNodeId())
	} else {
		b.run.TraceID, b.run.ParentID = Context(opening)
	}
	b.run.set(keyOperation.String("invoke_workflow"), keyWorkflow.String(kind), keyPrincipal.String(opened.GetPrincipal()),
		keyBudget.String(opened.GetBudget()), keyJobKey.String(opened.GetJobKey()))
	return b
}

// TraceID is the run's trace.
func (b *Builder) TraceID() trace.TraceID { return b.run.TraceID }

// Ended reports whether the run's own span is finished.
func (b *Builder) Ended() bool { return b.run.Finished }

// Final reports whether no event can add a span: the run has ended, and has no charge to correct.
func (b *Builder) Final() bool { return b.Ended() && len(b.calls) == 0 }

// Unfinished lists the spans that have started and are not finished.
func (b *Builder) Unfinished() (spans []*Span) {
	add := func(s *Span) {
		if !s.Finished && !s.Start.IsZero() {
			spans = append(spans, s)
		}
	}
	add(b.run)
	for _, s := range b.order {
		add(s)
	}
	for _, s := range b.calls {
		add(s)
	}
	return spans
}

// Apply folds in the run's next event, in the journal's order.
func (b *Builder) Apply(e *pb.Event) {
	at := e.GetTime().AsTime()
	switch kind := e.GetKind().(type) {
	case *pb.Event_Held:
		b.hold(at, kind.Held)
	case *pb.Event_Declined:
		b.decline(at, kind.Declined)
	case *pb.Event_Charged:
		b.charge(at, kind.Charged)
	case *pb.Event_Released:
		b.release(at, kind.Released)
	case *pb.Event_RunClosed:
		if state := kind.RunClosed.GetState(); state != pb.RunState_RUN_STATE_UNSPECIFIED {
			b.endRun(at, state, kind.RunClosed.GetReason())
		}
	case *pb.Event_RunEnded:
		b.endRun(at, kind.RunEnded.GetState(), kind.RunEnded.GetReason())
	case *pb.Event_RunPaused:
		b.run.note(at, "stipend.paused", keyBudget.String(kind.RunPaused.GetBudget()), keyNeeded.String(kind.RunPaused.GetNeeded()))
	case *pb.Event_ToppedUp:
		b.run.note(at, "stipend.topped_up", keyBudget.String(kind.ToppedUp.GetBudget()), keyBy.String(kind.ToppedUp.GetBy()))
	case *pb.Event_RunWaiting:
		b.run.note(at, "stipend.waiting")
	case *pb.Event_RunResumed:
		b.run.note(at, "stipend.resumed")
	default:
		b.applyToGraph(at, e)
		b.applyToTool(at, e)
	}
}

func (b *Builder) endRun(at time.Time, state pb.RunState, reason string) {
	for _, s := range b.order {
		b.cancel(at, s)
	}
	if b.run.set(keyState.String(enum.Word(state))); state == pb.RunState_RUN_STATE_FAILED || state == pb.RunState_RUN_STATE_EXHAUSTED {
		b.run.fail(enum.Word(state), reason)
	}
	b.end(at, b.run)
}

// open makes a span that has not started. Its parent waits for it, unless that is already finished.
func (b *Builder) open(parent *Span, role pb.SpanRole, key, name string) *Span {
	const usual = 8
	s := &Span{ID: idOf(b.runID, role, key), Role: role, Name: name, parent: parent, Attributes: make([]attribute.KeyValue, 0, usual)}
	if s.set(keyRole.String(enum.Word(role)), keyRun.String(b.runID)); b.opened.GetSimulated() {
		s.set(keySimulated.Bool(true))
	}
	if parent != nil {
		s.TraceID, s.ParentID = parent.TraceID, parent.ID
		parent.waiting++
	}
	return s
}

// openWork is [Builder.open] for a span that later events name by its key.
func (b *Builder) openWork(parent *Span, role pb.SpanRole, key, name string) *Span {
	if b.work == nil {
		b.work, b.unstarted = map[place]*Span{}, map[string][]*Span{}
	}
	s := b.open(parent, role, key, name)
	b.work[place{role, key}], b.order = s, append(b.order, s)
	return s
}

// end ends a span's own work. It lasts as long as its last child, as a canceled node does for a call in flight.
func (b *Builder) end(at time.Time, s *Span) {
	if s.ended {
		return
	}
	for s.begin(at).ended = true; s != nil && !s.Finished; s = s.parent {
		if at.After(s.End) {
			s.End = at
		}
		if !s.ended || s.waiting > 0 {
			return
		}
		if s.Finished, at = true, s.End; s.parent != nil {
			s.parent.waiting--
		}
		if b.Finished != nil {
			b.Finished(s)
		}
	}
}

// cancel ends a span whose work was dropped, unless it has ended.
func (b *Builder) cancel(at time.Time, s *Span) {
	if !s.ended {
		s.set(keyState.String("canceled"))
		b.end(at, s)
	}
}
