package cli

import (
	"cmp"
	"context"
	"os"

	"github.com/spf13/cobra"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/cli/client"
	"github.com/allot/allot/internal/model/job"
)

// endView is how a job or a task that was waited for ended.
type endView struct {
	ID       int64     `json:"id"`
	Stage    string    `json:"stage,omitempty"`
	Task     *int64    `json:"task,omitempty"`
	State    job.State `json:"state"`
	ExitCode int       `json:"exit_code"`

	failure string // of a task that failed, as a predicate
}

func newWaitCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "wait JOB[.TASK]...",
		Short: "Wait for jobs to end",
		Long: `Wait until the jobs or tasks have ended. For one, exit as ` + "`allot run`" + ` would; for
several, with 1 if any did not succeed. Ctrl-C only stops the waiting.`,
		Example: `  allot wait last
  allot wait 3 5-8 12.0`,
		Args:        takesJobs(maxRefs),
		Annotations: map[string]string{passesExitCode: ""},
	}
	asJSON := addJSONFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ctx := cmd.Context()
		api, targets, err := dialRefs(ctx, args)
		if err != nil {
			return err
		}
		// A mistake in a later one is reported now, not after the first has ended.
		for _, target := range targets[1:] {
			if _, err := api.ListAttempts(ctx, &allotv1.ListAttemptsRequest{Job: target.job, Task: target.task, Limit: 1}); err != nil {
				return err
			}
		}
		console, signals := newConsole(), catchSignals()
		api.OnOutage = noteOutages(console)
		ends := make([]endView, len(targets))
		var result error
		for i, target := range targets {
			ends[i], err = waitFor(ctx, api, console, signals, target)
			if err != nil {
				return err
			}
			if code := exitCode(ends[i].ExitCode); code != 0 && len(targets) == 1 {
				result = code
			} else if code != 0 {
				result = exitCode(1)
			}
		}
		if *asJSON {
			return cmp.Or(printJSON(cmd, ends), result)
		}
		return result
	}
	return cmd
}

func waitFor(ctx context.Context, api *client.Client, console *console, signals <-chan os.Signal, target ref) (endView, error) {
	f := newFollower(api, console, target.watchRequest(), nil).start(ctx)
	if err := f.observe(signals); err != nil {
		return endView{}, err
	}
	if target.task != nil {
		end, err := endOfTask(ctx, api, target)
		if err == nil && end.State != job.Succeeded {
			console.note("%s %s", target, cmp.Or(end.failure, verb(end.State)))
		}
		return end, err
	}
	j := viewJob(f.lastJobState())
	if j.ExitCode == nil {
		return endView{}, errUnfinished
	}
	if j.State != job.Succeeded {
		console.note("%s", summaryWithCause(ctx, api, f.lastJobState()))
	}
	return endView{ID: j.ID, State: j.State, ExitCode: int(*j.ExitCode)}, nil
}

// endOfTask judges a task that has ended by its last attempt. One that had none,
// or was to have another, has been cancelled.
func endOfTask(ctx context.Context, api *client.Client, target ref) (endView, error) {
	end := endView{ID: target.job, Stage: target.task.GetStage(), Task: new(target.task.GetIndex()), State: job.Cancelled, ExitCode: 1}
	attempts, err := api.AllAttempts(ctx, &allotv1.ListAttemptsRequest{Job: target.job, Task: target.task})
	if err != nil || len(attempts) == 0 {
		return end, err
	}
	attempt := attempts[len(attempts)-1]
	last := viewAttempt(attempt)
	if last.ExitCode != nil {
		end.ExitCode = max(*last.ExitCode, 1)
	}
	switch last.Outcome {
	case job.OutcomeSucceeded:
		end.State, end.ExitCode = job.Succeeded, 0
	case job.OutcomeFailed:
		end.State, end.failure = job.Failed, because(failedWith(attempt), attempt.GetNote())
	default:
	}
	return end, nil
}
