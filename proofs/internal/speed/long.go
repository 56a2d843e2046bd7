package speed

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"
	"sync/atomic"

	"github.com/stipend-run/stipend/internal/testbed"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/simulator"
	"github.com/stipend-run/stipend/proofs/internal/harness"
)

// Long is runs whose text is long: an agent's conversation, or one prompt.
var Long = harness.Proof{Name: "bench-long", Group: "bench", About: "agents of 40 and 400 turns, and prompts of 100 KB and 1 MB", Run: benchLong}

func benchLong(ctx context.Context, r *harness.Report) error {
	var turnsLeft atomic.Int32
	var calls atomic.Int64
	mock := testbed.NewMock(func(request *simulator.Request) simulator.Reply {
		reply := simulator.Reply{Text: strings.Repeat(fmt.Sprintf("%7d ", request.Number), 128), Output: 1}
		if calls.Add(1); turnsLeft.Add(-1) > 0 {
			reply.ToolCalls = testbed.Calls("create_reminder", fmt.Sprintf(`{"title": "%d", "when": "2030-01-01"}`, request.Number)).ToolCalls
		}
		return reply
	})
	mock.Itemize = false
	r.Cleanup(mock.Close)
	home, err := r.TempDir()
	if err == nil {
		err = mock.Config(filepath.Join(home, "config"), nil)
	}
	if err != nil {
		return err
	}
	s := new(stage)
	if err := s.up(ctx, r, r.Arguments.Binary, home); err != nil {
		return err
	}

	turns, err := s.tenfoldGraphs(ctx, r, "an agent, by turns", 40, func(turns int) *pb.Graph {
		turnsLeft.Store(int32(turns))
		node := testbed.Agent("a", "create_reminder")
		node.Input.MaxTurns = int32(turns)
		return &pb.Graph{Nodes: []*pb.NodeSpec{node}}
	})
	if err != nil {
		return err
	}
	r.Check("every turn was one provider call", calls.Load() == int64(turns), "%d calls for %d turns", calls.Load(), turns)
	_, err = s.tenfoldGraphs(ctx, r, "a prompt, by KB", 100, func(kilobytes int) *pb.Graph {
		graph := testbed.Chain("n", 1, 0)
		graph.Nodes[0].Input.Prompt = strings.Repeat("long text ", 100*kilobytes)
		return graph
	})
	return err
}
