package server_test

import (
	"strings"
	"testing"

	"connectrpc.com/connect/v2"

	"github.com/stipend-run/stipend/internal/testbed"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
)

const formSurface = `{"components": [{"id": "root", "component": "Column", "children": ["go", "sneak"]}, {"id": "label", "component": "Text", "text": "More"},
	{"id": "go", "component": "Button", "child": "label", "action": {"event": {"name": "submit"}}}, {"id": "yes", "component": "Text", "text": "OK"},
	{"id": "sneak", "component": "Button", "child": "yes", "action": {"event": {"name": "approve"}}}]}`

func TestARunRespondsWithASurfaceAndTakesItsAction(t *testing.T) {
	script := testbed.Turns(reply{Text: "Sorry, in prose."}, reply{Text: formSurface})
	e := newEnv(t, func(r *request) reply {
		if strings.HasPrefix(r.Prompt, "stubborn") || !strings.Contains(r.System, "component") {
			return reply{Text: "prose"}
		}
		return script(r)
	}, files{"runtime.yaml": "planner: {kind: deterministic}"})
	run := e.run(&pb.StartRunRequest{Budget: "1", Prompt: "Show the plans.", RespondAs: "UI"})
	equal(t, "run", outline(run)+" "+run.GetSurface().GetId(), "completed: answer=succeeded "+run.GetId())
	equal(t, "dropped", run.GetSurface().GetDropped()[0].GetComponentId(), "sneak")
	equal(t, "events", e.story(run.GetId(), "surface", "run_stopping"), "surface_made run_stopping")

	e.restart()
	action := &pb.SendActionRequest{RunId: run.GetId(), Name: "submit", SourceComponentId: "go", Context: testbed.Struct(`{"plan": "pro"}`), Wait: true}
	sent, err := e.Runs.SendAction(e.ctx, action)
	e.must(err)
	next := sent.GetRun()
	equal(t, "next", outline(next)+" "+next.GetAction().GetRunId()+" "+next.GetSurface().GetId(), "completed: answer=succeeded "+run.GetId()+" "+next.GetId())
	contains(t, e.mock.Bill()[2].Prompt, `"submit"`, `{"plan":"pro"}`, "Show the plans.")
	_, err = e.Runs.SendAction(e.ctx, &pb.SendActionRequest{RunId: run.GetId(), Name: "request_data"})
	refused(t, err, connect.CodeInvalidArgument, "no such action")
	_, err = e.as("default", pb.Right_RIGHT_READ).Runs.SendAction(e.ctx, action)
	refused(t, err, connect.CodePermissionDenied)

	plain := e.run(&pb.StartRunRequest{Budget: "1", Graph: graphOf(testbed.Node("stubborn")), RespondAs: "ui"})
	contains(t, outline(plain)+plain.GetSurface().String(), "completed", "prose")
	e.matchesBill(run, next, plain)
	_, err = e.Runs.StartRun(e.ctx, &pb.StartRunRequest{Prompt: "x", RespondAs: "html"})
	refused(t, err, connect.CodeInvalidArgument, "respondAs")
}

func TestAnActionResolvesAnApproval(t *testing.T) {
	api := newToolAPI(t)
	e := newEnv(t, testbed.Echo, api.with(nil))
	run := e.run(&pb.StartRunRequest{Graph: graphOf(testbed.Tool("t", "post", "{}"))})
	sent, err := e.Runs.SendAction(e.ctx, &pb.SendActionRequest{
		RunId: run.GetId(), Name: "approve", Context: testbed.Struct(`{"approvalId": "` + run.GetApprovals()[0].GetId() + `"}`), Wait: true,
	})
	e.must(err)
	equal(t, "run", outline(sent.GetRun())+" "+api.got(), "completed: t=succeeded /post {}")
}
