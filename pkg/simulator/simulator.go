// Package simulator is a deterministic model provider over real HTTP.
//
// It stands in when no provider has a key, and it is the mock behind tests and
// proofs: a script decides each reply, and the simulator keeps a bill of its
// own, which shares no code with the ledger that it is compared with.
package simulator

import (
	"cmp"
	"context"
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/tidwall/gjson"
)

// Request is what the simulator understood of a call.
type Request struct {
	// Number counts calls from 1.
	Number int64
	Path   string
	Model  string
	// System is the instructions, and Prompt all other text, with a line for each part.
	System, Prompt string
	// Cap is the output cap, or zero.
	Cap    int
	Stream bool
	Header http.Header
	Body   gjson.Result
}

// Tokens is what the request's text is billed as: one for every four bytes, and a few for its framing.
func (r *Request) Tokens() int { return (len(r.System)+len(r.Prompt)+3)/4 + 8 }

// Reply is a script's answer. Its zero value is an empty, successful reply.
type Reply struct {
	Text      string
	ToolCalls []ToolCall
	// Model is the one that answers, if not the one asked for.
	Model string
	// Input and Output replace the counted tokens, whatever the cap. Cached is a part of Input.
	Input, Output, Cached int
	Searches              int
	Truncated             bool

	// Status makes the reply an error, with Text as its message. It is billed only if Billed is set.
	Status int
	Billed bool
	Header http.Header
	// NoUsage leaves the usage out. Cut drops the connection before it. Both are billed.
	NoUsage, Cut bool
	// Before runs after the call is billed: before a plain reply or a stream's
	// first byte with -1, and then before each piece of a stream's text.
	Before func(ctx context.Context, piece int)
}

// ToolCall asks the caller to run a tool. Arguments are JSON.
type ToolCall struct{ Name, Arguments string }

// Entry is one line of the bill.
type Entry struct {
	Model, Prompt                   string
	Input, Cached, Output, Searches int
}

// Provider is an [http.Handler] for OpenAI's, Anthropic's and Gemini's APIs.
type Provider struct {
	Script func(*Request) Reply
	// Itemize keeps the bill, which grows with every call.
	Itemize bool

	calls atomic.Int64
	mu    sync.Mutex
	bill  []Entry
}

// Calls counts the requests that have arrived, billed or not. Token counts are not calls.
func (p *Provider) Calls() int { return int(p.calls.Load()) }

// Bill lists the billed calls.
func (p *Provider) Bill() []Entry {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.bill)
}

func (p *Provider) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, 64<<20))
	if err != nil {
		return
	}
	request, out := parse(r, gjson.ParseBytes(body)), &output{w: w, ctx: r.Context()}
	var write func(*output)
	switch path := r.URL.Path; {
	case strings.HasSuffix(path, "/count_tokens"), strings.HasSuffix(path, "/input_tokens"), strings.HasSuffix(path, ":countTokens"):
		out.json(object{"input_tokens": request.Tokens(), "totalTokens": request.Tokens()})
		return
	case strings.HasSuffix(path, "/chat/completions"):
		write = chat
	case strings.HasSuffix(path, "/responses"):
		write = responses
	case strings.HasSuffix(path, "/messages"):
		write = messages
	case strings.HasSuffix(path, "/embeddings"):
		write = embeddings
	case strings.HasSuffix(path, "enerateContent"):
		write = gemini
	default:
		http.NotFound(w, r)
		return
	}

	request.Number = p.calls.Add(1)
	reply := p.Script(request)
	reply.count(request)
	if strings.HasSuffix(r.URL.Path, "/embeddings") {
		reply.Output = 0
	}
	if p.Itemize && (reply.Status == 0 || reply.Billed) {
		p.mu.Lock()
		p.bill = append(p.bill, Entry{reply.Model, request.Prompt, reply.Input, reply.Cached, reply.Output, reply.Searches})
		p.mu.Unlock()
	}

	out.Request, out.Reply, out.id = request, reply, strconv.FormatInt(request.Number, 10)
	w.Header().Set("X-Request-Id", "req_"+out.id)
	maps.Copy(w.Header(), reply.Header)
	out.before(-1)
	if reply.Status != 0 {
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(reply.Status)
		out.json(object{"type": "error", "error": object{"type": "api_error", "message": reply.Text}})
		return
	}
	if !request.Stream {
		out.cut()
	}
	write(out)
}

