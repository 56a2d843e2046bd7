package journal

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
)

const (
	erasableStream = "JOURNAL_ERASABLE"
	erasablePrefix = "erasable."
	pieceBytes     = maxInlineBytes
	saltBytes      = 16
)

// ErrErased means that the content is no longer there.
var ErrErased = errors.New("the content has been erased")

// Erasables keeps content beside the journal. It is a stream of its own, and not
// the object store, whose deletions leave the bytes in their file until it is compacted.
type Erasables struct {
	js     jetstream.JetStream
	stream jetstream.Stream
}

// Erasables opens the store, and creates it on first use with as many replicas as the journal has.
func (j *Journal) Erasables(ctx context.Context) (*Erasables, error) {
	stream, err := j.js.Stream(ctx, erasableStream)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		stream, err = j.js.CreateStream(ctx, jetstream.StreamConfig{
			Name: erasableStream, Subjects: []string{erasablePrefix + ">"}, Storage: jetstream.FileStorage, DenyPurge: true,
			Replicas: j.stream.CachedInfo().Config.Replicas,
		})
	}
	if err != nil {
		return nil, fmt.Errorf("open stream %s: %w", erasableStream, err)
	}
	return &Erasables{j.js, stream}, nil
}

func pieceSubject(ref *pb.Erasable, n int) string {
	return fmt.Sprintf("%s%s.%s.%d", erasablePrefix, ref.GetOwner(), ref.GetPart(), n)
}

// Put stores content durably for an owner, whose name is letters, digits and "-". After an error, part of it may be stored.
func (e *Erasables) Put(ctx context.Context, owner string, content []byte) (*pb.Erasable, error) {
	// Without the salt, the digest in the journal would confirm a guess at erased text.
	salted := slices.Concat([]byte(rand.Text()[:saltBytes]), content)
	digest := sha256.Sum256(salted)
	ref := &pb.Erasable{Owner: owner, Part: rand.Text()[:12], Size: int64(len(salted)), Digest: digest[:]}
	for n, piece := range slices.Collect(slices.Chunk(salted, pieceBytes)) {
		if _, err := e.js.Publish(ctx, pieceSubject(ref, n), piece); err != nil {
			return nil, fmt.Errorf("store content of %s: %w", owner, err)
		}
	}
	return ref, nil
}

// Get returns content, or [ErrErased].
func (e *Erasables) Get(ctx context.Context, ref *pb.Erasable) ([]byte, error) {
	salted := make([]byte, 0, ref.GetSize())
	for n := 0; int64(len(salted)) < ref.GetSize(); n++ {
		msg, err := e.stream.GetLastMsgForSubject(ctx, pieceSubject(ref, n))
		if errors.Is(err, jetstream.ErrMsgNotFound) {
			return nil, ErrErased
		} else if err != nil {
			return nil, fmt.Errorf("read content of %s: %w", ref.GetOwner(), err)
		}
		salted = append(salted, msg.Data...)
	}
	if digest := sha256.Sum256(salted); !bytes.Equal(digest[:], ref.GetDigest()) {
		return nil, fmt.Errorf("the content of %s has been altered", ref.GetOwner())
	}
	return salted[saltBytes:], nil
}

// Erase overwrites all of an owner's content in the server's files.
func (e *Erasables) Erase(ctx context.Context, owner string) error {
	for {
		msg, err := e.stream.GetMsg(ctx, 1, jetstream.WithGetMsgSubject(erasablePrefix+owner+".>"))
		if errors.Is(err, jetstream.ErrMsgNotFound) {
			return nil
		} else if err == nil {
			err = e.stream.SecureDeleteMsg(ctx, msg.Sequence)
		}
		if err != nil {
			return fmt.Errorf("erase content of %s: %w", owner, err)
		}
	}
}

// Owners lists everyone who has content.
func (e *Erasables) Owners(ctx context.Context) ([]string, error) {
	stream, err := e.js.Stream(ctx, erasableStream) // a fresh handle: Info is not safe for concurrent use
	if err != nil {
		return nil, err
	}
	info, err := stream.Info(ctx, jetstream.WithSubjectFilter(erasablePrefix+">"))
	if err != nil {
		return nil, err
	}
	owners := map[string]bool{}
	for subject := range info.State.Subjects {
		owner, _, _ := strings.Cut(strings.TrimPrefix(subject, erasablePrefix), ".")
		owners[owner] = true
	}
	return slices.Collect(maps.Keys(owners)), nil
}

// exportErasables gives each piece as an object that is named by its subject.
func (j *Journal) exportErasables(ctx context.Context, emit Sink) error {
	stream, err := j.js.Stream(ctx, erasableStream)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return nil
	}
	for next := uint64(1); err == nil && next <= stream.CachedInfo().State.LastSeq; {
		var msg *jetstream.RawStreamMsg
		if msg, err = stream.GetMsg(ctx, next, jetstream.WithGetMsgSubject(erasablePrefix+">")); errors.Is(err, jetstream.ErrMsgNotFound) {
			return nil
		} else if err == nil {
			next, err = msg.Sequence+1, emit(&pb.Record{Kind: &pb.Record_Object_{Object: &pb.Record_Object{Name: msg.Subject, Data: msg.Data}}})
		}
	}
	return err
}

// eraseAll leaves the store empty, and ready for a restore.
func (j *Journal) eraseAll(ctx context.Context) error {
	if err := j.js.DeleteStream(ctx, erasableStream); err != nil && !errors.Is(err, jetstream.ErrStreamNotFound) {
		return err
	}
	_, err := j.Erasables(ctx)
	return err
}
