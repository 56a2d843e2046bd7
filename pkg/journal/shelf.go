package journal

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

const secretBytes = 32

// Shelf keeps small values beside the journal, which any process may change: leases, how far senders have got,
// and secrets, which no event may hold. No balance depends on one. A key is letters, digits, ".", "-" and "_".
type Shelf struct{ values jetstream.KeyValue }

// Shelf opens the shelf with a name, and creates it on first use. A value lasts for keep after its last change, or for good if that is zero.
func (j *Journal) Shelf(ctx context.Context, name string, keep time.Duration) (*Shelf, error) {
	values, err := j.js.KeyValue(ctx, name)
	if errors.Is(err, jetstream.ErrBucketNotFound) {
		values, err = j.js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: name, TTL: keep, Replicas: j.stream.CachedInfo().Config.Replicas})
	}
	if err != nil {
		return nil, fmt.Errorf("open bucket %s: %w", name, err)
	}
	return &Shelf{values}, nil
}

// Board opens the shelf that the members of a cluster share.
func (j *Journal) Board(ctx context.Context) (*Shelf, error) { return j.Shelf(ctx, "JOURNAL_BOARD", 0) }

// Get returns a value with its revision, or nil and zero. A replica may answer with an old one.
func (s *Shelf) Get(ctx context.Context, key string) (value []byte, revision uint64, err error) {
	entry, err := s.values.Get(ctx, key)
	if errors.Is(err, jetstream.ErrKeyNotFound) {
		return nil, 0, nil
	} else if err != nil {
		return nil, 0, err
	}
	return entry.Value(), entry.Revision(), nil
}

// Swap sets a value if the key is still at a revision, and returns the new one.
func (s *Shelf) Swap(ctx context.Context, key string, value []byte, revision uint64) (uint64, error) {
	return s.values.Update(ctx, key, value, revision)
}

// Change replaces a value with what fn makes of it, and returns that. If another change comes between, fn runs again.
func (s *Shelf) Change(ctx context.Context, key string, fn func(old []byte) ([]byte, error)) ([]byte, error) {
	for {
		value, revision, err := s.Get(ctx, key)
		if err == nil {
			value, err = fn(value)
		}
		if err != nil {
			return nil, err
		}
		if _, err = s.Swap(ctx, key, value, revision); !errors.Is(err, jetstream.ErrKeyRevisionMismatch) {
			return value, err
		}
	}
}

// Secret returns 32 random bytes that are known to whoever may write the journal, and to nobody else. The first process to ask makes them.
func (s *Shelf) Secret(ctx context.Context, key string) ([]byte, error) {
	return s.Change(ctx, key, func(secret []byte) ([]byte, error) {
		if secret == nil {
			secret = make([]byte, secretBytes)
			_, _ = rand.Read(secret) // it never fails
		}
		return secret, nil
	})
}
