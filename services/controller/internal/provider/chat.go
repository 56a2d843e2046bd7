package provider

import (
	"cmp"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/stipend-run/stipend/pkg/config"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
)

// chat is OpenAI's Chat Completions, and the servers that copy it.
type chat struct{}

// chatCaps are the names that servers take for the cap. llama.cpp's n_predict overrides the others.
var chatCaps = []string{"max_tokens", "max_completion_tokens", "n_predict"}

func (chat) compose(prompt *pb.Prompt) object {
	var system []string
	if prompt.GetSystem() != "" {
		system = []string{`{"role":"system","content":` + quote(prompt.GetSystem()) + `}`}
	}
	return withTools(object{{"messages", messages(prompt, chatTurn, system...)}}, prompt, func() string {
		return declare(prompt, `{"type":"function","function":{`, "parameters", `}}`)
	}, field{"tool_choice", `"none"`})
}

func (c chat) inspect(r *Request) {
	body := r.body
	r.takeCap(body, chatCaps...)
	r.outputs = max(1, r.number(body, "n"), r.number(body, "n_cmpl"), r.number(body, "best_of"))
	r.extraOutput = r.outputs * int64(len(body.get("prediction").Raw)) // rejected predictions are billed as output
	r.serviceTier = body.get("service_tier").Str
	r.wantsUsage = body.get("stream_options").Get("include_usage").Bool()
	r.exposure.CacheWrite, r.exposure.LongCache = true, body.has("prompt_cache_options")
	r.exposure.Audio = body.has("audio") || strings.Contains(body.get("modalities").Raw, "audio")
	r.nested(body, "messages", 0, func(message object) {
		if message.has("audio") {
			r.context("messages[].audio")
			r.exposure.Audio = true
		}
		r.nested(message, "content", 0, func(part object) { c.inspectPart(r, part) })
	})
	r.nested(body, "tools", 0, func(tool object) {
		r.caching(tool)
		if kind := tool.get("type").Str; kind != "function" && kind != "custom" && kind != "" {
			r.hosted = append(r.hosted, hostedTool{kind, r.number(r.fields(tool.get("parameters"), "a tool"), "max_uses"), "its parameters.max_uses"})
		}
	})
	r.caching(body)
	for _, name := range []string{"web_search_options", "search_parameters", "enable_search"} {
		if body.has(name) && body.get(name).Get("mode").Str != "off" {
			r.hosted = append(r.hosted, hostedTool{name: "web_search (" + name + ")"})
		}
	}
	r.inspectRouter()
	if cached := body.get("extra_body").Get("google.cached_content"); cached.Exists() {
		r.context("extra_body.google.cached_content")
	}
}

func (chat) inspectPart(r *Request, part object) {
	r.caching(part)
	switch kind := part.get("type").Str; kind {
	case "text", "refusal", "thinking":
	case "image_url":
		url := part.get("image_url")
		if url.IsObject() {
			url = r.fields(url, "image_url").get("url")
		}
		r.imageURL(url, "image_url")
	case "input_audio":
		r.media(kind, part.get(kind), false)
		r.exposure.Audio = true
	default: // files, documents, video, and whatever comes next
		r.media("a content part of type "+quote(kind), part.get(kind), true)
		r.exposure.Audio = r.exposure.Audio || strings.Contains(kind, "audio") || strings.Contains(kind, "video")
	}
}

// inspectRouter reads OpenRouter's fields.
func (r *Request) inspectRouter() {
	for _, model := range r.body.get("models").Array() {
		r.others = append(r.others, model.String())
	}
	r.nested(r.body, "plugins", 0, func(plugin object) {
		if plugin.get("enabled").Type != gjson.False {
			r.hosted = append(r.hosted, hostedTool{name: "plugins." + plugin.get("id").Str})
		}
	})
	if r.body.has("preset") {
		r.unbounded = "preset can change the model and its tools, so the request has no bound: put those settings in the request"
	}
}

// caching notes a prompt-cache marker.
func (s *shape) caching(fields object) {
	if marker := fields.get("cache_control"); marker.IsObject() {
		ttl := s.fields(marker, "cache_control").get("ttl").Str
		s.exposure.CacheWrite, s.exposure.LongCache = true, s.exposure.LongCache || ttl != "" && ttl != "5m"
	}
}

func (chat) prepare(body *object, r *Request, t Terms) string {
	p := t.Model.Provider
	for _, name := range chatCaps {
		if name != p.CapField {
			body.remove(name)
		}
	}
	body.set(p.CapField, itoa(t.Cap))
	if r.Stream && p.IncludeUsage && !r.wantsUsage {
		body.setIn("stream_options", "include_usage", "true")
	}
	r.pinPrice(body, t)
	return "/chat/completions"
}

