package bridge

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"connectrpc.com/connect/v2"
	"github.com/agnivade/levenshtein"
	"github.com/tidwall/gjson"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/stipend-run/stipend/pkg/auth"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/rpc"
)

const (
	maxIDBytes = 256
	// actionProp is where AG-UI's A2UI renderers put an action.
	actionProp = "a2uiAction"
)

// input is AG-UI's RunAgentInput.
type input struct {
	ThreadID       string                                `json:"threadId"`
	RunID          string                                `json:"runId"`
	ParentRunID    string                                `json:"parentRunId"`
	Messages       []json.RawMessage                     `json:"messages"`
	Context        []struct{ Description, Value string } `json:"context"`
	ForwardedProps map[string]json.RawMessage            `json:"forwardedProps"`
	Resume         []answer                              `json:"resume"`
}

// answer is a person's answer to an interrupt.
type answer struct {
	InterruptID string          `json:"interruptId"`
	Status      string          `json:"status"`
	Payload     json.RawMessage `json:"payload"`
}

func readInput(w http.ResponseWriter, r *http.Request) (*input, error) {
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, rpc.MaxRequestBytes))
	if _, tooBig := errors.AsType[*http.MaxBytesError](err); tooBig {
		return nil, connect.Errorf(connect.CodeResourceExhausted, "a request has at most %d bytes", rpc.MaxRequestBytes)
	}
	in := new(input)
	if err == nil {
		err = json.Unmarshal(bytes.TrimPrefix(body, []byte("\ufeff")), in)
	}
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return nil, rpc.Invalid("the body is not a RunAgentInput: %q cannot be a JSON %s", wrong.Field, wrong.Value)
	} else if err != nil {
		return nil, rpc.Invalid("the body is not a RunAgentInput: %v", err)
	}
	if in.ThreadID == "" || in.RunID == "" || max(len(in.ThreadID), len(in.RunID), len(in.ParentRunID)) > maxIDBytes {
		return nil, rpc.Invalid("give a threadId and a runId, of at most %d bytes each", maxIDBytes)
	}
	return in, nil
}

// settings are the fields of StartRun that forwardedProps may give.
var settings = []string{"budget", "principal", "jobKey", "limits", "graph", "planner", "pause", "respondAs"}

// request reads the prompt, and the settings, from forwardedProps or else from headers. Clients put props of their
// own there too, so an unknown one is refused only if it looks like a setting that is misspelt.
func (in *input) request(caller auth.Identity, header http.Header) (*pb.StartRunRequest, error) {
	given := map[string]json.RawMessage{}
	for _, name := range slices.Sorted(maps.Keys(in.ForwardedProps)) {
		value, plain := in.ForwardedProps[name], strings.ReplaceAll(strings.ToLower(name), "_", "")
		for _, setting := range settings {
			if lower := strings.ToLower(setting); plain == lower {
				given[setting] = value
			} else if len(plain) < 2*len(lower) && levenshtein.ComputeDistance(plain, lower) <= 1+len(lower)/6 && plain[:min(len(plain), 1)] == lower[:1] {
				return nil, rpc.Invalid("forwardedProps has %q: did you mean %q?", name, setting)
			}
		}
	}
	if budget, ok := given["budget"]; ok {
		given["budget"] = json.RawMessage(strconv.Quote(amount(gjson.ParseBytes(budget))))
	}
	request := new(pb.StartRunRequest)
	encoded, err := json.Marshal(given)
	if err == nil {
		err = protojson.Unmarshal(encoded, request)
	}
	if err != nil {
		return nil, rpc.Invalid("forwardedProps: %v", err)
	}
	for field, name := range map[*string]string{&request.Budget: "Stipend-Budget", &request.Principal: "Stipend-Principal", &request.JobKey: "Stipend-Job-Key"} {
		if value := header.Get(name); value != "" && *field != "" && value != *field {
			return nil, rpc.Invalid("forwardedProps says %.40q, and the header %s says %.40q: give one", *field, name, value)
		} else if value != "" {
			*field = value
		}
	}
	action := in.ForwardedProps[actionProp]
	if request.GetGraph() == nil && action == nil {
		if request.Prompt, err = in.prompt(); err != nil {
			return nil, err
		}
	}
	if request.GetJobKey() == "" { // a client that sends the same input again gets the same run
		same := []string{string(caller.Scope), request.GetPrincipal(), request.GetBudget(), in.ThreadID, in.RunID, string(encoded), string(action), request.GetPrompt()}
		request.JobKey = "agui-" + auth.Digest(strings.Join(same, "\x00"))[:32]
	}
	return request, nil
}

// amount gives money as it was written, whether as a string or as a number.
func amount(value gjson.Result) string {
	if value.Type == gjson.Number {
		return value.Raw
	}
	return value.String()
}

// prompt is the last user message. After it come the context, and the conversation that led to it.
func (in *input) prompt() (string, error) {
	var turns, earlier []string
	var last, reply string
	for _, raw := range in.Messages {
		message := gjson.ParseBytes(raw)
		role := message.Get("role").Str
		switch role {
		case "user", "assistant", "system", "developer":
		case "tool", "activity", "reasoning":
			continue
		default:
			return "", rpc.Invalid(`a message has the role %.40q, which AG-UI does not: a prompt's is "user"`, role)
		}
		text, err := textOf(message.Get("content"))
		switch {
		case err != nil:
			return "", err
		case strings.TrimSpace(text) == "":
		case role == "assistant": // a run has a message for each node, and its answer comes last
			reply = text
		case role != "user":
			earlier = append(earlier, "Instructions: "+text)
		default:
			if last != "" {
				turns = append(turns, "User: "+last)
			}
			if reply != "" {
				turns = append(turns, "Assistant: "+reply)
			}
			last, reply = text, ""
		}
	}
	if last == "" {
		return "", rpc.Invalid("give a user message with text, or a graph in forwardedProps")
	}
	for _, item := range in.Context {
		earlier = append(earlier, item.Description+": "+item.Value)
	}
	if len(turns) > 0 {
		earlier = append(earlier, "The conversation before this request:\n"+strings.Join(turns, "\n"))
	}
	return strings.Join(append([]string{last}, earlier...), "\n\n"), nil
}

func textOf(content gjson.Result) (string, error) {
	if !content.IsArray() {
		return content.Str, nil
	}
	var texts []string
	for _, part := range content.Array() {
		if kind := part.Get("type").Str; kind != "text" {
			return "", rpc.Invalid("a message has a part of type %.40q, and a run takes only text", kind)
		}
		texts = append(texts, part.Get("text").Str)
	}
	return strings.Join(texts, "\n"), nil
}
