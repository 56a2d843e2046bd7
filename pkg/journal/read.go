package journal

import (
	"context"
	"fmt"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
)

// A consumer takes as long to start as some dozens of single reads, and then passes about ten commits in the time of one.
const (
	scanFrom   = 64
	scanSpread = 8
)

// ReadEach gives each the events of some commits, whose sequences rise, for as long as it wants more.
func (j *Journal) ReadEach(ctx context.Context, sequences []uint64, each func(events []*pb.Event) (more bool)) error {
	if n := len(sequences); n >= scanFrom && sequences[n-1]-sequences[0] < uint64(n)*scanSpread {
		return j.scan(ctx, everyLane, sequences[0]-1, sequences[n-1], func(_ string, sequence uint64, data []byte) error {
			if sequence < sequences[0] {
				return nil
			} else if sequence > sequences[0] {
				return fmt.Errorf("read commit %d: it is no longer in the journal", sequences[0])
			}
			commit, err := j.decode(ctx, data)
			if sequences = sequences[1:]; err == nil && !each(commit.GetEvents()) {
				return errReached
			}
			return err
		})
	}
	for _, sequence := range sequences {
		if events, err := j.Read(ctx, sequence); err != nil || !each(events) {
			return err
		}
	}
	return nil
}
