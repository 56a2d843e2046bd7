// Package policy is the admission decision: whether a call is made, on which
// tier and with which output cap.
//
// [Decide] is a pure function. It never looks at open holds, which may settle
// for less: a call that only they block waits, and the ledger decides that.
package policy

import (
	"fmt"
	"sort"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/money"
	"github.com/stipend-run/stipend/pkg/pricing"
)

// The kinds of hop.
const (
	Explore = "explore"
	Mutate  = "mutate"
	Verify  = "verify"
)

// CheckKind accepts the kinds of hop, and "" for the default.
func CheckKind(kind string) error {
	if kind != "" && kind != Explore && kind != Mutate && kind != Verify {
		return fmt.Errorf("kind %.40q is not %s, %s or %s", kind, Explore, Mutate, Verify)
	}
	return nil
}

// Rules are the thresholds of budgets.yaml.
type Rules struct {
	DowngradeAt, RefuseAt, ExploreFraction money.Fraction
}

// Offer is one way to make a call, with the bounds of what it can cost.
type Offer struct {
	Tier, Model string
	pricing.Worst
	InputTokens int64
	// The output cap is chosen from MinTokens to MaxTokens.
	MaxTokens, MinTokens int64
	// Outputs is how many times the cap can be billed, and ExtraOutput what is billed as output besides.
	Outputs, ExtraOutput int64
}

func (o *Offer) output(outputCap int64) int64 { return o.Outputs*outputCap + o.ExtraOutput }

// Tokens bounds input and output under an output cap.
func (o *Offer) Tokens(outputCap int64) int64 { return o.InputTokens + o.output(outputCap) }

// Hold bounds the cost under an output cap.
func (o *Offer) Hold(outputCap int64) money.Amount { return o.Cost(o.InputTokens, o.output(outputCap)) }

// fit returns the highest cap within both limits. If none is, it returns the lowest cap and false.
func (o *Offer) fit(amount money.Amount, tokens int64) (int64, bool) {
	over := func(outputCap int64) bool {
		return o.Hold(outputCap) > min(amount, money.Max) || o.Tokens(outputCap) > tokens
	}
	switch {
	case !over(o.MaxTokens):
		return o.MaxTokens, true
	case over(o.MinTokens):
		return o.MinTokens, false
	}
	return o.MinTokens + int64(sort.Search(int(o.MaxTokens-o.MinTokens), func(i int) bool { return over(o.MinTokens + int64(i) + 1) })), true
}

// Call is one attempt that asks to be admitted.
type Call struct {
	// Offers run from the requested tier down. There is at least one.
	Offers []Offer
	Kind   string
	// Final marks the final answer, which pressure does not refuse.
	Final bool
	// External marks another program's call. Its cap is only a maximum, and pressure does not refuse it.
	External bool
	// Hops is what the call adds to the run's count.
	Hops int64
	// Depth is the length of the chain that ends in the call's node, and FanOut how wide the graph is there.
	Depth, FanOut int32
}

// Standing is where a run stands, counting what is spent or unconfirmed.
type Standing struct {
	Ceiling, Used money.Amount
	// Left is what this call may take of the run's money, Above the least that
	// any account above the run has left, and Allowance the node's share.
	Left, Above, Allowance money.Amount
	// What is left of each limit.
	Calls, NodeCalls, Hops, Tokens int64
	// MaxTokens is zero for a run with no token limit.
	MaxTokens, UsedTokens int64
	Overdue               bool
	// Zero is no limit.
	MaxDepth, MaxFanOut int32
	// Runs are those above a sub-run. Exploring may take none of them past its share.
	Runs []Standing
}

func (s *Standing) pressureAt(f money.Fraction) bool {
	return s.Used > 0 && s.Ceiling != money.Unlimited && s.Used >= f.OfUp(s.Ceiling)
}

// Verdict is a decision with its figures. For a refusal or a skip, they are those of the hold that was considered.
type Verdict struct {
	Decision  pb.Decision
	Cause     pb.Cause
	Reason    string
	Offer     int
	MaxTokens int64
	Amount    money.Amount
}

// Admitted reports whether the call may be made.
func (v *Verdict) Admitted() bool { return v.Cause == pb.Cause_CAUSE_UNSPECIFIED }

// Decide follows the admission order: limits, the explore fraction, pressure, the ladder, and a branch.
func Decide(rules Rules, call *Call, s *Standing) Verdict {
	verdict := choose(rules, call, s)
	cause, reason := overLimit(call, s)
	if cause == pb.Cause_CAUSE_UNSPECIFIED && call.Kind == Explore {
		if reason = overExplore(rules, call, s, verdict); reason != "" {
			verdict.Decision, verdict.Cause, verdict.Reason = pb.Decision_DECISION_SKIP, pb.Cause_CAUSE_EXPLORE, reason
			return verdict
		}
	}
	if cause == pb.Cause_CAUSE_UNSPECIFIED && !call.Final && !call.External && s.pressureAt(rules.RefuseAt) {
		cause, reason = pb.Cause_CAUSE_BUDGET, fmt.Sprintf("the run has used %v of its budget of %v, and refuse_at is %v", s.Used, s.Ceiling, rules.RefuseAt)
	}
	if cause != pb.Cause_CAUSE_UNSPECIFIED {
		verdict.Decision, verdict.Cause, verdict.Reason = pb.Decision_DECISION_REFUSE, cause, reason
	}
	return verdict
}

