package journal

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// Shelf keeps small values beside the journal: secrets, which no event may hold, and which must be erasable.
// Any process may change one. A key is letters, digits, "-" and "_".
type Shelf struct{ values jetstream.KeyValue }

// Shelf opens the shelf with a name, and creates it on first use. A value lasts for keep after its last change, or for good if that is zero.
func (j *Journal) Shelf(ctx context.Context, name string, keep time.Duration) (*Shelf, error) {
	values, err := j.js.CreateOrUpdateKeyValue(ctx, jetstream.KeyValueConfig{
		Bucket: name, TTL: keep, Storage: jetstream.FileStorage, Replicas: j.stream.CachedInfo().Config.Replicas,
	})
	if err != nil {
		return nil, fmt.Errorf("open bucket %s: %w", name, err)
	}
	return &Shelf{values}, nil
}

// Get returns a value, or nil.
func (s *Shelf) Get(ctx context.Context, key string) ([]byte, error) {
	value, _, err := s.get(ctx, key)
	return value, err
}

func (s *Shelf) get(ctx context.Context, key string) (value []byte, revision uint64, err error) {
	entry, err := s.values.Get(ctx, key)
	if errors.Is(err, jetstream.ErrKeyNotFound) {
		return nil, 0, nil
	} else if err != nil {
		return nil, 0, err
	}
	return entry.Value(), entry.Revision(), nil
}

// Change replaces a value with what fn makes of it, and returns that. If another change comes between, fn runs again.
func (s *Shelf) Change(ctx context.Context, key string, fn func(old []byte) ([]byte, error)) ([]byte, error) {
	for {
		value, revision, err := s.get(ctx, key)
		if err == nil {
			value, err = fn(value)
		}
		if err != nil {
			return nil, err
		}
		if _, err = s.values.Update(ctx, key, value, revision); !errors.Is(err, jetstream.ErrKeyRevisionMismatch) {
			return value, err
		}
	}
}
