package tools

import (
	"bytes"
	"context"
	"crypto"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2aclient"
	"github.com/a2aproject/a2a-go/v2/a2aclient/agentcard"
	"github.com/a2aproject/a2a-go/v2/a2acompat/a2av0"
	"github.com/a2aproject/a2a-go/v2/a2acrypto"

	"github.com/stipend-run/stipend/pkg/a2awire"
	"github.com/stipend-run/stipend/pkg/config"
)

// contact is one call's way to a remote agent.
type contact struct {
	box *Box
	*config.Peer
	call    *Call
	origin  *url.URL
	headers map[string]string
	// client is set once the card has been accepted. budgeted says that the card has the budget extension.
	client   *a2aclient.Client
	budgeted bool
	// connected says that a request may have reached the agent.
	connected atomic.Bool
}

// discover reads and checks the agent's card, afresh for each task.
func (c *contact) discover(ctx context.Context) (err error) {
	if c.headers, err = c.call.expand(c.Headers); err != nil {
		return err
	}
	address, _ := url.Parse(c.URL) // it was checked when it was loaded
	c.origin = &url.URL{Scheme: address.Scheme, Host: address.Host}
	ctx, cancel := context.WithTimeout(ctx, partingTime)
	defer cancel()
	web := &http.Client{Transport: c, CheckRedirect: c.box.client.CheckRedirect}
	resolver := &agentcard.Resolver{Client: web, CardParser: func(served []byte) (*a2a.AgentCard, error) { return c.accept(ctx, served) }}
	card, err := resolver.Resolve(ctx, c.URL, agentcard.WithRequestHeader(a2a.SvcParamVersion, string(a2a.Version)))
	if err != nil {
		return fmt.Errorf("the agent's card: %w", cause(ctx, err))
	}
	for _, extension := range card.Capabilities.Extensions {
		currency, _ := extension.Params["currency"].(string)
		switch own := extension.URI == a2awire.Budget; {
		case !own && extension.Required:
			return fmt.Errorf("the agent requires the extension %.200s", extension.URI)
		case own && currency != "" && !strings.EqualFold(currency, c.call.Currency):
			return fmt.Errorf("the agent bills in %.20s, and this server in %s", currency, c.call.Currency)
		case own:
			c.budgeted = true
		}
	}
	// The card is the agent's own word, so it cannot send a task or a credential anywhere else.
	card.SupportedInterfaces = slices.DeleteFunc(card.SupportedInterfaces, func(i *a2a.AgentInterface) bool {
		return i == nil || !strings.HasPrefix(strings.ToLower(i.URL)+"/", strings.ToLower(c.origin.String())+"/")
	})
	if c.client, err = a2aclient.NewFromCard(ctx, card, a2aclient.WithJSONRPCTransport(web), a2aclient.WithRESTTransport(web),
		a2av0.WithJSONRPCTransport(a2av0.JSONRPCTransportConfig{Client: web}), a2av0.WithRESTTransport(a2av0.RESTTransportConfig{Client: web})); err != nil {
		return fmt.Errorf("the agent's card has no JSON-RPC or HTTP+JSON interface at %s: its url in tools.yaml must have the origin that the card names", c.origin)
	}
	return nil
}

// accept parses a card. Where keys are configured, it takes only what one of them has signed.
func (c *contact) accept(ctx context.Context, served []byte) (*a2a.AgentCard, error) {
	parse := a2av0.NewAgentCardParser()
	card, err := parse(served)
	if err != nil || c.JWKS == "" {
		return card, err
	}
	web, address := c.box.client, c.JWKS
	if c.Keys != nil {
		web, address = &http.Client{Transport: keyFile(c.Keys)}, "file:///"+url.PathEscape(filepath.Base(address))
	}
	keys := a2acrypto.NewJWKSKeyResolver(web, []string{address})
	verifier := a2acrypto.NewVerifier(a2acrypto.VerifierConfig{KeyResolver: a2acrypto.KeyResolverFunc(func(ctx context.Context, id string) (crypto.PublicKey, error) {
		return keys.ResolveKey(ctx, id, address) // never where the signature says
	})})
	const mostSignatures = 8
	err = errors.New("it is not signed")
	for _, signature := range card.Signatures[:min(len(card.Signatures), mostSignatures)] {
		for _, form := range a2awire.SignedForms(served) {
			if err = verifier.Verify(ctx, form, &signature); err == nil {
				return parse(form)
			}
		}
	}
	return nil, fmt.Errorf("no key of the configured jwks vouches for it: %s", err.Error())
}

// keyFile hands a file's keys to the SDK, which reads keys only from a URL.
type keyFile []byte

func (k keyFile) RoundTrip(*http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(bytes.NewReader(k))}, nil
}

// RoundTrip adds the configured headers, and limits the reply.
func (c *contact) RoundTrip(request *http.Request) (*http.Response, error) {
	request = request.Clone(httptrace.WithClientTrace(request.Context(), &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { c.connected.Store(true) }}))
	for name, value := range c.headers {
		request.Header.Set(name, value)
	}
	request.Header.Set(a2a.SvcParamExtensions, a2awire.Budget)
	request.Header.Set("X-"+a2a.SvcParamExtensions, a2awire.Budget) // its name in A2A 0.3
	response, err := c.box.client.Transport.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	if status := response.StatusCode; status == http.StatusUnauthorized || status == http.StatusForbidden {
		_ = response.Body.Close()
		return nil, fmt.Errorf("%w: it answered HTTP %d; check its headers in tools.yaml", a2a.ErrUnauthorized, status)
	}
	response.Body = struct {
		io.Reader
		io.Closer
	}{io.LimitReader(response.Body, maxReplyBytes), response.Body}
	return response, nil
}
