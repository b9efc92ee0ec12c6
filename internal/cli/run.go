package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"syscall"

	"github.com/spf13/cobra"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/cli/client"
	"github.com/allot/allot/internal/cli/exit"
	"github.com/allot/allot/internal/cli/follow"
	"github.com/allot/allot/internal/cli/local"
	"github.com/allot/allot/internal/cli/term"
	"github.com/allot/allot/internal/cli/view"
	"github.com/allot/allot/internal/config/jobfile"
	"github.com/allot/allot/internal/files/home"
	"github.com/allot/allot/internal/files/workdir"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/protocol/launch"
	"github.com/allot/allot/internal/protocol/report"
	"github.com/allot/allot/internal/worker/rlimit"
)

// runner holds the flags of `allot run`, and carries the command out. Its methods that submit the job
// are in submit.go.
type runner struct {
	cmd     *cobra.Command
	console *term.Console

	file    string
	detach  bool
	local   bool
	dry     bool
	tree    *workdir.Tree    // the files of the job's snapshot; nil if it has none
	watched *allotv1.TaskRef // the task whose output is printed; nil for all
	style   follow.Style
	how     follow.Interaction
	job     *jobfile.Flags
	cluster *clusterFlags

	unrescued error // why the files of a --local job could not be brought out of its cluster
}

func newRunCommand() *cobra.Command {
	r := &runner{cluster: newClusterFlags().worker().server()}
	r.cmd = &cobra.Command{
		Use:   "run [flags] [--] COMMAND [ARG...]",
		Short: "Run a job, and stay with it until it ends",
		Long: `Run a command, or the job in a file, and print its output as it comes. The command
gets its arguments untouched, this environment and this directory. If no server
runs, one is started in the background.

Ctrl-C cancels the job, and a second kills it at once. A hang-up or a closed stdout
leaves it running. allot exits with the task's own code, with 1 if any of several
tasks failed, and with 125 for an error of its own.`,
		Example: `  allot run --gpu 0.25 -- python train.py
  allot run --gpu 0.5 --matrix lr=0.1,0.01 --prefix -- python train.py --lr {lr}
  allot run --gang --tasks 2 --gpu 4 -- torchrun train.py
  allot run -it --gpu 1 -- bash
  allot run -d -f job.yaml
  allot run --local --declare gpu=4 --tasks 8 --gpu 0.5 -- printenv ALLOT_GPU`,
		Annotations:           map[string]string{passesExitCode: ""},
		DisableFlagsInUseLine: true,
		RunE:                  func(cmd *cobra.Command, args []string) error { return r.run(cmd.Context(), args) },
	}
	flags := r.cmd.Flags()
	flags.SetInterspersed(false)
	flags.SortFlags = false
	flags.StringVarP(&r.file, "file", "f", "", "the job `file`, or - for stdin; flags override its keys")
	r.bindJobFlags()
	flags.BoolVar(&r.local, "local", false, "use a throw-away cluster that ends with the command; the flags below describe it")
	flags.AddFlagSet(r.cluster.set)
	return r.cmd
}

// bindJobFlags adds the flags that `run` and `rerun` share.
func (r *runner) bindJobFlags() {
	flags := r.cmd.Flags()
	flags.BoolVarP(&r.detach, "detach", "d", false, "print only the job's id, and return")
	flags.BoolVar(&r.dry, "dry-run", false, "print the tasks and whether they could start now, and submit nothing")
	r.how.BindFlags(flags)
	r.style.BindFlags(flags)
	r.job = jobfile.BindFlags(flags)
}

func (r *runner) run(ctx context.Context, command []string) error {
	switch {
	case len(command) == 0 && r.file == "":
		return usageError(r.cmd, errors.New("there is no command to run: give one after --, or a job file with -f"))
	case r.local && r.detach:
		return errors.New("a --local cluster ends with the command, so -d cannot leave a job in it")
	case !r.local && r.cluster.given() != "":
		return fmt.Errorf("%s describes a cluster, not a job: add --local, or give it to `allot up`", r.cluster.given())
	}
	local.PutOffFirstCollection()
	spec, err := r.load(command)
	if err != nil {
		return err
	}
	r.warnOfBareFile(spec)
	r.tree, err = scanSnapshot(ctx, spec)
	if err != nil {
		return err
	}
	r.console = term.NewConsole()
	if r.detach && r.how.Wanted() {
		defer term.WarnOfUnreadInput(r.console, "after -d, `allot attach` does that")()
	} else if !r.how.Wanted() {
		defer term.WarnOfUnreadInput(r.console, "add -i for that")()
	}
	if r.local {
		return r.runLocal(ctx, spec)
	}
	return r.runOnServer(ctx, spec)
}

// runOnServer runs the job on the user's server, which it starts if need be.
func (r *runner) runOnServer(ctx context.Context, spec *job.Spec) error {
	api, err := client.Dial()
	if err != nil {
		return err
	}
	if r.dry && len(spec.AfterJobs) == 0 && local.WouldStartFresh(ctx, api) {
		// A dry run must leave no server behind, so it asks a throw-away cluster with the same settings.
		r.console.Note("no server is running, so this is for the one that `allot run` would start on this machine")
		return r.runLocal(ctx, spec)
	} else if r.dry {
		return r.submit(ctx, api, spec, nil)
	}
	started, err := local.Ensure(ctx, api)
	if err != nil {
		return err
	}
	r.noteStarted(api, started)
	api.OnOutage = r.restartOnOutage(api)
	return r.submit(ctx, api, spec, exit.CatchSignals())
}

