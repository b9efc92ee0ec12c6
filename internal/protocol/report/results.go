package report

import (
	"bufio"
	"bytes"
	"encoding/json"
	"io"
	"iter"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/protocol/convert"
	"github.com/allot/allot/internal/protocol/numbers"
)

// Result is a task's row of results, as JSON has it.
type Result struct {
	Stage    string                     `json:"stage"`
	Task     int64                      `json:"task"`
	Params   map[string]string          `json:"params"`
	State    job.State                  `json:"state"`
	ExitCode *int32                     `json:"exit_code"`
	Seconds  *float64                   `json:"time_s"` // nil until it has started
	Values   map[string]json.RawMessage `json:"values"`
	Note     string                     `json:"note,omitempty"`
	// EarlierJob is set if the task did not run again in the job that was asked for.
	EarlierJob int64 `json:"earlier_job,omitempty"`
}

// NewResult returns the JSON form of a row.
func NewResult(row *allotv1.TaskResult) Result {
	result := Result{
		Stage: row.GetStage(), Task: row.GetTask(), Params: Params(row.GetParams()), State: convert.StateFromAPI(row.GetState()),
		ExitCode: row.ExitCode, Values: make(map[string]json.RawMessage, len(row.GetValues())), Note: row.GetNote(), EarlierJob: row.GetEarlierJob(),
	}
	if row.GetRunTime() != nil {
		result.Seconds = new(float64(row.GetRunTime().AsDuration().Milliseconds()) / 1000)
	}
	for _, value := range row.GetValues() {
		result.Values[value.GetName()] = numbers.JSON(value)
	}
	return result
}

// Params returns a task's parameters by name. It is never nil, so that JSON shows none as {}.
func Params(params []*allotv1.Param) map[string]string {
	byName := make(map[string]string, len(params))
	for _, param := range params {
		byName[param.GetName()] = param.GetValue()
	}
	return byName
}

// ResultsJSON writes a list of results with a row on each line, and holds only one row at a time.
func ResultsJSON(w io.Writer, rows iter.Seq[*allotv1.TaskResult]) error {
	out := bufio.NewWriterSize(w, 64<<10)
	var line bytes.Buffer
	encoder := json.NewEncoder(&line)
	encoder.SetEscapeHTML(false)
	opening, closing := "[\n  ", "[]\n"
	for row := range rows {
		line.Reset()
		line.WriteString(opening)
		if err := encoder.Encode(NewResult(row)); err != nil {
			return err
		}
		if _, err := out.Write(bytes.TrimSuffix(line.Bytes(), []byte("\n"))); err != nil {
			return err
		}
		opening, closing = ",\n  ", "\n]\n"
	}
	_, _ = out.WriteString(closing) // Flush reports an error
	return out.Flush()
}
