package provider

import (
	"context"
	"net/http"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/tidwall/gjson"
	"github.com/tiktoken-go/tokenizer/codec"

	"github.com/stipend-run/stipend/pkg/config"
)

const (
	countTimeout = 10 * time.Second
	// countMargin is added to a provider's own count, which it calls an estimate: a fiftieth, and this many tokens.
	countMargin = 64
	// pieceBytes bounds the tokenizer's work, which is quadratic in the length of a word.
	pieceBytes = 256
)

var o200k = sync.OnceValue(codec.NewO200kBase)

// Countable reports whether [Client.Count] can tighten the request's input bound on a model.
func (r *Request) Countable(model *config.Model) bool {
	return r.byEndpoint(model) || r.window == "" && (r.byTokenizer(model) || len(r.images) > 0)
}

func (r *Request) byEndpoint(model *config.Model) bool {
	return model.Provider.Count == "endpoint" && r.API != config.Chat && r.API != config.Embeddings &&
		!r.mutable && len(r.hosted)+len(r.stored)+len(r.others) == 0
}

// byTokenizer leaves out embedding models and older chat models, which have other vocabularies.
func (r *Request) byTokenizer(model *config.Model) bool {
	return model.Provider.Count == "o200k_base" && r.API != config.Embeddings &&
		!strings.HasPrefix(model.ID, "gpt-3") && !strings.HasPrefix(model.ID+"-", "gpt-4-")
}

// Count returns a tight bound on a countable request's input, or zero if the provider gave none.
func (c *Client) Count(ctx context.Context, r *Request, model *config.Model) int64 {
	if r.byTokenizer(model) {
		return r.tokenize() + r.beyondText(model.Provider)
	}
	if !r.byEndpoint(model) {
		tokens := r.textBytes + r.beyondText(model.Provider)
		for _, raw := range r.images {
			tokens -= int64(len(raw))
		}
		return tokens
	}
	ctx, cancel := context.WithTimeout(ctx, countTimeout)
	defer cancel()
	path, body, field := dialects[r.API].count(r, model)
	x := c.ask(ctx, r, model, path, body.encode())
	tokens := gjson.GetBytes(x.Body, field).Int()
	if x.Status != http.StatusOK || tokens <= 0 || tokens > 1<<30 {
		return 0
	}
	return tokens + tokens/50 + countMargin
}

// CountTokens passes a caller's request to Anthropic's counting endpoint, which is free.
func (c *Client) CountTokens(ctx context.Context, r *Request, model *config.Model) *Exchange {
	ctx, cancel := context.WithTimeout(ctx, countTimeout)
	defer cancel()
	return c.ask(ctx, r, model, "/messages/count_tokens", r.forModel(model).encode())
}

func (c *Client) ask(ctx context.Context, r *Request, model *config.Model, path string, body []byte) *Exchange {
	x := new(Exchange)
	response, err := c.post(ctx, model.Provider, r, path, body)
	if err == nil {
		defer response.Body.Close()
		if body, err = readAll(response, maxErrorBytes); err == nil {
			x.Status, x.Header, x.Body = response.StatusCode, response.Header, []byte(c.redact(model.Provider, string(body)))
			return x
		}
	}
	x.Failure = model.Name + ": " + c.redact(model.Provider, err.Error())
	return x
}

// tokenize counts the request's strings exactly, and every other byte as a token.
func (r *Request) tokenize() (tokens int64) {
	images := map[string]int{}
	for _, raw := range r.images {
		images[raw]++
	}
	for _, f := range r.body {
		tokens += int64(len(f.raw))
		eachString(f.raw, func(raw string) {
			tokens -= int64(len(raw))
			if images[raw] > 0 {
				images[raw]-- // the same bytes may stand elsewhere as text
			} else {
				tokens += countText(gjson.Parse(raw).Str) + 1
			}
		})
	}
	return tokens
}

func countText(text string) (tokens int64) {
	for text != "" {
		end := len(text)
		if end > pieceBytes {
			// A cut before a space changes no token. Any other may, so it costs a margin.
			if end = strings.LastIndexByte(text[:pieceBytes], ' '); end <= 0 || text[end-1] <= ' ' {
				for end = pieceBytes; end > pieceBytes-utf8.UTFMax && !utf8.RuneStart(text[end]); {
					end--
				}
				tokens += 3
			}
		}
		n, err := o200k().Count(text[:end])
		if err != nil {
			n = end
		}
		tokens, text = tokens+int64(n), text[end:]
	}
	return tokens
}
