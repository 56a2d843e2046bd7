package executor

import (
	"cmp"
	"context"
	"fmt"

	"connectrpc.com/connect/v2"
	"google.golang.org/protobuf/proto"

	"github.com/stipend-run/stipend/pkg/a2ui"
	"github.com/stipend-run/stipend/pkg/auth"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/rpc"
	"github.com/stipend-run/stipend/pkg/schema"
)

const (
	maxContextBytes = 64 << 10
	// The next run is shown at most this much of what was asked before, and as much of the surface.
	recalledBytes = 16 << 10
)

// surfaceActions are those that a model's surface may offer. A model cannot draw a button that approves something.
var surfaceActions = []string{"submit", "rerun", "request_data"}

// surfaceOf validates an answer. One that holds no surface is shown as text.
func surfaceOf(runID, answer string) *pb.Surface {
	surface, err := a2ui.Parse(runID, answer, surfaceActions...)
	if err != nil {
		surface = a2ui.Plain(runID, answer)
	}
	return surface.Proto()
}

func (s runService) SendAction(ctx context.Context, req *pb.SendActionRequest) (*pb.SendActionResponse, error) {
	if name := req.GetName(); name == "approve" || name == "reject" {
		fields := req.GetContext().GetFields()
		resolved, err := s.ResolveApproval(ctx, &pb.ResolveApprovalRequest{
			RunId: req.GetRunId(), ApprovalId: fields["approvalId"].GetStringValue(), Approve: new(name == "approve"),
			Reason: fields["reason"].GetStringValue(), Digest: fields["digest"].GetStringValue(), Wait: req.GetWait(),
		})
		return &pb.SendActionResponse{Run: resolved.GetRun()}, err
	}
	found, source, err := s.source(ctx, req.GetRunId())
	if err != nil {
		return nil, err
	}
	shown, err := checkAction(found.Run, req)
	if err != nil {
		return nil, err
	}
	caller, _ := auth.Require(ctx, pb.Right_RIGHT_RUN)
	started := source.again()
	started.Pause, started.Stream = source.started.GetPause(), !req.GetWait()
	started.Action = &pb.Action{RunId: req.GetRunId(), Name: req.GetName(), SourceComponentId: req.GetSourceComponentId(), Context: req.GetContext(), By: caller.KeyID}
	if req.GetName() != "rerun" {
		values, _ := schema.Encode(req.GetContext().AsMap()) // it came from JSON
		started.Planner = cmp.Or(started.GetPlanner(), configuredPlanner(s.Config.Load()))
		started.Prompt = paragraphs(fmt.Sprintf("Respond to the user's action %q on component %q, with the values %s", req.GetName(), req.GetSourceComponentId(), values),
			"They had asked:\n"+clip(cmp.Or(source.started.GetPrompt(), source.sinks()[0].Spec.GetInput().GetPrompt()), recalledBytes),
			"They were shown this surface:\n"+clip(shown, recalledBytes))
	} else if !source.planned() {
		started.Nodes = source.started.GetNodes()
	}
	if err := s.checkAgain(started, nil); err != nil {
		return nil, err
	}
	open := &pb.OpenRunRequest{Budget: cmp.Or(req.GetBudget(), found.Run.GetLedger().GetBudget()), Limits: found.Run.GetLimits(), JobKey: req.GetJobKey()}
	same := proto.CloneOf(req)
	same.Wait, same.Budget = false, normal(req.GetBudget())
	run, err := s.startRun(ctx, same, req.GetWait(), open, started)
	return &pb.SendActionResponse{Run: run}, err
}

// checkAction fails unless the run's own surface offers the action. It returns that surface as text.
func checkAction(run *pb.Run, req *pb.SendActionRequest) (string, error) {
	if run.GetSurface() == nil {
		return "", connect.Errorf(connect.CodeFailedPrecondition, `run %s has no surface: start a run with respondAs "ui"`, run.GetId())
	} else if size := proto.Size(req.GetContext()); size > maxContextBytes {
		return "", rpc.Invalid("the context has %d bytes, and the limit is %d", size, maxContextBytes)
	}
	var messages []any
	for _, message := range run.GetSurface().GetMessages() {
		messages = append(messages, message.AsMap())
	}
	text, err := schema.Encode(messages)
	var surface *a2ui.Surface
	if err == nil {
		surface, err = a2ui.Parse(run.GetId(), text, surfaceActions...)
	}
	if err == nil {
		err = surface.CheckAction(req.GetSourceComponentId(), req.GetName())
	}
	if err != nil {
		return "", rpc.Invalid("%v", err)
	}
	return text, nil
}
