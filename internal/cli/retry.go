package cli

import (
	"os"

	"github.com/spf13/cobra"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/cli/client"
	"github.com/allot/allot/internal/files/home"
	"github.com/allot/allot/internal/protocol/launch"
	"github.com/allot/allot/internal/protocol/report"
)

func newRetryCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "retry JOB",
		Short: "Run again the tasks of a job that failed or were cancelled",
		Long: `Run again the tasks that failed or were cancelled, under the same job id.
Those that succeeded stay as they are. A job that ended over a week ago takes
your present environment, since its own has been erased.`,
		Example: "  allot retry last && allot wait last",
		Args:    takesJobs(1),
	}
	asJSON := addJSONFlag(cmd)
	cmd.RunE = withJobs(client.DialJob, func(cmd *cobra.Command, api *client.Client, id int64) error {
		environ := os.Environ()
		if dir, err := os.Getwd(); err == nil {
			home.Anchor(environ, dir)
		}
		found, err := api.GetJob(cmd.Context(), &allotv1.GetJobRequest{Job: id})
		if err != nil {
			return err
		}
		environ = launch.WithLogins(environ, client.LoginsFor(cmd.Context(), found.GetSpec()))
		answer, err := api.RetryJob(cmd.Context(), &allotv1.RetryJobRequest{Job: id, Environ: environ})
		if err != nil {
			return err
		}
		if *asJSON {
			return printJSON(cmd, map[string]int64{"id": id, "tasks": answer.GetTasks()})
		}
		note(cmd, "job %d will run %s again", id, report.Count(int(answer.GetTasks()), "task"))
		return nil
	})
	return cmd
}
