package step

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/cli/client"
	"github.com/allot/allot/internal/cli/exit"
	"github.com/allot/allot/internal/cli/follow"
	"github.com/allot/allot/internal/cli/term"
	"github.com/allot/allot/internal/compat/slurm/allocation"
	"github.com/allot/allot/internal/compat/slurm/option"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/protocol/duplex"
	"github.com/allot/allot/internal/protocol/taskenv"
	"github.com/allot/allot/internal/worker/rlimit"
)

const (
	// killWait is Slurm's time between SIGTERM and SIGKILL.
	killWait = job.DefaultGrace
	// leaveWait is how long srun waits for a node that may be out of reach, once it has nothing more to do.
	leaveWait = 5 * time.Second
	// maxTasksOutside is the most tasks of a step that is started from outside its allocation. The server
	// gives a user 200 streams.
	maxTasksOutside = 128
	killedCode      = 128 + int(syscall.SIGKILL)
)

// Srun is one call of srun.
type Srun struct {
	Job     *Job
	Options *option.Options
	Request *allotv1.StepRequest
	// Own is set if the allocation was made for this step, and so has its environment and directory.
	Own bool
	// Image is set if the step names one. With Own, the allocation has it instead.
	Image *allotv1.Image
	// Signals are those that CatchSignals has returned.
	Signals chan os.Signal

	step    *allotv1.Step
	tasks   []*task
	started []sync.WaitGroup // for each of the step's nodes, its tasks that have yet to start there
}

// task is a task and its stream.
type task struct {
	allocation.Task
	*stream

	attempt int64
	code    int
	lost    error // why its exit code never came
}

// CatchSignals returns a channel of the signals that srun passes on to its tasks.
func CatchSignals() chan os.Signal {
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) // a write then fails instead
	signals := make(chan os.Signal, 4)
	for _, sig := range []os.Signal{syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGALRM} {
		if !signal.Ignored(sig) {
			signal.Notify(signals, sig)
		}
	}
	return signals
}

// Run runs the step, and returns the highest of its tasks' exit codes.
func (r *Srun) Run(ctx context.Context) (code int, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	leader, err := r.Job.attemptAt(ctx, 0)
	if err != nil {
		return 0, err
	}
	reservation := open(ctx, r.Job.API, r.Job.ID, &allotv1.Opening{Attempt: leader, Step: r.Request})
	defer r.leave(ctx, reservation, CatchSignals())
	if err := r.awaitStep(reservation); err != nil {
		return 0, err
	}
	tasks := allocation.Tasks(r.step)
	if r.Job.API.Address.Inside == nil && len(tasks) > maxTasksOutside {
		return 0, fmt.Errorf("a step of %d tasks is more than the limit of %d outside a job: start it from a script, with sbatch", len(tasks), maxTasksOutside)
	}
	r.started = make([]sync.WaitGroup, len(r.step.Nodes))
	if r.Options.Pty {
		return r.runOnTerminal(ctx, tasks)
	}
	return r.runPiped(ctx, tasks)
}

// leave ends the step. signals has all since it was asked for.
func (r *Srun) leave(ctx context.Context, reservation *stream, signals <-chan os.Signal) {
	leaving, stop := context.WithTimeout(ctx, leaveWait)
	defer stop()
	for _, t := range r.tasks {
		t.hangUp(leaving)
	}
	if !r.Own { // otherwise the whole allocation is given back next
		reservation.giveBack(0, signals, func() { r.inform("job %s is out of reach; waiting to end the step", r.jobName()) })
	}
	reservation.hangUp(leaving)
}

// awaitStep waits until the leader has given the step its resources.
func (r *Srun) awaitStep(reservation *stream) error {
	r.step = new(allotv1.Step)
	notes, answered := make(chan string, 1), make(chan error, 1)
	go func() { answered <- reservation.readAnswer(r.step, func(note string) { notes <- note }) }()
	var (
		busy   string
		giveUp <-chan time.Time
	)
	for {
		select {
		case busy = <-notes:
			if r.Options.Immediate {
				giveUp = time.After(r.Options.ImmediateWait)
			} else {
				r.inform("Job %s step creation temporarily disabled, retrying (%s)", r.jobName(), busy)
			}
		case <-giveUp:
			return r.refusal(errors.New(busy))
		case sig := <-r.Signals:
			if isTerminating(sig) {
				return exit.Signalled(sig)
			}
		case err := <-answered:
			if err != nil {
				return r.refusal(err)
			}
			if busy != "" {
				r.inform("Step created for job %s", r.jobName())
			}
			return nil
		}
	}
}

func (r *Srun) jobName() string {
	if r.Own {
		return fmt.Sprint(r.Job.ID)
	}
	return r.Options.JobID
}

