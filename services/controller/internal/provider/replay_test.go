package provider

// These tests replay recorded traffic (pydantic-ai's cassettes, and genai-prices' vectors) through the real adapters.

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"math"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/stipend-run/stipend/internal/testbed"
	"github.com/stipend-run/stipend/pkg/config"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/money"
)

// recordedProviders are configured as a user would, each with its shipped profile.
const recordedProviders = `providers:
  openai: {api: openai-chat, base_url: URL}
  anthropic: {api: anthropic, base_url: URL}
  gemini: {api: gemini, base_url: URL}
  openrouter: {api: openai-chat, base_url: URL}
  groq: {api: openai-chat, base_url: URL}
  mistral: {api: openai-chat, base_url: URL}
  cerebras: {api: openai-chat, base_url: URL}
  deepseek: {api: openai-chat, base_url: URL}
  other: {api: openai-chat, base_url: URL}`

var (
	recordedAPIs = map[string]string{"chat": config.Chat, "responses": config.Responses, "messages": config.Anthropic, "gemini": config.Gemini}
	recordedAt   = time.Date(2026, 10, 15, 12, 0, 0, 0, time.UTC)
)

func records(t *testing.T, parts ...string) (rows []gjson.Result) {
	t.Helper()
	data, err := os.ReadFile(testbed.Data(t, parts...))
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(string(data)) {
		rows = append(rows, gjson.Parse(line))
	}
	return rows
}

func configure(t testing.TB, files testbed.Files) *config.Config {
	t.Helper()
	dir := t.TempDir()
	if err := files.Write(dir); err != nil {
		t.Fatal(err)
	}
	cfg, err := config.Load(dir, func(string) string { return "" })
	if err != nil {
		t.Fatal(err)
	}
	return cfg
}

// recordedModel is provider/model.
func recordedModel(row gjson.Result) string {
	host, id := strings.Replace(row.Get("host").Str, "googleapis", "gemini", 1), row.Get("request.model").Str
	if _, rest, ok := strings.Cut(row.Get("path").Str, "/models/"); ok {
		id, _, _ = strings.Cut(rest, ":")
	}
	for _, name := range []string{"openai", "anthropic", "gemini", "openrouter", "groq", "mistral", "cerebras", "deepseek"} {
		if strings.Contains(host, name) {
			return name + "/" + strings.TrimPrefix(id, "models/")
		}
	}
	return "other/" + id
}

// replay serves one recorded exchange at a time.
type replay struct {
	*testing.T
	config *config.Config
	client *Client
	row    gjson.Result
	// outcomes counts the rows by what became of them.
	outcomes map[string]int
	ratios   map[string][]float64
}

func (p *replay) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if path := strings.ToLower(r.URL.Path); strings.Contains(path, "count") || strings.HasSuffix(path, "input_tokens") {
		// In each recorded pair of a count and a call, the count was the billed input.
		fmt.Fprintf(w, `{"input_tokens":%[1]d,"totalTokens":%[1]d}`, p.row.Get("input_tokens").Int())
		return
	}
	if p.row.Get("response").Type == gjson.String {
		w.Header().Set("Content-Type", "text/event-stream")
	}
	w.WriteHeader(int(p.row.Get("status").Int()))
	body := p.row.Get("response").String()
	if p.row.Get("reduced").Bool() && p.row.Get("stream").Bool() { // the recording has lost what marks the stream's end
		if last := strings.LastIndex(body, `{"usageMetadata"`); last >= 0 {
			body = body[:last] + `{"candidates":[{"finishReason":"STOP"}],` + body[last+1:]
		} else if strings.Contains(body, "message_delta") {
			body += "event: message_stop\ndata: {\"type\":\"message_stop\"}\n\n"
		}
	}
	_, _ = io.WriteString(w, body)
}

func TestRecordedExchanges(t *testing.T) {
	rows := records(t, "provider-exchanges", "exchanges.jsonl")
	p := &replay{T: t, client: NewClient(os.Getenv, ""), outcomes: map[string]int{}, ratios: map[string][]float64{}}
	server := httptest.NewServer(p)
	defer server.Close()
	files := testbed.Files{
		"providers.yaml": strings.ReplaceAll(recordedProviders, "URL", server.URL),
		"tiers.yaml":     "order: [only]\ntiers: {only: {model: openai/gpt-4o, max_tokens: 100}}",
	}
	// A model that the table lacks gets a price, as its user would have to give it.
	p.config, files["pricing.yaml"] = configure(t, files), "models:\n"
	for _, row := range rows {
		entry := fmt.Sprintf("  %q: {input: 1, output: 4, context_window: 1000000}\n", recordedModel(row))
		if _, err := p.config.Model(recordedModel(row), ""); err != nil && !strings.Contains(files["pricing.yaml"], entry) {
			files["pricing.yaml"] += entry
		}
	}
	p.config = configure(t, files)

	for _, p.row = range rows {
		p.outcomes[p.exchange()]++
	}
	for _, outcome := range slices.Sorted(maps.Keys(p.outcomes)) {
		t.Logf("%4d %s", p.outcomes[outcome], outcome)
	}
	for _, name := range slices.Sorted(maps.Keys(p.ratios)) {
		ratios := slices.Sorted(slices.Values(p.ratios[name]))
		t.Logf("median of %d whole requests, %s: %.1f", len(ratios), name, ratios[len(ratios)/2])
	}
	if bounded := p.outcomes[matched]; bounded < 600 {
		t.Errorf("only %d of %d exchanges were bounded and matched", bounded, len(rows))
	}
}

