package peers

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/stipend-run/stipend/internal/testbed"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/proofs/internal/harness"
)

// Delegation hands tasks to an agent that is built on the Python SDK, and checks its signed card.
var Delegation = harness.Proof{
	Name: "delegation", Group: "interop", About: "a run delegates to an agent on the official Python A2A SDK", Install: noInstall,
	Run: func(ctx context.Context, r *harness.Report) error {
		for _, version := range []string{"1.0", "0.3"} {
			for _, binding := range []string{"JSONRPC", "HTTP+JSON"} {
				if err := delegate(ctx, r, binding, version); err != nil {
					return fmt.Errorf("A2A %s, %s: %w", version, binding, err)
				}
			}
		}
		return nil
	},
}

// startAgent returns the tools.yaml of a new agent, which lasts until the proof is over.
func startAgent(ctx context.Context, r *harness.Report, home, binding, version string) (string, error) {
	keys := filepath.Join(home, "agent.jwks")
	agent := exec.CommandContext(ctx, harness.Python, harness.Source("clients/a2a_agent.py"), binding, version, keys)
	agent.Stderr = os.Stderr
	output, err := agent.StdoutPipe()
	if err == nil {
		err = agent.Start()
	}
	if err != nil {
		return "", err
	}
	r.Cleanup(func() { _, _ = agent.Process.Kill(), agent.Wait() })
	url, err := bufio.NewReader(output).ReadString('\n')
	return fmt.Sprintf("peers: {shouter: {description: Shouts., price: 0.50, timeout: 30s, url: %s, jwks: %s}}", strings.TrimSpace(url), keys), err
}

func delegate(ctx context.Context, r *harness.Report, binding, version string) error {
	home, err := r.TempDir()
	if err != nil {
		return err
	}
	tools, err := startAgent(ctx, r, home, binding, version)
	if err == nil {
		err = testbed.Files{"tools.yaml": tools}.Write(filepath.Join(home, "config"))
	}
	if err != nil {
		return err
	}
	server, err := r.Up(ctx, home)
	if err != nil {
		return err
	}
	for _, scene := range []struct{ name, task, want string }{
		{"a bill settles the grant", "hello", `RUN_STATE_COMPLETED "HELLO", spent 0.2, unconfirmed 0`},
		{"silence leaves it unconfirmed", "silent", `RUN_STATE_COMPLETED "SILENT", spent 0, unconfirmed 0.5`},
		{"after kill -9, a cancel is passed on and billed", "hang", `RUN_STATE_CANCELED "", spent 0.05, unconfirmed 0`},
	} {
		node := &pb.NodeSpec{Id: "d", Skill: "delegate", Tool: "shouter", Input: &pb.NodeInput{Prompt: scene.task}}
		started, err := server.Runs.StartRun(ctx, &pb.StartRunRequest{Budget: "1", Graph: &pb.Graph{Nodes: []*pb.NodeSpec{node}}, Wait: scene.task != "hang"})
		run := started.GetRun()
		if err == nil && scene.task == "hang" {
			run, err = killAndCancel(ctx, r, server, home, run.GetId())
		}
		if err != nil {
			return err
		}
		got := fmt.Sprintf("%v %q, spent %s, unconfirmed %s", run.GetState(), run.GetAnswer(), run.GetLedger().GetSpent(), run.GetLedger().GetUnconfirmed())
		r.Check(fmt.Sprint("A2A ", version, ", ", binding, ": ", scene.name), got == scene.want, "%s %s", got, run.GetNodes()[0].GetError())
	}
	return nil
}

// killAndCancel kills the server once the remote task has begun, and cancels the run on the next.
func killAndCancel(ctx context.Context, r *harness.Report, server *testbed.Process, home, id string) (*pb.Run, error) {
	stream, err := server.Runs.WatchRun(ctx, &pb.WatchRunRequest{RunId: id})
	if err != nil {
		return nil, err
	}
	defer stream.Close()
	for begun := false; !begun; {
		response, err := stream.Receive()
		if err != nil {
			return nil, fmt.Errorf("no remote task began: %w", err)
		}
		begun = slices.ContainsFunc(response.GetEvents(), func(e *pb.Event) bool { return e.GetResourceCreated() != nil })
	}
	server.Kill()
	if server, err = r.Up(ctx, home); err != nil {
		return nil, err
	}
	canceled, err := server.Runs.CancelRun(ctx, &pb.CancelRunRequest{RunId: id, Wait: true})
	return canceled.GetRun(), err
}
