package provider

import (
	"cmp"
	"net/url"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/stipend-run/stipend/pkg/config"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
)

// gemini is Google's generateContent.
type gemini struct{}

func (gemini) compose(prompt *pb.Prompt) object {
	var contents []string
	for _, m := range prompt.GetMessages() {
		contents = append(contents, geminiTurn(m))
	}
	body := object{{"contents", list(contents)}}
	if prompt.GetSystem() != "" {
		body.set("systemInstruction", `{"parts":[{"text":`+quote(prompt.GetSystem())+`}]}`)
	}
	return withTools(body, prompt, func() string {
		return `[{"functionDeclarations":` + declare(prompt, `{`, "parametersJsonSchema", `}`) + `}]`
	}, field{"toolConfig", `{"functionCallingConfig":{"mode":"NONE"}}`})
}

// plain lets a field be found under either of its spellings, fileData and file_data.
func plain(fields object) object {
	renamed := make(object, len(fields))
	for i, f := range fields {
		renamed[i] = field{strings.ReplaceAll(f.key, "_", ""), f.raw}
	}
	return renamed
}

func (d gemini) inspect(r *Request) {
	body := plain(r.body)
	generation := plain(r.fields(body.get("generationConfig"), "generationConfig"))
	r.takeCap(generation, "maxOutputTokens")
	r.outputs, r.serviceTier = max(1, r.number(generation, "candidateCount")), body.get("serviceTier").Str
	r.exposure.Audio = strings.Contains(generation.get("responseModalities").Raw, "AUDIO")
	if body.has("cachedContent") {
		r.context("cachedContent")
		r.exposure.Audio, r.exposure.Media = true, true
	}
	r.nested(body, "contents", 0, func(content object) { d.inspectParts(r, content, 0) })
	r.nested(body, "tools", 0, func(tool object) {
		for _, f := range plain(tool) {
			if name := strings.ToLower(f.key); name != "functiondeclarations" && f.raw != "null" {
				known := map[string]string{"googlesearch": "web_search", "urlcontext": "web_fetch"}[name]
				r.hosted = append(r.hosted, hostedTool{name: cmp.Or(known, f.key)})
			}
		}
	})
}

func (d gemini) inspectParts(r *Request, content object, depth int) {
	r.nested(content, "parts", depth, func(part object) {
		part = plain(part)
		inline := plain(r.fields(part.get("inlineData"), "inlineData"))
		switch {
		case strings.HasPrefix(inline.get("mimeType").Str, "image/"):
			r.image(inline.get("data"))
		case len(inline) > 0 || part.has("fileData"):
			r.media("inlineData or fileData", inline.get("data"), part.has("fileData"))
			r.exposure.Audio = true
		case part.has("toolResponse"):
			r.context("toolResponse")
		}
		r.nested(part, "functionResponse", depth, func(response object) { d.inspectParts(r, response, depth+2) })
	})
}

func geminiPath(model *config.Model, method string) string {
	return "/models/" + url.PathEscape(model.ID) + ":" + method
}

func (gemini) prepare(body *object, r *Request, t Terms) string {
	body.setIn("generationConfig", "maxOutputTokens", itoa(t.Cap))
	if r.Stream {
		return geminiPath(t.Model, "streamGenerateContent?alt=sse")
	}
	return geminiPath(t.Model, "generateContent")
}

func (gemini) read(reply *Reply, doc gjson.Result) {
	fields := fieldsOf(doc)
	reply.readCommon("error", fields.get("error"))
	reply.Model, reply.ID = cmp.Or(fields.get("modelVersion").Str, reply.Model), cmp.Or(fields.get("responseId").Str, reply.ID)
	candidate := fields.get("candidates").Get("0")
	for _, part := range candidate.Get("content.parts").Array() {
		if !part.Get("thought").Bool() {
			reply.addText(part.Get("text").Str)
		}
		if reply.wantsCalls {
			reply.geminiCall(part)
		}
	}
	blocked := fields.get("promptFeedback").Get("blockReason").Str
	if blocked != "" {
		reply.Error = "the prompt was blocked: " + blocked
	}
	reply.Finish = cmp.Or(candidate.Get("finishReason").Str, blocked, reply.Finish)
	reply.webSearches = max(reply.webSearches, int32(candidate.Get("groundingMetadata.webSearchQueries.#").Int()))

	// Running totals can fall, so the last block counts whole.
	usage := fields.get("usageMetadata")
	if !usage.Get("promptTokenCount").Exists() {
		return
	}
	c := counter{usage: usage}
	modality := func(name string, details ...string) (tokens int32) {
		for _, list := range details {
			tokens += c.get(list + `.#(modality=="` + name + `").tokenCount`)
		}
		return tokens
	}
	const prompt, toolUse, cached, output = "promptTokensDetails", "toolUsePromptTokensDetails", "cacheTokensDetails", "candidatesTokensDetails"
	thoughts := c.get("thoughtsTokenCount")
	reply.ServiceTier = usage.Get("serviceTier").Str
	reply.setUsage(&pb.Usage{
		InputTokens: c.need("promptTokenCount") + c.get("toolUsePromptTokenCount"), CacheReadTokens: c.get("cachedContentTokenCount"),
		InputAudioTokens: modality("AUDIO", prompt, toolUse), CacheAudioTokens: modality("AUDIO", cached),
		InputImageTokens: modality("IMAGE", prompt, toolUse), InputVideoTokens: modality("VIDEO", prompt, toolUse),
		OutputTokens: c.get("candidatesTokenCount") + thoughts, ReasoningTokens: thoughts,
		OutputAudioTokens: modality("AUDIO", output), OutputImageTokens: modality("IMAGE", output), OutputVideoTokens: modality("VIDEO", output),
		WebSearches: reply.webSearches,
	}, &c)
	reply.final = reply.Finish != ""
}

func (gemini) count(r *Request, model *config.Model) (string, object, string) {
	// Only the wrapped form counts system instructions and tools.
	whole := r.forModel(model)
	whole.set("model", quote("models/"+model.ID))
	return geminiPath(model, "countTokens"), object{{"generateContentRequest", whole.String()}}, "totalTokens"
}
