package executor

import (
	"context"

	"connectrpc.com/connect/v2"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/graph"
)

// leftovers are the tool calls and the sub-runs that a node began before a restart, and that may still need an end.
type leftovers struct{ calls, subRuns []string }

// recover fetches what the run has bought, and repeats the nodes that were running: a settled call comes back free.
func (d *driver) recover(ctx context.Context) error {
	d.left = d.leftovers()
	for id, left := range d.left {
		if graph.Ended(d.graph.Node(id).State) {
			d.tasks.Go(func() { d.clear(id, left) })
		}
	}
	if d.stopping != nil {
		return nil
	}
	bought, err := persist(ctx, d.executor.Controller.ListResults, &pb.ListResultsRequest{Run: d.ref})
	if err != nil && connect.CodeOf(err) == connect.CodeFailedPrecondition && d.started.GetParent() != nil {
		return d.abandon(ctx)
	} else if err != nil {
		return err
	}
	d.bought = map[string]map[int32]*pb.Result{}
	for _, entry := range bought.GetResults() {
		switch node := d.graph.Node(entry.GetNodeId()); {
		case node == nil:
		case succeeded(node) && node.End.GetTurn() == entry.GetTurn():
			d.outputs[node.ID()] = entry.GetResult().GetText()
		case !graph.Ended(node.State):
			if d.bought[node.ID()] == nil {
				d.bought[node.ID()] = map[int32]*pb.Result{}
			}
			d.bought[node.ID()][entry.GetTurn()] = entry.GetResult()
		}
	}
	if err := d.recoverPause(ctx); err != nil {
		return err
	}
	for _, node := range d.graph.Nodes() {
		if node.State == pb.NodeState_NODE_STATE_RUNNING {
			d.launch(ctx, node)
		}
	}
	return nil
}

// abandon ends a sub-run whose account was closed from above.
func (d *driver) abandon(ctx context.Context) error {
	var running []string
	for id := range d.left {
		if !graph.Ended(d.graph.Node(id).State) {
			running = append(running, id)
		}
	}
	err := d.stop(ctx, pb.RunState_RUN_STATE_CANCELED, "the run above it has ended")
	for _, id := range running {
		d.tasks.Go(func() { d.clear(id, d.left[id]) })
	}
	return err
}

func (d *driver) leftovers() map[string]leftovers {
	byNode := map[string]leftovers{}
	d.lane.read(func() {
		for id, call := range d.calls {
			if left := byNode[call.called.GetNodeId()]; call.attempt != nil && (call.result == nil || call.attempt.GetHoldId() != "") {
				byNode[call.called.GetNodeId()] = leftovers{append(left.calls, id), left.subRuns}
			}
		}
		for subject, sub := range d.subRuns {
			if left := byNode[sub.GetNodeId()]; !graph.Terminal(sub.GetState()) {
				byNode[sub.GetNodeId()] = leftovers{left.calls, append(left.subRuns, subject)}
			}
		}
	})
	return byNode
}

// clear ends what a node has left behind, once it will do no more itself.
func (d *driver) clear(node string, left leftovers) {
	if len(left.calls)+len(left.subRuns) == 0 || d.lane.life.Err() != nil {
		return
	}
	canceled, cancel := context.WithCancel(context.Background())
	cancel()
	for _, subject := range left.subRuns {
		_, _ = d.join(canceled, subject) // it fails only if the server stops
	}
	d.tidy(d.lane.life, node, left.calls)
}
