package span

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"go.opentelemetry.io/otel/attribute"

	"github.com/stipend-run/stipend/pkg/enum"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/money"
)

// callAttributes is about as many as a settled call has.
const callAttributes = 24

// knownProviders are the conventions' names, where they differ from the shipped ones.
var knownProviders = map[string]string{"gemini": "gcp.gemini"}

func (b *Builder) hold(at time.Time, h *pb.Hold) {
	call := b.open(b.within(h.GetNodeId(), h.GetCallId()), pb.SpanRole_SPAN_ROLE_CALL, h.GetId(), "").begin(at)
	b.calls[h.GetId()], call.Attributes = call, slices.Grow(call.Attributes, callAttributes)
	call.set(keyCharge.String(h.GetId()), keyPrincipal.String(b.opened.GetPrincipal()), keyHeld.String(h.GetAmount()), keyTier.String(h.GetTier()))
	if provider, model, isModel := strings.Cut(h.GetModel(), "/"); isModel {
		operation := "embeddings" // the only call without an output cap
		if h.GetMaxTokens() > 0 {
			operation = "chat"
			call.set(keyMaxTokens.Int(int(h.GetMaxTokens())))
		}
		call.Name = operation + " " + model
		call.set(keyOperation.String(operation), keyProvider.String(cmp.Or(knownProviders[provider], provider)), keyRequestModel.String(model), keyConversation.String(b.runID))
	} else {
		call.Name = strings.TrimSpace("charge " + h.GetTool())
		call.set(keyTool.String(h.GetTool()))
	}
	call.note(at, decisionEvent, keyDecision.String(enum.Word(h.GetDecision())), keyReason.String(h.GetReason()), keyAskedTier.String(h.GetRequestedTier()),
		keyTier.String(h.GetTier()), keyHeld.String(h.GetAmount()), keyAllowance.String(h.GetAllowance()), keyLeft.String(h.GetLeft()))
}

func (b *Builder) decline(at time.Time, r *pb.Refusal) {
	b.owner(r.GetNodeId()).note(at, decisionEvent, keyDecision.String(enum.Word(r.GetDecision())), keyCause.String(enum.Word(r.GetCause())),
		keyReason.String(r.GetReason()), keyAskedTier.String(r.GetRequestedTier()), keyNeeded.String(r.GetNeeded()), keyLeft.String(r.GetLeft()))
}

// closing returns the span that states a hold's outcome, or nil. For an unconfirmed
// charge, whose span has been sent, that is a new one which takes the charge back.
func (b *Builder) closing(holdID, by string) *Span {
	call := b.calls[holdID]
	if delete(b.calls, holdID); call == nil || !call.Finished {
		return call
	}
	correction := b.open(call, pb.SpanRole_SPAN_ROLE_CALL, holdID+" corrected", "correction")
	correction.set(keyCharge.String(holdID), keyPrincipal.String(b.opened.GetPrincipal()), keyBy.String(by))
	for _, a := range call.Attributes {
		if a.Key == keyProvider || a.Key == keyRequestModel || a.Key == keyTool { // so that sums by them hold too
			correction.set(a)
		}
	}
	correction.Unconfirmed, call.Corrected = -call.Unconfirmed, true
	return correction
}

func (b *Builder) charge(at time.Time, charged *pb.Charged) {
	c := charged.GetCharge()
	call := b.closing(c.GetId(), c.GetCorrectedBy())
	if call == nil {
		return
	}
	call.set(keyResponseModel.String(c.GetAnsweredBy()), keyRequestID.String(c.GetProviderRequestId()), keyPrices.String(c.GetPriceVersion()),
		keySaved.String(c.GetCache().GetSaved()),
		b.message(keyOutputMessages, "assistant", charged.GetResult().GetText(), c.GetFinishReason()))
	if c.GetFinishReason() != "" {
		call.set(keyFinishReasons.StringSlice([]string{c.GetFinishReason()}))
	}
	if c.GetStatus() == pb.ChargeStatus_CHARGE_STATUS_UNCONFIRMED {
		b.calls[c.GetId()], call.Unconfirmed = call, money.Of(c.GetCost())
		call.fail("unconfirmed", c.GetNote())
	} else {
		call.Spent = money.Of(c.GetCost())
		call.use(c.GetUsage())
	}
	if c.GetOverrun() {
		call.fail("overrun", "billed above its hold of "+c.GetHeld())
	} else if failure := charged.GetResult().GetError(); failure != "" && call.Failure == "" {
		call.fail("failed", failure)
	}
	b.endCall(at, call, enum.Word(c.GetStatus()))
}

func (s *Span) use(usage *pb.Usage) {
	if usage == nil {
		return
	}
	s.set(keyInputTokens.Int(int(usage.GetInputTokens())), keyOutputTokens.Int(int(usage.GetOutputTokens())))
	for _, part := range [...]attribute.KeyValue{
		keyCacheRead.Int(int(usage.GetCacheReadTokens())), keyCacheWrite.Int(int(usage.GetCacheWriteTokens())), keyReasoning.Int(int(usage.GetReasoningTokens())),
	} {
		if part.Value.AsInt64() > 0 {
			s.set(part)
		}
	}
}

func (b *Builder) release(at time.Time, released *pb.Released) {
	call := b.closing(released.GetHoldId(), released.GetCorrectedBy())
	if call == nil {
		return
	}
	// An outside spender may simply not have needed its hold.
	if slices.ContainsFunc(call.Attributes, func(a attribute.KeyValue) bool { return a.Key == keyOperation }) {
		call.fail("not_billed", released.GetReason())
	}
	b.endCall(at, call, "released")
}

func (b *Builder) endCall(at time.Time, call *Span, status string) {
	call.set(keyStatus.String(status), keyCost.String((call.Spent + call.Unconfirmed).String()), keyCurrency.String(b.opened.GetCurrency()))
	b.end(at, call)
}
