package journal

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/nats-io/nats.go/jetstream"
	"google.golang.org/protobuf/proto"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
)

// attemptTimeout is short, since a write that went to a server as it was lost is never answered. It grows with the size, and while attempts time out.
const attemptTimeout = time.Second

var (
	// ErrFenced means that another writer has taken the lane. Drop its state.
	ErrFenced = errors.New("another writer has taken the lane")
	// errRejected is JetStream's error 10071. It does not prove that the commit is absent.
	errRejected = errors.New("wrong last sequence")
)

// Gone reports whether an error means that this process no longer has the lane.
func Gone(err error) bool { return errors.Is(err, ErrClosed) || errors.Is(err, ErrFenced) }

// appender is one lane in JetStream.
type appender interface {
	// Append gives errRejected unless after is the lane's last sequence.
	// On any other error, the commit may or may not have landed. It keeps none of the bytes.
	Append(ctx context.Context, after uint64, commit []byte) (uint64, error)
	// Next asks the leader for the lane's first commit past after.
	Next(ctx context.Context, after uint64) (uint64, []byte, error)
	// Mark appends a marker, whatever the lane's last sequence is.
	Mark(ctx context.Context) (uint64, error)
	// Scan visits the lane's messages past after, up to the one at last.
	Scan(ctx context.Context, after, last uint64, each visitor) error
	// Load returns the checkpoint to replay from, or nil. Save replaces it.
	Load(ctx context.Context) (*pb.Checkpoint, error)
	Save(ctx context.Context, checkpoint *pb.Checkpoint) error
}

// subject appends to one lane of the stream. It sends no Nats-Msg-Id: the
// acknowledgement of a duplicate could tell a fenced writer that it succeeded.
type subject struct {
	journal *Journal
	name    string
}

func (s subject) Append(ctx context.Context, after uint64, commit []byte) (uint64, error) {
	ack, err := s.journal.js.Publish(ctx, s.name, commit, jetstream.WithExpectLastSequencePerSubject(after), jetstream.WithRetryAttempts(0))
	if refusal, ok := errors.AsType[*jetstream.APIError](err); ok && refusal.ErrorCode == jetstream.JSErrCodeStreamWrongLastSequence {
		return 0, errRejected
	} else if err != nil {
		return 0, err
	}
	return ack.Sequence, nil
}

func (s subject) Next(ctx context.Context, after uint64) (uint64, []byte, error) {
	msg, err := s.journal.stream.GetMsg(ctx, after+1, jetstream.WithGetMsgSubject(s.name))
	if err != nil {
		return 0, nil, err
	}
	return msg.Sequence, msg.Data, nil
}

func (s subject) Mark(ctx context.Context) (uint64, error) {
	marker, err := proto.Marshal(&pb.Commit{Format: Format, Marker: true})
	if err != nil {
		return 0, err
	}
	ack, err := s.journal.js.Publish(ctx, s.name, marker)
	if err != nil {
		return 0, err
	}
	return ack.Sequence, nil
}

func (s subject) Scan(ctx context.Context, after, last uint64, each visitor) error {
	return s.journal.scan(ctx, s.name, after, last, each)
}

// store resends the same bytes until it knows what became of them.
func (l *Lane) store(ctx context.Context, after uint64, commit []byte) (sequence uint64, err error) {
	err = l.persist(ctx, len(commit), func(ctx context.Context) error {
		if sequence, err = l.appender.Append(ctx, after, commit); !errors.Is(err, errRejected) {
			return err
		}
		// What beat this send may be an earlier send of the same commit. If the
		// leader shows nothing yet, that proves nothing either: send again.
		var next []byte
		if sequence, next, err = l.appender.Next(ctx, after); err == nil && !bytes.Equal(next, commit) {
			return ErrFenced
		}
		return err
	})
	return sequence, err
}

// persist repeats a write until it succeeds, the lane is fenced, or the context ends.
func (l *Lane) persist(ctx context.Context, size int, write func(context.Context) error) error {
	pause := backoff.ExponentialBackOff{InitialInterval: 5 * time.Millisecond, Multiplier: 2, MaxInterval: 250 * time.Millisecond}
	for tries, timeouts := 0, 0; ; tries++ {
		attempt, cancel := context.WithTimeout(ctx, attemptTimeout*time.Duration(min(max(1, timeouts-8), 30)+size>>20))
		err := write(attempt)
		if attempt.Err() != nil {
			timeouts++
		}
		cancel()
		if err == nil && tries > 0 {
			l.stalled.Store(false)
			l.journal.log.Info("the journal takes writes again", "lane", l.name)
		}
		if err == nil || errors.Is(err, ErrFenced) {
			return err
		}
		if ctx.Err() == nil && !l.stalled.Swap(true) {
			l.journal.log.Warn("the journal takes no writes: nothing is spent until it does", "lane", l.name, "error", err)
		}
		select {
		case <-time.After(pause.NextBackOff()):
		case <-ctx.Done():
			return fmt.Errorf("a write to %s has an unknown outcome: %w", l.name, err)
		}
	}
}
