// Package compat is the HTTP side of the compatible endpoints: what OpenAI's and
// Anthropic's clients send, and the shapes that they expect back. It knows nothing of money.
package compat

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"unsafe"
)

// MaxBodyBytes is above what providers take, inline images included.
const MaxBodyBytes = 64 << 20

// Terms are what a request's Stipend-* headers ask for.
type Terms struct{ JobKey, Budget, Principal, Kind, Cache string }

// ReadTerms reads the headers. A misspelt, empty or contradictory one would lift a ceiling unnoticed, so it is an error.
func ReadTerms(header http.Header) (terms Terms, err error) {
	for name, values := range header {
		var term *string
		switch name {
		case "Stipend-Job-Key":
			term = &terms.JobKey
		case "Stipend-Budget":
			term = &terms.Budget
		case "Stipend-Principal":
			term = &terms.Principal
		case "Stipend-Kind":
			term = &terms.Kind
		case "Stipend-Cache":
			term = &terms.Cache
		default:
			if strings.HasPrefix(strings.TrimPrefix(name, "X-"), "Stipend") {
				return terms, fmt.Errorf("header %.60s is unknown: the headers are Stipend-Job-Key, Stipend-Budget, Stipend-Principal, Stipend-Kind and Stipend-Cache", name)
			}
			continue
		}
		if *term = values[0]; *term == "" || slices.ContainsFunc(values, func(other string) bool { return other != *term }) {
			return terms, fmt.Errorf("header %s is empty, or has two values: give it one, or leave it out", name)
		}
	}
	terms.Kind = strings.ToLower(terms.Kind)
	return terms, nil
}

// ReadBody returns the request's JSON text.
func ReadBody(w http.ResponseWriter, r *http.Request) (string, error) {
	tooLarge := &Error{Status: http.StatusRequestEntityTooLarge, Message: fmt.Sprintf("the body is larger than %d MiB", MaxBodyBytes>>20)}
	if encoding := r.Header.Get("Content-Encoding"); encoding != "" && encoding != "identity" {
		return "", &Error{Status: http.StatusUnsupportedMediaType, Message: "the body is compressed: send it as it is"}
	} else if r.ContentLength > MaxBodyBytes {
		return "", tooLarge
	}
	body := bytes.NewBuffer(make([]byte, 0, min(max(r.ContentLength, 0), 4<<20)+bytes.MinRead))
	if _, err := body.ReadFrom(http.MaxBytesReader(w, r.Body, MaxBodyBytes)); errors.As(err, new(*http.MaxBytesError)) {
		return "", tooLarge
	} else if err != nil {
		return "", &Error{Status: http.StatusBadRequest, Message: "the body was cut short: " + err.Error()}
	}
	text := unsafe.String(unsafe.SliceData(body.Bytes()), body.Len()) //nolint:gosec // the buffer is dropped here, so nothing can change it
	return strings.TrimPrefix(text, "\uFEFF"), nil
}

// forwarded are the headers, and prefixes of headers, that change how a provider reads a request.
// Nothing else goes on: no credential, no choice of organisation, and no Idempotency-Key, with which a transport resends.
var forwarded = []string{
	"Anthropic-Beta", "Anthropic-Version", "Openai-Beta", "User-Agent", "Originator", "Session-Id", "Thread-Id", "X-App",
	"X-Codex-", "X-Openai-Internal-", "X-Claude-Code-", "Http-Referer", "X-Title",
}

// Forwarded returns the headers and the query that go on to the provider.
func Forwarded(r *http.Request) (header http.Header, query string) {
	header = make(http.Header, 2)
	for name, values := range r.Header {
		if slices.ContainsFunc(forwarded, func(prefix string) bool { return strings.HasPrefix(name, prefix) }) {
			header[name] = values
		}
	}
	if r.URL.RawQuery != "" && r.URL.Query().Get("beta") == "true" {
		query = "beta=true"
	}
	return header, query
}
