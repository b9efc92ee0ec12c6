package view

import (
	"encoding/csv"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/base/lazy"
	"github.com/allot/allot/internal/cli/client"
	"github.com/allot/allot/internal/config/jobfile"
	"github.com/allot/allot/internal/protocol/convert"
	"github.com/allot/allot/internal/protocol/numbers"
	"github.com/allot/allot/internal/protocol/report"
)

// maxValueColumns keeps tasks that each report names of their own from making a table of tasks by tasks.
const maxValueColumns = 1_000

// ResultTable prints a job's results for people or, with CSV, for spreadsheets and programs.
type ResultTable struct {
	client.Results
	Job int64
	CSV bool
}

// sheet takes rows of cells.
type sheet interface {
	Row(cells ...string)
	Flush() error
}

type csvSheet struct{ *csv.Writer }

func (s csvSheet) Row(cells ...string) { _ = s.Write(cells) } // Flush reports an error

func (s csvSheet) Flush() error {
	s.Writer.Flush()
	return s.Error()
}

// Write prints a row for each task.
func (t ResultTable) Write(out io.Writer) error {
	names := t.Header.GetValues()
	if len(names) > maxValueColumns {
		return fmt.Errorf("the tasks have reported %s, and a table has room for %s: use --json", report.Count(len(names), "name"), report.Number(maxValueColumns))
	}
	own := []string{"STATE", "EXIT", "TIME"}
	if t.CSV {
		own = []string{"state", "exit_code", "time_s"}
	}
	sheet, identify := t.begin(out, own, names)
	columns := positions(names)
	for _, row := range t.Rows {
		values := t.blanks(len(names))
		for _, value := range row.GetValues() {
			values[columns[value.GetName()]] = t.value(value)
		}
		sheet.Row(slices.Concat(identify(row), t.progress(row), values)...)
	}
	return sheet.Flush()
}

// WriteSeries prints a row for each point of the series, which are in the order of the table's rows.
func (t ResultTable) WriteSeries(out io.Writer, all []*allotv1.TaskSeries) error {
	own := []string{"NAME", "STEP", "VALUE"}
	if t.CSV {
		own = []string{"name", "step", "value"}
	}
	sheet, identify := t.begin(out, own, nil)
	for i, task := range all {
		identity := identify(t.Rows[i])
		for _, series := range task.GetSeries() {
			for j, step := range series.GetSteps() {
				point := []string{t.text(series.GetName()), t.value(&allotv1.Value{Number: step}), t.value(&allotv1.Value{Number: series.GetNumbers()[j]})}
				sheet.Row(slices.Concat(identity, point)...)
			}
		}
	}
	return sheet.Flush()
}

// begin writes the header: the task, its parameters, allot's own columns, and the values. A name that an
// earlier group has taken gets its group as a prefix. identify gives a row's cells for the first two.
func (t ResultTable) begin(out io.Writer, own, values []string) (_ sheet, identify func(*allotv1.TaskResult) []string) {
	var s sheet = report.NewTable(out)
	task, params := []string{"TASK"}, t.Header.GetParams()
	if t.CSV {
		s, task = csvSheet{csv.NewWriter(out)}, []string{"stage", "task"}
	}
	titles := func(group string, names, taken []string) []string {
		return Map(names, func(name string) string {
			if slices.Contains(taken, name) {
				name = group + name
			}
			return t.text(name)
		})
	}
	s.Row(slices.Concat(task, titles("params.", params, slices.Concat(task, own)), own, titles("values.", values, slices.Concat(task, own, params)))...)
	columns, name := positions(params), t.TaskNamer()
	known := map[string]string{} // a sweep repeats few texts many times
	text := func(raw string) string {
		if _, met := known[raw]; !met {
			known[raw] = t.text(raw)
		}
		return known[raw]
	}
	return s, func(row *allotv1.TaskResult) []string {
		cells := t.blanks(len(params))
		for _, param := range row.GetParams() {
			cells[columns[param.GetName()]] = text(param.GetValue())
		}
		if t.CSV {
			return append([]string{text(row.GetStage()), strconv.FormatInt(row.GetTask(), 10)}, cells...)
		}
		return append([]string{name(row)}, cells...)
	}
}

