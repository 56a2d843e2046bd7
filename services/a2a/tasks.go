package a2a

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"slices"
	"time"

	"connectrpc.com/connect/v2"
	"github.com/a2aproject/a2a-go/v2/a2a"
	"golang.org/x/sync/errgroup"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/services/a2a/internal/index"
)

// These are the protocol's.
const (
	defaultPage = 50
	largestPage = 100
)

const parallelReads = 16

// handler has the methods that every binding shares.
type handler struct{ *Service }

// find returns one of the caller's tasks. Another's does not exist, and nor does a run that no message started.
func (s *Service) find(ctx context.Context, id a2a.TaskID) (*task, error) {
	if id == "" {
		return nil, fail(a2a.ErrInvalidParams, "give the task's id")
	}
	found, err := s.index.List(ctx, index.Query{Under: callerOf(ctx).Scope, ID: string(id), Limit: 1})
	if err != nil {
		return nil, err
	} else if len(found) == 0 {
		return nil, fail(a2a.ErrTaskNotFound, "no task has the id %.60q", id)
	}
	return s.read(ctx, found[0])
}

func (s *Service) read(ctx context.Context, listed index.Task) (*task, error) {
	got, err := s.Runs.GetRun(as(ctx), &pb.GetRunRequest{RunId: listed.ID})
	return &task{Task: listed, run: got.GetRun()}, err
}

// readAll reads side by side, since each read waits for a round trip to the journal.
func (s *Service) readAll(ctx context.Context, listed []index.Task) ([]*task, error) {
	tasks := make([]*task, len(listed))
	var reading errgroup.Group
	reading.SetLimit(parallelReads)
	for i, entry := range listed {
		reading.Go(func() (err error) {
			if tasks[i], err = s.read(ctx, entry); connect.CodeOf(err) == connect.CodeNotFound { // retention has just removed its run
				tasks[i], err = nil, nil
			}
			return err
		})
	}
	err := reading.Wait()
	return slices.DeleteFunc(tasks, func(t *task) bool { return t == nil }), err
}

func checkHistory(length *int) error {
	if length != nil && *length < 0 {
		return fail(a2a.ErrInvalidParams, "historyLength is below zero")
	}
	return nil
}

func (h handler) GetTask(ctx context.Context, req *a2a.GetTaskRequest) (*a2a.Task, error) {
	t, err := h.find(ctx, req.ID)
	if err = cmp.Or(err, checkHistory(req.HistoryLength)); err != nil {
		return nil, err
	}
	return t.show(req.HistoryLength), nil
}

func (h handler) ListTasks(ctx context.Context, req *a2a.ListTasksRequest) (*a2a.ListTasksResponse, error) {
	size := cmp.Or(req.PageSize, defaultPage)
	if size < 1 || size > largestPage {
		return nil, fail(a2a.ErrInvalidParams, "pageSize is %d, not from 1 to %d", size, largestPage)
	}
	query := index.Query{Under: callerOf(ctx).Scope, Context: req.ContextID, State: req.Status, Limit: size + 1}
	if req.StatusTimestampAfter != nil {
		query.Since = *req.StatusTimestampAfter
	}
	if req.PageToken != "" {
		var updated int64
		query.After = new(index.Task)
		if _, err := fmt.Sscanf(req.PageToken, "%d.%s", &updated, &query.After.ID); err != nil {
			return nil, fail(a2a.ErrInvalidParams, "pageToken is not one that this method returned")
		}
		query.After.Updated = time.UnixMilli(updated)
	}
	listed, err := h.index.List(ctx, query)
	if err = cmp.Or(err, checkHistory(req.HistoryLength)); err != nil {
		return nil, err
	}
	response := &a2a.ListTasksResponse{Tasks: []*a2a.Task{}, PageSize: size}
	if len(listed) > size {
		listed = listed[:size]
		response.NextPageToken = fmt.Sprintf("%d.%s", listed[size-1].Updated.UnixMilli(), listed[size-1].ID)
	}
	tasks, err := h.readAll(ctx, listed)
	if err != nil {
		return nil, err
	}
	for _, t := range tasks {
		shown := t.show(req.HistoryLength)
		if response.Tasks = append(response.Tasks, shown); !req.IncludeArtifacts {
			shown.Artifacts = nil
		}
	}
	response.TotalSize, err = h.index.Count(ctx, query)
	return response, err
}

// CancelTask returns once the calls in flight have been charged, so that its bill is final.
func (h handler) CancelTask(ctx context.Context, req *a2a.CancelTaskRequest) (*a2a.Task, error) {
	t, err := h.find(ctx, req.ID)
	if err != nil {
		return nil, err
	}
	if !t.state().Terminal() {
		canceled, err := h.Runs.CancelRun(as(ctx), &pb.CancelRunRequest{RunId: t.ID, Wait: true})
		if t.run = canceled.GetRun(); err != nil {
			return nil, err
		} else if t.state() == a2a.TaskStateCanceled {
			return t.show(nil), nil
		}
	}
	return nil, fail(a2a.ErrTaskNotCancelable, "task %s has ended", t.ID)
}

func (h handler) SubscribeToTask(ctx context.Context, req *a2a.SubscribeToTaskRequest) iter.Seq2[a2a.Event, error] {
	t, err := h.find(ctx, req.ID)
	if err == nil && t.state().Terminal() {
		err = fail(a2a.ErrUnsupportedOperation, "task %s has ended: get it instead", t.ID)
	}
	if err != nil {
		return failed(err)
	}
	return h.follow(ctx, t, nil, a2a.TaskState.Terminal)
}

func failed(err error) iter.Seq2[a2a.Event, error] {
	return func(yield func(a2a.Event, error) bool) { yield(nil, err) }
}

// follow yields a task, and then its news until it is in a last state. The run outlives the stream.
func (s *Service) follow(ctx context.Context, t *task, historyLength *int, last func(a2a.TaskState) bool) iter.Seq2[a2a.Event, error] {
	return func(yield func(a2a.Event, error) bool) {
		if !yield(t.show(historyLength), nil) || last(t.state()) {
			return
		}
		stream, err := s.Runs.WatchRun(as(ctx), &pb.WatchRunRequest{RunId: t.ID})
		if err != nil {
			yield(nil, err)
			return
		}
		defer stream.Close()
		for told := t.news(); !last(t.state()); {
			response, err := stream.Receive()
			if err != nil {
				yield(nil, err)
				return
			} else if response.GetRun() == nil {
				continue
			}
			if t.run, t.remark = response.GetRun(), ""; t.news() == told {
				continue
			}
			if events := response.GetEvents(); len(events) > 0 {
				t.Updated = events[len(events)-1].GetTime().AsTime()
			}
			for _, artifact := range t.artifacts() {
				if !yield(&a2a.TaskArtifactUpdateEvent{TaskID: a2a.TaskID(t.ID), ContextID: t.Context, Artifact: artifact, LastChunk: true}, nil) {
					return
				}
			}
			if told = t.news(); !yield(t.update(), nil) {
				return
			}
		}
	}
}
