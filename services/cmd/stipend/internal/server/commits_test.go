package server_test

import (
	"testing"

	"github.com/stipend-run/stipend/internal/testbed"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
)

// eachCommitted follows a run to its end, and visits its events with their commits.
func (e *env) eachCommitted(id string, visit func(event *pb.Event, commit uint64)) {
	e.t.Helper()
	stream, err := e.Runs.WatchRun(e.ctx, &pb.WatchRunRequest{RunId: id})
	e.must(err)
	defer stream.Close()
	for ended := false; !ended; {
		response, err := stream.Receive()
		e.must(err)
		for i, event := range response.GetEvents() {
			visit(event, response.GetCommits()[i])
			ended = ended || event.GetRunEnded() != nil
		}
	}
}

func TestASettlementSharesTheNextHoldsCommitAndPrecedesItsNodesEnd(t *testing.T) {
	e := newEnv(t, testbed.Echo, files{"budgets.yaml": "max_calls_per_run: 1000"})
	const nodes = 300
	run := e.run(&pb.StartRunRequest{Graph: testbed.Chain("n", nodes, 0), Budget: "5"})
	e.matchesBill(run)
	e.restart() // so that the run is read from the store
	charged, shared, ended, events := map[string]bool{}, 0, 0, 0
	var lastCharge uint64
	e.eachCommitted(run.GetId(), func(event *pb.Event, commit uint64) {
		switch events++; {
		case event.GetCharged() != nil:
			charged[event.GetCharged().GetCharge().GetNodeId()], lastCharge = true, commit
		case event.GetHeld() != nil && commit == lastCharge:
			shared++
		case event.GetNodeEnded() != nil && charged[event.GetNodeEnded().GetNodeId()]:
			ended++
		}
	})
	equal(t, "nodes that ended after their settlement", ended, nodes)
	equal(t, "some holds shared a settlement's commit", shared > 0, true)

	for request, more := (&pb.ListEventsRequest{RunId: run.GetId(), PageSize: 333}), true; more; more = request.GetPageToken() != "" {
		page, err := e.Runs.ListEvents(e.ctx, request)
		e.must(err)
		events, request.PageToken = events-len(page.GetEvents()), page.GetNextPageToken()
	}
	equal(t, "events that the pages lack", events, 0)
}

func TestAModelReadsAToolsOutputOnlyOnceItIsOnDisk(t *testing.T) {
	e := newEnv(t, testbed.Echo, nil)
	graph := testbed.Reminders(2)
	graph.Nodes = append(graph.Nodes, testbed.Node("reader", "n1"))
	run := e.run(&pb.StartRunRequest{Graph: graph, Budget: "1"})
	equal(t, "the run", outline(run), "completed: n0=succeeded n1=succeeded reader=succeeded")
	var order string
	e.eachCommitted(run.GetId(), func(event *pb.Event, _ uint64) {
		if event.GetToolEnded() != nil || event.GetHeld().GetNodeId() == "reader" {
			order += event.GetToolEnded().GetNodeId() + event.GetHeld().GetNodeId() + " "
		}
	})
	equal(t, "the order of commits", order, "n0 n1 reader ")
}
