package executor

import (
	"fmt"
	"slices"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/graph"
)

func succeeded(node *graph.Node) bool { return node.State == pb.NodeState_NODE_STATE_SUCCEEDED }

// failed includes a refusal that no budget or limit caused, such as of a model with no price.
func failed(node *graph.Node) bool {
	return node.State == pb.NodeState_NODE_STATE_FAILED || node.State == pb.NodeState_NODE_STATE_REFUSED
}

// sinks are the nodes whose outcome is the run's.
func (r *run) sinks() []*graph.Node {
	if r.planned() && r.answer != nil {
		return []*graph.Node{r.answer}
	}
	return slices.DeleteFunc(slices.Clone(r.graph.Nodes()), func(n *graph.Node) bool { return len(n.Children) > 0 })
}

// findings are the succeeded nodes whose output no later node has taken up.
func (r *run) findings() []*graph.Node {
	return slices.DeleteFunc(slices.Clone(r.graph.Nodes()), func(n *graph.Node) bool {
		return !succeeded(n) || n == r.answer || slices.ContainsFunc(n.Children, func(child *graph.Node) bool { return succeeded(child) && child != r.answer })
	})
}

// verdict says how a run with nothing left to do ends.
func (r *run) verdict() (pb.RunState, string) {
	if r.exhausted != "" {
		return pb.RunState_RUN_STATE_EXHAUSTED, r.exhausted
	}
	for _, node := range r.sinks() {
		if failed(node) {
			return pb.RunState_RUN_STATE_FAILED, fmt.Sprintf("node %s: %s", node.ID(), node.End.GetError())
		} else if r.started.GetDelegated() && node.State == pb.NodeState_NODE_STATE_SKIPPED { // so is the node above, for this reason
			return pb.RunState_RUN_STATE_COMPLETED, node.End.GetError()
		}
	}
	return pb.RunState_RUN_STATE_COMPLETED, ""
}

// answerNodes are the successful sinks. A planned run that could not buy its answer gives its findings instead.
func (r *run) answerNodes(state pb.RunState) (ids []string) {
	nodes := slices.DeleteFunc(r.sinks(), func(n *graph.Node) bool { return !succeeded(n) })
	if len(nodes) == 0 && r.planned() && state == pb.RunState_RUN_STATE_EXHAUSTED {
		nodes = r.findings()
	}
	for _, node := range nodes {
		ids = append(ids, node.ID())
	}
	return ids
}

// surfaceNode is the node that is asked for a surface, if the run responds with one and its answer is one node's.
func (r *run) surfaceNode() *graph.Node {
	if !r.started.GetRespondAsUi() || r.planned() {
		return nil // a planned run's is its answer, which may come later
	} else if sinks := r.sinks(); len(sinks) == 1 {
		return sinks[0]
	}
	return nil
}
