package span

import (
	"encoding/json"
	"strings"

	"go.opentelemetry.io/otel/attribute"
)

// mostContent keeps a batch of spans within what collectors take.
const mostContent = 16 << 10

// content is an attribute that holds a user's or a model's text. It is empty, and so left out, unless content is captured.
func (b *Builder) content(key attribute.Key, text string) attribute.KeyValue {
	if !b.capture {
		return key.String("")
	}
	return key.String(Clip(text))
}

// message is [Builder.content] in the GenAI conventions' form of a list of messages.
func (b *Builder) message(key attribute.Key, role, text, finishReason string) attribute.KeyValue {
	if !b.capture || text == "" {
		return key.String("")
	}
	message := map[string]any{"role": role, "parts": []map[string]string{{"type": "text", "content": Clip(text)}}}
	if key == keyOutputMessages {
		message["finish_reason"] = finishReason
	}
	encoded, _ := json.Marshal([]any{message}) // text always encodes
	return key.String(string(encoded))
}

// Clip cuts content to what a span may hold.
func Clip(text string) string {
	if len(text) <= mostContent {
		return text
	}
	return strings.ToValidUTF8(text[:mostContent], "") + "…"
}
