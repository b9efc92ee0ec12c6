package cli

import (
	"cmp"
	"context"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/cli/client"
	"github.com/allot/allot/internal/cli/exit"
	"github.com/allot/allot/internal/cli/follow"
	"github.com/allot/allot/internal/cli/term"
	"github.com/allot/allot/internal/cli/view"
	"github.com/allot/allot/internal/model/job"
)

// endView is how a job or a task that was waited for ended.
type endView struct {
	ID       int64             `json:"id"`
	Stage    string            `json:"stage,omitempty"`
	Task     *int64            `json:"task,omitempty"`
	Params   map[string]string `json:"params,omitempty"`
	State    job.State         `json:"state"`
	ExitCode int               `json:"exit_code"`

	params  []*allotv1.Param
	failure string // for a failed task, the words that say how: "failed with exit code 3"
}

func newWaitCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "wait JOB[.TASK]...",
		Short: "Wait for jobs to end",
		Long: `Wait until the jobs or tasks have ended. For one, exit as ` + "`allot run`" + ` would; for
several, with 1 if any did not succeed. Ctrl-C only stops the waiting.`,
		Example: `  allot wait last
  allot wait 3 5-8 12.0`,
		Args:        takesJobs(client.MaxRefs),
		Annotations: map[string]string{passesExitCode: ""},
	}
	asJSON := addJSONFlag(cmd)
	cmd.RunE = withJobs(client.DialRefs, func(cmd *cobra.Command, api *client.Client, targets []client.Ref) error {
		ctx := cmd.Context()
		// Check the later arguments now, so that a mistake is not reported only after the first job has
		// ended.
		for _, target := range targets[1:] {
			if _, err := api.ListAttempts(ctx, &allotv1.ListAttemptsRequest{Job: target.Job, Task: target.Task, Limit: 1}); err != nil {
				return err
			}
		}
		console, signals := term.NewConsole(), exit.CatchSignals()
		api.OnOutage = follow.NoteOutages(console)
		var ends []endView
		var result error
		for _, target := range targets {
			end, err := waitFor(ctx, api, console, signals, target)
			if err != nil {
				return err
			}
			noteFiles(ctx, api, console, target)
			ends = append(ends, end)
			if code := exit.Code(end.ExitCode); code != 0 && len(targets) == 1 {
				result = code
			} else if code != 0 {
				result = exit.Code(1)
			}
		}
		if *asJSON {
			return cmp.Or(printJSON(cmd, ends), result)
		}
		return result
	})
	return cmd
}

func waitFor(ctx context.Context, api *client.Client, console *term.Console, signals <-chan os.Signal, target client.Ref) (endView, error) {
	f := follow.New(api, console, target.WatchRequest(), nil).Start(ctx)
	if err := f.Wait(signals); err != nil {
		return endView{}, err
	}
	if target.Task != nil {
		end, err := endOfTask(ctx, api, target)
		if err == nil && end.State != job.Succeeded {
			console.Note("%s %s", view.WithParams(target.String(), end.params), cmp.Or(end.failure, view.Verb(end.State)))
		}
		return end, err
	}
	j := view.NewJob(f.Job())
	if j.ExitCode == nil {
		return endView{}, follow.ErrUnfinished
	}
	if j.State != job.Succeeded {
		console.Note("%s", summaryWithCause(ctx, api, f.Job()))
	}
	return endView{ID: j.ID, State: j.State, ExitCode: int(*j.ExitCode)}, nil
}

// endOfTask returns how a task ended, going by its last attempt. A task that had no attempt, or was due
// another, has been cancelled.
func endOfTask(ctx context.Context, api *client.Client, target client.Ref) (endView, error) {
	end := endView{ID: target.Job, Stage: target.Task.GetStage(), Task: new(target.Task.GetIndex()), State: job.Cancelled, ExitCode: 1}
	attempts, err := api.AllAttempts(ctx, &allotv1.ListAttemptsRequest{Job: target.Job, Task: target.Task})
	if err != nil || len(attempts) == 0 {
		return end, err
	}
	attempt := attempts[len(attempts)-1]
	last := view.NewTimedAttempt(attempt)
	end.Params, end.params = last.Params, attempt.GetParams()
	if last.ExitCode != nil {
		end.ExitCode = max(*last.ExitCode, 1)
	}
	switch last.Outcome {
	case job.OutcomeSucceeded:
		end.State, end.ExitCode = job.Succeeded, 0
	case job.OutcomeFailed:
		end.State, end.failure = job.Failed, view.Because(view.FailedWith(attempt), attempt.GetNote())
	default:
	}
	return end, nil
}

// summaryWithCause is view.Summary for a user who has not seen the attempts end. For a failed job it
// adds why the last failed attempt failed, if the server knows.
func summaryWithCause(ctx context.Context, api *client.Client, ended *allotv1.Job) string {
	j := view.NewJob(ended)
	if j.State != job.Failed {
		return view.Summary(j)
	}
	request := &allotv1.ListAttemptsRequest{Job: j.ID, NewestFirst: true, Limit: 1}
	oneTask := j.Counts.Total() == 1
	if !oneTask {
		request.Outcomes = []allotv1.Outcome{allotv1.Outcome_OUTCOME_FAILED}
	}
	list, err := api.ListAttempts(ctx, request)
	if err != nil || len(list.GetAttempts()) == 0 || list.GetAttempts()[0].GetOutcome() != allotv1.Outcome_OUTCOME_FAILED {
		return view.Summary(j)
	}
	last := list.GetAttempts()[0]
	cause := view.Because(view.FailedWith(last), last.GetNote())
	if oneTask {
		return fmt.Sprintf("job %d %s", j.ID, cause)
	}
	return fmt.Sprintf("%s\n  %s %s", view.Summary(j), view.WithParams(client.TaskOf(ended, last).String(), last.GetParams()), cause)
}
