package controller

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"connectrpc.com/connect/v2"

	"github.com/stipend-run/stipend/pkg/auth"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/journal"
	"github.com/stipend-run/stipend/pkg/principal"
	"github.com/stipend-run/stipend/pkg/rpc"
)

func (s accountService) ListUnconfirmed(ctx context.Context, req *pb.ListUnconfirmedRequest) (*pb.ListUnconfirmedResponse, error) {
	scope, limit, err := listing(ctx, req.GetPrincipal(), req.GetPageSize())
	if err != nil {
		return nil, err
	}
	var charges []*pb.Charge
	err = s.search(ctx, scope, func(_ *journal.Tx, b *book) error {
		for _, hold := range b.state.View().GetHolds() {
			if hold.GetUnconfirmed() != nil && scope.Covers(principal.Path(hold.GetPrincipal())) {
				charges = append(charges, hold.GetUnconfirmed())
			}
		}
		return nil
	})
	places := make(map[*pb.Charge]string, len(charges))
	for _, charge := range charges {
		places[charge] = fmt.Sprintf("%016x-%s", charge.GetTime().AsTime().UnixNano(), charge.GetId())
	}
	charges = slices.DeleteFunc(charges, func(c *pb.Charge) bool { return places[c] <= req.GetPageToken() })
	response := &pb.ListUnconfirmedResponse{Currency: s.config.Load().Pricing.Currency}
	response.Charges, response.NextPageToken = page(charges, limit, func(c *pb.Charge) string { return places[c] })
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
	err = s.search(ctx, caller.Scope, func(tx *journal.Tx, b *book) error {
		unconfirmed := b.state.View().GetHolds()[req.GetChargeId()].GetUnconfirmed()
		payer := principal.Path(unconfirmed.GetPrincipal())
		if unconfirmed == nil || !caller.Scope.Covers(payer) {
			return nil
		}
		if err := operates(caller, payer.Tenant()); err != nil {
			return err
		}
		response.Charge = &pb.Charge{Note: req.GetReason(), CorrectedBy: caller.KeyID, AnsweredBy: unconfirmed.GetAnsweredBy(), Usage: unconfirmed.GetUsage()}
		events, err := b.state.Settle(tx.Now, b.rules(), req.GetChargeId(), cost, &pb.Charged{Charge: response.GetCharge()})
		if err == nil {
			b.closeHold(tx, req.GetChargeId(), events, false)
		}
		return coded(err)
	})
	if err == nil && response.GetCharge() == nil {
		err = connect.Errorf(connect.CodeNotFound, "no unconfirmed charge has the id %.60q: see `stipend unconfirmed list`", req.GetChargeId())
	}
	return response, err
}
