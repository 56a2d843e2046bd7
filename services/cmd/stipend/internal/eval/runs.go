package eval

import (
	"context"
	"crypto/sha256"
	"fmt"
	"sync"
	"time"

	"connectrpc.com/connect/v2"
	"github.com/cenkalti/backoff/v5"
	"google.golang.org/protobuf/proto"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/gen/stipend/v1/stipendv1connect"
	"github.com/stipend-run/stipend/pkg/money"
)

const (
	// retryFor outlasts a server's restart, and a principal's limit on requests a minute.
	retryFor = 90 * time.Second
	// mostTries limits how often one run is started anew, should the server's clock be behind.
	mostTries = 20
)

// StoppedError says that an eval's budget, or a cap above it, has no room for the next run.
type StoppedError struct{ Reason string }

func (e *StoppedError) Error() string { return e.Reason }

// Runner starts an eval's runs. What the ended ones used and the live ones' ceilings never add up to more than Budget.
type Runner struct {
	Runs               stipendv1connect.RunServiceClient
	Budget, TaskBudget money.Amount
	Principal          string
	// JobKey is part of every run's job key, so an eval that is repeated with it buys nothing again.
	JobKey string

	mu             sync.Mutex
	freed          *sync.Cond
	used, promised money.Amount
}

// Used is what the ended runs have spent or left unconfirmed.
func (r *Runner) Used() money.Amount {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.used
}

// promise sets a ceiling aside, and waits for live runs if only those are in the way.
func (r *Runner) promise(ceiling money.Amount) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.freed == nil {
		r.freed = sync.NewCond(&r.mu)
	}
	for ceiling > r.Budget-r.used-r.promised {
		if r.promised == 0 {
			return &StoppedError{fmt.Sprintf("the next run needs a ceiling of %v, and the eval has %v of its %v left: raise --budget, or lower --task-budget",
				ceiling, max(r.Budget-r.used, 0), r.Budget)}
		}
		r.freed.Wait()
	}
	r.promised += ceiling
	return nil
}

func (r *Runner) settle(ceiling, used money.Amount) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.promised, r.used = r.promised-ceiling, r.used+used
	r.freed.Broadcast()
}

func usedBy(run *pb.Run) money.Amount {
	return money.Of(run.GetLedger().GetSpent()) + money.Of(run.GetLedger().GetUnconfirmed())
}

// ceiling is twice a node's worst case, which leaves room for a retry and keeps it clear of refuse_at, up to the task budget.
// It does not depend on what the eval has left, so late tasks get what early ones did.
func (r *Runner) ceiling(ctx context.Context, node *pb.NodeSpec) (money.Amount, error) {
	quoted, err := r.start(ctx, &pb.StartRunRequest{Graph: &pb.Graph{Nodes: []*pb.NodeSpec{node}}, Principal: r.Principal, DryRun: true})
	return min(r.TaskBudget, 2*min(r.TaskBudget, money.Of(quoted.GetQuote().GetWorstCase()))), err
}

func (r *Runner) start(ctx context.Context, request *pb.StartRunRequest) (*pb.StartRunResponse, error) {
	return backoff.Retry(ctx, func() (*pb.StartRunResponse, error) {
		response, err := r.Runs.StartRun(ctx, request)
		if code := connect.CodeOf(err); err != nil && code != connect.CodeUnavailable && code != connect.CodeResourceExhausted {
			err = backoff.Permanent(err)
		}
		return response, err
	}, backoff.WithMaxElapsedTime(retryFor))
}

// run takes one node to its end. Purpose keeps equal requests of one eval apart.
// A run that stopped an earlier eval with this job key is followed by a new one, since the cause may be gone.
func (r *Runner) run(ctx context.Context, purpose string, node *pb.NodeSpec) (*pb.Run, error) {
	ceiling, err := r.ceiling(ctx, node)
	if err != nil {
		return nil, err
	}
	request := &pb.StartRunRequest{Graph: &pb.Graph{Nodes: []*pb.NodeSpec{node}}, Principal: r.Principal, Budget: ceiling.String(), Wait: true}
	content, err := proto.MarshalOptions{Deterministic: true}.Marshal(request)
	if err != nil {
		return nil, err
	}
	for try := 0; ; try++ {
		request.JobKey = fmt.Sprintf("%s/%.12x/%d", r.JobKey, sha256.Sum256(append(content, purpose...)), try)
		asked := time.Now()
		run, err := r.within(ctx, ceiling, request)
		if err != nil {
			return nil, err
		} else if err = obstacle(run); err == nil || try == mostTries || !run.GetEnded().AsTime().Before(asked) {
			return run, err
		}
	}
}

// within takes a run to its end, with its ceiling set aside meanwhile. Nobody attends an eval, so a run that waits for a person is canceled.
func (r *Runner) within(ctx context.Context, ceiling money.Amount, request *pb.StartRunRequest) (*pb.Run, error) {
	if err := r.promise(ceiling); err != nil {
		return nil, err
	}
	started, err := r.start(ctx, request)
	run := started.GetRun()
	if run.GetState() == pb.RunState_RUN_STATE_WAITING {
		var canceled *pb.CancelRunResponse
		canceled, err = r.Runs.CancelRun(ctx, &pb.CancelRunRequest{RunId: run.GetId(), Wait: true})
		run = canceled.GetRun()
	}
	if err != nil {
		r.settle(ceiling, ceiling) // it may have started all the same
		return nil, err
	}
	r.settle(ceiling, usedBy(run))
	return run, nil
}

// obstacle is an ending that says nothing of the strategy, and would come to later tasks too.
func obstacle(run *pb.Run) error {
	for _, refusal := range run.GetLedger().GetRefusals() {
		if cause := refusal.GetCause(); cause == pb.Cause_CAUSE_CAP || cause == pb.Cause_CAUSE_SUSPENDED {
			return &StoppedError{refusal.GetReason()}
		}
	}
	if run.GetState() == pb.RunState_RUN_STATE_CANCELED {
		return fmt.Errorf("run %s was canceled, as any is that waits for an approval: a cascade's tool needs needs_approval: false", run.GetId())
	}
	return nil
}
