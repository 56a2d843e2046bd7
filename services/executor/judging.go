package executor

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"google.golang.org/protobuf/encoding/protojson"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/money"
	"github.com/stipend-run/stipend/pkg/policy"
)

const judgeSkill = "judge"

// checkJudge completes a node of the judge skill.
func (c *checker) checkJudge(spec *pb.NodeSpec) error {
	in := spec.GetInput()
	if strings.TrimSpace(in.GetPrompt()) == "" {
		return errors.New("give the task that was answered as input.prompt")
	} else if spec.Kind = cmp.Or(spec.GetKind(), policy.Verify); spec.GetKind() != policy.Verify {
		return errors.New("a judge is a verify hop: leave out kind")
	} else if _, err := c.config.RungModel(in.GetAnsweredBy()); in.GetAnsweredBy() != "" && err != nil {
		return fmt.Errorf("input.answeredBy: %w", err)
	}
	return nil
}

// judgeNode is the judge skill. Its output is the verdict, whatever that is.
func (t *task) judgeNode(ctx context.Context) outcome {
	in := t.spec.GetInput()
	outputs := make([]string, len(t.inputs))
	for i, parent := range t.inputs {
		outputs[i] = parent.text
	}
	verdict, end := t.judge(ctx, &pb.JudgeRequest{
		Task: in.GetPrompt(), Answer: cmp.Or(in.GetAnswer(), paragraphs(outputs...)), Expected: in.GetExpected(), AnsweredBy: in.GetAnsweredBy(), Hops: t.hops(),
	})
	if verdict != nil {
		var output bytes.Buffer // protojson's own spacing varies on purpose
		data, err := protojson.MarshalOptions{EmitDefaultValues: true}.Marshal(verdict)
		if err = cmp.Or(err, json.Compact(&output, data)); err != nil {
			return failure(err)
		}
		end.Output = new(output.String())
	}
	return outcome{end: end}
}

// judge asks the panel for the node, and waits for a top-up if the run asked for that. Without a verdict, the end says why.
func (t *task) judge(ctx context.Context, request *pb.JudgeRequest) (*pb.Verdict, *pb.NodeEnded) {
	d := t.driver
	request.Run, request.NodeId, request.Ladder, request.Depth, request.FanOut = d.ref, t.spec.GetId(), d.started.GetLadder(), t.depth, t.fanOut
	var response *pb.JudgeResponse
	err := d.funded(ctx, t.spec.GetId(), func(pause bool) (_ *pb.Refusal, err error) {
		request.Pause = pause
		response, err = persist(ctx, d.executor.Judge.Judge, request)
		return response.GetRefusal(), err
	})
	if response.GetVerdict() == nil {
		return nil, outcomeOf(&pb.CallResponse{Outcome: &pb.CallResponse_Refusal{Refusal: response.GetRefusal()}}, err).end
	}
	return response.GetVerdict(), &pb.NodeEnded{State: pb.NodeState_NODE_STATE_SUCCEEDED, Exhausted: response.GetHalted()}
}

func (q *quoter) judgeNode(ctx context.Context, spec *pb.NodeSpec, inputs int64) (quoted, error) {
	in := spec.GetInput()
	return q.judgement(ctx, &pb.BoundJudgementRequest{
		TaskBytes: int64(len(in.GetPrompt())), AnswerBytes: cmp.Or(int64(len(in.GetAnswer())), inputs), ExpectedBytes: int64(len(in.GetExpected())),
	})
}

func (q *quoter) judgement(ctx context.Context, request *pb.BoundJudgementRequest) (quoted, error) {
	bound, err := q.Judge.BoundJudgement(ctx, request)
	return quoted{calls: bound.GetCalls(), cost: money.Of(bound.GetWorstCase()), tokens: bound.GetTokens(), outputBytes: bound.GetVerdictBytes()}, err
}
