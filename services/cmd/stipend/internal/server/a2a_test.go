package server_test

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2aclient"
	"github.com/a2aproject/a2a-go/v2/a2aclient/agentcard"
	"github.com/a2aproject/a2a-go/v2/a2acompat/a2av0"
	"github.com/a2aproject/a2a-go/v2/a2acrypto"
	grpcv0 "github.com/a2aproject/a2a-go/v2/a2agrpc/v0"
	grpcv1 "github.com/a2aproject/a2a-go/v2/a2agrpc/v1"
	"github.com/tidwall/gjson"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/stipend-run/stipend/internal/testbed"
	"github.com/stipend-run/stipend/pkg/a2awire"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
)

const a2aAgents = "agents:\n  writer: {description: Writes., tools: [look]}\n  poster: {description: Posts., tools: [post]}"

// a2aScript has an agent that can post do so once. Any other call says "ok".
func a2aScript(r *request) reply {
	if body := r.Body.Raw; strings.Contains(body, `"name":"post"`) && !strings.Contains(body, `"role":"tool"`) {
		return testbed.Calls("post", "{}")
	}
	return reply{Text: "ok"}
}

func newA2AEnv(t *testing.T, more files) (*env, *toolAPI) {
	api := newToolAPI(t)
	more = api.with(more)
	more["agents.yaml"] += a2aAgents
	return newEnv(t, a2aScript, more), api
}

type bearer struct {
	a2aclient.PassthroughInterceptor
	key string
}

func (b bearer) Before(ctx context.Context, req *a2aclient.Request) (context.Context, any, error) {
	req.ServiceParams.Append("Authorization", "Bearer "+b.key)
	return ctx, nil, nil
}

// card is the public card, as the SDK verifies it.
func (e *env) card() *a2a.AgentCard {
	e.t.Helper()
	keys := a2acrypto.NewJWKSKeyResolver(nil, []string{e.URL + "/.well-known/jwks.json"})
	resolver := agentcard.Resolver{CardParser: a2av0.NewAgentCardParser(), Verifier: a2acrypto.NewVerifier(a2acrypto.VerifierConfig{KeyResolver: keys})}
	card, err := resolver.Resolve(e.ctx, e.URL)
	e.must(err)
	equal(e.t, "signatures", len(card.Signatures), 3)
	return card
}

// peer is the SDK's client on the card's nth interface.
func (e *env) peer(n int, key string) *a2aclient.Client {
	e.t.Helper()
	plain := grpc.WithTransportCredentials(insecure.NewCredentials())
	c, err := a2aclient.NewFromEndpoints(e.ctx, e.card().SupportedInterfaces[n:n+1], a2aclient.WithCallInterceptors(bearer{key: cmp.Or(key, testbed.AdminKey)}),
		grpcv1.WithGRPCTransport(plain), grpcv0.WithGRPCTransport(plain), a2av0.WithJSONRPCTransport(a2av0.JSONRPCTransportConfig{}), a2av0.WithRESTTransport(a2av0.RESTTransportConfig{}))
	e.must(err)
	e.t.Cleanup(func() { _ = c.Destroy() })
	return c
}

func asking(skill, text string, grant map[string]any) *a2a.SendMessageRequest {
	message := a2a.NewMessage(a2a.MessageRoleUser, a2a.NewTextPart(text))
	if message.SetMeta(a2awire.SkillKey, skill); grant != nil {
		message.SetMeta(a2awire.Budget, grant)
	}
	return &a2a.SendMessageRequest{Message: message}
}

func answering(task *a2a.Task, part *a2a.Part) *a2a.SendMessageRequest {
	return &a2a.SendMessageRequest{Message: a2a.NewMessageForTask(a2a.MessageRoleUser, task, part)}
}

func (e *env) say(c *a2aclient.Client, req *a2a.SendMessageRequest, want a2a.TaskState) *a2a.Task {
	e.t.Helper()
	result, err := c.SendMessage(e.ctx, req)
	e.must(err)
	task := result.(*a2a.Task)
	if task.Status.State != want {
		e.t.Fatalf("got %s, want %s", at(task, "status"), want)
	}
	return task
}

func at(value any, path string) string {
	data, _ := json.Marshal(value)
	return gjson.GetBytes(data, path).String()
}

func billed(task a2a.Event, field string) string { return at(task.Meta()[a2awire.Budget], field) }

func is(t *testing.T, err, want error, parts ...string) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got %v, want %v", err, want)
	}
	contains(t, err.Error(), parts...)
}

