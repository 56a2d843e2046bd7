// Package webhook delivers POSTs from an outbox in a projection's store.
//
// A delivery enters the outbox in the transaction that stores the projection's
// position, and leaves it when its endpoint has taken it. So it arrives at
// least once, and an endpoint that is down or slow holds up nothing but itself.
// In a cluster every replica fills its outbox, and one at a time sends (replicas.go).
package webhook

import (
	"bytes"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"sync"
	"time"

	"github.com/stipend-run/stipend/pkg/config"
	"github.com/stipend-run/stipend/pkg/projection"
	"github.com/stipend-run/stipend/pkg/relay"
)

// lookEvery is the longest that the outbox goes unread, so that a reloaded configuration takes effect.
const lookEvery = 5 * time.Second

// Schema is this package's part of the store. Times are Unix nanoseconds.
const Schema = `
CREATE TABLE outbox (webhook TEXT NOT NULL, id TEXT NOT NULL, body BLOB NOT NULL, raised INTEGER NOT NULL, due INTEGER NOT NULL, attempts INTEGER NOT NULL,
	sequence INTEGER NOT NULL, PRIMARY KEY (webhook, id));
CREATE INDEX outbox_by_sequence ON outbox (sequence);
CREATE INDEX outbox_by_due ON outbox (webhook, due);`

// Delivery is something to send to the webhook with a name.
type Delivery struct {
	Webhook, ID string
	Body        []byte
	Raised      time.Time
	// Sequence is the commit that gave rise to it, if one did.
	Sequence uint64
}

// Add puts deliveries in the outbox. Once they are committed, call [Outbox.Nudge].
func Add(tx *sql.Tx, deliveries []Delivery) error {
	rows := make([][]any, len(deliveries))
	for i, d := range deliveries {
		rows[i] = []any{d.Webhook, d.ID, d.Body, d.Raised.UnixNano(), d.Raised.UnixNano(), 0, d.Sequence}
	}
	return projection.Insert(tx, `INSERT OR IGNORE INTO outbox`, rows)
}

// Outbox makes the deliveries of one store.
type Outbox struct {
	// Relay is set, before the first use, in a cluster.
	Relay *relay.Relay

	retry func() config.Retry
	send  func(context.Context, Delivery) error
	log   *slog.Logger
	wake  chan struct{}
}

// NewOutbox returns an outbox that makes each attempt with send, as the settings in force say.
func NewOutbox(retry func() config.Retry, send func(context.Context, Delivery) error, log *slog.Logger) *Outbox {
	return &Outbox{retry: retry, send: send, log: log, wake: make(chan struct{}, 1)}
}

// Nudge tells [Outbox.Deliver] to look at the store again.
func (o *Outbox) Nudge() {
	select {
	case o.wake <- struct{}{}:
	default:
	}
}

// deliver sends what is due until the context ends. Each webhook has one attempt in flight at most.
func (o *Outbox) deliver(ctx context.Context, db *sql.DB) {
	var working sync.WaitGroup
	defer working.Wait()
	var busy sync.Map
	for {
		wait := lookEvery
		var name string
		var due int64
		err := projection.Each(ctx, db, `SELECT webhook, min(due) FROM outbox GROUP BY webhook`, nil, []any{&name, &due}, func() error {
			if until := time.Until(time.Unix(0, due)); until > 0 {
				wait = min(wait, until)
			} else if _, taken := busy.LoadOrStore(name, true); !taken {
				name := name
				working.Go(func() {
					err := o.sendDue(ctx, db, name)
					if busy.Delete(name); err == nil {
						o.Nudge()
					}
					o.complain(ctx, err)
				})
			}
			return nil
		})
		o.complain(ctx, err)
		select {
		case <-o.wake:
		case <-time.After(wait):
		case <-ctx.Done():
			return
		}
	}
}

func (o *Outbox) complain(ctx context.Context, err error) {
	if err != nil && ctx.Err() == nil {
		o.log.Error("the webhook outbox cannot be used", "error", err)
	}
}

// sendDue makes an attempt at each of a webhook's due deliveries, the longest due first.
func (o *Outbox) sendDue(ctx context.Context, db *sql.DB, name string) error {
	for {
		var id string
		var body []byte
		var raised, attempts int64
		err := db.QueryRowContext(ctx, `SELECT id, body, raised, attempts FROM outbox WHERE webhook = ? AND due <= ? ORDER BY due, rowid LIMIT 1`,
			name, time.Now().UnixNano()).Scan(&id, &body, &raised, &attempts)
		if errors.Is(err, sql.ErrNoRows) {
			return nil
		} else if err != nil {
			return err
		}
		retry := o.retry()
		attempt, cancel := context.WithTimeout(ctx, retry.Timeout)
		failure := o.send(attempt, Delivery{Webhook: name, ID: id, Body: body, Raised: time.Unix(0, raised)})
		cancel()
		switch {
		case failure != nil && ctx.Err() != nil:
			return ctx.Err()
		case failure != nil && time.Since(time.Unix(0, raised)) < retry.GiveUpAfter:
			wait := backoff(retry, attempts)
			o.log.Warn("a webhook failed, and will be tried again", "webhook", name, "id", id, "in", wait, "error", failure)
			_, err = db.ExecContext(ctx, `UPDATE outbox SET due = ?, attempts = attempts + 1 WHERE webhook = ? AND id = ?`, time.Now().Add(wait).UnixNano(), name, id)
		case failure != nil:
			o.log.Error("giving up on a webhook", "webhook", name, "id", id, "body", string(body), "error", failure)
			fallthrough
		default:
			_, err = db.ExecContext(context.WithoutCancel(ctx), `DELETE FROM outbox WHERE webhook = ? AND id = ?`, name, id)
		}
		if err != nil {
			return err
		}
	}
}

func backoff(retry config.Retry, failures int64) time.Duration {
	wait := retry.Backoff
	for ; failures > 0 && wait < retry.MaxBackoff; failures-- {
		wait *= 2
	}
	return min(wait, retry.MaxBackoff)
}

// Post makes one attempt. Its error does not hold the URL, which is often a credential.
func Post(ctx context.Context, transport http.RoundTripper, address string, header http.Header, body []byte) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, address, bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.Header = header
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("User-Agent", "stipend")
	// A redirect is a failure: following one would turn the POST into a GET, and lose its body.
	client := &http.Client{Transport: transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	response, err := client.Do(request)
	if failed, ok := errors.AsType[*url.Error](err); ok {
		return failed.Err
	} else if err != nil {
		return err
	}
	defer response.Body.Close()
	_, _ = io.CopyN(io.Discard, response.Body, 64<<10) // so that the connection can be used again
	if response.StatusCode/100 != 2 {
		return fmt.Errorf("it answered %d", response.StatusCode)
	}
	return nil
}

// AwaitFirstAttempts returns once every stored delivery has been tried, or the context has ended.
// A server that lives for one command would otherwise keep them until the next.
func (o *Outbox) AwaitFirstAttempts(ctx context.Context, db *sql.DB) {
	for tick := time.Tick(10 * time.Millisecond); ; <-tick {
		var untried bool
		if err := db.QueryRowContext(ctx, `SELECT EXISTS (SELECT 1 FROM outbox WHERE attempts = 0)`).Scan(&untried); err != nil || !untried {
			return
		}
	}
}
