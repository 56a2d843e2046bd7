package webhook

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/stipend-run/stipend/pkg/projection"
	"github.com/stipend-run/stipend/pkg/relay"
)

const (
	// mostOwed bounds a mark. Past it the mark stands still, and a takeover repeats what has been sent since.
	mostOwed = 5000
	// mostInbox bounds the inbox. Past it the oldest leave, which by then are in the sender's own outbox.
	mostInbox = 2000
	// place names a delivery in a mark.
	place = `sequence || ' ' || webhook`
)

// Deliver sends what is due in a projection's store until the context ends. With a relay, it sends only in its turn,
// and otherwise drops what another replica has sent.
func (o *Outbox) Deliver(ctx context.Context, p *projection.Projection) {
	if o.Relay == nil {
		o.deliver(ctx, p.DB)
		return
	}
	defer o.Relay.Stop()
	for ctx.Err() == nil {
		o.Relay.Try(ctx, func(turn context.Context) { o.lead(turn, p) })
		o.dropSent(ctx, p)
	}
}

// Raise adds a delivery that no commit gives rise to.
func (o *Outbox) Raise(ctx context.Context, db *sql.DB, d Delivery) error {
	if o.Relay == nil {
		return o.add(ctx, db, []Delivery{d})
	}
	return relay.Inbox(ctx, o.Relay, func(inbox []Delivery) ([]Delivery, bool) {
		return append(inbox[max(0, len(inbox)+1-mostInbox):], d), true
	})
}

func (o *Outbox) add(ctx context.Context, db *sql.DB, deliveries []Delivery) error {
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	if err := Add(tx, deliveries); err != nil {
		return errors.Join(err, tx.Rollback())
	}
	defer o.Nudge()
	return tx.Commit()
}

// dropSent deletes what the mark covers, and reports whether the store will get no more of that.
func (o *Outbox) dropSent(ctx context.Context, p *projection.Projection) (caughtUp bool) {
	saved := p.Saved()
	mark, err := o.Relay.Mark(ctx)
	if err != nil { // the cluster reports a NATS that is down
		return false
	}
	owed, _ := json.Marshal(append([]string{}, mark.Owed...)) // it is only strings
	_, err = p.DB.ExecContext(ctx, `DELETE FROM outbox WHERE sequence <= ? AND `+place+` NOT IN (SELECT value FROM json_each(?))`, mark.Through, string(owed))
	o.complain(ctx, err)
	return err == nil && saved >= mark.Through
}

// lead sends for one turn, from where the last one ended.
func (o *Outbox) lead(turn context.Context, p *projection.Projection) {
	tick := time.Tick(relay.Every)
	next := func() bool {
		select {
		case <-tick:
		case <-turn.Done():
		}
		return turn.Err() == nil
	}
	for !o.dropSent(turn, p) {
		if !next() {
			return
		}
	}
	var sender sync.WaitGroup
	sender.Go(func() { o.deliver(turn, p.DB) })
	var shared relay.Mark
	share := func() {
		mark, err := markOf(context.WithoutCancel(turn), p)
		if err == nil && (mark.Through != shared.Through || !slices.Equal(mark.Owed, shared.Owed)) && o.Relay.Share(turn, mark) == nil {
			shared = mark
		}
	}
	for taken := map[string]bool{}; next(); share() {
		o.complain(turn, o.collect(turn, p.DB, taken))
	}
	sender.Wait()
	share()
}

func markOf(ctx context.Context, p *projection.Projection) (relay.Mark, error) {
	mark := relay.Mark{Through: p.Saved()} // first, so that the outbox has had everything up to it
	var sequence uint64
	var owed string
	err := projection.Each(ctx, p.DB, `SELECT DISTINCT sequence, `+place+` FROM outbox WHERE sequence BETWEEN 1 AND ? ORDER BY 1, 2 LIMIT ?`,
		[]any{mark.Through, mostOwed}, []any{&sequence, &owed}, func() error {
			mark.Owed = append(mark.Owed, owed)
			return nil
		})
	if len(mark.Owed) == mostOwed {
		mark.Through = sequence - 1
	}
	return mark, err
}

// collect copies what is new in the inbox to the outbox, and strikes off what has left that. Taken has the ids copied in this turn.
func (o *Outbox) collect(ctx context.Context, db *sql.DB, taken map[string]bool) error {
	var id string
	waiting := map[string]bool{}
	if err := projection.Each(ctx, db, `SELECT id FROM outbox WHERE sequence = 0`, nil, []any{&id}, func() error {
		waiting[id] = true
		return nil
	}); err != nil {
		return err
	}
	var left []Delivery
	if relay.Inbox(ctx, o.Relay, func(inbox []Delivery) ([]Delivery, bool) {
		left = slices.DeleteFunc(inbox, func(d Delivery) bool { return taken[d.ID] && !waiting[d.ID] })
		return left, len(left) < len(inbox)
	}) != nil {
		return nil //nolint:nilerr // the cluster reports a NATS that is down
	}
	if fresh := slices.DeleteFunc(slices.Clone(left), func(d Delivery) bool { return taken[d.ID] }); len(fresh) > 0 {
		if err := o.add(ctx, db, fresh); err != nil {
			return err
		}
	}
	clear(taken)
	for _, d := range left {
		taken[d.ID] = true
	}
	return nil
}
