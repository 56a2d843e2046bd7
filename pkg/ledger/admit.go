package ledger

import (
	"fmt"
	"math"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/money"
	"github.com/stipend-run/stipend/pkg/policy"
)

// Attempt asks for a hold.
type Attempt struct {
	RunID string
	// NodeID and Turn identify a run's own call. An external call has neither.
	NodeID string
	Turn   int32
	// CallID is set for a run's own tool call. Turn is then its attempt.
	CallID string
	// Pause asks for a pause in place of a refusal for the money of the topmost run.
	Pause bool
	// Loop gives the node its limit on calls for each turn.
	Loop bool
	// Call's offers may hold several models of one tier, best first: the first that is not suspended stands for it.
	policy.Call
	// Unbounded, if set, is why the call has no price or no bound.
	Unbounded string
	// Share is the node's group in Groups, the live nodes of a round. A call without one has no allowance.
	Share  string
	Round  int32
	Groups []policy.Group
	// Carrier is the process that will make the call, and empty for an outside spender.
	Carrier string
	Tool    string
	Timeout time.Duration
	// RequestID, if set, names a request that comes over a network, which gets one hold however often it comes.
	RequestID string
	// Loose says that the carrier can tighten the input bounds, at some cost in time.
	Loose bool
	// Waited says that this attempt's wait is already in the journal.
	Waited bool
}

// Outcome answers an attempt. Exactly one of Hold, Refusal, Result, Repeats, Blocker and Recount is set, or none for a free tool call.
type Outcome struct {
	Events []*pb.Event
	Hold   *pb.Hold
	// Refusal is a refusal or a skip.
	Refusal *pb.Refusal
	// AccountLeft is what the refusing account has. Show it only to a key that may read that account.
	AccountLeft money.Amount
	// Result is what the call already bought.
	Result *pb.Result
	// Halted comes with Result, if an overrun has halted the run.
	Halted string
	// Repeats is the id of the hold that the request already got.
	Repeats string
	// Blocker is the run or account whose open holds are in the way. Ask again when one of them closes.
	Blocker string
	// Recount asks for tight bounds, which would get the call more than the loose ones do.
	Recount bool
}

// Admit decides an attempt.
func (s *State) Admit(now time.Time, rules *Rules, a *Attempt) (Outcome, error) {
	run := s.data.GetRuns()[a.RunID]
	node := run.GetNodes()[a.NodeID]
	bought, open := node.GetResults()[a.Turn], node.GetOpen()[a.Turn] != ""
	if a.CallID != "" {
		bought, open = nil, false
	}
	switch {
	case bought != nil && run.GetHalted():
		return Outcome{Result: bought, Halted: run.GetExhausted()}, nil
	case bought != nil:
		return Outcome{Result: bought}, nil
	case run == nil || run.GetSealed():
		return Outcome{}, ErrClosed
	case s.Requested(run.GetOpened().GetPrincipal(), a.RequestID) != "":
		return Outcome{Repeats: s.Requested(run.GetOpened().GetPrincipal(), a.RequestID)}, nil
	case open:
		return Outcome{Blocker: a.RunID}, nil
	}

	d := decision{Attempt: a, run: run, tenant: tenantOf(run.GetOpened().GetPrincipal()), standing: standing(now, run, a.Final)}
	call := a.Call
	call.Offers = s.usable(d.tenant, a.Offers)
	switch {
	case run.GetHalted():
		return d.refuse(pb.Cause_CAUSE_OVERRUN, run.GetExhausted()), nil
	case a.Unbounded != "":
		return d.refuse(pb.Cause_CAUSE_UNBOUNDED, a.Unbounded), nil
	case len(call.Offers) == 0:
		model := a.Offers[0].Model
		return d.refuse(pb.Cause_CAUSE_SUSPENDED, fmt.Sprintf(
			"%s is suspended for %s, because a call was billed above its hold: check its price and output cap, then run `stipend models resume %s --tenant %s`",
			model, d.tenant, model, d.tenant)), nil
	}

	above := s.chain(now, rules, run)
	tightest := above.tightest()
	d.standing.Above = max(0, tightest.Left())
	tightestRun := s.underRuns(now, &d)
	if limit := int64(run.GetOpened().GetMaxCallsPerNode()); a.Loop {
		d.standing.NodeCalls = limit*int64(a.Turn+1) - int64(node.GetCalls())
	} else if a.NodeID != "" && a.CallID == "" && !a.External { // a node's embeddings count only against its run
		d.standing.NodeCalls = limit - int64(node.GetCalls())
	}
	if node.GetCounted() {
		call.Hops = 0
	}
	d.allot(node)

	verdict := policy.Decide(rules.Rules, &call, &d.standing)
	switch {
	case a.Loose && worthRecounting(rules, call, &d.standing, verdict):
		return Outcome{Recount: true}, nil
	case verdict.Cause == pb.Cause_CAUSE_CAP && tightestRun != "":
		return d.refuseAbove(tightestRun, verdict), nil
	case verdict.Cause == pb.Cause_CAUSE_CAP:
		return d.refuseAt(tightest, verdict), nil
	case !verdict.Admitted():
		return d.decline(verdict, a.RunID), nil
	}

	offer := &call.Offers[verdict.Offer]
	if verdict.Amount > d.standing.Left-money.Amount(run.GetBalance().GetHeld()) && verdict.Amount > 0 ||
		offer.Tokens(verdict.MaxTokens) > d.standing.Tokens-run.GetHeldTokens() {
		return d.wait(verdict, a.RunID), nil
	}
	if id := s.crowdedRun(now, run, verdict.Amount, offer.Tokens(verdict.MaxTokens)); id != "" {
		return d.wait(verdict, id), nil
	}
	if w := above.crowded(verdict.Amount); w != nil && verdict.Amount > 0 {
		return d.wait(verdict, string(w.Account)), nil
	}
	d.events = append(d.events, above.openings()...)
	held := d.hold(now, offer, verdict, call.Hops)
	if a.CallID != "" && verdict.Amount == 0 {
		return d.free(held), nil
	}
	return held, nil
}

