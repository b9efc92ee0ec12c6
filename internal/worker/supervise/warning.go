package supervise

import (
	"fmt"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/protocol/wire"
)

// gangSkew is how much later than another a gang's member may have begun, and so be warned.
const gangSkew = 10 * time.Second

// taskRunners handle signals for purposes of their own, and pass no warning on. On SIGUSR1, make prints
// its debugging output and xargs runs one more command at a time.
var taskRunners = []string{"make", "gmake", "xargs"}

// warning is the signal that a job wants ahead of its end. The time limit can change while an attempt
// runs, so it remembers which limit it has warned of.
type warning struct {
	signal unix.Signal   // zero for none
	notice time.Duration // how long before the end it is sent

	triedFor time.Duration // the time limit for which it was last due, whether or not a process handled it
	heardFor time.Duration // the time limit for which a process last received it
	heardBy  map[int]bool  // the processes that received it then
}

func newWarning(w *wire.Warning) warning {
	return warning{signal: unix.SignalNum("SIG" + w.GetSignal()), notice: w.GetBefore().AsDuration()}
}

// dueAt returns the age at which to warn of a time limit, if that is still to be done.
func (w *warning) dueAt(limit time.Duration) (age time.Duration, pending bool) {
	age = limit - w.notice
	if age <= 0 {
		age = limit / 2 // a queue's limit, or an update, has left less time than the notice
	}
	return age, w.signal != 0 && w.triedFor != limit
}

// warnOfLimit sends the warning of the time limit.
func (a *attempt) warnOfLimit() {
	a.warning.triedFor = a.limit
	if warned := a.warn("ahead of the time limit of " + job.FormatDuration(a.limit)); len(warned) > 0 {
		a.warning.heardFor, a.warning.heardBy = a.limit, warned
	}
}

// warnOfStop sends the warning as the grace begins. The processes that handle it get SIGTERM later.
func (a *attempt) warnOfStop() {
	if c := a.killer.cascade; c != nil && a.warning.signal != 0 {
		c.warned, c.notice = a.warn("ahead of SIGTERM"), a.warning.notice
	}
}

// keepNotice is called as the grace of a gang's member begins. The gang may be stopping only
// because another member has exited on the warning of the time limit, while this one still
// saves or is about to be warned. It then keeps the rest of its notice, on top of the grace.
func (a *attempt) keepNotice() {
	c := a.killer.cascade
	if c == nil || a.limit == 0 {
		return
	}
	if due, pending := a.warning.dueAt(a.limit); pending && due-a.runTime() < gangSkew {
		a.warnOfLimit()
	}
	if a.warning.heardFor == a.limit {
		c.warned, c.notice = a.warning.heardBy, a.limit-a.runTime()
		a.killer.killAt = a.killer.killAt.Add(max(c.notice, 0))
	}
}

func (a *attempt) warn(when string) (warned map[int]bool) {
	if a.batch != nil {
		return a.warnBatch(when)
	}
	t, name := readTree(), unix.SignalName(a.warning.signal)
	var handlers []process
	for _, p := range t.all {
		if p.PID == a.pid {
			handlers = t.handlers(p, a.warning.signal)
		}
	}
	if len(handlers) == 0 {
		a.output.printNote(fmt.Sprintf("%s was not sent %s, since no process of the task handles it", name, when))
		return nil
	}
	a.output.printNote(fmt.Sprintf("sending %s %s", name, when))
	warned = map[int]bool{}
	for _, p := range handlers {
		p.signal(a.warning.signal)
		warned[p.PID] = true
	}
	return warned
}

// handlers returns the topmost processes, from p down, that handle a signal. Any other process would
// die of the signal, and a wrapper would take the program below with it.
func (t *tree) handlers(p process, signal unix.Signal) []process {
	below := func(wanted func(process) bool) (handlers []process) {
		for _, child := range t.children[p.PID] {
			if wanted(child) {
				handlers = append(handlers, t.handlers(child, signal)...)
			}
		}
		return handlers
	}
	every := func(process) bool { return true }
	if !p.Caught.Has(signal) || slices.Contains(taskRunners, p.Name) || len(t.ranks(p)) > 0 || t.wrapsLauncher(p) {
		return below(every)
	}
	if !p.isShell() {
		return []process{p}
	}
	// Bash catches SIGINT by itself, and with a trap on EXIT it catches every fatal signal, but only to
	// die of it. No script traps SIGVTALRM, so a handler for that reveals such a shell.
	if signal == unix.SIGINT || p.Caught.Has(unix.SIGVTALRM) {
		if handlers := below(every); len(handlers) > 0 {
			return handlers
		}
	}
	// A shell runs its trap only after the foreground command has ended, so it cannot pass the signal on
	// to that command.
	return append(below(process.inForeground), p)
}

// ownEnding returns the ending of an attempt whose first process has exited by itself. An exit after a
// warning is not a success, whatever the code, since the task may only have saved its work. A
// script for Slurm is taken at its word, as it is there.
func (a *attempt) ownEnding() (_ wire.Ending, why string) {
	if limit := a.warning.heardFor; limit > 0 && a.batch == nil && (limit == a.limit || a.runTime() < limit) {
		return wire.Ending_ENDING_TIMED_OUT, "it exited after the warning of its time limit of " + job.FormatDuration(limit)
	}
	if a.failedOfPause() {
		return wire.Ending_ENDING_ABANDONED, "it failed just after its own or its gang's pause, which may have outlasted a timeout"
	}
	return wire.Ending_ENDING_EXITED, ""
}