// count fills in the tokens, and stops the text at the cap.
func (reply *Reply) count(request *Request) {
	reply.Model, reply.Input = cmp.Or(reply.Model, request.Model), cmp.Or(reply.Input, request.Tokens())
	if reply.Output > 0 {
		return
	}
	reply.Output = (len(reply.Text)+3)/4 + 16*len(reply.ToolCalls)
	if request.Cap > 0 && reply.Output > request.Cap {
		reply.Output, reply.Truncated = request.Cap, true
		reply.Text = strings.ToValidUTF8(reply.Text[:min(len(reply.Text), 4*request.Cap)], "")
	}
}

func parse(r *http.Request, body gjson.Result) *Request {
	request := &Request{Path: r.URL.Path, Header: r.Header, Body: body}
	var system, prompt []string
	if inner := body.Get("generateContentRequest"); strings.HasSuffix(r.URL.Path, ":countTokens") {
		body = inner
	}
	body.ForEach(func(key, value gjson.Result) bool {
		switch key.Str {
		case "model":
			request.Model = value.Str
		case "stream":
			request.Stream = value.Bool()
		case "max_tokens", "max_completion_tokens", "max_output_tokens":
			request.Cap = int(value.Int())
		case "generationConfig":
			request.Cap = int(value.Get("maxOutputTokens").Int())
		case "system", "instructions", "systemInstruction":
			system = texts(system, value)
		case "messages", "input", "contents":
			for _, message := range value.Array() {
				if message.Get("role").Str == "system" {
					system = texts(system, message)
				} else {
					prompt = texts(prompt, message)
				}
			}
		}
		return true
	})
	if _, rest, ok := strings.Cut(r.URL.Path, "/models/"); ok {
		request.Model, _, _ = strings.Cut(rest, ":")
		request.Stream = strings.Contains(rest, ":stream")
	}
	request.System, request.Prompt = strings.Join(system, "\n"), strings.Join(prompt, "\n")
	return request
}

func texts(found []string, value gjson.Result) []string {
	if value.Type == gjson.String {
		return append(found, value.Str)
	}
	if value.Type == gjson.JSON {
		value.ForEach(func(key, inner gjson.Result) bool {
			if value.IsArray() || slices.Contains([]string{"content", "text", "parts", "output", "functionResponse", "response"}, key.Str) {
				found = texts(found, inner)
			}
			return true
		})
	}
	return found
}

type object = map[string]any

// output writes one reply.
type output struct {
	Request *Request
	Reply
	w   http.ResponseWriter
	ctx context.Context //nolint:containedctx // it lives for one request
	id  string
}

func (o *output) before(piece int) {
	if o.Before != nil {
		o.Before(o.ctx, piece)
	}
}

func (o *output) cut() {
	if o.Cut {
		panic(http.ErrAbortHandler)
	}
}

func (o *output) json(value any) {
	o.w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(o.w).Encode(value) // a caller who has left is billed all the same
}

// event sends one event of a stream, named after its type if it has one.
func (o *output) event(data object) {
	encoded, _ := json.Marshal(data)
	if name, ok := data["type"].(string); ok {
		o.send("event: " + name + "\ndata: " + string(encoded))
	} else {
		o.send("data: " + string(encoded))
	}
}

func (o *output) send(lines string) {
	o.w.Header().Set("Content-Type", "text/event-stream")
	_, _ = io.WriteString(o.w, lines+"\n\n")
	_ = http.NewResponseController(o.w).Flush()
}

// pieces sends the text a word at a time.
func (o *output) pieces(event func(text string) object) {
	for i, word := range strings.SplitAfter(o.Text, " ") {
		if word != "" {
			o.before(i)
			o.event(event(word))
		}
	}
}

// finish picks the API's word for how the reply ended.
func (o *output) finish(stop, truncated, tools string) string {
	switch {
	case o.Truncated:
		return truncated
	case len(o.ToolCalls) > 0:
		return tools
	}
	return stop
}

// with adds the usage to a reply, unless the script leaves it out.
func (o *output) with(reply object, key string, usage object) object {
	if !o.NoUsage {
		reply[key] = usage
	}
	return reply
}

func (o *output) callID(prefix string, i int) string { return prefix + o.id + "_" + strconv.Itoa(i) }
