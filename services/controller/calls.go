package controller

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/stipend-run/stipend/pkg/config"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/ledger"
	"github.com/stipend-run/stipend/pkg/money"
	"github.com/stipend-run/stipend/pkg/policy"
	"github.com/stipend-run/stipend/pkg/principal"
	"github.com/stipend-run/stipend/services/controller/internal/provider"
)

// Call makes a run's own call. Each retry is an attempt with its own decision and its own hold.
func (s internalService) Call(ctx context.Context, req *pb.CallRequest) (*pb.CallResponse, error) {
	lane, err := s.laneOf(ctx, req.GetRun().GetTenant())
	if err != nil {
		return nil, err
	}
	call := &call{config: s.config.Load(), lane: lane, attempt: ledger.Attempt{
		RunID: req.GetRun().GetId(), NodeID: req.GetNodeId(), Turn: req.GetTurn(),
		Pause: req.GetPause(), Loop: req.GetLoop(),
		Call: policy.Call{Kind: req.GetKind(), Final: req.GetFinal(), Hops: int64(req.GetHops()), Depth: req.GetDepth(), FanOut: req.GetFanOut()},
	}}
	if err := call.routeOwn(req); err != nil {
		call.routes, call.attempt.Unbounded = nil, err.Error()
	}
	if req.GetCache() != "" {
		if err := s.lookUp(ctx, call, req.GetCache(), principal.Path(req.GetPrincipal())); err != nil {
			return nil, coded(err)
		}
	}
	call.share(req)
	if req.GetStream() {
		draft := s.previews.Open(req.GetRun().GetId())
		defer draft.Close()
		call.held, call.listener.Text = draft.Begin, draft.Add
	}

	// In a cluster the lane could lose the settlement and go on under another owner. Alone, it lasts as long as its caller.
	call.early = req.GetEarly() && s.peers == nil
	done, failure, err := s.persist(ctx, call)
	response := &pb.CallResponse{Halted: done.Halted, Unsaved: call.early}
	switch {
	case err != nil:
		return nil, coded(err)
	case done.Refusal != nil:
		response.Outcome = &pb.CallResponse_Refusal{Refusal: done.Refusal}
	case failure != "":
		response.Outcome = &pb.CallResponse_Failure{Failure: failure}
	default:
		response.Outcome = &pb.CallResponse_Result{Result: cmp.Or(done.Result, done.result)}
	}
	return response, nil
}

// persist carries a call until it is answered or refused, or else says why its last attempt failed.
func (c *Controller) persist(ctx context.Context, call *call) (done carried, failure string, err error) {
	retries := call.config.Runtime.Retries
	for failures := 0; ; {
		if done, err = c.carry(ctx, call); err != nil || done.Refusal != nil || done.Result != nil || done.result != nil {
			return done, "", err
		} else if done.again {
			continue
		}

		failures++
		failure, asked := done.exchange.Failure, done.exchange.RetryAfter()
		if asked > retries.MaxBackoff {
			failure += fmt.Sprintf(" (it asks for a pause of %v, above max_backoff)", asked.Round(time.Second))
		}
		if failures >= retries.Attempts || !done.exchange.Retryable() || asked > retries.MaxBackoff {
			return done, failure, nil
		}
		pause := min(retries.Backoff<<min(failures-1, 16), retries.MaxBackoff)
		select {
		case <-time.After(max(asked, pause/2+rand.N(pause/2+1))):
		case <-ctx.Done():
			return done, "", ctx.Err()
		}
	}
}

// routeOwn composes the prompt for the model that a node names, or for each model at or below its tier.
func (c *call) routeOwn(req *pb.CallRequest) error {
	ladder, limit := &c.config.Ladder, int64(req.GetMaxTokens())
	compose := func(model *config.Model, params map[string]any) (*provider.Request, error) {
		if len(req.GetPrompt().GetTools()) > 0 { // an agent's next turn repeats this prompt
			params = provider.WithCacheMarker(model, params)
		}
		return provider.Compose(model.Provider.API, provider.For(model.Name, req.GetPrompt()), params, req.GetStream() && model.Provider.Stream)
	}
	if req.GetModel() != "" {
		model, err := c.config.Model(req.GetModel(), "")
		if err != nil {
			return err
		}
		request, err := compose(model, nil)
		tier := ladder.Tiers[ladder.DefaultTier]
		maxTokens := cmp.Or(limit, tier.MaxTokens)
		maxTokens = min(maxTokens, cmp.Or(model.Price.MaxOutput, maxTokens))
		c.routes = []route{{model: model, request: request, maxTokens: maxTokens, minTokens: min(tier.MinTokens, maxTokens)}}
		return err
	}

	from := req.GetTier()
	if ladder.Tiers[from] == nil { // the ladder has changed since the run began
		from = ladder.DefaultTier
	}
	tiers := ladder.Within(req.GetLadder(), from, req.GetKind() == policy.Explore)
	if len(tiers) == 0 {
		return fmt.Errorf("none of the run's tiers, %v, is configured for this kind of hop", req.GetLadder())
	}
	// A conversation with tool calls is written for one model.
	shared := len(req.GetPrompt().GetTools()) == 0
	return c.addTiers(tiers, limit, func(tier *config.Tier, model *config.Model) (*provider.Request, error) {
		// A tier's params are written for its first model's API.
		params := tier.Params
		if model.Provider.API != tier.Models[0].Provider.API {
			params = nil
		}
		if n := len(c.routes); shared && n > 0 && c.routes[n-1].model.Provider == model.Provider && len(params)+len(c.routes[n-1].tier.Params) == 0 {
			return c.routes[n-1].request, nil
		}
		return compose(model, params)
	})
}

// share weighs the run's live nodes by what a small call holds on the tier or model that each asks for.
func (c *call) share(req *pb.CallRequest) {
	if req.GetFrontier() == nil {
		return
	}
	ladder, a := &c.config.Ladder, &c.attempt
	a.Share, a.Round = cmp.Or(req.GetModel(), req.GetTier()), req.GetFrontier().GetRound()
	for _, group := range req.GetFrontier().GetGroups() {
		var weight money.Amount
		if tier := ladder.Tiers[group.GetTier()]; tier != nil {
			offer := typical(tier.Models[0], 0)
			weight = offer.Hold(tier.MaxTokens)
		} else if model, err := c.config.Model(group.GetTier(), ""); err == nil {
			offer := typical(model, 0)
			weight = offer.Hold(ladder.Tiers[ladder.DefaultTier].MaxTokens)
		}
		a.Groups = append(a.Groups, policy.Group{Tier: group.GetTier(), Nodes: int64(group.GetNodes()), Weight: weight})
	}
}
