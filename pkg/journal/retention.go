package journal

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/graph"
)

// mostGrace is how long commits stay after the horizon has passed them, so that a backup or a rebuild that is reading them can finish.
const mostGrace = 5 * time.Minute

// Trimmer removes the old commits of the ledger and run lanes.
//
// It first folds them into a base for each lane, which a replay then starts
// from, so no balance changes. It stops before the first event of any run that
// was live at the given time, or whose job key still stands for it.
// It needs no lane, and several may run at once.
type Trimmer struct {
	journal  *Journal
	machines Machines
	// scanned is the last commit that is known to be old, and opened has the first commit of each run that was live then.
	scanned uint64
	opened  map[string]uint64
	// swept is the horizon whose commits are known to be gone.
	swept uint64
}

// NewTrimmer returns a trimmer. Machines must know the ledger and run lanes.
func (j *Journal) NewTrimmer(machines Machines) *Trimmer {
	return &Trimmer{journal: j, machines: machines, opened: map[string]uint64{}}
}

// Run trims until the context ends, at least hourly. Age is how long to keep a run after its end, or zero for ever.
func (t *Trimmer) Run(ctx context.Context, age func() time.Duration) {
	for passed, tick := (time.Time{}), time.Tick(time.Second); ; {
		if keep := age(); keep > 0 && time.Since(passed) >= min(keep/10, time.Hour) {
			passed = time.Now()
			if err := t.Trim(ctx, passed.Add(-keep), min(keep/10, mostGrace)); err != nil && ctx.Err() == nil {
				t.journal.log.Warn("retention will try again", "error", err)
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-tick:
		}
	}
}

// Trim moves the horizon as near to a time as it may go, and after some grace removes what is behind it.
func (t *Trimmer) Trim(ctx context.Context, until time.Time, grace time.Duration) error {
	// The last process may have stopped in between.
	horizon, at, err := t.sweepAfter(ctx, grace)
	if err != nil {
		return err
	}
	before, err := t.cut(ctx, horizon.GetBefore(), until)
	if err != nil || before <= horizon.GetBefore() {
		return err
	}
	bases, err := t.fold(ctx, horizon, before)
	if err != nil || len(bases) == 0 {
		return errors.Join(err, t.drop(ctx, bases, nil))
	}
	next := &pb.Horizon{Before: before, Time: timestamppb.Now(), Bases: map[string]*pb.Checkpoint{}}
	maps.Copy(next.GetBases(), horizon.GetBases())
	maps.Copy(next.GetBases(), bases)
	trimmed := &pb.Event{Time: next.GetTime(), Kind: &pb.Event_Trimmed{Trimmed: &pb.Trimmed{Before: before, Until: timestamppb.New(until)}}}
	if err := t.journal.setHorizon(ctx, at, next, trimmed); errors.Is(err, errRejected) {
		return t.drop(ctx, bases, nil) // another trimmer came first
	} else if err != nil {
		return err
	}
	_, _, err = t.sweepAfter(ctx, grace)
	return err
}

// cut returns the first commit that must stay.
func (t *Trimmer) cut(ctx context.Context, from uint64, until time.Time) (uint64, error) {
	j, now := t.journal, time.Now()
	last, err := j.Last(ctx)
	if err != nil {
		return 0, err
	}
	if t.scanned+1 < from {
		t.scanned, t.opened = from-1, map[string]uint64{}
	}
	err = j.scan(ctx, everyLane, t.scanned, last, func(lane string, sequence uint64, data []byte) error {
		if trims(lane) {
			commit, err := j.decode(ctx, data)
			if err != nil {
				return fmt.Errorf("commit %d: %w", sequence, err)
			}
			for _, e := range commit.GetEvents() {
				if !e.GetTime().AsTime().Before(until) || e.GetRunOpened().GetJobExpires().AsTime().After(now) {
					return errReached
				}
			}
			for _, e := range commit.GetEvents() {
				if e.GetRunOpened() != nil {
					t.opened[e.GetRunId()] = sequence
				} else if graph.Ends(e) {
					delete(t.opened, e.GetRunId())
				}
			}
		}
		t.scanned = sequence
		return nil
	})
	before := t.scanned + 1
	for _, first := range t.opened {
		before = min(before, first)
	}
	return before, err
}

// fold stores a new base for each lane that has commits between a horizon and a sequence.
func (t *Trimmer) fold(ctx context.Context, horizon *pb.Horizon, before uint64) (map[string]*pb.Checkpoint, error) {
	j, chains := t.journal, map[string]*chain{}
	fetch := j.fetcher(ctx)
	err := j.scan(ctx, everyLane, max(horizon.GetBefore(), 1)-1, before-1, func(lane string, sequence uint64, data []byte) error {
		if !trims(lane) {
			return nil
		}
		if chains[lane] == nil {
			start, err := withState(horizon.GetBases()[lane], fetch)
			if err != nil {
				return err
			}
			if chains[lane], err = newChain(t.machines(lane), start); err != nil {
				return err
			}
		}
		_, err := chains[lane].take(sequence, data, fetch)
		return err
	})
	if err != nil {
		return nil, err
	}
	bases := map[string]*pb.Checkpoint{}
	for lane, c := range chains {
		state, err := c.machine.Snapshot()
		if err != nil {
			return bases, err
		}
		name := basePrefix + lane + "." + rand.Text()
		if err := j.put(ctx, name, state); err != nil {
			return bases, err
		}
		bases[lane] = &pb.Checkpoint{Format: Format, Sequence: c.sequence, Epoch: c.epoch, Hash: c.hash, Time: timestamppb.New(c.now), Object: name}
	}
	return bases, nil
}

// sweepAfter removes what is behind the newest horizon once that has stood for some grace, and returns it with its sequence.
func (t *Trimmer) sweepAfter(ctx context.Context, grace time.Duration) (*pb.Horizon, uint64, error) {
	horizon, at, err := t.journal.horizon(ctx)
	if err != nil || at == t.swept {
		return horizon, at, err
	}
	select {
	case <-time.After(min(grace, time.Until(horizon.GetTime().AsTime().Add(grace)))):
	case <-ctx.Done():
		return nil, 0, ctx.Err()
	}
	for lane, base := range horizon.GetBases() {
		if err := t.sweep(ctx, lane, base, horizon.GetBefore()); err != nil {
			return nil, 0, fmt.Errorf("trim %s: %w", lane, err)
		}
	}
	if err := t.purge(ctx, horizonSubject, at, horizon); err != nil {
		return nil, 0, err
	}
	if t.swept = at; horizon.GetBefore() > 0 { // a restore leaves nothing behind its horizon
		t.journal.log.Info("retention removed old runs", "before_commit", horizon.GetBefore())
	}
	return horizon, at, nil
}

func (t *Trimmer) sweep(ctx context.Context, lane string, base *pb.Checkpoint, before uint64) error {
	j := t.journal
	newest, err := j.stream.GetLastMsgForSubject(ctx, lane)
	if err != nil {
		return err
	}
	// A lane keeps its last commit: its writer's next one expects it, and without it the lane could pass for a new one.
	if newest.Sequence < before || envelope(newest.Data).GetMarker() {
		before = base.GetSequence()
	}
	// An older checkpoint is of no use now, and has the content of the runs that were live then.
	if checkpoint, err := j.checkpoint(ctx, lane); err == nil && checkpoint.GetSequence() < base.GetSequence() {
		if err := j.remove(ctx, checkpointPrefix+lane); err != nil {
			return err
		}
	}
	return t.purge(ctx, lane, before, nil)
}

// purge removes a subject's messages before a sequence, and first the objects that only they name.
func (t *Trimmer) purge(ctx context.Context, subject string, before uint64, current *pb.Horizon) error {
	if before <= 1 { // to JetStream, these mean everything
		return nil
	}
	j := t.journal
	if err := j.scan(ctx, subject, 0, before-1, func(_ string, _ uint64, data []byte) error {
		commit := envelope(data)
		if name := commit.GetObject(); name != "" {
			return j.remove(ctx, name)
		}
		return t.drop(ctx, commit.GetHorizon().GetBases(), current)
	}); err != nil {
		return err
	}
	return j.stream.Purge(ctx, jetstream.WithPurgeSubject(subject), jetstream.WithPurgeSequence(before))
}

// drop removes the objects of bases, unless a horizon still has them.
func (t *Trimmer) drop(ctx context.Context, bases map[string]*pb.Checkpoint, current *pb.Horizon) (err error) {
	for lane, base := range bases {
		if base.GetObject() != current.GetBases()[lane].GetObject() {
			err = errors.Join(err, t.journal.remove(ctx, base.GetObject()))
		}
	}
	return err
}
