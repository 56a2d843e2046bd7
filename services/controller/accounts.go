package controller

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"connectrpc.com/connect/v2"
	"google.golang.org/protobuf/proto"

	"github.com/stipend-run/stipend/pkg/auth"
	"github.com/stipend-run/stipend/pkg/config"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/journal"
	"github.com/stipend-run/stipend/pkg/ledger"
	"github.com/stipend-run/stipend/pkg/money"
	"github.com/stipend-run/stipend/pkg/principal"
	"github.com/stipend-run/stipend/pkg/rpc"
)

// accountService reads balances and sets caps. Unconfirmed charges are in corrections.go.
type accountService struct{ *Controller }

// onAccount has change act on the account that a caller names, and returns the account as it then is.
func (s accountService) onAccount(ctx context.Context, right pb.Right, requested string,
	change func(*journal.Tx, *book, auth.Identity, principal.Path) error,
) (account *pb.Account, err error) {
	caller, err := auth.Require(ctx, right)
	if err != nil {
		return nil, err
	}
	path, err := caller.Narrow(requested)
	if err != nil {
		return nil, err
	}
	b, err := s.book(ctx, path.Tenant())
	if err != nil {
		return nil, err
	}
	err = b.answer(ctx, func(tx *journal.Tx) error {
		err := change(tx, b, caller, path)
		account = b.describe(tx, path)
		return err
	})
	return account, err
}

func (b *book) describe(tx *journal.Tx, path principal.Path) *pb.Account {
	stored := b.state.View().GetAccounts()[string(path)]
	account := &pb.Account{
		Principal: string(path), Caps: b.state.Caps(b.rules(), path).Proto(), Overridden: stored.GetCaps() != nil, Currency: b.config.Load().Pricing.Currency,
	}
	for _, w := range b.state.Windows(tx.Now, b.rules(), path) {
		window := &pb.Account_Window{
			Period: w.Period, Resets: w.Resets(), Spent: money.Amount(w.Balance.GetSpent()).String(),
			Unconfirmed: money.Amount(w.Balance.GetUnconfirmed()).String(), Held: money.Amount(w.Balance.GetHeld()).String(),
		}
		if w.Cap != money.Unlimited {
			window.Cap, window.Remaining = w.Cap.String(), ledger.Remaining(int64(w.Cap), w.Balance).String()
		}
		account.Windows = append(account.Windows, window)
	}
	for _, model := range slices.Sorted(maps.Keys(stored.GetSuspended())) {
		account.Suspended = append(account.Suspended, &pb.Account_Suspension{Model: model, ChargeId: stored.GetSuspended()[model]})
	}
	return account
}

func (s accountService) GetAccount(ctx context.Context, req *pb.GetAccountRequest) (*pb.GetAccountResponse, error) {
	account, err := s.onAccount(ctx, pb.Right_RIGHT_READ, req.GetPrincipal(), func(*journal.Tx, *book, auth.Identity, principal.Path) error { return nil })
	return &pb.GetAccountResponse{Account: account}, err
}

func (s accountService) ListAccounts(ctx context.Context, req *pb.ListAccountsRequest) (*pb.ListAccountsResponse, error) {
	l, err := s.listing(ctx, req.GetPrincipal(), req.GetPageSize(), req.GetPageToken())
	if err != nil {
		return nil, err
	}
	b, paths, next, err := l.page(ctx, func(b *book, add func(payer, place string)) {
		for path := range b.state.View().GetAccounts() {
			add(path, path)
		}
	})
	response := &pb.ListAccountsResponse{NextPageToken: next}
	if err != nil || len(paths) == 0 {
		return response, err
	}
	return response, b.answer(ctx, func(tx *journal.Tx) error {
		for _, path := range paths {
			response.Accounts = append(response.Accounts, b.describe(tx, principal.Path(path)))
		}
		return nil
	})
}

func (s accountService) SetCaps(ctx context.Context, req *pb.SetCapsRequest) (*pb.SetCapsResponse, error) {
	if changes := !proto.Equal(req, &pb.SetCapsRequest{Principal: req.GetPrincipal(), Restore: req.GetRestore()}); req.GetPrincipal() == "" || changes == req.GetRestore() {
		return nil, rpc.Invalid("give a principal, and either restore or the caps to change")
	}
	account, err := s.onAccount(ctx, pb.Right_RIGHT_ADMIN, req.GetPrincipal(), func(tx *journal.Tx, b *book, caller auth.Identity, path principal.Path) (err error) {
		if caller.Scope == path {
			return connect.Errorf(connect.CodePermissionDenied, "this key acts for %s, so only a key above it can set that account's caps", path)
		}
		set := &pb.CapsSet{Account: string(path), By: caller.KeyID}
		if !req.GetRestore() {
			if set.Caps, err = changedCaps(path, b.state.Caps(b.rules(), path).Proto(), req); err != nil {
				return rpc.Invalid("%v", err)
			}
		}
		tx.Emit(&pb.Event{Tenant: path.Tenant(), Kind: &pb.Event_CapsSet{CapsSet: set}})
		b.wake(tx, string(path))
		return nil
	})
	return &pb.SetCapsResponse{Account: account}, err
}

func changedCaps(path principal.Path, caps *pb.Caps, req *pb.SetCapsRequest) (*pb.Caps, error) {
	for limit, given := range map[*string]*string{&caps.Day: req.Day, &caps.Week: req.Week, &caps.Month: req.Month, &caps.Lifetime: req.Lifetime} {
		switch {
		case given == nil:
		case strings.EqualFold(*given, "none"):
			*limit = ""
		default:
			*limit = cmp.Or(*given, " ") // an empty amount is a mistake, not a removal
		}
	}
	if req.TimeZone != nil {
		caps.TimeZone = req.GetTimeZone()
	}
	if req.RequestsPerMinute != nil {
		caps.RequestsPerMinute = req.GetRequestsPerMinute()
	}
	parsed, err := ledger.ParseCaps(caps)
	return parsed.Proto(), cmp.Or(err, config.CheckCaps(path, parsed))
}

// operates fails unless the caller's key covers a whole tenant, whose caps and models a decision affects.
func operates(caller auth.Identity, tenant string) error {
	if !caller.Scope.Covers(principal.Path(tenant)) {
		return connect.Errorf(connect.CodePermissionDenied, "this needs an admin key for all of %s", tenant)
	}
	return nil
}

func (s accountService) ResumeModel(ctx context.Context, req *pb.ResumeModelRequest) (*pb.ResumeModelResponse, error) {
	account, err := s.onAccount(ctx, pb.Right_RIGHT_ADMIN, req.GetTenant(), func(tx *journal.Tx, b *book, caller auth.Identity, path principal.Path) error {
		if err := cmp.Or(operates(caller, path.Tenant()), checkLabel("reason", req.GetReason())); err != nil {
			return err
		}
		if suspended := b.state.View().GetAccounts()[string(path)].GetSuspended(); suspended[req.GetModel()] == "" {
			return connect.Errorf(connect.CodeNotFound, "%.300q is not suspended for %s, whose suspended models are %v", req.GetModel(), path, slices.Sorted(maps.Keys(suspended)))
		}
		tx.Emit(&pb.Event{Tenant: path.Tenant(), Kind: &pb.Event_ModelResumed{ModelResumed: &pb.ModelResumed{Model: req.GetModel(), By: caller.KeyID, Reason: req.GetReason()}}})
		return nil
	})
	return &pb.ResumeModelResponse{Account: account}, err
}