// Requested returns the id of the hold that an outside spender's request got, or "".
func (s *State) Requested(payer, requestID string) string {
	if requestID == "" {
		return ""
	}
	return s.data.GetRequests()[Scoped(payer, requestID)]
}

// usable keeps the first model of each tier that is not suspended.
func (s *State) usable(tenant string, offers []policy.Offer) []policy.Offer {
	suspended := s.data.GetAccounts()[tenant].GetSuspended()
	kept := make([]policy.Offer, 0, len(offers))
	for _, offer := range offers {
		if suspended[offer.Model] == "" && (len(kept) == 0 || kept[len(kept)-1].Tier != offer.Tier) {
			kept = append(kept, offer)
		}
	}
	return kept
}

// worthRecounting reports whether the least input conceivable would get the call
// admitted, a higher tier, or a tenth more output.
func worthRecounting(rules *Rules, call policy.Call, s *policy.Standing, loose policy.Verdict) bool {
	if loose.Decision == pb.Decision_DECISION_PROCEED && loose.MaxTokens == call.Offers[0].MaxTokens {
		return false
	}
	call.Offers = append([]policy.Offer(nil), call.Offers...)
	for i := range call.Offers {
		call.Offers[i].InputTokens = 0
	}
	tight := policy.Decide(rules.Rules, &call, s)
	return tight.Admitted() && (!loose.Admitted() || tight.Offer < loose.Offer || tight.MaxTokens*10 > loose.MaxTokens*11)
}

// standing is a run's own position. A planned run keeps money, tokens, a call and a hop for its final answer.
func standing(now time.Time, run *pb.RunAccount, final bool) policy.Standing {
	opened, limits := run.GetOpened(), run.GetOpened().GetLimits()
	s := policy.Standing{
		Ceiling: money.Unlimited, Used: used(run.GetBalance()), Left: money.Unlimited, Allowance: money.Unlimited,
		Calls: int64(opened.GetMaxCalls() - run.GetCalls()), NodeCalls: math.MaxInt64, Hops: math.MaxInt64, Tokens: math.MaxInt64,
		MaxTokens: limits.GetMaxTokens(), UsedTokens: run.GetTokens(), MaxDepth: limits.GetMaxDepth(), MaxFanOut: limits.GetMaxFanOut(),
	}
	if opened.GetBudget() != "" {
		s.Ceiling = money.Amount(run.GetCeiling())
		s.Left = s.Ceiling - s.Used
	}
	if limits.GetMaxTokens() > 0 {
		s.Tokens = limits.GetMaxTokens() - run.GetTokens()
	}
	if limits.GetMaxHops() > 0 {
		s.Hops = int64(limits.GetMaxHops() - run.GetHops())
	}
	if deadline, ok := Deadline(run); ok {
		s.Overdue = !now.Before(deadline)
	}
	if opened.GetKind() == pb.RunKind_RUN_KIND_PLANNED && !final {
		s.Left -= money.Amount(run.GetReserve())
		s.Tokens -= opened.GetReserveTokens()
		s.Calls--
		s.Hops--
	}
	s.Left = max(0, s.Left)
	return s
}

// Deadline is when a run's limit on time is reached, if it has one.
func Deadline(run *pb.RunAccount) (time.Time, bool) {
	limit := run.GetOpened().GetLimits().GetMaxDuration().AsDuration()
	return time.Unix(0, run.GetStarted()).Add(limit), limit > 0
}

// decision gathers the events of one attempt.
type decision struct {
	*Attempt
	run      *pb.RunAccount
	tenant   string
	standing policy.Standing
	events   []*pb.Event
}

