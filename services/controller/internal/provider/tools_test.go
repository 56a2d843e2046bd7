package provider

import (
	"cmp"
	"regexp"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/stipend-run/stipend/pkg/config"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
)

// TestRecordedToolCalls reads the calls out of real replies, and sends each conversation on in every API.
func TestRecordedToolCalls(t *testing.T) {
	// What marks a call in a recording, and what marks the reasoning that must go back with it.
	marks := map[string]string{
		config.Chat: `"function": ?\{`, config.Responses: `"type":"function_call"`,
		config.Anthropic: `"type":"tool_use"`, config.Gemini: `"functionCall"`,
	}
	opaque := regexp.MustCompile(`"(?:signature|thoughtSignature|encrypted_content)":\s*"([\w+/=-]{40})`)
	read := map[string]int{}
	for _, row := range records(t, "provider-exchanges", "exchanges.jsonl") {
		api, body := recordedAPIs[row.Get("api").Str], row.Get("response").String()
		if api == "" || row.Get("reduced").Bool() || row.Get("status").Int() != 200 {
			continue
		}
		x := &Exchange{Reply: Reply{wantsText: true, wantsCalls: true, served: "own"}}
		if row.Get("stream").Bool() {
			_ = x.readStream(&Request{API: api}, strings.NewReader(body), nil)
		} else {
			dialects[api].read(&x.Reply, gjson.Parse(body))
		}
		result, where := x.Reply.Result(), row.Get("cassette").Str+" #"+row.Get("index").Raw
		marked := len(regexp.MustCompile(marks[api]).FindAllString(body, -1))
		if got := len(result.GetToolCalls()); (got > 0) != (marked > 0) || !row.Get("stream").Bool() && got != marked {
			t.Errorf("%s: read %d calls, and the recording marks %d", where, got, marked)
		} else if got == 0 {
			continue
		}
		read[api]++
		replies := &pb.Message{Role: pb.Role_ROLE_USER}
		for _, call := range result.GetToolCalls() {
			if replies.ToolReplies = append(replies.ToolReplies, &pb.ToolReply{Name: call.GetName(), Text: "ok"}); call.GetName() == "" || !gjson.Valid(cmp.Or(call.GetArguments(), "{}")) {
				t.Errorf("%s: read the call %v", where, call)
			}
		}
		prompt := &pb.Prompt{Tools: []*pb.ToolSpec{{Name: "t", Schema: "{}"}}, Messages: []*pb.Message{{Text: "go"}, {
			Role: pb.Role_ROLE_ASSISTANT, Text: result.GetText(), ToolCalls: result.GetToolCalls(), Reasoning: result.GetReasoning(), Provider: result.GetProvider(),
		}, replies}}
		for next := range marks {
			own := next == api
			request, err := Compose(next, For(map[bool]string{true: "own", false: "other"}[own], prompt), nil, false)
			if err != nil || checkJSON(request.body.String()) != nil || request.window != "" || len(request.stored) > 0 {
				t.Fatalf("%s, sent on to %s: %v in %s", where, next, err, request.body)
			}
			// A stream may repeat its reasoning, each time encrypted anew.
			if kept := opaque.FindStringSubmatch(body); kept != nil && opaque.MatchString(request.body.String()) != own {
				t.Errorf("%s, sent on to %s: reasoning goes back to its own model, and to no other", where, next)
			}
		}
	}
	for api := range marks {
		if read[api] < 10 {
			t.Errorf("only %d replies in %s had calls", read[api], api)
		}
	}
}