func TestA2AOnEveryBindingAndVersion(t *testing.T) {
	e, _ := newA2AEnv(t, nil)
	equal(t, "skills", at(e.card(), "skills.#.id"), `["stipend.plan","poster","writer"]`)
	var runs []*pb.Run
	for n := range e.card().SupportedInterfaces {
		t.Log("interface", n)
		c := e.peer(n, "")
		done := e.say(c, asking("writer", "Write.", map[string]any{"ceiling": "0.5", "currency": "usd"}), a2a.TaskStateCompleted)
		run := e.await(string(done.ID))
		equal(t, "answer and bill", at(done, "artifacts.0.parts.0.text")+billed(done, "ceiling")+billed(done, "spent"), "ok0.5"+run.GetLedger().GetSpent())
		got, err := c.GetTask(e.ctx, &a2a.GetTaskRequest{ID: done.ID, HistoryLength: new(5)})
		e.must(err)
		equal(t, "history", at(got, "history.0.parts.0.text"), "Write.")
		_, err = c.CancelTask(e.ctx, &a2a.CancelTaskRequest{ID: done.ID})
		contains(t, fmt.Sprint(err), "has ended")

		var last a2a.Event
		for event, err := range c.SendStreamingMessage(e.ctx, asking("poster", "Post.", nil)) {
			e.must(err)
			last = event
		}
		equal(t, "the stream's end", at(last, "status.state")+" "+billed(last, "waitsFor"), "TASK_STATE_INPUT_REQUIRED approval")
		id := last.TaskInfo().TaskID
		for event, err := range c.SubscribeToTask(e.ctx, &a2a.SubscribeToTaskRequest{ID: id}) {
			e.must(err)
			if _, first := event.(*a2a.Task); first {
				_, err = c.CancelTask(e.ctx, &a2a.CancelTaskRequest{ID: id})
				e.must(err)
			}
			last = event
		}
		equal(t, "the subscription's end", at(last, "status.state"), "TASK_STATE_CANCELED")
		runs = append(runs, run, e.await(string(id)))

		if _, err = e.peer(n, "stp_wrong").GetTask(e.ctx, &a2a.GetTaskRequest{ID: id}); err == nil {
			t.Error("a wrong key read a task")
		}
	}
	e.matchesBill(runs...)
}

func TestA2AApprovalsAndTopUpsAreInputRequired(t *testing.T) {
	e, api := newA2AEnv(t, nil)
	c, plain := e.peer(0, ""), e.peer(0, e.key("acme", pb.Right_RIGHT_RUN, pb.Right_RIGHT_READ))
	task := e.say(plain, asking("poster", "Post.", nil), a2a.TaskStateInputRequired)
	yes := a2a.NewDataPart(map[string]any{"approvalId": at(task, "status.message.parts.1.data.approvals.0.approvalId"), "approve": true})
	_, err := plain.SendMessage(e.ctx, answering(task, yes))
	is(t, err, a2a.ErrUnauthorized, "approve right")
	contains(t, at(e.say(c, answering(task, a2a.NewTextPart("yes")), a2a.TaskStateInputRequired), "status.message"), "does not answer", "approve "+string(task.ID))
	_, err = c.SendMessage(e.ctx, answering(task, a2a.NewTextPart("approve "+string(task.ID)+".a9")))
	is(t, err, a2a.ErrInvalidParams, "no approval")
	equal(t, "calls before the approval", api.got(), "")
	e.say(c, answering(task, yes), a2a.TaskStateCompleted)
	equal(t, "calls", api.got(), "/post {}")
	_, err = c.SendMessage(e.ctx, answering(task, yes))
	is(t, err, a2a.ErrUnsupportedOperation, "has ended")

	task = e.say(c, asking("writer", "Write.", map[string]any{"ceiling": 0.000001, "pause": true}), a2a.TaskStateInputRequired)
	equal(t, "waits for", billed(task, "waitsFor"), "top-up")
	equal(t, "ceiling", billed(e.say(c, answering(task, a2a.NewTextPart("Ceiling $0.50")), a2a.TaskStateCompleted), "ceiling"), "0.5")
	equal(t, "partial", billed(e.say(c, asking("writer", "Write.", map[string]any{"ceiling": "0"}), a2a.TaskStateFailed), "partial"), "true")
}

