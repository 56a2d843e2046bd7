package journal

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/nats-io/nats.go/jetstream"
	"google.golang.org/protobuf/proto"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
)

const (
	// restoring is an object that exists while a restore is under way. Part of a journal would verify, and understate every balance.
	restoring = "restoring"
	// A restore has at most so many commits, and bytes of them, in flight.
	windowCommits, windowBytes = 256, 4 << 20
)

// ErrNotEmpty means that a restore would have to overwrite a journal.
var ErrNotEmpty = errors.New("there is a journal already")

func (j *Journal) isRestoring(ctx context.Context) (bool, error) {
	_, err := insist(ctx, func(ctx context.Context, _ func()) (*jetstream.ObjectInfo, error) {
		return j.objects.GetInfo(ctx, restoring)
	})
	if errors.Is(err, jetstream.ErrObjectNotFound) {
		return false, nil
	}
	return err == nil, err
}

func (j *Journal) checkWhole(ctx context.Context) error {
	partial, err := j.isRestoring(ctx)
	if partial {
		return errors.New("a restore into this journal has not finished\nTry: `stipend journal restore` again")
	}
	return err
}

// Restore fills an empty journal from a copy, which it verifies on the way. Until it has succeeded no
// lane can be owned, and it can be repeated. Commits keep their bytes, and get new sequences.
func (j *Journal) Restore(ctx context.Context, source Source, machines Machines) (*Findings, error) {
	last, err := j.Last(ctx)
	if err != nil {
		return nil, err
	}
	partial, err := j.isRestoring(ctx)
	if err != nil {
		return nil, err
	} else if last > 0 && !partial {
		return nil, ErrNotEmpty
	}
	r := &restorer{journal: j, last: last}
	found, err := Verify(ctx, source, machines, func(record *pb.Record) error { return r.take(ctx, record) })
	if err = errors.Join(err, r.await(ctx)); err != nil {
		return nil, err
	}
	return found, j.remove(ctx, restoring)
}

type restorer struct {
	journal *Journal
	last    uint64
	// flying are the commits that have not been acknowledged, and size their bytes.
	flying []jetstream.PubAckFuture
	size   int
}

func (r *restorer) take(ctx context.Context, record *pb.Record) error {
	switch kind := record.GetKind().(type) {
	case *pb.Record_Head_:
		return r.begin(ctx, kind.Head.GetHorizon())
	case *pb.Record_Object_:
		if name := kind.Object.GetName(); strings.HasPrefix(name, erasablePrefix) {
			_, err := r.journal.js.Publish(ctx, name, kind.Object.GetData())
			return err
		} else if !isCheckpoint(record) {
			return r.journal.put(ctx, kind.Object.GetName(), kind.Object.GetData())
		}
	case *pb.Record_Entry_:
		// Each expects the one before it, so one that is lost fails the rest.
		ack, err := r.journal.js.PublishAsync(kind.Entry.GetLane(), kind.Entry.GetData(), jetstream.WithExpectLastSequence(r.last), jetstream.WithRetryAttempts(0))
		if err != nil {
			return err
		}
		r.last, r.flying, r.size = r.last+1, append(r.flying, ack), r.size+len(kind.Entry.GetData())
		if len(r.flying) >= windowCommits || r.size >= windowBytes {
			return r.await(ctx)
		}
	}
	return nil
}

// begin clears away what an earlier try left, and writes the horizon. Nothing is behind it any more, so its bases precede every commit.
func (r *restorer) begin(ctx context.Context, horizon *pb.Horizon) error {
	j := r.journal
	if err := j.put(ctx, restoring, nil); err != nil {
		return err
	}
	names, err := j.objectNames(ctx)
	for _, name := range names {
		if name != restoring {
			err = errors.Join(err, j.remove(ctx, name))
		}
	}
	if err = errors.Join(err, j.stream.Purge(ctx), j.eraseAll(ctx)); err != nil || horizon == nil {
		return err
	}
	horizon = proto.CloneOf(horizon)
	horizon.Before = 0
	for _, lane := range slices.Sorted(maps.Keys(horizon.GetBases())) {
		if !trims(lane) || !laneName.MatchString(lane) {
			return fmt.Errorf("%w: %.80q has a base", ErrIncomplete, lane)
		}
		horizon.Bases[lane].Sequence = 0
		if _, err := (subject{j, lane}).Mark(ctx); err != nil { // a lane with no message would not be found
			return err
		}
	}
	if err := j.setHorizon(ctx, 0, horizon); err != nil {
		return err
	}
	r.last, err = j.Last(ctx)
	return err
}

func (r *restorer) await(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, objectTimeout)
	defer cancel()
	flying := r.flying
	r.flying, r.size = nil, 0
	for _, ack := range flying {
		select {
		case <-ack.Ok():
		case err := <-ack.Err():
			return fmt.Errorf("write the journal: %w", err)
		case <-ctx.Done():
			return fmt.Errorf("write the journal: %w", ctx.Err())
		}
	}
	return nil
}

// Rebuild replaces the checkpoint of each lane that has a machine with one replayed from its start.
// It takes those lanes over, so no server may be running. Verify first: only its checkpoint shows that a lane has lost its newest commits.
func (j *Journal) Rebuild(ctx context.Context, machines Machines) error {
	lanes, err := j.lanes(ctx)
	if err != nil {
		return err
	}
	for _, name := range lanes {
		machine := machines(name)
		if machine == nil {
			continue
		}
		if err := j.remove(ctx, checkpointPrefix+name); err != nil {
			return err
		}
		lane, err := j.Own(ctx, name, machine)
		if err != nil {
			return err
		}
		lane.Close(ctx)
	}
	return ctx.Err()
}