func (r *runner) load(command []string) (*job.Spec, error) {
	r.setCommand(command)
	spec, err := jobfile.Load(r.file, r.job)
	if err != nil {
		return nil, err
	}
	spec.Dir, err = os.Getwd()
	if err != nil {
		return nil, fmt.Errorf("finding the directory for the job: %w", err)
	}
	if err := refuseBatchScripts(spec); err != nil {
		return nil, err
	}
	return spec, r.complete(spec)
}

// setCommand gives the job's flags their command and, unless the task is to read it, stdin.
func (r *runner) setCommand(command []string) {
	r.job.Command, r.job.Stdin = command, r.cmd.InOrStdin()
	if r.how.Wanted() {
		r.job.Stdin = nil
	}
}

// complete adds to a job what it inherits from this process, and warns of likely mistakes in it.
func (r *runner) complete(spec *job.Spec) error {
	if err := r.how.Apply(spec, r.style); err != nil {
		return err
	}
	spec.Environ = os.Environ()   // Main has removed allot's secrets from it
	umask := syscall.Umask(0o077) // it can only be read by setting it
	syscall.Umask(umask)
	spec.Umask, spec.ProcessLimits = new(uint32(umask)), rlimit.Inherited()
	here, _ := os.Getwd() // without one, no relative path means anything
	home.Anchor(spec.Environ, here)
	warn(r.cmd, view.Map(spec.Warnings(), report.Text))
	return nil
}

// warnOfBareFile warns of a command that names a file here, but would not start it. Its task says the same,
// though perhaps only after hours of waiting. It is no error, since a node may have a program of that name.
func (r *runner) warnOfBareFile(spec *job.Spec) {
	stage := &spec.Stages[0]
	word := stage.RoleOf(0).Command[0]
	if _, err := exec.LookPath(word); err == nil || stage.Cwd != "" {
		return
	}
	if how := launch.HowToRun(word, spec.Dir); how != "" {
		note(r.cmd, "warning: %s", report.Text(word+" is not a program here; "+how))
	}
}

// runLocal runs the job on a cluster within this process.
func (r *runner) runLocal(ctx context.Context, spec *job.Spec) error {
	flags, err := r.cluster.parsed()
	if err != nil {
		return err
	}
	if r.local { // without --local this is a dry run, for the cluster that a bare `up` would start
		flags.Partition = spec.Stages[0].Partition
	}
	signals := exit.CatchSignals()
	starting, started := exit.UntilSignal(ctx, signals, 0)
	cluster, err := local.StartThrowaway(starting, flags, newLog(r.cmd, slog.LevelError))
	if interrupt := started(); err != nil {
		return cmp.Or(interrupt, err)
	} else if interrupt != nil {
		return cmp.Or(cluster.Discard(), interrupt)
	}
	warn(r.cmd, cluster.Warnings)

	ctx, stop := context.WithCancel(ctx)
	go func() { <-cluster.Done(); stop() }()
	api := client.New(client.InHome(cluster.Home))
	err = r.submit(ctx, api, spec, signals)
	stop()
	api.Close()
	if r.unrescued != nil {
		return errors.Join(fmt.Errorf("%w; the job's files stay in its cluster: with %s=%s, run `allot up` and `allot fetch 1`",
			r.unrescued, home.Variable, cluster.Home), cluster.Stop())
	}
	return cmp.Or(cluster.Discard(), err)
}

// noteStarted tells the user that this command has started a cluster, unless started is nil.
func (r *runner) noteStarted(api *client.Client, started *local.Started) {
	switch {
	case started == nil:
		return
	case started.Restarted:
		r.console.Note("the server in %s had died; started it again", api.Address.Home)
	default:
		r.console.Note("started a server in the background; `allot down` stops it")
	}
	if home.StandsIn() {
		r.console.Note("warning: the machine's server in %s is stopped, so this one is your own; once that is back, reach this one with %s=%s",
			home.MachineWide, home.Variable, api.Address.Home)
	}
	for _, warning := range started.Warnings {
		r.console.Note("warning: %s", warning)
	}
}

// restartOnOutage returns a client's OnOutage that notes the outage, and restarts the home's background
// cluster if it has died.
func (r *runner) restartOnOutage(api *client.Client) func(context.Context, int, error) {
	const restartEvery = 20 // calls to the lost server, between tries to restart it
	noteOutage := follow.NoteOutages(r.console)
	return func(ctx context.Context, try int, cause error) {
		noteOutage(ctx, try, cause)
		if try%restartEvery != 1 {
			return
		}
		started, err := local.Restart(ctx, api.Address.Home)
		if err != nil && try == 1 && ctx.Err() == nil {
			r.console.Note("the server has died, and did not start again: %s", client.ErrorText(err))
		}
		r.noteStarted(api, started)
	}
}
