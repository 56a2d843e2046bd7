package executor

import (
	"context"
	"crypto/sha256"
	"strings"

	"connectrpc.com/connect/v2"
	"google.golang.org/protobuf/proto"

	"github.com/stipend-run/stipend/pkg/auth"
	"github.com/stipend-run/stipend/pkg/config"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/graph"
	"github.com/stipend-run/stipend/pkg/journal"
	"github.com/stipend-run/stipend/pkg/money"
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
	n := int(s.turn.Add(1)) % len(s.lanes)
	open := &pb.OpenRunRequest{
		Run: &pb.RunRef{Tenant: payer.Tenant(), Id: runid.New(n)}, Kind: pb.RunKind_RUN_KIND_GRAPH,
		Principal: string(payer), Budget: req.GetBudget(), Limits: req.GetLimits(), JobKey: req.GetJobKey(),
	}
	if info, ok := connect.CallInfoForServerContext(ctx); ok {
		open.Traceparent = clip(info.RequestHeader().Get("Traceparent"), 128)
	}
	if req.GetJobKey() != "" {
		if open.JobDigest, err = digest(req); err != nil {
			return nil, err
		}
	}
	started, err := describe(s.Config.Load(), req)
	if err != nil {
		return nil, err
	}
	if started.GetPrompt() != "" {
		open.Kind, open.AnswerBytes = pb.RunKind_RUN_KIND_PLANNED, answerBytes(started.GetPrompt())
	}

	id, err := s.launch(s.lanes[n], open, started)
	if err != nil {
		return nil, err
	}
	until := view.Started
	if req.GetWait() {
		until = view.Settled
	}
	run, err := s.view.Await(ctx, id, until)
	if err != nil && ctx.Err() == nil {
		return nil, connect.Errorf(connect.CodeUnavailable, "run %s has started, and cannot be read just now: use GetRun", id).WithCause(err)
	}
	return &pb.StartRunResponse{Run: run}, err
}

// launch opens the run's account and records the run, unless its job key already has one.
// It does not heed the caller, who could otherwise leave an account without a run.
func (e *Executor) launch(l *lane, open *pb.OpenRunRequest, started *pb.RunStarted) (string, error) {
	if err := e.begin(); err != nil {
		return "", err
	}
	defer e.working.Done()
	opened, err := e.Controller.OpenRun(e.life, open)
	ref := open.GetRun()
	if err != nil || opened.GetRunId() != ref.GetId() {
		return opened.GetRunId(), err
	}
	var d *driver
	if err := l.Commit(e.life, func(tx *journal.Tx) error {
		tx.Emit(event(ref, &pb.Event{Kind: &pb.Event_RunStarted{RunStarted: started}}))
		d = e.newDriver(l, l.runs[ref.GetId()]) // before anybody can learn of the run, and cancel it
		return nil
	}); err != nil {
		return "", err
	}
	e.working.Go(func() { d.drive(e.life, false) })
	return ref.GetId(), nil
}

func (e *Executor) driver(runID string) *driver {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.drivers[runID]
}

// digest identifies what a request asks for, whichever way it asks to be answered. The ledger compares principals itself.
func digest(req *pb.StartRunRequest) ([]byte, error) {
	same := proto.CloneOf(req)
	same.Wait, same.Stream, same.Principal = false, nil, ""
	if budget, err := money.Parse(same.GetBudget()); err == nil {
		same.Budget = budget.String()
	}
	data, err := proto.MarshalOptions{Deterministic: true}.Marshal(same)
	sum := sha256.Sum256(data)
	return sum[:16], err
}

// describe checks a request, and gives the event that records it.
func describe(cfg *config.Config, req *pb.StartRunRequest) (*pb.RunStarted, error) {
	started := &pb.RunStarted{Nodes: req.GetGraph().GetNodes(), Stream: req.GetStream() || req.Stream == nil && !req.GetWait()}
	limits, hasPrompt := req.GetLimits(), strings.TrimSpace(req.GetPrompt()) != ""
	switch {
	case limits.GetMaxTokens() < 0 || limits.GetMaxHops() < 0 || limits.GetMaxDuration().AsDuration() < 0:
		return nil, rpc.Invalid("a limit is below zero")
	case hasPrompt && req.GetGraph() != nil:
		return nil, rpc.Invalid("give a prompt or a graph, not both")
	case len(req.GetPrompt()) > maxPromptBytes:
		return nil, rpc.Invalid("the prompt has %d bytes, and the limit is %d", len(req.GetPrompt()), maxPromptBytes)
	case hasPrompt:
		started.Prompt, started.Planner = req.GetPrompt(), req.GetPlanner()
		if _, known := pb.Planner_name[int32(req.GetPlanner())]; !known || req.GetPlanner() == pb.Planner_PLANNER_UNSPECIFIED {
			started.Planner = pb.Planner(pb.Planner_value["PLANNER_"+strings.ToUpper(cfg.Runtime.Planner.Kind)])
		}
		return started, nil
	case len(started.GetNodes()) == 0:
		return nil, rpc.Invalid("give a prompt, or a graph with at least one node")
	case len(started.GetNodes()) > cfg.Runtime.MaxGraphNodes:
		return nil, rpc.Invalid("the graph has %d nodes, and max_graph_nodes is %d", len(started.GetNodes()), cfg.Runtime.MaxGraphNodes)
	}
	for _, spec := range started.GetNodes() {
		if err := complete(cfg, spec, false); err != nil {
			return nil, rpc.Invalid("%v", err)
		}
	}
	if err := graph.New().Check(&pb.GraphPatch{Add: started.GetNodes()}); err != nil {
		return nil, rpc.Invalid("%v", err)
	}
	return started, nil
}
