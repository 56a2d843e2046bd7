package executor

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/graph"
	"github.com/stipend-run/stipend/pkg/journal"
	"github.com/stipend-run/stipend/pkg/principal"
)

// read runs fn under the lane's lock. On a lane that has failed it does nothing, and the caller's next write says so.
func (l *lane) read(fn func()) {
	_, _ = l.Update(func(*journal.Tx) error {
		fn()
		return nil
	})
}

// driver returns a live run's driver, or nil. The caller holds the lane's lock.
func (l *lane) driver(runID string) *driver {
	if r := l.runs[runID]; r != nil {
		return r.driver
	}
	return nil
}

// run is a live run's state. But for its work, its driver is its only writer, and so reads it without the lane's lock.
type run struct {
	work
	driver  *driver
	ref     *pb.RunRef
	events  []*pb.Event
	started *pb.RunStarted
	graph   *graph.Graph
	// round rises whenever the set of live nodes changes.
	round int32
	// exhausted is why a budget or a limit first cut the run short.
	exhausted string
	stopping  *pb.RunStopping
	// cites says that some node uses tools, whose results the others are to cite.
	cites bool

	// The rest is for planned runs.
	planner pb.Planner
	// patches counts planning rounds, and plans those that took planning.
	patches, plans int32
	// outcomes are the nodes that ended since the last round, and rejections that round's illegal patches.
	outcomes, rejections []string
	finished             bool
	answer               *graph.Node
}

func (r *run) planned() bool { return r.planner != pb.Planner_PLANNER_UNSPECIFIED }

func (r *run) payer() principal.Path { return principal.Path(r.started.GetPrincipal()) }

func (l *lane) Apply(e *pb.Event) error {
	r := l.runs[e.GetRunId()]
	switch started := e.GetRunStarted(); {
	case started != nil && r == nil:
		r = &run{ref: &pb.RunRef{Tenant: e.GetTenant(), Id: e.GetRunId()}, started: started, graph: graph.New(), round: 1, planner: started.GetPlanner()}
		l.runs[e.GetRunId()] = r
	case started != nil || r == nil:
		return fmt.Errorf("run %s starts twice, or has an event while it is not live", e.GetRunId())
	case e.GetRunEnded() != nil:
		delete(l.runs, e.GetRunId())
		return nil
	}
	r.events = append(r.events, e)
	if err := r.graph.Apply(e); err != nil {
		return fmt.Errorf("run %s: %w", e.GetRunId(), err)
	}
	return r.apply(e)
}

func (r *run) apply(e *pb.Event) error {
	switch kind := e.GetKind().(type) {
	case *pb.Event_RunStarted:
		r.note(kind.RunStarted.GetNodes())
	case *pb.Event_SurfaceMade:
	case *pb.Event_NodeStarted:
		r.finished = r.finished || r.graph.Node(kind.NodeStarted.GetNodeId()) == r.answer
	case *pb.Event_NodeEnded:
		r.round++
		if r.exhausted = cmp.Or(r.exhausted, kind.NodeEnded.GetExhausted()); r.planned() {
			r.outcomes = append(r.outcomes, kind.NodeEnded.GetNodeId())
		}
	case *pb.Event_Patched:
		r.applyPatch(kind.Patched)
	case *pb.Event_PatchRejected:
		r.rejections = append(r.rejections, kind.PatchRejected.GetReason())
	case *pb.Event_RunStopping:
		r.stopping = kind.RunStopping
	default:
		if !r.work.apply(e) {
			return fmt.Errorf("unknown run event %T: upgrade this service", kind)
		}
	}
	return nil
}

func (r *run) applyPatch(patched *pb.Patched) {
	r.round++
	r.patches++
	if patched.GetPlanner() != pb.Planner_PLANNER_UNSPECIFIED {
		r.planner = patched.GetPlanner() // once the deterministic planner has taken over, it stays
		r.plans++
	}
	r.outcomes, r.rejections = r.outcomes[min(int(patched.GetTriggers()), len(r.outcomes)):], nil
	r.exhausted = cmp.Or(r.exhausted, patched.GetExhausted())
	r.finished = r.finished || patched.GetPatch().GetFinish()
	r.note(patched.GetPatch().GetAdd())
}

// note takes in what new nodes mean for the whole run.
func (r *run) note(added []*pb.NodeSpec) {
	for _, spec := range added {
		if spec.GetSkill() == graph.Answer && r.planned() {
			r.answer = r.graph.Node(spec.GetId())
		}
		r.cites = r.cites || spec.GetSkill() == agentSkill || spec.GetSkill() == toolSkill
	}
}

// Snapshot is the events of the live runs: replaying those is all that a restart needs.
func (l *lane) Snapshot() ([]byte, error) {
	state := new(pb.RunLaneState)
	for _, id := range slices.Sorted(maps.Keys(l.runs)) {
		state.Events = append(state.Events, l.runs[id].events...)
	}
	return proto.Marshal(state)
}

func (l *lane) Restore(snapshot []byte) error {
	state := new(pb.RunLaneState)
	if err := proto.Unmarshal(snapshot, state); err != nil {
		return err
	}
	for _, event := range state.GetEvents() {
		if err := l.Apply(event); err != nil {
			return err
		}
	}
	return nil
}

// event wraps one of a run's events.
func event(ref *pb.RunRef, e *pb.Event) *pb.Event {
	e.Tenant, e.RunId = ref.GetTenant(), ref.GetId()
	return e
}
