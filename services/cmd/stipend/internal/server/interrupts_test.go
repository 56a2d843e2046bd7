package server_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/stipend-run/stipend/internal/testbed"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
)

// resuming answers the interrupts of a last event with one payload each.
func resuming(last gjson.Result, payloads ...string) string {
	var answers []string
	for i, id := range last.Get("outcome.interrupts.#.id").Array() {
		answers = append(answers, fmt.Sprintf(`{"interruptId": %s, "status": "resolved", "payload": %s}`, id.Raw, payloads[i]))
	}
	return `"resume": [` + strings.Join(answers, ",") + "]"
}

func TestFeedIsInterruptedAndResumedAcrossARestart(t *testing.T) {
	e := newEnv(t, testbed.Echo, nil)
	f := e.newFeed()
	last := f.post("first", `"forwardedProps": {"budget": "0.5", "graph": {"nodes": [
		{"id": "free", "input": {"prompt": "free"}},
		{"id": "a", "needsApproval": true, "input": {"prompt": "a"}},
		{"id": "sub", "skill": "run", "input": {"budget": "0.1", "graph": {"nodes": [{"id": "b", "needsApproval": true, "input": {"prompt": "b"}}]}}}]}}`).end()
	id := f.runID()
	equal(t, "interrupts", last.Get("outcome.interrupts.#.reason").Raw, `["confirmation","confirmation"]`)
	equal(t, "state", f.at(`[run.state,approvals.#,nodes.a.state,nodes.sub/b.state]`), `["waiting",2,"waiting","waiting"]`)

	resume := resuming(last, `{"approved": true}`, `true`)
	input := `{"threadId": "t", "runId": "r", ` + resume + "}"
	contains(t, e.fetched("POST", "/agui", e.key("default"), input), "403", "approve right")
	contains(t, e.fetched("POST", "/agui", e.key("other", pb.Right_RIGHT_READ, pb.Right_RIGHT_APPROVE), input), "404")
	e.restart()
	watcher := e.feed(id)
	for range 2 { // the second is a reconnect
		equal(t, "resumed", f.post("second", resume).end().Get("[runId,outcome.type]").Raw, `["second","success"]`)
		equal(t, "runs", len(f.all("RUN_STARTED")), 1)
		equal(t, "text", f.said(), "re: a|re: b|re: free")
	}
	contains(t, e.fetched("POST", "/agui", testbed.AdminKey, `{"threadId": "t", "runId": "r", `+resuming(last, "false", "false")+"}"), "already approved")

	// Field case 21: a resumed run states each call's usage once.
	run := e.await(id)
	watcher.end()
	var tokens int64
	for _, finished := range watcher.all("RUN_FINISHED") {
		for _, n := range finished.Get("usage.#.totalTokens").Array() {
			tokens += n.Int()
		}
	}
	equal(t, "tokens", tokens, run.GetLedger().GetTokens())
	equal(t, "watched", watcher.said()+" "+watcher.balance(), f.said()+" "+balance(run))
	e.matchesBill(run)
}

func TestFeedIsToppedUpTwice(t *testing.T) {
	e := newEnv(t, atCap, files{"tiers.yaml": testbed.Flat})
	f := e.newFeed()
	last := f.post("first", `"forwardedProps": {"budget": "0", "pause": true, "graph": {"nodes": [
		{"id": "a", "input": {"prompt": "a", "maxTokens": 100}}, {"id": "b", "after": ["a"], "input": {"prompt": "b", "maxTokens": 100}}]}}`).end()
	equal(t, "first pause", f.at("[run.state,run.pause.needed,nodes.a.state]"), `["waiting","0.01","waiting"]`)
	last = f.post("second", resuming(last, `{"budget": 0.01}`)).end()
	equal(t, "second pause", f.at("[run.state,budget.spent,nodes.a.state,nodes.b.state]"), `["waiting","0.01","succeeded","waiting"]`)
	equal(t, "outcome", f.post("third", resuming(last, `{"budget": "$0.03"}`)).end().Get("outcome.type").Str, "success")
	equal(t, "balance", f.balance(), "0.02 0 0 0.01")
	e.matchesBill(e.await(f.runID()))
}
