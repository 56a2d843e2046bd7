package provider

import (
	"cmp"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/stipend-run/stipend/internal/testbed"
	"github.com/stipend-run/stipend/pkg/config"
	"github.com/stipend-run/stipend/pkg/money"
	"github.com/stipend-run/stipend/pkg/pricing"
)

// vectorOrigin gives the provider that a usage block came from, by its shape and its cassette, and the API that it is in.
func vectorOrigin(body gjson.Result) (provider, api string) {
	file := strings.ToLower(body.Get("file").Str)
	switch {
	case body.Get("usageMetadata").Exists():
		return "google", config.Gemini
	case body.Get("usage.cache_creation_input_tokens").Exists():
		return "anthropic", config.Anthropic
	case body.Get("usage.prompt_tokens").Exists():
		api = config.Chat
	case body.Get("usage.input_tokens_details").Exists():
		api = config.Responses
	}
	for _, name := range []string{"openrouter", "groq", "mistral", "cerebras", "deepseek"} {
		if strings.Contains(file, name) {
			return name, api
		}
	}
	return "openai", api
}

func TestPriceVectors(t *testing.T) {
	priced := time.Date(2025, 11, 6, 12, 0, 0, 0, time.UTC)
	data, err := os.ReadFile(testbed.Data(t, "genai-prices", "data.json"))
	if err != nil {
		t.Fatal(err)
	}
	catalog, err := pricing.ImportCatalog(data, priced, "vectors")
	if err != nil {
		t.Fatal(err)
	}
	outcomes := map[string]int{}
	for _, row := range records(t, "genai-prices", "usages.jsonl") {
		body := row.Get("body")
		provider, api := vectorOrigin(body)
		flavors := []string{"default", map[string]string{config.Chat: "chat", config.Responses: "responses"}[api]}
		var want money.Amount = -1
		for _, extractor := range row.Get("extracted.#.extractors|@flatten").Array() {
			if extractor.Get("provider_id").Str == provider && slices.Contains(flavors, extractor.Get("api_flavor").Str) && extractor.Get("input_price").Exists() {
				input, _ := money.ParseUp(cmp.Or(extractor.Get("total_price").Str, extractor.Get("input_price").Str))
				output, _ := money.ParseUp(extractor.Get("output_price").Str)
				if want = input; !extractor.Get("total_price").Exists() {
					want += output
				}
			}
		}
		if api == "" || want < 0 {
			outcomes["no price, or an API that Stipend does not speak"]++
			continue
		}
		var reply Reply
		err := reply.readBody(api, body.Raw)
		price := catalog.Find(provider, strings.TrimPrefix(row.Get("model").Str, "models/"))
		if want == 0 && reply.Usage == nil {
			outcomes["all zeros, which Stipend takes for no usage"]++
			continue
		}
		if err != nil || price == nil || reply.Usage == nil {
			t.Errorf("%s: %s has price %v and usage %v (%v)", body.Get("file"), row.Get("model"), price, reply.Usage, err)
			continue
		}
		rates, _ := price.At(priced, "")
		cost, _, err := rates.Cost(reply.Usage)
		if err != nil || max(cost-want, want-cost) > 1 { // each part of the vector's price was rounded up here
			t.Errorf("%s: %s costs %v, want %v (%v): %s", body.Get("file"), row.Get("model"), cost, want, err, body.Raw)
			continue
		}
		outcomes["matched"]++
	}
	if t.Log(outcomes); outcomes["matched"] < 700 {
		t.Errorf("only %d vectors were priced", outcomes["matched"])
	}
}
