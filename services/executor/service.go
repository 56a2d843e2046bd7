package executor

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"connectrpc.com/connect/v2"

	"github.com/stipend-run/stipend/pkg/auth"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/gen/stipend/v1/stipendv1connect"
	"github.com/stipend-run/stipend/pkg/graph"
	"github.com/stipend-run/stipend/pkg/principal"
	"github.com/stipend-run/stipend/pkg/rpc"
	"github.com/stipend-run/stipend/services/executor/internal/view"
)

const (
	eventsPage = 1000
	// cancelGrace is how long CancelRun waits for the run's end, unless asked to wait.
	cancelGrace = time.Second
)

type runService struct{ *Executor }

// find returns a run as it stands, if the caller has the right and may see it. Another's run does not exist.
func (s runService) find(ctx context.Context, right pb.Right, id string) (view.Snapshot, error) {
	return visible(ctx, right, id, s.view.Get)
}

func visible(ctx context.Context, right pb.Right, id string, get func(context.Context, string) (view.Snapshot, error)) (view.Snapshot, error) {
	caller, err := auth.Require(ctx, right)
	if err != nil {
		return view.Snapshot{}, err
	}
	if id == "" {
		return view.Snapshot{}, rpc.Invalid("give a runId")
	}
	found, err := get(ctx, id)
	if err == nil && (found.Run == nil || !caller.Scope.Covers(principal.Path(found.Run.GetPrincipal()))) {
		return view.Snapshot{}, connect.Errorf(connect.CodeNotFound, "no run has the id %.60q", id)
	}
	return found, err
}

func (s runService) GetRun(ctx context.Context, req *pb.GetRunRequest) (*pb.GetRunResponse, error) {
	found, err := s.find(ctx, pb.Right_RIGHT_READ, req.GetRunId())
	if err == nil && req.GetWait() && found.Run.GetState() == pb.RunState_RUN_STATE_RUNNING {
		found.Run, err = s.view.Await(ctx, req.GetRunId(), view.Settled)
	}
	return &pb.GetRunResponse{Run: found.Run}, err
}

func (s runService) ListRuns(ctx context.Context, req *pb.ListRunsRequest) (*pb.ListRunsResponse, error) {
	caller, err := auth.Require(ctx, pb.Right_RIGHT_READ)
	if err != nil {
		return nil, err
	}
	query := view.Query{State: req.GetState()}
	if query.Under, err = caller.Within(req.GetPrincipal()); err != nil {
		return nil, err
	}
	if query.Limit, err = rpc.PageSize(req.GetPageSize(), 50); err != nil {
		return nil, err
	}
	if token := req.GetPageToken(); token != "" {
		if query.Before, err = strconv.ParseInt(token, 36, 64); err != nil {
			return nil, errPageToken
		}
	}
	runs, next, err := s.view.List(ctx, query)
	response := &pb.ListRunsResponse{Runs: runs}
	if next > 0 {
		response.NextPageToken = strconv.FormatInt(next, 36)
	}
	return response, err
}

var errPageToken = rpc.Invalid("pageToken is not one that this method returned")

func (s runService) ListEvents(ctx context.Context, req *pb.ListEventsRequest) (*pb.ListEventsResponse, error) {
	found, err := visible(ctx, pb.Right_RIGHT_READ, req.GetRunId(), s.view.Outline)
	if err != nil {
		return nil, err
	}
	limit, err := rpc.PageSize(req.GetPageSize(), eventsPage)
	if err != nil {
		return nil, err
	}
	var at cursor
	if token := req.GetPageToken(); token != "" {
		if _, err := fmt.Sscanf(token, "%d-%d", &at.commit, &at.event); err != nil || at.commit < 0 || at.event < 0 {
			return nil, errPageToken
		}
	}
	response := new(pb.ListEventsResponse)
	if response.Events, _, err = s.events(ctx, found, &at, limit); at.commit < len(found.Commits) {
		response.NextPageToken = fmt.Sprintf("%d-%d", at.commit, at.event)
	}
	return response, err
}

// cursor is a place among a run's events: in which of its commits, and after how many of its events there.
type cursor struct{ commit, event int }

