package simulator

import "encoding/json"

func messages(o *output) {
	blocks := []object{}
	if o.Text != "" {
		blocks = append(blocks, object{"type": "text", "text": o.Text})
	}
	for i, call := range o.ToolCalls {
		blocks = append(blocks, object{"type": "tool_use", "id": o.callID("toolu_", i), "name": call.Name, "input": json.RawMessage(call.Arguments)})
	}
	// Here the input leaves out what was cached.
	input := object{"input_tokens": o.Input - o.Cached, "cache_read_input_tokens": o.Cached, "cache_creation_input_tokens": 0, "output_tokens": 1}
	final := object{"output_tokens": o.Output, "server_tool_use": object{"web_search_requests": o.Searches}}
	stop := object{"stop_reason": o.finish("end_turn", "max_tokens", "tool_use"), "stop_sequence": nil}
	message := object{"id": "msg_" + o.id, "type": "message", "role": "assistant", "model": o.Model, "content": []object{}}
	if !o.Request.Stream {
		o.json(o.with(changed(changed(message, stop), object{"content": blocks}), "usage", changed(input, final)))
		return
	}

	o.event(object{"type": "message_start", "message": o.with(message, "usage", input)})
	for i, block := range blocks {
		start := object{"type": "content_block_start", "index": i}
		delta := func(delta object) object { return object{"type": "content_block_delta", "index": i, "delta": delta} }
		if arguments, ok := block["input"].(json.RawMessage); ok {
			o.event(changed(start, object{"content_block": changed(block, object{"input": object{}})}))
			o.event(delta(object{"type": "input_json_delta", "partial_json": string(arguments)}))
		} else {
			o.event(changed(start, object{"content_block": object{"type": "text", "text": ""}}))
			o.pieces(func(text string) object { return delta(object{"type": "text_delta", "text": text}) })
		}
		o.event(object{"type": "content_block_stop", "index": i})
	}
	o.cut()
	o.event(o.with(object{"type": "message_delta", "delta": stop}, "usage", final))
	o.event(object{"type": "message_stop"})
}