func TestA2ATasksAreRebuiltListedAndKeptApart(t *testing.T) {
	e, _ := newA2AEnv(t, nil)
	key := e.key("acme", pb.Right_RIGHT_RUN, pb.Right_RIGHT_READ)
	c := e.peer(1, key)
	first := e.say(c, asking("writer", "My name is Ana.", nil), a2a.TaskStateCompleted)
	next := asking("writer", "Who am I?", nil)
	next.Message.ContextID = first.ContextID
	second := e.say(c, next, a2a.TaskStateCompleted)
	contains(t, e.mock.Bill()[1].Prompt, "Who am I?", "User: My name is Ana.", "Assistant: ok")
	planned := asking("stipend.plan", "Think.", nil)
	third, signer := e.say(c, planned, a2a.TaskStateCompleted), at(e.card(), "signatures.0.protected")
	notTask := e.run(&pb.StartRunRequest{Prompt: "Think.", Principal: "acme"})

	calls := len(e.mock.Bill())
	e.options.Listen = strings.TrimPrefix(e.URL, "http://")
	e.server.Stop()
	e.must(os.RemoveAll(filepath.Join(e.options.DataDir, "projections")))
	e.up()
	equal(t, "the card's key", at(e.card(), "signatures.0.protected"), signer)
	equal(t, "a repeat", e.say(c, next, a2a.TaskStateCompleted).ID, second.ID)
	equal(t, "a repeat", e.say(c, planned, a2a.TaskStateCompleted).ID, third.ID)
	equal(t, "calls", len(e.mock.Bill()), calls)

	list := func(c *a2aclient.Client, req a2a.ListTasksRequest) (ids []a2a.TaskID) {
		for req.PageSize = 2; ; {
			page, err := c.ListTasks(e.ctx, &req)
			e.must(err)
			for _, task := range page.Tasks {
				ids = append(ids, task.ID)
			}
			if req.PageToken = page.NextPageToken; req.PageToken == "" {
				equal(t, "total", page.TotalSize, len(ids))
				return ids
			}
		}
	}
	equal(t, "all", at(list(c, a2a.ListTasksRequest{}), "@this"), at([]a2a.TaskID{third.ID, second.ID, first.ID}, "@this"))
	equal(t, "in the context", len(list(c, a2a.ListTasksRequest{ContextID: first.ContextID})), 2)
	equal(t, "working", len(list(c, a2a.ListTasksRequest{Status: a2a.TaskStateWorking})), 0)
	equal(t, "recent", list(c, a2a.ListTasksRequest{StatusTimestampAfter: third.Status.Timestamp})[0], third.ID)
	_, err := c.GetTask(e.ctx, &a2a.GetTaskRequest{ID: a2a.TaskID(notTask.GetId())})
	is(t, err, a2a.ErrTaskNotFound)

	other := e.peer(0, e.key("acme2", pb.Right_RIGHT_RUN, pb.Right_RIGHT_READ))
	equal(t, "another tenant's", len(list(other, a2a.ListTasksRequest{})), 0)
	_, err = other.GetTask(e.ctx, &a2a.GetTaskRequest{ID: first.ID})
	is(t, err, a2a.ErrTaskNotFound)
	e.say(other, next, a2a.TaskStateCompleted)
	if prompt := e.mock.Bill()[calls].Prompt; strings.Contains(prompt, "Ana") {
		t.Errorf("another tenant got the conversation: %s", prompt)
	}
}

func TestA2ARefusesBadMessagesBeforeSpending(t *testing.T) {
	e, _ := newA2AEnv(t, nil)
	c := e.peer(0, "")
	for cause, req := range map[string]*a2a.SendMessageRequest{
		`"celing"`:       asking("writer", "Hi.", map[string]any{"celing": "1"}),
		"bills in USD":   asking("writer", "Hi.", map[string]any{"ceiling": "1", "currency": "EUR"}),
		"lots":           asking("writer", "Hi.", map[string]any{"ceiling": "lots"}),
		"id of a skill":  asking("painter", "Hi.", nil),
		"is not read":    {Message: asking("writer", "Hi.", nil).Message, Metadata: map[string]any{"budget": "1"}},
		"has no text":    asking("writer", " ", nil),
		"give a message": {Message: &a2a.Message{ID: "1", Role: a2a.MessageRoleUser}},
		"allow_private":  {Message: asking("writer", "Hi.", nil).Message, Config: &a2a.SendMessageConfig{PushConfig: &a2a.PushConfig{URL: e.URL}}},
	} {
		_, err := c.SendMessage(e.ctx, req)
		is(t, err, a2a.ErrInvalidParams, cause)
	}
	_, err := c.SendMessage(e.ctx, &a2a.SendMessageRequest{Message: a2a.NewMessage(a2a.MessageRoleUser, a2a.NewRawPart([]byte{0xff}))})
	is(t, err, a2a.ErrUnsupportedContentType)
	_, err = e.peer(2, e.key("acme", pb.Right_RIGHT_RUN)).SendMessage(e.ctx, asking("writer", "Hi.", nil))
	is(t, err, a2a.ErrUnauthorized, "read right")
	equal(t, "calls", len(e.mock.Bill()), 0)

	request, _ := http.NewRequestWithContext(e.ctx, http.MethodGet, e.URL+"/.well-known/agent-card.json", nil)
	request.Host = "other.invalid"
	response, err := http.DefaultClient.Do(request)
	e.must(err)
	defer response.Body.Close()
	card, _ := io.ReadAll(response.Body)
	equal(t, "a card for a host that only the request names", gjson.GetBytes(card, "[url,signatures]").Raw, `["http://other.invalid/a2a"]`)
}

