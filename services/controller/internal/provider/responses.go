package provider

import (
	"cmp"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/stipend-run/stipend/pkg/config"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
)

// responses is OpenAI's Responses API.
type responses struct{}

func (responses) compose(prompt *pb.Prompt) object {
	body := object{{"input", messages(prompt, responsesTurn)}, {"store", "false"}}
	if prompt.GetSystem() != "" {
		body.set("instructions", quote(prompt.GetSystem()))
	}
	return withTools(body, prompt, func() string {
		return declare(prompt, `{"type":"function","strict":false,`, "parameters", `}`)
	}, field{"tool_choice", `"none"`})
}

func (d responses) inspect(r *Request) {
	body := r.body
	r.takeCap(body, "max_output_tokens")
	r.serviceTier = body.get("service_tier").Str
	r.exposure.CacheWrite, r.exposure.LongCache = true, body.has("prompt_cache_options")
	if body.has("previous_response_id") {
		r.stored = append(r.stored, body.get("previous_response_id").String())
	}
	for _, name := range []string{"conversation", "prompt"} {
		if body.has(name) {
			r.context(name)
		}
	}
	if body.has("prompt") {
		r.hosted = append(r.hosted, hostedTool{name: "prompt"}) // a stored prompt brings tools of its own
	}
	if body.has("background") {
		r.unbounded = "background replies come without their usage, so they cannot be metered: leave background out"
	}
	if mode := r.fields(body.get("reasoning"), "reasoning").get("mode").Str; mode != "" && mode != "standard" {
		r.hosted = append(r.hosted, hostedTool{name: "reasoning.mode." + mode})
	}
	r.nested(body, "context_management", 0, func(object) { r.reruns = 1 })
	r.nested(body, "tools", 0, func(tool object) { d.inspectTool(r, tool, 0) })
	r.nested(body, "input", 0, func(item object) { d.inspectItem(r, item, 0) })
	r.inspectRouter()
}

func (d responses) inspectTool(r *Request, tool object, depth int) {
	switch kind := tool.get("type").Str; {
	case kind == "function" || kind == "custom":
	case kind == "namespace":
		r.nested(tool, "tools", depth, func(tool object) { d.inspectTool(r, tool, depth+1) })
	case kind == "tool_search" && tool.get("execution").Str == "client",
		kind == "shell" && cmp.Or(tool.get("environment").Get("type").Str, "local") == "local",
		slices.Contains([]string{"local_shell", "apply_patch", "computer", "computer_use_preview"}, kind):
		r.hiddenTokens += definedToolTokens
	default:
		r.hosted = append(r.hosted, hostedTool{kind, r.number(r.body, "max_tool_calls"), "max_tool_calls"})
	}
}

func (d responses) inspectItem(r *Request, item object, depth int) {
	switch kind := item.get("type").Str; {
	case kind == "input_image" || kind == "computer_screenshot":
		r.imageURL(item.get("image_url"), kind)
	case kind == "input_file":
		r.media(kind, item.get("file_data"), item.has("file_id") || item.has("file_url"))
	case kind == "input_audio" || kind == "input_video":
		r.media(kind, item.get(kind), true)
		r.exposure.Audio = true
	case kind == "item_reference", kind == "" && item.find("role") < 0 && item.has("id"),
		// The provider keeps what these items do not carry.
		kind == "reasoning" && !item.has("encrypted_content") && !item.has("content") && item.has("id"):
		r.stored = append(r.stored, item.get("id").String())
	case slices.Contains([]string{"web_search_call", "file_search_call", "code_interpreter_call", "image_generation_call"}, kind):
		r.context(kind)
	}
	r.nested(item, "tools", depth, func(tool object) { d.inspectTool(r, tool, depth+1) })
	for _, key := range []string{"content", "output"} {
		r.nested(item, key, depth, func(part object) { d.inspectItem(r, part, depth+1) })
	}
}

func (responses) prepare(body *object, r *Request, t Terms) string {
	body.set("max_output_tokens", itoa(t.Cap))
	r.pinPrice(body, t)
	return "/responses"
}

func (d responses) read(reply *Reply, doc gjson.Result) {
	switch kind := doc.Get("type").Str; {
	case !reply.streamed:
		d.readResponse(reply, doc)
	case kind == "response.output_text.delta" || kind == "response.refusal.delta":
		reply.addText(doc.Get("delta").Str)
	case kind == "response.output_item.done":
		d.readItem(reply, doc.Get("item"))
	case kind == "response.completed" || kind == "response.incomplete" || kind == "response.failed":
		d.readResponse(reply, doc.Get("response"))
	case kind == "error":
		reply.Error = cmp.Or(doc.Get("message").Str, doc.Get("error.message").Str, "an error event")
	}
}

func (responses) readItem(reply *Reply, item gjson.Result) {
	if id := item.Get("id").Str; id != "" {
		if slices.Contains(reply.items, id) {
			return // a stream reports an item when it is done, and again at the end
		}
		reply.items = append(reply.items, strings.Clone(id))
	}
	if reply.wantsCalls {
		reply.responsesCall(item)
	}
	switch item.Get("type").Str {
	case "web_search_call":
		if action := item.Get("action.type").Str; action == "" || action == "search" {
			reply.webSearches++
		}
	case "file_search_call":
		reply.fileSearches++
	}
}

func (d responses) readResponse(reply *Reply, response gjson.Result) {
	fields, hadText := fieldsOf(response), reply.text.Len() > 0
	for _, f := range fields {
		reply.readCommon(f.key, gjson.Parse(f.raw))
	}
	for _, item := range fields.get("output").Array() {
		if d.readItem(reply, item); !hadText && item.Get("type").Str == "message" {
			for _, part := range item.Get("content").Array() {
				reply.addText(cmp.Or(part.Get("text").Str, part.Get("refusal").Str))
			}
		}
	}
	reply.Finish = cmp.Or(fields.get("incomplete_details").Get("reason").Str, fields.get("status").Str)
	if fields.get("store").Type != gjson.False && reply.ID != "" {
		reply.StoredIDs = append([]string{reply.ID}, reply.items...)
	}
	c := counter{usage: fields.get("usage")}
	tools := counter{usage: fields.get("tool_usage")}
	in := c.under("input_tokens_details")
	reply.setUsage(&pb.Usage{
		InputTokens: c.need("input_tokens"), OutputTokens: c.need("output_tokens"),
		CacheReadTokens: in.get("cached_tokens"), CacheWriteTokens: in.get("cache_write_tokens"),
		LongCacheWriteTokens: in.get("cache_write_tokens_details.ttl_12h_tokens"),
		ReasoningTokens:      c.get("output_tokens_details.reasoning_tokens"),
		WebSearches:          cmp.Or(tools.get("web_search.num_requests"), reply.webSearches), FileSearches: reply.fileSearches,
	}, &c)
	reply.final = true
}

func (responses) count(r *Request, model *config.Model) (string, object, string) {
	return "/responses/input_tokens", only(r.forModel(model),
		"model", "input", "instructions", "tools", "tool_choice", "text", "reasoning", "parallel_tool_calls", "truncation"), "input_tokens"
}

// only keeps the fields that a counting endpoint accepts.
func only(body object, keys ...string) object {
	return slices.DeleteFunc(body, func(f field) bool { return !slices.Contains(keys, f.key) })
}
