// Package follow keeps a command connected to a job that runs on the cluster.
//
// A Follower watches a job until it ends (follow), either for the command that submitted it, which can
// cancel it (foreground), or for one that joins later (attach). It prints output from the log (printer,
// lines) or straight from the supervisor (pipe), and checks that none is missing or repeated
// (integrity). Interactive jobs and Exec (exec) pass stdin and the terminal on (stdio). Forward
// connects a local port to a task's (forward).
package follow

import (
	"cmp"
	"context"
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/base/pace"
	"github.com/allot/allot/internal/cli/client"
	"github.com/allot/allot/internal/cli/exit"
	"github.com/allot/allot/internal/cli/term"
	"github.com/allot/allot/internal/cli/view"
	"github.com/allot/allot/internal/protocol/convert"
)

// pollInterval is how often the progress bar is redrawn, and other things are polled.
const pollInterval = 200 * time.Millisecond

// Follower watches one job or task for the user. Start it and then Wait, or call Foreground or Attach,
// which do both. At most one of stdio and piped is set, and either needs a printer.
type Follower struct {
	api     *client.Client
	console *term.Console
	request *allotv1.WatchJobRequest
	printer *printer // nil if output is not wanted
	// These are set by interact, for an interactive job. beforeLog runs before the log is read.
	stdio     *stdio
	beforeLog func(context.Context) error
	piped     *pipedReader // nil unless the job is piped
	// keepsFiles says that the job is known to keep files, whose uploads are then explained.
	keepsFiles bool

	job atomic.Pointer[allotv1.Job]
	// done receives the result of the watch.
	done chan error
	// broken receives the error once stdout cannot be written, or the user has left an interactive job.
	// The watch goes on.
	broken chan error
}

// New returns a follower that has yet to be started. With a nil style it prints no output of the job.
func New(api *client.Client, console *term.Console, request *allotv1.WatchJobRequest, style *Style) *Follower {
	f := &Follower{api: api, console: console, request: request, done: make(chan error, 1), broken: make(chan error, 1)}
	request.Output = style != nil
	if request.Output {
		f.printer = newPrinter(console, client.Ref{Job: request.GetJob(), Task: request.GetTask()}, *style)
	}
	return f
}

// Start begins to watch in the background, until the job or ctx ends. It returns f.
func (f *Follower) Start(ctx context.Context) *Follower {
	go func() { f.done <- f.watch(ctx) }()
	return f
}

func (f *Follower) watch(ctx context.Context) error {
	ctx, stop := context.WithCancel(ctx)
	var helpers sync.WaitGroup
	if f.request.GetFollow() {
		helpers.Go(func() { f.showProgress(ctx) })
		helpers.Go(func() { f.explainWaits(ctx) })
		helpers.Go(func() { f.noticeClosedPipe(ctx) })
	}
	if f.keepsFiles {
		helpers.Go(func() { f.explainUploads(ctx) })
	}
	err := f.read(ctx)
	stop()
	helpers.Wait()
	if f.printer != nil {
		f.printer.finish()
	}
	f.console.SetStatus("")
	if failure := f.console.Flush(); err == nil && !errors.Is(failure, syscall.EPIPE) {
		return failure
	}
	return err
}

func (f *Follower) read(ctx context.Context) error {
	if f.beforeLog != nil {
		if err := f.beforeLog(ctx); err != nil {
			return err
		}
	}
	if f.piped != nil {
		return f.piped.readLogOrPipe(ctx)
	}
	return f.readLog(ctx, func(event *allotv1.WatchEvent) error {
		f.printer.add(event)
		return nil
	})
}

// readLog watches the job, and passes each event to take until that fails.
func (f *Follower) readLog(ctx context.Context, take func(*allotv1.WatchEvent) error) error {
	return f.api.Watch(ctx, f.request, func(response *allotv1.WatchJobResponse) error {
		if response.GetJob() != nil {
			f.job.Store(response.GetJob())
		}
		defer f.flush()
		if f.printer == nil {
			return nil
		}
		f.printer.job = f.job.Load()
		for _, event := range response.GetEvents() {
			if err := take(event); err != nil {
				return err
			}
		}
		return nil
	})
}

func (f *Follower) flush() {
	if err := f.console.Flush(); err != nil {
		f.reportBroken(err)
	}
}