// pinPrice keeps an account's settings, or a router, from choosing dearer rates than were held.
func (r *Request) pinPrice(body *object, t Terms) {
	p := t.Model.Provider
	if p.ServiceTier != "" && (r.serviceTier == "" || r.serviceTier == "auto") {
		body.set("service_tier", quote(p.ServiceTier))
	}
	if p.LimitPrice {
		limits := fieldsOf(body.get("provider").Get("max_price"))
		for _, limit := range []field{{"prompt", t.Worst.InputRate.String()}, {"completion", t.Worst.OutputRate.String()}} {
			if own := limits.get(limit.key); !own.Exists() || own.Float() > gjson.Parse(limit.raw).Num {
				limits.set(limit.key, limit.raw)
			}
		}
		body.setIn("provider", "max_price", limits.String())
	}
}

func (chat) read(reply *Reply, doc gjson.Result) {
	var usage gjson.Result
	choices := 0
	doc.ForEach(func(key, value gjson.Result) bool {
		switch key.Str {
		case "usage":
			if value.IsObject() {
				usage = value
			}
		case "x_groq":
			if !usage.Exists() {
				usage = value.Get("usage")
			}
		case "choices":
			value.ForEach(func(_, choice gjson.Result) bool {
				choices++
				reply.Finish = cmp.Or(choice.Get("finish_reason").Str, reply.Finish)
				if reply.wantsText && choices == 1 {
					reply.chatText(choice)
				}
				return true
			})
		default:
			reply.readCommon(key.Str, value)
		}
		return true
	})
	if !usage.IsObject() {
		return
	}
	reply.readChatUsage(usage)
	// Some servers report running totals, so usage is final only once the reply is.
	reply.final = reply.Finish != "" || choices == 0
	reply.usageOnly = choices == 0
}

func (reply *Reply) chatText(choice gjson.Result) {
	message := choice.Get("message")
	if !message.Exists() {
		message = choice.Get("delta")
	}
	if reply.wantsCalls {
		reply.chatCalls(message)
	}
	content := message.Get("content")
	if !content.IsArray() {
		reply.addText(cmp.Or(content.Str, message.Get("refusal").Str))
		return
	}
	for _, text := range content.Get(`#(type=="text")#.text`).Array() {
		reply.addText(text.Str)
	}
}

func (reply *Reply) readChatUsage(usage gjson.Result) {
	c := counter{usage: usage}
	input, output, total := c.need("prompt_tokens"), c.get("completion_tokens"), c.get("total_tokens")
	if !usage.Get("completion_tokens").Exists() {
		c.need("total_tokens")
	}
	// Some servers leave reasoning out of the completion, but not out of the total.
	u := &pb.Usage{InputTokens: input, OutputTokens: max(output, total-input)}
	if strings.Contains(usage.Raw, "cache") || strings.Contains(usage.Raw, "_details") {
		in, out := c.under("prompt_tokens_details"), c.under("completion_tokens_details")
		u.CacheReadTokens = max(in.get("cached_tokens"), c.get("prompt_cache_hit_tokens"), c.get("num_cached_tokens"))
		u.CacheWriteTokens, u.InputAudioTokens = in.get("cache_write_tokens"), in.get("audio_tokens")
		u.LongCacheWriteTokens = in.get("cache_write_tokens_details.ttl_12h_tokens")
		u.InputImageTokens, u.InputVideoTokens = in.get("image_tokens"), in.get("video_tokens")
		u.ReasoningTokens = max(out.get("reasoning_tokens"), u.GetOutputTokens()-output)
		u.OutputAudioTokens, u.OutputImageTokens = out.get("audio_tokens"), out.get("image_tokens")
		u.WebSearches = c.get("server_tool_use_details.web_search_requests")
	}
	reply.setUsage(u, &c)
}

func (chat) count(*Request, *config.Model) (string, object, string) { return "", nil, "" }

// embeddings is OpenAI's embeddings API.
type embeddings struct{ chat }

func (embeddings) inspect(r *Request) {
	r.outputs, r.Stream = 0, false
	// A server may add tokens of its own to each input.
	r.textBytes += 8 * r.body.get("input").Get("#").Int()
	r.nested(r.body, "input", 0, func(object) { r.context("an input that is not text") })
}

func (embeddings) prepare(*object, *Request, Terms) string { return "/embeddings" }

func (embeddings) read(reply *Reply, doc gjson.Result) {
	doc.ForEach(func(key, value gjson.Result) bool {
		if reply.readCommon(key.Str, value); key.Str == "usage" {
			c := counter{usage: value}
			reply.setUsage(&pb.Usage{InputTokens: max(c.get("prompt_tokens"), c.get("total_tokens"))}, &c)
		}
		return true
	})
}
