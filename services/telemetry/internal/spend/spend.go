// Package spend is the projection behind spend reports.
//
// A settled charge never changes, so it is added to its quarter hour's roll-up
// and packed into a chunk of that quarter: it costs no row of its own. An
// unconfirmed charge has a row, and stays out of both until it is settled.
package spend

import (
	"context"
	"database/sql"
	"errors"

	pb "github.com/stipend-run/stipend/pkg/gen/stipend/v1"
	"github.com/stipend-run/stipend/pkg/money"
	"github.com/stipend-run/stipend/pkg/projection"
)

// Schema is this package's part of the store. In chunks and unconfirmed, last is the position of the last entry.
const Schema = `
CREATE TABLE series (id INTEGER PRIMARY KEY, principal TEXT NOT NULL, model TEXT NOT NULL, tier TEXT NOT NULL, tool TEXT NOT NULL);
CREATE TABLE rollups (quarter INTEGER PRIMARY KEY, entries BLOB NOT NULL);
CREATE TABLE chunks (quarter INTEGER NOT NULL, last INTEGER NOT NULL, entries BLOB NOT NULL, UNIQUE (quarter, last));
CREATE TABLE unconfirmed (quarter INTEGER NOT NULL, last INTEGER NOT NULL, entries BLOB NOT NULL, id TEXT PRIMARY KEY, UNIQUE (quarter, last));`

const (
	chunkBytes = 64 << 10
	// smallChunkBytes is the size up to which a stored chunk is rewritten to take more entries.
	smallChunkBytes = 16 << 10
)

var errDamaged = errors.New("the spend store is damaged: delete its file and restart to rebuild it")

// Folder folds charges. Its zero value is ready for [Folder.Load].
type Folder struct {
	series []series // only ever appended to
	ids    map[series]int
	// unconfirmed has each unconfirmed charge, by id.
	unconfirmed      map[string]open
	unconfirmedTotal money.Amount

	storedSeries int
	batches      map[int64]*batch
	// rows are the unconfirmed charges that have changed: nil for one that is gone.
	rows map[string][]any
	// trimmed is what retention has removed since the last drain, or nil.
	trimmed *pb.Trimmed
}

type open struct {
	cost     money.Amount
	position position
}

// batch is what a quarter has gained since the last drain.
type batch struct {
	sums   map[int]*figures
	chunks []chunk
}

type chunk struct {
	last    position
	entries []byte
}

// Load reads what the folder keeps in memory.
func (f *Folder) Load(ctx context.Context, db *sql.DB) error {
	*f = Folder{ids: map[series]int{}, unconfirmed: map[string]open{}, batches: map[int64]*batch{}, rows: map[string][]any{}}
	var s series
	err := projection.Each(ctx, db, `SELECT principal, model, tier, tool FROM series ORDER BY id`, nil, []any{&s.principal, &s.model, &s.tier, &s.tool}, func() error {
		f.seriesID(s)
		return nil
	})
	if err != nil {
		return err
	}
	f.storedSeries = len(f.series)
	var id string
	var packed sql.RawBytes
	return projection.Each(ctx, db, `SELECT id, entries FROM unconfirmed`, nil, []any{&id, &packed}, func() error {
		return unpack(packed, func(e *entry) bool {
			f.unconfirm(id, e)
			return true
		})
	})
}

// Unconfirmed is how many charges are unconfirmed, and their cost. The caller holds the projection's lock.
func (f *Folder) Unconfirmed() (int, money.Amount) { return len(f.unconfirmed), f.unconfirmedTotal }

// Fold implements [projection.Folder].
func (f *Folder) Fold(sequence uint64, events []*pb.Event) error {
	for i, event := range events {
		switch kind := event.GetKind().(type) {
		case *pb.Event_Charged:
			f.charge(positionOf(sequence, i), event.GetRunId(), kind.Charged.GetCharge())
		case *pb.Event_Released:
			f.lift(kind.Released.GetHoldId())
		case *pb.Event_Trimmed:
			f.trim(kind.Trimmed)
		}
	}
	return nil
}

