package graph

import pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"

// Answer is the skill of a planned run's final node.
const Answer = "answer"

// Apply folds in a run lane's event, live or in replay. It ignores events that change no node.
func (g *Graph) Apply(e *pb.Event) error {
	switch kind := e.GetKind().(type) {
	case *pb.Event_RunStarted:
		return g.patch(&pb.GraphPatch{Add: kind.RunStarted.GetNodes()})
	case *pb.Event_Patched:
		return g.patch(kind.Patched.GetPatch())
	case *pb.Event_NodeStarted:
		return g.start(kind.NodeStarted.GetNodeId())
	case *pb.Event_NodeEnded:
		return g.finish(kind.NodeEnded)
	case *pb.Event_RunStopping:
		for _, node := range g.nodes {
			if !Ended(node.State) {
				g.cancel(node)
			}
		}
	}
	return nil
}

// Terminal reports whether a run's state is final.
func Terminal(state pb.RunState) bool { return state >= pb.RunState_RUN_STATE_COMPLETED }

// Ends reports whether an event is its run's terminal one.
func Ends(e *pb.Event) bool { return e.GetRunEnded() != nil || Terminal(e.GetRunClosed().GetState()) }
