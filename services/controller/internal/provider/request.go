// Package provider speaks the model providers' APIs. It alone holds their keys
// and transports, and only the controller can import it.
//
// A [Request] is a body in one API, whether a caller sent it or a run's prompt
// was composed into it. [Request.Bound] says the most that it can cost on a
// model, [Client.Send] sends it once, and the [Reply] has its usage in one form.
// Nothing here retries, and no SDK is involved that would.
package provider

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"net/http"
	"slices"
	"strconv"

	"github.com/tidwall/gjson"

	"github.com/stipend-run/stipend/pkg/config"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/pricing"
)

// dialect is what differs from one API to the next.
type dialect interface {
	// compose writes a prompt's fields.
	compose(*pb.Prompt) object
	// inspect records the cap, and whatever in the request can cost more than its bytes.
	inspect(*Request)
	// prepare sets what metering needs, and returns the path to post to.
	prepare(body *object, r *Request, t Terms) string
	// read takes in a whole reply, or one event of a streamed one.
	read(reply *Reply, doc gjson.Result)
	// count returns the path and body that ask for the input's tokens, and the reply's field; or no path.
	count(r *Request, model *config.Model) (path string, body object, field string)
}

var dialects = map[string]dialect{
	config.Chat: chat{}, config.Responses: responses{}, config.Embeddings: embeddings{}, config.Anthropic: anthropic{}, config.Gemini: gemini{},
}

// Request is a model request that has been inspected.
type Request struct {
	API string
	// Model is the name that the caller gave.
	Model  string
	Stream bool
	// Cap is the caller's output cap, or zero.
	Cap int64
	// Header and Query are passed on to the provider.
	Header http.Header
	Query  string

	body object
	// composed marks a run's own request, whose reply text is wanted.
	composed bool
	// hasTools marks one whose tool calls are wanted too.
	hasTools bool
	// wantsUsage says that the caller asked for a Chat stream's usage itself.
	wantsUsage bool
	shape
}

// Terms are what admission decided for one attempt.
type Terms struct {
	Model *config.Model
	Cap   int64
	Worst pricing.Worst
	// Tiered says that the caller named a tier, and so cannot know what this model accepts.
	Tiered bool
}

// Parse inspects a caller's body, which it keeps and the caller must not change.
func Parse(api string, body string) (*Request, error) {
	if err := checkJSON(body); err != nil {
		return nil, err
	}
	root := gjson.Parse(body)
	if !root.IsObject() {
		return nil, errors.New("the body is not a JSON object")
	}
	r := &Request{API: api}
	r.body, r.textBytes = r.fields(root, "the body"), textBound(body)
	r.Model, r.Stream = r.body.get("model").Str, r.body.get("stream").Type == gjson.True
	if stream := r.body.get("stream"); stream.Type != gjson.Null && !stream.IsBool() {
		r.invalid("stream is not true or false")
	}
	r.outputs = 1
	dialects[api].inspect(r)
	return r, r.err
}

// Compose writes a run's prompt, with a tier's params, in an API.
func Compose(api string, prompt *pb.Prompt, params map[string]any, stream bool) (*Request, error) {
	body := dialects[api].compose(prompt)
	for _, key := range slices.Sorted(maps.Keys(params)) {
		raw, err := json.Marshal(params[key])
		if err != nil {
			return nil, fmt.Errorf("params.%s: %w", key, err)
		}
		body.set(key, string(raw))
	}
	if body.remove("stream"); stream && api != config.Gemini {
		body.set("stream", "true")
	}
	if api == config.Anthropic && foreignCalls(prompt) { // thinking cannot start in the middle of a turn
		body.remove("thinking")
	}
	r := &Request{API: api, Stream: stream, body: body, composed: true, hasTools: len(prompt.GetTools()) > 0}
	r.outputs = 1
	for _, f := range body {
		r.textBytes += int64(len(f.key)+len(`"":,`)) + textBound(f.raw)
	}
	dialects[api].inspect(r)
	return r, r.err
}

// Encode returns the path and the body as they are sent.
func (r *Request) Encode(t Terms) (path string, body []byte) {
	fields := r.forModel(t.Model)
	if t.Tiered {
		fields.remove(t.Model.Provider.Unsupported...)
	}
	path = dialects[r.API].prepare(&fields, r, t)
	return path, fields.encode()
}

func (r *Request) forModel(model *config.Model) object {
	fields := append(make(object, 0, len(r.body)+4), r.body...)
	if r.API != config.Gemini {
		fields.set("model", quote(model.ID))
	}
	return fields
}

// takeCap reads the lowest of the fields that a server may take for the cap.
func (r *Request) takeCap(from object, names ...string) {
	for _, name := range names {
		if n := r.number(from, name); n > 0 && (r.Cap == 0 || n < r.Cap) {
			r.Cap = n
		}
	}
}

// number reads a count. It is zero if the field is absent, null, or the -1 that some servers take for "no limit".
func (r *Request) number(from object, name string) int64 {
	value := from.get(name)
	if value.Type == gjson.Null || value.Raw == "-1" {
		return 0
	}
	if value.Type != gjson.Number || value.Num < 1 || value.Num != math.Trunc(value.Num) {
		r.invalid("%s is not a whole number above zero", name)
		return 0
	}
	return int64(min(value.Num, math.MaxInt32))
}

func itoa(n int64) string { return strconv.FormatInt(n, 10) }
