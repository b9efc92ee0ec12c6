package follow

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/cli/exit"
	"github.com/allot/allot/internal/cli/term"
	"github.com/allot/allot/internal/cli/view"
	"github.com/allot/allot/internal/model/job"
)

// CancelTimeout is how long an interrupted `run` tries to reach its server.
const CancelTimeout = 10 * time.Second

// ErrUnfinished says that a watch ended before its job had.
var ErrUnfinished = errors.New("the server stopped reporting before the job had ended")

// Foreground follows the job that this command has just submitted as spec, and returns what `run` exits with.
// See awaitOrCancel for what signals do. canDetach is false if the job cannot outlive the command.
func (f *Follower) Foreground(ctx context.Context, spec *job.Spec, how Interaction, signals <-chan os.Signal, canDetach bool) error {
	if how.Wanted() {
		f.interact(Interaction{Stdin: true, Terminal: how.Terminal}, spec.Stages[0].Gang, false)
		defer f.stdio.close()
	} else {
		f.printer.submitted(spec)
		// Only spark-submit follows one task. Its caller would take an error for a failed application, and run it again.
		// Whoever submits an elastic gang has asked for its restarts.
		f.printer.integrity.restartsExpected = f.request.GetTask() != nil || len(f.printer.elastic) > 0
	}
	f.keepsFiles = spec.KeepsFiles()
	if spec.Stages[0].Piped {
		f.piped = &pipedReader{Follower: f}
	}
	return f.Start(ctx).awaitOrCancel(ctx, signals, canDetach)
}

// awaitOrCancel waits for a job that this command submitted, and returns the job's exit code. A first
// interrupt cancels the job, a second kills it, and a third stops waiting. A hang-up or a closed stdout
// detaches or, if the job cannot outlive the command, cancels it.
func (f *Follower) awaitOrCancel(ctx context.Context, signals <-chan os.Signal, canDetach bool) error {
	var (
		cancels int
		left    error // the hang-up or the closed stdout, once there has been one
		broken  = f.broken
	)
	for {
		var interrupt error
		select {
		case err := <-f.done:
			if err != nil {
				return err
			}
			return cmp.Or(left, f.conclude(ctx))
		case err := <-broken:
			left, broken = exit.BrokenStdout(err), nil
		case sig := <-signals:
			// While a terminal session is disconnected, Ctrl-C was probably meant for a program within it. So it
			// detaches, and does not cancel the job.
			if sig == syscall.SIGHUP || sig == syscall.SIGINT && f.stdio != nil && f.stdio.Terminal && f.stdio.disconnected() {
				left = exit.Signalled(sig)
			} else {
				interrupt = exit.Signalled(sig)
			}
		}
		switch {
		case interrupt == nil && canDetach:
			return f.detach(left)
		case interrupt == nil && cancels > 0:
			continue
		case cancels == 2:
			return interrupt
		}
		if err := f.cancel(ctx, signals, cancels > 0); err != nil {
			return err
		}
		cancels++
	}
}

func (f *Follower) cancel(ctx context.Context, signals <-chan os.Signal, force bool) error {
	ctx, stop := context.WithTimeout(ctx, CancelTimeout)
	defer stop()
	id := f.request.GetJob()
	if _, err := f.api.CancelJob(ctx, &allotv1.CancelJobRequest{Job: id, Force: force}); err != nil {
		return fmt.Errorf("job %d was not cancelled, and may go on: %w", id, err)
	}
	// Wrappers such as timeout deliver one interrupt twice. The copy is dropped, or it would kill the job
	// at once.
	select {
	case <-signals:
	default:
	}
	if force {
		f.note("killing job %d", id)
	} else {
		f.note("cancelling job %d; interrupt again to kill it at once", id)
	}
	return nil
}

// conclude says how the job ended, and returns what to exit with: the job's code or, if
// that is 0 and the output is not whole, an error.
func (f *Follower) conclude(ctx context.Context) error {
	f.summarise()
	code, incomplete := exitOf(f.job.Load()), f.printer.integrity.checkRun(f.repeats(ctx))
	if code != nil && incomplete != nil {
		f.note("%s", incomplete)
	}
	return cmp.Or(code, incomplete)
}

// repeats returns how many bytes a restart has doubled in a file or a pipe. There are none if the job has
// kept files: its tasks went on from those, and have only begun with the same words.
func (f *Follower) repeats(ctx context.Context) int64 {
	repeated := f.printer.integrity.repeats(f.job.Load().GetRetryTime() != nil)
	if repeated == 0 || term.StdoutIsTerminal() {
		return 0
	}
	ctx, stop := context.WithTimeout(ctx, CancelTimeout)
	defer stop()
	if kept, _ := f.api.SummarizeFiles(ctx, &allotv1.SummarizeFilesRequest{Job: f.request.GetJob()}); kept.GetFiles() > 0 {
		return 0
	}
	return repeated
}

// summarise says how the job ended, unless it has one task that succeeded or whose failure the printer
// has just noted.
func (f *Follower) summarise() {
	j := view.NewJob(f.job.Load())
	if j.Counts.Total() == 1 && (j.State == job.Succeeded || j.State == job.Failed && f.printer.failedLast) {
		return
	}
	f.note("%s", view.Summary(j))
}

// exitOf returns what `run` and `wait` exit with for a job that has ended.
func exitOf(j *allotv1.Job) error {
	switch {
	case j == nil || j.ExitCode == nil:
		return ErrUnfinished
	case j.GetExitCode() == 0:
		return nil
	default:
		return exit.Code(j.GetExitCode())
	}
}
