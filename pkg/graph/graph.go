// Package graph is a run's live graph: its nodes, the patches that change it,
// and which nodes are ready.
//
// A node is ready when its parents have ended, however they ended, so no
// outcome strands a run. Starting and ending a node take time in proportion to
// its edges, not to the graph. The package reads no clock and does no I/O. A
// Graph is not safe for concurrent use.
package graph

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
)

// Node is one step of a run. Only its Graph changes it.
type Node struct {
	Spec  *pb.NodeSpec
	State pb.NodeState
	// Parents are in the order in which they were named.
	Parents, Children []*Node
	// End is nil until the node has ended.
	End *pb.NodeEnded

	// Breadth is the node's place, from 1, among the children of a parent, whichever is highest.
	// For a node without one, it is its place among those that were added with it.
	Breadth int32

	liveParents int
	depth       int32
}

// Depth is the number of nodes in the longest chain that ends in this one. Ask only once its parents have ended.
func (n *Node) Depth() int32 {
	if n.depth == 0 {
		for _, parent := range n.Parents {
			n.depth = max(n.depth, parent.Depth())
		}
		n.depth++
	}
	return n.depth
}

// ID is the node's id.
func (n *Node) ID() string { return n.Spec.GetId() }

// Share names the group that the node shares money with: its tier, or the model that it names.
func (n *Node) Share() string { return cmp.Or(n.Spec.GetModel(), n.Spec.GetTier()) }

// Owner is the node that a ledger entry counts on: the calls of its sub-run and of its judges have its id and a slash before their own.
func Owner(nodeID string) string {
	own, _, _ := strings.Cut(nodeID, "/")
	return own
}

// Ended reports whether a state is final.
func Ended(state pb.NodeState) bool { return state >= pb.NodeState_NODE_STATE_SUCCEEDED }

// Graph is a set of nodes with no cycle.
type Graph struct {
	nodes []*Node
	byID  map[string]*Node
	// ready may hold nodes that are no longer ready, which Next drops.
	ready []*Node
	live  map[string]int32
}

// New returns an empty graph.
func New() *Graph { return &Graph{byID: map[string]*Node{}, live: map[string]int32{}} }

// Nodes lists the nodes in the order in which they were added.
func (g *Graph) Nodes() []*Node { return g.nodes }

// Node returns the node with that id, or nil.
func (g *Graph) Node(id string) *Node { return g.byID[id] }

// Live counts the nodes that have not ended, by their share.
func (g *Graph) Live() []*pb.Frontier_Group {
	groups := make([]*pb.Frontier_Group, 0, len(g.live))
	for _, share := range slices.Sorted(maps.Keys(g.live)) {
		groups = append(groups, &pb.Frontier_Group{Tier: share, Nodes: g.live[share]})
	}
	return groups
}

// Next takes the oldest ready node off the queue, or returns nil. The caller starts or ends it in time.
func (g *Graph) Next() *Node {
	for len(g.ready) > 0 {
		node := g.ready[0]
		g.ready = g.ready[1:]
		if node.Ready() {
			return node
		}
	}
	return nil
}

// Ready reports whether the node is pending and its parents have ended.
func (n *Node) Ready() bool { return n.State == pb.NodeState_NODE_STATE_PENDING && n.liveParents == 0 }

func (g *Graph) offer(n *Node) {
	if n.Ready() {
		g.ready = append(g.ready, n)
	}
}

func (g *Graph) start(id string) error {
	node := g.byID[id]
	if node == nil || !node.Ready() {
		return fmt.Errorf("node %q is not ready to start", id)
	}
	node.State = pb.NodeState_NODE_STATE_RUNNING
	return nil
}

func (g *Graph) finish(end *pb.NodeEnded) error {
	node := g.byID[end.GetNodeId()]
	if node == nil || Ended(node.State) || !Ended(end.GetState()) {
		return fmt.Errorf("node %q cannot end as %v", end.GetNodeId(), end.GetState())
	}
	g.end(node, end)
	return nil
}

func (g *Graph) cancel(node *Node) {
	g.end(node, &pb.NodeEnded{NodeId: node.ID(), State: pb.NodeState_NODE_STATE_CANCELED})
}

func (g *Graph) end(node *Node, end *pb.NodeEnded) {
	node.State, node.End = end.GetState(), end
	if g.live[node.Share()]--; g.live[node.Share()] == 0 {
		delete(g.live, node.Share())
	}
	for _, child := range node.Children {
		child.liveParents--
		g.offer(child)
	}
}
