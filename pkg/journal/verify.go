package journal

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
)

// ErrIncomplete means that a copy of the journal was cut short, or is none.
var ErrIncomplete = errors.New("it is not a whole copy of a journal")

// A restore publishes on the subjects that a file names, so it may name no others.
var (
	laneName  = regexp.MustCompile(`^journal(\.[a-z0-9_-]+)+$`)
	pieceName = regexp.MustCompile(`^erasable(\.[\w-]+)+$`)
)

// Findings are what a journal that verifies holds.
type Findings struct {
	// Time is the moment of the copy.
	Time                     time.Time
	Commits, Events, Objects int
	// Trimmed says that retention has removed its oldest runs.
	Trimmed bool
	// Wrong lists the lanes whose checkpoint has another state than their events give. [Journal.Rebuild] mends them.
	Wrong []string
	// Lanes has each lane's machine after its last commit, or nil if it has none.
	Lanes map[string]Machine
}

// matcher is a machine that can be compared with a checkpoint.
type matcher interface{ Matches(snapshot []byte) bool }

type verifier struct {
	Findings
	machines Machines
	horizon  *pb.Horizon
	chains   map[string]*chain
	// needed has the objects that the next records need, and checkpoints those that no commit has reached yet.
	needed            map[string][]byte
	checkpoints       map[string]*pb.Checkpoint
	records, sequence uint64
	ended             bool
}

// Verify replays a copy of the journal from its start, and trusts no checkpoint. It checks each lane's hash chain, that
// each event follows from those before it, and that the checkpoints lie on the chains. Next, if set, gets each record that has passed.
func Verify(ctx context.Context, source Source, machines Machines, next Sink) (*Findings, error) {
	v := &verifier{machines: machines, chains: map[string]*chain{}, needed: map[string][]byte{}, checkpoints: map[string]*pb.Checkpoint{}}
	err := source(ctx, func(record *pb.Record) error {
		if err := v.take(record); err != nil || next == nil {
			return err
		}
		return next(record)
	})
	if err == nil && !v.ended {
		err = fmt.Errorf("%w: it stops after commit %d", ErrIncomplete, v.sequence)
	}
	if err != nil {
		return nil, err
	}
	return &v.Findings, nil
}

func (v *verifier) take(record *pb.Record) error {
	if first := v.records == 0; first != (record.GetHead() != nil) || v.ended {
		return ErrIncomplete
	}
	v.records++
	switch kind := record.GetKind().(type) {
	case *pb.Record_Head_:
		v.horizon, v.Time, v.Trimmed = kind.Head.GetHorizon(), kind.Head.GetTime().AsTime(), kind.Head.GetHorizon() != nil
		return checkFormat(kind.Head.GetFormat())
	case *pb.Record_Object_:
		if name := kind.Object.GetName(); name == restoring || strings.HasPrefix(name, erasablePrefix) && !pieceName.MatchString(name) {
			return fmt.Errorf("%w: it has an object named %.80q", ErrIncomplete, name)
		}
		v.object(kind.Object.GetName(), kind.Object.GetData())
		return nil
	case *pb.Record_Entry_:
		if err := v.entry(kind.Entry); err != nil {
			return fmt.Errorf("lane %.80s: %w", kind.Entry.GetLane(), err)
		}
		return nil
	case *pb.Record_End_:
		if kind.End.GetRecords() != v.records-1 {
			return fmt.Errorf("%w: it has %d of %d records", ErrIncomplete, v.records-1, kind.End.GetRecords())
		}
		return v.end()
	}
	return errors.New("it has a record of an unknown kind: upgrade Stipend")
}

func (v *verifier) object(name string, data []byte) {
	if lane, ok := strings.CutPrefix(name, checkpointPrefix); ok {
		// A lane's owner passes over one that is unusable, or older than the base.
		if checkpoint, err := decodeCheckpoint(data); err == nil && checkpoint.GetSequence() > v.horizon.GetBases()[lane].GetSequence() {
			v.checkpoints[lane] = checkpoint
		}
		return
	}
	if v.Objects++; isOwn(name) {
		v.needed[name] = data
	}
}

func (v *verifier) fetch(name string) ([]byte, error) {
	data, ok := v.needed[name]
	if !ok {
		return nil, fmt.Errorf("object %s is missing", name)
	}
	delete(v.needed, name)
	return data, nil
}

func (v *verifier) chain(lane string) (*chain, error) {
	if c := v.chains[lane]; c != nil {
		return c, nil
	}
	if !laneName.MatchString(lane) || lane == horizonSubject {
		return nil, errors.New("that is not a lane's name")
	}
	start, err := withState(v.horizon.GetBases()[lane], v.fetch)
	if err == nil {
		v.chains[lane], err = newChain(v.machines(lane), start)
	}
	return v.chains[lane], err
}

func (v *verifier) entry(entry *pb.Record_Entry) error {
	if entry.GetSequence() <= v.sequence {
		return fmt.Errorf("commit %d comes after commit %d", entry.GetSequence(), v.sequence)
	}
	v.sequence = entry.GetSequence()
	c, err := v.chain(entry.GetLane())
	if err != nil {
		return err
	}
	events, err := c.take(v.sequence, entry.GetData(), v.fetch)
	if err != nil {
		return err
	}
	v.Commits, v.Events = v.Commits+1, v.Events+len(events)
	checkpoint := v.checkpoints[entry.GetLane()]
	if checkpoint == nil || checkpoint.GetSequence() > v.sequence {
		return nil
	}
	delete(v.checkpoints, entry.GetLane())
	if !bytes.Equal(checkpoint.GetHash(), c.hash) {
		return fmt.Errorf("%w: commit %d is not the one that its checkpoint saw; restore the data from a backup", ErrBrokenChain, checkpoint.GetSequence())
	}
	if m, ok := c.machine.(matcher); ok && !m.Matches(checkpoint.GetState()) {
		v.Wrong = append(v.Wrong, entry.GetLane())
	}
	return nil
}

func (v *verifier) end() error {
	for lane, checkpoint := range v.checkpoints {
		return fmt.Errorf("lane %.80s: %w: it ends before its checkpoint at commit %d; restore the data from a backup", lane, ErrBrokenChain, checkpoint.GetSequence())
	}
	for lane := range v.horizon.GetBases() { // it may have no commit past its base
		if _, err := v.chain(lane); err != nil {
			return fmt.Errorf("lane %.80s: %w", lane, err)
		}
	}
	v.Lanes, v.ended = map[string]Machine{}, true
	for lane, c := range v.chains {
		v.Lanes[lane] = c.machine
	}
	return nil
}
