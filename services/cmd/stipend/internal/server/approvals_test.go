package server_test

import (
	"testing"

	"connectrpc.com/connect/v2"

	"github.com/stipend-run/stipend/internal/testbed"
	"github.com/stipend-run/stipend/pkg/client"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/simulator"
)

func TestAnApprovalParksDurablyAndBindsItsArguments(t *testing.T) {
	api := newToolAPI(t)
	// A repeated key must not show one value and send another.
	e := newEnv(t, testbed.Turns(testbed.Calls("post", `{"to": "ana", "to": "bo", "n": 12345678901234567890}`), reply{Text: "sent"}), api.with(nil))
	run := e.run(&pb.StartRunRequest{Principal: "acme", Graph: graphOf(testbed.Agent("a", "post"))})
	equal(t, "parked", outline(run)+" "+toolStates(run)+api.got(), "waiting: a=waiting post=waiting")
	approval := run.GetApprovals()[0]
	equal(t, "arguments", approval.GetArguments(), `{"n":12345678901234567890,"to":"bo"}`)

	e.restart()
	equal(t, "after a restart", e.get(run.GetId()).GetApprovals()[0].GetDigest(), approval.GetDigest())
	yes := &pb.ResolveApprovalRequest{ApprovalId: approval.GetId(), Approve: new(true), Digest: approval.GetDigest(), Wait: true}
	_, err := e.as("acme", pb.Right_RIGHT_RUN, pb.Right_RIGHT_READ).Runs.ResolveApproval(e.ctx, yes)
	refused(t, err, connect.CodePermissionDenied, "approve")
	_, err = e.as("other", pb.Right_RIGHT_APPROVE).Runs.ResolveApproval(e.ctx, yes)
	refused(t, err, connect.CodeNotFound)
	_, err = e.Runs.ResolveApproval(e.ctx, &pb.ResolveApprovalRequest{ApprovalId: approval.GetId()})
	refused(t, err, connect.CodeInvalidArgument, "true or false")
	_, err = e.Runs.ResolveApproval(e.ctx, &pb.ResolveApprovalRequest{ApprovalId: approval.GetId(), Approve: new(true), Digest: "00"})
	refused(t, err, connect.CodeFailedPrecondition, "digest")
	_, err = e.Runs.ResolveApproval(e.ctx, &pb.ResolveApprovalRequest{ApprovalId: run.GetId() + ".a9", Approve: new(true)})
	refused(t, err, connect.CodeNotFound)
	equal(t, "sent so far", api.got(), "")

	for range 2 {
		resolved, err := e.as("acme", pb.Right_RIGHT_APPROVE).Runs.ResolveApproval(e.ctx, yes)
		e.must(err)
		equal(t, "what a key without read sees", outline(resolved.GetRun()), "completed:")
	}
	equal(t, "sent", api.got(), "/post "+approval.GetArguments())
	_, err = e.Runs.ResolveApproval(e.ctx, &pb.ResolveApprovalRequest{ApprovalId: approval.GetId(), Approve: new(false)})
	refused(t, err, connect.CodeFailedPrecondition, "already approved")
	equal(t, "events", e.story(run.GetId(), "tool", "approval", "waiting", "resumed"),
		"tool_called approval_requested run_waiting approval_resolved run_resumed tool_started tool_ended")
	e.matchesBill(e.settled(run))
}

func TestARejectionIsToldToTheAgent(t *testing.T) {
	api := newToolAPI(t)
	e := newEnv(t, testbed.Turns(testbed.Calls("post", "{}", "post", `{"a": 1}`), reply{Text: "half done"}), api.with(nil))
	run := e.run(&pb.StartRunRequest{Graph: graphOf(testbed.Agent("a", "post"))})
	run = e.resolve(run.GetApprovals()[0], false, "not on a Friday")
	equal(t, "the next call waits in its turn", toolStates(run), "post=rejected post=waiting")
	run = e.resolve(run.GetApprovals()[0], true, "")
	equal(t, "run", outline(run)+" "+api.got(), `completed: a=succeeded /post {"a":1}`)
	contains(t, e.mock.Bill()[1].Prompt, "a person rejected it: not on a Friday")
}

func TestOtherNodesGoOnWhileOneWaits(t *testing.T) {
	api, gate := newToolAPI(t), testbed.NewGate()
	e := newEnv(t, func(*request) reply { return reply{Text: "draft", Before: gate.Hold} }, api.with(nil))
	whole := testbed.Node("review", "write")
	whole.NeedsApproval = true
	run := e.start(&pb.StartRunRequest{Graph: graphOf(testbed.Tool("first", "post", "{}"), testbed.Node("write"), whole)})
	e.watch(run.GetId(), func(event *pb.Event) bool { return event.GetApprovalRequested() != nil })
	equal(t, "meanwhile", outline(e.get(run.GetId())), "running: first=waiting write=running review=pending")
	gate.Open()
	run = e.settled(run)
	equal(t, "approvals", len(run.GetApprovals()), 2)
	equal(t, "what the person sees", run.GetApprovals()[1].GetArguments(), `{"input":{"prompt":"review"},"outputs":{"write":"draft"}}`)
	left := run.GetApprovals()[0]
	equal(t, "rejected", outline(e.resolve(run.GetApprovals()[1], false, "")), "waiting: first=waiting write=succeeded review=failed")

	run = e.cancelRun(run.GetId())
	equal(t, "canceled", outline(run)+" "+toolStates(run), "canceled: first=canceled write=succeeded review=failed post=canceled")
	_, err := e.Runs.ResolveApproval(e.ctx, &pb.ResolveApprovalRequest{ApprovalId: left.GetId(), Approve: new(true)})
	refused(t, err, connect.CodeFailedPrecondition, "dropped")
	equal(t, "calls", api.got(), "")
	e.matchesBill(run)
}

