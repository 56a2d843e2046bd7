package server_test

// The field cases of other programs' calls and holds. docs/guarantee.md lists them by number.

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"

	"github.com/stipend-run/stipend/internal/testbed"
	"github.com/stipend-run/stipend/pkg/client"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/money"
)

func TestCase5ASettlementWhoseAcknowledgementIsLost(t *testing.T) {
	e := newEnv(t, nil, nil)
	held, err := e.Holds.Hold(e.ctx, &pb.HoldRequest{Amount: "0.30", Budget: "1", JobKey: "job"})
	e.must(err)
	target, _ := url.Parse(e.URL)
	lossy := httputil.NewSingleHostReverseProxy(target)
	lossy.ModifyResponse = func(*http.Response) error { panic(http.ErrAbortHandler) }
	network := httptest.NewServer(lossy)
	defer network.Close()

	settle := &pb.SettleRequest{HoldId: held.GetHold().GetId(), Cost: "0.10"}
	if _, err := client.New(network.URL, testbed.AdminKey).Holds.Settle(e.ctx, settle); err == nil {
		t.Fatal("the acknowledgement was not lost")
	}
	e.restart()
	settled, err := e.Holds.Settle(e.ctx, settle)
	e.must(err)
	equal(t, "the repeat", settled.GetCost()+" "+settled.GetHeld(), "0.1 0.3")
	equal(t, "ledger", balance(e.get(held.GetRunId())), "0.1 0 0 0.9")
}

func TestCase6ACallerWhoHangsUpIsStillCharged(t *testing.T) {
	for _, c := range []struct {
		name, timeout, want string
		stalls              bool
	}{{"the usage arrives", "1m", "0.1 0 0 0.2", false}, {"it never does", "1s", "0 0.3 0 0", true}} {
		t.Run(c.name, func(t *testing.T) {
			left := make(chan struct{})
			e := newEnv(t, func(*request) reply {
				return reply{Text: strings.Repeat("word ", 199) + "mark " + strings.Repeat("word ", 800), Output: 1000, Before: func(ctx context.Context, piece int) {
					if piece == 200 {
						if <-left; c.stalls {
							<-ctx.Done()
						}
					}
				}}
			}, files{"providers.yaml": "providers: {mock: {api: openai-chat, base_url: MOCK_URL, timeout: " + c.timeout + "}}"})
			response, err := e.send(http.MethodPost, chatPath, testbed.AdminKey, ask(chatPath, "flat", "hi", `"stream":true`, `"max_tokens":3000`))
			e.must(err)
			readUntil(e, response.Body, "mark")
			e.must(response.Body.Close())
			close(left)
			equal(t, "ledger", balance(e.await(response.Header.Get("Stipend-Run-Id"))), c.want)
			equal(t, "the provider's bill", e.mock.Owed().String(), "0.1")
		})
	}
}

func TestCase7AnIncompleteReplyIsSettled(t *testing.T) {
	e := newEnv(t, func(*request) reply { return reply{Text: "so far", Input: 1000, Output: 64, Truncated: true} }, everyAPI)
	got := e.fetch(http.MethodPost, responsesPath, testbed.AdminKey, ask(responsesPath, "small", "hi", `"stream":true`))
	contains(t, got.body, "response.incomplete")
	equal(t, "spent", e.runOf(got).GetLedger().GetSpent(), "0.00164")
	e.matchesBill(e.runOf(got))
}

func TestCase8CachedTokensAreChargedOnce(t *testing.T) {
	e := newEnv(t, func(*request) reply { return reply{Input: 10_000, Cached: 8000} }, everyAPI)
	var runs []*pb.Run
	for _, path := range modelPaths {
		for _, stream := range []bool{false, true} {
			run := e.runOf(e.fetch(http.MethodPost, path, testbed.AdminKey, ask(path, "small", strings.Repeat("x", 10_000), fmt.Sprint(`"stream":`, stream))))
			equal(t, path, fmt.Sprint(run.GetLedger().GetSpent(), " ", run.GetLedger().GetCharges()[0].GetInputTokens()), "0.0028 10000")
			runs = append(runs, run)
		}
	}
	e.matchesBill(runs...)
}

func TestCase10HostedSearchesAreHeldAndCharged(t *testing.T) {
	e := newEnv(t, func(*request) reply { return reply{Searches: 2} }, everyAPI)
	var runs []*pb.Run
	for path, tools := range map[string][2]string{
		messagesPath:  {`"tools":[{"type":"web_search_20250305","name":"web_search","max_uses":3}]`, `"tools":[{"type":"web_search_20250305","name":"web_search"}]`},
		responsesPath: {`"tools":[{"type":"web_search"}],"max_tool_calls":3`, `"tools":[{"type":"web_search"}]`},
	} {
		run := e.runOf(e.fetch(http.MethodPost, path, testbed.AdminKey, ask(path, "gratis", "hi", tools[0]))) // its tokens are free
		charge := run.GetLedger().GetCharges()[0]
		equal(t, path, charge.GetHeld()+" "+charge.GetFees()+" "+charge.GetCost(), "0.03 0.02 0.02")
		runs = append(runs, run)

		got := e.fetch(http.MethodPost, path, testbed.AdminKey, ask(path, "gratis", "hi", tools[1]))
		equal(t, "with no use limit", got.status, http.StatusBadRequest)
		contains(t, got.get("error.message"), "web_search", "no use limit", "hosted_tools")
	}
	equal(t, "the provider's bill", e.mock.Owed(), money.Of("0.04"))
	e.matchesBill(runs...)
}