func (r *Srun) refusal(cause error) error {
	return fmt.Errorf("Unable to create step for job %s: %w", r.jobName(), cause) //nolint:staticcheck // these are Slurm's words
}

func (r *Srun) inform(format string, args ...any) {
	if !r.Options.Quiet {
		fmt.Fprintf(os.Stderr, "srun: "+format+"\n", args...)
	}
}

// opening returns what opens the stream of a task, whose files are those of files.
func (r *Srun) opening(ctx context.Context, t allocation.Task, files *allotv1.StepTask) (_ *allotv1.Opening, err error) {
	o, env := r.Options, taskenv.Parse(nil)
	if !r.Own {
		env = taskenv.Parse(o.Export.ApplyToStep(os.Environ()))
		files.Dir, err = filepath.Abs(o.Chdir)
		if err != nil {
			return nil, err
		}
		env.Set("PWD", files.Dir)
		files.Umask, files.ProcessLimits = ownUmask(), ownLimits(o.Propagate)
		if !env.Has("SLURM_JOB_ID") || o.Flagged("jobid") {
			allocation.NameJob(env, r.step.Allocation)
		}
	}
	allocation.NameTask(env, t, r.Request)
	if o.Flagged("job-name") {
		env.Set("SLURM_JOB_NAME", o.JobName)
	}
	for _, name := range []string{"SLURM_NNODES", "SLURM_NTASKS", "SLURM_NPROCS", "SLURM_TASKS_PER_NODE"} {
		if value, set := os.LookupEnv(name); set && o.PreserveEnv {
			env.Set(name, value)
		}
	}
	files.Step, files.Env, files.Extends, files.Gpus = r.step.Id, env.Entries(), r.Own, r.gpusOf(t)
	files.Image = r.Image
	attempt, err := r.Job.attemptAt(ctx, t.Node().Position)
	return &allotv1.Opening{Attempt: attempt, Command: &allotv1.Command{Args: o.Command, Task: files}}, err
}

// gpusOf returns the GPUs that a task sees. As in Slurm, --ntasks-per-gpu binds each task to one, and
// --gpu-bind overrules both that and --gpus-per-task.
func (r *Srun) gpusOf(t allocation.Task) []int32 {
	binding := r.Options.GPUBinding
	if binding.Text == "" {
		binding.TasksPerGPU = r.Options.TasksPerGPU
	}
	if len(r.step.Nodes) == 1 && len(t.Node().Ranks) == 1 || binding.Text == "" && r.Request.GetGpusPerTask() > 0 {
		return t.GPUs(r.Request)
	}
	return binding.Choose(slices.Compact(slices.Sorted(slices.Values(t.Node().Gpus))), t.LocalID)
}

// ownUmask returns this process's umask, which can only be read by setting it.
var ownUmask = sync.OnceValue(func() *uint32 {
	umask := syscall.Umask(0o077)
	syscall.Umask(umask)
	return new(uint32(umask))
})

// ownLimits returns some of this process's soft limits, which a script may have changed for its steps.
func ownLimits(names []job.ProcessLimit) map[string]uint64 {
	limits := map[string]uint64{}
	for name, soft := range rlimit.Inherited() {
		if slices.Contains(names, name) {
			limits[string(name)] = soft
		}
	}
	return limits
}

// start starts a task, and sends it to ended once out has had all its output.
func (r *Srun) start(ctx context.Context, planned allocation.Task, files *allotv1.StepTask, out *printer, ended chan<- *task) error {
	opening, err := r.opening(ctx, planned, files)
	if err != nil {
		return err
	}
	t := &task{Task: planned, attempt: opening.Attempt, stream: open(ctx, r.Job.API, r.Job.ID, opening)}
	r.tasks = append(r.tasks, t)
	r.started[t.NodeID].Add(1)
	go func() {
		t.Start()
		r.started[t.NodeID].Done()
		piece, err := t.Read()
		for ; err == nil && !piece.EOF; piece, err = t.Read() {
			out.print(piece.Stderr, piece.Data)
		}
		out.flush()
		t.Close(duplex.HangUp{})
		t.code, t.lost = int(piece.ExitCode), err
		ended <- t
	}()
	return nil
}

func (r *Srun) runPiped(ctx context.Context, tasks []allocation.Task) (int, error) {
	out := newOutput(r.Options, r.step)
	defer out.close()
	in, err := openInput(r.Options, tasks)
	if err != nil {
		return 0, err
	}
	ended := make(chan *task, len(tasks))
	for _, t := range tasks {
		files := &allotv1.StepTask{Input: in.remoteFile(t)}
		printer, err := out.route(t, files)
		if err == nil {
			err = r.start(ctx, t, files, printer, ended)
		}
		if err != nil {
			return 0, err
		}
	}
	go in.feed(r.tasks)
	return r.await(ctx, ended, out.broken), nil
}

