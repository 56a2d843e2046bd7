package a2a

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"regexp"
	"strings"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2acompat/a2av0"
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

// protoName finds a field that may be named as in the proto file, which protobuf's JSON allows and the Go SDK would ignore.
var protoName = regexp.MustCompile(`_[a-z]+"\s*:`)

// mend reads a request's JSON as other clients write it, and has a stream that cannot begin fail with a plain error.
func mend(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		data, err := io.ReadAll(r.Body)
		if err != nil {
			refuse(w, http.StatusBadRequest, "INVALID_ARGUMENT", fail(a2a.ErrInvalidRequest, "the body cannot be read: %v", err))
			return
		}
		data = bytes.TrimPrefix(data, []byte("\ufeff"))
		isJSONRPC, isOlderREST := strings.TrimSuffix(r.URL.Path, "/") == basePath, strings.HasPrefix(r.URL.Path, basePath+a2av0.RESTPathPrefix+"/")
		if kind := r.Header.Get("Content-Type"); isJSONRPC && kind != "" && !strings.Contains(kind, "json") && !json.Valid(data) {
			const contentTypeNotSupported = -32005
			w.Header().Set("Content-Type", "application/json")
			_ = json.NewEncoder(w).Encode(map[string]any{"jsonrpc": "2.0", "id": nil, "error": map[string]any{"code": contentTypeNotSupported, "message": "send application/json"}})
			return
		}
		var body map[string]any
		decoder := json.NewDecoder(bytes.NewReader(data))
		if decoder.UseNumber(); (isOlderREST || protoName.Match(data)) && json.Valid(data) && decoder.Decode(&body) == nil {
			// In A2A 0.3, JavaScript sends a push notification config without its request, and the proto file calls the message "request".
			if body = camelCase(body); isOlderREST && body["pushNotificationConfig"] != nil {
				body = map[string]any{"config": body}
			} else if isOlderREST && body["request"] != nil {
				body["message"] = body["request"]
			}
			data, _ = json.Marshal(body) // it came from JSON
		}
		r.Body = io.NopCloser(bytes.NewReader(data))
		r.Header.Add("Accept", "application/json")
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
