package server_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"connectrpc.com/connect/v2"
	"connectrpc.com/connect/v2/connecthttp"
	"connectrpc.com/grpcreflect/v2"
	"github.com/tidwall/gjson"
	"google.golang.org/protobuf/proto"

	"github.com/stipend-run/stipend/internal/testbed"
	"github.com/stipend-run/stipend/pkg/client"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
)

type answer struct {
	status int
	header http.Header
	body   string
}

func (a answer) get(path string) string { return gjson.Get(a.body, path).String() }

// send makes a plain HTTP request. Headers come as pairs of name and value.
func (e *env) send(method, path, key, body string, headers ...string) (*http.Response, error) {
	req, err := http.NewRequestWithContext(e.ctx, method, e.URL+path, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	if req.Header.Set("Content-Type", "application/json"); key != "" {
		req.Header.Set("Authorization", "Bearer "+key)
	}
	for pair := range slices.Chunk(headers, 2) {
		req.Header.Set(pair[0], pair[1])
	}
	return http.DefaultClient.Do(req)
}

// fetch is send, read to the end. It may be called from any goroutine.
func (e *env) fetch(method, path, key, body string, headers ...string) answer {
	e.t.Helper()
	response, err := e.send(method, path, key, body, headers...)
	if err != nil {
		e.t.Error(err)
		return answer{}
	}
	defer response.Body.Close()
	data, _ := io.ReadAll(response.Body) // a cut stream is the test's to judge
	return answer{response.StatusCode, response.Header, string(data)}
}

// stored reports whether any file of the data folder holds some text.
func (e *env) stored(text string) (found bool) {
	e.t.Helper()
	e.must(filepath.WalkDir(e.options.DataDir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			data, _ := os.ReadFile(path) // a file may go while the server runs
			found = found || bytes.Contains(data, []byte(text))
		}
		return nil
	}))
	return found
}

func TestAGivenGraphOverJSON(t *testing.T) {
	e := newEnv(t, func(r *request) reply { return reply{Text: "<" + r.Prompt + ">", Input: 1000, Output: 64} }, nil)
	got := e.fetch(http.MethodPost, "/stipend.v1.RunService/StartRun", testbed.AdminKey, `{"budget": "$0.20", "principal": "Acme/research/ana", "wait": true,
		"limits": {"maxTokens": 12000, "maxHops": 8, "maxDuration": "30s"}, "graph": {"nodes": [
		{"id": "z", "skill": "llm", "kind": "verify", "input": {"prompt": "Z"}, "after": ["a"]},
		{"id": "a", "input": {"prompt": "A"}}, {"id": "m", "input": {"prompt": "M"}}]}}`)
	equal(t, "run", got.get(`run.[state,partial,principal,answer]`), `["RUN_STATE_COMPLETED",false,"acme/research/ana","<Z\n\nOutput of a:\n<A>>\n\n<M>"]`)
	equal(t, "ledger", got.get(`run.ledger.[budget,spent,unconfirmed,held,remaining,refusals]`), `["0.2","0.00492","0","0","0.19508",[]]`)
	equal(t, "charge", got.get(`run.ledger.charges.#(nodeId=="a").[status,model,tier,requestedTier,decision,inputTokens,outputTokens,cost]`),
		`["CHARGE_STATUS_SETTLED","mock/small","pebble","pebble","DECISION_PROCEED",1000,64,"0.00164"]`)
}

