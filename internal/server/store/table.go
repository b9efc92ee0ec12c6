package store

import (
	"slices"
	"strconv"
	"strings"
)

// column ties a column to one field of a record. The field is a pointer, or a
// wrapper of one from value.go, so it serves both for writing and for reading.
type column[R any] struct {
	name  string
	field func(*R) any
}

// table holds the statements for one kind of record.
type table[R any] struct {
	columns []column[R]
	keys    int // how many of the first columns form the key

	selectSQL, upsertSQL, deleteSQL string
}

// newTable builds a table's statements from three groups of columns: the key, those that are written
// only with a new row, and those that change. Every start of the binary runs it, so it does without fmt.
func newTable[R any](name string, key, fixed, changing []column[R]) *table[R] {
	all := slices.Concat(key, fixed, changing)
	names, values := make([]string, len(all)), make([]string, len(all))
	for i, c := range all {
		names[i], values[i] = c.name, "$"+strconv.Itoa(i+1)
	}
	matches, updates := make([]string, len(key)), make([]string, len(changing))
	for i, c := range key {
		matches[i] = c.name + " = " + values[i]
	}
	for i, c := range changing {
		updates[i] = c.name + " = excluded." + c.name
	}
	list := func(items []string) string { return strings.Join(items, ", ") }
	return &table[R]{
		columns:   all,
		keys:      len(key),
		selectSQL: "SELECT " + list(names) + " FROM " + name + " ",
		upsertSQL: "INSERT INTO " + name + " (" + list(names) + ") VALUES (" + list(values) + ")" +
			" ON CONFLICT (" + list(names[:len(key)]) + ") DO UPDATE SET " + list(updates),
		deleteSQL: "DELETE FROM " + name + " WHERE " + strings.Join(matches, " AND "),
	}
}

func (t *table[R]) fields(record *R) []any {
	fields := make([]any, len(t.columns))
	for i, c := range t.columns {
		fields[i] = c.field(record)
	}
	return fields
}

// save adds to b a statement for each record. It deletes the records for which deleted, if given,
// reports true, and inserts or updates the others.
func (t *table[R]) save(b *batch, records []R, deleted func(*R) bool) {
	for i := range records {
		if fields := t.fields(&records[i]); deleted != nil && deleted(&records[i]) {
			b.add(t.deleteSQL, fields[:t.keys]...)
		} else {
			b.add(t.upsertSQL, fields...)
		}
	}
}

// each calls use with the records that the clauses after FROM select.
func (t *table[R]) each(q querier, use func(R), clauses string, args ...any) error {
	return scanEach(q, t.fields, use, t.selectSQL+clauses, args...)
}

// list returns the records that the clauses select.
func (t *table[R]) list(q querier, clauses string, args ...any) ([]R, error) {
	return collect(q, t.fields, t.selectSQL+clauses, args...)
}

// get returns the one record that the clauses select, or ErrNotFound.
func (t *table[R]) get(q querier, clauses string, args ...any) (R, error) {
	return first(t.list(q, clauses, args...))
}
