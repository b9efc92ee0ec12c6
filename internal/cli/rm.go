package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/cli/client"
	"github.com/allot/allot/internal/files/workdir"
)

// removalView is one job of `allot rm` in JSON.
type removalView struct {
	ID         int64 `json:"id"`
	FreedBytes int64 `json:"freed_bytes"`
}

func newRmCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "rm JOB...",
		Short: "Free the stored output, kept files and snapshot of jobs that have ended",
		Long: `Remove the logs and the kept files of jobs that have ended, those that stay on nodes
too, and their snapshots unless other jobs use them.
The jobs' records stay, for ` + "`allot show` and `allot usage`" + `.`,
		Example: `  allot rm last
  allot rm 3 5-8`,
		Args: takesJobs(client.MaxRefs),
	}
	asJSON := addJSONFlag(cmd)
	cmd.RunE = withJobs(client.DialRefs, func(cmd *cobra.Command, api *client.Client, targets []client.Ref) error {
		for _, target := range targets {
			if target.Task != nil {
				return fmt.Errorf("rm takes whole jobs, not %s", target)
			}
		}
		return applyToEach(cmd, targets, *asJSON, func(target client.Ref) (removalView, error) {
			answer, err := api.RemoveJobFiles(cmd.Context(), &allotv1.RemoveJobFilesRequest{Job: target.Job})
			if err == nil && !*asJSON {
				note(cmd, "freed %s of job %d", workdir.FormatSize(answer.GetFreedBytes()), target.Job)
			}
			return removalView{target.Job, answer.GetFreedBytes()}, err
		})
	})
	return cmd
}
