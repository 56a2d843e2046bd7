package tools

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"

	"github.com/stipend-run/stipend/pkg/a2awire"
	"github.com/stipend-run/stipend/pkg/config"
	"github.com/stipend-run/stipend/pkg/money"
)

const (
	// partingTime is how long a remote agent gets to name its task, and again to end it and send its bill, once we have stopped waiting.
	partingTime = 30 * time.Second
	// A task is asked after this often, besides whenever its stream has news.
	firstPoll = 50 * time.Millisecond
	lastPoll  = 5 * time.Second
)

var peerArguments = Arguments(`"task": {"type": "string", "minLength": 1, "description": "All that it needs to know"},
	"budget": {"type": ["string", "number"], "description": "The most that it may spend, if less than its price"}`, "task")

// Grant is what a remote agent's task may cost: the amount that is asked for, if any, but never more than the agent's price.
func Grant(price money.Amount, asked any) (money.Amount, error) {
	if asked == nil || asked == "" {
		return price, nil
	}
	amount, err := money.Parse(plain(asked))
	if err != nil || amount == 0 {
		return price, fmt.Errorf("the budget %.40q is not an amount above zero", plain(asked))
	}
	return min(amount, price), nil
}

// For returns the tool as one call uses it. A remote agent's price is that call's grant.
func (t *Tool) For(arguments any) *Tool {
	if t == nil || t.peer == nil {
		return t
	}
	given, _ := arguments.(map[string]any)
	one := *t
	grant, _ := Grant(*t.Price, given["budget"]) // the call itself reports a bad one
	one.Price = &grant
	return &one
}

// delegation is one call's task at a remote agent.
type delegation struct {
	*contact
	// task is the newest that is known of it.
	task *a2a.Task
}

// peer hands a task to a remote agent. The task's id goes on disk as the call's resource, so the next process goes on waiting for it.
// The tool keeps its own deadline, and has no Timeout for a stopping server to wait out.
func (b *Box) peer(p *config.Peer, terms config.Terms) *Tool {
	tool := &Tool{Description: "Hand a task to a remote agent. " + p.Description, Arguments: peerArguments(), Terms: terms, peer: p}
	tool.Lasts, tool.Timeout = p.Timeout+2*partingTime, 0
	tool.Do = func(ctx context.Context, call *Call) Result { return b.delegate(ctx, p, call, false) }
	tool.undo = func(ctx context.Context, call *Call) Result { return b.delegate(ctx, p, call, true) }
	return tool
}

func (b *Box) delegate(ctx context.Context, p *config.Peer, call *Call, resumed bool) Result {
	ctx, cancel := context.WithDeadlineCause(ctx, call.Started.Add(p.Timeout), fmt.Errorf("it did not end within its timeout of %v", p.Timeout))
	defer cancel()
	// What must not be cut short by a cancel runs in lasting.
	lasting, part := context.WithCancel(call.Life)
	defer part()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(partingTime, part) })()

	grant, err := Grant(*p.Price, call.Arguments["budget"])
	if call.Held > 0 { // whatever the configuration says by now
		grant = call.Held
	}
	if err != nil {
		return failed("%w", err)
	}
	d := &delegation{contact: &contact{box: b, Peer: p, call: call}, task: &a2a.Task{ID: a2a.TaskID(call.Resource)}}
	if resumed {
		for pause := firstPoll; d.discover(lasting) != nil && sleep(lasting, pause, nil); {
			pause = min(2*pause, lastPoll)
		}
		// Only an agent with the budget extension promises to know a message again.
		if d.client == nil || d.task.ID == "" && (!d.budgeted || ctx.Err() != nil) {
			return d.lost(errInterrupted)
		}
	} else if err := d.discover(ctx); err != nil {
		return failed("%w", err)
	}
	if d.task.ID == "" {
		if result, over := d.send(ctx, lasting, grant, resumed); over {
			return result
		}
	}
	why := d.await(ctx, stuck)
	if why == nil && !d.task.Status.State.Terminal() {
		why = fmt.Errorf("the agent needs input that a run cannot give: %s", statusText(d.task))
	}
	if why != nil && call.Life.Err() == nil && !errors.Is(why, a2a.ErrTaskNotFound) {
		d.cancel()
	}
	return d.result(why)
}

// lost leaves the grant unconfirmed, or the call to the next start if this one is stopping.
func (d *delegation) lost(err error) Result {
	result := lost(err)
	result.Unfinished = d.call.Life.Err() != nil
	return result
}

