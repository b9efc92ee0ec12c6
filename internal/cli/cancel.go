package cli

import (
	"context"
	"errors"
	"slices"

	"github.com/spf13/cobra"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/cli/client"
	"github.com/allot/allot/internal/cli/view"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/protocol/report"
)

func newCancelCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "cancel JOB[.TASK]...",
		Short: "End jobs or tasks",
		Long: `Send SIGTERM to every process of the jobs or tasks, and SIGKILL after their grace.
It returns at once; ` + "`allot wait`" + ` waits until the processes are gone.`,
		Example: `  allot cancel last
  allot cancel 3 5-8 12.0-9
  allot cancel --force 12.fit.2
  allot cancel --mine`,
	}
	mine := cmd.Flags().Bool("mine", false, "cancel all your jobs that wait or run")
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if !*mine {
			return takesJobs(client.MaxRefs)(cmd, args)
		} else if len(args) > 0 {
			return usageError(cmd, errors.New("--mine cancels all your jobs, so name none"))
		}
		return nil
	}
	dial := func(ctx context.Context, args []string) (*client.Client, []client.Ref, error) {
		if *mine {
			return dialOwnJobs(ctx)
		}
		return client.DialRefs(ctx, args)
	}
	force := cmd.Flags().Bool("force", false, "kill at once, with no grace")
	asJSON := addJSONFlag(cmd)
	cmd.RunE = withJobs(dial, func(cmd *cobra.Command, api *client.Client, targets []client.Ref) error {
		if *mine && len(targets) == 0 {
			note(cmd, "no job of yours waits or runs")
		} else if *mine {
			note(cmd, "cancelling %s", report.Count(len(targets), "job"))
		}
		return applyToEach(cmd, targets, *asJSON, func(target client.Ref) (view.Job, error) {
			answer, err := api.CancelJob(cmd.Context(), &allotv1.CancelJobRequest{Job: target.Job, Task: target.Task, Force: *force})
			if err != nil {
				return view.Job{}, err
			}
			j := view.NewJob(answer.GetJob())
			if target.Task == nil && j.State.Ended() && j.State != job.Cancelled {
				note(cmd, "job %d had already %s", j.ID, j.State)
			}
			return j, nil
		})
	})
	return cmd
}

// dialOwnJobs returns the caller's jobs that have not ended. The newest come first, so that the end of one
// job starts none that waits for it, or behind it.
func dialOwnJobs(ctx context.Context) (*client.Client, []client.Ref, error) {
	api, err := client.Dial()
	if err != nil {
		return nil, nil, err
	}
	jobs, _, err := api.AllJobs(ctx, &allotv1.ListJobsRequest{Mine: true})
	slices.Reverse(jobs)
	return api, view.Map(jobs, func(j *allotv1.Job) client.Ref { return client.Ref{Job: j.GetId()} }), err
}
