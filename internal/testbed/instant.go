package testbed

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"

	"google.golang.org/protobuf/types/known/structpb"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
)

const (
	instantUsage = `"usage":{"prompt_tokens":100,"completion_tokens":20,"total_tokens":120}`
	instantReply = `{"id":"c","object":"chat.completion","created":1,"model":"small","choices":[{"index":0,"message":{"role":"assistant","content":"ok"},"finish_reason":"stop"}],` + instantUsage + `}`
	instantChunk = `data: {"id":"c","object":"chat.completion.chunk","created":1,"model":"small","choices":[%s]%s}` + "\n\n"
)

var instantStream = []string{
	fmt.Sprintf(instantChunk, `{"index":0,"delta":{"role":"assistant","content":"one"}}`, ""),
	strings.Repeat(fmt.Sprintf(instantChunk, `{"index":0,"delta":{"content":" more"}}`, ""), 18),
	fmt.Sprintf(instantChunk, `{"index":0,"delta":{},"finish_reason":"stop"}`, "") + fmt.Sprintf(instantChunk, "", ","+instantUsage) + "data: [DONE]\n\n",
}

// Instant is a provider for benchmarks, which does as little as it can. Each call costs $0.0003.
type Instant struct {
	*httptest.Server
	Calls atomic.Int64

	bodies sync.Pool
}

// NewInstant serves until it is closed.
func NewInstant() *Instant {
	p := &Instant{bodies: sync.Pool{New: func() any { return new(bytes.Buffer) }}}
	p.Server = httptest.NewServer(http.HandlerFunc(p.answer))
	return p
}

// Configure writes the default settings into a folder, but for room to spend under the principal "bench".
func (p *Instant) Configure(dir string) error {
	return (&Mock{Server: p.Server}).Config(dir, Files{"budgets.yaml": "max_calls_per_run: 100000000\nprincipals: {bench: {day: 10000000}}"})
}

func (p *Instant) answer(w http.ResponseWriter, r *http.Request) {
	if p.Calls.Add(1); !p.streams(r) {
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, instantReply)
		return
	}
	w.Header().Set("Content-Type", "text/event-stream")
	for _, piece := range instantStream {
		_, _ = io.WriteString(w, piece)
		_ = http.NewResponseController(w).Flush()
	}
}

// streams looks for the field before and after the messages, and not through them.
func (p *Instant) streams(r *http.Request) bool {
	const field, margin = `"stream":true`, 256
	buffer := p.bodies.Get().(*bytes.Buffer)
	defer p.bodies.Put(buffer)
	buffer.Reset()
	_, _ = buffer.ReadFrom(r.Body)
	body := buffer.Bytes()
	return bytes.Contains(body[:min(len(body), margin)], []byte(field)) || bytes.Contains(body[max(0, len(body)-margin):], []byte(field))
}

// ChatBody is a Chat request whose prompt is prose of some size.
func ChatBody(size int, stream bool) []byte {
	const line = `The quick brown fox, \"Reynard\", jumps over the lazy dog {again}.\n`
	return fmt.Appendf(nil, `{"model":"small","stream":%v,"max_tokens":256,"messages":[{"role":"user","content":"%s"}]}`, stream, strings.Repeat(line, size/len(line)))
}

// Reminders is a [Chain] of the cheapest step that there is: a free tool that does no I/O.
func Reminders(n int) *pb.Graph {
	graph := Chain("n", n, 0)
	for _, node := range graph.GetNodes() {
		arguments, _ := structpb.NewStruct(map[string]any{"title": node.GetId(), "when": "2030-05-17"})
		node.Tool, node.Input = "create_reminder", &pb.NodeInput{Arguments: arguments}
	}
	return graph
}
