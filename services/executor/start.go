package executor

import (
	"context"
	"crypto/sha256"
	"errors"
	"strings"
	"sync"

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
	"github.com/stipend-run/stipend/pkg/runid"
	"github.com/stipend-run/stipend/services/executor/internal/view"
)

// maxPromptBytes is above the largest context window.
const maxPromptBytes = 8 << 20

func (s runService) StartRun(ctx context.Context, req *pb.StartRunRequest) (*pb.StartRunResponse, error) {
	caller, err := auth.Require(ctx, pb.Right_RIGHT_RUN)
	if err != nil {
		return nil, err
	}
	payer, err := caller.Narrow(req.GetPrincipal())
	if err != nil {
		return nil, err
	}
	// A job key stands for what is asked, whichever way it is to be answered. The ledger compares principals itself.
	var same *pb.StartRunRequest
	if req.GetJobKey() != "" {
		same = proto.CloneOf(req)
		same.Wait, same.Stream, same.Principal, same.Budget = false, nil, "", normal(req.GetBudget())
	}
	started, err := describe(s.Config.Load(), payer, req)
	if err != nil {
		return nil, err
	}
	if req.GetDryRun() {
		quote, err := s.dryRun(ctx, started, req.GetBudget())
		return &pb.StartRunResponse{Quote: quote}, err
	}
	run, err := s.startRun(ctx, same, req.GetWait(), &pb.OpenRunRequest{Budget: req.GetBudget(), Limits: req.GetLimits(), JobKey: req.GetJobKey()}, started)
	return &pb.StartRunResponse{Run: run}, err
}

// startRun starts a run that a caller asked for, with some events more. Request is what its job key stands for.
func (s runService) startRun(ctx context.Context, request proto.Message, wait bool, open *pb.OpenRunRequest, started *pb.RunStarted, more ...*pb.Event) (*pb.Run, error) {
	if l := open.GetLimits(); min(l.GetMaxTokens(), int64(l.GetMaxHops()), int64(l.GetMaxDuration().AsDuration()), int64(l.GetMaxDepth()), int64(l.GetMaxFanOut())) < 0 {
		return nil, rpc.Invalid("a limit is below zero")
	}
	open.By = auth.Caller(ctx).KeyID
	if info, ok := connect.CallInfoForServerContext(ctx); ok {
		open.Traceparent = clip(info.RequestHeader().Get("Traceparent"), 128)
	}
	if open.GetJobKey() != "" {
		data, err := proto.MarshalOptions{Deterministic: true}.Marshal(request)
		if err != nil {
			return nil, err
		}
		sum := sha256.Sum256(data)
		open.JobDigest = sum[:16]
	}
	tenant := principal.Path(started.GetPrincipal()).Tenant()
	if err := s.shares.Take(tenant, 1, s.Config.Load().Runtime.Overload.MaxRuns, "overload.max_runs"); err != nil {
		return nil, err
	}
	launched := sync.OnceFunc(func() { s.shares.Add(tenant, -1) }) // from then on its driver counts
	defer launched()
	l, err := s.nextLane(ctx)
	if err != nil {
		return nil, err
	}
	open.Run = &pb.RunRef{Tenant: tenant, Id: runid.New(l.number)}
	for _, e := range more {
		event(open.GetRun(), e)
	}
	id, err := s.launch(l, open, started, more...)
	launched()
	if l.busy.Done(); err != nil {
		return nil, err
	}
	until := view.Started
	if wait {
		until = view.Settled
	}
	run, err := s.view.Await(ctx, id, until)
	if id != open.GetRun().GetId() && run.GetReason() == ledger.NeverBegan { // the job key is free again
		return s.startRun(ctx, request, wait, open, started, more...)
	}
	if err != nil && ctx.Err() == nil {
		return nil, connect.Errorf(connect.CodeUnavailable, "run %s has started, and cannot be read just now: use GetRun", id).WithCause(err)
	}
	return run, err
}

