package journal

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"google.golang.org/protobuf/proto"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
)

// errInProgress is JetStream's error 10164: an earlier send to the subject has not been decided yet.
var errInProgress = errors.New("another message is in progress")

// simStream is one lane of a JetStream that is as bad as the real one can be: a message is
// written before it is synced, a power cut loses what is not synced, and even the leader's reads lag.
type simStream struct {
	mu sync.Mutex
	// A message's sequence is its index and one. The first synced of them are on disk.
	messages []simMessage
	synced   int
	// life counts the power cuts.
	life       int
	checkpoint *pb.Checkpoint
	// lazySync plants JetStream's default, which acknowledges first. ids plants the Nats-Msg-Id.
	lazySync bool
	ids      map[uint64]uint64
	// lostWrites counts the messages that power cuts took.
	lostWrites int
}

type simMessage struct {
	data []byte
	// visible is when reads begin to show it.
	visible time.Time
}

func (s *simStream) cutPower() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lostWrites += len(s.messages) - s.synced
	s.messages, s.life = s.messages[:s.synced], s.life+1
}

// write appends a message, if after is nil or the last sequence. It returns once that is on disk, unless the sync is lazy.
func (s *simStream) write(after *uint64, data []byte, syncTakes, lag time.Duration) (uint64, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if after != nil {
		switch first, duplicate := s.ids[*after]; {
		case duplicate:
			return first, nil
		case s.synced < len(s.messages) && !s.lazySync:
			return 0, errInProgress
		case *after != uint64(len(s.messages)):
			return 0, errRejected
		case s.ids != nil:
			s.ids[*after] = *after + 1
		}
	}
	s.messages = append(s.messages, simMessage{data, time.Now().Add(syncTakes + lag)})
	sequence, life := len(s.messages), s.life
	if s.lazySync {
		s.synced = max(s.synced, sequence-sequence%20)
		return uint64(sequence), nil
	}
	s.mu.Unlock()
	time.Sleep(syncTakes)
	s.mu.Lock()
	if s.life != life {
		return 0, context.DeadlineExceeded
	}
	s.synced = max(s.synced, sequence)
	return uint64(sequence), nil
}

func (s *simStream) read(sequence uint64) ([]byte, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if sequence > uint64(len(s.messages)) || sequence > uint64(s.synced) && !s.lazySync || time.Now().Before(s.messages[sequence-1].visible) {
		return nil, false
	}
	return s.messages[sequence-1].data, true
}

// last is the newest sequence that reads show, past one that is known.
func (s *simStream) last(known uint64) uint64 {
	for {
		if _, ok := s.read(known + 1); !ok {
			return known
		}
		known++
	}
}

// simLink is one process's way to the stream. It loses and delays requests, and loses replies.
type simLink struct {
	stream *simStream
	rng    *rand.Rand
	// calm says that there are no faults.
	calm bool
	// late counts the requests that are still on their way.
	late *sync.WaitGroup
}

// upTo draws nanoseconds, so that no two things happen at once, and a seed fixes their order.
func upTo(rng *rand.Rand, most time.Duration) time.Duration {
	return 1 + time.Duration(rng.Int64N(int64(most)))
}

func (l *simLink) send(ctx context.Context, after *uint64, data []byte) (uint64, error) {
	fault, travel, syncTakes, lag := l.rng.IntN(100), upTo(l.rng, time.Millisecond), upTo(l.rng, 4*time.Millisecond), time.Duration(0)
	if l.calm {
		fault = 99
	}
	if fault < 3 || !l.calm && l.rng.IntN(8) == 0 {
		lag = upTo(l.rng, 40*time.Millisecond)
	}
	time.Sleep(travel)
	switch {
	case ctx.Err() != nil:
	case fault < 6: // the reply is lost
		_, _ = l.stream.write(after, data, syncTakes, lag)
	case fault < 10: // it arrives after its sender has given up
		delay := upTo(l.rng, 30*time.Millisecond)
		l.late.Go(func() {
			time.Sleep(delay)
			_, _ = l.stream.write(after, data, syncTakes, lag)
		})
	case fault < 13: // it is lost
	default:
		return l.stream.write(after, data, syncTakes, lag)
	}
	return 0, context.DeadlineExceeded
}

func (l *simLink) Append(ctx context.Context, after uint64, commit []byte) (uint64, error) {
	return l.send(ctx, &after, bytes.Clone(commit))
}

func (l *simLink) Mark(ctx context.Context) (uint64, error) {
	return l.send(ctx, nil, must(proto.Marshal(&pb.Commit{Format: Format, Marker: true})))
}

func (l *simLink) Next(_ context.Context, after uint64) (uint64, []byte, error) {
	time.Sleep(upTo(l.rng, time.Millisecond))
	if data, ok := l.stream.read(after + 1); ok {
		return after + 1, data, nil
	}
	return 0, nil, jetstream.ErrMsgNotFound
}

func (l *simLink) Scan(ctx context.Context, after, last uint64, each visitor) error {
	time.Sleep(10*time.Millisecond + upTo(l.rng, 10*time.Millisecond))
	for after < last && ctx.Err() == nil {
		data, ok := l.stream.read(after + 1)
		if !ok {
			time.Sleep(upTo(l.rng, 5*time.Millisecond))
			continue
		}
		after++
		if err := each("", after, data); err != nil {
			return err
		}
	}
	return ctx.Err()
}

func (l *simLink) Load(context.Context) (*pb.Checkpoint, error) {
	l.stream.mu.Lock()
	defer l.stream.mu.Unlock()
	return l.stream.checkpoint, nil
}

// Save is not fenced, so an older checkpoint may replace a newer one.
func (l *simLink) Save(_ context.Context, checkpoint *pb.Checkpoint) error {
	l.stream.mu.Lock()
	defer l.stream.mu.Unlock()
	l.stream.checkpoint = checkpoint
	return nil
}
