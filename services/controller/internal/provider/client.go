package provider

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptrace"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/tidwall/gjson"

	"github.com/stipend-run/stipend/pkg/config"
)

const (
	maxReplyBytes = 256 << 20
	maxErrorBytes = 1 << 20
)

// Client sends requests to providers.
type Client struct {
	transport *http.Transport
	getenv    func(string) string
	// simulator is where the simulated provider listens.
	simulator string
}

// NewClient returns a client that reads each provider's key from getenv when it sends.
func NewClient(getenv func(string) string, simulatorURL string) *Client {
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.MaxIdleConns, transport.MaxIdleConnsPerHost = 0, 1024
	// Compression would hold a stream's first tokens back.
	transport.DisableCompression = true
	return &Client{transport: transport, getenv: getenv, simulator: simulatorURL}
}

// Close drops idle connections.
func (c *Client) Close() { c.transport.CloseIdleConnections() }

// Exchange is how one attempt went.
type Exchange struct {
	// Status is zero if no reply came.
	Status int
	Header http.Header
	// Body is what has not been relayed: all of a plain reply, or the end of a stream.
	Body []byte
	// Streaming says that the relay has begun.
	Streaming bool
	Reply     Reply
	// Billable is false if the request was never sent, or got a status that the provider does not bill.
	Billable bool
	// Failure says what went wrong, if anything. It holds no key.
	Failure string
	// TimedOut says that the failure was the context's deadline.
	TimedOut bool
}

// Listener hears a reply as it arrives. Either part may be nil.
type Listener struct {
	// Relay gets a stream's bytes up to its final usage, which waits in [Exchange.Body] until it is settled.
	Relay func(x *Exchange, data []byte)
	// Text gets each piece of a composed request's text.
	Text func(string)
}

// Send makes one attempt, and reads the reply to its end or until the context ends.
func (c *Client) Send(ctx context.Context, r *Request, t Terms, listener Listener) *Exchange {
	provider := t.Model.Provider
	x := &Exchange{Reply: Reply{wantsText: r.composed, onText: listener.Text, wantsCalls: r.hasTools, served: t.Model.Name}}
	var connected atomic.Bool
	path, body := r.Encode(t)
	response, err := c.post(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GotConn: func(httptrace.GotConnInfo) { connected.Store(true) },
	}), provider, r, path, body)
	if x.Billable = connected.Load(); err == nil {
		defer response.Body.Close()
		x.Status, x.Header = response.StatusCode, response.Header
		err = c.receive(x, r, provider, response, listener)
	}
	if x.Reply.Error = clip(c.redact(provider, x.Reply.Error), 1000); x.Reply.Error != "" && err == nil {
		err = errors.New(x.Reply.Error)
	}
	if ctx.Err() != nil && err != nil {
		err, x.TimedOut = context.Cause(ctx), errors.Is(ctx.Err(), context.DeadlineExceeded)
	}
	if err != nil {
		x.Failure = clip(c.redact(provider, fmt.Sprintf("%s: %v", t.Model.Name, err)), 1000)
	}
	return x
}

func (c *Client) receive(x *Exchange, r *Request, provider *config.Provider, response *http.Response, listener Listener) (err error) {
	if x.Status/100 != 2 {
		x.Billable = slices.Contains(provider.BilledStatuses, x.Status)
		body, _ := readAll(response, maxErrorBytes) // the status says enough
		x.Body = []byte(c.redact(provider, string(body)))
		message := cmp.Or(errorText(gjson.GetBytes(x.Body, "error")), errorText(gjson.GetBytes(x.Body, "0.error")), strings.TrimSpace(string(x.Body)))
		if env := provider.APIKeyEnv; (x.Status == http.StatusUnauthorized || x.Status == http.StatusForbidden) && env != "" {
			message = "check " + env + " in the server's environment: " + message
		}
		return fmt.Errorf("HTTP %d: %s", x.Status, message)
	}
	if strings.HasPrefix(response.Header.Get("Content-Type"), "text/event-stream") {
		err = x.readStream(r, response.Body, listener.Relay)
	} else if x.Body, err = readAll(response, maxReplyBytes); err == nil {
		err = x.Reply.readBody(r.API, string(x.Body))
	}
	if x.Reply.Error != "" {
		x.Body = []byte(c.redact(provider, string(x.Body)))
	}
	return err
}

