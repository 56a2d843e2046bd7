package ledger

import (
	"fmt"
	"slices"
	"time"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/money"
	"github.com/stipend-run/stipend/pkg/principal"
)

const (
	// ReceiptWindow is how long an outside hold's outcome answers a repeated request.
	ReceiptWindow = 15 * time.Minute
	// storedWindow is how long the size of a provider's stored reply is remembered.
	storedWindow = 24 * time.Hour
)

// Apply folds in one event, live or in replay. After an error, stop spending on this lane.
func (s *State) Apply(e *pb.Event) error {
	now := e.GetTime().AsTime().UnixNano()
	s.forget(now)
	switch kind := e.GetKind().(type) {
	case *pb.Event_RunOpened:
		return s.applyOpened(now, e, kind.RunOpened)
	case *pb.Event_Charged:
		return s.applyCharged(now, e, kind.Charged)
	case *pb.Event_Released:
		return s.applyReleased(now, kind.Released)
	case *pb.Event_WindowsOpened:
		account := s.account(kind.WindowsOpened.GetAccount())
		for _, w := range kind.WindowsOpened.GetWindows() {
			account.Windows[w.GetPeriod()-1] = &pb.AccountState_Window{
				Start: w.GetStart().AsTime().UnixNano(), End: w.GetEnd().AsTime().UnixNano(), Balance: &pb.Balance{},
			}
		}
	case *pb.Event_CapsSet:
		if _, err := ParseCaps(kind.CapsSet.GetCaps()); err != nil {
			return fmt.Errorf("%w: %w", ErrCorrupt, err)
		}
		s.account(kind.CapsSet.GetAccount()).Caps = kind.CapsSet.GetCaps()
	case *pb.Event_ModelResumed:
		delete(s.account(e.GetTenant()).GetSuspended(), kind.ModelResumed.GetModel())
	case *pb.Event_ThresholdCrossed:
	default:
		return s.applyToRun(now, e)
	}
	return nil
}

func (s *State) applyToRun(now int64, e *pb.Event) error {
	run := s.data.GetRuns()[e.GetRunId()]
	if run == nil {
		return fmt.Errorf("%w: %T for run %q, which is not open", ErrCorrupt, e.GetKind(), e.GetRunId())
	}
	run.Active = now
	switch kind := e.GetKind().(type) {
	case *pb.Event_Held:
		return s.applyHeld(now, e.GetRunId(), run, kind.Held)
	case *pb.Event_Allocated:
		run.Round, run.Allowances = kind.Allocated.GetRound(), map[string]int64{}
		for _, share := range kind.Allocated.GetShares() {
			run.Allowances[share.GetTier()] = int64(money.Of(share.GetAllowance()))
		}
	case *pb.Event_Declined:
		if Stopped(kind.Declined) {
			run.Exhausted, run.Refusals = kind.Declined.GetReason(), run.GetRefusals()+1
		} else if kind.Declined.GetCause() == pb.Cause_CAUSE_UNBOUNDED {
			run.Failure = kind.Declined.GetReason()
		}
	case *pb.Event_RunKeyChanged:
		digest := kind.RunKeyChanged.GetDigest()
		if run.Keys = slices.DeleteFunc(run.Keys, func(d string) bool { return d == digest }); !kind.RunKeyChanged.GetWithdrawn() {
			run.Keys = append(run.Keys, digest)
		}
	case *pb.Event_ToppedUp:
		applyToppedUp(run, kind.ToppedUp)
	case *pb.Event_RunSealed:
		run.Sealed, run.Canceled = true, kind.RunSealed.GetCanceled()
	case *pb.Event_RunClosed:
		return s.applyClosed(e, run, kind.RunClosed)
	default:
		return fmt.Errorf("unknown ledger event %T: upgrade this service", kind)
	}
	return nil
}

func (s *State) applyOpened(now int64, e *pb.Event, opened *pb.RunOpened) error {
	if s.data.GetRuns()[e.GetRunId()] != nil {
		return fmt.Errorf("%w: run %s opens twice", ErrCorrupt, e.GetRunId())
	}
	s.data.Currency = opened.GetCurrency()
	s.data.Runs[e.GetRunId()] = &pb.RunAccount{
		Opened: opened, Started: now, Active: now, Balance: &pb.Balance{},
		Ceiling: int64(money.Of(opened.GetBudget())), Reserve: int64(money.Of(opened.GetReserve())),
	}
	if opened.GetJobKey() != "" {
		s.addJob(e.GetRunId(), opened)
	}
	return s.adopt(e.GetRunId(), s.data.GetRuns()[e.GetRunId()])
}

