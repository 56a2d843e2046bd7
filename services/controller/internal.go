package controller

import (
	"context"
	"errors"
	"fmt"
	"time"

	"connectrpc.com/connect/v2"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/stipend-run/stipend/pkg/config"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/journal"
	"github.com/stipend-run/stipend/pkg/ledger"
	"github.com/stipend-run/stipend/pkg/money"
	"github.com/stipend-run/stipend/pkg/policy"
	"github.com/stipend-run/stipend/pkg/pricing"
	"github.com/stipend-run/stipend/pkg/principal"
	"github.com/stipend-run/stipend/pkg/rpc"
)

// internalService opens and closes the executor's runs. Their calls are in calls.go.
type internalService struct{ *Controller }

// opening describes a new run under the configuration in force.
func opening(cfg *config.Config, kind pb.RunKind, payer principal.Path, budget, jobKey string) (*pb.RunOpened, error) {
	ceiling := cfg.Budgets.DefaultBudget
	if budget != "" {
		var err error
		if ceiling, err = amountOf("budget", budget); err != nil {
			return nil, err
		}
	}
	opened := &pb.RunOpened{
		Kind: kind, Principal: string(payer.Full()), Budget: ceiling.String(), JobKey: jobKey,
		MaxCalls: cfg.Budgets.MaxCallsPerRun, MaxCallsPerNode: cfg.Budgets.MaxCallsPerNode,
		Currency: cfg.Pricing.Currency, Simulated: cfg.Simulated,
	}
	if jobKey != "" {
		opened.JobExpires = timestamppb.New(time.Now().Add(cfg.Budgets.JobKeyWindow))
	}
	return opened, rpc.CheckJobKey(jobKey)
}

// openRun opens a run, or finds the one that its job key has.
func (b *book) openRun(tx *journal.Tx, runID string, opened *pb.RunOpened) (string, error) {
	if _, abandoned := b.withdrawn[runID]; abandoned {
		return "", connect.NewError(connect.CodeUnavailable, ledger.NeverBegan)
	}
	id, events, err := b.state.Open(tx.Now, runID, opened)
	if errors.Is(err, ledger.ErrClosed) {
		return "", coded(err)
	} else if err != nil {
		return "", connect.Errorf(connect.CodeAlreadyExists, "%v: repeat the first request exactly, or use another job key", err)
	}
	tx.Emit(events...)
	return id, nil
}

func (s internalService) OpenRun(ctx context.Context, req *pb.OpenRunRequest) (*pb.OpenRunResponse, error) {
	cfg, payer := s.config.Load(), principal.Path(req.GetPrincipal())
	budget := req.GetBudget()
	if req.GetParent() != nil {
		var err error
		if budget, err = s.subCeiling(ctx, req); err != nil {
			return nil, err
		}
	}
	opened, err := opening(cfg, req.GetKind(), payer, budget, req.GetJobKey())
	if err != nil {
		return nil, err
	}
	opened.Parent, opened.By = req.GetParent(), req.GetBy()
	opened.Limits, opened.JobDigest, opened.Traceparent = req.GetLimits(), req.GetJobDigest(), req.GetTraceparent()
	if req.GetKind() == pb.RunKind_RUN_KIND_PLANNED {
		ceiling, cheapest := money.Of(opened.GetBudget()), cfg.Ladder.First(false)
		answer := typical(cheapest.Models[0], int64(req.GetAnswerBytes()))
		opened.Reserve = min(ceiling, max(cfg.Budgets.ReserveFraction.Of(ceiling), answer.Hold(cheapest.MaxTokens))).String()
		opened.ReserveTokens = answer.Tokens(cheapest.MaxTokens)
	}
	b, err := s.book(ctx, payer.Tenant())
	if err != nil {
		return nil, err
	}
	response := new(pb.OpenRunResponse)
	return response, b.lane.Commit(ctx, func(tx *journal.Tx) (err error) {
		if opened.GetParent() == nil { // a sub-run is no request
			err = b.count(tx.Now, payer.Full())
		}
		if err == nil {
			response.RunId, err = b.openRun(tx, req.GetRun().GetId(), opened)
		}
		return err
	})
}

// typical bounds a plain prompt of some size on a model, for dividing and quoting. It admits nothing.
func typical(model *config.Model, promptBytes int64) policy.Offer {
	offer := policy.Offer{InputTokens: promptBytes + model.Provider.Overhead, Outputs: 1}
	rates, _ := model.Price.At(time.Now(), "")
	rates.Scale(model.Provider.Surcharge(""))
	offer.Worst, _ = rates.Worst(offer.InputTokens, pricing.Exposure{CacheWrite: model.Provider.API != config.Anthropic})
	return offer
}