func (reply *Reply) readBody(api, body string) error {
	if checkJSON(body) != nil || !gjson.Parse(body).IsObject() {
		return errors.New("the reply is not a JSON object: check the provider's base_url")
	}
	dialects[api].read(reply, gjson.Parse(body))
	return nil
}

func readAll(response *http.Response, limit int64) ([]byte, error) {
	body := bytes.NewBuffer(make([]byte, 0, min(max(response.ContentLength, 0), 1<<20)+bytes.MinRead))
	_, err := body.ReadFrom(http.MaxBytesReader(nil, response.Body, limit))
	return body.Bytes(), err
}

// post goes through the transport itself, which follows no redirect and resends nothing that may have arrived.
func (c *Client) post(ctx context.Context, p *config.Provider, r *Request, path string, body []byte) (*http.Response, error) {
	url := c.baseURL(p, r.API) + path
	if r.Query != "" {
		url += "?" + r.Query
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	header := request.Header
	header["Content-Type"], header["User-Agent"] = []string{"application/json"}, []string{"stipend"}
	if r.API == config.Anthropic {
		header["Anthropic-Version"] = []string{"2023-06-01"}
	}
	maps.Copy(header, r.Header)
	for name, value := range p.Headers {
		header.Set(name, value)
	}
	switch key := c.key(p); {
	case key == "":
	case r.API == config.Anthropic:
		header["X-Api-Key"] = []string{key}
	case r.API == config.Gemini:
		header["X-Goog-Api-Key"] = []string{key}
	default:
		header["Authorization"] = []string{"Bearer " + key}
	}
	return c.transport.RoundTrip(request)
}

// baseURL adds the version that Anthropic's and Google's own SDKs would.
func (c *Client) baseURL(p *config.Provider, api string) string {
	base := p.BaseURL
	switch {
	case p.Name == config.Simulator:
		return c.simulator
	case p.API == config.Anthropic && !strings.HasSuffix(base, "/v1"):
		base += "/v1"
	case p.API == config.Gemini && !strings.Contains(base, "/v1"):
		base += "/v1beta"
	}
	if api == config.Embeddings {
		api = config.Chat
	}
	if api != p.API {
		base += p.Also[api]
	}
	return base
}

func (c *Client) key(p *config.Provider) string {
	if p.APIKeyEnv == "" {
		return ""
	}
	return strings.TrimSpace(c.getenv(p.APIKeyEnv))
}

// redact removes a key that a provider echoed. A placeholder of a few characters is no secret, and is in many words.
func (c *Client) redact(p *config.Provider, text string) string {
	if text == "" {
		return ""
	}
	if key := c.key(p); len(key) >= 6 {
		return strings.ReplaceAll(text, key, "[key]")
	}
	return text
}

// RequestID is the provider's id for the attempt, for matching it with an invoice.
func (x *Exchange) RequestID() string {
	return clip(cmp.Or(x.Header.Get("X-Request-Id"), x.Header.Get("Request-Id"), x.Reply.ID), 200)
}

// Retryable reports whether the same request may succeed later.
func (x *Exchange) Retryable() bool {
	if advice := x.Header.Get("X-Should-Retry"); advice != "" {
		return advice == "true"
	}
	return x.Status < 300 || x.Status >= 500 && x.Status != http.StatusNotImplemented ||
		slices.Contains([]int{http.StatusRequestTimeout, http.StatusConflict, http.StatusTooManyRequests}, x.Status)
}

// Down reports whether another provider may serve a request that this one failed.
func (x *Exchange) Down() bool {
	return x.Retryable() || x.Status >= 500 || x.Status >= 401 && x.Status <= 404 || x.Status == http.StatusGone
}

// RetryAfter is how long the provider asked to be left alone.
func (x *Exchange) RetryAfter() time.Duration {
	for _, h := range []struct {
		name string
		unit time.Duration
	}{{"Retry-After-Ms", time.Millisecond}, {"Retry-After", time.Second}} {
		if n, err := strconv.ParseFloat(x.Header.Get(h.name), 64); err == nil && n >= 0 {
			return time.Duration(min(n, 1e9) * float64(h.unit))
		}
	}
	if when, err := http.ParseTime(x.Header.Get("Retry-After")); err == nil {
		return time.Until(when)
	}
	return 0
}
