package cli

import (
	"github.com/spf13/cobra"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/report"
)

func newRetryCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "retry JOB",
		Short:   "Run again the tasks of a job that failed or were cancelled",
		Long:    "Run again the tasks that failed or were cancelled, under the same job id.\nThose that succeeded stay as they are.",
		Example: "  allot retry last && allot wait last",
		Args:    takesJobs(1),
	}
	asJSON := addJSONFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		api, id, err := dialJob(cmd.Context(), args[0])
		if err != nil {
			return err
		}
		answer, err := api.RetryJob(cmd.Context(), &allotv1.RetryJobRequest{Job: id})
		if err != nil {
			return err
		}
		if *asJSON {
			return printJSON(cmd, map[string]int64{"id": id, "tasks": answer.GetTasks()})
		}
		note(cmd, "job %d will run %s again", id, report.Count(int(answer.GetTasks()), "task"))
		return nil
	}
	return cmd
}