func (f *Follower) reportBroken(err error) {
	select {
	case f.broken <- err:
	default:
	}
}

// showProgress keeps a bar on the terminal for a job of many tasks.
func (f *Follower) showProgress(ctx context.Context) {
	for pace.Sleep(ctx, pollInterval) {
		job := f.job.Load()
		counts, bar := convert.CountsFromAPI(job.GetCounts()), ""
		if width := term.StatusWidth(); width > 0 && counts.Total() > 1 && f.request.GetTask() == nil {
			bar = term.ProgressBar(counts, time.Since(cmp.Or(job.GetRetryTime(), job.GetSubmitTime()).AsTime()), width)
		}
		f.console.SetStatus(bar)
	}
}

// explainWaits tells the user why the job waits whenever none of its tasks runs. It repeats that only
// if the reason changes.
func (f *Follower) explainWaits(ctx context.Context) {
	var told string
	for pace.Sleep(ctx, term.ShortWait) {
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
			f.console.Note("job %d waits: %s", f.request.GetJob(), wait.GetMessage())
		}
	}
}

// explainUploads tells the user, now and then, if all that the job's running tasks still do is store their files.
func (f *Follower) explainUploads(ctx context.Context) {
	const noteEvery = 30 * time.Second
	var told time.Time
	for pace.Sleep(ctx, term.ShortWait) {
		running := f.job.Load().GetCounts().GetRunning()
		if running == 0 || time.Since(told) < noteEvery {
			continue
		}
		// The watch reports errors.
		answer, _ := f.api.SummarizeFiles(ctx, &allotv1.SummarizeFilesRequest{Job: f.request.GetJob(), OnlyUploads: true})
		if uploads := view.NewUploads(answer.GetUploads()); uploads != nil && uploads.Attempts >= running {
			told = time.Now()
			f.console.Note("job %d is %s", f.request.GetJob(), uploads)
		}
	}
}

// noticeClosedPipe finds out that stdout's reader has gone, even if the job prints nothing. It reports
// that one poll late, so that a job that is about to end still gives its exit code.
func (f *Follower) noticeClosedPipe(ctx context.Context) {
	closed := false
	for pace.Sleep(ctx, term.ShortWait/2) {
		if closed {
			f.reportBroken(syscall.EPIPE)
		}
		fds := []unix.PollFd{{Fd: int32(unix.Stdout)}}
		_, _ = unix.Poll(fds, 0)
		closed = f.printer != nil && fds[0].Revents&unix.POLLERR != 0 && term.StdoutIsPipe()
	}
}

// Job returns the job as the server last reported it, or nil before the first report.
func (f *Follower) Job() *allotv1.Job { return f.job.Load() }

// Printed returns how many attempts a finished watch has met, whether any of them had output, and an error
// if some of that output is missing.
func (f *Follower) Printed() (attempts int, hadOutput bool, incomplete error) {
	return f.printer.attempts, f.printer.printed, f.printer.integrity.checkLog()
}

// Wait waits for the watch to end. A signal or a closed stdout ends the waiting, and leaves the job
// running.
func (f *Follower) Wait(signals <-chan os.Signal) error {
	select {
	case err := <-f.done:
		return err
	case sig := <-signals:
		return f.detach(exit.Signalled(sig))
	case err := <-f.broken:
		return f.detach(exit.BrokenStdout(err))
	}
}

// detach disconnects from the job, and tells the user if it goes on. It passes why back, for the
// command to exit with.
func (f *Follower) detach(why error) error {
	if f.stdio != nil {
		f.stdio.close()
		f.note("detached; job %d goes on for a while: `allot attach %[1]d` rejoins it, and `allot cancel %[1]d` ends it", f.request.GetJob())
		return why
	}
	if f.piped != nil {
		f.piped.hangUp()
	}
	if id := f.request.GetJob(); f.request.GetFollow() && !convert.StateFromAPI(f.job.Load().GetState()).Ended() {
		f.note("detached; job %d goes on: `allot logs -f %[1]d` follows it, and `allot cancel %[1]d` ends it", id)
	}
	return why
}

func (f *Follower) note(format string, args ...any) {
	f.console.WithTimeout(func() {
		f.console.SetStatus("")
		f.console.Note(format, args...)
	})
}
