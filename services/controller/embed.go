package controller

import (
	"cmp"
	"context"

	"github.com/stipend-run/stipend/pkg/auth"
	"github.com/stipend-run/stipend/pkg/config"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/ledger"
	"github.com/stipend-run/stipend/pkg/policy"
	"github.com/stipend-run/stipend/services/controller/internal/provider"
)

// asideTurn is the turn of a call that serves a node and is not one of its own, such as an embedding. The journal keeps no result of it.
const asideTurn = -1

// embedService buys vectors for Stipend's own services.
type embedService struct{ *Controller }

func (s embedService) Embed(ctx context.Context, req *pb.EmbedRequest) (*pb.EmbedResponse, error) {
	call, err := s.paidBy(ctx, req.GetPayer())
	if err != nil {
		return nil, err
	}
	call.routeEmbedding(config.Embedder{Model: req.GetModel(), Dimensions: int(req.GetDimensions())}, req.GetTexts()...)
	var done carried
	var failure string
	if call.opening.GetOpened().GetSingle() { // its run closes with its hold, so it has one attempt
		done, err = s.carry(ctx, call)
	} else {
		done, failure, err = s.persist(ctx, call)
	}
	if err != nil {
		return nil, coded(err)
	}
	response := &pb.EmbedResponse{Refusal: done.Refusal, Cost: call.spent.String()}
	if done.Refusal != nil {
		return response, nil
	} else if response.Failure = cmp.Or(failure, done.exchange.Failure); response.GetFailure() != "" {
		return response, nil
	}
	vectors, err := done.exchange.Vectors(len(req.GetTexts()))
	if err != nil {
		response.Failure = err.Error()
	}
	for _, v := range vectors {
		response.Vectors = append(response.Vectors, v.Bytes())
	}
	return response, nil
}

// paidBy starts a call that a node pays for, or else a run that is opened for it.
func (c *Controller) paidBy(ctx context.Context, payer *pb.Payer) (*call, error) {
	attempt := ledger.Attempt{Call: policy.Call{Kind: payer.GetKind(), External: true}}
	if payer.GetRun() != nil {
		attempt.RunID, attempt.NodeID, attempt.Turn = payer.GetRun().GetId(), payer.GetNodeId(), asideTurn
		lane, err := c.laneOf(ctx, payer.GetRun().GetTenant())
		return &call{config: c.config.Load(), lane: lane, attempt: attempt}, err
	}
	t, err := c.tab(ctx, auth.Admin, payer.GetPrincipal(), payer.GetBudget(), payer.GetJobKey()) // the calling service has checked the key
	if err != nil {
		return nil, err
	}
	t.forOneCall(payer.GetBudget())
	attempt.RunID = t.caller.RunID
	return &call{config: t.config, lane: t.lane, opening: t.opening, attempt: attempt}, nil
}

// routeEmbedding asks a model for the vectors of texts. If it cannot, the attempt says why, and is refused.
func (c *call) routeEmbedding(embedder config.Embedder, texts ...string) {
	request, err := provider.Embedding(texts, int64(embedder.Dimensions))
	if err == nil {
		request.Model = embedder.Model
		err = c.routeOutside(request)
	}
	if err != nil {
		c.routes, c.attempt.Unbounded = nil, err.Error()
	}
}
