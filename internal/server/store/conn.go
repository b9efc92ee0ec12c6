package store

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"reflect"
)

// querier runs a query, and calls scanned each time that it has read a row into targets.
type querier interface {
	query(query string, args, targets []any, scanned func()) error
}

// A statement is SQL with its arguments, and a batch is the statements of one transaction.
type (
	statement struct {
		sql  string
		args []any
	}
	batch []statement
)

func (b *batch) add(query string, args ...any) { *b = append(*b, statement{query, args}) }

// conn is one connection, for one goroutine at a time. It prepares each statement once.
type conn struct {
	sql        *sql.Conn
	statements map[string]*sql.Stmt

	beginView string
	// bound returns the context for one statement.
	bound func() (context.Context, context.CancelFunc)
	// explain wraps ErrUnavailable around an error that has broken the connection.
	explain func(error) error
}

func (c *conn) close() error {
	if c == nil {
		return nil
	}
	for _, statement := range c.statements {
		_ = statement.Close() // whatever is left of it goes with the connection
	}
	if err := c.sql.Close(); !errors.Is(err, sql.ErrConnDone) {
		return err
	}
	return nil
}

// run calls use with the prepared statement and its arguments as the driver takes them.
func (c *conn) run(query string, args []any, use func(context.Context, *sql.Stmt, []any) error) error {
	args, err := encode(args)
	if err != nil {
		return err
	}
	ctx, cancel := c.bound()
	defer cancel()
	if c.statements[query] == nil {
		statement, err := c.sql.PrepareContext(ctx, query) //nolint:sqlclosecheck // close does
		if err != nil {
			return c.explain(err)
		}
		c.statements[query] = statement
	}
	if err := use(ctx, c.statements[query], args); err != nil {
		return c.explain(err)
	}
	return nil
}

// encode reduces arguments to the few types that both databases take alike.
func encode(args []any) (encoded []any, err error) {
	encoded = make([]any, len(args))
	for i, arg := range args {
		encoded[i], err = encodeValue(arg)
		if err != nil {
			return nil, err
		}
	}
	return encoded, nil
}

func encodeValue(arg any) (driver.Value, error) {
	switch arg := arg.(type) {
	case string:
		return escape(arg), nil
	case *string:
		return escape(*arg), nil
	case driver.Valuer:
		return arg.Value()
	}
	// Most fields are integers, and the library's converter would copy each one twice.
	if field := reflect.Indirect(reflect.ValueOf(arg)); field.CanInt() {
		return field.Int(), nil
	}
	return driver.DefaultParameterConverter.ConvertValue(arg)
}

func (c *conn) exec(query string, args ...any) error {
	return c.run(query, args, func(ctx context.Context, statement *sql.Stmt, args []any) error {
		_, err := statement.ExecContext(ctx, args...)
		return err
	})
}

func (c *conn) query(query string, args, targets []any, scanned func()) error {
	return c.run(query, args, func(ctx context.Context, statement *sql.Stmt, args []any) error {
		rows, err := statement.QueryContext(ctx, args...)
		if err != nil {
			return err
		}
		defer rows.Close()
		for rows.Next() {
			if err := rows.Scan(targets...); err != nil {
				return err
			}
			for _, target := range targets {
				if text, ok := target.(*string); ok {
					*text = unescape(*text)
				}
			}
			scanned()
		}
		return rows.Err()
	})
}

func (c *conn) view(read func() error) error { return c.transact(c.beginView, read) }

// transact runs work in one transaction, and commits it unless work fails.
func (c *conn) transact(begin string, work func() error) error {
	if err := c.exec(begin); err != nil {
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

// scanEach runs a query, and scans each row into the fields of a new record.
func scanEach[R any](q querier, fields func(*R) []any, use func(R), query string, args ...any) error {
	var record, zero R
	return q.query(query, args, fields(&record), func() {
		use(record)
		record = zero
	})
}

func collect[R any](q querier, fields func(*R) []any, query string, args ...any) (records []R, err error) {
	err = scanEach(q, fields, func(record R) { records = append(records, record) }, query, args...)
	return records, err
}

// values runs a query of one column.
func values[V any](q querier, query string, args ...any) ([]V, error) {
	return collect(q, func(value *V) []any { return []any{value} }, query, args...)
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
