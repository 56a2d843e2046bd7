package a2a

import (
	"cmp"
	"context"
	"encoding/json"
	"iter"
	"slices"
	"strings"

	"github.com/a2aproject/a2a-go/v2/a2a"

	"github.com/stipend-run/stipend/pkg/a2awire"
	"github.com/stipend-run/stipend/pkg/auth"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/services/a2a/internal/index"
)

const maxIDBytes = 256

func settled(state a2a.TaskState) bool { return state != a2a.TaskStateWorking }

func (h handler) SendMessage(ctx context.Context, req *a2a.SendMessageRequest) (a2a.SendMessageResult, error) {
	t, err := h.take(ctx, req)
	if err != nil {
		return nil, err
	}
	if !req.Config.ReturnImmediately && !settled(t.state()) {
		got, err := h.Runs.GetRun(as(ctx), &pb.GetRunRequest{RunId: t.ID, Wait: true})
		if t.run = got.GetRun(); err == nil && !t.state().Terminal() { // only the index knows since when it waits
			t, err = h.find(ctx, a2a.TaskID(t.ID))
		}
		if err != nil {
			return nil, err
		}
	}
	return t.show(req.Config.HistoryLength), nil
}

func (h handler) SendStreamingMessage(ctx context.Context, req *a2a.SendMessageRequest) iter.Seq2[a2a.Event, error] {
	t, err := h.take(ctx, req)
	if err != nil {
		return failed(err)
	}
	return h.follow(ctx, t, req.Config.HistoryLength, settled)
}

// take starts a task or answers one, once the whole request has been found sound.
func (s *Service) take(ctx context.Context, req *a2a.SendMessageRequest) (t *task, err error) {
	req.Config = cmp.Or(req.Config, new(a2a.SendMessageConfig))
	message, push := req.Message, req.Config.PushConfig
	switch {
	case message == nil || message.ID == "" || len(message.Parts) == 0 || slices.Contains(message.Parts, nil):
		return nil, fail(a2a.ErrInvalidParams, "give a message with a messageId and at least one part")
	case message.Role != a2a.MessageRoleUser:
		return nil, fail(a2a.ErrInvalidParams, "the message's role is %.40s, not %s", message.Role, a2a.MessageRoleUser)
	case max(len(message.ID), len(message.ContextID)) > maxIDBytes:
		return nil, fail(a2a.ErrInvalidParams, "a messageId or a contextId has at most %d bytes", maxIDBytes)
	}
	if err := cmp.Or(checkHistory(req.Config.HistoryLength), s.checkHook(ctx, push)); err != nil {
		return nil, err
	}
	if message.TaskID == "" {
		t, err = s.start(ctx, req)
	} else {
		t, err = s.answer(ctx, message)
	}
	if err == nil && push != nil {
		_, err = s.addHook(ctx, t, *push)
	}
	return t, err
}

// setting is a value of the message's metadata, or else of the request's.
func setting(req *a2a.SendMessageRequest, key string) any {
	if value := req.Message.Metadata[key]; value != nil {
		return value
	}
	return req.Metadata[key]
}

// grantOf reads the budget extension, whether or not the request's headers name it: no ceiling is ever ignored.
func (s *Service) grantOf(req *a2a.SendMessageRequest) (grant a2awire.Grant, _ error) {
	for _, metadata := range []map[string]any{req.Message.Metadata, req.Metadata} {
		for key := range metadata {
			if lower := strings.ToLower(key); key != a2awire.Budget && (strings.HasPrefix(lower, "urn:stipend:") || lower == "budget" || lower == "ceiling") {
				return grant, fail(a2a.ErrInvalidParams, `metadata %.80q is not read: set a ceiling with {%q: {"ceiling": "0.50"}}`, key, a2awire.Budget)
			}
		}
	}
	if err := a2awire.Read(setting(req, a2awire.Budget), &grant, true); err != nil {
		return grant, fail(a2a.ErrInvalidParams, "metadata %s: %v; it takes ceiling, currency, pause and principal", a2awire.Budget, err)
	} else if currency := s.Config.Load().Pricing.Currency; grant.Currency != "" && !strings.EqualFold(grant.Currency, currency) {
		return grant, fail(a2a.ErrInvalidParams, "the ceiling is in %.20q, and this agent bills in %s", grant.Currency, currency)
	}
	return grant, nil
}

// start starts the run that a message asks for. The same message from the same principal gets the same run.
func (s *Service) start(ctx context.Context, req *a2a.SendMessageRequest) (*task, error) {
	grant, err := s.grantOf(req)
	if err != nil {
		return nil, err
	}
	payer, err := callerOf(ctx).Narrow(grant.Principal)
	if err != nil {
		return nil, err
	}
	text, whole := a2awire.Text(req.Message.Parts)
	if !whole {
		return nil, fail(a2a.ErrUnsupportedContentType, "a task takes text, data, and files of UTF-8 text or JSON that are sent as bytes")
	} else if strings.TrimSpace(text) == "" {
		return nil, fail(a2a.ErrInvalidParams, "the message has no text")
	}
	message, err := json.Marshal(req.Message)
	if err != nil {
		return nil, err
	}
	asked, err := json.Marshal([]any{payer, json.RawMessage(message), req.Metadata})
	if err != nil {
		return nil, err
	}
	request := &pb.StartRunRequest{
		Budget: string(grant.Ceiling), Principal: string(payer), Pause: grant.Pause, JobKey: "a2a-" + auth.Digest(string(asked))[:32],
		Task: &pb.Task{ContextId: req.Message.ContextID, Message: string(message)},
	}
	earlier, err := s.earlier(ctx, payer, req.Message)
	if err != nil {
		return nil, err
	} else if i := slices.IndexFunc(earlier, func(t *task) bool { return t.run.GetJobKey() == request.GetJobKey() }); i >= 0 {
		return earlier[i], nil // the conversation has grown since, so the ledger would not know the request again
	}
	text += recount(earlier)
	switch skill, skills := setting(req, a2awire.SkillKey), s.skills(payer); {
	case skill == nil || skill == planSkill:
		request.Prompt = text
	case slices.ContainsFunc(skills, func(known a2a.AgentSkill) bool { return known.ID == skill }):
		request.Graph = &pb.Graph{Nodes: []*pb.NodeSpec{{Id: skill.(string), Agent: skill.(string), Input: &pb.NodeInput{Prompt: text}}}}
	default:
		return nil, fail(a2a.ErrInvalidParams, "metadata %s is not the id of a skill on this key's extended card", a2awire.SkillKey)
	}
	started, err := s.Runs.StartRun(as(ctx), request)
	run := started.GetRun()
	return &task{run: run, Task: index.Task{
		ID: run.GetId(), Context: index.ContextOf(run.GetId(), req.Message.ContextID), Message: string(message), Updated: run.GetStarted().AsTime(),
	}}, err
}
