package telemetry

import (
	"context"

	"github.com/stipend-run/stipend/pkg/auth"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/principal"
)

type spendService struct{ *Telemetry }

// scope returns the principal that a filter may see, once the store has every charge that was committed before the call.
func (s spendService) scope(ctx context.Context, filter *pb.SpendFilter) (principal.Path, error) {
	caller, err := auth.Require(ctx, pb.Right_RIGHT_READ)
	if err != nil {
		return "", err
	}
	under, err := caller.Within(filter.GetPrincipal())
	if err != nil {
		return "", err
	}
	return under, s.projection.Flush(ctx)
}

func (s spendService) GetSpend(ctx context.Context, req *pb.GetSpendRequest) (*pb.GetSpendResponse, error) {
	under, err := s.scope(ctx, req.GetFilter())
	if err != nil {
		return nil, err
	}
	response, err := s.spend.Report(ctx, under, req)
	if err != nil {
		return nil, err
	}
	response.Currency = s.Config.Load().Pricing.Currency
	return response, nil
}

func (s spendService) ListCharges(ctx context.Context, req *pb.ListChargesRequest) (*pb.ListChargesResponse, error) {
	under, err := s.scope(ctx, req.GetFilter())
	if err != nil {
		return nil, err
	}
	response, err := s.spend.List(ctx, under, req)
	if err != nil {
		return nil, err
	}
	response.Currency = s.Config.Load().Pricing.Currency
	return response, nil
}