func (s *State) applyClosed(e *pb.Event, run *pb.RunAccount, end *pb.RunClosed) error {
	if run.GetOpenHolds() > 0 || len(run.GetBelow()) > 0 {
		return fmt.Errorf("%w: run %s closes with open holds or sub-runs", ErrCorrupt, e.GetRunId())
	}
	delete(s.data.GetRuns()[run.GetOpened().GetParent().GetRunId()].GetBelow(), e.GetRunId())
	delete(s.data.Runs, e.GetRunId())
	switch job := s.job(run.GetOpened()); {
	case job == nil || job.runID() != e.GetRunId():
	case end.GetAbandoned():
		job.free()
	case !run.GetCanceled() && !run.GetHalted():
		job.setLeft(max(0, run.GetCeiling()-int64(used(run.GetBalance()))))
	}
	return nil
}

func (s *State) applyHeld(now int64, runID string, run *pb.RunAccount, h *pb.Hold) error {
	amount, balance := int64(money.Of(h.GetAmount())), run.GetBalance()
	need := balance.GetSpent() + balance.GetUnconfirmed() + balance.GetHeld() + amount
	if run.GetOpened().GetBudget() == "" {
		run.Ceiling = need
	}
	if need > run.GetCeiling() || run.GetSealed() || s.data.GetHolds()[h.GetId()] != nil {
		return fmt.Errorf("%w: hold %s overdraws its run, or is repeated", ErrCorrupt, h.GetId())
	}
	hold := &pb.HoldState{Hold: h, RunId: runID, Principal: run.GetOpened().GetPrincipal(), Amount: amount, Time: now, Above: run.GetAbove()}
	s.data.Holds[h.GetId()] = hold
	if h.GetRequestId() != "" {
		s.data.Requests[Scoped(hold.GetPrincipal(), h.GetRequestId())] = h.GetId()
	}
	s.post(hold, 0, 0, amount)
	for run := range s.lineage(runID, hold.GetAbove()) {
		if amount > 0 && Remaining(run.GetCeiling(), run.GetBalance()) < 0 {
			return fmt.Errorf("%w: hold %s overdraws a run above its own", ErrCorrupt, h.GetId())
		}
		run.Calls++
		run.OpenHolds++
		run.Hops += h.GetHops()
		run.HeldTokens += h.GetTokens()
	}
	if h.GetNodeId() != "" {
		node := run.GetNodes()[h.GetNodeId()]
		if node == nil {
			node = &pb.RunAccount_Node{}
			put(&run.Nodes, h.GetNodeId(), node)
		}
		if node.Counted = true; h.GetCallId() != "" {
			put(&run.ToolHolds, toolKey(h.GetCallId(), h.GetTurn()), h.GetId())
		} else {
			node.Calls++
			put(&node.Open, h.GetTurn(), h.GetId())
		}
	}
	return nil
}

func (s *State) applyCharged(now int64, e *pb.Event, charged *pb.Charged) error {
	charge := charged.GetCharge()
	hold, run, err := s.lift(now, charge.GetId())
	if err != nil {
		return err
	}
	cost, tokens := int64(money.Of(charge.GetCost())), int64(charge.GetInputTokens())+int64(charge.GetOutputTokens())
	settled := charge.GetStatus() == pb.ChargeStatus_CHARGE_STATUS_SETTLED
	if settled {
		s.post(hold, cost, 0, 0)
		s.resolve(now, hold, &pb.Receipt{Cost: cost})
		s.remember(now, e.GetTenant(), charged)
	} else {
		hold.Unconfirmed, tokens = charge, hold.GetHold().GetTokens()
		s.post(hold, 0, cost, 0)
	}
	if charge.GetOverrun() && charge.GetModel() != "" {
		put(&s.account(e.GetTenant()).Suspended, charge.GetModel(), charge.GetId())
	}
	for run := range s.lineage(hold.GetRunId(), hold.GetAbove()) {
		if run.Tokens += tokens; charge.GetOverrun() {
			run.Halted, run.Exhausted, run.Refusals = true, OverrunReason(charge), run.GetRefusals()+1
		}
	}
	if run == nil {
		return nil
	}
	if run.Served = run.GetServed() || settled; !settled {
		run.Failure = charge.GetNote()
	}
	if node := run.GetNodes()[charge.GetNodeId()]; node != nil {
		if node.GetRound() != run.GetRound() {
			node.Round, node.Used = run.GetRound(), 0
		}
		node.Used += cost
		if charged.GetResult() != nil {
			put(&node.Results, charge.GetTurn(), charged.GetResult())
		}
	}
	return nil
}

