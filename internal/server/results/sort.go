package results

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strings"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"github.com/allot/allot/internal/base/suggest"
	"github.com/allot/allot/internal/model/job"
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
	return fixedColumns[strings.TrimPrefix(name, "own.")]
}

// Arrangement chooses rows and orders them, as the API's ListResultsRequest describes.
type Arrangement struct {
	States []job.State // empty for all
	Sort   []string
}

func (a Arrangement) equal(b Arrangement) bool {
	return slices.Equal(a.States, b.States) && slices.Equal(a.Sort, b.Sort)
}

// Arrange returns a table that has some of the rows of t, which must be whole, in a new order.
func (t *Table) Arrange(a Arrangement) (*Table, error) {
	switch {
	case a.equal(Arrangement{}):
		return t, nil
	case len(a.Sort) > maxKeys:
		return nil, rpc.Errorf(connect.CodeInvalidArgument, "a sort takes at most %d keys, not %d", maxKeys, len(a.Sort))
	case t.Len() > maxSortedRows:
		return nil, errTooLong(t.Len())
	}
	arranged := &Table{ended: t.ended, stages: t.stages, header: proto.CloneOf(t.header), order: make([]int, 0, t.Len())}
	var comparisons []func(i, j int) int
	for _, key := range a.Sort {
		name, descending := strings.CutPrefix(key, "-")
		switch column := t.column(name); {
		case column != nil:
			comparisons = append(comparisons, t.comparison(column, descending))
		case t.ended:
			known := slices.Concat(t.header.Values, t.header.Params, slices.Sorted(maps.Keys(fixedColumns)))
			return nil, rpc.Errorf(connect.CodeInvalidArgument, "no task has a parameter or a value %q to sort by%s", name, suggest.Hint(name, known))
		default:
			arranged.header.UnknownKeys = append(arranged.header.UnknownKeys, name)
		}
	}
	for position := range t.Len() {
		if st, ordinal := t.locate(position); len(a.States) == 0 || slices.Contains(a.States, st.task(ordinal).state) {
			arranged.order = append(arranged.order, position)
		}
	}
	slices.SortFunc(arranged.order, func(i, j int) int {
		for _, compare := range comparisons {
			if order := compare(i, j); order != 0 {
				return order
			}
		}
		return i - j
	})
	return arranged, nil
}

func errTooLong(rows int) error {
	return rpc.Errorf(connect.CodeInvalidArgument, "a sort, a filter or a plot takes at most %s tasks, not %s", report.Number(maxSortedRows), report.Number(rows))
}

// comparison returns a function that compares two positions of a whole table by one column.
func (t *Table) comparison(column column, descending bool) func(i, j int) int {
	cells := make([]cell, t.Len())
	for position := range cells {
		cells[position] = column(t.locate(position))
	}
	direction := 1
	if descending {
		direction = -1
	}
	return func(i, j int) int { return cells[i].compare(&cells[j], direction) }
}

// compare takes a direction of 1 for the least first, and of -1 for the greatest.
func (c *cell) compare(other *cell, direction int) int {
	switch {
	case c.class != other.class:
		return cmp.Compare(c.class, other.class)
	case c.class == classText:
		return direction * report.CompareNames(c.text, other.text)
	default:
		return direction * cmp.Compare(c.number, other.number)
	}
}
