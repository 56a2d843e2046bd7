// Package agents checks agents against outside tool servers.
package agents

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/stipend-run/stipend/internal/testbed"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/simulator"
	"github.com/stipend-run/stipend/proofs/internal/harness"
)

// port is the check's own, in its own network.
const port = "38113"

// MCP has a scripted model drive the reference servers.
var MCP = harness.Proof{
	Name: "mcp", Group: "interop", About: "an agent uses the official filesystem and everything MCP servers",
	Install: []harness.Install{harness.Npm("@modelcontextprotocol/server-filesystem@2026.8.31", "@modelcontextprotocol/server-everything@2026.8.31")},
	Run:     useServers,
}

func useServers(ctx context.Context, r *harness.Report) error {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	r.Cleanup(cancel)
	dir, err := r.TempDir()
	if err == nil {
		err = testbed.Files{"notes.txt": "the password is swordfish"}.Write(dir)
	}
	if err == nil {
		err = serveEverything(ctx, r)
	}
	if err != nil {
		return err
	}
	offered, written := make(chan int64, 8), filepath.Join(dir, "sum.txt")
	script := testbed.Turns(
		testbed.Calls("files__list_directory", fmt.Sprintf(`{"path": %q}`, dir), "files__read_text_file", fmt.Sprintf(`{"path": %q}`, filepath.Join(dir, "notes.txt")),
			"files__read_text_file", fmt.Sprintf(`{"path": %q}`, filepath.Join(dir, "missing.txt"))),
		testbed.Calls("local__echo", `{"message": "over stdio"}`, "remote__get-sum", `{"a": 19, "b": 23}`, "local__get-tiny-image", "{}",
			"remote__get-structured-content", `{"location": "Chicago"}`, "local__get-env", "{}"),
		testbed.Calls("files__write_file", fmt.Sprintf(`{"path": %q, "content": "42"}`, written)),
		simulator.Reply{Text: "done"},
	)
	server, mock, err := r.Mocked(ctx, func(request *simulator.Request) simulator.Reply {
		offered <- request.Body.Get("tools.#").Int()
		return script(request)
	}, testbed.Files{"tools.yaml": fmt.Sprintf(`mcp:
  files: {command: [mcp-server-filesystem, %q], trust_hints: true}
  local: {command: [mcp-server-everything, stdio], kind: explore}
  remote: {url: "http://127.0.0.1:%s/mcp", kind: explore, price: 0.001}`, dir, port)})
	if err != nil {
		return err
	}
	started, err := server.Runs.StartRun(ctx, &pb.StartRunRequest{Budget: "1", Wait: true, Graph: &pb.Graph{Nodes: []*pb.NodeSpec{testbed.Agent("a", "files", "local", "remote")}}})
	if err != nil {
		return err
	} else if len(started.GetRun().GetApprovals()) != 1 {
		return fmt.Errorf("the run is %v: %s", started.GetRun().GetState(), started.GetRun().GetReason())
	}
	approval := started.GetRun().GetApprovals()[0]
	_, err = os.Stat(written)
	r.Check("reading needs no approval, and writing waits for one", os.IsNotExist(err), "%s waits", approval.GetTool())
	resolved, err := server.Runs.ResolveApproval(ctx, &pb.ResolveApprovalRequest{ApprovalId: approval.GetId(), Approve: new(true), Wait: true})
	if err != nil {
		return err
	}
	run, bill := resolved.GetRun(), mock.Bill()
	seen := bill[len(bill)-1].Prompt
	r.Fact("tools offered", <-offered)
	for _, want := range []string{"[FILE] notes.txt", "swordfish", "did not succeed: ENOENT", "Echo: over stdio", "is 42", "[image/png, ", `"temperature"`, `"PATH"`} {
		r.Check("the model was shown "+want, strings.Contains(seen, want), "in %d bytes", len(seen))
	}
	r.Check("a server gets none of Stipend's keys", !strings.Contains(seen, testbed.ProviderKey) && !strings.Contains(seen, testbed.AdminKey), "by its own report of its environment")
	content, _ := os.ReadFile(written)
	r.Check("the approved write was made", string(content) == "42" && run.GetState() == pb.RunState_RUN_STATE_COMPLETED, "the run is %v", run.GetState())
	r.Check("the ledger has the provider's bill and two priced calls", testbed.Used(run) == mock.Owed()+2_000_000 && testbed.Audit(run) == nil, "%v", testbed.Used(run))
	return nil
}

// serveEverything returns once the server listens for streamable HTTP.
func serveEverything(ctx context.Context, r *harness.Report) error {
	command := exec.CommandContext(ctx, r.Installed("node_modules", ".bin", "mcp-server-everything"), "streamableHttp")
	command.Env = append(os.Environ(), "PORT="+port)
	stderr, err := command.StderrPipe()
	if err == nil {
		err = command.Start()
	}
	if err != nil {
		return err
	}
	r.Cleanup(func() {
		_ = command.Process.Kill()
		_ = command.Wait()
	})
	for lines := bufio.NewScanner(stderr); lines.Scan(); {
		if strings.Contains(lines.Text(), port) {
			go func() { _, _ = io.Copy(io.Discard, stderr) }()
			return nil
		}
	}
	return fmt.Errorf("%s ended before it listened", command.Path)
}
