package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/model/job"
)

// cancelPatience is how long an interrupted `run` tries to reach its server.
const cancelPatience = 10 * time.Second

var errUnfinished = errors.New("the server stopped reporting before the job had ended")

// foreground follows the job that this command has just submitted as spec, and returns what `run` exits with.
// See awaitOrCancel for what signals do. canDetach is false if the job cannot outlive the command.
func (f *follower) foreground(ctx context.Context, spec *job.Spec, how interaction, signals <-chan os.Signal, canDetach bool) error {
	if how.wanted() {
		f.interact(interaction{stdin: true, terminal: how.terminal}, false)
		defer f.remote.close()
	} else {
		f.transcript.damage.submitted(spec)
		// Only spark-submit follows one task. Its caller would take an error for a failed application, and run it again.
		f.transcript.damage.restartsExpected = f.request.GetTask() != nil
	}
	if spec.Stages[0].Piped {
		f.piped = &pipedReader{follower: f}
	}
	return f.start(ctx).attend(ctx, signals, canDetach)
}

// attend stays with a job that this command submitted, and returns the job's
// exit code. An interrupt cancels it, a second kills it, and a third gives up.
// A hang-up or a closed stdout detaches or, if the job cannot outlive the
// command, cancels.
func (f *follower) attend(ctx context.Context, signals <-chan os.Signal, canDetach bool) error {
	var (
		cancels int
		left    error // why the user is no longer there
		broken  = f.broken
	)
	for {
		var interrupt error
		select {
		case err := <-f.done:
			if err != nil {
				return err
			}
			return cmp.Or(left, f.conclude())
		case err := <-broken:
			left, broken = brokenStdout(err), nil
		case sig := <-signals:
			// Ctrl-C at a terminal that has lost its job is meant for some program there.
			if sig == syscall.SIGHUP || sig == syscall.SIGINT && f.remote != nil && f.remote.terminal && f.remote.stranded() {
				left = signalled(sig)
			} else {
				interrupt = signalled(sig)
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

func (f *follower) cancel(ctx context.Context, signals <-chan os.Signal, force bool) error {
	ctx, stop := context.WithTimeout(ctx, cancelPatience)
	defer stop()
	id := f.request.GetJob()
	if _, err := f.api.CancelJob(ctx, &allotv1.CancelJobRequest{Job: id, Force: force}); err != nil {
		return fmt.Errorf("job %d was not cancelled, and may go on: %w", id, err)
	}
	// Wrappers such as timeout deliver one interrupt twice, which must not force.
	select {
	case <-signals:
	default:
	}
	if force {
		f.tell("killing job %d", id)
	} else {
		f.tell("cancelling job %d; interrupt again to kill it at once", id)
	}
	return nil
}

// conclude says how the job ended, and returns what to exit with: the job's code or, if
// that is 0 and the output is not whole, an error.
func (f *follower) conclude() error {
	f.summarise()
	code, incomplete := exitOf(f.job.Load()), f.transcript.damage.ofRun()
	if code != nil && incomplete != nil {
		f.tell("%s", incomplete)
	}
	return cmp.Or(code, incomplete)
}

// summarise says how the job ended, unless the transcript has said it all.
func (f *follower) summarise() {
	j := viewJob(f.job.Load())
	if j.Counts.total() == 1 && (j.State == job.Succeeded || j.State == job.Failed && f.transcript.failedLast) {
		return
	}
	f.tell("%s", summary(j))
}

// summary says how a job ended, and what became of each stage that was cut short.
func summary(j jobView) string {
	text := fmt.Sprintf("job %d %s", j.ID, verb(j.State))
	if j.Counts.total() > 1 {
		if !j.Started.IsZero() {
			text += " after " + j.length()
		}
		text += " (" + j.Counts.String() + ")"
	}
	text = because(text, j.Note)
	for _, stage := range j.Stages {
		if len(j.Stages) > 1 && stage.Note != "" && stage.Note != j.Note {
			text += "\n  " + because(fmt.Sprintf("stage %s %s", stage.Name, verb(stage.State)), stage.Note)
		}
	}
	return text
}

// exitOf returns what `run` and `wait` exit with for a job that has ended.
func exitOf(j *allotv1.Job) error {
	switch {
	case j == nil || j.ExitCode == nil:
		return errUnfinished
	case j.GetExitCode() == 0:
		return nil
	default:
		return exitCode(j.GetExitCode())
	}
}