// events reads a run's next events from the journal itself, each with its commit.
func (s runService) events(ctx context.Context, run view.Snapshot, at *cursor, limit int) (events []*pb.Event, commits []uint64, err error) {
	for err == nil && at.commit < len(run.Commits) && len(events) < limit {
		next := run.Commits[at.commit:]
		err = s.Journal.ReadEach(ctx, next[:min(len(next), limit-len(events))], func(all []*pb.Event) bool {
			own := slices.DeleteFunc(all, func(e *pb.Event) bool { return e.GetRunId() != run.Run.GetId() })
			own = own[min(at.event, len(own)):]
			taken := min(limit-len(events), len(own))
			events, commits = append(events, own[:taken]...), append(commits, slices.Repeat(run.Commits[at.commit:at.commit+1], taken)...)
			if at.event += taken; taken == len(own) {
				*at = cursor{commit: at.commit + 1}
			}
			return len(events) < limit
		})
	}
	return events, commits, err
}

func (s runService) WatchRun(ctx context.Context, req *pb.WatchRunRequest, stream stipendv1connect.RunServiceWatchRunServerStream) error {
	found, err := s.find(ctx, pb.Right_RIGHT_READ, req.GetRunId())
	for at := (cursor{}); err == nil; {
		response := new(pb.WatchRunResponse)
		if response.Events, response.Commits, err = s.events(ctx, found, &at, eventsPage); err != nil {
			return err
		}
		if at.commit == len(found.Commits) {
			response.Run = found.Run
		}
		if err = stream.Send(response); err != nil || graph.Terminal(response.GetRun().GetState()) {
			return err
		}
		if response.Run != nil {
			// Each response has the whole run, so a larger run is sent less often.
			pace := 20*time.Millisecond + time.Duration(len(found.Run.GetNodes())+len(found.Run.GetLedger().GetCharges()))*50*time.Microsecond
			found, err = s.view.Next(ctx, found, pace)
		}
	}
	return err
}

func (s runService) CancelRun(ctx context.Context, req *pb.CancelRunRequest) (*pb.CancelRunResponse, error) {
	id := req.GetRunId()
	found, err := s.find(ctx, pb.Right_RIGHT_RUN, id)
	if err != nil {
		return nil, err
	}
	caller, _ := auth.Require(ctx, pb.Right_RIGHT_RUN)
	if err := s.cancel(ctx, found.Run, "canceled by "+caller.KeyID); err != nil {
		return nil, err
	}
	waiting := ctx
	if !req.GetWait() {
		var stop context.CancelFunc
		waiting, stop = context.WithTimeout(ctx, cancelGrace)
		defer stop()
	}
	run, err := s.view.Await(waiting, id, view.Ended)
	if err != nil && ctx.Err() == nil {
		found, err = s.view.Get(ctx, id)
		run = found.Run
	}
	if !caller.Has(pb.Right_RIGHT_READ) { // canceling must not be a way to read
		run = &pb.Run{Id: id, State: run.GetState()}
	}
	return &pb.CancelRunResponse{Run: run}, err
}

// cancel returns once the run can start no more calls.
func (e *Executor) cancel(ctx context.Context, run *pb.Run, reason string) error {
	if run.GetKind() == pb.RunKind_RUN_KIND_EXTERNAL {
		ref := &pb.RunRef{Tenant: principal.Path(run.GetPrincipal()).Tenant(), Id: run.GetId()}
		_, err := e.Controller.CloseRun(ctx, &pb.CloseRunRequest{Run: ref, Cancel: true})
		return err
	}
	if _, err := e.view.Await(ctx, run.GetId(), view.Started); err != nil {
		return err
	}
	l, err := e.laneOf(ctx, run.GetId())
	d := e.driver(run.GetId())
	if d == nil || err != nil { // it has ended, unless the executor has stopped driving it
		return cmp.Or(err, l.stopped())
	}
	d.cancel(reason)
	select {
	case <-d.sealed:
		return nil
	case <-l.life.Done():
		return rpc.ErrStopping
	case <-ctx.Done():
		return ctx.Err()
	}
}
