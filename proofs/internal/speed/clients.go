package speed

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"time"

	"github.com/tidwall/gjson"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/stipend-run/stipend/internal/testbed"
	"github.com/stipend-run/stipend/pkg/client"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/proofs/internal/harness"
	"github.com/stipend-run/stipend/proofs/internal/packaging"
)

// Clients is the same work through each library and the CLI: a chain of calls, its events, and a hold for every tenth call.
var Clients = harness.Proof{
	Name: "bench-clients", Group: "bench", About: "chains of 200 and 2,000 calls through Go, Python, TypeScript and the CLI",
	Install: packaging.Libraries.Install, Shares: packaging.Libraries.Name, Run: benchClients,
}

// timing is what one client reports of one chain.
type timing struct {
	Charges int
	Seconds map[string]float64
}

func benchClients(ctx context.Context, r *harness.Report) error {
	s, err := newStage(ctx, r)
	if err != nil {
		return err
	}
	script := func(program, file string) func(int) (timing, error) {
		return func(size int) (t timing, _ error) {
			output, err := s.asClient(ctx, nil, program, r.Installed(file), strconv.Itoa(size))
			if err == nil {
				err = json.Unmarshal(output, &t)
			}
			return t, err
		}
	}
	clients := map[string]func(size int) (timing, error){
		"Go":     func(size int) (timing, error) { return s.timeGo(ctx, size) },
		"CLI":    func(size int) (timing, error) { return s.timeCLI(ctx, r.Arguments.Binary, size) },
		"Python": script("python", "timing.py"), "TypeScript": script("node", "timing.js"),
	}
	for _, name := range slices.Sorted(maps.Keys(clients)) {
		charges := 0
		calls, err := tenfold(r, name, 200, func(size int) (map[string]float64, error) {
			took, err := clients[name](size)
			charges += took.Charges
			return took.Seconds, err
		})
		if err != nil {
			return err
		}
		r.Check(name+" reads a charge for each call", charges == calls, "%d of %d", charges, calls)
	}
	return nil
}

func (s *stage) asClient(ctx context.Context, input []byte, words ...string) ([]byte, error) {
	command := exec.CommandContext(ctx, words[0], words[1:]...)
	command.Env, command.Stdin, command.Stderr = append(os.Environ(), "STIPEND_URL="+s.URL, "STIPEND_KEY="+s.key), bytes.NewReader(input), os.Stderr
	output, err := command.Output()
	if err != nil {
		err = fmt.Errorf("%q: %w", words, err)
	}
	return output, err
}

// stopwatch returns a function that records the time since its last call.
func stopwatch() (t *timing, lap func(name string)) {
	t, began := &timing{Seconds: map[string]float64{}}, time.Now()
	return t, func(name string) { t.Seconds[name], began = time.Since(began).Seconds(), time.Now() }
}

func (s *stage) timeGo(ctx context.Context, size int) (timing, error) {
	c, graph := client.New(s.URL, s.key), testbed.Chain("n", size, 0)
	t, lap := stopwatch()
	run, err := c.Run(ctx, &pb.StartRunRequest{Graph: graph, Budget: "100"})
	if lap("run"); err != nil {
		return *t, err
	}
	for event, err := range c.Events(ctx, run.GetId()) {
		if err != nil {
			return *t, err
		} else if event.GetCharged() != nil {
			t.Charges++
		}
	}
	lap("events")
	for i := 0; i < size/10 && err == nil; i++ {
		err = c.WithHold(ctx, &pb.HoldRequest{Amount: "0.01"}, func(*client.Hold) error { return nil })
	}
	lap("holds")
	return *t, err
}

func (s *stage) timeCLI(ctx context.Context, binary string, size int) (timing, error) {
	graph, err := protojson.Marshal(testbed.Chain("n", size, 0))
	if err != nil {
		return timing{}, err
	}
	t, lap := stopwatch()
	run, err := s.asClient(ctx, graph, binary, "run", "--graph", "-", "--budget", "100", "--json")
	if lap("run"); err != nil {
		return *t, err
	}
	events, err := s.asClient(ctx, nil, binary, "runs", "events", gjson.GetBytes(run, "id").Str)
	lap("events")
	t.Charges = bytes.Count(events, []byte(`"charged":`))
	return *t, err
}
