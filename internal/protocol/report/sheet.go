package report

import (
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"iter"
	"slices"
	"strconv"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/base/lazy"
	"github.com/allot/allot/internal/protocol/convert"
	"github.com/allot/allot/internal/protocol/numbers"
)

// maxValueColumns keeps tasks that each report names of their own from making a table of tasks by tasks.
const maxValueColumns = 1_000

// ErrTooWide refuses results that have more names than a sheet has columns.
var ErrTooWide = errors.New("use --json")

// ResultSheet prints a job's results in rows and columns.
type ResultSheet struct {
	Header    *allotv1.ResultsHeader
	ForPeople *Wording // nil for CSV, which is for spreadsheets and programs
}

// Wording gives the cells of a table for people.
type Wording struct {
	Task  func(*allotv1.TaskResult) string
	Value func(*allotv1.Value) string
}

// rowWriter takes rows of cells.
type rowWriter interface {
	Row(cells ...string)
	Flush() error
}

type csvWriter struct{ *csv.Writer }

func (w csvWriter) Row(cells ...string) { _ = w.Write(cells) } // Flush reports an error

func (w csvWriter) Flush() error {
	w.Writer.Flush()
	return w.Error()
}

// Write prints a row for each task.
func (s ResultSheet) Write(out io.Writer, rows iter.Seq[*allotv1.TaskResult]) error {
	names := s.Header.GetValues()
	if len(names) > maxValueColumns {
		return fmt.Errorf("the tasks have reported %s, and a table has room for %s: %w", Count(len(names), "name"), Number(maxValueColumns), ErrTooWide)
	}
	own := []string{"STATE", "EXIT", "TIME"}
	if s.isCSV() {
		own = []string{"state", "exit_code", "time_s"}
	}
	w, identify := s.begin(out, own, names)
	columns := positions(names)
	for row := range rows {
		values := s.blanks(len(names))
		for _, value := range row.GetValues() {
			values[columns[value.GetName()]] = s.value(value)
		}
		w.Row(slices.Concat(identify(row), s.progress(row), values)...)
	}
	return w.Flush()
}

// WriteSeries prints a row for each point of the series, which are in the order of rows.
func (s ResultSheet) WriteSeries(out io.Writer, rows []*allotv1.TaskResult, all []*allotv1.TaskSeries) error {
	own := []string{"NAME", "STEP", "VALUE"}
	if s.isCSV() {
		own = []string{"name", "step", "value"}
	}
	w, identify := s.begin(out, own, nil)
	for i, task := range all {
		identity := identify(rows[i])
		for _, series := range task.GetSeries() {
			for j, step := range series.GetSteps() {
				point := []string{s.text(series.GetName()), s.value(&allotv1.Value{Number: step}), s.value(&allotv1.Value{Number: series.GetNumbers()[j]})}
				w.Row(slices.Concat(identity, point)...)
			}
		}
	}
	return w.Flush()
}

func (s ResultSheet) isCSV() bool { return s.ForPeople == nil }

// begin writes the header: the task, its parameters, allot's own columns, and the values. A name that an
// earlier group has taken gets its group as a prefix. identify gives a row's cells for the first two.
func (s ResultSheet) begin(out io.Writer, own, values []string) (_ rowWriter, identify func(*allotv1.TaskResult) []string) {
	var w rowWriter = NewTable(out)
	task, params := []string{"TASK"}, s.Header.GetParams()
	if s.isCSV() {
		w, task = csvWriter{csv.NewWriter(out)}, []string{"stage", "task"}
	}
	titles := func(group string, names, taken []string) (cells []string) {
		for _, name := range names {
			if slices.Contains(taken, name) {
				name = group + name
			}
			cells = append(cells, s.text(name))
		}
		return cells
	}
	w.Row(slices.Concat(task, titles("params.", params, slices.Concat(task, own)), own, titles("values.", values, slices.Concat(task, own, params)))...)
	columns := positions(params)
	known := map[string]string{} // a sweep repeats few texts many times
	text := func(raw string) string {
		if _, met := known[raw]; !met {
			known[raw] = s.text(raw)
		}
		return known[raw]
	}
	return w, func(row *allotv1.TaskResult) []string {
		cells := s.blanks(len(params))
		for _, param := range row.GetParams() {
			cells[columns[param.GetName()]] = text(param.GetValue())
		}
		if s.isCSV() {
			return append([]string{text(row.GetStage()), strconv.FormatInt(row.GetTask(), 10)}, cells...)
		}
		return append([]string{s.ForPeople.Task(row)}, cells...)
	}
}

func positions(names []string) map[string]int {
	byName := make(map[string]int, len(names))
	for i, name := range names {
		byName[name] = i
	}
	return byName
}

// progress returns the cells for a task's state, exit code and time.
func (s ResultSheet) progress(row *allotv1.TaskResult) []string {
	cells := s.blanks(3)
	cells[0] = string(convert.StateFromAPI(row.GetState()))
	if row.ExitCode != nil {
		cells[1] = strconv.Itoa(int(row.GetExitCode()))
	}
	switch length := row.GetRunTime().AsDuration(); {
	case row.GetRunTime() == nil:
	case s.isCSV():
		cells[2] = strconv.FormatFloat(length.Seconds(), 'f', 3, 64)
	default:
		cells[2] = Duration(length)
	}
	return cells
}

func (s ResultSheet) blanks(n int) []string {
	if s.isCSV() {
		return make([]string, n)
	}
	return slices.Repeat([]string{"-"}, n)
}

func (s ResultSheet) value(value *allotv1.Value) string {
	switch {
	case !s.isCSV():
		return s.ForPeople.Value(value)
	case value.Text != nil:
		return s.text(value.GetText())
	}
	return numbers.Format(value)
}

// plainNumber matches the numbers that a spreadsheet reads back unchanged: those with no leading zero, a
// small exponent and, if they are whole, at most 15 digits.
var plainNumber = lazy.Regexp(`^-?((0|[1-9]\d{0,14})(\.\d+)?|\.\d+)([eE][-+]?\d\d?)?$`)

// text returns the cell for a user's text. In CSV a plain number stays one, so that it can be plotted.
func (s ResultSheet) text(text string) string {
	switch {
	case !s.isCSV():
		return s.ForPeople.Value(&allotv1.Value{Text: new(text)})
	case plainNumber().MatchString(text):
		return text
	}
	return Cell(text)
}
