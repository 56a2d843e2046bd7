package journal

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// The journal's own objects have these prefixes. Any other object is a service's, and is kept and backed up as it is.
const (
	commitPrefix     = "commit."
	checkpointPrefix = "checkpoint."
	basePrefix       = "base."
)

// objectTimeout replaces the five seconds that the client gives an object of any size.
const objectTimeout = 5 * time.Minute

// fetcher reads an object.
type fetcher func(name string) ([]byte, error)

func (j *Journal) fetcher(ctx context.Context) fetcher {
	return func(name string) ([]byte, error) {
		data, err := insist(ctx, func(ctx context.Context, heard func()) ([]byte, error) { return j.readObject(ctx, name, heard) })
		if err != nil {
			return nil, fmt.Errorf("read object %s: %w", name, err)
		}
		return data, nil
	}
}

// readObject is GetBytes without the copies that growing a buffer makes of a large checkpoint.
func (j *Journal) readObject(ctx context.Context, name string, heard func()) ([]byte, error) {
	object, err := j.objects.Get(ctx, name)
	if err != nil {
		return nil, err
	}
	defer object.Close()
	info, err := object.Info()
	if err != nil {
		return nil, err
	}
	data := bytes.NewBuffer(make([]byte, 0, min(info.Size, maxRecordBytes)+bytes.MinRead))
	_, err = data.ReadFrom(overheard{object, heard})
	return data.Bytes(), err
}

type overheard struct {
	io.Reader
	heard func()
}

func (o overheard) Read(p []byte) (int, error) {
	o.heard()
	return o.Reader.Read(p)
}

func (j *Journal) put(ctx context.Context, name string, data []byte) error {
	ctx, cancel := context.WithTimeout(ctx, objectTimeout)
	defer cancel()
	_, err := j.objects.PutBytes(ctx, name, data)
	return err
}

func (j *Journal) remove(ctx context.Context, name string) error {
	if err := j.objects.Delete(ctx, name); !errors.Is(err, jetstream.ErrObjectNotFound) {
		return err
	}
	return nil
}
