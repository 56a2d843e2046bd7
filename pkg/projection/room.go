package projection

import (
	"context"
	"errors"
	"fmt"
	"time"

	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"
)

// errNoRoom passes: the projection keeps what it could not store, and tries again.
var errNoRoom = fmt.Errorf("%w: the disk is full", ErrBehind)

// noRoom reports whether a write failed for want of space, or of a write-ahead log that can grow.
func noRoom(err error) bool {
	failure, ok := errors.AsType[*sqlite.Error](err)
	return ok && (failure.Code()&0xff == sqlite3.SQLITE_FULL || failure.Code()&0xff == sqlite3.SQLITE_IOERR)
}

// flushWhenRoom holds the fold up while the disk is full, which bounds its memory.
func (p *Projection) flushWhenRoom(ctx context.Context) error {
	for {
		err := p.flush(ctx)
		if !errors.Is(err, errNoRoom) {
			return err
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(flushEvery):
		}
	}
}
