package view

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/allot/allot/internal/files/workdir"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/protocol/report"
)

// For a job of more than allTasksShown tasks, the table shows only the first and last endTasksShown of
// each stage.
const (
	allTasksShown = 1000
	endTasksShown = 5
)

// DryRun is the result of `run --dry-run`. Its methods add the tasks, from the job's spec.
type DryRun struct {
	Accepted bool      `json:"accepted"`
	Error    string    `json:"error,omitempty"`
	Queue    string    `json:"queue,omitempty"`
	Total    int       `json:"total"`
	StartNow int       `json:"start_now"`
	Waits    []Wait    `json:"waits"`
	Snapshot *Snapshot `json:"snapshot,omitempty"`
}

// Snapshot is the size of the snapshot that a job would upload.
type Snapshot struct {
	Files int   `json:"files"`
	Bytes int64 `json:"bytes"`
}

type plannedTask struct {
	Stage   string            `json:"stage"`
	Task    int               `json:"task"`
	Role    string            `json:"role,omitempty"`
	Command []string          `json:"command"`
	Params  map[string]string `json:"params"`
	Env     map[string]string `json:"env,omitempty"`
	Unset   []string          `json:"unset_env,omitempty"`
	Cwd     string            `json:"cwd,omitempty"`
	Output  string            `json:"output,omitempty"`
}

func planTask(stage *job.Stage, ordinal int) plannedTask {
	role, expand := stage.RoleOf(ordinal), stage.Placeholders(ordinal).Expand
	paths := stage.PathPlaceholders(ordinal, 0, 1)
	task := plannedTask{
		Stage: stage.Name, Task: stage.Index(ordinal), Role: role.Name, Command: Map(role.Command, expand),
		Params: map[string]string{}, Env: map[string]string{}, Unset: stage.UnsetEnv,
		Cwd: paths.Expand(stage.Cwd), Output: paths.Expand(stage.Output),
	}
	for _, param := range stage.Sweep.Params(ordinal) {
		task.Params[param.Name] = param.Value
	}
	for name, value := range stage.Env {
		task.Env[name] = expand(value)
	}
	return task
}

// WriteJSON writes the dry run with a list of all tasks. It encodes them one at a time, since there can
// be millions.
func (v DryRun) WriteJSON(ctx context.Context, out io.Writer, spec *job.Spec) error {
	var text bytes.Buffer
	if err := report.JSON(&text, v); err != nil {
		return err
	}
	fmt.Fprintf(out, "%s,\n  \"tasks\": [", bytes.TrimSuffix(text.Bytes(), []byte("\n}\n")))
	encoder, separator := json.NewEncoder(&text), ""
	encoder.SetEscapeHTML(false)
	for i := range spec.Stages {
		for ordinal := range spec.Stages[i].Tasks() {
			text.Reset()
			err := encoder.Encode(planTask(&spec.Stages[i], ordinal))
			_, writeErr := fmt.Fprintf(out, "%s\n    %s", separator, bytes.TrimSpace(text.Bytes()))
			separator = ","
			if err != nil || writeErr != nil || ctx.Err() != nil {
				return errors.Join(err, ctx.Err()) // the caller gets writeErr when it flushes
			}
		}
	}
	_, err := io.WriteString(out, "\n  ]\n}\n")
	return err
}

// WriteText writes a table of the tasks, how many could start now, and why the others would wait.
func (v DryRun) WriteText(out io.Writer, spec *job.Spec) error {
	if err := writeTasks(out, spec); err != nil {
		return err
	}
	if v.Snapshot != nil {
		fmt.Fprintf(out, "\nthe snapshot would hold %s in %s", report.Count(v.Snapshot.Files, "file"), workdir.FormatSize(v.Snapshot.Bytes))
	}
	if !v.Accepted {
		_, err := fmt.Fprintf(out, "\n%s in all\n", report.Count(v.Total, "task"))
		return err
	}
	_, err := fmt.Fprintf(out, "\n%s of %s could start now, in queue %s\n", report.Number(v.StartNow), report.Count(v.Total, "task"), report.Text(v.Queue))
	for _, wait := range v.Waits {
		subject := report.Count(int(wait.Tasks), "task")
		if len(spec.Stages) > 1 {
			subject += " of stage " + wait.Stage
		}
		fate := "wait"
		i := spec.StageIndex(wait.Stage)
		if i >= 0 && spec.Stages[i].Immediate && int(wait.Tasks) == spec.Stages[i].Tasks() && wait.Reason != string(state.Dependency) {
			fate, wait.Estimate = "fail rather than wait", nil
		}
		fmt.Fprintln(out, Because(fmt.Sprintf("%s would %s (%s)", subject, fate, wait.Reason), wait.Message))
		fmt.Fprint(out, wait.EstimateLine(time.Now()))
	}
	return err
}

// writeTasks prints a table, with only the columns that some task fills.
func writeTasks(out io.Writer, spec *job.Spec) error {
	rows, all := [][]string{{"STAGE", "TASK", "ROLE", "PARAMETERS", "CWD", "OUTPUT", "COMMAND"}}, spec.Tasks() <= allTasksShown
	for i := range spec.Stages {
		stage, name := &spec.Stages[i], ""
		if len(spec.Stages) > 1 {
			name = stage.Name
		}
		for ordinal, tasks := 0, stage.Tasks(); ordinal < tasks; ordinal++ {
			if hidden := tasks - 2*endTasksShown; !all && ordinal == endTasksShown && hidden > 1 {
				rows = append(rows, []string{name, "...", "", "", "", "", "(" + report.Number(hidden) + " more, which --json lists)"})
				ordinal += hidden
			}
			task := planTask(stage, ordinal)
			params := Map(stage.Sweep.Params(ordinal), func(p job.Param) string { return p.Name + "=" + shellWord(p.Value) })
			rows = append(rows, []string{name, strconv.Itoa(task.Task), task.Role, strings.Join(params, " "), task.Cwd, task.Output, ShellCommand(task.Command)})
		}
	}
	for column := range slices.Backward(rows[0]) {
		if !slices.ContainsFunc(rows[1:], func(row []string) bool { return row[column] != "" }) {
			rows = Map(rows, func(row []string) []string { return slices.Delete(row, column, column+1) })
		}
	}
	table := report.NewTable(out)
	for _, row := range rows {
		table.Row(row...)
	}
	return table.Flush()
}
