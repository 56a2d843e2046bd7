package graph

import (
	"fmt"
	"regexp"
	"slices"
	"unicode/utf8"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
)

// A count in the expression would add milliseconds to the start of every command.
var idCharacters = regexp.MustCompile(`^[\pL\pN_][\pL\pN_.-]*$`)

func validID(id string) bool { return utf8.RuneCountInString(id) <= 64 && idCharacters.MatchString(id) }

// Check says why a patch is illegal, if it is, and changes nothing.
func (g *Graph) Check(p *pb.GraphPatch) error {
	// The states that the patch gives, as far as it has been read.
	changed := make(map[string]pb.NodeState, len(p.GetAdd()))
	state := func(id string) pb.NodeState {
		if s, ok := changed[id]; ok || g.byID[id] == nil {
			return s
		}
		return g.byID[id].State
	}
	const unknown, pending, waiting = pb.NodeState_NODE_STATE_UNSPECIFIED, pb.NodeState_NODE_STATE_PENDING, pb.NodeState_NODE_STATE_WAITING

	for _, spec := range p.GetAdd() {
		if !validID(spec.GetId()) {
			return fmt.Errorf(`node id %.80q is not 1 to 64 letters, digits, "_", "-" and "."`, spec.GetId())
		}
		if state(spec.GetId()) != unknown {
			return fmt.Errorf("two nodes have the id %q", spec.GetId())
		}
		changed[spec.GetId()] = pending
	}
	added := map[string][]string{}
	for _, edge := range Edges(p) {
		from, to := edge.GetFrom(), edge.GetTo()
		switch {
		case state(from) == unknown:
			return fmt.Errorf("node %.80q comes after %.80q, and no node has that id", to, from)
		case state(to) != pending && state(to) != waiting:
			return fmt.Errorf("node %.80q cannot get a parent: it is unknown or has started", to)
		}
		added[from] = append(added[from], to)
	}
	if id := g.cycle(p, added); id != "" {
		return fmt.Errorf("node %q comes after itself: the graph has a cycle", id)
	}
	for _, op := range []struct {
		ids  []string
		verb string
		from []pb.NodeState
		to   pb.NodeState
	}{
		{p.GetCancel(), "cancel %.80q: no live", []pb.NodeState{pending, waiting, pb.NodeState_NODE_STATE_RUNNING}, pb.NodeState_NODE_STATE_CANCELED},
		{p.GetWait(), "park %.80q: no pending", []pb.NodeState{pending}, waiting},
		{p.GetResume(), "resume %.80q: no waiting", []pb.NodeState{waiting}, pending},
	} {
		for _, id := range op.ids {
			if !slices.Contains(op.from, state(id)) {
				return fmt.Errorf("cannot "+op.verb+" node has that id", id)
			}
			changed[id] = op.to
		}
	}
	return nil
}

// Edges lists the edges that a patch adds.
func Edges(p *pb.GraphPatch) []*pb.GraphPatch_Edge {
	var all []*pb.GraphPatch_Edge
	for _, spec := range p.GetAdd() {
		for _, parent := range spec.GetAfter() {
			all = append(all, &pb.GraphPatch_Edge{From: parent, To: spec.GetId()})
		}
	}
	return append(all, p.GetConnect()...)
}

// cycle returns a node on a cycle that the added edges would close, or "".
func (g *Graph) cycle(p *pb.GraphPatch, added map[string][]string) string {
	const open, done = 1, 2
	marks := make(map[string]int8, len(added))
	var visit func(id string) string
	visit = func(id string) string {
		switch marks[id] {
		case open:
			return id
		case done:
			return ""
		}
		marks[id] = open
		children := added[id]
		if node := g.byID[id]; node != nil {
			children = slices.Clone(children)
			for _, child := range node.Children {
				children = append(children, child.ID())
			}
		}
		for _, child := range children {
			if found := visit(child); found != "" {
				return found
			}
		}
		marks[id] = done
		return ""
	}
	for _, edge := range Edges(p) {
		if found := visit(edge.GetTo()); found != "" {
			return found
		}
	}
	return ""
}

// patch applies a legal patch whole, and an illegal one not at all.
func (g *Graph) patch(p *pb.GraphPatch) error {
	if err := g.Check(p); err != nil {
		return err
	}
	first := len(g.nodes)
	for _, spec := range p.GetAdd() {
		node := &Node{Spec: spec, State: pb.NodeState_NODE_STATE_PENDING}
		g.nodes, g.byID[spec.GetId()] = append(g.nodes, node), node
		g.live[node.Share()]++
	}
	for _, edge := range Edges(p) {
		link(g.byID[edge.GetFrom()], g.byID[edge.GetTo()])
	}
	for _, id := range p.GetCancel() {
		g.cancel(g.byID[id])
	}
	for _, id := range p.GetWait() {
		g.byID[id].State = pb.NodeState_NODE_STATE_WAITING
	}
	for _, id := range p.GetResume() {
		g.byID[id].State = pb.NodeState_NODE_STATE_PENDING
		g.offer(g.byID[id])
	}
	var roots int32
	for _, node := range g.nodes[first:] {
		if len(node.Parents) == 0 {
			roots++
			node.Breadth = roots
		}
		g.offer(node)
	}
	return nil
}

func link(parent, child *Node) {
	// Search the shorter list, so that a wide fan-out or fan-in stays linear.
	if len(parent.Children) < len(child.Parents) {
		if slices.Contains(parent.Children, child) {
			return
		}
	} else if slices.Contains(child.Parents, parent) {
		return
	}
	parent.Children, child.Parents = append(parent.Children, child), append(child.Parents, parent)
	child.Breadth = max(child.Breadth, int32(len(parent.Children)))
	if !Ended(parent.State) {
		child.liveParents++
	}
}
