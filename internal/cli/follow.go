package cli

import (
	"context"
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/allot/allot/internal/base/pace"

	"golang.org/x/sys/unix"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/cli/client"
	"github.com/allot/allot/internal/protocol/convert"
)

const (
	tick = 200 * time.Millisecond
	// moment is how long something may last before it is worth a note.
	moment = 2 * time.Second
)

// follower watches one job or task for the user.
type follower struct {
	api        *client.Client
	console    *console
	request    *allotv1.WatchJobRequest
	transcript *transcript // nil if output is not wanted
	// For an interactive job: see tether.
	remote  *remote
	prelude func(context.Context) error
	piped   *pipedReader // nil unless the job is piped

	job atomic.Pointer[allotv1.Job]
	// done receives the result of the watch.
	done chan error
	// broken receives why stdout is of no more use. The watch goes on.
	broken chan error
}

// newFollower returns a follower that has yet to be started. With a nil style it prints no output of the job.
func newFollower(api *client.Client, console *console, request *allotv1.WatchJobRequest, style *outputStyle) *follower {
	f := &follower{api: api, console: console, request: request, done: make(chan error, 1), broken: make(chan error, 1)}
	request.Output = style != nil
	if request.Output {
		f.transcript = newTranscript(console, ref{request.GetJob(), request.GetTask()}, *style)
	}
	return f
}

func (f *follower) start(ctx context.Context) *follower {
	go func() { f.done <- f.watch(ctx) }()
	return f
}

func (f *follower) watch(ctx context.Context) error {
	ctx, stop := context.WithCancel(ctx)
	var helpers sync.WaitGroup
	if f.request.GetFollow() {
		helpers.Go(func() { f.showProgress(ctx) })
		helpers.Go(func() { f.explainWaits(ctx) })
		helpers.Go(func() { f.noticeClosedPipe(ctx) })
	}
	err := f.read(ctx)
	stop()
	helpers.Wait()
	if f.transcript != nil {
		f.transcript.finish()
	}
	f.console.setStatus("")
	if failure := f.console.flush(); err == nil && !errors.Is(failure, syscall.EPIPE) {
		return failure
	}
	return err
}

func (f *follower) read(ctx context.Context) error {
	if f.prelude != nil {
		if err := f.prelude(ctx); err != nil {
			return err
		}
	}
	if f.piped != nil {
		return f.piped.alternate(ctx)
	}
	return f.readLog(ctx, func(event *allotv1.WatchEvent) error {
		f.transcript.add(event)
		return nil
	})
}

// readLog watches the job, and passes each event to take until that fails.
func (f *follower) readLog(ctx context.Context, take func(*allotv1.WatchEvent) error) error {
	return f.api.Watch(ctx, f.request, func(response *allotv1.WatchJobResponse) error {
		if response.GetJob() != nil {
			f.job.Store(response.GetJob())
		}
		defer f.flush()
		if f.transcript == nil {
			return nil
		}
		f.transcript.job = f.job.Load()
		for _, event := range response.GetEvents() {
			if err := take(event); err != nil {
				return err
			}
		}
		return nil
	})
}

func (f *follower) flush() {
	if err := f.console.flush(); err != nil {
		f.breaks(err)
	}
}

func (f *follower) breaks(err error) {
	select {
	case f.broken <- err:
	default:
	}
}

// showProgress keeps a bar on the terminal for a job of many tasks.
func (f *follower) showProgress(ctx context.Context) {
	for pace.Sleep(ctx, tick) {
		job := f.job.Load()
		counts, bar := convert.CountsFromAPI(job.GetCounts()), ""
		if width := statusWidth(); width > 0 && counts.Total() > 1 && f.request.GetTask() == nil {
			bar = progressBar(counts, time.Since(job.GetSubmitTime().AsTime()), width)
		}
		f.console.setStatus(bar)
	}
}

// explainWaits says why nothing of the job runs, and again when the reason changes.
func (f *follower) explainWaits(ctx context.Context) {
	var told string
	for pace.Sleep(ctx, moment) {
		if counts := f.job.Load().GetCounts(); counts.GetRunning() > 0 || counts.GetWaiting() == 0 {
			told = ""
			continue
		}
		answer, err := f.api.ExplainJob(ctx, &allotv1.ExplainJobRequest{Job: f.request.GetJob()})
		if err != nil || len(answer.GetWaits()) == 0 || answer.GetJob().GetCounts().GetRunning() > 0 {
			continue // the watch reports errors
		}
		if wait := answer.GetWaits()[0]; wait.GetReason() != told {
			told = wait.GetReason()
			f.console.note("job %d waits: %s", f.request.GetJob(), wait.GetMessage())
		}
	}
}

// noticeClosedPipe finds out that stdout's reader has gone even if the job is
// silent. It is in no hurry, so that a job about to end still gives its exit code.
func (f *follower) noticeClosedPipe(ctx context.Context) {
	closed := false
	for pace.Sleep(ctx, moment/2) {
		if closed {
			f.breaks(syscall.EPIPE)
		}
		fds := []unix.PollFd{{Fd: int32(unix.Stdout)}}
		_, _ = unix.Poll(fds, 0)
		closed = f.transcript != nil && fds[0].Revents&unix.POLLERR != 0 && stdoutIsPipe()
	}
}

// lastJobState returns the job as the server last reported it, or nil before the first report.
func (f *follower) lastJobState() *allotv1.Job { return f.job.Load() }

// printedSoFar returns how many attempts a finished watch has met, whether any of them had output, and an error
// if some of that output is missing.
func (f *follower) printedSoFar() (attempts int, hadOutput bool, incomplete error) {
	return f.transcript.attempts, f.transcript.printed, f.transcript.damage.ofLog()
}

// observe waits for the end of a watch that has no hold on the job: a signal
// or a closed stdout only ends the command.
func (f *follower) observe(signals <-chan os.Signal) error {
	select {
	case err := <-f.done:
		return err
	case sig := <-signals:
		return f.detach(signalled(sig))
	case err := <-f.broken:
		return f.detach(brokenStdout(err))
	}
}

// detach says that the job goes on, and returns why.
func (f *follower) detach(why error) error {
	if f.remote != nil {
		f.remote.close()
		f.tell("detached; job %d goes on for a while: `allot attach %[1]d` rejoins it, and `allot cancel %[1]d` ends it", f.request.GetJob())
		return why
	}
	if f.piped != nil {
		f.piped.hangUp()
	}
	if id := f.request.GetJob(); f.request.GetFollow() && !convert.StateFromAPI(f.job.Load().GetState()).Ended() {
		f.tell("detached; job %d goes on: `allot logs -f %[1]d` follows it, and `allot cancel %[1]d` ends it", id)
	}
	return why
}

func (f *follower) tell(format string, args ...any) {
	f.console.briefly(func() {
		f.console.setStatus("")
		f.console.note(format, args...)
	})
}
