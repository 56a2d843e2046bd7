package controller

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"

	"connectrpc.com/connect/v2"

	"github.com/stipend-run/stipend/pkg/auth"
	"github.com/stipend-run/stipend/pkg/config"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/ledger"
	"github.com/stipend-run/stipend/pkg/policy"
	"github.com/stipend-run/stipend/pkg/rpc"
	"github.com/stipend-run/stipend/services/controller/internal/compat"
	"github.com/stipend-run/stipend/services/controller/internal/provider"
)

// maxTraceparent is above the 55 bytes of today's version.
const maxTraceparent = 128

// passage is one request on the compatible endpoints, from a caller with a good key.
type passage struct {
	*tab
	out  *compat.Writer
	in   *http.Request
	kind string
	// caching is the cache's mode.
	caching string
}

// RegisterGateway serves OpenAI's and Anthropic's APIs under /v1/.
func (c *Controller) RegisterGateway(mux *http.ServeMux) {
	mux.Handle("POST /v1/chat/completions", c.gate(config.Chat, (*passage).call))
	mux.Handle("POST /v1/responses", c.gate(config.Responses, (*passage).call))
	mux.Handle("POST /v1/embeddings", c.gate(config.Embeddings, (*passage).call))
	mux.Handle("POST /v1/messages", c.gate(config.Anthropic, (*passage).call))
	mux.Handle("POST /v1/messages/count_tokens", c.gate(config.Anthropic, (*passage).countTokens))
	mux.Handle("GET /v1/models", c.gate("", (*passage).models))
	mux.Handle("GET /v1/models/{id...}", c.gate("", (*passage).models))
	mux.Handle("/v1/", c.gate("", (*passage).unserved))
}

// gate checks the key and the terms, and reports every error in the caller's API, which may be "" for either.
func (c *Controller) gate(api string, serve func(*passage) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		p := &passage{out: &compat.Writer{ResponseWriter: w, API: api}, in: r}
		if api == "" && r.Header.Get("Anthropic-Version") != "" {
			p.out.API = config.Anthropic
		}
		err := p.enter(c)
		if err == nil {
			err = serve(p)
		}
		if err != nil {
			p.out.Fail(c.httpError(r.Context(), err))
		}
	}
}

func (p *passage) enter(c *Controller) error {
	if p.in.Header.Get("Upgrade") == "websocket" { // on this status, Codex falls back to HTTP at once
		return &compat.Error{Status: http.StatusUpgradeRequired, Message: "WebSocket is not served: use HTTP"}
	}
	caller, err := c.Verify(auth.Key(p.in.Header))
	if err != nil {
		return err
	}
	terms, err := compat.ReadTerms(p.in.Header)
	if err != nil {
		return rpc.Invalid("%v", err)
	}
	if p.tab, err = c.tab(p.in.Context(), caller, terms.Principal, terms.Budget, terms.JobKey); err != nil {
		return err
	}
	if p.caching, err = p.config.Cache.ModeFor(terms.Cache); err != nil {
		return rpc.Invalid("%v", err)
	}
	p.forOneCall(terms.Budget)
	if parent := p.in.Header.Get("Traceparent"); p.opening.GetOpened() != nil && len(parent) <= maxTraceparent {
		p.opening.Opened.Traceparent = parent
	}
	if p.kind = terms.Kind; p.config.Simulated {
		p.out.Header().Set("Stipend-Simulated", "true")
	}
	return checkKind(p.kind)
}

func (p *passage) read() (*provider.Request, error) {
	body, err := compat.ReadBody(p.out.ResponseWriter, p.in)
	if err != nil {
		return nil, err
	}
	request, err := provider.Parse(p.out.API, body)
	if err != nil {
		return nil, rpc.Invalid("%v", err)
	} else if request.Model == "" {
		return nil, rpc.Invalid("give a model: a tier, a provider/model, or a name that one provider serves")
	}
	request.Header, request.Query = compat.Forwarded(p.in)
	return request, nil
}

