package journal

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"
)

const boardBucket = "JOURNAL_BOARD"

// Board is the few values that the processes of a cluster share: leases, a secret, and how far senders have got.
// No balance depends on it. A lease only chooses who tries to own a lane, and the fence decides.
type Board struct{ kv jetstream.KeyValue }

// Board opens the board, and creates it on first use.
func (j *Journal) Board(ctx context.Context) (*Board, error) {
	kv, err := j.js.KeyValue(ctx, boardBucket)
	if errors.Is(err, jetstream.ErrBucketNotFound) {
		kv, err = j.js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: boardBucket, Replicas: replicas(j.js.Conn())})
	}
	if err != nil {
		return nil, fmt.Errorf("open bucket %s: %w", boardBucket, err)
	}
	return &Board{kv}, nil
}

// Get returns a value with its revision, which is zero if it has never been set. A replica may answer with an old one.
func (b *Board) Get(ctx context.Context, key string) (value string, revision uint64, err error) {
	entry, err := b.kv.Get(ctx, key)
	if errors.Is(err, jetstream.ErrKeyNotFound) {
		return "", 0, nil
	} else if err != nil {
		return "", 0, err
	}
	return string(entry.Value()), entry.Revision(), nil
}

// Swap sets a value if the key is still at a revision, and returns the new one.
func (b *Board) Swap(ctx context.Context, key, value string, revision uint64) (uint64, error) {
	return b.kv.Update(ctx, key, []byte(value), revision)
}

// Put sets a value.
func (b *Board) Put(ctx context.Context, key, value string) error {
	_, err := b.kv.PutString(ctx, key, value)
	return err
}

// Secret is known to whoever may write the journal, and to nobody else. The first process to ask makes it.
func (b *Board) Secret(ctx context.Context) (string, error) {
	secret, _, err := b.Get(ctx, "secret")
	if err == nil && secret == "" {
		secret = rand.Text() + rand.Text()
		_, err = b.Swap(ctx, "secret", secret, 0)
	}
	return secret, err
}
