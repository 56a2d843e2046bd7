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
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"google.golang.org/protobuf/proto"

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

	everyLane = "journal.>"
	bucket    = "JOURNAL_OBJECTS"
)

// Family is a kind of lane.
type Family string

// Lane names the family's nth lane.
func (f Family) Lane(n int) string { return string(f) + strconv.Itoa(n) }

// Journal is a connection to the stream.
type Journal struct {
	js      jetstream.JetStream
	stream  jetstream.Stream
	objects jetstream.ObjectStore
	id      string
	log     *slog.Logger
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
			Name: Stream, Subjects: []string{everyLane}, Storage: jetstream.FileStorage, DenyDelete: true, DenyPurge: true,
		})
	}
	if err != nil {
		return nil, fmt.Errorf("open stream %s: %w", Stream, err)
	}
	objects, err := js.ObjectStore(ctx, bucket)
	if errors.Is(err, jetstream.ErrBucketNotFound) {
		objects, err = js.CreateObjectStore(ctx, jetstream.ObjectStoreConfig{Bucket: bucket, Storage: jetstream.FileStorage})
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
	stream, err := j.js.Stream(ctx, Stream)
	if err != nil {
		return 0, err
	}
	info, err := stream.Info(ctx, jetstream.WithSubjectFilter(string(family)+"*"))
	if err != nil {
		return 0, err
	}
	for subject := range info.State.Subjects {
		if n, err := strconv.Atoi(strings.TrimPrefix(subject, string(family))); err == nil {
			wanted = max(wanted, n+1)
		}
	}
	return wanted, nil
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
// A commit may have no events.
func (j *Journal) Follow(ctx context.Context, after uint64, fold func(sequence uint64, events []*pb.Event) error) error {
	return j.consume(ctx, everyLane, after, func(sequence uint64, data []byte) error {
		commit, err := j.decode(ctx, data)
		if err != nil {
			return fmt.Errorf("commit %d: %w", sequence, err)
		}
		return fold(sequence, commit.GetEvents())
	})
}

func (j *Journal) consume(ctx context.Context, subject string, after uint64, each func(sequence uint64, data []byte) error) error {
	consumer, err := j.stream.OrderedConsumer(ctx, jetstream.OrderedConsumerConfig{
		FilterSubjects: []string{subject}, DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: after + 1,
		InactiveThreshold: 30 * time.Second,
	})
	if err != nil {
		return err
	}
	messages, err := consumer.Messages(jetstream.PullMaxMessagesWithBytesLimit(256, 16<<20), jetstream.PullExpiry(10*time.Second))
	if err != nil {
		return err
	}
	defer messages.Stop()
	defer context.AfterFunc(ctx, messages.Stop)()
	for {
		msg, err := messages.Next()
		if ctx.Err() != nil {
			return ctx.Err()
		} else if err != nil {
			return err
		}
		meta, err := msg.Metadata()
		if err != nil {
			return err
		}
		if err := each(meta.Sequence.Stream, msg.Data()); err != nil {
			return err
		}
	}
}

func (j *Journal) decode(ctx context.Context, data []byte) (*pb.Commit, error) {
	commit := new(pb.Commit)
	if err := proto.Unmarshal(data, commit); err != nil {
		return nil, fmt.Errorf("not a commit: %w", err)
	}
	if commit.GetFormat() > Format {
		return nil, fmt.Errorf("it has format %d, and this program reads up to %d: upgrade Stipend", commit.GetFormat(), Format)
	}
	if name := commit.GetObject(); name != "" {
		body, err := j.objects.GetBytes(ctx, name)
		if err != nil {
			return nil, fmt.Errorf("read object %s: %w", name, err)
		}
		if objectName(body) != name {
			return nil, fmt.Errorf("object %s has been altered", name)
		}
		if err := (proto.UnmarshalOptions{Merge: true}).Unmarshal(body, commit); err != nil {
			return nil, fmt.Errorf("object %s: %w", name, err)
		}
	}
	return commit, nil
}

func objectName(body []byte) string {
	sum := sha256.Sum256(body)
	return hex.EncodeToString(sum[:])
}