func (f *Folder) charge(at position, runID string, c *pb.Charge) {
	f.lift(c.GetId())
	held := c.GetTime().AsTime().UnixNano()
	e := entry{f.seriesID(series{c.GetPrincipal(), c.GetModel(), c.GetTier(), c.GetTool()}), at, held % quarter, []byte(runID), figuresOf(c)}
	if c.GetStatus() == pb.ChargeStatus_CHARGE_STATUS_UNCONFIRMED {
		f.unconfirm(c.GetId(), &e)
		f.rows[c.GetId()] = []any{held / quarter, int64(at), e.appendTo(nil), c.GetId()}
		return
	}
	b := f.batches[held/quarter]
	if b == nil {
		b = &batch{sums: map[int]*figures{}, chunks: make([]chunk, 1)}
		f.batches[held/quarter] = b
	}
	b.sum(&e)
	if len(b.chunks[len(b.chunks)-1].entries) >= chunkBytes {
		b.chunks = append(b.chunks, chunk{entries: make([]byte, 0, chunkBytes+256)})
	}
	tail := &b.chunks[len(b.chunks)-1]
	tail.last, tail.entries = at, e.appendTo(tail.entries)
}

func (b *batch) sum(e *entry) bool {
	sum := b.sums[e.series]
	if sum == nil {
		sum = new(figures)
		b.sums[e.series] = sum
	}
	sum.add(&e.figures)
	return true
}

func (f *Folder) seriesID(s series) int {
	id, known := f.ids[s]
	if !known {
		id = len(f.series)
		f.ids[s], f.series = id, append(f.series, s)
	}
	return id
}

func (f *Folder) unconfirm(id string, e *entry) {
	f.unconfirmed[id] = open{money.Amount(e.figures[cost]), e.position}
	f.unconfirmedTotal += money.Amount(e.figures[cost])
}

// lift removes a hold's unconfirmed charge, if it has one.
func (f *Folder) lift(id string) {
	if charge, ok := f.unconfirmed[id]; ok {
		delete(f.unconfirmed, id)
		f.unconfirmedTotal -= charge.cost
		f.rows[id] = nil
	}
}

// Drain implements [projection.Folder].
func (f *Folder) Drain() (projection.Changes, error) {
	var newSeries [][]any
	for ; f.storedSeries < len(f.series); f.storedSeries++ {
		s := f.series[f.storedSeries]
		newSeries = append(newSeries, []any{f.storedSeries, s.principal, s.model, s.tier, s.tool})
	}
	batches, rows, trimmed := f.batches, f.rows, f.trimmed
	f.batches, f.rows, f.trimmed = map[int64]*batch{}, map[string][]any{}, nil
	return projection.Changes{Write: func(tx *sql.Tx) error {
		ctx := context.Background()
		for q, b := range batches {
			if err := errors.Join(b.writeRollup(ctx, tx, q), b.writeChunks(ctx, tx, q)); err != nil {
				return err
			}
		}
		if err := writeTrim(ctx, tx, trimmed); err != nil {
			return err
		}
		var added [][]any
		for id, row := range rows {
			if row != nil {
				added = append(added, row)
			} else if _, err := tx.ExecContext(ctx, `DELETE FROM unconfirmed WHERE id = ?`, id); err != nil {
				return err
			}
		}
		return errors.Join(projection.Insert(tx, `INSERT OR REPLACE INTO unconfirmed`, added), projection.Insert(tx, `INSERT INTO series`, newSeries))
	}}, nil
}

func (b *batch) writeRollup(ctx context.Context, tx *sql.Tx, q int64) error {
	var packed []byte
	total := &batch{sums: map[int]*figures{}}
	err := tx.QueryRowContext(ctx, `SELECT entries FROM rollups WHERE quarter = ?`, q).Scan(&packed)
	if err == nil || errors.Is(err, sql.ErrNoRows) {
		err = unpack(packed, total.sum)
	}
	if err != nil {
		return err
	}
	for id, sum := range b.sums {
		total.sum(&entry{series: id, figures: *sum})
	}
	packed = packed[:0]
	for id, sum := range total.sums {
		packed = (&entry{series: id, figures: *sum}).appendTo(packed)
	}
	_, err = tx.ExecContext(ctx, `INSERT OR REPLACE INTO rollups VALUES (?, ?)`, q, packed)
	return err
}

// writeChunks takes in the quarter's last chunk if that is small, so that a trickle of charges does not make a row of each.
func (b *batch) writeChunks(ctx context.Context, tx *sql.Tx, q int64) error {
	var small []byte
	err := tx.QueryRowContext(ctx, `DELETE FROM chunks WHERE quarter = ?1 AND last = (SELECT max(last) FROM chunks WHERE quarter = ?1)
		AND length(entries) < ?2 RETURNING entries`, q, smallChunkBytes).Scan(&small)
	if err != nil && !errors.Is(err, sql.ErrNoRows) {
		return err
	}
	rows := make([][]any, len(b.chunks))
	for i, c := range b.chunks {
		rows[i] = []any{q, int64(c.last), c.entries}
	}
	rows[0][2] = append(small, b.chunks[0].entries...)
	return projection.Insert(tx, `INSERT INTO chunks`, rows)
}
