package a2a

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"

	"github.com/stipend-run/stipend/pkg/a2awire"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/services/a2a/internal/index"
)

// task is a run as A2A shows it.
type task struct {
	index.Task
	run *pb.Run
	// remark, if set, opens the question of a task that needs input.
	remark string
}

func (t *task) TaskInfo() a2a.TaskInfo {
	return a2a.TaskInfo{TaskID: a2a.TaskID(t.ID), ContextID: t.Context}
}

func (t *task) state() a2a.TaskState { return index.State(t.run.GetState()) }

// show gives the task, with its first message unless historyLength is zero.
func (t *task) show(historyLength *int) *a2a.Task {
	shown := &a2a.Task{ID: a2a.TaskID(t.ID), ContextID: t.Context, Status: t.status(), Metadata: t.bill(), Artifacts: t.artifacts()}
	if historyLength == nil || *historyLength > 0 {
		shown.History = []*a2a.Message{t.first()}
	}
	return shown
}

func (t *task) first() *a2a.Message {
	message := new(a2a.Message)
	_ = json.Unmarshal([]byte(t.Message), message) // only a caller of StartRun could have spoilt it, and only for its own task
	message.TaskID, message.ContextID = a2a.TaskID(t.ID), t.Context
	return message
}

func (t *task) artifacts() []*a2a.Artifact {
	if t.run.GetAnswer() == "" {
		return nil
	}
	name := "answer"
	if t.run.GetPartial() {
		name = "partial answer"
	}
	return []*a2a.Artifact{{ID: "answer", Name: name, Parts: a2a.ContentParts{a2a.NewTextPart(t.run.GetAnswer())}}}
}

func (t *task) bill() map[string]any {
	book := t.run.GetLedger()
	bill := a2awire.Bill{
		Ceiling: a2awire.Decimal(book.GetBudget()), Currency: book.GetCurrency(), Partial: t.run.GetPartial(), Simulated: t.run.GetSimulated(),
		Spent: a2awire.Decimal(book.GetSpent()), Unconfirmed: a2awire.Decimal(book.GetUnconfirmed()), Held: a2awire.Decimal(book.GetHeld()),
	}
	if t.state() == a2a.TaskStateInputRequired {
		if bill.WaitsFor = a2awire.ForTopUp; len(t.run.GetApprovals()) > 0 {
			bill.WaitsFor = a2awire.ForApproval
		}
	}
	return map[string]any{a2awire.Budget: a2awire.Object(bill)}
}

func (t *task) status() a2a.TaskStatus {
	status, at := a2a.TaskStatus{State: t.state()}, t.Updated
	if t.run.GetEnded() != nil {
		at = t.run.GetEnded().AsTime()
	}
	at = at.Truncate(time.Millisecond)
	status.Timestamp = &at
	var parts []*a2a.Part
	if status.State == a2a.TaskStateInputRequired {
		parts = t.question()
	} else if t.run.GetReason() != "" {
		parts = []*a2a.Part{a2a.NewTextPart(t.run.GetReason())}
	}
	if parts != nil {
		status.Message = a2a.NewMessageForTask(a2a.MessageRoleAgent, t, parts...)
		status.Message.ID = fmt.Sprint(t.ID, "-", at.UnixMilli())
	}
	return status
}

// question says what the run waits for and how to answer, once for people and once for programs.
func (t *task) question() []*a2a.Part {
	lines, data, currency := []string{t.remark}, map[string]any{}, t.run.GetLedger().GetCurrency()
	var approvals []any
	for _, a := range t.run.GetApprovals() {
		lines = append(lines, fmt.Sprintf(`May %s be called with %s? Reply "approve %s" or "reject %[3]s".`, a.GetTool(), a.GetArguments(), a.GetId()))
		approvals = append(approvals, map[string]any{
			"approvalId": a.GetId(), "tool": a.GetTool(), "arguments": a.GetArguments(), "price": cmp.Or(a.GetPrice(), "0"),
			"expires": a.GetExpires().AsTime().Format(time.RFC3339),
		})
		data["approvals"] = approvals
	}
	if p := t.run.GetPause(); p != nil {
		lines = append(lines, fmt.Sprintf(`The ceiling of %s %s leaves no room for a call of up to %s. Reply "ceiling" and a new total.`, p.GetBudget(), currency, p.GetNeeded()))
		data["topUp"] = map[string]any{"ceiling": p.GetBudget(), "needed": p.GetNeeded(), "expires": p.GetExpires().AsTime().Format(time.RFC3339)}
	}
	return []*a2a.Part{a2a.NewTextPart(strings.TrimSpace(strings.Join(lines, "\n"))), a2a.NewDataPart(data)}
}

func (t *task) update() *a2a.TaskStatusUpdateEvent {
	return &a2a.TaskStatusUpdateEvent{TaskID: a2a.TaskID(t.ID), ContextID: t.Context, Status: t.status(), Metadata: t.bill()}
}

// news is what a listener would want to be told again if it changed: the state, the questions and the spend.
func (t *task) news() string {
	words := []string{string(t.state()), t.run.GetLedger().GetBudget(), t.run.GetLedger().GetSpent()}
	for _, a := range t.run.GetApprovals() {
		words = append(words, a.GetId())
	}
	return strings.Join(words, " ")
}
