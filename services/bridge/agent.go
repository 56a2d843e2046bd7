package bridge

import (
	"context"
	"net/http"

	"connectrpc.com/connect/v2"
	"github.com/tidwall/gjson"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/types/known/structpb"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/rpc"
	"github.com/stipend-run/stipend/services/bridge/internal/agui"
)

// runAgent starts or resumes a run, and streams it to its end or its next interrupt. The run outlives the request.
func (b *Bridge) runAgent(w http.ResponseWriter, r *http.Request) error {
	ctx, key := r.Context(), keyOf(r)
	caller, err := b.Keys.Verify(key)
	if err == nil {
		err = caller.Need(pb.Right_RIGHT_READ) // before money is spent on a run that could not be shown
	}
	if err != nil {
		return err
	}
	in, err := readInput(w, r)
	if err != nil {
		return err
	}
	turn := &agui.Turn{ThreadID: in.ThreadID, RunID: in.RunID, ParentRunID: in.ParentRunID, Messages: in.Messages}
	if len(in.Resume) > 0 {
		if turn.Answered, err = b.resume(ctx, key, in.Resume); err != nil {
			return err
		}
		return b.stream(w, r, turn.Answered[0].RunID, turn.Show)
	}
	request, err := in.request(caller, r.Header)
	if err != nil {
		return err
	}
	calling := as(ctx, key)
	if info, _ := connect.CallInfoForClientContext(calling); r.Header.Get("Traceparent") != "" {
		info.RequestHeader().Set("Traceparent", r.Header.Get("Traceparent"))
	}
	run, err := b.start(calling, in, request)
	if err != nil {
		return err
	}
	return b.stream(w, r, run.GetId(), turn.Show)
}

// start starts the run that a surface's action asks for, or else the one that the messages do.
func (b *Bridge) start(ctx context.Context, in *input, request *pb.StartRunRequest) (*pb.Run, error) {
	if action := gjson.GetBytes(in.ForwardedProps[actionProp], "userAction"); action.Exists() {
		values := new(structpb.Struct)
		if given := action.Get("context"); given.Exists() && protojson.Unmarshal([]byte(given.Raw), values) != nil {
			return nil, rpc.Invalid("an action's context is an object")
		}
		if name := action.Get("name").Str; name == "approve" || name == "reject" {
			return nil, rpc.Invalid("an approval is an interrupt: answer it in resume")
		}
		sent, err := b.Runs.SendAction(ctx, &pb.SendActionRequest{
			RunId: action.Get("surfaceId").Str, Name: action.Get("name").Str, SourceComponentId: action.Get("sourceComponentId").Str,
			Context: values, Budget: request.GetBudget(), JobKey: request.GetJobKey(),
		})
		return sent.GetRun(), err
	}
	started, err := b.Runs.StartRun(ctx, request)
	return started.GetRun(), err
}

// resume passes a person's answers on, once all of them have been found sound. Repeating it changes nothing.
func (b *Bridge) resume(ctx context.Context, key string, answers []answer) ([]agui.Question, error) {
	var questions []agui.Question
	var steps []func() error
	for _, a := range answers {
		q, ok := agui.ParseQuestion(a.InterruptID)
		if !ok || len(questions) > 0 && (q.RunID != questions[0].RunID || q.Turn != questions[0].Turn) {
			return nil, rpc.Invalid("%.100q is not an interrupt of the run that is resumed", a.InterruptID)
		}
		step, err := b.answer(ctx, key, q, a)
		if err != nil {
			return nil, err
		}
		questions, steps = append(questions, q), append(steps, step)
	}
	for _, step := range steps {
		if err := step(); err != nil {
			return nil, err
		}
	}
	return questions, nil
}

// answer returns the call that answers one question. It needs the run to be the caller's, like any other.
func (b *Bridge) answer(ctx context.Context, key string, q agui.Question, a answer) (func() error, error) {
	payload, cancelled := gjson.ParseBytes(a.Payload), a.Status == "cancelled"
	approved, budget := payload.Get("approved"), amount(payload.Get("budget"))
	if payload.IsBool() {
		approved = payload
	}
	switch {
	case !cancelled && a.Status != "resolved":
		return nil, rpc.Invalid(`an answer's status is "resolved" or "cancelled"`)
	case q.TopUp() && cancelled:
		return func() error {
			_, err := b.Runs.CancelRun(as(ctx, key), &pb.CancelRunRequest{RunId: q.RunID})
			return err
		}, nil
	case q.TopUp() && budget == "":
		return nil, rpc.Invalid(`a top-up's payload is {"budget": "0.50"}, with the run's new total`)
	case q.TopUp():
		if !q.Raises(budget) {
			return nil, rpc.Invalid("a top-up's budget is the run's new total, and %.40q is no amount above the old one", budget)
		}
		return func() error {
			_, err := b.Runs.TopUpRun(as(ctx, key), &pb.TopUpRunRequest{RunId: q.RunID, Budget: budget})
			return err
		}, nil
	case !cancelled && !approved.IsBool():
		return nil, rpc.Invalid(`an approval's payload is {"approved": true} or {"approved": false}`)
	}
	return func() error {
		_, err := b.Runs.ResolveApproval(as(ctx, key), &pb.ResolveApprovalRequest{
			RunId: q.RunID, ApprovalId: q.About, Approve: new(!cancelled && approved.Bool()), Reason: payload.Get("reason").Str,
		})
		if cancelled && connect.CodeOf(err) == connect.CodeFailedPrecondition { // it has expired, or somebody else has answered
			return nil
		}
		return err
	}, nil
}