func (s internalService) CloseRun(ctx context.Context, req *pb.CloseRunRequest) (*pb.CloseRunResponse, error) {
	b, err := s.book(ctx, req.GetRun().GetTenant())
	if err != nil {
		return nil, err
	}
	why := ledger.Done
	if req.GetAbandon() {
		why = ledger.Abandoned
	} else if req.GetCancel() {
		why = ledger.Canceled
	}
	return &pb.CloseRunResponse{}, b.close(ctx, req.GetRun().GetId(), why, req.GetWait())
}

func (s internalService) Sync(ctx context.Context, req *pb.SyncRequest) (*pb.SyncResponse, error) {
	b, err := s.book(ctx, req.GetTenant())
	if err != nil {
		return nil, err
	}
	return &pb.SyncResponse{}, b.sync(ctx)
}

func (s internalService) ListOpenRuns(ctx context.Context, req *pb.ListOpenRunsRequest) (*pb.ListOpenRunsResponse, error) {
	b, err := s.bookAt(ctx, int(req.GetLane()))
	if err != nil {
		return nil, err
	}
	response := &pb.ListOpenRunsResponse{More: b.number+1 < s.lanes()}
	return response, b.lane.Commit(ctx, func(*journal.Tx) error {
		for id, run := range b.state.View().GetRuns() {
			if opened := run.GetOpened(); opened.GetKind() != pb.RunKind_RUN_KIND_EXTERNAL {
				response.Runs = append(response.Runs, &pb.RunRef{Tenant: principal.Path(opened.GetPrincipal()).Tenant(), Id: id})
			}
		}
		return nil
	})
}

// read shows an open run to fn, and returns once what it saw is on disk.
func (c *Controller) read(ctx context.Context, ref *pb.RunRef, fn func(*journal.Tx, *book, *pb.RunAccount)) error {
	b, err := c.book(ctx, ref.GetTenant())
	if err != nil {
		return err
	}
	return b.lane.Commit(ctx, func(tx *journal.Tx) error {
		if b.run(ref.GetId()) == nil {
			return coded(ledger.ErrClosed)
		}
		fn(tx, b, b.run(ref.GetId()))
		return nil
	})
}

func (s internalService) ListResults(ctx context.Context, req *pb.ListResultsRequest) (*pb.ListResultsResponse, error) {
	response := new(pb.ListResultsResponse)
	return response, s.read(ctx, req.GetRun(), func(_ *journal.Tx, _ *book, run *pb.RunAccount) {
		for id, node := range run.GetNodes() {
			for turn, result := range node.GetResults() {
				response.Results = append(response.Results, &pb.ListResultsResponse_Entry{NodeId: id, Turn: turn, Result: result})
			}
		}
	})
}

func (s internalService) Quote(ctx context.Context, req *pb.QuoteRequest) (*pb.QuoteResponse, error) {
	cfg := s.config.Load()
	response := &pb.QuoteResponse{Currency: cfg.Pricing.Currency}
	for _, name := range cfg.Ladder.Order {
		tier := cfg.Ladder.Tiers[name]
		offer := typical(tier.Models[0], int64(req.GetPromptBytes()))
		response.Tiers = append(response.Tiers, &pb.QuoteResponse_Tier{Name: name, Hold: min(offer.Hold(tier.MaxTokens), money.Max).String()})
	}
	return response, s.read(ctx, req.GetRun(), func(tx *journal.Tx, b *book, run *pb.RunAccount) {
		response.Left, response.Reserve = b.state.Left(tx.Now, b.rules(), req.GetRun().GetId()).String(), money.Amount(run.GetReserve()).String()
		response.Budget = money.Amount(run.GetCeiling()).String()
	})
}

// coded gives the ledger's errors their codes.
func coded(err error) error {
	for cause, code := range map[error]connect.Code{
		ledger.ErrClosed: connect.CodeFailedPrecondition, ledger.ErrNoHold: connect.CodeNotFound,
		ledger.ErrOutOfRange: connect.CodeInvalidArgument, errWaitedTooLong: connect.CodeUnavailable,
	} {
		if errors.Is(err, cause) {
			return connect.NewError(code, fmt.Sprint(cause)).WithCause(err)
		}
	}
	return err
}
