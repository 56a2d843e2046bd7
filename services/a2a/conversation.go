package a2a

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"connectrpc.com/connect/v2"
	"github.com/a2aproject/a2a-go/v2/a2a"

	"github.com/stipend-run/stipend/pkg/a2awire"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/principal"
	"github.com/stipend-run/stipend/services/a2a/internal/index"
)

// Every call of a task pays for the conversation that it is given, so that is kept short.
const (
	mostEarlier      = 20
	mostEarlierBytes = 64 << 10
)

// earlier returns the tasks that a message refers to, and then the payer's in its context, newest first.
func (s *Service) earlier(ctx context.Context, payer principal.Path, message *a2a.Message) (tasks []*task, err error) {
	if len(message.ReferenceTasks) > mostEarlier {
		return nil, fail(a2a.ErrInvalidParams, "a message refers to at most %d tasks", mostEarlier)
	}
	for _, id := range message.ReferenceTasks {
		t, err := s.find(ctx, id)
		if err != nil {
			return nil, err
		}
		tasks = append(tasks, t)
	}
	if message.ContextID == "" {
		return tasks, nil
	}
	listed, err := s.index.List(ctx, index.Query{Under: payer, Context: message.ContextID, Limit: mostEarlier})
	if err != nil {
		return nil, err
	}
	more, err := s.readAll(ctx, slices.DeleteFunc(listed, func(t index.Task) bool { return slices.Contains(message.ReferenceTasks, a2a.TaskID(t.ID)) }))
	return append(tasks, more...), err
}

// recount tells what was asked and answered, oldest first, in as many of the tasks as fit.
func recount(earlier []*task) string {
	var turns []string
	room := mostEarlierBytes
	for _, t := range earlier {
		if t.run.GetAnswer() == "" || room <= 0 {
			continue
		}
		asked, _ := a2awire.Text(t.first().Parts)
		turn := "User: " + asked + "\nAssistant: " + t.run.GetAnswer()
		if room -= len(turn); room < 0 {
			turn = "…" + strings.ToValidUTF8(turn[-room:], "")
		}
		turns = append(turns, turn)
	}
	if slices.Reverse(turns); len(turns) == 0 {
		return ""
	}
	return "\n\nThe conversation before this request:\n" + strings.Join(turns, "\n")
}

// reply answers one question of a task that needs input.
type reply struct {
	ApprovalID string `json:"approvalId"`
	Approve    *bool  `json:"approve"`
	Reason     string `json:"reason"`
	// Ceiling is the new total.
	Ceiling a2awire.Decimal `json:"ceiling"`
}

// replies reads a message's answers. Each names its approval, so that a repeated yes can never approve the next call.
func replies(message *a2a.Message) (found []reply, err error) {
	for _, part := range message.Parts {
		var r reply
		switch words := strings.Fields(part.Text()); {
		case part.Data() != nil:
			if err := a2awire.Read(part.Data(), &r, true); err != nil || (r.Ceiling != "") == (r.ApprovalID != "" && r.Approve != nil) {
				return nil, fail(a2a.ErrInvalidParams, `an answer's data is {"approvalId": "...", "approve": true} or {"ceiling": "0.50"}`)
			}
		case len(words) == 2 && strings.EqualFold(words[0], "ceiling"):
			r.Ceiling = a2awire.Decimal(words[1])
		case len(words) >= 2 && (strings.EqualFold(words[0], "approve") || strings.EqualFold(words[0], "reject")):
			r = reply{ApprovalID: words[1], Approve: new(strings.EqualFold(words[0], "approve")), Reason: strings.Join(words[2:], " ")}
		default:
			continue
		}
		found = append(found, r)
	}
	return found, nil
}

// answer passes on what a message says to a task. That needs the approve right, and repeating it changes nothing.
func (s *Service) answer(ctx context.Context, message *a2a.Message) (*task, error) {
	t, err := s.find(ctx, message.TaskID)
	if err != nil {
		return nil, err
	}
	answers, err := replies(message)
	switch {
	case cmp.Or(message.ContextID, t.Context) != t.Context:
		return nil, fail(a2a.ErrInvalidParams, "task %s is in another context", t.ID)
	case t.state().Terminal():
		return nil, fail(a2a.ErrUnsupportedOperation, "task %s has ended: send the message with its contextId and no taskId", t.ID)
	case err != nil:
		return nil, err
	case len(answers) == 0 && t.state() == a2a.TaskStateWorking:
		return nil, fail(a2a.ErrUnsupportedOperation, "task %s is working, and has asked nothing", t.ID)
	case len(answers) == 0:
		t.remark = "That does not answer the question."
		return t, nil
	}
	for _, r := range answers {
		if r.Ceiling != "" {
			_, err = s.Runs.TopUpRun(as(ctx), &pb.TopUpRunRequest{RunId: t.ID, Budget: string(r.Ceiling)})
		} else {
			_, err = s.Runs.ResolveApproval(as(ctx), &pb.ResolveApprovalRequest{RunId: t.ID, ApprovalId: r.ApprovalID, Approve: r.Approve, Reason: r.Reason})
		}
		if connect.CodeOf(err) == connect.CodeNotFound { // the task is there
			return nil, fail(a2a.ErrInvalidParams, "task %s has no approval %.80q", t.ID, r.ApprovalID)
		} else if err != nil {
			return nil, err
		}
	}
	return s.find(ctx, message.TaskID)
}
