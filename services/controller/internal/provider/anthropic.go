package provider

import (
	"cmp"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/stipend-run/stipend/pkg/config"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
)

// anthropic is Anthropic's Messages API.
type anthropic struct{}

// minThinking is the least thinking budget that the API accepts.
const minThinking = 1024

func (anthropic) compose(prompt *pb.Prompt) object {
	body := object{{"messages", messages(prompt, anthropicTurn)}}
	if prompt.GetSystem() != "" {
		body.set("system", quote(prompt.GetSystem()))
	}
	return withTools(body, prompt, func() string { return declare(prompt, `{`, "input_schema", `}`) }, field{"tool_choice", `{"type":"none"}`})
}

func (d anthropic) inspect(r *Request) {
	body := r.body
	r.takeCap(body, "max_tokens")
	r.serviceTier, r.region = body.get("speed").Str, body.get("inference_geo").Str
	r.caching(body)
	for _, key := range []string{"system", "messages"} {
		r.nested(body, key, 0, func(block object) { d.inspectBlock(r, block, 0) })
	}
	r.nested(body, "tools", 0, func(tool object) { d.inspectTool(r, tool) })
	for _, name := range []string{"container", "thread"} {
		if body.has(name) {
			r.context(name)
		}
	}
	if body.has("mcp_servers") {
		r.hosted = append(r.hosted, hostedTool{name: "mcp_servers"})
	}
	if body.has("compaction") {
		r.reruns++
	}
	r.nested(r.fields(body.get("context_management"), "context_management"), "edits", 0, func(edit object) {
		if !strings.HasPrefix(edit.get("type").Str, "clear_") { // clearing only shortens the prompt
			r.reruns++
		}
	})
	if fallbacks := body.get("fallbacks"); body.has("fallbacks") && !fallbacks.IsArray() {
		r.unbounded = "fallbacks lets the provider choose a model, so the request has no bound: list the models"
	}
	r.nested(body, "fallbacks", 0, func(fallback object) {
		r.others, r.reruns = append(r.others, fallback.get("model").Str), r.reruns+1
		r.extraOutput += r.number(fallback, "max_tokens")
		r.serviceTier = cmp.Or(standard(r.serviceTier), fallback.get("speed").Str)
	})
}

func (anthropic) inspectTool(r *Request, tool object) {
	r.caching(tool)
	switch kind := tool.get("type").Str; {
	case kind == "" || kind == "custom":
	case slices.Contains([]string{"bash", "text_editor", "computer", "memory"}, toolKey(kind)):
		r.hiddenTokens += definedToolTokens
	default:
		uses := r.number(tool, "max_uses")
		r.hosted = append(r.hosted, hostedTool{kind, uses, "its max_uses"})
		r.hiddenTokens += definedToolTokens
		r.exposure.CacheWrite = true // the provider caches between the passes
		if model := tool.get("model").Str; model != "" {
			r.others, r.extraOutput = append(r.others, model), r.extraOutput+min(uses, maxPasses)*r.number(tool, "max_tokens")
		}
	}
}

func (d anthropic) inspectBlock(r *Request, block object, depth int) {
	r.caching(block)
	kind := block.get("type").Str
	if value := block.get("source"); value.IsObject() {
		source := r.fields(value, "source")
		switch sourceKind := source.get("type").Str; {
		case sourceKind == "text":
		case sourceKind == "content":
			d.inspectBlock(r, source, depth+1)
		case sourceKind == "base64" && kind == "image":
			r.image(source.get("data"))
		default:
			r.media(kind, source.get("data"), sourceKind != "base64")
		}
	}
	if kind == "container_upload" {
		r.context(kind)
	}
	for _, key := range []string{"tool", "definition"} { // a tool that is added in mid-conversation
		r.nested(block, key, depth, func(tool object) {
			if added := tool.get("type").Str; added == "tool_definition" {
				d.inspectBlock(r, tool, depth+1)
			} else if !strings.HasSuffix(added, "reference") {
				d.inspectTool(r, tool)
			}
		})
	}
	r.nested(block, "content", depth, func(block object) { d.inspectBlock(r, block, depth+1) })
}

