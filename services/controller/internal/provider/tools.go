package provider

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
)

// maxToolCalls is far above what a model asks for in one reply.
const maxToolCalls = 1024

// For rewrites a conversation with tool calls so that a model takes it, whichever models had its earlier turns.
// Another model's reasoning and signatures are dropped, and its calls get ids of a form that every API accepts.
func For(model string, prompt *pb.Prompt) *pb.Prompt {
	if len(prompt.GetTools()) == 0 {
		return prompt
	}
	adapted := &pb.Prompt{System: prompt.GetSystem(), Tools: prompt.GetTools(), NoToolCalls: prompt.GetNoToolCalls()}
	var asked []*pb.ToolCall
	seen := map[string]bool{"": true}
	for _, m := range prompt.GetMessages() {
		out := &pb.Message{Role: m.GetRole(), Text: m.GetText()}
		own := m.GetProvider() == model
		if own {
			out.Reasoning, out.Provider = m.GetReasoning(), model
		}
		for _, call := range m.GetToolCalls() {
			sent := &pb.ToolCall{Id: call.GetId(), Name: call.GetName(), Arguments: call.GetArguments()}
			if own {
				sent.Signature = call.GetSignature()
			}
			if !own || seen[sent.GetId()] {
				sent.Id = fmt.Sprintf("c%08d", len(seen))
			}
			if !gjson.Parse(sent.GetArguments()).IsObject() || checkJSON(sent.GetArguments()) != nil { // its reply says so
				sent.Arguments = "{}"
			}
			seen[sent.GetId()], out.ToolCalls = true, append(out.ToolCalls, sent)
		}
		for i, reply := range m.GetToolReplies()[:min(len(m.GetToolReplies()), len(asked))] {
			out.ToolReplies = append(out.ToolReplies, &pb.ToolReply{Id: asked[i].GetId(), Name: reply.GetName(), Text: reply.GetText(), Failed: reply.GetFailed()})
		}
		asked, adapted.Messages = out.GetToolCalls(), append(adapted.Messages, out)
	}
	return adapted
}

// foreignCalls reports whether another model made any of the tool calls of a prompt that [For] has rewritten.
func foreignCalls(prompt *pb.Prompt) bool {
	return slices.ContainsFunc(prompt.GetMessages(), func(m *pb.Message) bool { return len(m.GetToolCalls()) > 0 && m.GetProvider() == "" })
}

// declare writes each tool's name, description and schema between a prefix and a suffix.
func declare(prompt *pb.Prompt, prefix, schemaKey, suffix string) string {
	tools := make([]string, len(prompt.GetTools()))
	for i, tool := range prompt.GetTools() {
		tools[i] = prefix + `"name":` + quote(tool.GetName()) + `,"description":` + quote(tool.GetDescription()) + `,"` + schemaKey + `":` + tool.GetSchema() + suffix
	}
	return list(tools)
}

// withTools adds a prompt's tools, and the choice that forbids calling them, if it has any.
func withTools(body object, prompt *pb.Prompt, tools func() string, none field) object {
	if len(prompt.GetTools()) > 0 {
		if body.set("tools", tools()); prompt.GetNoToolCalls() {
			body.set(none.key, none.raw)
		}
	}
	return body
}

// toolCall is a tool call as it arrives, perhaps in pieces.
type toolCall struct {
	index               int64
	id, name, signature string
	arguments           strings.Builder
}

// addCall starts a tool call. Past the limit, it returns one that is not kept.
func (reply *Reply) addCall(index int64, id, name string) *toolCall {
	call := &toolCall{index: index, id: clip(id, 256), name: clip(name, 256)}
	if len(reply.calls) == maxToolCalls {
		reply.Error = fmt.Sprintf("the reply has more than %d tool calls", maxToolCalls)
	} else {
		reply.calls = append(reply.calls, call)
	}
	return call
}

// callAt returns the latest call with an index, or nil.
func (reply *Reply) callAt(index int64) *toolCall {
	for _, call := range slices.Backward(reply.calls) {
		if call.index == index {
			return call
		}
	}
	return nil
}

// keep adds to something other than the reply's text, within a limit for all of that together.
func (reply *Reply) keep(to *strings.Builder, text string) {
	if reply.keptBytes += len(text); reply.keptBytes > maxTextBytes {
		reply.Error = "the reply has more than 8 MiB of tool calls and reasoning"
		return
	}
	to.WriteString(text)
}

// addThought keeps a whole JSON value that the provider wants back with the reply's tool calls.
func (reply *Reply) addThought(raw string) {
	if reply.thoughts.Len() > 0 {
		raw = "," + raw
	}
	reply.keep(&reply.thoughts, raw)
}

// addCalls puts the reply's tool calls, and the reasoning that goes with them, in its result.
func (reply *Reply) addCalls(result *pb.Result) {
	valid := func(text string) string { return strings.ToValidUTF8(text, "\uFFFD") }
	for _, call := range reply.calls {
		result.ToolCalls = append(result.ToolCalls, &pb.ToolCall{
			Id: call.id, Name: call.name, Arguments: valid(call.arguments.String()), Signature: valid(call.signature),
		})
	}
	if len(reply.calls) > 0 {
		if result.Provider, result.Reasoning = reply.served, valid(reply.thoughts.String()); reply.chatThoughts {
			result.Reasoning = valid(reply.chatReasoning())
		}
	}
}

// chatReasoning gives the fields that Chat servers want back in an assistant's message.
func (reply *Reply) chatReasoning() string {
	var fields []string
	if reply.thinking.Len() > 0 {
		fields = append(fields, `"reasoning_content":`+quote(reply.thinking.String()))
	}
	if reply.thoughts.Len() > 0 {
		fields = append(fields, `"reasoning_details":[`+reply.thoughts.String()+`]`)
	}
	return strings.Join(fields, ",")
}

// jsonText is a value that some servers write as JSON, and others as a string of JSON.
func jsonText(value gjson.Result) string {
	if value.IsObject() {
		return value.Raw
	}
	return value.Str
}

// joined is its parts that are not empty, with commas between them.
func joined(parts ...string) string {
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), ",")
}

func role(m *pb.Message, assistant string) string {
	if m.GetRole() == pb.Role_ROLE_ASSISTANT {
		return `"role":"` + assistant + `"`
	}
	return `"role":"user"`
}

// said is a message's text. Some APIs refuse an empty one.
func said(m *pb.Message) string { return quote(cmp.Or(m.GetText(), "(nothing)")) }
