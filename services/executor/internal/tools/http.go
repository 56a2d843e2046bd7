package tools

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/tidwall/gjson"

	"github.com/stipend-run/stipend/pkg/config"
	"github.com/stipend-run/stipend/pkg/money"
	"github.com/stipend-run/stipend/pkg/schema"
)

// maxReplyBytes limits what is read of a reply or a page.
const maxReplyBytes = 8 << 20

// exchange is one request and what came of it.
type exchange struct {
	// status is zero without a whole reply.
	status int
	body   string
	// failure has no Err for a success.
	failure Result
}

// send makes one request to a configured server.
func (b *Box) send(ctx context.Context, call *Call, method, address string, headers config.Secrets, body any) exchange {
	var content io.Reader
	if body != nil {
		// The transport sends a request again by itself only if it can read the body again.
		content = io.MultiReader(strings.NewReader(mustEncode(body)))
	}
	var connected atomic.Bool
	trace := &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected.Store(true) }}
	request, err := http.NewRequestWithContext(httptrace.WithClientTrace(ctx, trace), method, address, content)
	values, missing := call.expand(headers)
	if err = cmp.Or(err, missing); err != nil {
		return exchange{failure: failed("%w", err)}
	}
	// On a new connection it never does, so each attempt is one request.
	request.Close = true
	if request.Header.Set("Accept", "application/json, */*;q=0.5"); body != nil {
		request.Header.Set("Content-Type", "application/json")
		request.ContentLength = int64(len(mustEncode(body)))
	}
	for name, value := range values {
		request.Header.Set(name, value)
	}
	response, err := b.client.Do(request)
	var data []byte
	if err == nil {
		defer response.Body.Close()
		data, err = io.ReadAll(io.LimitReader(response.Body, maxReplyBytes))
	}
	switch {
	case err != nil && !connected.Load():
		return exchange{failure: failed("%w", cause(ctx, err))}
	case err != nil:
		return exchange{failure: lost(cause(ctx, err))}
	}
	x := exchange{status: response.StatusCode, body: string(data)}
	if x.status >= http.StatusMultipleChoices {
		x.failure = failed("the server answered HTTP %d: %s", x.status, cut(call.hide(strings.TrimSpace(x.body)), 2048))
	}
	if slices.Contains([]int{http.StatusRequestTimeout, http.StatusGatewayTimeout, 524}, x.status) { // the work may have gone on
		x.failure = lost(x.failure.Err)
	}
	return x
}

func mustEncode(value any) string {
	text, _ := schema.Encode(value) // it came from JSON, or was checked when it was loaded
	return text
}

// cause is why a request failed, without its URL, whose query may hold a key.
func cause(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	} else if inner, ok := errors.AsType[*url.Error](err); ok {
		return inner.Err
	}
	return err
}

// request fills in an endpoint and sends it. Step tells the idempotency keys of one call's requests apart.
func (b *Box) request(ctx context.Context, call *Call, remote *config.Remote, e config.Endpoint, step string, more map[string]any) exchange {
	lookup := func(name string) any {
		if value, ok := more[name]; ok {
			return value
		} else if name == config.CallKey {
			return call.Key
		}
		return call.Arguments[name]
	}
	address, err := fillURL(e.URL, lookup)
	if err != nil {
		return exchange{failure: failed("%w", err)}
	}
	headers := config.Secrets{"Idempotency-Key": call.Key + step}
	maps.Copy(headers, remote.Headers)
	return b.send(ctx, call, e.Method, address, headers, Fill(e.Body, lookup))
}

// output picks the wanted part of a reply, or all of it if that part is missing.
func (x exchange) output(path string) string {
	if part := gjson.Get(x.body, path); path != "" && part.Exists() {
		return part.String()
	}
	return x.body
}

// cost reads the first figure that a reply has at a configured path. An absent one is unknown, never zero.
func (x exchange) cost(remote *config.Remote, r Result) Result {
	r.Bill = Unknown
	for _, path := range remote.Cost.Paths {
		figure := gjson.Get(x.body, path)
		if figure.Type == gjson.Null {
			continue
		}
		amount, err := money.ParseUp(cmp.Or(figure.Str, figure.Raw))
		if err != nil {
			r.Err, r.Fatal = fmt.Errorf("the reply's cost at %s is not an amount: %.60s", path, figure.Raw), true
		} else {
			r.Bill, r.Cost = Reported, money.Fraction(remote.Cost.Unit).OfUp(amount)
		}
		break
	}
	return r
}

// httpTool sends the arguments as the body, or as the query of a GET or DELETE, unless its templates place them.
func (b *Box) httpTool(t *config.HTTPTool) *Tool {
	return &Tool{Description: t.Description, Arguments: t.Arguments, Do: func(ctx context.Context, call *Call) Result {
		e, more := t.Endpoint, map[string]any{}
		switch inQuery := e.Method == http.MethodGet || e.Method == http.MethodDelete; {
		case e.Body != nil:
		case inQuery:
			e.URL = withQuery(e.URL, t.Schema, call.Arguments)
		default:
			e.Body, more["call.arguments"] = "{{call.arguments}}", call.Arguments
		}
		x := b.request(ctx, call, &t.Remote, e, "", more)
		if x.failure.Err != nil {
			return x.failure
		}
		source, _, _ := strings.Cut(fillText(t.URL, func(name string) string { return url.PathEscape(plain(call.Arguments[name])) }), "?")
		result := Result{Output: x.output(e.Output), Source: source}
		if len(t.Cost.Paths) > 0 {
			return x.cost(&t.Remote, result)
		}
		return result
	}}
}

// withQuery adds the declared arguments that a URL's template does not use.
func withQuery(template string, declared, arguments map[string]any) string {
	properties, _ := declared["properties"].(map[string]any)
	query := url.Values{}
	for name, value := range arguments {
		if _, known := properties[name]; known {
			query.Set(name, plain(value))
		}
	}
	for _, used := range config.Placeholder.FindAllStringSubmatch(template, -1) {
		query.Del(used[1])
	}
	switch {
	case len(query) == 0:
		return template
	case strings.Contains(template, "?"):
		return template + "&" + query.Encode()
	}
	return template + "?" + query.Encode()
}
