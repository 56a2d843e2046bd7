package server_test

import (
	"encoding/json"
	"fmt"
	"io"
	"iter"
	"net/http"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
	"github.com/tmaxmax/go-sse"

	"github.com/stipend-run/stipend/internal/testbed"
)

// feed is an AG-UI client that fails the test at an event which the protocol forbids.
type feed struct {
	e        *env
	response *http.Response
	next     func() (sse.Event, error, bool)
	events   []gjson.Result

	active   bool
	open     map[string]bool
	messages []*message
	state    map[string]any
}

type message struct {
	ID      string `json:"id"`
	Role    string `json:"role"`
	Content any    `json:"content,omitempty"`
}

// fetched is a response's status and body.
func (e *env) fetched(method, path, key, body string, headers ...string) string {
	got := e.fetch(method, path, key, body, headers...)
	return fmt.Sprint(got.status, " ", got.body)
}

func (e *env) newFeed() *feed { return &feed{e: e} }

func (e *env) feed(runID string) *feed { return e.newFeed().watch(e, runID) }

func (f *feed) watch(at *env, runID string) *feed {
	return f.connect(at, http.MethodGet, "/agui/runs/"+runID, "")
}

// post sends the client's messages, with some more fields of a RunAgentInput.
func (f *feed) post(runID, fields string) *feed {
	messages, err := json.Marshal(append([]*message{}, f.messages...))
	f.e.must(err)
	return f.connect(f.e, http.MethodPost, "/agui", fmt.Sprintf(`{"threadId": "thread", "runId": %q, "messages": %s, %s}`, runID, messages, fields))
}

func (f *feed) connect(at *env, method, path, body string) *feed {
	f.e.t.Helper()
	response, err := at.send(method, path, testbed.AdminKey, body)
	f.e.must(err)
	f.e.t.Cleanup(func() { _ = response.Body.Close() })
	if f.response = response; response.StatusCode != http.StatusOK {
		text, _ := io.ReadAll(f.response.Body)
		f.e.t.Fatalf("%s: %s", f.response.Status, text)
	}
	next, stop := iter.Pull2(sse.Read(f.response.Body, &sse.ReadConfig{MaxEventSize: 10 << 20}))
	f.e.t.Cleanup(stop)
	f.next, f.events, f.active, f.open = next, nil, false, map[string]bool{}
	return f
}

func (f *feed) runID() string { return f.response.Header.Get("Stipend-Run-Id") }

// until reads events until something holds.
func (f *feed) until(done func() bool) *feed {
	f.e.t.Helper()
	for !done() {
		if !f.read() {
			f.e.t.Fatalf("the feed ended early: %v", f.events)
		}
	}
	return f
}

// end reads the rest, and returns the last event.
func (f *feed) end() gjson.Result {
	f.e.t.Helper()
	for more := true; more; {
		more = f.read()
	}
	if f.active {
		f.e.t.Fatalf("the feed ended inside a run: %v", f.events)
	}
	return f.events[len(f.events)-1]
}

func (f *feed) read() bool {
	f.e.t.Helper()
	event, err, ok := f.next()
	if f.e.must(err); ok {
		f.apply(gjson.Parse(event.Data))
	}
	return ok
}

func (f *feed) apply(event gjson.Result) {
	f.e.t.Helper()
	f.events = append(f.events, event)
	kind, id := event.Get("type").Str, event.Get("messageId").Str
	must := func(ok bool) {
		if f.e.t.Helper(); !ok {
			f.e.t.Fatalf("%s is out of order, with %v open, in %v", event.Raw, f.open, f.events)
		}
	}
	must(f.active == (kind != "RUN_STARTED"))
	family, verb := kind[:max(strings.LastIndexByte(kind, '_'), 0)], kind[strings.LastIndexByte(kind, '_')+1:]
	name := fmt.Sprint(family, " ", event.Get("subagentRunId").Str, event.Get("stepName").Str, event.Get("toolCallId").Str, id)
	switch {
	case family == "RUN":
		must(len(f.open) == 0)
		f.active = verb == "STARTED"
	case verb == "START" || verb == "STARTED":
		must(!f.open[name])
		f.open[name] = true
	case verb == "CONTENT" || verb == "ARGS":
		must(f.open[name])
	case verb == "END" || verb == "FINISHED" || verb == "ERROR":
		must(f.open[name])
		delete(f.open, name)
	}
	i := slices.IndexFunc(f.messages, func(m *message) bool { return m.ID == id })
	switch kind {
	case "MESSAGES_SNAPSHOT":
		f.messages = nil
		f.e.must(json.Unmarshal([]byte(event.Get("messages").Raw), &f.messages))
	case "TEXT_MESSAGE_START":
		if i < 0 {
			f.messages = append(f.messages, &message{id, "assistant", ""})
		}
	case "TEXT_MESSAGE_CONTENT":
		f.messages[i].Content = f.messages[i].Content.(string) + event.Get("delta").Str
	case "STATE_SNAPSHOT":
		f.state = event.Get("snapshot").Value().(map[string]any)
	case "STATE_DELTA":
		for _, op := range event.Get("delta").Array() {
			into, key := f.state, op.Get("path").Str[1:]
			if node, ok := strings.CutPrefix(key, "nodes/"); ok {
				into, key = f.state["nodes"].(map[string]any), strings.ReplaceAll(node, "~1", "/")
			}
			into[key] = op.Get("value").Value()
		}
	}
}

// said joins the assistant's messages, in the order of their text.
func (f *feed) said() string {
	var texts []string
	for _, m := range f.messages {
		if text, _ := m.Content.(string); m.Role == "assistant" && text != "" {
			texts = append(texts, text)
		}
	}
	slices.Sort(texts)
	return strings.Join(texts, "|")
}

func (f *feed) saying(text string) *feed {
	f.e.t.Helper()
	return f.until(func() bool { return f.said() == text })
}

// at reads the state.
func (f *feed) at(path string) string {
	state, err := json.Marshal(f.state)
	f.e.must(err)
	return gjson.GetBytes(state, path).String()
}

// balance is as the function of that name gives a run's.
func (f *feed) balance() string {
	return strings.Join([]string{f.at("budget.spent"), f.at("budget.unconfirmed"), f.at("budget.held"), f.at("budget.remaining")}, " ")
}

func (f *feed) all(kind string) []gjson.Result {
	return slices.DeleteFunc(slices.Clone(f.events), func(e gjson.Result) bool { return e.Get("type").Str != kind })
}
