package journal

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"

	"google.golang.org/protobuf/proto"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
)

// ErrBrokenChain means that a lane's commits have a gap, or that one was altered.
var ErrBrokenChain = errors.New("the hash chain is broken")

// Machine is the state that a lane's events fold into.
type Machine interface {
	// Apply folds in one event, live or in replay. An error stops the lane.
	Apply(*pb.Event) error
	Snapshot() ([]byte, error)
	// Restore is called at most once, before any Apply.
	Restore([]byte) error
}

// Dependent is a machine whose events may build on what another lane has yet to commit.
type Dependent interface {
	// BeforeCommit returns once all that the events so far build on is on disk. It runs outside the lane's lock. An error stops the lane.
	BeforeCommit(context.Context) error
}

// head is where a lane's chain ends.
type head struct {
	sequence, epoch uint64
	hash            []byte
}

// Own takes over a lane, whoever had it, and replays it into an empty machine.
// It gives [ErrFenced] if yet another writer came in between.
func (j *Journal) Own(ctx context.Context, name string, machine Machine) (*Lane, error) {
	lane := newLane(j, name, machine)
	if err := lane.takeOver(ctx); err != nil {
		return nil, fmt.Errorf("lane %s: %w", name, err)
	}
	lane.start()
	return lane, nil
}

func (l *Lane) takeOver(ctx context.Context) error {
	start, err := l.appender.Load(ctx)
	if err != nil {
		return err
	}
	// The marker is unconditional, so that a busy incumbent cannot starve us: its next commit fails.
	var end uint64
	if err := l.persist(ctx, 0, func(ctx context.Context) (err error) {
		end, err = l.appender.Mark(ctx)
		return err
	}); err != nil {
		return err
	}
	if err := l.replay(ctx, start, end); err != nil {
		return err
	}
	// Reads can be stale. Only this commit proves that the replay saw the tail.
	return l.commit(ctx, &pb.Commit{Nonce: []byte(rand.Text())}, nil)
}

// replay folds a checkpoint, which may be nil, and the commits up to end. It leaves the lane ready to claim the next epoch there.
func (l *Lane) replay(ctx context.Context, start *pb.Checkpoint, end uint64) error {
	c, err := newChain(l.machine, start)
	if err != nil {
		return err
	}
	if c.sequence > end {
		return fmt.Errorf("%w: a checkpoint is at commit %d, and the stream ends at %d; restore the data from a backup", ErrBrokenChain, c.sequence, end)
	}
	err = l.appender.Scan(ctx, c.sequence, end, func(_ string, sequence uint64, data []byte) error {
		l.sinceCheckpoint += len(data)
		_, err := c.take(sequence, data, l.journal.fetcher(ctx))
		return err
	})
	l.head, l.now, l.checkpointSize = head{end, c.epoch + 1, c.hash}, c.now, len(start.GetState())
	return err
}

// commit appends one message to the chain. Body is its events, encoded as the fields of a Commit.
func (l *Lane) commit(ctx context.Context, commit *pb.Commit, body []byte) error {
	if machine, ok := l.machine.(Dependent); ok {
		if err := machine.BeforeCommit(ctx); err != nil {
			return err
		}
	}
	commit.Format, commit.Epoch, commit.Previous = Format, l.head.epoch, l.head.hash
	if len(body) > maxInlineBytes {
		commit.Object = objectName(body)
		if err := l.persist(ctx, len(body), func(ctx context.Context) error {
			_, err := l.journal.objects.PutBytes(ctx, commit.GetObject(), body)
			return err
		}); err != nil {
			return err
		}
		body = nil
	}
	data, err := proto.MarshalOptions{}.MarshalAppend(body, commit)
	if err != nil {
		return err
	}
	sequence, err := l.store(ctx, l.head.sequence, data)
	if err != nil {
		return err
	}
	hash := sha256.Sum256(data)
	l.head.sequence, l.head.hash = sequence, hash[:]
	return nil
}
