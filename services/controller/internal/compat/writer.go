package compat

import (
	"net/http"
	"strconv"
	"time"
)

// stallLimit is how long a caller may leave a piece of a stream unread before it counts as gone.
const stallLimit = 30 * time.Second

// returned are the provider's headers that a caller gets. The others describe the provider account, which is not the caller's.
var returned = []string{
	"Content-Type", "X-Request-Id", "Request-Id", "Retry-After", "Retry-After-Ms", "X-Should-Retry", "Openai-Model", "X-Codex-Turn-State", "X-Reasoning-Included",
}

// Writer answers one request. It never fails: the call is read to its usage whether or not the caller stays.
type Writer struct {
	http.ResponseWriter
	// API is the caller's.
	API         string
	begun, gone bool
}

// Begin sends the status and headers, unless they have gone out.
func (w *Writer) Begin(status int, provider http.Header) {
	if w.begun {
		return
	}
	header := w.Header()
	header["Content-Type"], header["X-Content-Type-Options"] = []string{"application/json"}, []string{"nosniff"}
	for _, name := range returned {
		if values := provider[name]; values != nil {
			header[name] = values
		}
	}
	w.WriteHeader(status)
	w.begun = true
}

// Whole sends a reply that is not a stream.
func (w *Writer) Whole(status int, provider http.Header, body []byte) {
	w.Header()["Content-Length"] = []string{strconv.Itoa(len(body))}
	w.Begin(status, provider)
	_, _ = w.Write(body)
}

// Stream sends part of a stream at once.
func (w *Writer) Stream(data []byte) {
	if w.gone {
		return
	}
	control := http.NewResponseController(w.ResponseWriter)
	_ = control.SetWriteDeadline(time.Now().Add(stallLimit))
	_, err := w.Write(data)
	w.gone = err != nil || control.Flush() != nil
	_ = control.SetWriteDeadline(time.Time{}) // on HTTP/2 it would end the stream while the model thinks
}