func (anthropic) prepare(body *object, r *Request, t Terms) string {
	body.set("max_tokens", itoa(t.Cap))
	// The API wants the thinking budget below the cap.
	if budget := body.get("thinking").Get("budget_tokens").Int(); t.Cap != r.Cap && budget >= t.Cap {
		if t.Cap > minThinking {
			body.setIn("thinking", "budget_tokens", itoa(max(minThinking, t.Cap/2)))
		} else {
			body.remove("thinking")
		}
	}
	return "/messages"
}

func (d anthropic) read(reply *Reply, doc gjson.Result) {
	switch kind := doc.Get("type").Str; {
	case kind == "error":
		reply.readCommon("error", doc.Get("error"))
	case !reply.streamed:
		d.readMessage(reply, doc)
	case kind == "message_start":
		d.readMessage(reply, doc.Get("message"))
	case kind == "content_block_delta" && reply.wantsText:
		if reply.addText(doc.Get("delta.text").Str); reply.wantsCalls {
			reply.anthropicDelta(doc.Get("index").Int(), doc.Get("delta"))
		}
	case kind == "content_block_start" && reply.wantsCalls:
		reply.anthropicBlock(doc.Get("index").Int(), doc.Get("content_block"))
	case kind == "message_delta":
		reply.Finish = cmp.Or(doc.Get("delta.stop_reason").Str, reply.Finish)
		if usage := doc.Get("usage"); usage.Get("output_tokens").Exists() {
			d.readUsage(reply, usage)
			reply.final = reply.Finish != ""
		}
	case kind == "message_stop" && reply.updates > 1:
		reply.final = true
	}
}

func (d anthropic) readMessage(reply *Reply, message gjson.Result) {
	message.ForEach(func(key, value gjson.Result) bool {
		switch key.Str {
		case "content":
			for _, text := range value.Get(`#(type=="text")#.text`).Array() {
				reply.addText(text.Str)
			}
			if reply.wantsCalls {
				for _, block := range value.Array() {
					reply.anthropicBlock(0, block)
				}
			}
		case "stop_reason":
			reply.Finish = value.Str
		case "usage":
			d.readUsage(reply, value)
		default:
			reply.readCommon(key.Str, value)
		}
		return true
	})
}

// readUsage takes in counts that are cumulative: a later field replaces an earlier one.
func (anthropic) readUsage(reply *Reply, update gjson.Result) {
	reply.updates++
	for _, f := range fieldsOf(update) {
		if f.raw != "null" {
			reply.cumulative.set(f.key, f.raw)
		}
	}
	usage := gjson.Parse(reply.cumulative.String())
	reply.ServiceTier = cmp.Or(standard(usage.Get("speed").Str), usage.Get("service_tier").Str)
	reply.region, reply.Passes = usage.Get("inference_geo").Str, nil
	c := counter{usage: usage}
	u := anthropicUsage(&c)
	u.WebSearches = c.get("server_tool_use.web_search_requests")
	// The top level leaves out compaction and advisors, but not the passes of type "message".
	for _, iteration := range usage.Get("iterations").Array() {
		if kind := iteration.Get("type").Str; kind != "message" && kind != "fallback_message" {
			pass := counter{usage: iteration, parent: &c}
			reply.Passes = append(reply.Passes, Pass{iteration.Get("model").Str, anthropicUsage(&pass)})
		}
	}
	reply.setUsage(u, &c)
}

func anthropicUsage(c *counter) *pb.Usage {
	read, long := c.get("cache_read_input_tokens"), c.get("cache_creation.ephemeral_1h_input_tokens")
	written := max(c.get("cache_creation_input_tokens"), long+c.get("cache_creation.ephemeral_5m_input_tokens"))
	return &pb.Usage{
		InputTokens: c.need("input_tokens") + read + written, CacheReadTokens: read, CacheWriteTokens: written, LongCacheWriteTokens: long,
		OutputTokens: c.need("output_tokens"), ReasoningTokens: c.get("output_tokens_details.thinking_tokens"),
	}
}

func (anthropic) count(r *Request, model *config.Model) (string, object, string) {
	return "/messages/count_tokens", only(r.forModel(model),
		"model", "messages", "system", "tools", "tool_choice", "thinking", "output_config", "cache_control"), "input_tokens"
}
