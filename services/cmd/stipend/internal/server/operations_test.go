package server_test

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"connectrpc.com/connect/v2"

	"github.com/stipend-run/stipend/internal/testbed"
	"github.com/stipend-run/stipend/pkg/client"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/journal"
	"github.com/stipend-run/stipend/pkg/ledger"
	"github.com/stipend-run/stipend/pkg/money"
	"github.com/stipend-run/stipend/services/cmd/stipend/internal/server"
)

// logWatch calls seen when some text is logged.
type logWatch struct {
	text string
	seen func()
}

func (w logWatch) Write(line []byte) (int, error) {
	if bytes.Contains(line, []byte(w.text)) {
		w.seen()
	}
	return len(line), nil
}

func TestRetentionRemovesOldRunsAndNoBalance(t *testing.T) {
	trimmed := make(chan struct{})
	e := newEnv(t, atCap, files{"tiers.yaml": testbed.Flat, "budgets.yaml": "principals: {acme: {lifetime: 1}}"}, func(o *server.Options) {
		o.Log = slog.New(slog.NewTextHandler(logWatch{"retention removed", sync.OnceFunc(func() { close(trimmed) })}, nil))
	})
	key := e.key("acme", pb.Right_RIGHT_RUN, pb.Right_RIGHT_READ)
	e.remember(e.Client, &pb.RememberRequest{Text: "the sky is blue"})
	old := e.run(&pb.StartRunRequest{Principal: "acme", Budget: "1", Graph: testbed.Fan("old", 2, 2000)})
	live := e.run(&pb.StartRunRequest{Principal: "acme", Budget: "0.1", Pause: true, Graph: testbed.Chain("live", 2, 1000)})
	e.must(files{"runtime.yaml": "retention: 0.001s"}.Write(e.options.ConfigDir))
	e.must(e.server.Reload())
	select {
	case <-trimmed:
	case <-e.ctx.Done():
		t.Fatal("nothing was removed")
	}
	e.must(files{"runtime.yaml": "retention: forever"}.Write(e.options.ConfigDir))
	e.must(e.server.Reload())

	check := func(when string) {
		_, err := e.Runs.GetRun(e.ctx, &pb.GetRunRequest{RunId: old.GetId()})
		refused(t, err, connect.CodeNotFound)
		listed, err := e.Runs.ListRuns(e.ctx, &pb.ListRunsRequest{})
		e.must(err)
		charges, err := e.Spend.ListCharges(e.ctx, &pb.ListChargesRequest{})
		e.must(err)
		report, err := e.Spend.GetSpend(e.ctx, &pb.GetSpendRequest{})
		e.must(err)
		account, err := e.Accounts.GetAccount(e.ctx, &pb.GetAccountRequest{Principal: "acme"})
		e.must(err)
		memories, err := e.Memory.SearchMemory(e.ctx, &pb.SearchMemoryRequest{Query: "sky"})
		e.must(err)
		equal(t, "runs, charges, their sum and memories "+when,
			fmt.Sprintln(len(listed.GetRuns()), len(charges.GetCharges()), report.GetTotal().GetSpent(), len(memories.GetHits())), "1 1 0.1 1\n")
		equal(t, "the balance "+when, money.Of(account.GetAccount().GetWindows()[3].GetSpent()), e.mock.Owed())
		equal(t, "the live run "+when, outline(e.get(live.GetId()))+" "+e.story(live.GetId(), "opened"), "waiting: live0=succeeded live1=waiting run_opened")
	}
	check("at once")
	e.server.Stop()
	e.must(os.RemoveAll(filepath.Join(e.options.DataDir, "projections")))
	e.up()
	check("after a rebuild")

	equal(t, "the live run", outline(e.topUp(live.GetId(), "1")), "completed: live0=succeeded live1=succeeded")
	over, err := client.New(e.URL, key).Runs.StartRun(e.ctx, &pb.StartRunRequest{Budget: "1", Graph: testbed.Fan("over", 1, 5000), Wait: true})
	e.must(err)
	equal(t, "the cap still counts what was removed", outline(over.GetRun()), "exhausted: over0=refused")
}

