package executor

import (
	"cmp"
	"context"
	"slices"

	"connectrpc.com/connect/v2"
	"google.golang.org/protobuf/proto"

	"github.com/stipend-run/stipend/pkg/auth"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/graph"
	"github.com/stipend-run/stipend/pkg/principal"
	"github.com/stipend-run/stipend/pkg/rpc"
	"github.com/stipend-run/stipend/services/executor/internal/view"
)

func (s runService) ForkRun(ctx context.Context, req *pb.ForkRunRequest) (*pb.ForkRunResponse, error) {
	found, source, err := s.source(ctx, req.GetRunId())
	if err != nil {
		return nil, err
	}
	from := source.graph.Node(req.GetNodeId())
	if from == nil && req.GetNodeId() != "" {
		return nil, rpc.Invalid("run %s has no node %.80q", req.GetRunId(), req.GetNodeId())
	}
	started := source.again()
	started.ForkedFrom, started.Pause, started.Stream = &pb.Origin{RunId: req.GetRunId(), NodeId: req.GetNodeId()}, req.GetPause(), !req.GetWait()
	for _, node := range source.graph.Nodes() {
		spec := proto.CloneOf(node.Spec)
		spec.After = nil
		for _, parent := range node.Parents { // a planner may have added some
			spec.After = append(spec.After, parent.ID())
		}
		started.Nodes = append(started.Nodes, spec)
	}
	if err := s.checkAgain(started, req.GetLadder()); err != nil {
		return nil, err
	}
	open := &pb.OpenRunRequest{
		Budget: cmp.Or(req.GetBudget(), found.Run.GetLedger().GetBudget()), Limits: cmp.Or(req.GetLimits(), found.Run.GetLimits()), JobKey: req.GetJobKey(),
	}
	same := proto.CloneOf(req)
	same.Wait, same.Budget = false, normal(req.GetBudget())
	run, err := s.startRun(ctx, same, req.GetWait(), open, started, reused(source, found.Run, from)...)
	return &pb.ForkRunResponse{Run: run}, err
}

// source replays an ended run, for a caller who may start another from it.
func (s runService) source(ctx context.Context, id string) (view.Snapshot, *run, error) {
	if _, err := auth.Require(ctx, pb.Right_RIGHT_RUN); err != nil {
		return view.Snapshot{}, nil, err
	}
	found, err := s.find(ctx, pb.Right_RIGHT_READ, id)
	if err != nil {
		return found, nil, err
	} else if !graph.Terminal(found.Run.GetState()) {
		return found, nil, connect.Errorf(connect.CodeFailedPrecondition, "run %s has not ended: wait for it, or cancel it", id)
	}
	replay := &lane{runs: map[string]*run{}}
	for at := (cursor{}); at.commit < len(found.Commits); {
		events, _, err := s.events(ctx, found, &at, eventsPage)
		for _, e := range events {
			switch e.GetKind().(type) {
			case *pb.Event_RunStarted, *pb.Event_Patched, *pb.Event_NodeEnded, *pb.Event_RunStopping:
				err = cmp.Or(err, replay.Apply(e))
			}
		}
		if err != nil {
			return found, nil, err
		}
	}
	if replay.runs[id] == nil {
		return found, nil, connect.Errorf(connect.CodeFailedPrecondition, "run %s has no graph: another program made its calls", id)
	}
	return found, replay.runs[id], nil
}

// again starts the description of a new run with the same goal, payer and form of answer.
func (r *run) again() *pb.RunStarted {
	return &pb.RunStarted{
		Prompt: r.started.GetPrompt(), Planner: r.started.GetPlanner(), Principal: r.started.GetPrincipal(),
		RespondAsUi: r.started.GetRespondAsUi(), Ladder: r.started.GetLadder(),
	}
}

// checkAgain checks an earlier run's nodes under today's configuration, and under a new ladder if one is given.
func (s runService) checkAgain(started *pb.RunStarted, ladder []string) error {
	cfg := s.Config.Load()
	for _, tier := range ladder {
		if err := cfg.Ladder.Check(tier); err != nil {
			return rpc.Invalid("ladder: %v", err)
		}
	}
	if len(ladder) > 0 {
		started.Ladder = slices.DeleteFunc(slices.Clone(cfg.Ladder.Order), func(tier string) bool { return !slices.Contains(ladder, tier) })
	}
	if started.GetPrompt() != "" && len(started.GetNodes()) == 0 {
		return nil
	}
	c := checker{config: cfg, payer: principal.Path(started.GetPrincipal()), ladder: started.GetLadder(), given: true}
	if err := c.graph(started.GetNodes()); err != nil {
		return rpc.Invalid("%v", err)
	}
	return nil
}

// reused ends each node of a fork that need not run again: it succeeded in full, and nothing before it runs again.
func reused(source *run, shown *pb.Run, from *graph.Node) (events []*pb.Event) {
	stale := map[*graph.Node]bool{}
	queue := slices.DeleteFunc(slices.Clone(source.graph.Nodes()), func(n *graph.Node) bool {
		return n != from && succeeded(n) && n.End.GetExhausted() == ""
	})
	for ; len(queue) > 0; queue = queue[1:] {
		if node := queue[0]; !stale[node] {
			stale[node], queue = true, append(queue, node.Children...)
		}
	}
	// The answer reads every finding, whatever its edges say.
	stale[source.answer] = len(stale) > 0
	for _, node := range shown.GetNodes() {
		if !stale[source.graph.Node(node.GetId())] {
			events = append(events, &pb.Event{Kind: &pb.Event_NodeEnded{NodeEnded: &pb.NodeEnded{
				NodeId: node.GetId(), State: pb.NodeState_NODE_STATE_SUCCEEDED, Output: new(node.GetOutput()), Reused: true,
			}}})
		}
	}
	return events
}
