package alert

import (
	"context"
	"crypto/sha256"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strconv"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/stipend-run/stipend/pkg/config"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/projection"
	"github.com/stipend-run/stipend/pkg/webhook"
)

// Outbox folds events into deliveries, and makes them.
type Outbox struct {
	*webhook.Outbox
	config    *config.Live
	journalID string
	raised    []webhook.Delivery
}

// NewOutbox returns the outbox of a journal.
func NewOutbox(journalID string, cfg *config.Live, log *slog.Logger) *Outbox {
	o := &Outbox{config: cfg, journalID: journalID}
	o.Outbox = webhook.NewOutbox(func() config.Retry { return cfg.Load().Alerts.Retry }, o.send, log)
	return o
}

// Fold implements [projection.Folder]. An alert goes to the webhooks that are configured now.
func (o *Outbox) Fold(sequence uint64, events []*pb.Event) error {
	cfg := o.config.Load()
	if len(cfg.Alerts.Webhooks) == 0 {
		return nil
	}
	for i, e := range events {
		a := alertOf(e, cfg)
		if a == nil || time.Since(a.Timestamp) > cfg.Alerts.GiveUpAfter {
			continue
		}
		body, err := json.Marshal(a)
		if err != nil {
			return err
		}
		// The id is the event's place in the journal, so a receiver knows a repeat even after the store is rebuilt.
		place := sha256.Sum256(fmt.Appendf(nil, "%s %d %d", o.journalID, sequence, i))
		for name, hook := range cfg.Alerts.Webhooks {
			if hook.Wants(a.Type, e.GetTenant()) {
				o.raised = append(o.raised, webhook.Delivery{Webhook: name, ID: fmt.Sprintf("msg_%x", place[:16]), Body: body, Raised: a.Timestamp, Sequence: sequence})
			}
		}
	}
	return nil
}

// Drain implements [projection.Folder].
func (o *Outbox) Drain() (projection.Changes, error) {
	raised := o.raised
	o.raised = nil
	changes := projection.Changes{Write: func(tx *sql.Tx) error { return webhook.Add(tx, raised) }}
	if len(raised) > 0 {
		changes.Stored = o.Nudge
	}
	return changes, nil
}

// send signs an alert afresh for each attempt.
func (o *Outbox) send(ctx context.Context, d webhook.Delivery) error {
	hook, ok := o.config.Load().Alerts.Webhooks[d.Webhook]
	if !ok {
		return errors.New("it is no longer in alerts.yaml")
	}
	now, header := time.Now(), http.Header{}
	signature, err := hook.Signer.Sign(d.ID, now, d.Body)
	if err != nil {
		return err
	}
	header.Set(standardwebhooks.HeaderWebhookID, d.ID)
	header.Set(standardwebhooks.HeaderWebhookTimestamp, strconv.FormatInt(now.Unix(), 10))
	header.Set(standardwebhooks.HeaderWebhookSignature, signature)
	return webhook.Post(ctx, http.DefaultTransport, hook.URL, header, d.Body)
}
