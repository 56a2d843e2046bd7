package alert

import (
	"bytes"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"sync"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/stipend-run/stipend/pkg/config"
	"github.com/stipend-run/stipend/pkg/projection"
)

// lookEvery is the longest that the outbox goes unread, so that a reloaded configuration takes effect.
const lookEvery = 5 * time.Second

// A redirect is a failure: following one would turn the POST into a GET, and lose the alert.
var client = &http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}

// Deliver sends what is due until the context ends. Each webhook has one attempt in flight at most.
func (o *Outbox) Deliver(ctx context.Context, db *sql.DB) {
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
						o.nudge()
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
		alerts := &o.config.Load().Alerts
		failure := errors.New("it is no longer in alerts.yaml")
		if webhook, ok := alerts.Webhooks[name]; ok {
			failure = post(ctx, webhook, alerts.Timeout, id, body)
		}
		switch {
		case failure != nil && ctx.Err() != nil:
			return ctx.Err()
		case failure != nil && time.Since(time.Unix(0, raised)) < alerts.GiveUpAfter:
			wait := backoff(alerts, attempts)
			o.log.Warn("a webhook failed, and will be tried again", "webhook", name, "id", id, "in", wait, "error", failure)
			_, err = db.ExecContext(ctx, `UPDATE outbox SET due = ?, attempts = attempts + 1 WHERE webhook = ? AND id = ?`, time.Now().Add(wait).UnixNano(), name, id)
		case failure != nil:
			o.log.Error("giving up on a webhook", "webhook", name, "id", id, "alert", string(body), "error", failure)
			fallthrough
		default:
			_, err = db.ExecContext(context.WithoutCancel(ctx), `DELETE FROM outbox WHERE webhook = ? AND id = ?`, name, id)
		}
		if err != nil {
			return err
		}
	}
}

func backoff(alerts *config.Alerts, failures int64) time.Duration {
	wait := alerts.Backoff
	for ; failures > 0 && wait < alerts.MaxBackoff; failures-- {
		wait *= 2
	}
	return min(wait, alerts.MaxBackoff)
}

// post makes one attempt. Its error does not hold the URL, which is often a credential.
func post(ctx context.Context, webhook config.Webhook, timeout time.Duration, id string, body []byte) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	now := time.Now()
	signature, err := webhook.Signer.Sign(id, now, body)
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, webhook.URL, bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("User-Agent", "stipend")
	request.Header.Set(standardwebhooks.HeaderWebhookID, id)
	request.Header.Set(standardwebhooks.HeaderWebhookTimestamp, strconv.FormatInt(now.Unix(), 10))
	request.Header.Set(standardwebhooks.HeaderWebhookSignature, signature)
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

// AwaitFirstAttempts returns once every stored alert has been tried, or the context has ended.
// A server that lives for one command would otherwise keep its alerts until the next.
func (o *Outbox) AwaitFirstAttempts(ctx context.Context, db *sql.DB) {
	for tick := time.Tick(10 * time.Millisecond); ; <-tick {
		var untried bool
		if err := db.QueryRowContext(ctx, `SELECT EXISTS (SELECT 1 FROM outbox WHERE attempts = 0)`).Scan(&untried); err != nil || !untried {
			return
		}
	}
}