func overLimit(call *Call, s *Standing) (pb.Cause, string) {
	fewest := call.Offers[0].Tokens(call.Offers[0].MinTokens)
	for i := range call.Offers {
		fewest = min(fewest, call.Offers[i].Tokens(call.Offers[i].MinTokens))
	}
	switch {
	case s.Calls < 1:
		return pb.Cause_CAUSE_CALLS, "the run has reached its limit on calls (max_calls_per_run)"
	case s.NodeCalls < 1:
		return pb.Cause_CAUSE_CALLS, "the node has reached its limit on calls (max_calls_per_node)"
	case fewest > s.Tokens:
		return pb.Cause_CAUSE_TOKENS, fmt.Sprintf("the call may use %d tokens, and %d of the run's %d are left for it", fewest, max(s.Tokens, 0), s.MaxTokens)
	case call.Hops > 0 && call.Hops > s.Hops:
		return pb.Cause_CAUSE_HOPS, "the run has reached its limit on hops"
	case s.MaxFanOut > 0 && call.FanOut > s.MaxFanOut:
		return pb.Cause_CAUSE_FAN_OUT, fmt.Sprintf("the call makes a fan-out of %d, and the run's limit is %d", call.FanOut, s.MaxFanOut)
	case s.MaxDepth > 0 && call.Depth > s.MaxDepth:
		return pb.Cause_CAUSE_DEPTH, fmt.Sprintf("the node is at depth %d, and the run's limit is %d", call.Depth, s.MaxDepth)
	case s.Overdue:
		return pb.Cause_CAUSE_TIME, "the run has reached its limit on time"
	}
	return pb.Cause_CAUSE_UNSPECIFIED, ""
}

// overExplore judges an explore hop by the hold that it would take.
func overExplore(rules Rules, call *Call, s *Standing, v Verdict) string {
	if share := rules.ExploreFraction.Of(s.Ceiling); v.Amount > 0 && s.Ceiling != money.Unlimited && v.Amount > share-s.Used {
		return fmt.Sprintf("exploring may take the run to %v; it has used %v, and this call may cost %v", share, s.Used, v.Amount)
	}
	share, tokens := int64(rules.ExploreFraction.Of(money.Amount(s.MaxTokens))), call.Offers[v.Offer].Tokens(v.MaxTokens)
	if s.MaxTokens > 0 && s.UsedTokens+tokens > share {
		return fmt.Sprintf("exploring may take the run to %d tokens; it has used %d, and this call may use %d", share, s.UsedTokens, tokens)
	}
	for i := range s.Runs {
		if reason := overExplore(rules, call, &s.Runs[i], v); reason != "" {
			return "in a run above this one, " + reason
		}
	}
	return ""
}

// choose walks down the ladder, and then tries a branch.
func choose(rules Rules, call *Call, s *Standing) Verdict {
	left, cheapest := min(s.Left, s.Above), len(call.Offers)-1
	try := func(i int, limit money.Amount) (Verdict, bool) {
		offer := &call.Offers[i]
		outputCap, fits := offer.fit(limit, s.Tokens)
		if fits && call.External {
			outputCap, _ = offer.fit(limit/2, s.Tokens)
		}
		return Verdict{Decision: pb.Decision_DECISION_PROCEED, Offer: i, MaxTokens: outputCap, Amount: offer.Hold(outputCap)}, fits
	}

	first := 0
	if s.pressureAt(rules.DowngradeAt) {
		first = min(1, cheapest)
	}
	for i := first; i <= cheapest; i++ {
		verdict, fits := try(i, min(left, s.Allowance))
		switch {
		case !fits:
			continue
		case i > first:
			verdict.Decision = pb.Decision_DECISION_DOWNGRADE
			verdict.Reason = fmt.Sprintf("%s does not fit what the call may use", call.Offers[i-1].Tier)
		case i > 0:
			verdict.Decision = pb.Decision_DECISION_DOWNGRADE
			verdict.Reason = fmt.Sprintf("the run has used %v of %v, and downgrade_at is %v", s.Used, s.Ceiling, rules.DowngradeAt)
		}
		return verdict
	}

	// A ladder is ordered by list price, so for one request a higher tier can hold less.
	best, _ := try(cheapest, left)
	for i := cheapest; i >= 0; i-- {
		verdict, fits := try(i, left)
		if fits {
			verdict.Decision = pb.Decision_DECISION_BRANCH
			verdict.Reason = fmt.Sprintf("no tier fits the node's allowance of %v", s.Allowance)
			return verdict
		}
	}
	best.Decision, best.Cause = pb.Decision_DECISION_REFUSE, pb.Cause_CAUSE_CAP
	if best.Amount > s.Left {
		best.Cause = pb.Cause_CAUSE_BUDGET
		best.Reason = fmt.Sprintf("the call may cost %v, and the run has %v left for it: raise the budget, or send a smaller request", best.Amount, max(s.Left, 0))
	}
	return best
}
