package cli

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"connectrpc.com/connect"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/cli/client"
	"github.com/allot/allot/internal/cli/local"
	"github.com/allot/allot/internal/files/workdir"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/protocol/convert"
	"github.com/allot/allot/internal/protocol/report"
)

// A job of more than allTasksShown tasks shows only the ends of each stage.
const (
	allTasksShown = 1000
	endTasksShown = 5
)

// dryRunView is all of a dry run but its tasks.
type dryRunView struct {
	Accepted bool          `json:"accepted"`
	Error    string        `json:"error,omitempty"`
	Queue    string        `json:"queue,omitempty"`
	Total    int           `json:"total"`
	StartNow int           `json:"start_now"`
	Waits    []waitView    `json:"waits"`
	Snapshot *snapshotView `json:"snapshot,omitempty"`
}

type snapshotView struct {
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

// dryRunOn asks api's server or, where `run` would start a new one, one like it that does not last.
func (r *runner) dryRunOn(ctx context.Context, api *client.Client, spec *job.Spec) error {
	if len(spec.AfterJobs) == 0 && local.WouldStartAnew(ctx, api) {
		r.console.note("no server is running, so this is for the one that `allot run` would start on this machine")
		return r.runLocal(ctx, spec)
	}
	return r.dryRun(ctx, api, spec, nil)
}

// dryRun prints the job's tasks whatever the server says, and fails if `run` would.
func (r *runner) dryRun(ctx context.Context, api *client.Client, spec *job.Spec, signals chan os.Signal) error {
	if signals != nil { // they are caught, for the sake of a cluster to remove
		var done func() error
		ctx, done = untilSignal(ctx, signals, 0)
		defer done() //nolint:errcheck // an interrupted run fails by itself
	}
	view := dryRunView{Total: spec.Tasks()}
	answer, failure := rehearse(ctx, api, spec)
	if r.tree != nil {
		view.Snapshot = &snapshotView{Files: r.tree.Files(), Bytes: r.tree.Size()}
		if failure == nil {
			failure = checkSnapshotSize(ctx, api, r.tree)
		}
	}
	view.Accepted = failure == nil
	if view.Accepted {
		view.Queue, view.StartNow = answer.GetQueue(), int(answer.GetStartNow())
	} else {
		view.Error, answer = describe(failure), nil
	}
	view.Waits = mapped(answer.GetWaits(), viewWait)
	out := bufio.NewWriter(r.cmd.OutOrStdout())
	var err error
	if r.style.asJSON {
		err = view.writeJSON(ctx, out, spec)
	} else {
		err = view.writeText(out, spec)
	}
	err = errors.Join(err, out.Flush())
	if errors.Is(err, syscall.EPIPE) {
		return failure // whoever reads has had enough
	}
	return errors.Join(failure, err)
}

// rehearse asks what would become of a job that was submitted now.
func rehearse(ctx context.Context, api *client.Client, spec *job.Spec) (*allotv1.RehearseJobResponse, error) {
	if err := resolveLast(ctx, api, spec); err != nil {
		return nil, err
	}
	answer, err := api.RehearseJob(ctx, &allotv1.RehearseJobRequest{Spec: convert.SpecToAPI(spec)})
	if connect.IsWireError(err) && connect.CodeOf(err) != connect.CodeUnavailable {
		return nil, fmt.Errorf("the job would be refused: %w", err)
	}
	return answer, err
}

func planTask(stage *job.Stage, ordinal int) plannedTask {
	role, expand := stage.RoleOf(ordinal), stage.Placeholders(ordinal).Expand
	paths := stage.PathPlaceholders(ordinal, 0, 1)
	task := plannedTask{
		Stage: stage.Name, Task: stage.Index(ordinal), Role: role.Name, Command: mapped(role.Command, expand),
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

// writeJSON adds the tasks to the view one at a time, since there can be millions.
func (v dryRunView) writeJSON(ctx context.Context, out io.Writer, spec *job.Spec) error {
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
				return errors.Join(err, ctx.Err()) // the caller's flush has writeErr
			}
		}
	}
	_, err := io.WriteString(out, "\n  ]\n}\n")
	return err
}

func (v dryRunView) writeText(out io.Writer, spec *job.Spec) error {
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
			fate = "fail rather than wait"
		}
		fmt.Fprintln(out, because(fmt.Sprintf("%s would %s (%s)", subject, fate, wait.Reason), wait.Message))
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
			params := mapped(stage.Sweep.Params(ordinal), func(p job.Param) string { return p.Name + "=" + shellWord(p.Value) })
			rows = append(rows, []string{name, strconv.Itoa(task.Task), task.Role, strings.Join(params, " "), task.Cwd, task.Output, shellCommand(task.Command)})
		}
	}
	for column := range slices.Backward(rows[0]) {
		if !slices.ContainsFunc(rows[1:], func(row []string) bool { return row[column] != "" }) {
			rows = mapped(rows, func(row []string) []string { return slices.Delete(row, column, column+1) })
		}
	}
	table := report.NewTable(out)
	for _, row := range rows {
		table.Row(row...)
	}
	return table.Flush()
}
