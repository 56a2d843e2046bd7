package executor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/stipend-run/stipend/pkg/config"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/money"
	"github.com/stipend-run/stipend/pkg/policy"
)

// checkCascade completes a node's cascade, or gives it that of its role. The node asks for the first rung.
func (c *checker) checkCascade(spec *pb.NodeSpec, s *skill) error {
	named := cmp.Or(spec.GetTier(), spec.GetModel())
	if role := c.config.Evals.RoleCascades[s.name]; spec.GetCascade() == nil && role != "" && named == "" && len(c.ladder) == 0 {
		spec.Cascade = &pb.Cascade{Name: role}
	}
	cascade, explores := spec.GetCascade(), spec.GetKind() == policy.Explore
	switch {
	case cascade == nil:
		return nil
	case s.perform != nil:
		return fmt.Errorf("a cascade is for a skill that is one model call, which %s is not", s.name)
	case len(c.ladder) > 0: // a fork's, which keeps the check and climbs these tiers instead
		cascade.Ladder = slices.DeleteFunc(slices.Clone(c.ladder), func(tier string) bool { return !explores && !slices.Contains(c.config.PaidTiers(), tier) })
		spec.Model = ""
		return nil
	}
	if err := c.config.CompleteCascade(cascade, spec.GetInput(), c.payer, explores); err != nil {
		return fmt.Errorf("cascade: %w", err)
	} else if named != "" && named != cascade.GetLadder()[0] {
		return fmt.Errorf("it names both %.40q and a cascade: keep one", named)
	}
	spec.Tier, spec.Model = c.config.Rung(cascade.GetLadder()[0])
	return nil
}

// cascade is a node that climbs a ladder. It keeps nothing of its own on disk: each call's id is made of its rung's
// place, so after a restart it climbs again with the results that the ledger has and the outputs that the journal has.
type cascade struct {
	*task
	*pb.Cascade
	// attempts are by rung, and nil for one that was not asked.
	attempts []*attempt
}

// attempt is one rung's answer.
type attempt struct {
	outcome
	// usable says that the answer is whole and has the node's shape, whatever the check makes of it.
	usable bool
	step   *pb.CascadeStep
}

// climb asks one rung after the other, until an answer passes or the ladder or the money ends.
func (t *task) climb(ctx context.Context) outcome {
	c := &cascade{task: t, Cascade: t.spec.GetCascade(), attempts: make([]*attempt, len(t.spec.GetCascade().GetLadder()))}
	if c.GetCheck() == config.CheckAgreement && len(c.attempts) > 2 { // which always needs two answers
		t.driver.together(t.spec.GetId(), []func(){func() { c.ask(ctx, 0) }, func() { c.ask(ctx, 1) }})
	}
	for i := 0; ; i++ {
		if c.attempts[i] == nil {
			c.ask(ctx, i)
		}
		a, last := c.attempts[i], i == len(c.attempts)-1
		answered := a.end.GetState() == pb.NodeState_NODE_STATE_SUCCEEDED
		switch {
		case ctx.Err() != nil:
			return failure(ctx.Err())
		case a.end.GetExhausted() != "" || a.end.GetState() == pb.NodeState_NODE_STATE_SKIPPED:
			return c.cutShort(a.end)
		case last && !answered:
			return c.finish(nil, a.end)
		case last && !c.strict():
			a.step.Reason = "the last rung's answer is not checked"
			return c.finish(a, a.end)
		}
		if a.usable {
			if stop := c.check(ctx, i); stop != nil {
				return c.cutShort(stop)
			}
		}
		if a.step.GetPassed() {
			return c.finish(a, a.end)
		} else if last {
			return c.finish(nil, failure(errors.New("no rung's answer passed the check; the last because "+a.step.GetReason())).end)
		}
	}
}

// strict says that the check is a fact, not an estimate, so that no answer may stand without it.
func (c *cascade) strict() bool {
	return c.GetCheck() == config.CheckTool || c.GetCheck() == config.CheckSchema
}

// ask makes a rung's call, on that tier alone: a downgrade would only buy an answer that has failed already.
func (c *cascade) ask(ctx context.Context, i int) {
	rung, t := c.GetLadder()[i], *c.task
	a := &attempt{step: &pb.CascadeStep{Rung: rung}}
	c.attempts[i] = a
	if c.bought[int32(i)] == nil && c.climbedPast(i) {
		a.outcome, a.step.Reason = failure(errPassedOver), errPassedOver.Error()
		return
	}
	t.spec = onRung(c.driver.config, t.spec, rung)
	if t.ladder = []string{rung}; i > 0 {
		t.frontier = nil // an allowance is for the rung that the node asked for
	}
	prompt := t.prompt(t.evidence())
	// A model that is asked again would say the same, unless it is told what was wrong. Answers that are to agree must be independent.
	if c.GetCheck() != config.CheckAgreement && i > 0 && c.GetLadder()[i-1] == rung && strings.TrimSpace(c.attempts[i-1].output) != "" {
		prompt.Messages = append(prompt.Messages, correction(c.attempts[i-1].output, c.attempts[i-1].step.GetReason())...)
	}
	response, err := t.call(ctx, int32(i), prompt)
	a.outcome, a.step.Truncated = outcomeOf(response, err), response.GetResult().GetTruncated()
	a.end.Turn = int32(i)
	if a.step.Reason = clip(cmp.Or(a.end.GetError(), c.flaw(a)), outcomeBytes); a.step.GetReason() == "" {
		a.usable = a.end.GetState() == pb.NodeState_NODE_STATE_SUCCEEDED
	}
}