// call carries the caller's request. Retries are the caller's own, each with its hold; only a tier fails over here.
func (p *passage) call() error {
	request, err := p.read()
	if err != nil {
		return err
	}
	call := &call{config: p.config, lane: p.lane, opening: p.opening, attempt: ledger.Attempt{RunID: p.caller.RunID, Call: policy.Call{Kind: p.kind, External: true}}}
	if err := call.routeOutside(request); err != nil {
		call.routes, call.attempt.Unbounded = nil, err.Error()
	}
	ctx, header := p.in.Context(), p.out.Header()
	if ids := request.StoredIDs(); len(ids) > 0 {
		if call.stored, err = p.consult(ctx, &pb.ConsultRequest{Lane: int32(p.lane), Payer: string(p.payer), StoredIds: ids}); err != nil {
			return err
		}
	}
	if p.caching != config.CacheOff {
		if p.opening.GetOpened().GetSingle() {
			call.single = p.opening
		}
		if err := p.lookUp(ctx, call, p.caching, p.payer); err != nil {
			return err
		}
		call.cache.report(header)
	}
	call.held = func(hold *pb.Hold) {
		header["Stipend-Run-Id"], header["Stipend-Model"] = []string{call.attempt.RunID}, []string{hold.GetModel()}
		if hold.GetMaxTokens() > 0 {
			header["Stipend-Max-Tokens"] = []string{strconv.Itoa(int(hold.GetMaxTokens()))}
		}
	}
	call.listener.Relay = func(x *provider.Exchange, data []byte) {
		p.out.Begin(x.Status, x.Header)
		p.out.Stream(data)
		call.cache.record(data)
	}

	done, err := p.carry(ctx, call)
	for err == nil && done.again {
		done, err = p.carry(ctx, call)
	}
	if err != nil {
		return err
	} else if done.Refusal != nil {
		header["Stipend-Run-Id"] = []string{call.attempt.RunID}
		return p.refused(call.attempt.RunID, done.Outcome)
	}
	header["Stipend-Cost"], header["Stipend-Remaining"] = []string{call.spent.String()}, []string{done.remaining.String()}
	return p.pass(done.exchange)
}

// pass sends what is left of the provider's reply, or says why there is none.
func (p *passage) pass(x *provider.Exchange) error {
	broken := x.Failure != "" && x.Reply.Error == "" && x.Status < 400
	switch {
	case x.Streaming && broken:
		p.out.Stream(x.Body[:bytes.LastIndexByte(x.Body, '\n')+1])
	case x.Streaming:
		_, _ = p.out.Write(x.Body)
		return nil
	case x.Status == http.StatusUnauthorized:
		// The caller's key is good, and the provider's words may quote part of the server's.
		return &compat.Error{Status: http.StatusBadGateway, Message: "the provider refused the server's key for it: check that key in the server's environment"}
	case !broken:
		p.out.Whole(x.Status, x.Header, x.Body)
		return nil
	}
	if x.TimedOut {
		return &compat.Error{Status: http.StatusGatewayTimeout, Message: x.Failure, Retryable: true}
	}
	return &compat.Error{Status: http.StatusBadGateway, Message: x.Failure, Retryable: x.Status < 300}
}

// countTokens is free at the provider, so it takes no hold.
func (p *passage) countTokens() error {
	request, err := p.read()
	if err != nil {
		return err
	}
	call := &call{config: p.config}
	if err := call.routeOutside(request); err != nil {
		return rpc.Invalid("%v", err)
	}
	if _, err := p.consult(p.in.Context(), &pb.ConsultRequest{Lane: int32(p.lane), Payer: string(p.payer), Count: true}); err != nil {
		return err
	}
	return p.pass(p.providers.CountTokens(p.in.Context(), request, call.routes[0].model))
}

func (p *passage) unserved() error {
	return &compat.Error{Status: http.StatusNotFound, Message: fmt.Sprintf("%s %.200s is not served, because it cannot be metered. The endpoints are POST "+
		"/v1/chat/completions, /v1/responses, /v1/embeddings, /v1/messages and /v1/messages/count_tokens, and GET /v1/models; "+
		"OpenAI's clients want a base URL with /v1, and Anthropic's one without", p.in.Method, p.in.URL.Path)}
}

var statuses = map[connect.Code]int{
	connect.CodeInvalidArgument: http.StatusBadRequest, connect.CodeUnauthenticated: http.StatusUnauthorized, connect.CodePermissionDenied: http.StatusForbidden,
	connect.CodeResourceExhausted: http.StatusPaymentRequired, connect.CodeAlreadyExists: http.StatusConflict, connect.CodeUnavailable: http.StatusServiceUnavailable,
}

func (c *Controller) httpError(ctx context.Context, err error) *compat.Error {
	if shaped, ok := errors.AsType[*compat.Error](err); ok {
		return shaped
	}
	switch {
	case errors.Is(err, errWaitedTooLong):
		return &compat.Error{Status: http.StatusTooManyRequests, Message: errWaitedTooLong.Error(), Retryable: true, RetryAfter: 1}
	case errors.Is(err, ledger.ErrClosed):
		return &compat.Error{Status: http.StatusPaymentRequired, Message: "the run has been canceled, or has ended"}
	}
	public := rpc.Coded(ctx, err, c.log)
	if tooFast, ok := errors.AsType[*tooFastError](err); ok {
		return &compat.Error{Status: http.StatusTooManyRequests, Message: public.Message(), Retryable: true, RetryAfter: tooFast.seconds()}
	}
	return &compat.Error{Status: cmp.Or(statuses[public.Code()], http.StatusInternalServerError), Message: public.Message(), Retryable: public.Code() == connect.CodeUnavailable}
}
