package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"connectrpc.com/connect"
	"github.com/spf13/cobra"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/cli/client"
	"github.com/allot/allot/internal/cli/exit"
	"github.com/allot/allot/internal/cli/follow"
	"github.com/allot/allot/internal/cli/term"
	"github.com/allot/allot/internal/compat/slurm/request"
	"github.com/allot/allot/internal/compat/spark"
	"github.com/allot/allot/internal/config/jobfile"
	"github.com/allot/allot/internal/config/yamlkeys"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/protocol/convert"
	"github.com/allot/allot/internal/protocol/report"
)

// rerunner turns an earlier job and flags into a new job, which its runner submits.
type rerunner struct {
	runner
	failed bool
}

func newRerunCommand() *cobra.Command {
	r := &rerunner{}
	r.cmd = &cobra.Command{
		Use:   "rerun JOB [flags] [-- COMMAND [ARG...]]",
		Short: "Submit a job again, with changes",
		Long: `Submit one of your jobs again as a new job, with the flags of ` + "`allot run`" + ` laid over
it, and stay with it as run does. It runs in the same directory, or from the same
snapshot, with your present environment. --snapshot takes a new one.

With --failed, only the tasks that failed or were cancelled run, with the numbers
and parameters that they had. A gang runs whole, and so do the stages after them.`,
		Example: `  allot rerun 12 --failed --memory 16Gi
  allot rerun last --matrix lr=0.003,0.001 --snapshot
  allot rerun 12 --only 7 -- python -m pdb train.py --lr {lr}`,
		Annotations:           map[string]string{passesExitCode: ""},
		DisableFlagsInUseLine: true,
		Args: func(cmd *cobra.Command, args []string) error {
			if dash := cmd.ArgsLenAtDash(); dash >= 0 {
				args = args[:dash]
			}
			return takesJobs(1)(cmd, args)
		},
		RunE: func(cmd *cobra.Command, args []string) error { return r.run(cmd.Context(), args) },
	}
	r.cmd.Flags().SortFlags = false
	r.cmd.Flags().BoolVar(&r.failed, "failed", false, "run only the tasks that failed or were cancelled")
	r.bindJobFlags()
	return r.cmd
}

func (r *rerunner) run(ctx context.Context, args []string) error {
	if flag := r.job.SweepFlag(); r.failed && flag != "" {
		return fmt.Errorf("--failed and %s each say which tasks to run: keep one", flag)
	}
	api, id, err := client.DialJob(ctx, args)
	if err != nil {
		return err
	}
	earlier, err := r.recall(ctx, api, id)
	if err != nil {
		return err
	}
	slurm := earlier.Stages[0].Slurm
	if slurm != nil && len(args) > 1 {
		return fmt.Errorf("job %d runs its copy of a batch script, and takes no other command: submit that with `allot sbatch`", id)
	}
	r.setCommand(args[1:])
	spec, err := jobfile.Revise(earlier, r.job)
	if err != nil {
		return err
	}
	if err := r.complete(spec); err != nil {
		return err
	}
	if slurm != nil {
		spec.Environ, err = request.Reexport(slurm, spec.Environ)
		if err != nil {
			return err
		}
	}
	r.tree, err = scanSnapshot(ctx, spec)
	if err != nil {
		return err
	}
	r.console = term.NewConsole()
	if r.failed && !r.dry {
		r.console.Note("running %s of job %d again", report.Count(spec.Tasks(), "task"), id)
	}
	if slurm != nil {
		r.console.Note("the script is as job %d submitted it, and its output goes to %s", id, report.Text(slurm.Output))
	}
	sameSnapshot := spec.Snapshot != ""
	if sameSnapshot {
		r.console.Note("the files are those of job %d's snapshot; --snapshot takes them as they are now", id)
	}
	api.OnOutage = r.restartOnOutage(api)
	err = r.submit(ctx, api, spec, exit.CatchSignals())
	if sameSnapshot && connect.CodeOf(err) == connect.CodeNotFound && strings.Contains(err.Error(), spec.Snapshot) {
		return fmt.Errorf("the snapshot of job %d is gone, by `allot rm` or to keep within a budget: --snapshot takes a new one of %s", id, spec.Dir)
	}
	return err
}

// recall returns an earlier job, less what belonged only to its first run.
func (r *rerunner) recall(ctx context.Context, api *client.Client, id int64) (*job.Spec, error) {
	found, err := api.RecallJob(ctx, &allotv1.RecallJobRequest{Job: id, Failed: r.failed})
	if err != nil {
		return nil, err
	}
	spec, err := convert.SpecFromAPI(found.GetSpec())
	if err != nil {
		return nil, err
	}
	stage := &spec.Stages[0]
	switch {
	case slices.ContainsFunc(stage.Roles, func(role job.Role) bool {
		return strings.Contains(strings.Join(role.Command, " "), spark.MemberCommand)
	}):
		return nil, errors.New("a Spark application's settings are in its environment, which is never given back: use `allot spark-submit` or `allot retry`")
	case stage.Slurm != nil && stage.Slurm.Script == "":
		return nil, fmt.Errorf("job %d was held for an srun or an salloc, and has no command of its own: run that again", id)
	}
	if found.GetJob().GetStartTime() != nil {
		spec.StopWaiting()
	}
	if stage.Terminal { // these described the terminal of that day
		for _, name := range []string{"TERM", "COLUMNS", "LINES"} {
			delete(stage.Env, name)
		}
	}
	r.how = cmp.Or(r.how, follow.Interaction{Stdin: stage.Stdin, Terminal: stage.Terminal})
	stage.Stdin, stage.Terminal, stage.Piped = false, false, false
	return spec, nil
}

// showAsFile prints one of the caller's jobs as a job file.
func showAsFile(cmd *cobra.Command, api *client.Client, target client.Ref) error {
	if target.Task != nil {
		return fmt.Errorf("--yaml prints a whole job: write %d", target.Job)
	}
	found, err := api.RecallJob(cmd.Context(), &allotv1.RecallJobRequest{Job: target.Job})
	if err != nil {
		return err
	}
	spec, err := convert.SpecFromAPI(found.GetSpec())
	if err != nil {
		return err
	}
	file, err := jobfile.Write(spec)
	if err != nil {
		return err
	}
	if len(file) > yamlkeys.MaxFileBytes {
		note(cmd, "warning: this is more than a job file may hold; `allot rerun %d` has no such limit", target.Job)
	} else if !jobfile.Expressible(spec) {
		note(cmd, "warning: job %d has settings that a job file cannot hold, such as -i or those of sbatch; `allot rerun %[1]d` keeps them", target.Job)
	}
	_, err = fmt.Fprintf(cmd.OutOrStdout(), "# Job %d, submitted from %s\n%s", target.Job, report.Text(spec.Dir), file)
	return err
}
