package spend

import (
	"bytes"
	"context"
	"database/sql"
	"errors"
	"math"
	"strings"
	"sync"
	"time"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/principal"
	"github.com/stipend-run/stipend/pkg/projection"
	"github.com/stipend-run/stipend/pkg/rpc"
)

// Store answers questions from what a [Folder] has written.
type Store struct {
	DB     *sql.DB
	Folder *Folder
	// Guard is the lock under which the folder folds.
	Guard sync.Locker
	// Read returns the events of one commit.
	Read func(ctx context.Context, sequence uint64) ([]*pb.Event, error)
}

// errEnough ends a scan early.
var errEnough = errors.New("enough")

// scan reads the charges that a filter selects, all as of one moment.
type scan struct {
	tx     *sql.Tx
	series []series
	// selected says, for each series, whether the filter admits it.
	selected     []bool
	since, until int64
	run          []byte
	status       pb.ChargeStatus
	// after is where the scan starts.
	after cursor
}

// cursor is a place in the order of a listing.
type cursor struct {
	quarter  int64
	position position
}

// visitor takes an entry of a quarter, and says whether to go on.
type visitor func(q int64, e *entry) bool

// begin starts a scan of the charges at or below a principal. The caller rolls its transaction back.
func (s *Store) begin(ctx context.Context, under principal.Path, filter *pb.SpendFilter) (*scan, error) {
	sc := &scan{until: math.MaxInt64, run: []byte(filter.GetRunId()), status: filter.GetStatus()}
	since, until := filter.GetSince(), filter.GetUntil()
	if since != nil {
		sc.since = nanoseconds(since.AsTime())
	}
	if until != nil {
		sc.until = nanoseconds(until.AsTime())
	}
	switch {
	case since != nil && !since.IsValid() || until != nil && !until.IsValid():
		return nil, rpc.Invalid("since or until is not a valid time")
	case since != nil && until != nil && !since.AsTime().Before(until.AsTime()):
		return nil, rpc.Invalid("since is not before until")
	case pb.ChargeStatus_name[int32(sc.status)] == "":
		return nil, rpc.Invalid("status %d is unknown", sc.status)
	}
	var err error
	if sc.tx, err = s.DB.BeginTx(ctx, &sql.TxOptions{ReadOnly: true}); err != nil {
		return nil, err
	}
	var count int
	if err := sc.tx.QueryRowContext(ctx, `SELECT coalesce(max(id) + 1, 0) FROM series`).Scan(&count); err != nil {
		return nil, errors.Join(err, sc.tx.Rollback())
	}
	s.Guard.Lock()
	sc.series = s.Folder.series[:count]
	s.Guard.Unlock()
	is := func(wanted, value string) bool { return wanted == "" || wanted == value }
	for _, one := range sc.series {
		_, bareModel, _ := strings.Cut(one.model, "/")
		sc.selected = append(sc.selected, under.Covers(principal.Path(one.principal)) &&
			(is(filter.GetModel(), one.model) || is(filter.GetModel(), bareModel)) && is(filter.GetProvider(), one.provider()) && is(filter.GetTool(), one.tool))
	}
	return sc, nil
}

// nanoseconds is UnixNano, for any time.
func nanoseconds(t time.Time) int64 { return max(0, int64(t.Sub(time.Unix(0, 0)))) }

// settled visits the settled charges in order. With rolledUp, one entry may stand for many charges of a series.
func (sc *scan) settled(ctx context.Context, rolledUp bool, visit visitor) error {
	if sc.status == pb.ChargeStatus_CHARGE_STATUS_UNCONFIRMED {
		return nil
	}
	var q int64
	var packed sql.RawBytes
	return enough(projection.Each(ctx, sc.tx, `SELECT quarter, entries FROM rollups WHERE quarter BETWEEN ? AND ? ORDER BY quarter`,
		[]any{max(sc.since/quarter, sc.after.quarter), (sc.until - 1) / quarter}, []any{&q, &packed}, func() error {
			whole, wanted := rolledUp && len(sc.run) == 0 && q*quarter >= sc.since && (q+1)*quarter <= sc.until, false
			err := unpack(packed, func(e *entry) bool {
				if !sc.selected[e.series] {
					return true
				}
				wanted = true
				return whole && visit(q, e)
			})
			if err != nil || whole || !wanted {
				return err
			}
			return sc.entries(ctx, "chunks", q, q, visit)
		}))
}

// unconfirmed visits the unconfirmed charges in order.
func (sc *scan) unconfirmed(ctx context.Context, visit visitor) error {
	if sc.status == pb.ChargeStatus_CHARGE_STATUS_SETTLED {
		return nil
	}
	return enough(sc.entries(ctx, "unconfirmed", max(sc.since/quarter, sc.after.quarter), (sc.until-1)/quarter, visit))
}

func (sc *scan) entries(ctx context.Context, table string, first, last int64, visit visitor) error {
	var from position
	if first == sc.after.quarter {
		from = sc.after.position
	}
	var q int64
	var packed sql.RawBytes
	return projection.Each(ctx, sc.tx, `SELECT quarter, entries FROM `+table+` WHERE (quarter, last) > (?, ?) AND quarter <= ? ORDER BY quarter, last`,
		[]any{first, int64(from), last}, []any{&q, &packed}, func() error {
			if !bytes.Contains(packed, sc.run) {
				return nil
			}
			more := true
			err := unpack(packed, func(e *entry) bool {
				at := q*quarter + e.offset
				if sc.selected[e.series] && at >= sc.since && at < sc.until && (q > first || e.position > from) && (len(sc.run) == 0 || bytes.Equal(e.run, sc.run)) {
					more = visit(q, e)
				}
				return more
			})
			if !more {
				return errEnough
			}
			return err
		})
}

func enough(err error) error {
	if errors.Is(err, errEnough) {
		return nil
	}
	return err
}