func TestAnApprovalAndAPauseTimeOut(t *testing.T) {
	api := newToolAPI(t)
	e := newEnv(t, atCap, api.with(files{"agents.yaml": "approval_timeout: 20ms\npause_timeout: 20ms"}))
	run := e.awaitEnd(e.start(&pb.StartRunRequest{Graph: graphOf(testbed.Tool("t", "post", "{}"))}).GetId())
	equal(t, "approval", outline(run)+" "+toolStates(run)+api.got(), "failed: t=failed post=rejected")
	contains(t, run.GetReason(), "nobody approved it in time")

	run = e.awaitEnd(e.start(&pb.StartRunRequest{Budget: "0.0001", Pause: true, Graph: testbed.Chain("n", 2, 0)}).GetId())
	equal(t, "pause", outline(run), "exhausted: n0=refused n1=refused")
	equal(t, "events", e.story(run.GetId(), "paused", "waiting", "resumed"), "run_paused run_waiting run_resumed")
}

func TestCase20ARunPausesForATopUp(t *testing.T) {
	e := newEnv(t, atCap, files{"tiers.yaml": testbed.Flat})
	run := e.run(&pb.StartRunRequest{Principal: "acme", Budget: "1", Pause: true, Graph: testbed.Fan("n", 3, 4000)})
	equal(t, "paused", word(run.GetState())+" "+balance(run), "waiting 0.8 0 0 0.2")
	equal(t, "pause", run.GetPause().GetBudget()+" "+run.GetPause().GetNeeded(), "1 0.4")
	equal(t, "waiting nodes", count(run, pb.NodeState_NODE_STATE_WAITING), 1)

	e.restart()
	total := &pb.TopUpRunRequest{RunId: run.GetId(), Budget: "1.50", Wait: true}
	_, err := e.as("acme", pb.Right_RIGHT_RUN, pb.Right_RIGHT_READ).Runs.TopUpRun(e.ctx, total)
	refused(t, err, connect.CodePermissionDenied)
	_, err = e.Runs.TopUpRun(e.ctx, &pb.TopUpRunRequest{RunId: run.GetId(), Budget: "0.5"})
	refused(t, err, connect.CodeInvalidArgument, "new total")
	approver, err := e.Keys.CreateKey(e.ctx, &pb.CreateKeyRequest{Principal: "acme", Rights: []pb.Right{pb.Right_RIGHT_APPROVE}})
	e.must(err)
	for range 2 {
		_, err := client.New(e.URL, approver.GetSecret()).Runs.TopUpRun(e.ctx, total)
		e.must(err)
	}
	run = e.settled(run)
	equal(t, "run", outline(run)+" "+balance(run), "completed: n0=succeeded n1=succeeded n2=succeeded 1.2 0 0 0.3")
	equal(t, "top-ups", len(run.GetTopUps()), 1)
	equal(t, "approver", run.GetTopUps()[0].GetBy(), approver.GetKey().GetId())
	e.matchesBill(run)
	_, err = e.Runs.TopUpRun(e.ctx, &pb.TopUpRunRequest{RunId: run.GetId(), Budget: "2"})
	refused(t, err, connect.CodeFailedPrecondition, "has ended")
}

func TestATopUpRaisesNothingAbove(t *testing.T) {
	e := newEnv(t, atCap, files{"tiers.yaml": testbed.Flat, "budgets.yaml": "principals: {default: {lifetime: 0.5}}"})
	run := e.run(&pb.StartRunRequest{Budget: "0.3", Pause: true, Graph: testbed.Chain("n", 3, 2000)})
	run = e.topUp(run.GetId(), "0.35")
	equal(t, "too little", outline(run)+" "+run.GetPause().GetBudget(), "waiting: n0=succeeded n1=waiting n2=pending 0.35")
	run = e.topUp(run.GetId(), "5")
	equal(t, "the cap still holds", outline(run), "exhausted: n0=succeeded n1=succeeded n2=refused")
	e.matchesBill(run)
}

func TestAPlannedRunPauses(t *testing.T) {
	e := newEnv(t, simulator.Default, nil)
	run := e.run(&pb.StartRunRequest{Prompt: "Why?", Budget: "0.0001", Pause: true})
	equal(t, "paused", outline(run), "waiting: answer=waiting")
	equal(t, "topped up", outline(e.topUp(run.GetId(), "0.5")), "completed: answer=succeeded")
}
