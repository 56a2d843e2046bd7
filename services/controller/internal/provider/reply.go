package provider

import (
	"cmp"
	"math"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/money"
)

// maxTextBytes is above any output cap. A provider that sends more is broken.
const maxTextBytes = 8 << 20

// Reply is what a provider answered, in one form for every API.
type Reply struct {
	// Usage is nil unless the provider reported it whole and for good.
	Usage *pb.Usage
	// Passes are billed besides Usage.
	Passes []Pass
	// Model is the one that answered, as the provider names it.
	ID, Model, ServiceTier, Finish string
	// Error is a failure that the provider reported inside a successful reply.
	Error string
	// StoredIDs name the reply and then its items, if the provider keeps them.
	StoredIDs []string

	text      strings.Builder
	wantsText bool
	onText    func(string)

	// The rest of a reply to a run's prompt that has tools. served is the provider/model that was asked.
	wantsCalls, chatThoughts bool
	served                   string
	calls                    []*toolCall
	thinking, thoughts       strings.Builder
	keptBytes                int

	streamed bool
	// final says that Usage will not change. usageOnly marks a Chat chunk that has nothing else.
	final, usageOnly bool
	// cost is the provider's own figure, if reported.
	cost     money.Amount
	reported bool
	region   string

	cumulative                object
	updates                   int
	items                     []string
	webSearches, fileSearches int32
}

// Pass is work on another model, or that the main usage leaves out.
type Pass struct {
	// Model is "" for the model that answered.
	Model string
	Usage *pb.Usage
}

// Result is what a run keeps of the reply.
func (reply *Reply) Result() *pb.Result {
	result := &pb.Result{
		Text:      strings.ToValidUTF8(reply.text.String(), "\uFFFD"),
		Truncated: slices.Contains([]string{"length", "max_tokens", "max_output_tokens", "MAX_TOKENS"}, reply.Finish),
		Error:     reply.Error,
	}
	if reply.addCalls(result); result.GetText() == "" && result.GetError() == "" && result.GetTruncated() && len(reply.calls) == 0 {
		result.Error = "the model reached its output cap before it wrote any text: raise the tier's max_tokens and min_tokens"
	}
	return result
}

func (reply *Reply) addText(text string) {
	if !reply.wantsText || text == "" {
		return
	}
	if reply.text.Len()+len(text) > maxTextBytes {
		reply.Error = "the reply has more than 8 MiB of text"
		return
	}
	if reply.text.WriteString(text); reply.onText != nil {
		reply.onText(text)
	}
}

// readCommon takes a top-level field that the APIs share. It copies, so that a charge keeps no body alive.
func (reply *Reply) readCommon(key string, value gjson.Result) {
	keep := func(field *string) {
		if value.Str != "" && value.Str != *field {
			*field = clip(value.Str, 200)
		}
	}
	switch key {
	case "id":
		keep(&reply.ID)
	case "model":
		keep(&reply.Model)
	case "service_tier":
		keep(&reply.ServiceTier)
	case "error":
		if value.Type != gjson.Null {
			reply.Error = errorText(value)
		}
	}
}

func errorText(value gjson.Result) string {
	return cmp.Or(value.Get("message").Str, value.String())
}

func clip(text string, limit int) string {
	if len(text) > limit {
		text = text[:limit] + "…"
	}
	return strings.Clone(strings.ToValidUTF8(text, ""))
}

// setUsage takes usage if it was read without fault. A server that does not
// count reports zeros, which must not make a call free.
func (reply *Reply) setUsage(u *pb.Usage, c *counter) {
	reply.readCost(c.usage)
	if reply.Usage = u; c.bad || u.GetInputTokens() == 0 && u.GetOutputTokens() == 0 && !reply.reported && reply.Passes == nil {
		reply.Usage = nil
	}
}

func (reply *Reply) readCost(usage gjson.Result) {
	if reply.reported = false; !strings.Contains(usage.Raw, `"cost`) {
		return
	}
	figures := []gjson.Result{usage.Get("cost")}
	if ticks := usage.Get("cost_in_usd_ticks"); ticks.Type == gjson.Number {
		figures[0] = gjson.Result{Type: gjson.Number, Raw: ticks.Raw + "e-10"}
	} else if usage.Get("is_byok").Bool() { // OpenRouter's own figure is then only its fee
		figures = append(figures, usage.Get("cost_details.upstream_inference_cost"))
	}
	reply.cost = 0
	for _, figure := range figures {
		amount, err := money.ParseUp(figure.Raw)
		if figure.Type != gjson.Number || err != nil {
			return
		}
		reply.cost += amount
	}
	reply.reported = true
}

// counter reads token counts, and remembers whether any was missing or absurd.
type counter struct {
	usage  gjson.Result
	parent *counter
	bad    bool
}

func (c *counter) fail() int32 {
	if c.bad = true; c.parent != nil {
		c.parent.fail()
	}
	return 0
}

func (c *counter) under(path string) *counter { return &counter{usage: c.usage.Get(path), parent: c} }

func (c *counter) get(path string) int32 {
	if value := c.usage.Get(path); value.Type != gjson.Null {
		return c.check(value)
	}
	return 0
}

func (c *counter) need(path string) int32 { return c.check(c.usage.Get(path)) }

// check keeps a count small enough that four of them can be added.
func (c *counter) check(value gjson.Result) int32 {
	if value.Type != gjson.Number || value.Num < 0 || value.Num > math.MaxInt32/4 {
		return c.fail()
	}
	return int32(math.Ceil(value.Num))
}
