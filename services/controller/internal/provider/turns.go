package provider

import (
	"cmp"
	"strconv"

	"github.com/tidwall/gjson"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
)

// Each API writes a conversation's turns, and reads tool calls back, in a form of its own.

// messages writes a prompt's turns: those with tool calls or replies by withCalls, and the others as role and content.
func messages(prompt *pb.Prompt, withCalls func(*pb.Message) []string, first ...string) string {
	for _, m := range prompt.GetMessages() {
		if len(m.GetToolCalls())+len(m.GetToolReplies()) > 0 {
			first = append(first, withCalls(m)...)
		} else {
			first = append(first, `{`+role(m, "assistant")+`,"content":`+said(m)+`}`)
		}
	}
	return list(first)
}

func chatTurn(m *pb.Message) (items []string) {
	for _, reply := range m.GetToolReplies() {
		items = append(items, `{"role":"tool","tool_call_id":`+quote(reply.GetId())+`,"content":`+quote(reply.GetText())+`}`)
	}
	if items != nil {
		return items
	}
	for _, call := range m.GetToolCalls() {
		items = append(items, `{`+joined(`"id":`+quote(call.GetId()), `"type":"function"`, call.GetSignature(),
			`"function":{"name":`+quote(call.GetName())+`,"arguments":`+quote(call.GetArguments())+`}`)+`}`)
	}
	return []string{`{` + joined(`"role":"assistant","content":`+quote(m.GetText()), m.GetReasoning(), `"tool_calls":`+list(items)) + `}`}
}

// chatCalls reads a message or a delta. A new id starts a call, since some servers give every call the same index.
func (reply *Reply) chatCalls(message gjson.Result) {
	reply.chatThoughts = true
	reply.keep(&reply.thinking, message.Get("reasoning_content").Str)
	for _, detail := range message.Get("reasoning_details").Array() {
		reply.addThought(detail.Raw)
	}
	for _, piece := range message.Get("tool_calls").Array() {
		index, id, name := piece.Get("index").Int(), piece.Get("id").Str, piece.Get("function.name").Str
		call := reply.callAt(index)
		if call == nil || !reply.streamed || name != "" && (id == "" || id != call.id) {
			call = reply.addCall(index, id, name)
		}
		if extra := piece.Get("extra_content"); extra.IsObject() {
			call.signature = `"extra_content":` + extra.Raw
		}
		reply.keep(&call.arguments, jsonText(piece.Get("function.arguments")))
	}
}

func responsesTurn(m *pb.Message) (items []string) {
	if m.GetReasoning() != "" {
		items = append(items, m.GetReasoning())
	}
	if m.GetText() != "" {
		items = append(items, `{"role":"assistant","content":`+quote(m.GetText())+`}`)
	}
	for _, call := range m.GetToolCalls() {
		items = append(items, `{"type":"function_call","call_id":`+quote(call.GetId())+`,"name":`+quote(call.GetName())+`,"arguments":`+quote(call.GetArguments())+`}`)
	}
	for _, reply := range m.GetToolReplies() {
		items = append(items, `{"type":"function_call_output","call_id":`+quote(reply.GetId())+`,"output":`+quote(reply.GetText())+`}`)
	}
	return items
}

// responsesCall reads an output item. Nothing is stored, so only reasoning that carries its content can be sent back.
func (reply *Reply) responsesCall(item gjson.Result) {
	switch kind := item.Get("type").Str; {
	case kind == "function_call":
		reply.keep(&reply.addCall(0, item.Get("call_id").Str, item.Get("name").Str).arguments, jsonText(item.Get("arguments")))
	case kind == "reasoning" && item.Get("encrypted_content").Str != "":
		reply.addThought(item.Raw)
	}
}

func anthropicTurn(m *pb.Message) []string {
	blocks := []string{m.GetReasoning()}
	if m.GetText() != "" {
		blocks = append(blocks, `{"type":"text","text":`+quote(m.GetText())+`}`)
	}
	for _, call := range m.GetToolCalls() {
		blocks = append(blocks, `{"type":"tool_use","id":`+quote(call.GetId())+`,"name":`+quote(call.GetName())+`,"input":`+call.GetArguments()+`}`)
	}
	for _, reply := range m.GetToolReplies() {
		blocks = append(blocks, `{"type":"tool_result","tool_use_id":`+quote(reply.GetId())+`,"content":`+quote(reply.GetText())+
			`,"is_error":`+strconv.FormatBool(reply.GetFailed())+`}`)
	}
	return []string{`{` + role(m, "assistant") + `,"content":[` + joined(blocks...) + `]}`}
}

// anthropicBlock reads a content block: whole, or as a stream starts it.
func (reply *Reply) anthropicBlock(index int64, block gjson.Result) {
	switch kind := block.Get("type").Str; {
	case kind == "tool_use":
		if call := reply.addCall(index, block.Get("id").Str, block.Get("name").Str); !reply.streamed {
			reply.keep(&call.arguments, block.Get("input").Raw)
		}
	case kind == "redacted_thinking", kind == "thinking" && !reply.streamed:
		reply.addThought(block.Raw)
	}
}

// anthropicDelta reads a piece of a block. A thinking block ends with its signature.
func (reply *Reply) anthropicDelta(index int64, delta gjson.Result) {
	switch delta.Get("type").Str {
	case "input_json_delta":
		if call := reply.callAt(index); call != nil {
			reply.keep(&call.arguments, delta.Get("partial_json").Str)
		}
	case "thinking_delta":
		reply.keep(&reply.thinking, delta.Get("thinking").Str)
	case "signature_delta":
		reply.addThought(`{"type":"thinking","thinking":` + quote(reply.thinking.String()) + `,"signature":` + quote(delta.Get("signature").Str) + `}`)
		reply.thinking.Reset()
	}
}

// unsignedCall is what Gemini takes for the signature of a call that another model made.
const unsignedCall = "skip_thought_signature_validator"

func geminiTurn(m *pb.Message) string {
	var parts []string
	if m.GetText() != "" || len(m.GetToolCalls())+len(m.GetToolReplies()) == 0 {
		parts = append(parts, `{"text":`+said(m)+`}`)
	}
	for i, call := range m.GetToolCalls() {
		part, signature := `"functionCall":{"id":`+quote(call.GetId())+`,"name":`+quote(call.GetName())+`,"args":`+call.GetArguments()+`}`, call.GetSignature()
		if i == 0 && m.GetProvider() == "" {
			signature = unsignedCall
		}
		if signature != "" {
			part += `,"thoughtSignature":` + quote(signature)
		}
		parts = append(parts, `{`+part+`}`)
	}
	for _, reply := range m.GetToolReplies() {
		key := map[bool]string{false: "output", true: "error"}[reply.GetFailed()]
		parts = append(parts, `{"functionResponse":{"id":`+quote(reply.GetId())+`,"name":`+quote(reply.GetName())+`,"response":{"`+key+`":`+quote(reply.GetText())+`}}}`)
	}
	return `{` + role(m, "model") + `,"parts":` + list(parts) + `}`
}

func (reply *Reply) geminiCall(part gjson.Result) {
	if asked := part.Get("functionCall"); asked.IsObject() {
		call := reply.addCall(0, asked.Get("id").Str, asked.Get("name").Str)
		call.signature = part.Get("thoughtSignature").Str
		reply.keep(&call.arguments, cmp.Or(asked.Get("args").Raw, "{}"))
	}
}
