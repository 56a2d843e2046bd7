package journal

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const (
	// quiet is how long a reader hears nothing before it asks whether that is right, and how long it waits for the answer.
	quiet = time.Second
	// readPatience is how long a reader tries to get on again.
	readPatience = 30 * time.Second
)

// errGap means that a consumer has sent messages that did not arrive.
var errGap = errors.New("messages were lost on their way")

// consume visits a subject's messages past a sequence, in order and once, until each fails or the context ends.
// NATS's ordered consumer promises the same, but takes 10 to 20 seconds to get over the loss of a server.
func (j *Journal) consume(ctx context.Context, subject string, after uint64, each visitor) error {
	for working := time.Now(); ; {
		var failed error
		err := j.pull(ctx, subject, after, func() { working = time.Now() }, func(lane string, sequence uint64, data []byte) error {
			after, failed = sequence, each(lane, sequence, data)
			return failed
		})
		switch {
		case failed != nil:
			return failed
		case ctx.Err() != nil:
			return ctx.Err()
		case j.js.Conn().IsClosed() || time.Since(working) > readPatience:
			return err
		}
		select {
		case <-time.After(quiet / 10):
		case <-ctx.Done():
		}
	}
}

// pull reads through one consumer, for as long as that is known to be sound. It calls working whenever it is.
func (j *Journal) pull(ctx context.Context, subject string, after uint64, working func(), each visitor) error {
	creating, cancel := context.WithTimeout(ctx, quiet)
	defer cancel()
	consumer, err := j.stream.CreateConsumer(creating, jetstream.ConsumerConfig{
		FilterSubject: subject, DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: after + 1,
		AckPolicy: jetstream.AckNonePolicy, Replicas: 1, MemoryStorage: true, InactiveThreshold: readPatience,
	})
	if err != nil {
		return err
	}
	// With a limit on bytes too, each batch ends in a status, which the client has no room for: it then drops a commit.
	messages, err := consumer.Messages(jetstream.PullMaxMessages(128), jetstream.PullExpiry(10*time.Second))
	if err != nil {
		return err
	}
	defer messages.Stop()
	defer context.AfterFunc(ctx, messages.Stop)()
	for received := uint64(0); ; {
		msg, err := messages.Next(jetstream.NextMaxWait(quiet))
		if errors.Is(err, nats.ErrTimeout) {
			err = caughtUp(ctx, consumer, received)
		} else if err == nil {
			var meta *jetstream.MsgMetadata
			if meta, err = msg.Metadata(); err == nil && meta.Sequence.Consumer != received+1 {
				err = errGap
			} else if received++; err == nil {
				err = each(msg.Subject(), meta.Sequence.Stream, msg.Data())
			}
		}
		if err != nil {
			return err
		}
		working()
	}
}

func caughtUp(ctx context.Context, consumer jetstream.Consumer, received uint64) error {
	ctx, cancel := context.WithTimeout(ctx, quiet)
	defer cancel()
	info, err := consumer.Info(ctx)
	if err == nil && (info.Delivered.Consumer != received || info.NumPending > 0) {
		err = errGap
	}
	return err
}
