package cli

import (
	"strconv"

	"github.com/spf13/cobra"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/cli/client"
	"github.com/allot/allot/internal/cli/view"
	"github.com/allot/allot/internal/protocol/report"
)

// maxListedName is how much of a job's name a table shows.
const maxListedName = 40

func newJobsCommand() *cobra.Command {
	var request allotv1.ListJobsRequest
	cmd := &cobra.Command{
		Use:     "jobs",
		Short:   "List the jobs that wait or run",
		Example: "  allot jobs --all --mine",
		Args:    takesNothing,
	}
	cmd.Flags().BoolVarP(&request.IncludeEnded, "all", "a", false, "list those that have ended too")
	cmd.Flags().BoolVar(&request.Mine, "mine", false, "list only your own")
	asJSON := addJSONFlag(cmd)
	cmd.RunE = with(client.Dial, func(cmd *cobra.Command, api *client.Client, _ []string) error {
		list, err := api.AllJobs(cmd.Context(), &request)
		if err != nil {
			return err
		}
		jobs := view.Map(list, view.NewJob)
		switch {
		case *asJSON:
			return printJSON(cmd, jobs)
		case len(jobs) == 0 && request.GetIncludeEnded():
			note(cmd, "there are no jobs")
			return nil
		case len(jobs) == 0:
			note(cmd, "no job waits or runs; --all lists those that have ended")
			return nil
		}
		table := report.NewTable(cmd.OutOrStdout(), "JOB", "NAME", "USER", "QUEUE", "STATE", "TIME", "TASKS")
		for _, j := range jobs {
			table.Row(strconv.FormatInt(j.ID, 10), view.Shorten(j.Name, maxListedName), j.User,
				view.BelowRoot(j.Queue), j.Status(), j.Length(), j.Counts.String())
		}
		return table.Flush()
	})
	return cmd
}
