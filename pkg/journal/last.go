package journal

import (
	"context"
	"errors"

	"github.com/nats-io/nats.go/jetstream"
)

// LastOf is [Journal.Last] for one lane.
func (j *Journal) LastOf(ctx context.Context, lane string) (uint64, error) {
	msg, err := j.stream.GetLastMsgForSubject(ctx, lane)
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	return msg.Sequence, nil
}