func TestA2APushOutlastsFailuresAndARestart(t *testing.T) {
	var up atomic.Bool
	attempts, taken := make(chan struct{}, 1000), make(chan string, 10)
	receiver := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if body, _ := io.ReadAll(r.Body); up.Load() {
			taken <- strings.Join([]string{r.Header.Get("Authorization"), r.Header.Get("A2A-Notification-Token"), gjson.GetBytes(body, "task.status.state").Str}, " ")
		} else {
			w.WriteHeader(http.StatusBadGateway)
			attempts <- struct{}{}
		}
	}))
	t.Cleanup(receiver.Close)
	e, _ := newA2AEnv(t, files{"a2a.yaml": "push: {backoff: 20ms, max_backoff: 50ms, allow_private: ['" + receiver.Listener.Addr().String() + "']}"})
	req := asking("poster", "Post.", nil)
	req.Config = &a2a.SendMessageConfig{PushConfig: &a2a.PushConfig{ID: "mine", URL: receiver.URL, Token: "t", Auth: &a2a.PushAuthInfo{Scheme: "Bearer", Credentials: "hush-hush"}}}
	task := e.say(e.peer(0, ""), req, a2a.TaskStateInputRequired)
	<-attempts
	<-attempts
	e.restart()
	up.Store(true)
	equal(t, "the first", <-taken, "Bearer hush-hush t TASK_STATE_INPUT_REQUIRED")

	c := e.peer(2, "")
	hooks, err := c.ListTaskPushConfigs(e.ctx, &a2a.ListTaskPushConfigRequest{TaskID: task.ID})
	e.must(err)
	if shown := at(hooks, "@this") + at(e.events(string(task.ID)), "@this"); len(hooks) != 1 || strings.Contains(shown, "hush") {
		t.Errorf("got %s", shown)
	}
	e.say(c, answering(task, a2a.NewTextPart("reject "+string(task.ID)+".a1 not today")), a2a.TaskStateCompleted)
	equal(t, "the last", <-taken, "Bearer hush-hush t TASK_STATE_COMPLETED")
	e.must(c.DeleteTaskPushConfig(e.ctx, &a2a.DeleteTaskPushConfigRequest{TaskID: task.ID, ID: "mine"}))
	_, err = c.GetTaskPushConfig(e.ctx, &a2a.GetTaskPushConfigRequest{TaskID: task.ID, ID: "mine"})
	is(t, err, a2a.ErrTaskNotFound)
}

func TestA2AReadsJSONAsOtherClientsWriteIt(t *testing.T) {
	e, _ := newA2AEnv(t, nil)
	post := func(path, body string) gjson.Result {
		request, _ := http.NewRequestWithContext(e.ctx, http.MethodPost, e.URL+"/a2a"+path, strings.NewReader(body))
		request.Header = http.Header{"Authorization": {"Bearer " + testbed.AdminKey}, "A2a-Version": {"1.0"}}
		response, err := http.DefaultClient.Do(request)
		e.must(err)
		defer response.Body.Close()
		data, _ := io.ReadAll(response.Body)
		return gjson.ParseBytes(data)
	}
	task := post("/message:send", "\ufeff"+`{"message": {"message_id": "1", "context_id": "mine", "role": "ROLE_USER", "parts": [{"data": {"my_key": 1}}], "metadata": {"skill": "writer"}}}`).Get("task")
	equal(t, "context", task.Get("contextId").Str, "mine")
	contains(t, e.mock.Bill()[0].Prompt, `{"my_key":1}`)
	id := task.Get("id").Str
	equal(t, "a stream that cannot begin", post("/tasks/"+id+":subscribe", "").Get("error.code").Int(), http.StatusBadRequest)
	equal(t, "a deletion", post("", `{"jsonrpc": "2.0", "id": 7, "method": "DeleteTaskPushNotificationConfig", "params": {"task_id": "`+id+`", "id": "x"}}`).Get("[id,result]").Raw, "[7,{}]")
}
