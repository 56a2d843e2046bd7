package journal

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
)

// checkpointBytes is how much a lane writes between checkpoints at the least.
// A large state waits for twice its own size, so that checkpoints cost a constant share of the work.
const checkpointBytes = 8 << 20

func (l *Lane) checkpointName() string { return "checkpoint." + l.name }

// restore loads the lane's checkpoint. One that cannot be read only makes the replay longer.
func (l *Lane) restore(ctx context.Context) error {
	data, err := l.journal.objects.GetBytes(ctx, l.checkpointName())
	checkpoint := new(pb.Checkpoint)
	if err == nil {
		err = proto.Unmarshal(data, checkpoint)
	}
	if err != nil || checkpoint.GetFormat() != Format {
		if !errors.Is(err, jetstream.ErrObjectNotFound) {
			l.journal.log.Warn("replaying from the start: the checkpoint is unusable", "lane", l.name, "error", err)
		}
		return nil
	}
	if err := l.machine.Restore(checkpoint.GetState()); err != nil {
		return fmt.Errorf("checkpoint at commit %d: %w", checkpoint.GetSequence(), err)
	}
	l.head = head{checkpoint.GetSequence(), checkpoint.GetEpoch(), checkpoint.GetHash()}
	l.now, l.checkpointSize = checkpoint.GetTime().AsTime(), len(data)
	return nil
}

// snapshot captures the machine. The caller holds the lock, and saves the result only once every event in it is committed.
func (l *Lane) snapshot() *pb.Checkpoint {
	state, err := l.machine.Snapshot()
	if err != nil {
		l.journal.log.Error("no checkpoint", "lane", l.name, "error", err)
		return nil
	}
	l.sinceCheckpoint, l.checkpointSize = 0, len(state)
	return &pb.Checkpoint{Format: Format, Time: timestamppb.New(l.now), State: state}
}

// save stores a snapshot as of the head, in the background. Only the writer calls it.
func (l *Lane) save(ctx context.Context, checkpoint *pb.Checkpoint) {
	checkpoint.Sequence, checkpoint.Epoch, checkpoint.Hash = l.head.sequence, l.head.epoch, l.head.hash
	l.saving.Wait()
	l.saving.Go(func() {
		ctx, cancel := context.WithTimeout(ctx, time.Minute)
		defer cancel()
		data, err := proto.Marshal(checkpoint)
		if err == nil {
			_, err = l.journal.objects.PutBytes(ctx, l.checkpointName(), data)
		}
		if err != nil {
			l.journal.log.Warn("no checkpoint", "lane", l.name, "error", err)
		}
	})
}
