package server_test

import (
	"strings"
	"testing"

	"github.com/stipend-run/stipend/internal/testbed"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
)

func TestAnAgentsToolsInSpansReportsAndAlerts(t *testing.T) {
	receiver, alerts := webhookAt(t)
	script := testbed.Turns(testbed.Calls("buy", `{"q": "private"}`, "private_name", "{}", "post", `{"to": "private"}`), reply{Text: "private"})
	e := newTracedEnv(t, script, newToolAPI(t).with(files{"alerts.yaml": alerts}), nil)
	run := e.run(&pb.StartRunRequest{Budget: "1", Graph: graphOf(testbed.Agent("a", "buy", "post"))})
	e.restart()
	alert := receiver.Next(e.ctx, 200)
	contains(t, alert.Body, `"type":"approval"`, run.GetApprovals()[0].GetId(), run.GetApprovals()[0].GetDigest())

	e.resolve(run.GetApprovals()[0], true, "private")
	e.restart()
	contains(t, tree(e.trace(run.GetId())), "..node a | ...chat small", "...execute_tool buy | ....charge buy", "...execute_tool unknown", "...execute_tool post")
	text := e.exported(run.GetId()).Text()
	contains(t, text, "stipend.approval_resolved")
	equal(t, "content", strings.Count(text+alert.Body, "private"), 0)

	report, err := e.Spend.GetSpend(e.ctx, &pb.GetSpendRequest{GroupBy: []pb.SpendDimension{pb.SpendDimension_SPEND_DIMENSION_TOOL}})
	e.must(err)
	equal(t, "the dearest tool", report.GetRows()[0].GetTool()+" "+report.GetRows()[0].GetTotals().GetSpent(), "buy 0.01")
}

func TestSubRunsShareTheirParentsTraceThroughAPause(t *testing.T) {
	receiver, alerts := webhookAt(t)
	e := newTracedEnv(t, atCap, files{"tiers.yaml": testbed.Flat, "alerts.yaml": alerts}, nil)
	nested := subRunNode("child", "", graphOf(subRunNode("grandchild", "", testbed.Chain("n", 1, 1000))), "own1")
	run := e.run(&pb.StartRunRequest{Budget: "0.15", Pause: true, Graph: graphOf(append(testbed.Chain("own", 2, 1000).GetNodes(), nested)...)})
	e.restart()
	contains(t, receiver.Next(e.ctx, 200).Body, `"type":"pause"`, `"budget":"0.15"`, `"needed":"0.1"`, run.GetId())

	run = e.topUp(run.GetId(), "1")
	e.restart()
	contains(t, e.exported(run.GetId()).Text(), "stipend.paused", "stipend.topped_up")
	whole, part := e.trace(run.GetId()), e.trace(e.get(run.GetSubRuns()[0].GetRunId()).GetSubRuns()[0].GetRunId())
	contains(t, tree(whole), "..node child | ...charge run | ...invoke_workflow graph", ".........chat flat")
	equal(t, "the grandchild's part", part.GetTraceId()+" "+part.GetSpent()+" of "+whole.GetSpent(), whole.GetTraceId()+" 0.1 of 0.3")
}