func TestOverloadShedsTheGreedyTenantAlone(t *testing.T) {
	gate := testbed.NewGate()
	e := newEnv(t, func(r *request) reply {
		if strings.Contains(r.Prompt, "slow") {
			return reply{Text: "ok", Before: gate.Hold}
		}
		return reply{Text: "ok"}
	}, files{"runtime.yaml": "overload: {max_requests: 10, max_runs: 5}"})
	secret := e.key("greedy", pb.Right_RIGHT_RUN, pb.Right_RIGHT_READ)
	greedy, modest := client.New(e.URL, secret), e.as("modest", pb.Right_RIGHT_RUN)
	chat := func(prompt string) (int, string) {
		request, _ := http.NewRequestWithContext(e.ctx, http.MethodPost, e.URL+"/v1/chat/completions",
			strings.NewReader(`{"model": "pebble", "max_tokens": 9, "messages": [{"role": "user", "content": "`+prompt+`"}]}`))
		request.Header.Set("X-Api-Key", secret)
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			return 0, err.Error()
		}
		defer response.Body.Close()
		body, _ := io.ReadAll(response.Body)
		return response.StatusCode, response.Header.Get("X-Should-Retry") + " " + response.Header.Get("Retry-After") + " " + string(body)
	}
	slow := &pb.StartRunRequest{Graph: testbed.Fan("slow", 1, 0)}
	var first *pb.StartRunResponse
	for range 4 {
		started, err := greedy.Runs.StartRun(e.ctx, slow)
		e.must(err)
		first = cmp.Or(first, started)
	}
	_, err := greedy.Runs.StartRun(e.ctx, slow)
	refused(t, err, connect.CodeUnavailable, "overload.max_runs")
	held, err := greedy.Holds.Hold(e.ctx, &pb.HoldRequest{Amount: "0.01"})
	e.must(err)

	// A large body weighs as seven requests.
	var calls sync.WaitGroup
	calls.Go(func() { chat("slow" + strings.Repeat(" ", 6<<16)) })
	e.arrive(gate, 5)
	calls.Go(func() { chat("slow") })
	e.arrive(gate, 1)
	status, text := chat("quick")
	equal(t, "status", status, http.StatusServiceUnavailable)
	contains(t, text, `true 1 {"error":{"code":"overloaded","message":"Stipend: the server is overloaded`, "overload.max_requests")
	_, err = greedy.Runs.GetRun(e.ctx, &pb.GetRunRequest{RunId: first.GetRun().GetId()})
	refused(t, err, connect.CodeUnavailable, "try again")

	_, err = greedy.Holds.Release(e.ctx, &pb.ReleaseRequest{HoldId: held.GetHold().GetId()})
	e.must(err)
	served, err := modest.Runs.StartRun(e.ctx, &pb.StartRunRequest{Graph: testbed.Fan("quick", 1, 0), Wait: true})
	e.must(err)
	equal(t, "the other tenant's run", outline(served.GetRun()), "completed: quick0=succeeded")

	gate.Open()
	calls.Wait()
	status, _ = chat("quick")
	equal(t, "afterwards, status and calls", fmt.Sprint(status, e.mock.Calls()), "200 8")
}

func TestAnyMemberServesACopyOfTheJournal(t *testing.T) {
	s := newSwarm(t, testbed.Echo, nil)
	s.member("controller", "executor").run(&pb.StartRunRequest{Graph: testbed.Fan("n", 2, 0)})
	found, err := journal.Verify(s.ctx, s.member("planner").Export, server.Machines, nil)
	s.must(err)
	windows := found.Lanes[journal.Ledger.Lane(0)].(*ledger.State).View().GetAccounts()["default"].GetWindows()
	equal(t, "spent", money.Amount(windows[3].GetBalance().GetSpent()), s.mock.Owed())
}
