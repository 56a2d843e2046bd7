package memory

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/journal"
	"github.com/stipend-run/stipend/pkg/projection"
)

const (
	retryEvery = 250 * time.Millisecond
	// patience is how long a read waits for an index that makes no progress.
	patience = 5 * time.Second
)

// progress is how far the index has come.
type progress struct {
	mu       sync.Mutex
	sequence uint64
	advanced chan struct{} // nil while nobody waits
}

func (p *progress) advance(sequence uint64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.sequence = sequence; p.advanced != nil {
		close(p.advanced)
		p.advanced = nil
	}
}

// past returns nil if a commit has been folded, and else a channel that is closed at the next one.
func (p *progress) past(sequence uint64) <-chan struct{} {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.sequence >= sequence {
		return nil
	}
	if p.advanced == nil {
		p.advanced = make(chan struct{})
	}
	return p.advanced
}

// Project builds the index from the start of the lane, and keeps it up to date until the context ends.
func (m *Memory) Project(ctx context.Context) error {
	var folded uint64
	for reported := ""; ; {
		err := m.Journal.FollowLane(ctx, laneName, folded, func(sequence uint64, events []*pb.Event) error {
			if err := m.fold(ctx, events); err != nil {
				return fmt.Errorf("commit %d: %w", sequence, err)
			}
			folded = sequence
			m.progress.advance(sequence)
			return nil
		})
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(retryEvery):
		}
		if err.Error() != reported {
			reported = err.Error()
			m.Log.Warn("the memory index cannot follow the journal, and keeps trying", "error", err)
		}
	}
}

// fold reads all of a commit's content before it changes the index, so that a failure can be tried again.
func (m *Memory) fold(ctx context.Context, events []*pb.Event) error {
	changes := make([]func(), len(events))
	for i, event := range events {
		var err error
		switch kind := event.GetKind().(type) {
		case *pb.Event_MemoryStored:
			content := new(pb.MemoryContent)
			if err = m.load(ctx, kind.MemoryStored.GetContent(), content); err != nil {
				content = nil
			}
			changes[i] = func() { m.index.Store(event.GetTime(), kind.MemoryStored, content) }
		case *pb.Event_MemoryEmbedded:
			vectors := new(pb.MemoryVectors)
			err = m.load(ctx, kind.MemoryEmbedded.GetVectors(), vectors)
			changes[i] = func() { m.index.Embed(kind.MemoryEmbedded.GetId(), vectors) }
		case *pb.Event_MemoryForgotten:
			changes[i] = func() { m.index.Forget(event.GetTime(), kind.MemoryForgotten) }
		default:
			err = fmt.Errorf("unknown event %T: upgrade this service", kind)
		}
		if err != nil && !errors.Is(err, journal.ErrErased) {
			return err
		}
	}
	for _, change := range changes {
		change()
	}
	return nil
}

func (m *Memory) load(ctx context.Context, ref *pb.Erasable, into proto.Message) error {
	data, err := m.contents.Get(ctx, ref)
	if err != nil {
		return err
	}
	return proto.Unmarshal(data, into)
}

// sync waits until the index has everything that was committed before the call.
func (m *Memory) sync(ctx context.Context) error {
	last, err := m.Journal.LastOf(ctx, laneName)
	if err != nil {
		return errors.Join(projection.ErrBehind, ctx.Err())
	}
	for advanced := m.progress.past(last); advanced != nil; advanced = m.progress.past(last) {
		select {
		case <-advanced:
		case <-time.After(patience):
			return projection.ErrBehind
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}