// OverrunReason says why an overrun halts its run.
func OverrunReason(c *pb.Charge) string {
	return fmt.Sprintf("the run is halted: call %s was billed %s, above its hold of %s", c.GetId(), c.GetCost(), c.GetHeld())
}

func (s *State) applyReleased(now int64, released *pb.Released) error {
	hold, run, err := s.lift(now, released.GetHoldId())
	if err != nil {
		return err
	}
	s.resolve(now, hold, &pb.Receipt{Released: true})
	if run != nil && hold.GetHold().GetCarrier() != "" {
		run.Failure = released.GetReason()
	}
	return nil
}

// lift takes an open or unconfirmed hold off every balance. Its run is nil if that has closed.
func (s *State) lift(now int64, holdID string) (*pb.HoldState, *pb.RunAccount, error) {
	hold := s.data.GetHolds()[holdID]
	if hold == nil {
		return nil, nil, fmt.Errorf("%w: hold %s closes twice", ErrCorrupt, holdID)
	}
	run, h := s.data.GetRuns()[hold.GetRunId()], hold.GetHold()
	if hold.GetUnconfirmed() != nil {
		s.post(hold, 0, -hold.GetAmount(), 0)
		for run := range s.lineage(hold.GetRunId(), hold.GetAbove()) {
			run.Tokens -= h.GetTokens()
		}
		return hold, run, nil
	}
	s.post(hold, 0, 0, -hold.GetAmount())
	for run := range s.lineage(hold.GetRunId(), hold.GetAbove()) {
		run.Active = now
		run.OpenHolds--
		run.HeldTokens -= h.GetTokens()
	}
	if h.GetCallId() == "" {
		delete(run.GetNodes()[h.GetNodeId()].GetOpen(), h.GetTurn())
	}
	return hold, run, nil
}

// post changes the balances of a hold's run, and of the windows that it was taken in, while they last.
func (s *State) post(hold *pb.HoldState, spent, unconfirmed, held int64) {
	add := func(b *pb.Balance) {
		b.Spent += spent
		b.Unconfirmed += unconfirmed
		b.Held += held
	}
	for run := range s.lineage(hold.GetRunId(), hold.GetAbove()) {
		add(run.GetBalance())
	}
	for _, account := range principal.Path(hold.GetPrincipal()).Accounts() {
		for _, w := range s.account(string(account)).GetWindows() {
			if hold.GetTime() >= w.GetStart() {
				add(w.GetBalance())
			}
		}
	}
}

// resolve drops a hold for good, and keeps a receipt for an outside spender.
func (s *State) resolve(now int64, hold *pb.HoldState, receipt *pb.Receipt) {
	id := hold.GetHold().GetId()
	delete(s.data.Holds, id)
	if Outside(hold.GetHold()) {
		receipt.Principal, receipt.Held, receipt.RequestId = hold.GetPrincipal(), hold.GetAmount(), hold.GetHold().GetRequestId()
		s.data.Receipts[id] = receipt
		s.data.ReceiptOrder = append(s.data.ReceiptOrder, &pb.Expiry{Key: id, Time: now + int64(ReceiptWindow)})
	} else if request := hold.GetHold().GetRequestId(); request != "" {
		delete(s.data.Requests, Scoped(hold.GetPrincipal(), request))
	}
}

// remember bounds later references to a stored reply by its whole usage, and to one of its items by its output.
func (s *State) remember(now int64, tenant string, charged *pb.Charged) {
	for i, id := range charged.GetStoredIds() {
		key, tokens := Scoped(tenant, id), charged.GetCharge().GetOutputTokens()
		if i == 0 {
			tokens += charged.GetCharge().GetInputTokens()
		}
		s.data.Stored[key] = tokens
		s.data.StoredOrder = append(s.data.StoredOrder, &pb.Expiry{Key: key, Time: now + int64(storedWindow)})
	}
}

func (s *State) forget(now int64) {
	s.expireJobs(now)
	expire(&s.data.ReceiptOrder, now, func(key string) {
		receipt := s.data.GetReceipts()[key]
		delete(s.data.Requests, Scoped(receipt.GetPrincipal(), receipt.GetRequestId()))
		delete(s.data.Receipts, key)
	})
	expire(&s.data.StoredOrder, now, func(key string) { delete(s.data.Stored, key) })
}

func expire(order *[]*pb.Expiry, now int64, drop func(key string)) {
	for len(*order) > 0 && (*order)[0].GetTime() <= now {
		drop((*order)[0].GetKey())
		(*order)[0], *order = nil, (*order)[1:]
	}
}

func put[K comparable, V any](m *map[K]V, key K, value V) {
	if *m == nil {
		*m = map[K]V{}
	}
	(*m)[key] = value
}