func (p *replay) failf(format string, args ...any) string {
	p.Helper()
	p.Errorf("%s #%s: %s", p.row.Get("cassette").Str, p.row.Get("index"), fmt.Sprintf(format, args...))
	return "failed"
}

const matched = "usage matched, and the hold covered it"

// exchange replays the current row, and says what became of it.
func (p *replay) exchange() string {
	row := p.row
	api := recordedAPIs[row.Get("api").Str]
	if api == "" {
		return "not a model call: counting or compaction"
	}
	request, err := Parse(api, row.Get("request").Raw)
	model, modelErr := p.config.Model(recordedModel(row), api)
	if err = cmp.Or(err, modelErr); err != nil {
		return p.failf("%v", err)
	}
	request.Stream = row.Get("stream").Bool()
	outputCap := cmp.Or(request.Cap, model.DefaultCap())
	x := p.client.Send(p.Context(), request, Terms{Model: model, Cap: outputCap}, Listener{})

	usage, input, output := x.Reply.Usage, row.Get("input_tokens"), row.Get("output_tokens")
	switch gap := row.Get("response.usage.total_tokens").Int() - input.Int(); {
	case x.Status != http.StatusOK && (x.Billable || x.Failure == ""):
		return p.failf("HTTP %d is not a free failure", x.Status)
	case x.Status != http.StatusOK:
		return "an HTTP error, released"
	case usage == nil && input.Int() == 0:
		return "no usage was recorded, so it is unconfirmed"
	case int64(usage.GetInputTokens()) != input.Int() || int64(usage.GetOutputTokens()) != max(output.Int(), gap):
		// The recording's own output leaves out thinking that only the total shows.
		return p.failf("usage is %v, want %v in and %v out (%s)", usage, input, output, x.Failure)
	}
	charge := new(pb.Charge)
	cost, err := request.Price(p.config, model, &x.Reply, recordedAt, charge)
	if err != nil {
		return p.failf("%v", err)
	}
	if model.Provider.ReportsCost && x.Reply.reported {
		p.reportedCost(cost)
	}
	// A request without a cap was recorded without the one that Stipend would add.
	if request.Cap == 0 {
		outputCap = max(outputCap, int64(usage.GetOutputTokens()))
	}
	return p.bound(request, model, outputCap, charge.GetUsage(), cost)
}

// reportedCost reads OpenRouter's figure again, as a float and without the adapter.
func (p *replay) reportedCost(cost money.Amount) {
	usage := p.row.Get("response.usage")
	for line := range strings.Lines(p.row.Get("response").Str) {
		if event := gjson.Parse(strings.TrimPrefix(line, "data: ")); strings.Contains(line, `"cost"`) {
			usage = gjson.Parse(cmp.Or(event.Get("usage").Raw, event.Get("response.usage").Raw))
		}
	}
	want := usage.Get("cost").Num
	if usage.Get("is_byok").Bool() {
		want += usage.Get("cost_details.upstream_inference_cost").Num
	}
	if p.outcomes["of all these, OpenRouter's own cost was matched"]++; math.Abs(float64(cost)-want*1e9) > 2 {
		p.failf("cost is %v, and OpenRouter reported %v", cost, want)
	}
}

func (p *replay) bound(request *Request, model *config.Model, outputCap int64, billed *pb.Usage, cost money.Amount) string {
	reduced := p.row.Get("reduced").Bool()
	if reduced && request.window == "" { // long strings were cut out of the recording
		request.textBytes = max(request.textBytes, p.row.Get("request_bytes").Int())
	}
	facts := Facts{Config: p.config, Now: recordedAt}
	loose, err := request.Bound(model, facts)
	if err != nil {
		why := "the table lacks a fee or the context window"
		if !strings.Contains(err.Error(), "pricing.yaml") {
			why = "a hosted tool or a mode has no bound"
		}
		return "usage matched; it would be refused, since " + why
	}
	if !reduced && request.Countable(model) {
		facts.Counted = p.client.Count(p.Context(), request, model)
	}
	tight, err := request.Bound(model, facts)
	if err != nil || min(loose.InputTokens, tight.InputTokens) < int64(billed.GetInputTokens()) {
		return p.failf("%d input tokens were billed, and the bounds are %d and %d (%v)", billed.GetInputTokens(), loose.InputTokens, tight.InputTokens, err)
	}
	if hold := min(loose.Hold(outputCap), tight.Hold(outputCap)); hold < cost {
		return p.failf("%s cost %v, above its hold of %v: %v", model.Name, cost, hold, billed)
	}
	if !reduced && cost > 0 {
		// Under pressure, the input is recounted and the cap is lowered.
		lowest := min(outputCap, max(p.config.Budgets.MinOutputTokens, int64(billed.GetOutputTokens())))
		for name, ratio := range map[string]float64{
			"hold / cost, loose":                    float64(loose.Hold(outputCap)) / float64(cost),
			"hold / cost, tightened":                float64(tight.Hold(lowest)) / float64(cost),
			"input bound / billed input, loose":     float64(loose.InputTokens) / float64(billed.GetInputTokens()),
			"input bound / billed input, tightened": float64(tight.InputTokens) / float64(billed.GetInputTokens()),
		} {
			p.ratios[name] = append(p.ratios[name], ratio)
		}
	}
	return matched
}
