package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/cli/client"
	"github.com/allot/allot/internal/cli/view"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/protocol/convert"
	"github.com/allot/allot/internal/protocol/report"
)

const (
	// maxShownAttempts is the most attempts that `show` lists without --all.
	maxShownAttempts = 40
	maxShownCommand  = 100
)

type showView struct {
	view.Job
	Task     *taskView              `json:"task,omitempty"`
	Gangs    []view.Gang            `json:"gangs,omitempty"`
	Attempts []view.MeasuredAttempt `json:"attempts"`
	Files    *view.Files            `json:"files,omitempty"`
}

// taskView is the one task that `show` was asked about.
type taskView struct {
	report.Result
	Command    []string `json:"command"`
	Dir        string   `json:"dir"`
	InSnapshot bool     `json:"in_snapshot"`
}

func newTaskView(task *allotv1.GetTaskResponse) *taskView {
	if task == nil {
		return nil
	}
	return &taskView{report.NewResult(task.GetResult()), task.GetCommand(), task.GetDir(), task.GetInSnapshot()}
}

func newShowCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "show JOB[.TASK]",
		Short: "Show a job's stages and attempts, with their devices and what they used",
		Long: `Show a job's state, its stages, and its attempts with their nodes, devices and exit
codes. What each used stands beside what it asked for, and whether that limit is
enforced, watched or advisory. Of many attempts it lists some that went wrong and
some that run; --all and --json list every one. For a task it adds its
parameters, its real command and directory, and what it has reported.`,
		Example: `  allot show last
  allot show 12.3 --json`,
		Args: takesJobs(1),
	}
	all := cmd.Flags().BoolP("all", "a", false, "list every attempt")
	asJSON := addJSONFlag(cmd)
	asYAML := cmd.Flags().Bool("yaml", false, "print one of your jobs as a job file")
	cmd.MarkFlagsMutuallyExclusive("yaml", "json")
	cmd.RunE = withJobs(client.DialRef, func(cmd *cobra.Command, api *client.Client, target client.Ref) error {
		if *asYAML {
			return showAsFile(cmd, api, target)
		}
		ctx := cmd.Context()
		// The job is fetched before its attempts, so that one shown as ended never has an attempt shown as
		// running.
		found, err := api.GetJob(ctx, &allotv1.GetJobRequest{Job: target.Job})
		if err != nil {
			return err
		}
		task, err := taskToShow(ctx, api, target, found)
		if err != nil {
			return err
		}
		attempts, complete, err := attemptsToShow(ctx, api, target, *all || *asJSON)
		if err != nil {
			return err
		}
		gangs, err := describeGangs(ctx, api, found)
		if err != nil {
			return err
		}
		measured := view.NewMeasuredAttempts(found, attempts)
		files := summarizeFiles(ctx, api, target)
		if *asJSON {
			return printJSON(cmd, showView{view.NewJob(found.GetJob()), newTaskView(task), gangs, measured, files})
		}
		out := cmd.OutOrStdout()
		if err := errors.Join(showJob(out, found.GetJob()), showStages(out, found, gangs), showTask(out, target, task), showAttempts(out, found.GetJob(), attempts)); err != nil {
			return err
		}
		if err := view.WriteUse(out, measured, complete && target.Task == nil && found.GetJob().ExitCode != nil); err != nil {
			return err
		}
		if lines := files.Lines(target); len(lines) > 0 {
			fmt.Fprintf(out, "\n%s\n", strings.Join(view.Map(lines, report.Text), "\n"))
		}
		if !complete {
			note(cmd, "there are more attempts: `allot show --all %s` lists them", target.ID())
		}
		return nil
	})
	return cmd
}

// taskToShow returns the task that target names, or nil if it names a job or the caller may not see the task.
func taskToShow(ctx context.Context, api *client.Client, target client.Ref, found *allotv1.GetJobResponse) (*allotv1.GetTaskResponse, error) {
	if target.Task == nil || !found.GetControlled() {
		return nil, nil
	}
	return api.GetTask(ctx, &allotv1.GetTaskRequest{Job: target.Job, Task: target.Task})
}

// attemptsToShow returns all attempts if they are few, or if all is set. Otherwise it returns some that
// went wrong and some that run, and complete is false.
func attemptsToShow(ctx context.Context, api *client.Client, target client.Ref, all bool) (attempts []*allotv1.Attempt, complete bool, err error) {
	request := &allotv1.ListAttemptsRequest{Job: target.Job, Task: target.Task}
	if all {
		attempts, err = api.AllAttempts(ctx, request)
		return attempts, true, err
	}
	request.Limit = maxShownAttempts
	first, err := api.ListAttempts(ctx, request)
	if err != nil || !first.GetMore() {
		return first.GetAttempts(), true, err
	}
	request.Limit = maxShownAttempts / 2
	for _, request.Outcomes = range [][]allotv1.Outcome{
		{allotv1.Outcome_OUTCOME_FAILED, allotv1.Outcome_OUTCOME_EVICTED, allotv1.Outcome_OUTCOME_LOST, allotv1.Outcome_OUTCOME_REQUEUED},
		{allotv1.Outcome_OUTCOME_RUNNING},
	} {
		page, err := api.ListAttempts(ctx, request)
		if err != nil {
			return nil, false, err
		}
		attempts = append(attempts, page.GetAttempts()...)
	}
	if len(attempts) == 0 {
		attempts = first.GetAttempts()[:request.GetLimit()]
	}
	return attempts, false, nil
}

