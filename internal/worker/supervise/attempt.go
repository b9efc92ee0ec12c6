package supervise

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/allot/allot/internal/files/tasklog"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/protocol/launch"
	"github.com/allot/allot/internal/protocol/wire"
)

// maxNote bounds a note, which may quote a task's arguments.
const maxNote = 1 << 10

// attempt is the state of the attempt that a supervisor runs.
//
// It is running while killer is nil, and being ended from then on. In either state it may be paused.
// While it runs, alarm is set for the time limit or its warning. While it is being ended, alarm is set
// for the killer's next round.
type attempt struct {
	id          int64
	gang        bool
	listener    *taskListener // nil unless it is a gang's member or an allocation, and runs as another user
	batch       *batch        // nil unless it is an allocation
	calls       *callRelay    // nil unless it may call the server
	port        int32         // the rendezvous port, if it was chosen here
	claims      []*os.File    // the claim files of its devices
	reservation *os.File      // keeps other supervisors from choosing its port
	output      *output
	reports     *reports
	limits      *limits
	images      *images
	pid         int
	exits       chan exit

	devices []*wire.Device
	granted *wire.Limits

	spool   tasklog.Folder
	command command // the command of its first process
	umask   *uint32
	streams streams

	began           time.Time
	limit, grace    time.Duration
	warning         warning
	silence         silence
	catchesTerm     bool // its first process has been seen to handle SIGTERM
	alarm           *time.Timer
	onDisconnect    job.OnDisconnect
	pausedAt        time.Time     // zero unless it is paused
	pausedFor       time.Duration // the total length of the pauses that have ended
	resumedAt       time.Time     // when the last of those ended
	blamePauseUntil time.Time     // a failure before this time is blamed on a pause
	killer          *killer       // nil until it is being ended
	trouble         string        // why it cannot be ended, once that is known
	result          *wire.Result  // once it has an ending, a later reason to stop does not change that
}

func newAttempt(order *wire.Order, claims []*os.File, spool tasklog.Folder, images *images) *attempt {
	reports := new(reports)
	return &attempt{
		id:      order.Attempt,
		gang:    order.GetLaunch().GetRendezvous() != nil,
		calls:   newCallRelay(order),
		claims:  claims,
		devices: order.GetLaunch().GetDevices(),
		granted: order.GetLaunch().GetLimits(),
		spool:   spool,
		output:  newOutput(spool.Appender(job.AttemptID(order.Attempt)), newTorchrunWatch(order.GetLaunch())),
		reports: reports,
		images:  images,
		limits:  newLimits(order.GetLaunch(), reports),
		exits:   make(chan exit),
		began:   time.Now(),
		limit:   order.GetTimeLimit().AsDuration(),
		grace:   order.GetGrace().AsDuration(),
		warning: newWarning(order.GetLaunch().GetWarning()),
		silence: silence{timeout: order.GetLaunch().GetStallTimeout().AsDuration()},
		alarm:   stoppedTimer(),
		result:  &wire.Result{Attempt: order.Attempt},

		onDisconnect: onDisconnectOf(order.GetLaunch()),
	}
}

func stoppedTimer() *time.Timer {
	timer := time.NewTimer(time.Hour)
	timer.Stop()
	return timer
}

// launch starts the attempt's first process.
func (a *attempt) launch(launch *wire.Launch, user identity, facts launch.Supervisor) (err error) {
	if launch == nil {
		return errNoCommand
	}
	a.umask = launch.Umask
	defer useUmask(a.umask)()
	if err := a.prepare(launch, user, &facts); err != nil {
		return err
	}
	a.command = command{args: launch.Args, env: launch.Env, dir: launch.Dir, user: user, cgroup: a.limits.cgroup, rlimits: launch.ProcessLimits, binary: facts.Binary}
	var files stdio
	if launch.GetPiped() {
		a.openPiped()
	}
	// The pipes must belong to the user too, or the task could not open /dev/stdout.
	if err := user.do(func() (err error) {
		switch {
		case a.batch != nil:
			files, err = a.batch.open(a.output, launch.GetDir())
		case launch.GetStdin():
			files, err = a.openConsole(launch)
		default:
			files, err = a.output.open(launch.GetDir(), launch.GetOutput())
		}
		return err
	}); err != nil {
		return err
	}
	defer files.release()
	if launch.Image != nil {
		a.pid, err = a.startInImage(launch, facts, files)
	} else {
		a.pid, err = a.command.start(files)
	}
	if err != nil {
		return err
	}
	go reap(a.pid, a.exits, &a.limits.meter, &a.streams.execs)
	a.watchLimit()
	return nil
}

// useUmask applies a task's umask, if it has one, until restore is called.
func useUmask(umask *uint32) (restore func()) {
	if umask == nil {
		return func() {}
	}
	former := unix.Umask(int(*umask & 0o077)) // the owner's bits stay, since the spool may be made meanwhile
	return func() { unix.Umask(former) }
}

// launchCode returns the exit code that a shell gives for a failure to launch.
func launchCode(err error) int32 {
	if errors.Is(err, errNotFound) {
		return ExitNotFound
	}
	return ExitCannotRun
}

// fail concludes an attempt that could not be launched. If the task is not at fault, nothing is
// printed, so that its log has only the output of its next attempt.
func (a *attempt) fail(err error) {
	if errors.Is(err, errLateLaunch) {
		a.setEnding(wire.Ending_ENDING_ABANDONED, err.Error())
		return
	}
	if a.blamesNode(err) {
		a.setEnding(wire.Ending_ENDING_NODE_FAULT, err.Error())
		return
	}
	a.result.ExitCode = new(launchCode(err))
	a.conclude(wire.Ending_ENDING_EXITED, err.Error())
}

