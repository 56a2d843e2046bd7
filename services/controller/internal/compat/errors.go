package compat

import (
	"cmp"
	"encoding/json"
	"net/http"
	"strconv"

	"github.com/stipend-run/stipend/pkg/config"
)

// Error is a failure that is Stipend's to report.
type Error struct {
	Status  int
	Message string
	// Retryable tells an SDK to send the request again, after RetryAfter seconds if that is set.
	Retryable  bool
	RetryAfter int
}

func (e *Error) Error() string { return e.Message }

// errorNames are Anthropic's type, and OpenAI's type and code.
var errorNames = map[int][3]string{
	http.StatusUnauthorized:          {"authentication_error", "invalid_request_error", "invalid_api_key"},
	http.StatusPaymentRequired:       {"billing_error", "insufficient_quota", "budget_exceeded"},
	http.StatusForbidden:             {"permission_error", "invalid_request_error", "permission_denied"},
	http.StatusNotFound:              {"not_found_error", "invalid_request_error", "not_found"},
	http.StatusRequestEntityTooLarge: {"request_too_large", "invalid_request_error", "request_too_large"},
	http.StatusTooManyRequests:       {"rate_limit_error", "rate_limit_error", "rate_limit_exceeded"},
	http.StatusGatewayTimeout:        {"timeout_error", "server_error", "timeout"},
}

// body writes the error in an API's own shape.
func (e *Error) body(api string, inStream bool) []byte {
	names := errorNames[e.Status]
	if e.Status >= 500 {
		names = cmp.Or(names, [3]string{"api_error", "server_error", "server_error"})
	}
	names = cmp.Or(names, [3]string{"invalid_request_error", "invalid_request_error", "invalid_request"})
	type object = map[string]any
	message := "Stipend: " + e.Message
	shaped := object{"error": object{"message": message, "type": names[1], "code": names[2], "param": nil}}
	if api == config.Anthropic {
		shaped = object{"type": "error", "error": object{"type": names[0], "message": message}}
	} else if api == config.Responses && inStream {
		shaped["type"], shaped["message"], shaped["code"], shaped["param"] = "error", message, names[2], nil
	}
	data, _ := json.Marshal(shaped) // it is only strings
	return data
}

// Fail answers with an error, or ends a stream that has begun with one.
func (w *Writer) Fail(e *Error) {
	if w.begun {
		w.Stream(append(append([]byte("\nevent: error\ndata: "), e.body(w.API, true)...), "\n\n"...))
		return
	}
	header := w.Header()
	header.Set("X-Should-Retry", strconv.FormatBool(e.Retryable))
	if e.RetryAfter > 0 {
		header.Set("Retry-After", strconv.Itoa(e.RetryAfter))
	}
	w.Whole(e.Status, nil, e.body(w.API, false))
}
