package journal

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
)

// checkpointBytes is how much a lane writes between checkpoints at the least.
// A large state waits for half its own size: checkpoints then cost a constant share of the work, and events are far slower to replay.
const checkpointBytes = 8 << 20

var stateField = new(pb.Checkpoint).ProtoReflect().Descriptor().Fields().ByName("state").Number()

// Load gives the lane's checkpoint, or else its base. A checkpoint that cannot be read only makes the replay longer.
func (s subject) Load(ctx context.Context) (*pb.Checkpoint, error) {
	j := s.journal
	if err := j.checkWhole(ctx); err != nil {
		return nil, err
	}
	horizon, _, err := j.horizon(ctx)
	if err != nil {
		return nil, err
	}
	base := horizon.GetBases()[s.name]
	switch checkpoint, err := j.checkpoint(ctx, s.name); {
	case err == nil && checkpoint.GetSequence() >= base.GetSequence():
		return checkpoint, nil
	case err != nil && !errors.Is(err, jetstream.ErrObjectNotFound):
		j.log.Warn("replaying from the start: the checkpoint is unusable", "lane", s.name, "error", err)
	}
	return withState(base, j.fetcher(ctx))
}

// Save writes the state as the message's last field, from where it is: it may be the largest thing in memory.
func (s subject) Save(ctx context.Context, checkpoint *pb.Checkpoint) error {
	state := checkpoint.GetState()
	checkpoint.State = nil
	rest, err := proto.Marshal(checkpoint)
	if err == nil {
		rest = protowire.AppendVarint(protowire.AppendTag(rest, stateField, protowire.BytesType), uint64(len(state)))
		_, err = s.journal.objects.Put(ctx, jetstream.ObjectMeta{Name: checkpointPrefix + s.name}, io.MultiReader(bytes.NewReader(rest), bytes.NewReader(state)))
	}
	return err
}

func (j *Journal) checkpoint(ctx context.Context, lane string) (*pb.Checkpoint, error) {
	data, err := j.fetcher(ctx)(checkpointPrefix + lane)
	if err != nil {
		return nil, err
	}
	return decodeCheckpoint(data)
}

func decodeCheckpoint(data []byte) (*pb.Checkpoint, error) {
	checkpoint := new(pb.Checkpoint)
	if err := proto.Unmarshal(data, checkpoint); err != nil {
		return nil, err
	}
	if checkpoint.GetFormat() != Format {
		return nil, fmt.Errorf("it has format %d", checkpoint.GetFormat())
	}
	return checkpoint, nil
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
	l.saving.Wait() // only a lane that is closing gets here during another save
	l.unsaved.Store(true)
	l.saving.Go(func() {
		defer l.unsaved.Store(false)
		ctx, cancel := context.WithTimeout(ctx, time.Minute)
		defer cancel()
		if err := l.appender.Save(ctx, checkpoint); err != nil {
			l.journal.log.Warn("no checkpoint", "lane", l.name, "error", err)
		}
	})
}
