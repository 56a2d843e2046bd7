package spend

import (
	"context"
	"database/sql"
	"errors"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/projection"
)

// trim forgets the charges that retention removes, so that reports are the same after a rebuild.
func (f *Folder) trim(trimmed *pb.Trimmed) {
	f.trimmed = trimmed
	for id, charge := range f.unconfirmed {
		if charge.position.commit() < trimmed.GetBefore() {
			f.lift(id)
		}
	}
}

func writeTrim(ctx context.Context, tx *sql.Tx, trimmed *pb.Trimmed) error {
	if trimmed == nil {
		return nil
	}
	var q int64
	var quarters []int64
	// A charge belongs to the quarter of its hold, which is no later than its event.
	err := projection.Each(ctx, tx, `DELETE FROM rollups WHERE quarter <= ? RETURNING quarter`, []any{nanoseconds(trimmed.GetUntil().AsTime()) / quarter}, []any{&q}, func() error {
		quarters = append(quarters, q)
		return nil
	})
	for _, q := range quarters {
		if err == nil {
			err = trimQuarter(ctx, tx, q, positionOf(trimmed.GetBefore(), 0))
		}
	}
	return err
}

// trimQuarter drops a quarter's entries before a position, and rolls the rest up afresh.
func trimQuarter(ctx context.Context, tx *sql.Tx, q int64, first position) error {
	if _, err := tx.ExecContext(ctx, `DELETE FROM chunks WHERE quarter = ? AND last < ?`, q, int64(first)); err != nil {
		return err
	}
	left, oldest := &batch{sums: map[int]*figures{}}, chunk{}
	var last position
	var packed sql.RawBytes
	err := projection.Each(ctx, tx, `SELECT last, entries FROM chunks WHERE quarter = ? ORDER BY last`, []any{q}, []any{&last, &packed}, func() error {
		if oldest.last == 0 {
			oldest.last = last
		}
		return unpack(packed, func(e *entry) bool {
			if e.position >= first && last == oldest.last {
				oldest.entries = e.appendTo(oldest.entries)
			}
			return e.position < first || left.sum(e)
		})
	})
	if err != nil || oldest.last == 0 {
		return err
	}
	_, err = tx.ExecContext(ctx, `UPDATE chunks SET entries = ? WHERE quarter = ? AND last = ?`, oldest.entries, q, int64(oldest.last))
	return errors.Join(err, left.writeRollup(ctx, tx, q))
}
