package cli

import (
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
		if stages := found.Spec.Stages; len(stages) == 1 && (stages[0].Stdin || stages[0].Terminal) {
			// Nothing on stdin must not end the task's.
			how := interaction{stdin: !stdinIsNull(), terminal: stages[0].Terminal}
			f := tether(ctx, api, console, id, &style, how, true)
			return f.untie(f.accompany(signals))
		}
		place, err := api.Rejoin(ctx, id)
		if err != nil {
			return err
		}
		f := newFollower(api, console, &allotv1.WatchJobRequest{Job: id, Follow: true}, &style)
		f.job.Store(found.Job)
		f.resume(place)
		return f.start(ctx).accompany(signals)
	}
	return cmd
}

// accompany is observe that ends as `run` does.
func (f *follower) accompany(signals <-chan os.Signal) error {
	if err := f.observe(signals); err != nil {
		return err
	}
	return f.conclude()
}