// runOnTerminal gives the first task this command's terminal. As in Slurm, the others have no stdio, and
// here they end with the first.
func (r *Srun) runOnTerminal(ctx context.Context, tasks []allocation.Task) (int, error) {
	ended := make(chan *task, len(tasks))
	for _, t := range tasks[1:] {
		if err := r.start(ctx, t, &allotv1.StepTask{Input: os.DevNull, Output: os.DevNull}, discard(), ended); err != nil {
			return 0, err
		}
	}
	opening, err := r.opening(ctx, tasks[0], new(allotv1.StepTask))
	if err != nil {
		return 0, err
	}
	opening.Command.Terminal, opening.Command.Term = term.Size(), term.Type()
	err = follow.Join(ctx, r.Job.API, term.NewConsole(), client.NewStream(r.Job.ID, opening), follow.Interaction{Stdin: true, Terminal: true})
	if code, exited := errors.AsType[exit.Code](err); exited {
		return int(code), nil
	}
	return 0, err
}

// await waits for the tasks, passes signals on to them, and returns the highest exit code.
func (r *Srun) await(ctx context.Context, ended <-chan *task, broken <-chan struct{}) (code int) {
	var (
		overdue, kill, giveUp <-chan time.Time
		interrupted           bool
	)
	var timeUp <-chan time.Time
	if limit := r.Options.Time; limit > 0 && !r.Own {
		timeUp = time.After(limit)
	}
	terminate := func() {
		if kill == nil {
			r.signal(ctx, syscall.SIGTERM)
			kill = time.After(killWait)
		}
	}
	killNow := func() {
		r.signal(ctx, syscall.SIGKILL)
		giveUp = time.After(leaveWait)
	}
	for left := len(r.tasks); left > 0; {
		select {
		case t := <-ended:
			left, code = left-1, max(code, r.report(t))
			if wait := r.Options.WaitAfterFirstExit; wait > 0 && overdue == nil {
				overdue = time.After(wait)
			}
			// The others would wait for ever for a task that was lost, or never started.
			if left > 0 && kill == nil && (t.code != 0 && r.Options.KillOnBadExit || duplex.CauseOf(t.lost) == allotv1.HangUpCause_HANG_UP_CAUSE_FAILED) {
				r.inform("Terminating StepId=%d.%d", r.step.Allocation.Number, r.step.Id)
				terminate()
			}
		case <-overdue:
			r.inform("First task exited %v ago", r.Options.WaitAfterFirstExit)
			terminate()
		case <-timeUp:
			fmt.Fprintf(os.Stderr, "srun: error: *** STEP %d.%d CANCELLED DUE TO TIME LIMIT ***\n", r.step.Allocation.Number, r.step.Id)
			terminate()
		case <-broken:
			broken = nil
			terminate()
		case <-kill:
			killNow()
		case <-giveUp:
			return max(code, killedCode)
		case sig := <-r.Signals:
			switch {
			case sig == syscall.SIGTERM || sig == syscall.SIGHUP:
				terminate()
			case sig == syscall.SIGINT && interrupted:
				killNow()
			default:
				interrupted = interrupted || sig == syscall.SIGINT
				r.signal(ctx, sig.(syscall.Signal))
			}
		}
	}
	return code
}

// report says how a task ended, unless it succeeded, and returns its exit code.
func (r *Srun) report(t *task) int {
	how := fmt.Sprint("Exited with exit code ", t.code)
	switch {
	case t.lost != nil:
		t.code, how = killedCode, t.lost.Error()
	case t.code == 0:
		return 0
	}
	fmt.Fprintf(os.Stderr, "srun: error: %s: task %d: %s\n", allocation.NodeName(r.step.Allocation, t.Node().Position), t.Rank, how)
	return t.code
}

// signal sends a signal to the step's tasks on each node, once they have started there.
func (r *Srun) signal(ctx context.Context, sig syscall.Signal) {
	request := &allotv1.SignalRequest{Signal: strings.TrimPrefix(unix.SignalName(sig), "SIG"), Step: &r.step.Id}
	for _, t := range r.tasks {
		if t.LocalID == 0 {
			go func() {
				r.started[t.NodeID].Wait()
				_ = Signal(ctx, r.Job.API, r.Job.ID, []int64{t.attempt}, request) // the tasks' own streams report a node that has gone
			}()
		}
	}
}

// isTerminating reports whether a signal ends a command that has nothing to pass it on to.
func isTerminating(sig os.Signal) bool {
	return slices.Contains([]os.Signal{syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM}, sig)
}
