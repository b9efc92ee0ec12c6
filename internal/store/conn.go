package store

import (
	"context"
	"database/sql"
	"errors"
)

// conn is one connection, for one goroutine at a time. It prepares each
// statement once. Statements take no context: all are short, and one that can be
// cancelled costs a goroutine.
type conn struct {
	sql        *sql.Conn
	statements map[string]*sql.Stmt
}

func newConn(ctx context.Context, db *sql.DB) (*conn, error) {
	c, err := db.Conn(ctx)
	if err != nil {
		return nil, err
	}
	return &conn{c, map[string]*sql.Stmt{}}, nil
}

func (c *conn) close() error {
	var err error
	for _, statement := range c.statements {
		err = errors.Join(err, statement.Close())
	}
	return errors.Join(err, c.sql.Close())
}

func (c *conn) prepare(query string) error {
	if c.statements[query] != nil {
		return nil
	}
	statement, err := c.sql.PrepareContext(context.Background(), query) //nolint:sqlclosecheck // close does
	if err == nil {
		c.statements[query] = statement
	}
	return err
}

func (c *conn) exec(query string, args ...any) error {
	if err := c.prepare(query); err != nil {
		return err
	}
	_, err := c.statements[query].Exec(args...)
	return err
}

// transact runs work in one transaction, and commits it unless work fails.
func (c *conn) transact(work func() error) error {
	if err := c.exec("BEGIN"); err != nil {
		return err
	}
	err := work()
	if err == nil {
		err = c.exec("COMMIT")
	}
	if err != nil {
		_ = c.exec("ROLLBACK") // some errors have already rolled it back
	}
	return err
}

// collect runs a query, and scans each row into the fields of a new record.
func collect[R any](c *conn, fields func(*R) []any, query string, args ...any) ([]R, error) {
	if err := c.prepare(query); err != nil {
		return nil, err
	}
	rows, err := c.statements[query].Query(args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	var records []R
	var record, zero R
	targets := fields(&record)
	for rows.Next() {
		record = zero
		if err := rows.Scan(targets...); err != nil {
			return nil, err
		}
		records = append(records, record)
	}
	return records, rows.Err()
}

// values runs a query of one column.
func values[V any](c *conn, query string, args ...any) ([]V, error) {
	return collect(c, func(value *V) []any { return []any{value} }, query, args...)
}

func first[R any](records []R, err error) (record R, _ error) {
	switch {
	case err != nil:
		return record, err
	case len(records) == 0:
		return record, ErrNotFound
	}
	return records[0], nil
}
