package results

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strings"

	"connectrpc.com/connect"

	"github.com/allot/allot/internal/base/suggest"
	"github.com/allot/allot/internal/protocol/numbers"
	"github.com/allot/allot/internal/protocol/report"
	"github.com/allot/allot/internal/server/rpc"
)

// A sort takes memory for each key of each row, even if no task has started.
const (
	maxSortedRows = 1_000_000
	maxKeys       = 4
)

// cell is what one key makes of one row.
type cell struct {
	class  class
	number float64
	text   string
}

// class orders cells before their contents do, and in the same way in both directions.
type class uint8

const (
	classNumber class = iota
	classText
	classNaN
	classMissing
)

func numberCell(number float64) cell {
	if math.IsNaN(number) {
		return cell{class: classNaN}
	}
	return cell{number: number}
}

// textCell takes a text for a number if it is one, so that 1e-4 comes before 0.01.
func textCell(text string) cell {
	if number, ok := numbers.ParseNumber(text); ok {
		return numberCell(number)
	}
	return cell{class: classText, text: text}
}

// column gives the cell of a task.
type column func(st *stage, ordinal int) cell

// fixedColumns are those that every table has.
var fixedColumns = map[string]column{
	"task":   func(st *stage, ordinal int) cell { return numberCell(float64(st.spec.Index(ordinal))) },
	"state":  func(st *stage, ordinal int) cell { return cell{class: classText, text: string(st.task(ordinal).state)} },
	"time":   timeColumn,
	"time_s": timeColumn,
	"exit_code": func(st *stage, ordinal int) cell {
		if code := st.task(ordinal).exitCode; code.Valid {
			return numberCell(float64(code.Int32))
		}
		return cell{class: classMissing}
	},
}

func timeColumn(st *stage, ordinal int) cell {
	if t := st.task(ordinal); t.attempts > 0 {
		return numberCell(t.runTime.Seconds())
	}
	return cell{class: classMissing}
}

func paramColumn(name string) column {
	return func(st *stage, ordinal int) cell {
		for _, param := range st.spec.Sweep.Params(ordinal) {
			if param.Name == name {
				return textCell(param.Value)
			}
		}
		return cell{class: classMissing}
	}
}

func valueColumn(name string) column {
	return func(st *stage, ordinal int) cell {
		for _, value := range st.task(ordinal).values {
			if value.Name == name && value.Text != nil {
				return textCell(*value.Text)
			} else if value.Name == name {
				return numberCell(value.Number)
			}
		}
		return cell{class: classMissing}
	}
}

// column returns the column that a key names, or nil.
func (t *Table) column(name string) column {
	param, value := strings.TrimPrefix(name, "params."), strings.TrimPrefix(name, "values.")
	switch {
	case slices.Contains(t.header.Params, param):
		return paramColumn(param)
	case slices.Contains(t.header.Values, name):
		return valueColumn(name)
	case slices.Contains(t.header.Values, value):
		return valueColumn(value)
	}
	return fixedColumns[name]
}

// Sort orders the rows by some keys, as the API's ListResultsRequest describes.
func (t *Table) Sort(keys []string) error {
	switch {
	case len(keys) == 0:
		return nil
	case len(keys) > maxKeys:
		return rpc.Errorf(connect.CodeInvalidArgument, "a sort takes at most %d keys, not %d", maxKeys, len(keys))
	case t.Len() > maxSortedRows:
		return rpc.Errorf(connect.CodeInvalidArgument, "a sort takes at most %s tasks, not %s", report.Number(maxSortedRows), report.Number(t.Len()))
	}
	var comparisons []func(i, j int) int
	for _, key := range keys {
		name, descending := strings.CutPrefix(key, "-")
		switch column := t.column(name); {
		case column != nil:
			comparisons = append(comparisons, t.comparison(column, descending))
		case t.ended:
			known := slices.Concat(t.header.Values, t.header.Params, slices.Sorted(maps.Keys(fixedColumns)))
			return rpc.Errorf(connect.CodeInvalidArgument, "no task has a parameter or a value %q to sort by%s", name, suggest.Hint(name, known))
		default:
			t.header.UnknownKeys = append(t.header.UnknownKeys, name)
		}
	}
	t.order = make([]int, t.Len())
	for i := range t.order {
		t.order[i] = i
	}
	slices.SortFunc(t.order, func(i, j int) int {
		for _, compare := range comparisons {
			if order := compare(i, j); order != 0 {
				return order
			}
		}
		return i - j
	})
	return nil
}

// comparison returns a function that compares two positions of the unsorted table by one column.
func (t *Table) comparison(column column, descending bool) func(i, j int) int {
	cells := make([]cell, t.Len())
	for position := range cells {
		cells[position] = column(t.locate(position))
	}
	direction := 1
	if descending {
		direction = -1
	}
	return func(i, j int) int {
		switch a, b := &cells[i], &cells[j]; {
		case a.class != b.class:
			return cmp.Compare(a.class, b.class)
		case a.class == classText:
			return direction * report.CompareNames(a.text, b.text)
		default:
			return direction * cmp.Compare(a.number, b.number)
		}
	}
}
