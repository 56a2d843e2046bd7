package provider

import (
	"bytes"
	"errors"
	"io"

	"github.com/tidwall/gjson"
	"github.com/tmaxmax/go-sse"
)

// maxEventBytes allows for an event that carries a generated image.
const maxEventBytes = 32 << 20

// readStream reads events to the stream's end. A stream that stops short has no usage.
func (x *Exchange) readStream(r *Request, body io.Reader, relay func(*Exchange, []byte)) (err error) {
	reply, d := &x.Reply, dialects[r.API]
	reply.streamed = true
	if relay != nil {
		x.Streaming = true
		relay(x, nil)
		body = &relayed{body, x, relay}
	}
	ended := false
	for event, readErr := range sse.Read(body, &sse.ReadConfig{MaxEventSize: maxEventBytes}) {
		if err = readErr; err != nil {
			break
		}
		wasFinal := reply.final
		if reply.usageOnly = false; event.Data == "[DONE]" {
			ended, reply.final = true, true
		} else {
			d.read(reply, gjson.Parse(event.Data))
		}
		// Tokens that arrived together with the usage need not wait for its settlement.
		if reply.final && !wasFinal && relay != nil {
			x.relayLines(max(0, bytes.Index(x.Body, []byte(event.Data))), relay)
		}
		// A caller who did not ask for the chunk may take choices[0] of it.
		if reply.usageOnly && !r.wantsUsage && relay != nil {
			x.Body = withoutEvent(x.Body, event.Data)
		}
	}
	if !reply.final {
		reply.Usage = nil
	}
	switch {
	case reply.Usage != nil || ended || reply.Finish != "":
		return nil // the reply is whole, whatever became of the connection afterwards
	case err == nil && reply.Error == "":
		return errors.New("the stream stopped before the reply was complete")
	}
	return err
}

// relayed passes a stream's own bytes on. The parser asks for more only when it
// has gone through all that it has, so by then it is known whether those may go.
type relayed struct {
	source io.Reader
	x      *Exchange
	relay  func(*Exchange, []byte)
}

func (r *relayed) Read(p []byte) (int, error) {
	x := r.x
	if !x.Reply.final {
		x.relayLines(len(x.Body), r.relay)
	}
	if len(x.Body) > 2*maxEventBytes {
		return 0, errors.New("the stream goes on after its end")
	}
	n, err := r.source.Read(p)
	x.Body = append(x.Body, p[:n]...)
	return n, err
}

// relayLines passes on the whole lines before an offset, unless the reply has an error, which must be redacted first.
func (x *Exchange) relayLines(before int, relay func(*Exchange, []byte)) {
	if lines := bytes.LastIndexByte(x.Body[:before], '\n') + 1; lines > 0 && x.Reply.Error == "" {
		relay(x, x.Body[:lines])
		x.Body = x.Body[:copy(x.Body, x.Body[lines:])]
	}
}

func withoutEvent(stream []byte, data string) []byte {
	before, after, found := bytes.Cut(stream, []byte(data))
	if !found {
		return stream
	}
	return append(before[:bytes.LastIndexByte(before, '\n')+1], bytes.TrimLeft(after, "\r\n")...)
}
