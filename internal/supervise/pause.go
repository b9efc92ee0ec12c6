package supervise

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/allot/allot/internal/job"
)

func (a *attempt) paused() bool { return !a.pausedAt.IsZero() }

// runTime is the attempt's age without its pauses. It is what the time limit counts.
func (a *attempt) runTime() time.Duration {
	if a.paused() {
		return a.pausedAt.Sub(a.began) - a.pausedFor
	}
	return time.Since(a.began) - a.pausedFor
}

// pause stops every process of the attempt, and the clocks of its time limit and its grace.
// It is called again and again while the pause lasts, since anything may send SIGCONT.
func (a *attempt) pause() {
	halt(isChild, target)
	if !a.paused() {
		a.pausedAt = time.Now()
		a.output.remark("paused, since its node has lost touch with the server")
	}
}

// resume ends a pause, unless the attempt is to be killed as it is.
func (a *attempt) resume() {
	if !a.paused() || a.killer.killsNow() {
		return
	}
	pause := time.Since(a.pausedAt)
	a.pausedAt, a.pausedFor = time.Time{}, a.pausedFor+pause
	a.output.remark("going on after a pause of " + job.FormatDuration(pause.Round(time.Second)))
	_ = family(isChild, func(p process) { p.signal(unix.SIGCONT) }) // it fails only without /proc, and then nothing was stopped
	if a.killer == nil {
		a.watchLimit()
		return
	}
	a.killer.postpone(pause)
	a.alarm.Reset(0)
}