func TestBadRequestsNameTheirCause(t *testing.T) {
	e := newEnv(t, testbed.Echo, files{"runtime.yaml": "max_graph_nodes: 2"})
	node := func(fields string) string {
		return `{"graph": {"nodes": [{"input": {"prompt": "p"}, ` + fields + `}]}}`
	}
	for body, want := range map[string]string{
		`{}`: "give a prompt", `{"prompt": " "}`: "give a prompt", `{"prompt": "p", "budgt": "1"}`: "budgt",
		`{"prompt": "p", "budget": "-1"}`: "not an amount", `{"prompt": "p", "budget": "0,5"}`: "comma", `{"prompt": "p", "budget": 0.5}`: "budget",
		`{"prompt": "p", "principal": "a b"}`: "tenant", `{"prompt": "p", "limits": {"maxHops": -1}}`: "below zero",
		`{"prompt": "p", "graph": {}}`: "not both", `{"prompt": "p", "jobKey": "` + strings.Repeat("k", 300) + `"}`: "job key",
		node(`"id": "a b"`): "node id", node(`"id": "a", "after": ["a"]`): "cycle", node(`"id": "a", "after": ["b"]`): "no node has that id",
		node(`"id": "a", "tier": "gold"`): "pebble, boulder", node(`"id": "a", "skill": "fly"`): "not a skill", node(`"id": "a", "kind": "x"`): "explore",
		node(`"id": "a"}, {"id": "a", "after": ["a"]`): "two nodes", node(`"id": "a"}, {"id": "b"`): "no input.prompt",
		node(`"id": "a"}, {}, {`): "max_graph_nodes", `{"graph": {"nodes": [{"id": "a", "input": {"promt": "p"}}]}}`: "promt",
	} {
		got := e.fetch(http.MethodPost, "/stipend.v1.RunService/StartRun", testbed.AdminKey, body)
		if got.get("code") != "invalid_argument" || !strings.Contains(got.get("message"), want) {
			t.Errorf("%.90s: got %s, want %q", body, got.body, want)
		}
	}
	listed, err := e.Runs.ListRuns(e.ctx, &pb.ListRunsRequest{})
	e.must(err)
	equal(t, "runs and calls", len(listed.GetRuns())+e.mock.Calls(), 0)
}

func TestEveryProtocolOnOnePort(t *testing.T) {
	e := newEnv(t, testbed.Echo, nil)
	transport := &http.Transport{Protocols: new(http.Protocols)}
	transport.Protocols.SetUnencryptedHTTP2(true)
	defer transport.CloseIdleConnections()
	h2c := &http.Client{Transport: transport}
	for name, option := range map[string]connecthttp.Option{"grpc": connecthttp.WithGRPC(), "grpc-web": connecthttp.WithGRPCWeb(), "json": connecthttp.WithProtoJSON()} {
		e.Client = client.With(h2c, e.URL, testbed.AdminKey, option)
		id := e.start(&pb.StartRunRequest{Graph: graphOf(testbed.Node(name))}).GetId()
		e.watch(id, func(event *pb.Event) bool { return event.GetRunEnded() != nil })
		equal(t, "answer", e.get(id).GetAnswer(), "re: "+name)
	}

	ctx, info := connect.NewClientContext(e.ctx)
	info.RequestHeader().Set("Authorization", "Bearer "+testbed.AdminKey)
	reflection := grpcreflect.NewClient(connect.NewClient(connecthttp.NewTransport(h2c, e.URL, connecthttp.WithGRPC()))).NewStream(ctx)
	defer reflection.Close()
	services, err := reflection.ListServices()
	e.must(err)
	contains(t, fmt.Sprint(services), "stipend.v1.RunService", "stipend.v1.KeyService")

	contains(t, e.fetch(http.MethodPost, "/grpc.health.v1.Health/Check", "", "{}").body, "SERVING")
	for path, status := range map[string]int{"/healthz": 200, "/readyz": 200} {
		equal(t, path, e.fetch(http.MethodGet, path, "", "").status, status)
	}
	if got := e.fetch(http.MethodPost, "/stipend.v1.ControllerService/OpenRun", testbed.AdminKey, "{}"); got.status < 400 {
		t.Errorf("an internal service answered %d", got.status)
	}
}

