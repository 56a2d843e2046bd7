// Package judge holds answers to a rubric that knows nothing of their task. It keeps no state.
//
// Each vote is a call through the controller, with an id made of the node, the judge and the try. So it is
// metered under the run that asked for it, and a judgement that is asked for again after a crash is free.
package judge

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"sync"

	"connectrpc.com/connect/v2"

	"github.com/stipend-run/stipend/pkg/config"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/gen/stipend/v1/stipendv1connect"
	"github.com/stipend-run/stipend/pkg/ledger"
	"github.com/stipend-run/stipend/pkg/money"
	"github.com/stipend-run/stipend/pkg/policy"
)

// turnsPerJudgement is above the highest max_repairs, so that a reload moves no call's id.
const turnsPerJudgement = 8

// Service asks the panel of evals.yaml.
type Service struct {
	Config     *config.Live
	Controller stipendv1connect.ControllerServiceClient
}

// RegisterInternal serves what the executor calls.
func (s *Service) RegisterInternal(server *connect.Server) {
	stipendv1connect.RegisterJudgeServiceHandler(server, s)
}

// RegisterPublic serves what users call.
func (s *Service) RegisterPublic(server *connect.Server) {
	stipendv1connect.RegisterEvalServiceHandler(server, s)
}

// Judge asks the judges side by side. It gives no verdict from a panel that a budget has cut short.
func (s *Service) Judge(ctx context.Context, req *pb.JudgeRequest) (*pb.JudgeResponse, error) {
	if strings.TrimSpace(req.GetAnswer()) == "" {
		return &pb.JudgeResponse{Outcome: &pb.JudgeResponse_Verdict{Verdict: &pb.Verdict{Status: unresolved, Reason: "the answer is empty"}}}, nil
	}
	cfg := s.Config.Load()
	r := newRubric(&cfg.Evals.Judge, req.GetExpected() != "")
	material, clipped := r.material(req)
	ballots := make([]ballot, len(r.Panel))
	var voting sync.WaitGroup
	for i := range ballots {
		call := callOf(cfg, i, req, &pb.Prompt{System: r.instructions(), Messages: []*pb.Message{{Role: pb.Role_ROLE_USER, Text: material}}})
		voting.Go(func() { ballots[i] = s.ask(ctx, r, call) })
	}
	voting.Wait()

	response := new(pb.JudgeResponse)
	var votes []*pb.Verdict_Vote
	for _, b := range ballots {
		if response.Halted = cmp.Or(response.GetHalted(), b.halted); b.err != nil {
			return nil, b.err
		} else if b.refusal != nil {
			response.Outcome = &pb.JudgeResponse_Refusal{Refusal: b.refusal}
			continue
		}
		b.vote.SelfJudged, votes = sameModel(cfg, b.vote.GetJudge(), req.GetAnsweredBy()), append(votes, b.vote)
	}
	if response.GetRefusal() == nil {
		verdict := r.tally(votes)
		verdict.Clipped, response.Outcome = clipped, &pb.JudgeResponse_Verdict{Verdict: verdict}
	}
	return response, nil
}

// callOf is the first call of the panel's ith judge. A judge is never downgraded, since that would move the bar.
func callOf(cfg *config.Config, i int, req *pb.JudgeRequest, prompt *pb.Prompt) *pb.CallRequest {
	call := &pb.CallRequest{
		Run: req.GetRun(), NodeId: fmt.Sprint(req.GetNodeId(), "/judge", i+1), Turn: req.GetNumber() * turnsPerJudgement, Loop: true,
		Kind: policy.Verify, Prompt: prompt, Pause: req.GetPause(), Depth: req.GetDepth(), FanOut: req.GetFanOut(),
	}
	if i == 0 {
		call.Hops = req.GetHops()
	}
	if call.Tier, call.Model = cfg.Rung(cfg.Evals.Judge.Panel[i]); call.GetTier() != "" {
		if only := req.GetLadder(); len(only) > 0 && !slices.Contains(only, call.GetTier()) {
			call.Tier = only[len(only)-1]
		}
		call.Ladder = []string{call.GetTier()}
	}
	return call
}

// ballot is one judge's vote, or what kept it from voting.
type ballot struct {
	vote    *pb.Verdict_Vote
	refusal *pb.Refusal
	halted  string
	err     error
}

func (s *Service) ask(ctx context.Context, r *rubric, call *pb.CallRequest) ballot {
	vote := &pb.Verdict_Vote{Judge: cmp.Or(call.GetTier(), call.GetModel()), Status: judgeFailed}
	for repairs := int32(0); ; repairs++ {
		called, err := s.Controller.Call(ctx, call)
		refusal, result := called.GetRefusal(), called.GetResult()
		switch {
		case err != nil:
			return ballot{err: err}
		case ledger.Stopped(refusal) || refusal.GetDecision() == pb.Decision_DECISION_PAUSE:
			return ballot{refusal: refusal, halted: called.GetHalted()}
		case result == nil || result.GetError() != "":
			err, repairs = errors.New(cmp.Or(refusal.GetReason(), called.GetFailure(), result.GetError())), r.MaxRepairs
		default:
			err = r.read(result.GetText(), vote)
		}
		if err != nil {
			vote.Reason, _ = ends(err.Error(), reasonBytes)
		}
		if err == nil || repairs >= r.MaxRepairs {
			return ballot{vote: vote, halted: called.GetHalted()}
		}
		// The reply is not sent back: it may be empty, which providers refuse, or as long as the cap.
		call.Turn++
		call.Prompt.Messages[0].Text += "\n\nYour last reply could not be used: " + vote.GetReason() + ". Reply with the JSON object alone."
	}
}

// sameModel reports whether two tiers or models are one model, whichever provider serves it.
func sameModel(cfg *config.Config, a, b string) bool {
	first, errFirst := cfg.RungModel(a)
	second, errSecond := cfg.RungModel(b)
	return errFirst == nil && errSecond == nil && strings.EqualFold(path.Base(first.ID), path.Base(second.ID))
}

// BoundJudgement has every judge use all of its repairs.
func (s *Service) BoundJudgement(ctx context.Context, req *pb.BoundJudgementRequest) (*pb.BoundJudgementResponse, error) {
	// A byte of text can take two as JSON, and one more in the request. Framing is what stands around a reason.
	const escaped, framing = 3, 256
	cfg := s.Config.Load()
	r := newRubric(&cfg.Evals.Judge, req.GetExpectedBytes() > 0)
	most, response := int64(r.MaxTextBytes), new(pb.BoundJudgementResponse)
	material := escaped*(min(req.GetTaskBytes(), most)+min(req.GetAnswerBytes(), most)+min(req.GetExpectedBytes(), most)) + framing
	var worst money.Amount
	for i := range r.Panel {
		bound, err := s.Controller.Bound(ctx, &pb.BoundRequest{
			Call:  callOf(cfg, i, nil, &pb.Prompt{System: r.instructions(), Messages: []*pb.Message{{Role: pb.Role_ROLE_USER, Text: "{}"}}}),
			Calls: r.MaxRepairs + 1, MoreTokens: material, GrowthTokens: reasonBytes + framing,
		})
		if err != nil {
			return nil, err
		}
		worst = min(worst+money.Of(bound.GetWorstCase()), money.Max)
		response.Tokens, response.Calls = response.GetTokens()+bound.GetTokens(), response.GetCalls()+r.MaxRepairs+1
	}
	response.WorstCase, response.VerdictBytes = worst.String(), int64((len(r.Panel)+1)*(escaped*reasonBytes+framing+80*len(r.criteria)))
	return response, nil
}
