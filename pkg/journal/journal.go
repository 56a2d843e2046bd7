// Package journal keeps Stipend's events in one JetStream stream.
//
// The stream is divided into lanes, each with one writer at a time. A [Lane]
// packs the events that were decided while its previous commit was in flight
// into the next one, and a [Ticket] says when they are on disk. Every commit
// names the one before it, by sequence and by hash: the first fences a writer
// that has been replaced, and the second shows a gap or an alteration.
//
// No other package imports JetStream.
package journal

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
)

// Format is the version of the commits and checkpoints that this program writes, and the newest that it reads.
const Format = 1

const (
	// Stream is the journal's name in JetStream.
	Stream = "JOURNAL"
	// Control is the lane of keys and tenants.
	Control = "journal.control"
	// Ledger and Run are the families of numbered lanes.
	Ledger Family = "journal.ledger."
	Run    Family = "journal.run."
	// Memory has one lane.
	Memory Family = "journal.memory."

	everyLane = "journal.>"
	bucket    = "JOURNAL_OBJECTS"
)

// Family is a kind of lane.
type Family string

// Lane names the family's nth lane.
func (f Family) Lane(n int) string { return string(f) + strconv.Itoa(n) }

// Has reports whether a lane is of the family.
func (f Family) Has(lane string) bool { return strings.HasPrefix(lane, string(f)) }

// Names names the family's first lanes.
func (f Family) Names(lanes int) []string {
	names := make([]string, lanes)
	for n := range names {
		names[n] = f.Lane(n)
	}
	return names
}

// Number is the inverse of [Family.Lane]. It gives zero for a name of any other kind.
func (f Family) Number(name string) int {
	n, _ := strconv.Atoi(strings.TrimPrefix(name, string(f)))
	return max(n, 0)
}

// Journal is a connection to the stream.
type Journal struct {
	js      jetstream.JetStream
	stream  jetstream.Stream
	objects jetstream.ObjectStore
	id      string
	log     *slog.Logger
	recent  recent
}

// Open connects to the journal, and creates it on first use.
func Open(ctx context.Context, conn *nats.Conn, log *slog.Logger) (*Journal, error) {
	js, err := jetstream.New(conn)
	if err != nil {
		return nil, err
	}
	stream, err := js.Stream(ctx, Stream)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		stream, err = js.CreateStream(ctx, jetstream.StreamConfig{
			Name: Stream, Subjects: []string{everyLane}, Storage: jetstream.FileStorage, Replicas: replicas(conn), DenyDelete: true,
		})
	}
	if err != nil {
		return nil, fmt.Errorf("open stream %s: %w", Stream, err)
	}
	if err := checkStream(conn, stream.CachedInfo().Config); err != nil {
		return nil, err
	}
	objects, err := js.ObjectStore(ctx, bucket)
	if errors.Is(err, jetstream.ErrBucketNotFound) {
		objects, err = js.CreateObjectStore(ctx, jetstream.ObjectStoreConfig{Bucket: bucket, Storage: jetstream.FileStorage, Replicas: replicas(conn)})
	}
	if err != nil {
		return nil, fmt.Errorf("open object store %s: %w", bucket, err)
	}
	id := stream.CachedInfo().Created.UTC().Format(time.RFC3339Nano)
	return &Journal{js: js, stream: stream, objects: objects, id: id, log: log}, nil
}

// ID tells this journal from any other, so that a projection is never read against the wrong one.
func (j *Journal) ID() string { return j.id }

// Last returns the sequence of the newest commit, or zero.
func (j *Journal) Last(ctx context.Context) (uint64, error) {
	stream, err := j.js.Stream(ctx, Stream) // a fresh handle: Info is not safe for concurrent use
	if err != nil {
		return 0, err
	}
	return stream.CachedInfo().State.LastSeq, nil
}

// Lanes counts a family's lanes: as many as are wanted, or more if more have been used.
func (j *Journal) Lanes(ctx context.Context, family Family, wanted int) (int, error) {
	lanes, err := j.lanes(ctx)
	for _, lane := range lanes {
		if family.Has(lane) {
			wanted = max(wanted, family.Number(lane)+1)
		}
	}
	return wanted, err
}

// Read returns the events of one commit.
func (j *Journal) Read(ctx context.Context, sequence uint64) ([]*pb.Event, error) {
	msg, err := j.stream.GetMsg(ctx, sequence)
	if err != nil {
		return nil, fmt.Errorf("read commit %d: %w", sequence, err)
	}
	commit, err := j.decode(ctx, msg.Data)
	return commit.GetEvents(), err
}

// Follow gives fold every commit past a sequence, in order and once, until fold
// fails or the context ends. It is a consumer of its own, and delays no writer.
// A commit may have no events. Other followers get the same ones, so fold may keep them and must change neither them nor their list.
func (j *Journal) Follow(ctx context.Context, after uint64, fold func(sequence uint64, events []*pb.Event) error) error {
	return j.FollowLane(ctx, everyLane, after, fold)
}

// FollowLane is [Journal.Follow] for the lanes that a subject matches.
func (j *Journal) FollowLane(ctx context.Context, subject string, after uint64, fold func(sequence uint64, events []*pb.Event) error) error {
	horizon, _, err := j.horizon(ctx)
	if err != nil {
		return err
	}
	return j.consume(ctx, subject, after, func(lane string, sequence uint64, data []byte) error {
		if behind(horizon, lane, sequence) {
			return fold(sequence, nil)
		}
		commit, err := j.decodeShared(ctx, sequence, data)
		if err != nil {
			return fmt.Errorf("commit %d: %w", sequence, err)
		}
		return fold(sequence, commit.GetEvents())
	})
}

// visitor takes one message of the stream.
type visitor = func(lane string, sequence uint64, data []byte) error

// errReached ends a scan that has come as far as it was to go.
var errReached = errors.New("reached the end")

// scan visits a subject's messages past a sequence, up to and with last. The subject must have a message at or past last.
func (j *Journal) scan(ctx context.Context, subject string, after, last uint64, each visitor) error {
	if after >= last {
		return nil
	}
	err := j.consume(ctx, subject, after, func(lane string, sequence uint64, data []byte) (err error) {
		if sequence <= last {
			err = each(lane, sequence, data)
		}
		if err == nil && sequence >= last {
			return errReached
		}
		return err
	})
	if errors.Is(err, errReached) {
		return nil
	}
	return err
}
