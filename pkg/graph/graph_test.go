package graph_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stipend-run/stipend/internal/testbed"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/graph"
)

func patch(g *graph.Graph, p *pb.GraphPatch) error {
	return g.Apply(&pb.Event{Kind: &pb.Event_Patched{Patched: &pb.Patched{Patch: p}}})
}

func TestAnIllegalPatchChangesNothing(t *testing.T) {
	add := func(nodes ...*pb.NodeSpec) []*pb.NodeSpec { return append(nodes, testbed.Node("fine")) }
	for cause, p := range map[string]*pb.GraphPatch{
		"two nodes":     {Add: add(testbed.Node("a"))},
		"1 to 64":       {Add: add(testbed.Node("a b"))},
		"no node has":   {Add: add(testbed.Node("c", "z"))},
		"a cycle":       {Add: add(testbed.Node("c", "b")), Connect: []*pb.GraphPatch_Edge{{From: "c", To: "a"}}},
		"cannot cancel": {Add: add(), Cancel: []string{"a", "a"}},
		"cannot resume": {Add: add(), Resume: []string{"b"}},
	} {
		g := graph.New()
		if err := patch(g, &pb.GraphPatch{Add: []*pb.NodeSpec{testbed.Node("a"), testbed.Node("b", "a")}}); err != nil {
			t.Fatal(err)
		}
		if err := patch(g, p); err == nil || !strings.Contains(err.Error(), cause) || len(g.Nodes()) != 2 || g.Next() != g.Node("a") || g.Next() != nil {
			t.Errorf("%s: got %v, and %d nodes", cause, err, len(g.Nodes()))
		}
	}
}

func TestEveryNodeRunsOnceAfterItsParentsHoweverTheyEnd(t *testing.T) {
	for seed := range uint64(200) {
		rng, g := rand.New(rand.NewPCG(seed, 0)), graph.New()
		pick := func() string { return fmt.Sprint("n", rng.IntN(len(g.Nodes())+1)) }
		var running []*graph.Node
		for step := 0; step < 60 || len(running) > 0; step++ {
			if step < 60 { // illegal patches are refused, and the rest change the graph as it runs
				_ = patch(g, &pb.GraphPatch{Add: []*pb.NodeSpec{testbed.Node(fmt.Sprint("n", len(g.Nodes())), []string{pick(), pick()}[:rng.IntN(3)]...)}})
				_ = patch(g, &pb.GraphPatch{Connect: []*pb.GraphPatch_Edge{{From: pick(), To: pick()}}})
			}
			if len(running) > 0 && (step >= 60 || rng.IntN(3) == 0) {
				end := &pb.NodeEnded{NodeId: running[0].ID(), State: pb.NodeState_NODE_STATE_SUCCEEDED + pb.NodeState(rng.IntN(4))}
				if running = running[1:]; g.Apply(&pb.Event{Kind: &pb.Event_NodeEnded{NodeEnded: end}}) != nil {
					t.Fatalf("seed %d: %v cannot end", seed, end)
				}
			}
			for node := g.Next(); node != nil; node = g.Next() {
				for _, parent := range node.Parents {
					if !graph.Ended(parent.State) {
						t.Fatalf("seed %d: %s is ready before %s", seed, node.ID(), parent.ID())
					}
				}
				if running = append(running, node); g.Apply(&pb.Event{Kind: &pb.Event_NodeStarted{NodeStarted: &pb.NodeStarted{NodeId: node.ID()}}}) != nil {
					t.Fatalf("seed %d: %s starts twice", seed, node.ID())
				}
			}
		}
		if live := g.Live(); len(live) > 0 || len(g.Nodes()) < 10 {
			t.Fatalf("seed %d: of %d nodes, %v are stranded", seed, len(g.Nodes()), live)
		}
	}
}
