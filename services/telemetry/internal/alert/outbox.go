package alert

import (
	"crypto/sha256"
	"database/sql"
	"encoding/json"
	"fmt"
	"log/slog"
	"time"

	"github.com/stipend-run/stipend/pkg/config"
	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/projection"
)

// Schema is this package's part of the store. Times are Unix nanoseconds.
const Schema = `
CREATE TABLE outbox (webhook TEXT NOT NULL, id TEXT NOT NULL, body BLOB NOT NULL, raised INTEGER NOT NULL, due INTEGER NOT NULL, attempts INTEGER NOT NULL,
	PRIMARY KEY (webhook, id));
CREATE INDEX outbox_by_due ON outbox (webhook, due);`

// Outbox folds events into deliveries, and makes them.
type Outbox struct {
	config    *config.Live
	log       *slog.Logger
	journalID string
	rows      [][]any
	// wake tells [Outbox.Deliver] to look at the store again.
	wake chan struct{}
}

// NewOutbox returns the outbox of a journal.
func NewOutbox(journalID string, cfg *config.Live, log *slog.Logger) *Outbox {
	return &Outbox{config: cfg, log: log, journalID: journalID, wake: make(chan struct{}, 1)}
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
		id, raised := fmt.Sprintf("msg_%x", place[:16]), a.Timestamp.UnixNano()
		for name, webhook := range cfg.Alerts.Webhooks {
			if webhook.Wants(a.Type, e.GetTenant()) {
				o.rows = append(o.rows, []any{name, id, body, raised, raised, 0})
			}
		}
	}
	return nil
}

// Drain implements [projection.Folder].
func (o *Outbox) Drain() (projection.Changes, error) {
	rows := o.rows
	o.rows = nil
	changes := projection.Changes{Write: func(tx *sql.Tx) error { return projection.Insert(tx, `INSERT INTO outbox`, rows) }}
	if len(rows) > 0 {
		changes.Stored = o.nudge
	}
	return changes, nil
}

func (o *Outbox) nudge() {
	select {
	case o.wake <- struct{}{}:
	default:
	}
}
