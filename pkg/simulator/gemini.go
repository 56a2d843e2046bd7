package simulator

import "encoding/json"

func gemini(o *output) {
	reply := func(candidate object, parts []object, outputTokens int) object {
		candidate["content"] = object{"role": "model", "parts": parts}
		return o.with(object{"candidates": []object{candidate}, "modelVersion": o.Model, "responseId": o.id}, "usageMetadata", object{
			"promptTokenCount": o.Input, "cachedContentTokenCount": o.Cached, "candidatesTokenCount": outputTokens, "totalTokenCount": o.Input + outputTokens,
		})
	}
	parts := []object{}
	if o.Request.Stream {
		o.pieces(func(text string) object { return reply(object{}, []object{{"text": text}}, 0) })
		o.cut()
	} else if o.Text != "" {
		parts = append(parts, object{"text": o.Text})
	}
	for _, call := range o.ToolCalls {
		parts = append(parts, object{"functionCall": object{"name": call.Name, "args": json.RawMessage(call.Arguments)}})
	}
	last := reply(object{"finishReason": o.finish("STOP", "MAX_TOKENS", "STOP")}, parts, o.Output)
	if o.Request.Stream {
		o.event(last)
	} else {
		o.json(last)
	}
}
