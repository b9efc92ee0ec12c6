package cli

import (
	"github.com/spf13/cobra"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/cli/client"
	"github.com/allot/allot/internal/cli/view"
	"github.com/allot/allot/internal/model/job"
)

func newCancelCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "cancel JOB[.TASK]...",
		Short: "End jobs or tasks",
		Long: `Send SIGTERM to every process of the jobs or tasks, and SIGKILL after their grace.
It returns at once; ` + "`allot wait`" + ` waits until the processes are gone.`,
		Example: `  allot cancel last
  allot cancel 3 5-8 12.0-9
  allot cancel --force 12.fit.2`,
		Args: takesJobs(client.MaxRefs),
	}
	force := cmd.Flags().Bool("force", false, "kill at once, with no grace")
	asJSON := addJSONFlag(cmd)
	cmd.RunE = withJobs(client.DialRefs, func(cmd *cobra.Command, api *client.Client, targets []client.Ref) error {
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
