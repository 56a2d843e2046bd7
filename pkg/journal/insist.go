package journal

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/nats-io/nats.go"
)

var errSilent = fmt.Errorf("JetStream does not answer: %w", nats.ErrTimeout)

// noAnswer reports whether an error says only that JetStream could not be asked.
func noAnswer(err error) bool {
	return slices.ContainsFunc([]error{nats.ErrNoResponders, nats.ErrTimeout, nats.ErrReconnectBufExceeded, nats.ErrDisconnected, context.DeadlineExceeded},
		func(cause error) bool { return errors.Is(err, cause) })
}

// insist repeats a read that falls silent, with more patience each time: a request that went to a server as it was lost is never answered.
// A long read calls heard whenever it gets on.
func insist[T any](ctx context.Context, read func(ctx context.Context, heard func()) (T, error)) (T, error) {
	var patience time.Duration
	return backoff.Retry(ctx, func() (T, error) {
		patience += quiet
		value, err := untilSilent(ctx, patience, read)
		if err != nil && !noAnswer(err) {
			err = backoff.Permanent(err)
		}
		return value, err
	}, backoff.WithBackOff(backoff.NewConstantBackOff(quiet/10)), backoff.WithMaxElapsedTime(readPatience))
}

// untilSilent leaves a silent read behind, since the client's reader of an object heeds only its deadline.
func untilSilent[T any](ctx context.Context, patience time.Duration, read func(context.Context, func()) (T, error)) (none T, _ error) {
	ctx, cancel := context.WithTimeout(ctx, objectTimeout)
	defer cancel()
	silence, done := time.NewTimer(patience), make(chan error, 1)
	var value T
	go func() {
		var err error
		value, err = read(ctx, func() { silence.Reset(patience) })
		done <- err
	}()
	select {
	case err := <-done:
		return value, err
	case <-silence.C:
		return none, errSilent
	case <-ctx.Done():
		return none, ctx.Err()
	}
}
