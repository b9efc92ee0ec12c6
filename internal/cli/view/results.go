package view

import (
	"cmp"
	"encoding/json"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/cli/client"
	"github.com/allot/allot/internal/config/jobfile"
	"github.com/allot/allot/internal/protocol/numbers"
	"github.com/allot/allot/internal/protocol/report"
)

// ResultTable prints a job's results for people or, with CSV, for spreadsheets and programs.
type ResultTable struct {
	client.Results
	Job int64
	CSV bool
}

// Write prints a row for each task.
func (t ResultTable) Write(out io.Writer) error { return t.sheet().Write(out, slices.Values(t.Rows)) }

// WriteSeries prints a row for each point of the series, which are in the order of the table's rows.
func (t ResultTable) WriteSeries(out io.Writer, all []*allotv1.TaskSeries) error {
	return t.sheet().WriteSeries(out, t.Rows, all)
}

func (t ResultTable) sheet() report.ResultSheet {
	sheet := report.ResultSheet{Header: t.Header}
	if !t.CSV {
		sheet.ForPeople = &report.Wording{Task: t.TaskNamer(), Value: briefValue}
	}
	return sheet
}

// TaskNamer returns a function that names a row's task as a user would type it. It leaves out the stage
// only if all rows are of the one that a job without stages has.
func (t ResultTable) TaskNamer() func(*allotv1.TaskResult) string {
	staged := slices.ContainsFunc(t.Rows, func(row *allotv1.TaskResult) bool { return row.GetStage() != jobfile.DefaultStageName })
	return func(row *allotv1.TaskResult) string {
		ref := client.Ref{Job: cmp.Or(row.GetEarlierJob(), t.Job), Task: &allotv1.TaskRef{Index: row.GetTask()}}
		if staged {
			ref.Task.Stage = row.GetStage()
		}
		return ref.ID()
	}
}

// briefValue shortens a long text, and rounds a number that is not whole to six digits, for people.
func briefValue(value *allotv1.Value) string {
	if value.Text != nil {
		return cutMiddle(value.GetText(), maxBriefValue)
	}
	if number := value.GetNumber(); number != math.Trunc(number) && numbers.Finite(number) {
		return strconv.FormatFloat(number, 'g', 6, 64)
	}
	return numbers.Format(value)
}

// Values returns a task's values as loss=0.31 step=200.
func Values(values []*allotv1.Value) string {
	return strings.Join(Map(values, func(v *allotv1.Value) string { return pair(v.GetName(), briefValue(v)) }), " ")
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
