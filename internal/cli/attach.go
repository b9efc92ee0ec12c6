package cli

import (
	"context"
	"os"

	"github.com/spf13/cobra"

	allotv1 "github.com/allot/allot/api/allot/v1"
)

func newAttachCommand() *cobra.Command {
	var style outputStyle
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
	style.bind(cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ctx := cmd.Context()
		api, id, err := dialJob(ctx, args[0])
		if err != nil {
			return err
		}
		if err := api.CheckReach(ctx, id); err != nil {
			return err
		}
		found, err := api.GetJob(ctx, &allotv1.GetJobRequest{Job: id})
		if err != nil {
			return err
		}
		console, signals := newConsole(), catchSignals()
		api.OnOutage = noteOutages(console)
		return newFollower(api, console, ref{job: id}.watchRequest(), &style).attach(ctx, found, signals)
	}
	return cmd
}

// attach rejoins a job that is under way, prints its recent output and what follows, and returns what `run`
// would exit with. An interactive job gets this command's stdin and terminal. A signal only detaches.
func (f *follower) attach(ctx context.Context, found *allotv1.GetJobResponse, signals <-chan os.Signal) error {
	if stages := found.Spec.Stages; len(stages) == 1 && (stages[0].Stdin || stages[0].Terminal) {
		// Passing /dev/null on would close the task's stdin.
		f.interact(interaction{stdin: !stdinIsNull(), terminal: stages[0].Terminal}, true)
		defer f.remote.close()
	} else {
		place, err := f.api.Rejoin(ctx, f.request.Job)
		if err != nil {
			return err
		}
		f.job.Store(found.Job)
		f.resume(place)
	}
	if err := f.start(ctx).observe(signals); err != nil {
		return err
	}
	return f.conclude()
}
