// Package peers checks both ends of A2A against the official Python and JavaScript SDKs.
package peers

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"strings"
	"sync"
	"time"

	"github.com/tidwall/gjson"

	"github.com/stipend-run/stipend/internal/testbed"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/money"
	"github.com/stipend-run/stipend/pkg/simulator"
	"github.com/stipend-run/stipend/proofs/internal/harness"
)

// noInstall puts a proof in a loopback network, though the Makefile has installed all that it needs.
var noInstall = []harness.Install{harness.Once()}

// SDKs has each SDK drive every method, on each binding and version.
var SDKs = harness.Proof{
	Name: "a2a", Group: "interop", About: "the official A2A SDKs call every method on every binding", Install: noInstall, Run: drive,
}

// script has an agent that has a tool named post call it once.
func script(r *simulator.Request) simulator.Reply {
	if r.Body.Get("tools.0.function.name").Str == "post" && testbed.Turn(r) == 0 {
		return testbed.Calls("post", "{}")
	}
	return simulator.Reply{Text: "ok"}
}

func drive(ctx context.Context, r *harness.Report) error {
	// The receiver is the post tool too. It notes each webhook that has heard of a completed task.
	var heard sync.Map
	news := func(path string) chan struct{} {
		signal, _ := heard.LoadOrStore(path, make(chan struct{}, 10))
		return signal.(chan struct{})
	}
	receiver := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, req *http.Request) {
		body, _ := io.ReadAll(req.Body)
		state := gjson.GetBytes(body, "task.status.state").Str + gjson.GetBytes(body, "status.state").Str
		if strings.HasSuffix(strings.ToLower(state), "completed") && req.Header.Get("X-A2A-Notification-Token") == "token" {
			news(req.URL.Path) <- struct{}{}
		}
	}))
	defer receiver.Close()
	server, mock, err := r.Mocked(ctx, script, testbed.Files{
		"agents.yaml": "agents: {writer: {description: Writes., tools: [fetch_url]}, poster: {description: Posts., tools: [post]}}",
		"tools.yaml":  "http: {post: {description: Post., url: " + receiver.URL + "}}",
		"a2a.yaml":    "push: {allow_private: ['" + receiver.Listener.Addr().String() + "']}",
	})
	if err != nil {
		return err
	}
	for _, sdk := range [][]string{
		{"Python", harness.Python, harness.Source("clients/a2a_client.py")},
		{"JavaScript", harness.Source("clients/node_modules/.bin/tsx"), harness.Source("clients/a2a.ts")},
	} {
		for _, version := range []string{"1.0", "0.3"} {
			for _, binding := range []string{"JSONRPC", "HTTP+JSON", "GRPC"} {
				limited, cancel := context.WithTimeout(ctx, time.Minute)
				path := fmt.Sprintf("/%s/%s/%s", sdk[0], version, binding)
				output, err := exec.CommandContext(limited, sdk[1], sdk[2], server.URL, testbed.AdminKey, receiver.URL+path, binding, version).CombinedOutput()
				if err == nil {
					select {
					case <-news(path + "/kept"):
					case <-limited.Done():
						err, output = limited.Err(), append(output, "and no notification"...)
					}
				}
				cancel()
				r.Check(fmt.Sprint(sdk[0], ", A2A ", version, ", ", binding), err == nil, "%s", output[max(0, len(output)-600):])
			}
		}
	}
	listed, err := server.Runs.ListRuns(ctx, &pb.ListRunsRequest{})
	var spent money.Amount
	for _, run := range listed.GetRuns() {
		spent += testbed.Used(run)
	}
	r.Check("the ledger is the provider's bill", spent > 0 && spent == mock.Owed(), "%v and %v, in %d tasks", spent, mock.Owed(), len(listed.GetRuns()))
	return err
}