// amend applies a later order, which stops the attempt or changes its time limit or grace.
func (a *attempt) amend(order *wire.Order) {
	a.grace = order.GetGrace().AsDuration()
	if order.Launch == nil {
		a.streams.hasten()
		a.preferScriptsEnd()
	}
	switch {
	case a.killer != nil:
		a.hurry(a.grace)
	case order.Launch == nil:
		a.stop(wire.Ending_ENDING_STOPPED, order.Note)
		if order.Warn {
			a.warnOfStop()
		} else if a.gang && a.batch == nil {
			a.keepNotice()
		}
	default:
		a.limit = order.GetTimeLimit().AsDuration()
		a.watchLimit()
	}
}

// watchLimit sets the alarm for the time limit, or for its warning.
func (a *attempt) watchLimit() {
	due, pending := a.warning.dueAt(a.limit)
	if !pending {
		due = a.limit
	}
	a.alarm.Stop()
	if a.limit > 0 && !a.images.starting {
		a.alarm.Reset(due - a.runTime())
	}
}

// stop begins to end the attempt's processes, unless that has begun.
func (a *attempt) stop(ending wire.Ending, why string) {
	if ending != wire.Ending_ENDING_EXITED {
		a.streams.hasten()
	}
	if a.killer == nil {
		a.conclude(ending, why)
		a.images.abandonStart()
		a.killer = terminate(a.pid, a.grace)
		if c := a.killer.cascade; c != nil {
			c.tidying = ending == wire.Ending_ENDING_EXITED
			a.streams.execs.each(func(session *execSession) { c.noteStdin(session.pid) })
		}
		if a.batch != nil {
			a.stopSteps(ending == wire.Ending_ENDING_STOPPED || ending == wire.Ending_ENDING_TIMED_OUT)
		}
		if a.paused() {
			a.killer.postpone(-time.Since(a.pausedAt)) // resume will add the whole pause, with the part that has passed
		}
		a.hangUpShells()
		a.alarm.Reset(a.killer.next())
	}
}

// conclude sets the ending, and prints the reason in the task's output.
func (a *attempt) conclude(ending wire.Ending, why string) {
	a.setEnding(ending, why)
	if why != "" {
		a.output.printNote(a.result.Note)
	}
}

func (a *attempt) setEnding(ending wire.Ending, why string) {
	if len(why) > maxNote {
		why = why[:maxNote/2] + "..." + why[len(why)-maxNote/2:]
	}
	a.result.Ending, a.result.Note = ending, strings.ToValidUTF8(why, "?")
}

// wake handles the alarm. If the attempt's processes cannot be killed, one call returns why.
func (a *attempt) wake() (trouble string) {
	if a.paused() && !a.killer.killsNow() {
		return "" // resume sets the alarm again
	}
	if _, pending := a.warning.dueAt(a.limit); pending && a.killer == nil {
		a.warnOfLimit()
		a.watchLimit()
		return ""
	}
	if a.killer == nil {
		a.stop(wire.Ending_ENDING_TIMED_OUT, fmt.Sprintf("the time limit of %s was reached", job.FormatDuration(a.limit)))
		return ""
	}
	a.killer.extendForClient(a.awaitsClient())
	if !time.Now().Before(a.killer.killAt) {
		a.limits.cgroup.KillAll()
	}
	trouble = a.killer.persist()
	if trouble != "" {
		a.trouble = trouble
		a.output.printNote(trouble)
	}
	a.alarm.Reset(a.killer.next())
	return trouble
}

// awaitsClient reports whether the task's output is blocked by a slow client, and the task is still
// allowed to wait for it.
func (a *attempt) awaitsClient() bool {
	return a.output.waiting.Load() > 0 && !a.streams.hurried && (a.limit == 0 || a.runTime() < a.limit)
}

func (a *attempt) exited(e exit) {
	a.result.ExitCode = &e.code
	switch {
	case a.killer == nil && e.alone && a.images.failure != nil:
		a.result.ExitCode = nil
		a.fail(a.images.failure)
	case a.killer == nil && e.alone:
		a.conclude(a.ownEnding())
	case a.killer == nil:
		a.stop(a.ownEnding())
	case !e.alone:
		a.killer.roundAt = time.Time{} // signal the processes that it has left behind at once
		a.alarm.Reset(0)
	}
}

// close releases everything that the attempt held, and returns its result. Its processes must be gone.
func (a *attempt) close() *wire.Ended {
	a.alarm.Stop()
	a.streams.close()
	a.images.close()
	a.batch.close()
	a.calls.close()
	if err := a.output.close(); err != nil {
		a.result.Note = strings.TrimPrefix(fmt.Sprintf("%s; some output was dropped: %v", a.result.Note, err), "; ")
	}
	a.output.torchrun.close(a.result)
	CloseAll(a.claims)
	if a.listener != nil {
		a.listener.Close()
	}
	a.reservation.Close() // does nothing if it is nil
	a.result.EndTime = timestamppb.Now()
	printed := a.output.printed()
	return &wire.Ended{Result: a.result, Port: a.port, Printed: printed > 0, PrintedBytes: printed, Numbers: a.reports.all(a.id)}
}
