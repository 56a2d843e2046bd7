package journal

import (
	"context"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"
	"google.golang.org/protobuf/proto"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
)

// horizonSubject says how far retention has come. Each message expects the one before it, so two trimmers cannot cross.
const horizonSubject = "journal.horizon"

// Machines returns an empty machine for a lane, or nil for a lane that it does not know.
type Machines func(lane string) Machine

// trims reports whether retention applies to a lane. Keys, memories and whatever else is on other lanes stay for good.
func trims(lane string) bool { return Ledger.Has(lane) || Run.Has(lane) }

// behind reports whether retention has removed a message, or is about to.
func behind(horizon *pb.Horizon, lane string, sequence uint64) bool {
	return sequence < horizon.GetBefore() && trims(lane)
}

// horizon returns the newest horizon with its sequence, or nil.
func (j *Journal) horizon(ctx context.Context) (*pb.Horizon, uint64, error) {
	msg, err := insist(ctx, func(ctx context.Context, _ func()) (*jetstream.RawStreamMsg, error) {
		return j.stream.GetLastMsgForSubject(ctx, horizonSubject)
	})
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return nil, 0, nil
	} else if err != nil {
		return nil, 0, fmt.Errorf("read %s: %w", horizonSubject, err)
	}
	commit, err := j.decode(ctx, msg.Data)
	return commit.GetHorizon(), msg.Sequence, err
}

// WholeFrom is the sequence from which retention has removed nothing. It is zero without retention.
func (j *Journal) WholeFrom(ctx context.Context) (uint64, error) {
	horizon, _, err := j.horizon(ctx)
	return horizon.GetBefore(), err
}

// setHorizon gives errRejected if the newest horizon is not the one at after.
func (j *Journal) setHorizon(ctx context.Context, after uint64, horizon *pb.Horizon, events ...*pb.Event) error {
	data, err := proto.Marshal(&pb.Commit{Format: Format, Horizon: horizon, Events: events})
	if err == nil {
		_, err = subject{j, horizonSubject}.Append(ctx, after, data)
	}
	return err
}

// withState makes a checkpoint of a lane's base, which may be nil.
func withState(base *pb.Checkpoint, fetch fetcher) (_ *pb.Checkpoint, err error) {
	if base == nil {
		return nil, nil
	}
	checkpoint := proto.CloneOf(base)
	checkpoint.State, err = fetch(base.GetObject())
	return checkpoint, err
}
