package cli

import (
	"github.com/spf13/cobra"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/cli/client"
	"github.com/allot/allot/internal/cli/exit"
	"github.com/allot/allot/internal/cli/follow"
	"github.com/allot/allot/internal/cli/term"
)

func newAttachCommand() *cobra.Command {
	var style follow.Style
	cmd := &cobra.Command{
		Use:   "attach JOB",
		Short: "Rejoin a running job, with its recent output",
		Long: `Print a job's recent output and then what follows, and exit as ` + "`allot run`" + ` would. A job
that was started with -i gets this stdin, and one started with -t this terminal,
where Enter ~ . detaches. Elsewhere Ctrl-C does. Neither ends the job.`,
		Example:     `  allot attach last`,
		Args:        takesJobs(1),
		Annotations: map[string]string{passesExitCode: ""},
	}
	style.BindFlags(cmd.Flags())
	cmd.RunE = withJobs(client.DialJob, func(cmd *cobra.Command, api *client.Client, id int64) error {
		ctx := cmd.Context()
		if err := api.CheckReach(ctx, id); err != nil {
			return err
		}
		found, err := api.GetJob(ctx, &allotv1.GetJobRequest{Job: id})
		if err != nil {
			return err
		}
		console, signals := term.NewConsole(), exit.CatchSignals()
		api.OnOutage = follow.NoteOutages(console)
		return follow.New(api, console, client.Ref{Job: id}.WatchRequest(), &style).Attach(ctx, found, signals)
	})
	return cmd
}