func (d *decision) emit(e *pb.Event) {
	e.Tenant, e.RunId = d.tenant, d.RunID
	d.events = append(d.events, e)
}

// allot finds the node's allowance, and re-divides the run's money if the attempt is of a new round.
func (d *decision) allot(node *pb.RunAccount_Node) {
	if d.Share == "" {
		return
	}
	if d.Round <= d.run.GetRound() {
		if allowance, ok := d.run.GetAllowances()[d.Share]; ok {
			if node.GetRound() == d.run.GetRound() {
				allowance -= node.GetUsed()
			}
			d.standing.Allowance = money.Amount(max(0, allowance))
		}
		return
	}
	allocation := &pb.Allocation{Round: d.Round, Pool: d.standing.Left.String()}
	for i, allowance := range policy.Divide(d.standing.Left, d.Groups) {
		group := d.Groups[i]
		allocation.Shares = append(allocation.Shares, &pb.Allocation_Share{Tier: group.Tier, Nodes: int32(group.Nodes), Allowance: allowance.String()})
		if group.Tier == d.Share {
			d.standing.Allowance = allowance
		}
	}
	d.emit(&pb.Event{Kind: &pb.Event_Allocated{Allocated: allocation}})
}

func (d *decision) requestedTier() string {
	if len(d.Offers) == 0 {
		return ""
	}
	return d.Offers[0].Tier
}

func (d *decision) hold(now time.Time, offer *policy.Offer, v policy.Verdict, hops int64) Outcome {
	if v.Decision == pb.Decision_DECISION_PROCEED && offer.Tier != d.requestedTier() {
		v.Decision, v.Reason = pb.Decision_DECISION_DOWNGRADE, d.Offers[0].Model+" is suspended"
	}
	hold := &pb.Hold{
		Id: HoldID(d.RunID, d.run.GetCalls()+1), NodeId: d.NodeID, Turn: d.Turn, Amount: v.Amount.String(),
		Model: offer.Model, Tier: offer.Tier, RequestedTier: d.requestedTier(), Decision: v.Decision, Reason: v.Reason,
		Allowance: figure(d.standing.Allowance), Left: figure(d.standing.Left),
		InputBound: int32(min(offer.InputTokens, math.MaxInt32)), MaxTokens: int32(v.MaxTokens), Tokens: offer.Tokens(v.MaxTokens),
		InputRate: offer.InputRate.String(), OutputRate: offer.OutputRate.String(),
		Hops: int32(hops), Deadline: timestamppb.New(now.Add(d.Timeout)), Carrier: d.Carrier, Tool: d.Tool, RequestId: d.RequestID, CallId: d.CallID,
	}
	d.emit(&pb.Event{Kind: &pb.Event_Held{Held: hold}})
	return Outcome{Events: d.events, Hold: hold}
}

func (d *decision) refuse(cause pb.Cause, reason string) Outcome {
	return d.decline(policy.Verdict{Decision: pb.Decision_DECISION_REFUSE, Cause: cause, Reason: reason, Amount: money.Unlimited}, d.RunID)
}

func (d *decision) refuseAt(w *Window, v policy.Verdict) Outcome {
	v.Reason = fmt.Sprintf("the call may cost %v, which is more than account %s has left of its %s cap", v.Amount, w.Account, PeriodName(w.Period))
	resets := w.Resets()
	if resets != nil {
		v.Reason += "; the cap resets at " + resets.AsTime().Format(time.RFC3339)
	}
	out := d.decline(v, string(w.Account))
	out.Refusal.Resets, out.AccountLeft = resets, max(0, w.Left())
	return out
}

func (d *decision) decline(v policy.Verdict, account string) Outcome {
	if d.pauses(v, account) {
		v.Decision = pb.Decision_DECISION_PAUSE
	}
	refusal := &pb.Refusal{
		NodeId: d.NodeID, Decision: v.Decision, Cause: v.Cause, Reason: v.Reason, RequestedTier: d.requestedTier(),
		Account: account, Needed: figure(v.Amount), Left: figure(d.standing.Left),
	}
	d.emit(&pb.Event{Kind: &pb.Event_Declined{Declined: refusal}})
	return Outcome{Events: d.events, Refusal: refusal}
}

func (d *decision) wait(v policy.Verdict, blocker string) Outcome {
	if !d.Waited {
		v.Decision, v.Reason = pb.Decision_DECISION_WAIT, "open holds leave no room yet"
		d.decline(v, blocker)
	}
	return Outcome{Events: d.events, Blocker: blocker}
}

func figure(a money.Amount) string {
	if a > money.Max {
		return ""
	}
	return a.String()
}

// Stopped reports whether a budget or a limit refused a call, which exhausts its run.
func Stopped(r *pb.Refusal) bool {
	return r.GetDecision() == pb.Decision_DECISION_REFUSE && r.GetCause() != pb.Cause_CAUSE_UNBOUNDED
}