func TestNodesRunInParallelAndAFailureStrandsNothing(t *testing.T) {
	gate := testbed.NewGate()
	e := newEnv(t, func(r *request) reply {
		if r.Prompt == "bad" {
			return reply{Status: 400, Text: "rejected " + testbed.ProviderKey, Before: gate.Hold}
		}
		return reply{Text: r.Prompt, Before: gate.Hold}
	}, nil)
	id := e.start(&pb.StartRunRequest{Graph: graphOf(testbed.Node("good"), testbed.Node("bad"), testbed.Node("join", "bad", "good"))}).GetId()
	e.arrive(gate, 2)
	equal(t, "in flight", outline(e.get(id)), "running: good=running bad=running join=pending")
	gate.Open()
	run := e.await(id)
	equal(t, "run", outline(run), "completed: good=succeeded bad=failed join=succeeded")
	equal(t, "answer", run.GetAnswer(), "join\n\nOutput of good:\ngood")
	contains(t, run.GetNodes()[1].GetError(), "HTTP 400: rejected [key]")
	equal(t, "the provider's key is stored", e.stored(testbed.ProviderKey), false)
	equal(t, "a failed sink", outline(e.run(&pb.StartRunRequest{Graph: graphOf(testbed.Node("bad"))})), "failed: bad=failed")
}

func TestJobKeys(t *testing.T) {
	e := newEnv(t, testbed.Echo, nil)
	req := func(change func(*pb.StartRunRequest)) *pb.StartRunRequest {
		r := &pb.StartRunRequest{JobKey: "ci/4f2a *", Principal: "acme/ci", Budget: "0.5", Graph: testbed.Chain("n", 2, 0), Wait: true}
		change(r)
		return r
	}
	ids := make([]string, 16)
	var racers sync.WaitGroup
	for i := range ids {
		racers.Go(func() {
			started, err := e.Runs.StartRun(e.ctx, req(func(r *pb.StartRunRequest) { r.Wait, r.Budget = i%2 == 0, []string{"0.5", "0.50"}[i/8] }))
			if ids[i] = started.GetRun().GetId(); err != nil {
				t.Error(err)
			}
		})
	}
	racers.Wait()
	equal(t, "runs", len(slices.Compact(ids)), 1)
	e.matchesBill(e.await(ids[0]))

	for _, change := range []func(*pb.StartRunRequest){
		func(r *pb.StartRunRequest) { r.Budget = "9" }, func(r *pb.StartRunRequest) { r.Principal = "acme/other" }, func(r *pb.StartRunRequest) { r.Graph.Nodes[0].Input.Prompt = "x" },
	} {
		_, err := e.Runs.StartRun(e.ctx, req(change))
		refused(t, err, connect.CodeAlreadyExists, "job key")
	}
	if e.run(req(func(r *pb.StartRunRequest) { r.Principal = "globex/ci" })).GetId() == ids[0] {
		t.Error("two tenants share a job key")
	}
}

func TestCancelReadsOnAndChargesTheCallInFlight(t *testing.T) {
	gate := testbed.NewGate()
	e := newEnv(t, func(*request) reply { return reply{Text: "ok", Output: 1000, Before: gate.Hold} }, flat)
	id := e.start(&pb.StartRunRequest{Budget: "1", Graph: testbed.Chain("n", 2, 3000)}).GetId()
	e.arrive(gate, 1)
	canceled, err := e.Runs.CancelRun(e.ctx, &pb.CancelRunRequest{RunId: id})
	e.must(err)
	equal(t, "while its hold is open", outline(canceled.GetRun())+" "+balance(canceled.GetRun()), "running: n0=canceled n1=canceled 0 0 0.3 0.7")
	gate.Open()
	run := e.await(id)
	equal(t, "afterwards", outline(run)+" "+balance(run), "canceled: n0=canceled n1=canceled 0.1 0 0 0.9")
	e.matchesBill(run)
	again, err := e.Runs.CancelRun(e.ctx, &pb.CancelRunRequest{RunId: id})
	e.must(err)
	equal(t, "canceling twice", proto.Equal(again.GetRun(), run), true)
}

