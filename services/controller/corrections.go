package controller

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"connectrpc.com/connect/v2"

	"github.com/stipend-run/stipend/pkg/auth"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/journal"
	"github.com/stipend-run/stipend/pkg/principal"
	"github.com/stipend-run/stipend/pkg/rpc"
)

func (s accountService) ListUnconfirmed(ctx context.Context, req *pb.ListUnconfirmedRequest) (*pb.ListUnconfirmedResponse, error) {
	l, err := s.listing(ctx, req.GetPrincipal(), req.GetPageSize(), req.GetPageToken())
	if err != nil {
		return nil, err
	}
	charges := map[string]*pb.Charge{}
	_, places, next, err := l.page(ctx, func(b *book, add func(payer, place string)) {
		for id, hold := range b.state.View().GetHolds() {
			if hold.GetUnconfirmed() != nil {
				place := fmt.Sprintf("%016x-%s", hold.GetTime(), id)
				charges[place] = hold.GetUnconfirmed()
				add(hold.GetPrincipal(), place)
			}
		}
	})
	response := &pb.ListUnconfirmedResponse{Currency: s.config.Load().Pricing.Currency, NextPageToken: next}
	for _, place := range places {
		response.Charges = append(response.Charges, charges[place])
	}
	return response, err
}

func (s accountService) CorrectCharge(ctx context.Context, req *pb.CorrectChargeRequest) (*pb.CorrectChargeResponse, error) {
	caller, err := auth.Require(ctx, pb.Right_RIGHT_ADMIN)
	if err != nil {
		return nil, err
	}
	cost, err := amountOf("cost", req.GetCost())
	if err = cmp.Or(err, checkLabel("reason", req.GetReason())); err != nil {
		return nil, err
	} else if strings.TrimSpace(req.GetReason()) == "" {
		return nil, rpc.Invalid("give a reason, such as the invoice line that shows the cost")
	}
	response := new(pb.CorrectChargeResponse)
	err = s.search(ctx, caller.Scope, 0, func(tx *journal.Tx, b *book) (found bool, err error) {
		unconfirmed := b.state.View().GetHolds()[req.GetChargeId()].GetUnconfirmed()
		payer := principal.Path(unconfirmed.GetPrincipal())
		if unconfirmed == nil || !caller.Scope.Covers(payer) {
			return false, nil
		}
		if err := operates(caller, payer.Tenant()); err != nil {
			return true, err
		}
		response.Charge = &pb.Charge{Note: req.GetReason(), CorrectedBy: caller.KeyID, AnsweredBy: unconfirmed.GetAnsweredBy(), Usage: unconfirmed.GetUsage()}
		events, err := b.state.Settle(tx.Now, b.rules(), req.GetChargeId(), cost, &pb.Charged{Charge: response.GetCharge()})
		if err == nil {
			b.closeHold(tx, req.GetChargeId(), events, false)
		}
		return true, coded(err)
	})
	if err == nil && response.GetCharge() == nil {
		err = connect.Errorf(connect.CodeNotFound, "no unconfirmed charge has the id %.60q: see `stipend unconfirmed list`", req.GetChargeId())
	}
	return response, err
}
