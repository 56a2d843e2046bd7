package journal

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
)

func (j *Journal) decode(ctx context.Context, data []byte) (*pb.Commit, error) {
	return decode(data, j.fetcher(ctx))
}

func decode(data []byte, fetch fetcher) (*pb.Commit, error) {
	commit := new(pb.Commit)
	if err := proto.Unmarshal(data, commit); err != nil {
		return nil, fmt.Errorf("not a commit: %w", err)
	}
	if err := checkFormat(commit.GetFormat()); err != nil {
		return nil, err
	}
	if name := commit.GetObject(); name != "" {
		body, err := fetch(name)
		if err != nil {
			return nil, err
		}
		if objectName(body) != name {
			return nil, fmt.Errorf("object %s has been altered", name)
		}
		if err := (proto.UnmarshalOptions{Merge: true}).Unmarshal(body, commit); err != nil {
			return nil, fmt.Errorf("object %s: %w", name, err)
		}
	}
	return commit, nil
}

func checkFormat(format uint32) error {
	if format > Format {
		return fmt.Errorf("it has format %d, and this program reads up to %d: upgrade Stipend", format, Format)
	}
	return nil
}

func objectName(body []byte) string { return fmt.Sprintf("%s%x", commitPrefix, sha256.Sum256(body)) }

// envelope is a commit without its events, which it does not decode. It is empty for bytes that are no commit.
func envelope(data []byte) *pb.Commit {
	var rest []byte
	for len(data) > 0 {
		number, _, size := protowire.ConsumeField(data)
		if size < 0 {
			break
		}
		if number != eventsField {
			rest = append(rest, data[:size]...)
		}
		data = data[size:]
	}
	commit := new(pb.Commit)
	_ = proto.Unmarshal(rest, commit) // whoever decodes the whole commit reports it
	return commit
}

// chain reads one lane: it checks that each commit follows from the last, and folds it into a machine, if it has one.
type chain struct {
	head
	now     time.Time
	machine Machine
}

// newChain starts from a checkpoint, or from nothing if that is nil.
func newChain(machine Machine, start *pb.Checkpoint) (*chain, error) {
	if start == nil {
		return &chain{machine: machine}, nil
	}
	if machine != nil {
		if err := machine.Restore(start.GetState()); err != nil {
			return nil, fmt.Errorf("checkpoint at commit %d: %w", start.GetSequence(), err)
		}
	}
	return &chain{head{start.GetSequence(), start.GetEpoch(), start.GetHash()}, start.GetTime().AsTime(), machine}, nil
}

// take folds the lane's next message, and returns its events.
func (c *chain) take(sequence uint64, data []byte, fetch fetcher) ([]*pb.Event, error) {
	commit, err := decode(data, fetch)
	switch {
	case err != nil:
		return nil, fmt.Errorf("commit %d: %w", sequence, err)
	case commit.GetMarker() && len(commit.GetEvents()) == 0:
		return nil, nil
	case !bytes.Equal(commit.GetPrevious(), c.hash) || commit.GetEpoch() < c.epoch:
		return nil, fmt.Errorf("%w between commits %d and %d; nothing can be spent here until the data is restored from a backup", ErrBrokenChain, c.sequence, sequence)
	}
	for _, event := range commit.GetEvents() {
		if c.machine != nil {
			if err := c.machine.Apply(event); err != nil {
				return nil, fmt.Errorf("commit %d: %w", sequence, err)
			}
		}
		c.now = event.GetTime().AsTime()
	}
	hash := sha256.Sum256(data)
	c.head = head{sequence, commit.GetEpoch(), hash[:]}
	return commit.GetEvents(), nil
}
