package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/cli/follow"
	"github.com/allot/allot/internal/cli/term"
	"github.com/allot/allot/internal/cli/view"
	"github.com/allot/allot/internal/compat/spark"
	"github.com/allot/allot/internal/config/jobfile"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/protocol/taskenv"
)

// sparkJobFlags are the flags of `run` that suit a Spark application.
var sparkJobFlags = []string{
	"priority", "after-job", "partition", "require", "gpu-model", "time", "grace", "preemptible", "immediate", "wait-for-nodes", "snapshot",
}

// sparkSubmitter turns a call of spark-submit into a job, which its runner submits.
type sparkSubmitter struct {
	runner
	spark   *spark.Flags
	shell   spark.Shell // empty for an application
	dryRun  bool
	version bool
}

func newSparkSubmitCommand() *cobra.Command {
	return newSparkSubmitter(&cobra.Command{
		Use:   "spark-submit [flags] APPLICATION [ARG...]",
		Short: "Run a Spark application, with spark-submit's flags and settings",
		Long: `Run a Spark application as one gang: a driver, and executors that are replaced if
they fail. Each gets the cores, memory and devices that Spark's settings ask for.
With spark.dynamicAllocation.enabled=true, executors come and go with the work.
Spark is found through SPARK_HOME or PATH, and must be at the same path on the nodes.

The driver's output is printed as it comes, and allot exits with its code. Ctrl-C
cancels the job. ` + "`allot logs JOB.1`" + ` has the first executor's output.`,
		Example: `  allot spark-submit --queue research --num-executors 4 \
    --conf spark.executor.resource.gpu.amount=1 --conf spark.task.resource.gpu.amount=0.25 train.py
  allot spark-submit --dry-run --properties-file etl.conf --class com.example.Etl etl.jar`,
	}).cmd
}

// newSparkSubmitter completes cmd with the flags that Spark's commands share.
func newSparkSubmitter(cmd *cobra.Command) *sparkSubmitter {
	s := &sparkSubmitter{}
	s.cmd, s.watched = cmd, &allotv1.TaskRef{} // the driver
	cmd.DisableFlagsInUseLine = true
	cmd.RunE = func(cmd *cobra.Command, args []string) error { return s.run(cmd.Context(), args) }
	flags := s.cmd.Flags()
	flags.SetInterspersed(false)
	flags.SortFlags = false
	s.spark = spark.BindFlags(flags)
	flags.BoolVar(&s.version, "version", false, "print Spark's version")
	flags.BoolVar(&s.dryRun, "dry-run", false, "show the job, an executor's task slots and what would be idle, and submit nothing")
	flags.BoolVarP(&s.detach, "detach", "d", false, "print only the job's id, and return")
	flags.BoolVar(&s.style.JSON, "json", false, "print JSON")
	all := pflag.NewFlagSet("job", pflag.ContinueOnError)
	s.job = jobfile.BindFlags(all)
	for _, name := range sparkJobFlags {
		flags.AddFlag(all.Lookup(name))
	}
	return s
}

func (s *sparkSubmitter) run(ctx context.Context, command []string) error {
	if s.shell == "" && len(command) == 0 && s.cmd.Flags().NFlag() == 0 {
		return usageError(s.cmd, errNoApplication)
	}
	install, missing := spark.FindInstall()
	if s.version && missing != nil {
		return missing
	} else if s.version {
		return s.printVersion(install)
	}
	submission, err := s.spark.Submission(install, command)
	if err != nil {
		return err
	}
	submission.Shell = s.shell
	app, err := submission.Application()
	if err != nil {
		return err
	}
	if s.shell == "" {
		missing = cmp.Or(missing, findApplication(command))
	}
	if missing != nil && !s.dryRun {
		return missing
	}
	spec, err := s.jobFor(app, install, command)
	if err != nil {
		return err
	}
	for _, notice := range app.Notices {
		note(s.cmd, "%s", notice)
	}
	warn(s.cmd, app.Warnings)
	if s.dryRun {
		if missing != nil {
			warn(s.cmd, []string{missing.Error()})
		}
		return view.WriteSparkDryRun(s.cmd.OutOrStdout(), app, spec, s.style.JSON)
	}
	s.tree, err = scanSnapshot(ctx, spec)
	if err != nil {
		return err
	}
	s.detach = s.detach || app.Detach
	s.console = term.NewConsole()
	return s.runOnServer(ctx, spec)
}

var errNoApplication = errors.New("there is no application to run: give a jar, a Python file or an R file after the flags")

// findApplication returns an error if there is no application, or if it is a local path that does not
// exist.
func findApplication(command []string) error {
	if len(command) == 0 {
		return errNoApplication
	}
	if path := command[0]; filepath.Ext(path) != "" && !strings.Contains(path, ":") {
		if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("the application %s does not exist", path)
		}
	}
	return nil
}

func (s *sparkSubmitter) jobFor(app *spark.Application, install spark.Install, command []string) (*job.Spec, error) {
	// The flags are loaded as for a job of one command. That command is the shell or the application,
	// which gives the job its default name.
	spec, err := s.load([]string{cmp.Or(string(s.shell), slices.Concat(command, []string{"spark"})[0])})
	if err != nil {
		return nil, err
	}
	plan, err := app.Plan()
	if err != nil {
		return nil, err
	}
	// If a variable is set twice, the later value counts.
	spec.Environ = append(spec.Environ, spark.HomeVariable+"="+install.Home, spark.PlanVariable+"="+plan)
	spec.Name = cmp.Or(strings.ToValidUTF8(app.Name[:min(len(app.Name), job.MaxNameBytes)], ""), string(s.shell), spec.Name)
	spec.Queue, spec.Priority = app.Queue, cmp.Or(spec.Priority, app.Priority)
	stage := &spec.Stages[0]
	stage.Command, stage.Gang, stage.Roles = nil, true, app.Roles()
	if !app.ShareFence {
		if stage.Env == nil {
			stage.Env = map[string]string{}
		}
		stage.Env[taskenv.OwnFence] = "1"
	}
	stage.Partition = cmp.Or(stage.Partition, app.Partition)
	if s.shell != "" {
		s.how = follow.Interaction{Stdin: true, Terminal: term.InForeground()}
	}
	return spec, cmp.Or(s.how.Apply(spec, s.style), spec.Validate())
}

func (s *sparkSubmitter) printVersion(install spark.Install) error {
	cmd := exec.Command(install.Program("spark-submit"), "--version")
	cmd.Env, cmd.Stdout, cmd.Stderr = install.Env.Entries(), s.cmd.OutOrStdout(), s.cmd.ErrOrStderr()
	return cmd.Run()
}