// launch opens the run's account and records the run, with some events more, unless its job key already has one.
// It does not heed the caller, who could otherwise leave an account without a run.
func (e *Executor) launch(l *lane, open *pb.OpenRunRequest, started *pb.RunStarted, more ...*pb.Event) (string, error) {
	l.opening.Store(open.GetRun().GetId(), true)
	defer l.opening.Delete(open.GetRun().GetId())
	if open.Kind, open.Principal = pb.RunKind_RUN_KIND_GRAPH, started.GetPrincipal(); started.GetPrompt() != "" {
		open.Kind, open.AnswerBytes = pb.RunKind_RUN_KIND_PLANNED, answerBytes(started)
	}
	opened, err := e.Controller.OpenRun(l.life, open)
	ref := open.GetRun()
	if err != nil || opened.GetRunId() != ref.GetId() {
		return opened.GetRunId(), err
	}
	var d *driver
	err = l.Commit(l.life, func(tx *journal.Tx) error {
		tx.Emit(event(ref, &pb.Event{Kind: &pb.Event_RunStarted{RunStarted: started}}))
		tx.Emit(more...)
		d = e.newDriver(l, l.runs[ref.GetId()]) // before anybody can learn of the run, and cancel it
		return nil
	})
	if d != nil {
		l.drivers.Go(func() { d.drive(l.life, false) })
	}
	if err != nil && d != nil && !errors.Is(err, journal.ErrFenced) {
		return "", connect.Errorf(connect.CodeUnavailable, "the server stopped as run %s was starting, and it may have: use GetRun, or a job key", ref.GetId())
	}
	return ref.GetId(), err
}

func (e *Executor) driver(runID string) *driver {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.drivers[runID]
}

// normal writes an amount in one form, if it is one.
func normal(budget string) string {
	if amount, err := money.Parse(budget); err == nil {
		return amount.String()
	}
	return budget
}

func configuredPlanner(cfg *config.Config) pb.Planner {
	return pb.Planner(pb.Planner_value["PLANNER_"+strings.ToUpper(cfg.Runtime.Planner.Kind)])
}

// describe checks a request, and gives the event that records it.
func describe(cfg *config.Config, payer principal.Path, req *pb.StartRunRequest) (*pb.RunStarted, error) {
	form, hasPrompt := strings.ToLower(req.GetRespondAs()), strings.TrimSpace(req.GetPrompt()) != ""
	started := &pb.RunStarted{
		Nodes: req.GetGraph().GetNodes(), Stream: req.GetStream() || req.Stream == nil && !req.GetWait(),
		Principal: string(payer), Pause: req.GetPause(), RespondAsUi: form == "ui", Task: req.GetTask(),
	}
	if mode, err := cfg.Cache.ModeFor(req.GetCache()); err != nil {
		return nil, rpc.Invalid("%v", err)
	} else if mode != config.CacheOff {
		started.Cache = mode
	}
	switch {
	case form != "" && form != "text" && form != "ui":
		return nil, rpc.Invalid(`respondAs is %.40q, not "text" or "ui"`, req.GetRespondAs())
	case hasPrompt && req.GetGraph() != nil:
		return nil, rpc.Invalid("give a prompt or a graph, not both")
	case len(req.GetPrompt()) > maxPromptBytes:
		return nil, rpc.Invalid("the prompt has %d bytes, and the limit is %d", len(req.GetPrompt()), maxPromptBytes)
	case hasPrompt:
		started.Prompt, started.Planner = req.GetPrompt(), req.GetPlanner()
		if _, known := pb.Planner_name[int32(req.GetPlanner())]; !known || req.GetPlanner() == pb.Planner_PLANNER_UNSPECIFIED {
			started.Planner = configuredPlanner(cfg)
		}
		return started, nil
	}
	if err := (&checker{config: cfg, payer: payer}).graph(started.GetNodes()); err != nil {
		return nil, rpc.Invalid("%v", err)
	}
	return started, nil
}
