package provider

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/tidwall/gjson"

	"github.com/stipend-run/stipend/internal/testbed"
	"github.com/stipend-run/stipend/pkg/config"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
)

func fuzzConfig(f *testing.F) *config.Config {
	return configure(f, testbed.Files{
		"providers.yaml": strings.ReplaceAll(testbed.EveryAPI, "MOCK_URL", "http://127.0.0.1:1"),
		"pricing.yaml":   "models: {mock/m: {input: 1, output: 4, web_search: 0.01, context_window: 100000, max_output: 9000}}",
		"tiers.yaml":     "order: [only]\ntiers: {only: {model: mock/m, max_tokens: 100}}",
	})
}

// FuzzRequest reads what is sent as a provider might: with another parser, in any letter case. No cap in it may be above the one that was held for.
func FuzzRequest(f *testing.F) {
	cfg := fuzzConfig(f)
	for _, seed := range []string{
		`{"model":"m","messages":[{"role":"user","content":"hi"}],"max_tokens":500,"max_completion_tokens":900,"n":2,"stream":true}`,
		`{"model":"m","MAX_TOKENS":9,"max_tok\u0065ns":9000,"max_toKens":1e4,"messages":[]}`,
		`{"model":"m","input":[{"type":"input_image","image_url":"https://example.com/a"}],"max_output_tokens":700,"tools":[{"type":"web_search"}],"max_tool_calls":2}`,
		`{"model":"m","max_tokens":4000,"thinking":{"type":"enabled","budget_tokens":2000},"system":[{"text":"a","cache_control":{"type":"ephemeral","ttl":"1h"}}]}`,
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, body string) {
		for _, api := range []string{config.Chat, config.Responses, config.Anthropic} {
			model, err := cfg.Model("mock/m", api)
			if err != nil {
				t.Fatal(err)
			}
			request, err := Parse(api, body)
			if err != nil {
				continue
			}
			offer, err := request.Bound(model, Facts{Config: cfg, Now: recordedAt})
			if err != nil {
				continue
			}
			const held = 50
			_, sent := request.Encode(Terms{Model: model, Cap: held, Worst: offer.Worst})
			var read struct {
				Model         string
				N             float64
				MaxTokens     float64 `json:"max_tokens"`
				MaxCompletion float64 `json:"max_completion_tokens"`
				MaxOutput     float64 `json:"max_output_tokens"`
			}
			_ = json.Unmarshal(sent, &read) // a field of another type is the provider's to refuse
			limit := map[string]float64{config.Chat: max(read.MaxTokens, read.MaxCompletion), config.Responses: read.MaxOutput, config.Anthropic: read.MaxTokens}[api]
			if !json.Valid(sent) || read.Model != "m" || limit != held || api == config.Chat && read.N > float64(offer.Outputs) || offer.InputTokens < 0 || offer.Hold(held) <= 0 {
				t.Fatalf("%s: held for %+v, and sent %s", api, offer, sent)
			}
		}
	})
}

// FuzzReply checks that no reply has a cost below zero, and that a stream reads the same however it is cut up.
func FuzzReply(f *testing.F) {
	cfg := fuzzConfig(f)
	for _, seed := range []string{
		`{"choices":[{"delta":{"content":"a"},"finish_reason":"stop"}],"usage":{"prompt_tokens":9,"completion_tokens":2,"prompt_tokens_details":{"cached_tokens":30}}}`,
		`{"type":"response.completed","response":{"id":"r","output":[{"type":"web_search_call"}],"usage":{"input_tokens":-9,"output_tokens":1e30}}}`,
		`{"type":"message_start","message":{"usage":{"input_tokens":9}}}` + "\n\ndata: " + `{"type":"message_delta","usage":{"output_tokens":4}}` + "\r\n\r\ndata: " + `{"type":"message_stop"}`,
		`{"candidates":[{"content":{"parts":[{"functionCall":{"name":"f"}}]},"finishReason":"STOP"}],"usageMetadata":{"promptTokenCount":9,"thoughtsTokenCount":3}}`,
		`{"choices":[{"delta":{"tool_calls":[{"index":99999999999,"function":{"arguments":"{"}}]}}]}` + "\n\ndata: [DONE]",
	} {
		f.Add(seed)
	}
	model, _ := cfg.Model("mock/m", "")
	f.Fuzz(func(t *testing.T, body string) {
		for _, api := range slices.Sorted(maps.Keys(dialects)) {
			request := &Request{API: api}
			var plain, whole, bytewise Exchange
			for _, x := range []*Exchange{&plain, &whole, &bytewise} {
				x.Reply.wantsText, x.Reply.wantsCalls = true, true
			}
			dialects[api].read(&plain.Reply, gjson.Parse(body))
			stream := []byte("data: " + body + "\n\n")
			_ = whole.readStream(request, bytes.NewReader(stream), nil)
			_ = bytewise.readStream(request, iotest.OneByteReader(bytes.NewReader(stream)), func(*Exchange, []byte) {})
			var costs [3]int64
			for i, x := range []*Exchange{&plain, &whole, &bytewise} {
				if x.Reply.Result(); x.Reply.Usage != nil {
					cost, _ := request.Price(cfg, model, &x.Reply, recordedAt, new(pb.Charge))
					costs[i] = int64(cost)
				}
			}
			if slices.Min(costs[:]) < 0 || costs[1] != costs[2] {
				t.Fatalf("%s: costs %v", api, costs)
			}
		}
	})
}
