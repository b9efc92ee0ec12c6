package supervise

import (
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/allot/allot/internal/model/job"
)

const (
	// orderlyPause bounds the wait for parents to stop before their children. It is well within the margin
	// that the server leaves after a lease.
	orderlyPause = 400 * time.Millisecond
	// wakeFor is how long after a pause a process that stops itself is woken again.
	wakeFor = 5 * time.Second
	// maxAftermath bounds the time after a pause in which a failure is blamed on the pause.
	maxAftermath = 5 * time.Minute
)

func (a *attempt) paused() bool { return !a.pausedAt.IsZero() }

// runTime returns the attempt's age without its pauses, which is what the time limit counts.
func (a *attempt) runTime() time.Duration {
	if a.paused() {
		return a.pausedAt.Sub(a.began) - a.pausedFor
	}
	return time.Since(a.began) - a.pausedFor
}

// pause stops every process of the attempt, and the clocks of its time limit and its grace.
// It is called again and again while the pause lasts, since anything may send SIGCONT.
func (a *attempt) pause() {
	if !a.paused() {
		stopParentsFirst()
		a.pausedAt = time.Now()
		a.output.printNote("paused, since its node has lost touch with the server")
	}
	halt(isChild, target)
}

// stopParentsFirst stops each generation before the next, so that no parent sees its child
// stop. A shell with job control would take that for the command's end, and go on to the next.
func stopParentsFirst() {
	t, deadline := readTree(), time.Now().Add(orderlyPause)
	for generation := t.children[os.Getpid()]; len(generation) > 0; {
		var next []process
		for _, p := range generation {
			p.signal(unix.SIGSTOP)
		}
		for _, p := range generation {
			for len(t.children[p.PID]) > 0 && runs(p.PID) && time.Now().Before(deadline) {
				time.Sleep(time.Millisecond)
			}
			next = append(next, t.children[p.PID]...)
		}
		generation = next
	}
}

func runs(pid int) bool {
	p, exists := readProcess(pid)
	return exists && !p.dead() && !p.stopped()
}

func (p process) stopped() bool { return p.State == "T" }

// continueChildrenFirst undoes stopParentsFirst for the processes that are chosen.
func continueChildrenFirst(chosen func(process) bool) {
	for _, p := range slices.Backward(readTree().all) {
		if chosen(p) {
			p.signal(unix.SIGCONT)
		}
	}
}

// resume ends a pause, unless the attempt is to be killed without running again. It is called
// repeatedly while the lease lasts, since a wrapper such as script or sudo stops itself when it learns
// that its child had stopped.
func (a *attempt) resume() {
	if !a.paused() && time.Since(a.resumedAt) < wakeFor {
		continueChildrenFirst(process.stopped)
	}
	if !a.paused() || a.killer.killsNow() {
		return
	}
	pause := time.Since(a.pausedAt)
	a.pausedAt, a.pausedFor = time.Time{}, a.pausedFor+pause
	a.resumedAt = time.Now()
	a.blamePauseFor(a.pausedFor)
	a.output.printNote("going on after a pause of " + job.FormatDuration(pause.Round(time.Second)))
	continueChildrenFirst(func(process) bool { return true })
	if a.killer == nil {
		a.watchLimit()
		return
	}
	a.killer.postpone(pause)
	a.alarm.Reset(0)
}

// blamePauseFor has any failure within that time from now blamed on a pause.
func (a *attempt) blamePauseFor(aftermath time.Duration) {
	a.blamePauseUntil = time.Now().Add(min(aftermath, maxAftermath))
}

// failedOfPause reports whether the attempt has failed so soon after a pause that the pause is the
// likely cause. The task's own timeouts, and those of its peers, keep running during a pause.
func (a *attempt) failedOfPause() bool {
	return a.result.GetExitCode() != 0 && time.Now().Before(a.blamePauseUntil)
}
