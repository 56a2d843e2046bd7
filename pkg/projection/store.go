package projection

import (
	"context"
	"database/sql"
	"errors"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	_ "modernc.org/sqlite" // the driver
)

func openStore(ctx context.Context, path, journalID, schema string, last uint64) (*sql.DB, uint64, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, 0, err
	}
	db, err := sql.Open("sqlite", "file:"+(&url.URL{Path: path}).EscapedPath()+
		"?_pragma=busy_timeout(10000)&_pragma=journal_mode(WAL)&_pragma=synchronous(NORMAL)")
	if err != nil {
		return nil, 0, err
	}
	db.SetMaxOpenConns(4)
	db.SetMaxIdleConns(4)

	var hasJournal, hasSchema string
	var position uint64
	if _, err = db.ExecContext(ctx, `CREATE TABLE IF NOT EXISTS projection (journal TEXT, schema TEXT, position INTEGER)`); err == nil {
		err = db.QueryRowContext(ctx, `SELECT journal, schema, position FROM projection`).Scan(&hasJournal, &hasSchema, &position)
	}
	switch {
	case errors.Is(err, sql.ErrNoRows):
		if _, err = db.ExecContext(ctx, schema); err == nil {
			_, err = db.ExecContext(ctx, `INSERT INTO projection VALUES (?, ?, 0)`, journalID, schema)
		}
	case err != nil:
	case hasJournal != journalID || position > last:
		err = errors.New("it was built from another journal")
	case hasSchema != schema:
		err = errors.New("it has another schema")
	}
	if err != nil {
		return nil, 0, errors.Join(err, db.Close())
	}
	return db, position, nil
}

func removeStore(path string) error {
	for _, suffix := range []string{"", "-wal", "-shm"} {
		if err := os.Remove(path + suffix); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

func store(ctx context.Context, db *sql.DB, position uint64, write func(*sql.Tx) error) error {
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	if _, err = tx.ExecContext(ctx, `UPDATE projection SET position = ?`, position); err == nil {
		err = write(tx)
	}
	if err != nil {
		return errors.Join(err, tx.Rollback())
	}
	return tx.Commit()
}

// UnderPrincipal is a condition on a column named principal: it is at or below a path, which is bound twice.
const UnderPrincipal = `(principal || '/' >= ? || '/' AND principal || '/' < ? || '0')`

// Insert writes rows of equal length with a statement that ends before VALUES.
func Insert(tx *sql.Tx, into string, rows [][]any) error {
	if len(rows) == 0 {
		return nil
	}
	ctx := context.Background()
	statement, err := tx.PrepareContext(ctx, into+" VALUES (?"+strings.Repeat(", ?", len(rows[0])-1)+")")
	if err != nil {
		return err
	}
	defer statement.Close()
	for _, row := range rows {
		if _, err := statement.ExecContext(ctx, row...); err != nil {
			return err
		}
	}
	return nil
}

// Querier is a database or a transaction.
type Querier interface {
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
}

// Each scans each row of a query into columns, and calls fn, until that fails.
func Each(ctx context.Context, from Querier, query string, args, columns []any, fn func() error) error {
	rows, err := from.QueryContext(ctx, query, args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		if err := rows.Scan(columns...); err != nil {
			return err
		}
		if err := fn(); err != nil {
			return err
		}
	}
	return rows.Err()
}
