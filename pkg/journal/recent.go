package journal

import (
	"context"
	"sync"
	"sync/atomic"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
)

const (
	recentCommits = 128
	// maxRecentBytes bounds what the recent commits keep in memory.
	maxRecentBytes = 64 << 10
)

// recent lets the followers in one process decode a commit once between them. One that is further behind decodes its own, and none waits for another's turn.
type recent [recentCommits]atomic.Pointer[decoded]

type decoded struct {
	sequence uint64
	commit   func() (*pb.Commit, error)
}

// decodeShared is decode for a reader that changes nothing in the commit.
func (j *Journal) decodeShared(ctx context.Context, sequence uint64, data []byte) (*pb.Commit, error) {
	slot := &j.recent[sequence%recentCommits]
	found := slot.Load()
	if found == nil || found.sequence < sequence {
		if len(data) > maxRecentBytes || envelope(data).GetObject() != "" {
			return j.decode(ctx, data)
		}
		made := &decoded{sequence, sync.OnceValues(func() (*pb.Commit, error) { return decode(data, nil) })}
		slot.CompareAndSwap(found, made)
		found = slot.Load()
	}
	if found.sequence != sequence {
		return j.decode(ctx, data)
	}
	return found.commit()
}
