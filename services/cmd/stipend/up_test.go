package main

import (
	"bufio"
	"fmt"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/gofrs/flock"

	"github.com/stipend-run/stipend/internal/testbed"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/simulator"
)

func (s *shell) awaitRun(p *testbed.Process, id string) string {
	s.Helper()
	got, err := p.Runs.GetRun(s.ctx, &pb.GetRunRequest{RunId: id, Wait: true})
	s.must(err)
	book := got.GetRun().GetLedger()
	return fmt.Sprintln(got.GetRun().GetState(), book.GetSpent(), book.GetUnconfirmed(), book.GetHeld(), book.GetRemaining())
}

func TestAFirstStartShowsASimulatedRunAndKeepsServing(t *testing.T) {
	s := newShell(t)
	up := s.command("up", "--listen", "127.0.0.1:0")
	stdout, err := up.StdoutPipe()
	s.must(err)
	s.must(up.Start())
	var greeting string
	for lines := bufio.NewScanner(stdout); !strings.Contains(greeting, "Next,") && lines.Scan(); {
		greeting += lines.Text() + "\n"
	}
	for _, part := range []string{"[simulated]", "NODE", "Ledger: spent", "SIMULATED", "ANTHROPIC_API_KEY"} {
		s.equal(part+" is in "+greeting, strings.Contains(greeting, part), true)
	}
	s.do("runs list", 0, "completed")
	s.do("up --listen 127.0.0.1:0", 1, "another stipend is using the data folder")
	s.must(up.Process.Signal(syscall.SIGTERM))
	s.must(up.Wait())
}

func TestRunStartsAServerThatLeavesWithItsClient(t *testing.T) {
	s := newShell(t)
	s.do("run --budget $0.02 --json hello", 0, `"simulated": true`, "RUN_STATE_COMPLETED")
	s.do("run --budget 0 hello", 3, "exhausted")
	s.equal("runs", strings.Count(s.do("runs list", 0), "hello"), 2)
	lock := flock.New(filepath.Join(s.home, ".local", "share", "stipend", "lock"))
	s.must(lock.Lock()) // the server holds it until it has gone
	s.must(lock.Close())
}

func TestCase13KillWithAHoldInFlight(t *testing.T) {
	s, gate := newShell(t), testbed.NewGate()
	p := s.serve(func(r *simulator.Request) simulator.Reply {
		if r.Number == 1 {
			return simulator.Reply{Text: "ok", Output: r.Cap}
		}
		return simulator.Reply{Text: "ok", Output: r.Cap, Before: gate.Hold}
	}, testbed.Files{"tiers.yaml": testbed.Flat})
	graph := testbed.Chain("n", 2, 7000)
	graph.Nodes[1].Input.MaxTokens = 2000
	started, err := p.Runs.StartRun(s.ctx, &pb.StartRunRequest{Budget: "1", Graph: graph})
	s.must(err)
	<-gate.Arrived
	p.Kill()
	s.equal("ledger", s.awaitRun(s.up(), started.GetRun().GetId()), "RUN_STATE_EXHAUSTED 0.7 0.2 0 0.1\n")
	s.equal("the provider's bill", fmt.Sprint(s.mock.Calls(), s.mock.Owed()), "2 0.9")
}

func TestKillsAtRandomPoints(t *testing.T) {
	s := newShell(t)
	found, err := testbed.Crash(s.ctx, binary, s.home, 10, 7)
	s.must(err)
	if len(found.Violations) > 0 || found.Bill > found.Used {
		t.Errorf("%+v", found)
	}
}

func TestSIGTERMLetsACallSettleAndSIGHUPReloads(t *testing.T) {
	s, gate := newShell(t), testbed.NewGate()
	p := s.serve(func(r *simulator.Request) simulator.Reply {
		return simulator.Reply{Text: "ok", Output: r.Cap, Before: gate.Hold}
	}, testbed.Files{"tiers.yaml": testbed.Flat})
	for content, logged := range map[string]string{"principals: {default: {day: 7}}": "configuration reloaded", "principals: 7": "the old one stays"} {
		s.write(testbed.Files{"config/budgets.yaml": content})
		p.Signal(syscall.SIGHUP)
		s.equal(logged, p.Await(logged) != "", true)
	}
	s.do("accounts show", 0, "default  day       7 ")
	s.write(testbed.Files{"config/budgets.yaml": ""})

	started, err := p.Runs.StartRun(s.ctx, &pb.StartRunRequest{Budget: "1", Graph: testbed.Chain("n", 2, 1000)})
	s.must(err)
	<-gate.Arrived
	p.Signal(syscall.SIGTERM)
	p.Await("stopping")
	gate.Open()
	s.equal("exit code", p.Wait(), 0)
	s.equal("ledger", s.awaitRun(s.up(), started.GetRun().GetId()), "RUN_STATE_COMPLETED 0.2 0 0 0.8\n")
	s.equal("calls", s.mock.Calls(), 2)
}