func TestEventsPagedAndWatchedAreTheSame(t *testing.T) {
	e := newEnv(t, testbed.Echo, nil)
	id := e.start(&pb.StartRunRequest{Budget: "1", Graph: testbed.Fan("n", 12, 0)}).GetId()
	stream, err := e.Runs.WatchRun(e.ctx, &pb.WatchRunRequest{RunId: id})
	e.must(err)
	var watched, paged []*pb.Event
	for {
		response, err := stream.Receive()
		if errors.Is(err, io.EOF) {
			break
		}
		e.must(err)
		watched = append(watched, response.GetEvents()...)
	}
	for req := (&pb.ListEventsRequest{RunId: id, PageSize: 5}); ; {
		page, err := e.Runs.ListEvents(e.ctx, req)
		e.must(err)
		if paged, req.PageToken = append(paged, page.GetEvents()...), page.GetNextPageToken(); req.GetPageToken() == "" {
			break
		}
	}
	if !slices.EqualFunc(watched, paged, func(a, b *pb.Event) bool { return proto.Equal(a, b) }) || len(paged) < 4*12 {
		t.Fatalf("watched %d events, paged %d", len(watched), len(paged))
	}
	equal(t, "on one page", len(e.events(id)), len(paged))
	equal(t, "first and last", paged[0].GetRunOpened() != nil && paged[len(paged)-1].GetRunEnded() != nil, true)
}

func TestListRuns(t *testing.T) {
	e := newEnv(t, testbed.Echo, nil)
	for i, principal := range []string{"acme/a", "acme/a_b", "acme/a/ana", "acme/%", "acme2", "acme/a"} {
		e.run(&pb.StartRunRequest{Principal: principal, JobKey: fmt.Sprint(i), Budget: fmt.Sprint(i), Graph: testbed.Fan("n", 1+40*(i%2), 0)})
	}
	list := func(req *pb.ListRunsRequest) (jobs string) {
		for req.PageSize = 2; ; {
			page, err := e.Runs.ListRuns(e.ctx, req)
			e.must(err)
			for _, run := range page.GetRuns() {
				jobs += run.GetJobKey()
			}
			if req.PageToken = page.GetNextPageToken(); req.GetPageToken() == "" {
				return jobs
			}
		}
	}
	equal(t, "all", list(&pb.ListRunsRequest{}), "543210")
	equal(t, "a project", list(&pb.ListRunsRequest{Principal: "acme/a"}), "520")
	equal(t, "a name that is a pattern elsewhere", list(&pb.ListRunsRequest{Principal: "acme/%"}), "3")
	equal(t, "a state", list(&pb.ListRunsRequest{State: pb.RunState_RUN_STATE_EXHAUSTED}), "0")
}

func TestTheProjectionRebuilds(t *testing.T) {
	e := newEnv(t, testbed.Echo, files{"runtime.yaml": "lanes: {ledger: 2, run: 3}"})
	var runs []*pb.Run
	for _, tenant := range []string{"a", "b", "c"} {
		runs = append(runs, e.run(&pb.StartRunRequest{Principal: tenant, Budget: "1", Graph: testbed.Chain(tenant, 3, 0)}))
	}
	big := graphOf(&pb.NodeSpec{Id: "big", Input: &pb.NodeInput{Prompt: strings.Repeat("a long prompt ", 150_000)}})
	runs = append(runs, e.run(&pb.StartRunRequest{Budget: "5", Graph: big}))
	e.matchesBill(runs...)
	store := filepath.Join(e.options.DataDir, "projections")
	for _, harm := range []func() error{
		func() error { return os.RemoveAll(store) },
		func() error {
			return os.WriteFile(filepath.Join(store, "graph.db"), []byte("not a database, though long enough to be one"), 0o600)
		},
		func() error { return e.mock.Config(e.options.ConfigDir, nil) }, // fewer lanes
	} {
		e.server.Stop()
		e.must(harm())
		e.up()
		for _, run := range runs {
			equal(t, "rebuilt", proto.Equal(e.get(run.GetId()), run), true)
		}
	}
	equal(t, "a tenant on the second lane", outline(e.run(&pb.StartRunRequest{Principal: "b", Graph: testbed.Fan("n", 1, 0)})), "completed: n0=succeeded")
}