var errPassedOver = errors.New("its call gave no answer before a restart")

// climbedPast reports whether the cascade had left a rung behind before a restart: one that is asked only after it has a result.
// What failed there is not tried again, so the node comes to the same answer.
func (c *cascade) climbedPast(i int) bool {
	for turn := range c.bought {
		if int(turn) > i && (turn > 1 || c.GetCheck() != config.CheckAgreement) {
			return true
		}
	}
	return false
}

// flaw says what rules an answer out before any check is paid for. It leaves the output in the node's shape.
func (c *cascade) flaw(a *attempt) string {
	if c.shape != nil && a.end.GetState() == pb.NodeState_NODE_STATE_SUCCEEDED {
		output, err := c.shape.check(a.output)
		if err != nil {
			if !c.shape.optional {
				a.end.State, a.end.Error = pb.NodeState_NODE_STATE_FAILED, mismatch(err)
			}
			return mismatch(err)
		}
		a.output = output
	}
	switch {
	case strings.TrimSpace(a.output) == "":
		return "the answer is empty"
	case a.step.GetTruncated():
		return "the answer was cut off at its output cap"
	}
	return ""
}

func onRung(cfg *config.Config, spec *pb.NodeSpec, rung string) *pb.NodeSpec {
	spec = proto.CloneOf(spec)
	spec.Tier, spec.Model = cfg.Rung(rung)
	return spec
}

// cutShort ends a cascade that may go no further. If a budget or a limit is the cause, the latest
// answer stands as a partial one, unless the check is strict. An explore hop keeps its answer too.
func (c *cascade) cutShort(why *pb.NodeEnded) outcome {
	unaffordable := why.GetExhausted() != "" || why.GetState() == pb.NodeState_NODE_STATE_SKIPPED
	for _, usable := range []bool{true, false} { // a whole answer comes before one that was cut off
		for _, a := range slices.Backward(c.attempts) {
			if a != nil && a.usable == usable && a.end.GetState() == pb.NodeState_NODE_STATE_SUCCEEDED && a.output != "" && unaffordable && !c.strict() {
				return c.finish(a, &pb.NodeEnded{State: a.end.GetState(), Turn: a.end.GetTurn(), Exhausted: why.GetExhausted()})
			}
		}
	}
	if why.GetState() == pb.NodeState_NODE_STATE_SUCCEEDED { // an overrun came with an answer that cannot be checked
		why.State, why.Error = pb.NodeState_NODE_STATE_REFUSED, why.GetExhausted()
	}
	return c.finish(nil, why)
}

// finish names the output in the node's end, since the chosen answer need not be the last that was settled.
func (c *cascade) finish(chosen *attempt, end *pb.NodeEnded) outcome {
	for _, a := range c.attempts {
		if a != nil {
			a.step.Chosen, end.Steps = a == chosen, append(end.Steps, a.step)
		}
	}
	if chosen != nil {
		end.Output = &chosen.output
	}
	return outcome{end: end}
}

// cascade climbs every rung, and pays for every check.
func (q *quoter) cascade(ctx context.Context, spec *pb.NodeSpec, inputs int64) (total quoted, err error) {
	cascade := spec.GetCascade()
	add := func(one quoted) {
		total.calls, total.tokens, total.cost = total.calls+one.calls, total.tokens+one.tokens, min(total.cost+one.cost, money.Max)
	}
	for i, rung := range cascade.GetLadder() {
		request := &pb.BoundRequest{MoreTokens: inputs, Calls: 1}
		if i > 0 && cascade.GetLadder()[i-1] == rung {
			request.MoreTokens += total.outputBytes + outcomeBytes + framingBytes
		}
		one, err := q.calls(ctx, onRung(q.config, spec, rung), nil, request)
		var check quoted
		switch add(one); {
		case err != nil:
		case cascade.GetCheck() == config.CheckTool:
			check, err = q.tool(ctx, &pb.NodeSpec{Tool: cascade.GetTool()}, 0)
		case cascade.GetCheck() == config.CheckJudge && i < len(cascade.GetLadder())-1:
			in := spec.GetInput()
			check, err = q.judgement(ctx, &pb.BoundJudgementRequest{TaskBytes: int64(len(in.GetSystem())+len(in.GetPrompt())) + inputs + framingBytes, AnswerBytes: one.outputBytes})
		}
		if err != nil {
			return total, err
		}
		add(check)
		total.outputBytes = max(total.outputBytes, one.outputBytes)
	}
	return total, nil
}
