package server_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"connectrpc.com/connect/v2"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/stipend-run/stipend/internal/testbed"
	"github.com/stipend-run/stipend/pkg/client"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
)

// lossy is a client whose first call of each method takes effect, and loses its reply.
func (e *env) lossy() *client.Client {
	relay := testbed.Lossy(e.URL)
	e.t.Cleanup(relay.Close)
	return client.New(relay.URL, testbed.AdminKey)
}

func TestClientPaysOnceThroughLostReplies(t *testing.T) {
	e := newEnv(t, testbed.Echo, nil)
	c, request := e.lossy(), &pb.StartRunRequest{Graph: testbed.Chain("n", 3, 0)}
	run, err := c.Run(e.ctx, request)
	e.must(err)
	equal(t, "the caller's job key", request.GetJobKey(), "")
	equal(t, "calls", len(e.mock.Bill()), 3)
	e.matchesBill(run)

	var events []*pb.Event
	for event, err := range c.Events(e.ctx, run.GetId()) {
		e.must(err)
		events = append(events, event)
	}
	if want := e.events(run.GetId()); !slices.EqualFunc(events, want, func(a, b *pb.Event) bool { return proto.Equal(a, b) }) {
		t.Errorf("streamed %d events, which are not the journal's %d", len(events), len(want))
	}
	for _, err := range c.Events(e.ctx, run.GetId()) {
		e.must(err)
		break // yielding after this would panic
	}

	var held *client.Hold
	e.must(c.WithHold(e.ctx, &pb.HoldRequest{Amount: "0.01", JobKey: "job"}, func(hold *client.Hold) error {
		held = hold
		_, err := hold.Settle(e.ctx, "0.004")
		return err
	}))
	book := e.get(held.RunID).GetLedger()
	equal(t, "spent and held", book.GetSpent()+" "+book.GetHeld(), "0.004 0")
}

func TestClientWaitsThroughARestart(t *testing.T) {
	e := newEnv(t, testbed.Echo, nil)
	node := testbed.Node("a")
	node.NeedsApproval = true
	c := e.Client
	run, err := c.Run(e.ctx, &pb.StartRunRequest{Graph: graphOf(node)})
	e.must(err)
	equal(t, "state", run.GetState(), pb.RunState_RUN_STATE_WAITING)

	e.options.Listen = strings.TrimPrefix(e.URL, "http://")
	streamed, interrupt := 0, sync.OnceFunc(func() {
		e.restart()
		_, err := e.Runs.CancelRun(e.ctx, &pb.CancelRunRequest{RunId: run.GetId(), Wait: true})
		e.must(err)
	})
	for _, err := range c.Events(e.ctx, run.GetId()) {
		e.must(err)
		streamed++
		interrupt()
	}
	equal(t, "events", streamed, len(e.events(run.GetId())))
	_, err = c.Wait(e.ctx, run.GetId())
	if ended, ok := errors.AsType[*client.RunError](err); !ok || ended.Run.GetState() != pb.RunState_RUN_STATE_CANCELED {
		t.Errorf("got %v, want a RunError for a canceled run", err)
	}

	e.server.Stop()
	e.server, c.Patience = nil, time.Millisecond
	_, err = c.Wait(e.ctx, run.GetId())
	equal(t, "code once patience has run out", connect.CodeOf(err), connect.CodeUnavailable)
}

func TestClientTypesBudgetErrors(t *testing.T) {
	e := newEnv(t, testbed.Echo, files{"budgets.yaml": "principals: {hasty: {day: 10, requests_per_minute: 1}}"})
	run, err := e.Run(e.ctx, &pb.StartRunRequest{Graph: testbed.Fan("n", 1, 0), Budget: "0.000001"})
	stopped, ok := errors.AsType[*client.BudgetError](err)
	if !ok || stopped.Run != run || stopped.Refusal.GetCause() != pb.Cause_CAUSE_BUDGET {
		t.Fatalf("got %#v, want a BudgetError with the run and its refusal", err)
	}
	err = e.WithHold(e.ctx, &pb.HoldRequest{Amount: "2", Budget: "1"}, func(*client.Hold) error { return errors.New("spent without a hold") })
	if stopped, ok = errors.AsType[*client.BudgetError](err); !ok || stopped.Refusal.GetNeeded() != "2" {
		t.Fatalf("got %v, want a BudgetError that needs 2", err)
	}
	hasty := func() error {
		return e.WithHold(e.ctx, &pb.HoldRequest{Amount: "1", Principal: "hasty"}, func(*client.Hold) error { return nil })
	}
	e.must(hasty())
	refused(t, hasty(), connect.CodeResourceExhausted, "requests a minute")
}

func TestClientClosesHolds(t *testing.T) {
	e := newEnv(t, testbed.Echo, nil)
	for name, c := range map[string]struct {
		spend func(context.Context, *client.Hold) error
		want  string
	}{
		"no word":  {func(context.Context, *client.Hold) error { return nil }, "spent 0.01, held 0"},
		"failed":   {func(context.Context, *client.Hold) error { return io.ErrClosedPipe }, "spent 0, held 0.01"},
		"released": {func(ctx context.Context, h *client.Hold) error { return h.Release(ctx, "cached") }, "spent 0, held 0"},
	} {
		var runID string
		ctx, cancel := context.WithCancel(e.ctx)
		err := e.WithHold(ctx, &pb.HoldRequest{Amount: "0.01"}, func(hold *client.Hold) error {
			runID = hold.RunID
			cancel() // which must not lose the cost
			return c.spend(ctx, hold)
		})
		cancel()
		equal(t, name+" gives an error", err != nil, name == "failed")
		book := e.get(runID).GetLedger()
		equal(t, name, "spent "+book.GetSpent()+", held "+book.GetHeld(), c.want)
	}
}

func TestClientPackagesHaveExactlyThePublicServices(t *testing.T) {
	e := newEnv(t, testbed.Echo, nil)
	listed, err := os.ReadFile("../../../../../proto/clients/services.txt")
	e.must(err)
	protoregistry.GlobalFiles.RangeFilesByPackage("stipend.v1", func(file protoreflect.FileDescriptor) bool {
		for i := range file.Services().Len() {
			service := file.Services().Get(i)
			name := string(service.FullName())
			request, err := http.NewRequestWithContext(e.ctx, http.MethodPost, e.URL+"/"+name+"/"+string(service.Methods().Get(0).Name()), strings.NewReader("{}"))
			e.must(err)
			request.Header.Set("Content-Type", "application/json")
			response, err := http.DefaultClient.Do(request)
			e.must(err)
			e.must(response.Body.Close())
			served := response.StatusCode == http.StatusUnauthorized || response.StatusCode == http.StatusUnsupportedMediaType // as a stream is
			if served != slices.Contains(strings.Fields(string(listed)), name) {
				t.Errorf(`%s answers %d: an internal service's comment, and no other, says "not served to users"; then run make generate`, name, response.StatusCode)
			}
		}
		return true
	})
}
