package executor

import (
	"cmp"
	"context"
	"fmt"
	"regexp"

	"github.com/stipend-run/stipend/pkg/answer"
	"github.com/stipend-run/stipend/pkg/config"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/policy"
	"github.com/stipend-run/stipend/pkg/schema"
	"github.com/stipend-run/stipend/services/executor/internal/tools"
)

// check notes in a rung's step whether its answer passes. If the cascade may go no further, it returns why.
func (c *cascade) check(ctx context.Context, i int) (stop *pb.NodeEnded) {
	step := c.attempts[i].step
	switch c.GetCheck() {
	case config.CheckAgreement:
		step.Passed, step.Reason = c.agrees(i)
	case config.CheckJudge:
		stop = c.judged(ctx, i)
	case config.CheckTool:
		stop = c.verified(ctx, i)
	default: // a usable answer has the node's shape
		step.Passed, step.Reason = true, "it matches the schema"
	}
	step.Reason = clip(cmp.Or(step.GetReason(), stop.GetError()), outcomeBytes)
	return stop
}

func (c *cascade) agrees(i int) (bool, string) {
	value := answer.Of(c.attempts[i].output, c.GetField())
	if value.Empty() {
		return false, "it has no field " + c.GetField()
	}
	for _, earlier := range c.attempts[:i] {
		if earlier.usable && value.Same(answer.Of(earlier.output, c.GetField())) {
			return true, "it agrees with " + earlier.step.GetRung()
		}
	}
	return false, "no earlier answer agrees with it"
}

// judged passes only an answer that the panel has resolved: one that could not be judged is escalated.
func (c *cascade) judged(ctx context.Context, i int) *pb.NodeEnded {
	a := c.attempts[i]
	if c.climbedPast(i) {
		a.step.Reason = "the judge did not pass it before a restart"
		return nil
	}
	task := paragraphs(c.spec.GetInput().GetSystem(), c.text(c.evidence()))
	verdict, end := c.judge(ctx, &pb.JudgeRequest{Number: int32(i), Task: task, Answer: a.output, AnsweredBy: a.step.GetRung()})
	if verdict == nil || end.GetExhausted() != "" {
		return end
	}
	a.step.Passed, a.step.Reason = verdict.GetStatus() == pb.VerdictStatus_VERDICT_STATUS_RESOLVED, verdict.GetReason()
	if verdict.GetStatus() != pb.VerdictStatus_VERDICT_STATUS_JUDGE_FAILED {
		a.step.Reason = fmt.Sprintf("the judge scores it %.2f: %s", verdict.GetScore(), verdict.GetReason())
	}
	if verdict.GetSelfJudged() {
		a.step.Reason = "self-judged; " + a.step.GetReason()
	}
	return nil
}

// verified calls the tool as a verify hop of the node, which is journalled, held and approved like any other call.
func (c *cascade) verified(ctx context.Context, i int) *pb.NodeEnded {
	d, a := c.driver, c.attempts[i]
	found, err := d.executor.tools.Find(ctx, &d.config.Tools, d.payer(), c.GetTool())
	if err != nil {
		return failure(err).end
	}
	values := map[string]string{"answer": a.output, "task": c.text(c.evidence())}
	arguments, _ := schema.Encode(tools.Fill(c.GetArguments().AsMap(), func(name string) any { return cmp.Or(values[name], "{{"+name+"}}") })) // it came from JSON
	u, err := c.want(i+1, int32(i), found[0].Name, arguments, found[0])
	if err == nil {
		u.admission.Kind = policy.Verify
		err = u.make(ctx)
	}
	if err != nil {
		return failure(err).end
	}
	switch result, state := u.result, u.result.GetState(); {
	case u.halted != "" || state == pb.ToolState_TOOL_STATE_REFUSED:
		why := cmp.Or(u.halted, result.GetError())
		return &pb.NodeEnded{State: pb.NodeState_NODE_STATE_REFUSED, Error: why, Exhausted: why}
	case state == pb.ToolState_TOOL_STATE_SUCCEEDED:
		a.step.Passed, _ = regexp.MatchString(c.GetPass(), result.GetOutput()) // it has been checked
		a.step.Reason = c.GetTool() + " says: " + result.GetOutput()
	case result.GetFatal() || state == pb.ToolState_TOOL_STATE_REJECTED || u.attempt == nil: // no other answer would fare better
		return failure(fmt.Errorf("tool %s: %s", c.GetTool(), result.GetError())).end
	default:
		a.step.Reason = c.GetTool() + " failed: " + result.GetError()
	}
	return nil
}