// send starts the task, and puts its id on disk. The call is over if that fails, or if the agent answers with no task.
func (d *delegation) send(ctx, lasting context.Context, grant money.Amount, sentBefore bool) (_ Result, over bool) {
	message := &a2a.Message{ID: d.call.Key, Role: a2a.MessageRoleUser, Parts: a2a.ContentParts{a2a.NewTextPart(d.call.text("task"))}, Extensions: []string{a2awire.Budget}}
	message.SetMeta(a2awire.Budget, a2awire.Object(a2awire.Grant{Ceiling: a2awire.Decimal(grant.String()), Currency: d.call.Currency}))
	if d.Skill != "" {
		message.SetMeta(a2awire.SkillKey, d.Skill)
	}
	request := &a2a.SendMessageRequest{Message: message, Config: &a2a.SendMessageConfig{ReturnImmediately: true, HistoryLength: new(0)}}
	for tries, pause := 1, firstPoll; ; tries, pause = tries+1, 4*pause {
		d.connected.Store(false)
		reply, err := d.client.SendMessage(lasting, request)
		switch reply := reply.(type) {
		case *a2a.Message:
			if err == nil {
				text, _ := a2awire.Text(reply.Parts)
				return d.billed(Result{Output: text, Source: d.origin.String()}, reply.Metadata), true
			}
		case *a2a.Task:
			if err == nil && reply.ID != "" {
				d.task = reply
				if err := d.call.Created(string(reply.ID)); err != nil {
					return d.lost(err), true
				}
				return Result{}, false
			}
		}
		err = cause(ctx, cmp.Or(err, errors.New("the agent's reply names no task")))
		if !sentBefore && (!d.connected.Load() || refusal(err)) {
			return failed("the agent did not take the task: %w", err), true
		} else if sentBefore = true; !d.budgeted || tries > leastTries || !sleep(ctx, pause, nil) {
			return d.lost(err), true
		}
	}
}

// refusal reports whether an error says that no work began.
func refusal(err error) bool {
	return slices.ContainsFunc([]error{
		a2a.ErrUnauthenticated, a2a.ErrUnauthorized, a2a.ErrParseError, a2a.ErrInvalidRequest, a2a.ErrInvalidParams, a2a.ErrMethodNotFound,
		a2a.ErrUnsupportedOperation, a2a.ErrUnsupportedContentType, a2a.ErrVersionNotSupported, a2a.ErrExtensionSupportRequired,
	}, func(kind error) bool { return errors.Is(err, kind) })
}

func ended(task *a2a.Task) bool { return task.Status.State.Terminal() }

// stuck holds for a task that has ended, or that waits for us. An approval is for the agent's own people to give.
func stuck(task *a2a.Task) bool {
	state := task.Status.State
	return ended(task) || state == a2a.TaskStateAuthRequired || state == a2a.TaskStateInputRequired && billOf(task.Metadata).WaitsFor != a2awire.ForApproval
}

// await asks after the task until a condition holds. It outlasts an agent that goes away, but not one that has forgotten the task.
func (d *delegation) await(ctx context.Context, until func(*a2a.Task) bool) error {
	if until(d.task) {
		return nil
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	news := make(chan struct{}, 1)
	if d.client.Card().Capabilities.Streaming {
		go d.listen(ctx, d.task.ID, news)
	}
	for pause := firstPoll; ; pause = min(2*pause, lastPoll) {
		switch err := d.ask(ctx); {
		case errors.Is(err, a2a.ErrTaskNotFound):
			return fmt.Errorf("the agent has forgotten it: %w", a2a.ErrTaskNotFound)
		case until(d.task):
			return nil
		case !sleep(ctx, pause, news):
			return context.Cause(ctx)
		}
	}
}

func (d *delegation) ask(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, partingTime)
	defer cancel()
	task, err := d.client.GetTask(ctx, &a2a.GetTaskRequest{ID: d.task.ID, HistoryLength: new(0)})
	if err == nil && task != nil && task.ID == d.task.ID {
		d.task = task
	}
	return err
}

// listen signals when the task's stream says that it has stopped working, and when that stream ends.
func (d *delegation) listen(ctx context.Context, id a2a.TaskID, news chan<- struct{}) {
	signal := func() {
		select {
		case news <- struct{}{}:
		default:
		}
	}
	defer signal()
	for event, err := range d.client.SubscribeToTask(ctx, &a2a.SubscribeToTaskRequest{ID: id}) {
		if update, ok := event.(*a2a.TaskStatusUpdateEvent); err != nil || ok && update.Status.State != a2a.TaskStateWorking {
			signal()
		}
	}
}

// sleep reports false if the context has ended.
func sleep(ctx context.Context, pause time.Duration, wake <-chan struct{}) bool {
	select {
	case <-time.After(pause):
	case <-wake:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// cancel asks the agent to end the task, and waits a while for its bill.
func (d *delegation) cancel() {
	ctx, stop := context.WithTimeout(d.call.Life, partingTime)
	defer stop()
	for tries, pause := 1, firstPoll; ; tries, pause = tries+1, 4*pause {
		task, err := d.client.CancelTask(ctx, &a2a.CancelTaskRequest{ID: d.task.ID})
		if err == nil && task != nil && task.ID == d.task.ID {
			d.task = task
		}
		if err == nil || errors.Is(err, a2a.ErrTaskNotCancelable) {
			_ = d.await(ctx, ended) // the result says if it has not ended
			return
		} else if refusal(err) || tries > leastTries || !sleep(ctx, pause, nil) {
			_ = d.ask(ctx) // it may have ended by itself
			return
		}
	}
}