// TaskNamer returns a function that names a row's task as a user would type it. It leaves out the stage
// only if all rows are of the one that a job without stages has.
func (t ResultTable) TaskNamer() func(*allotv1.TaskResult) string {
	staged := slices.ContainsFunc(t.Rows, func(row *allotv1.TaskResult) bool { return row.GetStage() != jobfile.DefaultStageName })
	return func(row *allotv1.TaskResult) string {
		ref := client.Ref{Job: t.Job, Task: &allotv1.TaskRef{Index: row.GetTask()}}
		if staged {
			ref.Task.Stage = row.GetStage()
		}
		return ref.ID()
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
func (t ResultTable) progress(row *allotv1.TaskResult) []string {
	cells := t.blanks(3)
	cells[0] = string(convert.StateFromAPI(row.GetState()))
	if row.ExitCode != nil {
		cells[1] = strconv.Itoa(int(row.GetExitCode()))
	}
	switch length := row.GetRunTime().AsDuration(); {
	case row.GetRunTime() == nil:
	case t.CSV:
		cells[2] = strconv.FormatFloat(length.Seconds(), 'f', 3, 64)
	default:
		cells[2] = report.Duration(length)
	}
	return cells
}

func (t ResultTable) blanks(n int) []string {
	if t.CSV {
		return make([]string, n)
	}
	return slices.Repeat([]string{"-"}, n)
}

func (t ResultTable) value(value *allotv1.Value) string {
	switch {
	case value.Text != nil:
		return t.text(value.GetText())
	case !t.CSV:
		return briefNumber(value)
	}
	return numbers.Format(value)
}

// plainNumber matches the numbers that a spreadsheet reads back unchanged: those with no leading zero, a
// small exponent and, if they are whole, at most 15 digits.
var plainNumber = lazy.Regexp(`^-?((0|[1-9]\d{0,14})(\.\d+)?|\.\d+)([eE][-+]?\d\d?)?$`)

// text returns the cell for a user's text. In CSV a plain number stays one, so that it can be plotted.
func (t ResultTable) text(text string) string {
	switch {
	case !t.CSV:
		return cutMiddle(text, maxBriefValue)
	case plainNumber().MatchString(text):
		return text
	}
	return report.Cell(text)
}

// briefNumber rounds a number that is not whole to six digits, for people.
func briefNumber(value *allotv1.Value) string {
	if number := value.GetNumber(); number != math.Trunc(number) && numbers.Finite(number) {
		return strconv.FormatFloat(number, 'g', 6, 64)
	}
	return numbers.Format(value)
}

// Values returns a task's values as loss=0.31 step=200.
func Values(values []*allotv1.Value) string {
	return strings.Join(Map(values, func(v *allotv1.Value) string { return pair(v.GetName(), ResultTable{}.value(v)) }), " ")
}

// TaskSeries is one task's series in JSON.
type TaskSeries struct {
	Stage  string            `json:"stage"`
	Task   int64             `json:"task"`
	Params map[string]string `json:"params"`
	Series map[string]curve  `json:"series"`
}

type curve struct {
	Steps  []json.RawMessage `json:"steps"`
	Values []json.RawMessage `json:"values"`
}

// NewSeries returns the views of the series of some rows, which are in the same order.
func NewSeries(rows []*allotv1.TaskResult, all []*allotv1.TaskSeries) []TaskSeries {
	asJSON := func(number float64) json.RawMessage { return numbers.JSON(&allotv1.Value{Number: number}) }
	views := make([]TaskSeries, len(all))
	for i, task := range all {
		views[i] = TaskSeries{task.GetStage(), task.GetTask(), report.Params(rows[i].GetParams()), map[string]curve{}}
		for _, series := range task.GetSeries() {
			views[i].Series[series.GetName()] = curve{Map(series.GetSteps(), asJSON), Map(series.GetNumbers(), asJSON)}
		}
	}
	return views
}