func showJob(out io.Writer, message *allotv1.Job) error {
	j := view.NewJob(message)
	table := report.NewTable(out)
	row := func(name, value string) {
		if value != "" {
			table.Row(name+":", value)
		}
	}
	row("job", strconv.FormatInt(j.ID, 10))
	row("name", j.Name)
	row("state", j.Status())
	row("note", j.Note)
	if j.ExitCode != nil {
		row("exit code", strconv.Itoa(int(*j.ExitCode)))
	}
	row("tasks", j.Counts.String())
	row("user", j.User)
	row("queue", j.Queue)
	row("priority", strconv.Itoa(int(j.Priority)))
	if limit := message.GetTime().AsDuration(); limit > 0 {
		row("time limit", job.FormatDuration(limit))
	}
	row("submitted", j.Submitted.Local().Format(time.DateTime))
	if !j.Started.IsZero() {
		row("time", j.Length())
	}
	return table.Flush()
}

func showStages(out io.Writer, found *allotv1.GetJobResponse, gangs []view.Gang) error {
	fmt.Fprintln(out)
	table := report.NewTable(out, "STAGE", "STATE", "TASKS", "EACH ASKS", "COMMAND")
	var notes []string
	for i, stage := range view.NewJob(found.GetJob()).Stages {
		spec := found.GetSpec().GetStages()[i]
		if len(spec.GetRoles()) == 0 {
			table.Row(stage.Name, string(stage.State), stage.Counts.String(), describeResources(spec.GetResources()), quote(spec.GetCommand()))
		} else {
			table.Row(stage.Name, string(stage.State), stage.Counts.String())
		}
		for _, role := range spec.GetRoles() {
			tasks := report.Number(max(1, int(role.GetTasks())))
			if role.MinTasks != nil {
				tasks = report.Number(int(role.GetMinTasks())) + " to " + tasks
			}
			table.Row("  "+role.GetName(), "", tasks, describeResources(role.GetResources()), quote(role.GetCommand()))
		}
		if image := spec.GetImage(); image != "" {
			notes = append(notes, fmt.Sprintf("stage %s runs in the image %s\n", stage.Name, report.Text(image)))
		}
		if stage.Note != "" && stage.Note != found.GetJob().GetNote() {
			notes = append(notes, view.Because("stage "+stage.Name, stage.Note)+"\n")
		}
	}
	if err := table.Flush(); err != nil {
		return err
	}
	_, err := io.WriteString(out, gangLines(gangs)+strings.Join(notes, ""))
	return err
}

func showTask(out io.Writer, target client.Ref, task *allotv1.GetTaskResponse) error {
	if task == nil {
		return nil
	}
	result, dir := task.GetResult(), task.GetDir()
	if task.GetInSnapshot() {
		dir += " (a copy, from the snapshot)"
	}
	fmt.Fprintln(out)
	table := report.NewTable(out)
	for _, row := range [][2]string{
		{"task", target.ID() + ", " + string(convert.StateFromAPI(result.GetState()))},
		{"parameters", view.Params(result.GetParams())},
		{"command", view.ShellCommand(task.GetCommand())},
		{"directory", dir},
		{"values", view.Values(result.GetValues())},
		{"reports", result.GetNote()},
	} {
		if row[1] != "" {
			table.Row(row[0]+":", row[1])
		}
	}
	return table.Flush()
}

func describeResources(resources *allotv1.Resources) string {
	parts := []string{"cpus=" + cmp.Or(resources.GetCpus(), "1")}
	if memory := resource.MiB(resources.GetMemoryMib()); memory > 0 {
		parts = append(parts, "memory="+memory.String())
	}
	for _, name := range slices.Sorted(maps.Keys(resources.GetDevices())) {
		parts = append(parts, name+"="+resources.GetDevices()[name])
	}
	if memory := resource.MiB(resources.GetGpuMemoryMib()); memory > 0 {
		parts = append(parts, "gpu_memory="+memory.String())
	}
	return strings.Join(parts, " ")
}

// quote returns a command as one would type it, shortened to fit a table.
func quote(command []string) string { return view.Shorten(view.ShellCommand(command), maxShownCommand) }

func showAttempts(out io.Writer, j *allotv1.Job, attempts []*allotv1.Attempt) error {
	if len(attempts) == 0 {
		return nil
	}
	fmt.Fprintln(out)
	table := report.NewTable(out, "TASK", "ATTEMPT", "NODE", "DEVICES", "OUTCOME", "EXIT", "TIME", "NOTE")
	for _, attempt := range attempts {
		a, code := view.NewTimedAttempt(attempt), "-"
		if a.ExitCode != nil {
			code = strconv.Itoa(*a.ExitCode)
		}
		table.Row(view.WithParams(client.TaskOf(j, attempt).ID(), attempt.GetParams()), strconv.Itoa(a.Attempt.Attempt), a.Node,
			cmp.Or(a.Devices.String(), "-"), string(a.Outcome), code, a.Length(), a.Note)
	}
	return table.Flush()
}
