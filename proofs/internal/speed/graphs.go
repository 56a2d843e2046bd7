package speed

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/stipend-run/stipend/internal/testbed"
	"github.com/stipend-run/stipend/pkg/client"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/proofs/internal/harness"
)

// Graphs is one run of a given graph, from the request to its whole reply, and then its trace.
var Graphs = harness.Proof{Name: "bench-graphs", Group: "bench", About: "a 10,000-node graph beside a 1,000-node one", Run: benchGraphs}

// diamond is one node, all but two of the others after it, and a last that reads them all.
func diamond(prefix string, n int, maxTokens int32) *pb.Graph {
	graph := testbed.Fan(prefix, n, maxTokens)
	first, last := graph.GetNodes()[0], graph.GetNodes()[n-1]
	for _, node := range graph.GetNodes()[1 : n-1] {
		node.After, last.After = []string{first.GetId()}, append(last.After, node.GetId())
	}
	return graph
}

func benchGraphs(ctx context.Context, r *harness.Report) error {
	s, err := newStage(ctx, r)
	if err != nil {
		return err
	}
	for _, shape := range []struct {
		name string
		make func(string, int, int32) *pb.Graph
	}{{"chain", testbed.Chain}, {"fan-out", diamond}} {
		calls := s.provider.Calls.Load()
		nodes, err := s.tenfoldGraphs(ctx, r, shape.name, 1000, func(nodes int) *pb.Graph { return shape.make("n", nodes, 0) })
		if err != nil {
			return err
		}
		made := s.provider.Calls.Load() - calls
		r.Check("every node of a "+shape.name+" was one provider call", made == int64(nodes), "%d calls", made)
	}
	return nil
}

// tenfoldGraphs is [tenfold] for a run of a graph, and its trace.
func (s *stage) tenfoldGraphs(ctx context.Context, r *harness.Report, name string, small int, graph func(size int) *pb.Graph) (int, error) {
	return tenfold(r, name, small, func(size int) (map[string]float64, error) { return s.timeGraph(ctx, graph(size)) })
}

// tenfold has work of a size and of ten times it timed in turn, after one to warm up. It returns the sum of their sizes.
func tenfold(r *harness.Report, name string, small int, timed func(size int) (seconds map[string]float64, _ error)) (total int, _ error) {
	large := 10 * small
	seconds := map[int]map[string]Series{small: {}, large: {}}
	for i, size := range append([]int{small}, slices.Repeat([]int{large, small}, 3)...) {
		took, err := timed(size)
		if total += size; err != nil {
			return 0, err
		}
		for work, length := range took {
			if i > 0 {
				seconds[size][work] = append(seconds[size][work], length)
			}
		}
	}
	r.Fact(name+", seconds", seconds)
	for _, work := range slices.Sorted(maps.Keys(seconds[small])) {
		under(r, name+", "+work+", times as long at ten times the size", seconds[large][work].Over(seconds[small][work]), 12)
	}
	return total, nil
}

// timeGraph runs a graph, and then reads all its events back as a trace.
func (s *stage) timeGraph(ctx context.Context, graph *pb.Graph) (map[string]float64, error) {
	c, began := client.New(s.URL, s.key), time.Now()
	started, err := c.Runs.StartRun(ctx, &pb.StartRunRequest{Graph: graph, Budget: "10000", Wait: true})
	run, took := started.GetRun(), map[string]float64{"the run": time.Since(began).Seconds()}
	if err == nil && run.GetState() != pb.RunState_RUN_STATE_COMPLETED {
		err = fmt.Errorf("run %s is %v: %s", run.GetId(), run.GetState(), run.GetReason())
	}
	if err == nil {
		err = s.caughtUp(ctx)
	}
	if began = time.Now(); err == nil {
		_, err = c.Traces.GetTrace(ctx, &pb.GetTraceRequest{RunId: run.GetId()})
		took["GetTrace"] = time.Since(began).Seconds()
	}
	return took, err
}
