package journal

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/nats-io/nats.go/jetstream"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
)

// Sink takes the records of a copy of the journal, in order.
type Sink = func(*pb.Record) error

// Source gives a sink the records of a copy of the journal, until that fails.
type Source = func(context.Context, Sink) error

// Export is a [Source] of the journal as of one moment, which is what a crash at that moment would leave. It delays no writer.
// Of the services' objects, one that is erased meanwhile is left out.
func (j *Journal) Export(ctx context.Context, sink Sink) error {
	var records uint64
	emit := func(record *pb.Record) error {
		records++
		return sink(record)
	}
	fetch := j.fetcher(ctx)
	object := func(name string) error {
		data, err := fetch(name)
		if err != nil {
			return err
		}
		return emit(&pb.Record{Kind: &pb.Record_Object_{Object: &pb.Record_Object{Name: name, Data: data}}})
	}
	horizon, _, err := j.horizon(ctx)
	if err = errors.Join(err, j.checkWhole(ctx)); err != nil {
		return err
	}
	if err := emit(&pb.Record{Kind: &pb.Record_Head_{Head: &pb.Record_Head{Format: Format, Time: timestamppb.Now(), Horizon: horizon}}}); err != nil {
		return err
	}
	for _, lane := range slices.Sorted(maps.Keys(horizon.GetBases())) {
		if err := object(horizon.GetBases()[lane].GetObject()); err != nil {
			return err
		}
	}

	// Checkpoints are read before the moment is fixed, so none is ahead of it. Other objects are listed after, so none is missed.
	lanes, err := j.lanes(ctx)
	if err != nil {
		return err
	}
	for _, lane := range lanes {
		// The journal is whole without one, and its owner may be replacing it.
		if data, err := fetch(checkpointPrefix + lane); err == nil {
			if err := emit(&pb.Record{Kind: &pb.Record_Object_{Object: &pb.Record_Object{Name: checkpointPrefix + lane, Data: data}}}); err != nil {
				return err
			}
		}
	}
	last, err := j.Last(ctx)
	if err != nil {
		return err
	}
	names, err := j.objectNames(ctx)
	if err != nil {
		return err
	}
	for _, name := range slices.DeleteFunc(names, isOwn) {
		if err := object(name); err != nil && !errors.Is(err, jetstream.ErrObjectNotFound) {
			return err
		}
	}
	if err := j.exportErasables(ctx, emit); err != nil {
		return err
	}
	if err := j.checkTail(ctx, last); err != nil {
		return err
	}
	if err := j.scan(ctx, everyLane, 0, last, func(lane string, sequence uint64, data []byte) error {
		if lane == horizonSubject || behind(horizon, lane, sequence) {
			return nil
		}
		if name := envelope(data).GetObject(); name != "" {
			if err := object(name); err != nil {
				return fmt.Errorf("commit %d: %w", sequence, err)
			}
		}
		return emit(&pb.Record{Kind: &pb.Record_Entry_{Entry: &pb.Record_Entry{Sequence: sequence, Lane: lane, Data: data}}})
	}); err != nil {
		return err
	}
	return emit(&pb.Record{Kind: &pb.Record_End_{End: &pb.Record_End{Records: records}}})
}

// checkTail makes sure that a scan up to a sequence ends. JetStream drops a message that it finds damaged.
func (j *Journal) checkTail(ctx context.Context, last uint64) error {
	_, err := j.stream.GetMsg(ctx, last, jetstream.WithGetMsgSubject(everyLane))
	switch {
	case last == 0:
		return nil
	case errors.Is(err, jetstream.ErrMsgNotFound):
		return fmt.Errorf("%w: the newest commit, %d, is missing", ErrBrokenChain, last)
	}
	return err
}

func isOwn(object string) bool {
	return slices.ContainsFunc([]string{commitPrefix, checkpointPrefix, basePrefix}, func(prefix string) bool { return strings.HasPrefix(object, prefix) })
}

// lanes lists every lane that has been written.
func (j *Journal) lanes(ctx context.Context) ([]string, error) {
	stream, err := j.js.Stream(ctx, Stream)
	if err != nil {
		return nil, err
	}
	info, err := stream.Info(ctx, jetstream.WithSubjectFilter(everyLane))
	if err != nil {
		return nil, err
	}
	delete(info.State.Subjects, horizonSubject)
	return slices.Sorted(maps.Keys(info.State.Subjects)), nil
}

func (j *Journal) objectNames(ctx context.Context) (names []string, err error) {
	objects, err := j.objects.List(ctx)
	if errors.Is(err, jetstream.ErrNoObjectsFound) {
		return nil, nil
	}
	for _, object := range objects {
		names = append(names, object.Name)
	}
	return names, err
}
