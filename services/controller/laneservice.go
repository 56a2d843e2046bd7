package controller

import (
	"context"
	"errors"
	"strings"

	"connectrpc.com/connect/v2"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/journal"
	"github.com/stipend-run/stipend/pkg/ledger"
	"github.com/stipend-run/stipend/pkg/money"
	"github.com/stipend-run/stipend/pkg/policy"
	"github.com/stipend-run/stipend/pkg/pricing"
)

// laneService answers other processes for the lanes that are owned here.
type laneService struct{ *Controller }

func (s laneService) Admit(ctx context.Context, req *pb.AdmitRequest) (*pb.AdmitResponse, error) {
	b, err := s.bookAt(ctx, int(req.GetLane()))
	if err != nil {
		return nil, err
	}
	a := attemptFromWire(req)
	outcome, err := b.admitFor(ctx, a, req.GetOpening())
	response := &pb.AdmitResponse{
		RunId: a.RunID, Hold: outcome.Hold, Refusal: outcome.Refusal, AccountLeft: int64(outcome.AccountLeft), Result: outcome.Result, Halted: outcome.Halted, Recount: outcome.Recount,
	}
	switch response.RetryAfter, response.Message = rateRefusal(err); {
	case response.GetRetryAfter() != nil:
		response.Obstacle = pb.Obstacle_OBSTACLE_RATE
	case errors.Is(err, ledger.ErrClosed):
		response.Obstacle = pb.Obstacle_OBSTACLE_RUN_CLOSED
	case errors.Is(err, errWaitedTooLong):
		response.Obstacle = pb.Obstacle_OBSTACLE_WAITED_TOO_LONG
	case err != nil:
		return nil, err
	case outcome.Repeats != "":
		return response, b.answer(ctx, func(*journal.Tx) error {
			if hold := b.state.View().GetHolds()[outcome.Repeats]; hold != nil && hold.GetUnconfirmed() == nil {
				response.RunId, response.Hold = hold.GetRunId(), hold.GetHold()
			} else {
				response.Obstacle = pb.Obstacle_OBSTACLE_LAPSED
			}
			return nil
		})
	}
	return response, nil
}

// rateRefusal takes a refusal by a rate limit apart, and gives nothing for any other error.
func rateRefusal(err error) (*durationpb.Duration, string) {
	cause, ok := errors.AsType[*tooFastError](err)
	if !ok {
		return nil, ""
	}
	public, _ := errors.AsType[*connect.Error](err)
	return durationpb.New(cause.wait), public.Message()
}

func (s laneService) CloseHold(ctx context.Context, req *pb.CloseHoldRequest) (*pb.CloseHoldResponse, error) {
	b, err := s.bookAt(ctx, int(req.GetLane()))
	if err != nil {
		return nil, err
	}
	return b.resolve(ctx, req)
}

func (s laneService) Consult(ctx context.Context, req *pb.ConsultRequest) (response *pb.ConsultResponse, err error) {
	b, err := s.bookAt(ctx, int(req.GetLane()))
	if err != nil {
		return nil, err
	}
	response = new(pb.ConsultResponse)
	response.Stored, err = b.consult(req)
	if response.RetryAfter, response.Message = rateRefusal(err); response.GetRetryAfter() != nil {
		err = nil
	}
	return response, err
}

func (s laneService) Identify(ctx context.Context, req *pb.IdentifyRequest) (*pb.IdentifyResponse, error) {
	id, err := s.identify(ctx, req.GetSecret())
	response := &pb.IdentifyResponse{KeyId: id.KeyID, Scope: string(id.Scope), Rights: id.Rights, RunId: id.RunID}
	if !id.Expires.IsZero() {
		response.Expires = timestamppb.New(id.Expires)
	}
	return response, err
}

func (s laneService) AssignLane(ctx context.Context, req *pb.AssignLaneRequest) (*pb.AssignLaneResponse, error) {
	keys, err := s.keys(ctx)
	if err != nil {
		return nil, err
	}
	lane, err := keys.assign(ctx, req.GetTenant(), s.lanes())
	return &pb.AssignLaneResponse{Lane: int32(lane)}, err
}

func attemptToWire(a *ledger.Attempt) *pb.AdmitRequest {
	req := &pb.AdmitRequest{
		RunId: a.RunID, NodeId: a.NodeID, Turn: a.Turn, CallId: a.CallID, Pause: a.Pause, Loop: a.Loop, Unbounded: strings.ToValidUTF8(a.Unbounded, "\uFFFD"),
		Kind: a.Kind, Final: a.Final, External: a.External, Hops: a.Hops, Depth: a.Depth, FanOut: a.FanOut, Share: a.Share, Round: a.Round,
		Carrier: a.Carrier, Tool: a.Tool, Timeout: durationpb.New(a.Timeout), RequestId: a.RequestID, Loose: a.Loose,
	}
	for _, o := range a.Offers {
		req.Offers = append(req.Offers, &pb.AdmitRequest_Offer{
			Tier: o.Tier, Model: o.Model, InputRate: int64(o.InputRate), OutputRate: int64(o.OutputRate), Fees: int64(o.Fees),
			InputTokens: o.InputTokens, MaxTokens: o.MaxTokens, MinTokens: o.MinTokens, Outputs: o.Outputs, ExtraOutput: o.ExtraOutput,
		})
	}
	for _, g := range a.Groups {
		req.Groups = append(req.Groups, &pb.AdmitRequest_Group{Tier: g.Tier, Nodes: g.Nodes, Weight: int64(g.Weight)})
	}
	return req
}

func attemptFromWire(req *pb.AdmitRequest) *ledger.Attempt {
	a := &ledger.Attempt{
		RunID: req.GetRunId(), NodeID: req.GetNodeId(), Turn: req.GetTurn(), CallID: req.GetCallId(), Pause: req.GetPause(), Loop: req.GetLoop(),
		Call:      policy.Call{Kind: req.GetKind(), Final: req.GetFinal(), External: req.GetExternal(), Hops: req.GetHops(), Depth: req.GetDepth(), FanOut: req.GetFanOut()},
		Unbounded: req.GetUnbounded(), Share: req.GetShare(), Round: req.GetRound(),
		Carrier: req.GetCarrier(), Tool: req.GetTool(), Timeout: req.GetTimeout().AsDuration(), RequestID: req.GetRequestId(), Loose: req.GetLoose(),
	}
	for _, o := range req.GetOffers() {
		a.Offers = append(a.Offers, policy.Offer{
			Tier: o.GetTier(), Model: o.GetModel(),
			Worst:       pricing.Worst{InputRate: money.Amount(o.GetInputRate()), OutputRate: money.Amount(o.GetOutputRate()), Fees: money.Amount(o.GetFees())},
			InputTokens: o.GetInputTokens(), MaxTokens: o.GetMaxTokens(), MinTokens: o.GetMinTokens(), Outputs: o.GetOutputs(), ExtraOutput: o.GetExtraOutput(),
		})
	}
	for _, g := range req.GetGroups() {
		a.Groups = append(a.Groups, policy.Group{Tier: g.GetTier(), Nodes: g.GetNodes(), Weight: money.Amount(g.GetWeight())})
	}
	return a
}
