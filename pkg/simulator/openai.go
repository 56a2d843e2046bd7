package simulator

import (
	"encoding/base64"
	"encoding/binary"
	"hash/crc32"
	"maps"
	"math"
	"strings"

	"github.com/tidwall/gjson"
)

func chat(o *output) {
	usage := object{"prompt_tokens": o.Input, "completion_tokens": o.Output, "total_tokens": o.Input + o.Output}
	if o.Cached > 0 {
		usage["prompt_tokens_details"] = object{"cached_tokens": o.Cached}
	}
	reply := func(kind string, choices ...object) object {
		return object{"id": "chatcmpl-" + o.id, "object": kind, "created": 1, "model": o.Model, "choices": append([]object{}, choices...)}
	}
	var calls []object
	for i, call := range o.ToolCalls {
		calls = append(calls, object{"index": i, "id": o.callID("call_", i), "type": "function", "function": object{"name": call.Name, "arguments": call.Arguments}})
	}
	finish := o.finish("stop", "length", "tool_calls")
	if !o.Request.Stream {
		message := object{"role": "assistant", "content": o.Text}
		if calls != nil {
			message["tool_calls"] = calls
		}
		o.json(o.with(reply("chat.completion", object{"index": 0, "message": message, "finish_reason": finish}), "usage", usage))
		return
	}
	chunk := func(delta object, finish any) object {
		return reply("chat.completion.chunk", object{"index": 0, "delta": delta, "finish_reason": finish})
	}
	o.event(chunk(object{"role": "assistant", "content": ""}, nil))
	o.pieces(func(text string) object { return chunk(object{"content": text}, nil) })
	if calls != nil {
		o.event(chunk(object{"tool_calls": calls}, nil))
	}
	o.cut()
	o.event(chunk(object{}, finish))
	if o.Request.Body.Get("stream_options.include_usage").Bool() && !o.NoUsage {
		o.event(o.with(reply("chat.completion.chunk"), "usage", usage))
	}
	o.send("data: [DONE]")
}

func responses(o *output) {
	items := []object{}
	for i := range o.Searches {
		items = append(items, object{"type": "web_search_call", "id": o.callID("ws_", i), "status": "completed", "action": object{"type": "search"}})
	}
	part := object{"type": "output_text", "text": o.Text, "annotations": []object{}}
	if o.Text != "" {
		items = append(items, object{"type": "message", "id": "msg_" + o.id, "role": "assistant", "status": "completed", "content": []object{part}})
	}
	for i, call := range o.ToolCalls {
		items = append(items, object{
			"type": "function_call", "id": o.callID("fc_", i), "call_id": o.callID("call_", i), "name": call.Name, "arguments": call.Arguments, "status": "completed",
		})
	}
	status := o.finish("completed", "incomplete", "completed")
	started := object{
		"id": "resp_" + o.id, "object": "response", "created_at": 1, "model": o.Model, "status": "in_progress", "output": []object{},
		"store": o.Request.Body.Get("store").Type != gjson.False,
	}
	whole := o.with(changed(started, object{"status": status, "output": items}), "usage", object{
		"input_tokens": o.Input, "input_tokens_details": object{"cached_tokens": o.Cached},
		"output_tokens": o.Output, "output_tokens_details": object{"reasoning_tokens": 0}, "total_tokens": o.Input + o.Output,
	})
	if o.Truncated {
		whole["incomplete_details"] = object{"reason": "max_output_tokens"}
	}
	if !o.Request.Stream {
		o.json(whole)
		return
	}

	o.event(object{"type": "response.created", "response": started})
	for i, item := range items {
		at := object{"output_index": i, "item_id": item["id"], "content_index": 0}
		added := object{"type": "response.output_item.added", "output_index": i, "item": item}
		switch item["type"] {
		case "message":
			o.event(changed(added, object{"item": changed(item, object{"content": []object{}})}))
			o.event(changed(at, object{"type": "response.content_part.added", "part": changed(part, object{"text": ""})}))
			o.pieces(func(text string) object {
				return changed(at, object{"type": "response.output_text.delta", "delta": text})
			})
			o.event(changed(at, object{"type": "response.output_text.done", "text": o.Text}))
		case "function_call":
			o.event(changed(added, object{"item": changed(item, object{"arguments": ""})}))
			o.event(changed(at, object{"type": "response.function_call_arguments.delta", "delta": item["arguments"]}))
		default:
			o.event(added)
		}
		o.event(changed(added, object{"type": "response.output_item.done"}))
	}
	o.cut()
	o.event(object{"type": "response." + status, "response": whole})
}

func changed(original, changes object) object {
	result := maps.Clone(original)
	maps.Copy(result, changes)
	return result
}

// embeddings hashes words into a unit vector, so that texts with the same words are near.
func embeddings(o *output) {
	var data []object
	for i, input := range o.Request.Body.Get("input").Array() {
		vector, norm := make([]float32, 64), 0.0
		for word := range strings.FieldsSeq(strings.ToLower(input.String())) {
			vector[crc32.ChecksumIEEE([]byte(word))%64]++
		}
		for _, x := range vector {
			norm += float64(x * x)
		}
		for j := range vector {
			vector[j] /= float32(math.Sqrt(max(norm, 1)))
		}
		var embedding any = vector
		if o.Request.Body.Get("encoding_format").Str == "base64" {
			packed, _ := binary.Append(nil, binary.LittleEndian, vector)
			embedding = base64.StdEncoding.EncodeToString(packed)
		}
		data = append(data, object{"object": "embedding", "index": i, "embedding": embedding})
	}
	o.json(o.with(object{"object": "list", "model": o.Model, "data": data}, "usage", object{"prompt_tokens": o.Input, "total_tokens": o.Input}))
}
