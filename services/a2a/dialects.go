package a2a

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strings"

	"github.com/a2aproject/a2a-go/v2/a2a"
)

// The official SDKs do not quite agree. This file mends what the Go SDK's handlers would not pass between them.

// emptyResult gives a deletion the empty object that the Python SDK requires, where the Go SDK writes no result.
type emptyResult struct {
	http.ResponseWriter
	// wanted is set by the handler of a deletion that has succeeded.
	wanted bool
}

func (w *emptyResult) Write(data []byte) (int, error) {
	if w.wanted { // it is a JSON-RPC reply, in one piece
		w.wanted = false
		_, err := w.ResponseWriter.Write(append([]byte(`{"result":{},`), data[1:]...))
		return len(data), err
	}
	return w.ResponseWriter.Write(data)
}

func (w *emptyResult) Flush() { _ = http.NewResponseController(w.ResponseWriter).Flush() }

func withEmptyResult(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		mended := &emptyResult{ResponseWriter: w}
		callerOf(r.Context()).deleted = func() { mended.wanted = true }
		if next.ServeHTTP(mended, r); mended.wanted { // a REST reply has no body so far
			_, _ = io.WriteString(w, "{}")
		}
	})
}

// olderREST reads the bodies of A2A 0.3 as the other SDKs write them: Python's have the
// names of the proto file, and JavaScript's have a push notification config without its request.
func olderREST(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var body map[string]any
		decoder := json.NewDecoder(r.Body)
		decoder.UseNumber()
		if err := decoder.Decode(&body); err != nil && !errors.Is(err, io.EOF) {
			refuse(w, http.StatusBadRequest, "INVALID_ARGUMENT", fail(a2a.ErrParseError, "the body is not a JSON object: %v", err))
			return
		}
		if body = camelCase(body); body["pushNotificationConfig"] != nil {
			body = map[string]any{"config": body}
		} else if body["request"] != nil {
			body["message"] = body["request"]
		}
		data, _ := json.Marshal(body) // it came from JSON
		r.Body = io.NopCloser(bytes.NewReader(data))
		next.ServeHTTP(w, r)
	})
}

// camelCase renames the protocol's fields, and none in a user's own data.
func camelCase(object map[string]any) map[string]any {
	renamed := make(map[string]any, len(object))
	for name, value := range object {
		if inner, ok := value.(map[string]any); ok && name != "metadata" && name != "data" {
			value = camelCase(inner)
		} else if items, ok := value.([]any); ok {
			for i, item := range items {
				if inner, ok := item.(map[string]any); ok {
					items[i] = camelCase(inner)
				}
			}
		}
		words := strings.Split(name, "_")
		for i, word := range words[1:] {
			words[i+1] = strings.ToUpper(word[:min(1, len(word))]) + word[min(1, len(word)):]
		}
		renamed[strings.Join(words, "")] = value
	}
	return renamed
}
