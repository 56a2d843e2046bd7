package provider

import (
	"crypto/sha256"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/stipend-run/stipend/pkg/config"
)

// Cacheable reports whether a model's answer depends on the request alone, and may be given again.
func (r *Request) Cacheable(model *config.Model, maxTemperature float64) bool {
	temperature := max(r.body.get("temperature").Num, r.body.get("generationConfig").Get("temperature").Num)
	searches := slices.ContainsFunc(model.Provider.HostedModels, func(part string) bool { return strings.Contains(model.ID, part) })
	return temperature <= maxTemperature && !searches && !r.mutable && r.unbounded == "" && len(r.hosted)+len(r.stored) == 0
}

// Split parts a request into its question and a digest of a salt and all the rest. The question is the text of
// the last message, if that is the user's, has nothing else and at most so many bytes, and no tool is offered.
func (r *Request) Split(salt string, maxQuestion int) (rest [sha256.Size]byte, question string) {
	digest := sha256.New()
	fmt.Fprintf(digest, "%q %q %q %q %q", salt, r.API, r.Query, r.Header["Anthropic-Beta"], r.Header["Anthropic-Version"])
	asks := r.API != config.Embeddings && !r.body.has("tools") && !r.body.has("functions")
	for _, f := range slices.SortedFunc(slices.Values(r.body), func(a, b field) int { return strings.Compare(a.key, b.key) }) {
		before, after := f.raw, ""
		if f.key == "stream" && r.composed { // a run keeps the text, however it came
			continue
		} else if asks && question == "" && (f.key == "messages" || f.key == "input" || f.key == "contents") {
			if text := lastWords(f.raw); text.Str != "" && len(text.Str) <= maxQuestion && strings.HasPrefix(f.raw[text.Index:], text.Raw) {
				before, after, question = f.raw[:text.Index], f.raw[text.Index+len(text.Raw):], strings.Clone(text.Str)
			}
		}
		fmt.Fprintf(digest, "%q %d %d ", f.key, len(before), len(after))
		_, _ = io.WriteString(digest, before) // a hash never fails
		_, _ = io.WriteString(digest, after)
	}
	return [sha256.Size]byte(digest.Sum(nil)), question
}

// lastWords finds the user's last text in a conversation of any API.
func lastWords(raw string) gjson.Result {
	conversation := gjson.Parse(raw)
	if !conversation.IsArray() {
		return conversation
	}
	last := conversation.Get(strconv.FormatInt(conversation.Get("#").Int()-1, 10))
	content := last.Get("content")
	if !content.Exists() {
		content = last.Get("parts")
	}
	switch {
	case last.Get("role").Str != "user":
		return gjson.Result{}
	case content.IsArray() && content.Get("#").Int() == 1:
		return content.Get("0.text")
	}
	return content
}

// WithCacheMarker adds to a tier's params the marker that has a provider keep the prompt so far, if the model needs one for that.
// At the top of a request it stands for the last block, so it moves along as a conversation grows.
func WithCacheMarker(model *config.Model, params map[string]any) map[string]any {
	if !slices.ContainsFunc(model.Provider.CacheMarkers, func(prefix string) bool { return strings.HasPrefix(model.ID, prefix) }) {
		return params
	}
	marked := map[string]any{"cache_control": map[string]string{"type": "ephemeral"}}
	maps.Copy(marked, params)
	return marked
}
