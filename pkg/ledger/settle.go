package ledger

import (
	"cmp"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/money"
	"github.com/stipend-run/stipend/pkg/principal"
)

// maxBalance leaves room in an int64 for spent, unconfirmed and held together.
const maxBalance = 3 * money.Max

// Settle closes an open hold, or replaces its unconfirmed charge, with a cost.
// The caller gives what it knows of the call in charged; Settle adds what the
// hold says, and the event takes it over. A cost above the hold is an overrun.
func (s *State) Settle(now time.Time, rules *Rules, holdID string, cost money.Amount, charged *pb.Charged) ([]*pb.Event, error) {
	hold := s.data.GetHolds()[holdID]
	if hold == nil {
		return nil, ErrNoHold
	}
	tenant := s.data.GetAccounts()[tenantOf(hold.GetPrincipal())]
	if cost < 0 || cost > money.Max || cost > maxBalance-used(tenant.GetWindows()[lifetime].GetBalance()) {
		return nil, ErrOutOfRange
	}
	charge := charged.GetCharge()
	charge.Status, charge.Overrun = pb.ChargeStatus_CHARGE_STATUS_SETTLED, cost > money.Amount(hold.GetAmount())
	charge.InputTokens, charge.OutputTokens = charge.GetUsage().GetInputTokens(), charge.GetUsage().GetOutputTokens()
	return s.charge(now, rules, hold, cost, charged), nil
}

// Unconfirm charges an open hold in full, because its call was sent and its outcome is unknown.
func (s *State) Unconfirm(now time.Time, rules *Rules, holdID string, charged *pb.Charged) []*pb.Event {
	hold := s.data.GetHolds()[holdID]
	if hold == nil || hold.GetUnconfirmed() != nil {
		return nil
	}
	charged.Charge.Status = pb.ChargeStatus_CHARGE_STATUS_UNCONFIRMED
	return s.charge(now, rules, hold, money.Amount(hold.GetAmount()), charged)
}

func (s *State) charge(now time.Time, rules *Rules, hold *pb.HoldState, cost money.Amount, charged *pb.Charged) []*pb.Event {
	h, c := hold.GetHold(), charged.GetCharge()
	c.Id, c.NodeId, c.Turn, c.Tool, c.CallId = h.GetId(), h.GetNodeId(), h.GetTurn(), h.GetTool(), h.GetCallId()
	c.Model, c.Tier, c.RequestedTier, c.Decision = h.GetModel(), h.GetTier(), h.GetRequestedTier(), h.GetDecision()
	c.Cost, c.Held, c.Principal, c.Time = cost.String(), h.GetAmount(), hold.GetPrincipal(), timestamp(hold.GetTime())
	c.ProviderRequestId = cmp.Or(c.GetProviderRequestId(), hold.GetUnconfirmed().GetProviderRequestId())
	if hold.GetUnconfirmed() != nil {
		cost -= money.Amount(hold.GetAmount())
	}
	event := &pb.Event{Tenant: tenantOf(hold.GetPrincipal()), RunId: hold.GetRunId(), Kind: &pb.Event_Charged{Charged: charged}}
	return append([]*pb.Event{event}, s.crossings(now, rules, hold, cost)...)
}

// Release frees an open or unconfirmed hold that was not billed.
func (s *State) Release(released *pb.Released) ([]*pb.Event, error) {
	hold := s.data.GetHolds()[released.GetHoldId()]
	if hold == nil {
		return nil, ErrNoHold
	}
	return []*pb.Event{{Tenant: tenantOf(hold.GetPrincipal()), RunId: hold.GetRunId(), Kind: &pb.Event_Released{Released: released}}}, nil
}

// Outside reports whether a hold is an outside spender's, and so one that it may close.
func Outside(h *pb.Hold) bool { return h != nil && h.GetCarrier() == "" && h.GetNodeId() == "" }

// OpenHolds lists the open holds that match, in the order of their ids.
func (s *State) OpenHolds(match func(*pb.Hold) bool) (ids []string) {
	for id, hold := range s.data.GetHolds() {
		if hold.GetUnconfirmed() == nil && match(hold.GetHold()) {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return ids
}

// Blockers lists the run and the accounts at which calls may be waiting for a hold to close.
func (s *State) Blockers(holdID string) []string {
	hold := s.data.GetHolds()[holdID]
	if hold == nil {
		return nil
	}
	accounts := principal.Path(hold.GetPrincipal()).Accounts()
	return append([]string{hold.GetRunId(), string(accounts[2]), string(accounts[1]), string(accounts[0])}, hold.GetAbove()...)
}

func timestamp(unixNano int64) *timestamppb.Timestamp { return timestamppb.New(time.Unix(0, unixNano)) }
