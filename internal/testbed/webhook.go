package testbed

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
)

// WebhookSecret is in [Env] as WEBHOOK_SECRET.
const WebhookSecret = "whsec_c2VjcmV0IG9mIHRoZSB0ZXN0cywgMzIgYnl0ZXMgISE=" //nolint:gosec // a test's

// Delivery is one attempt at a webhook.
type Delivery struct {
	ID, Body, Type string
	Data           map[string]string
	// Status is what the receiver answered.
	Status int
}

// Receiver is a webhook's endpoint. It ignores a request that is not signed with [WebhookSecret].
type Receiver struct {
	*httptest.Server
	// Status is what it answers.
	Status     atomic.Int32
	deliveries chan Delivery
}

// NewReceiver serves until it is closed.
func NewReceiver(status int32) *Receiver {
	r := &Receiver{deliveries: make(chan Delivery, 100_000)}
	r.Status.Store(status)
	verifier, _ := standardwebhooks.NewWebhook(WebhookSecret)
	r.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		body, _ := io.ReadAll(req.Body)
		d := Delivery{ID: req.Header.Get("Webhook-Id"), Body: string(body), Status: int(r.Status.Load())}
		if verifier.Verify(body, req.Header) != nil || json.Unmarshal(body, &d) != nil {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		w.Header().Set("Location", "/elsewhere")
		w.WriteHeader(d.Status)
		_ = http.NewResponseController(w).Flush()
		r.deliveries <- d
	}))
	return r
}

// Next returns the next attempt that was answered with a status, or the zero value once the context ends.
func (r *Receiver) Next(ctx context.Context, status int) Delivery {
	for {
		select {
		case d := <-r.deliveries:
			if d.Status == status {
				return d
			}
		case <-ctx.Done():
			return Delivery{}
		}
	}
}
