package supervise

import (
	"os"
	"os/signal"
	"time"

	"golang.org/x/sys/unix"

	"github.com/allot/allot/internal/protocol/wire"
)

// A machine that shuts down, systemd as it stops a unit, and Slurm as it ends a job all send
// SIGTERM to a task and to its supervisor, in any order. A task that exits just before its
// supervisor has the signal must not pass for one that ended by itself. So its result is held
// back for a moment, which is the longer the less that costs and the likelier a signal was the cause.
const (
	holdPerAge    = 100 // a hundredth of the attempt's age
	maxHold       = time.Second
	signalledHold = 500 * time.Millisecond
	// Nobody waits for the result without a worker, and a shutdown stops the worker first.
	unattendedHold = 3 * time.Second
)

const terminatedNote = "its supervisor got SIGTERM, as when the machine shuts down"

// holdFor returns how long to hold back the result of an attempt that has ended by itself.
func (s *supervisor) holdFor(a *attempt) time.Duration {
	age := time.Since(a.began)
	hold := min(age/holdPerAge, maxHold)
	switch killedBy := unix.Signal(a.result.GetExitCode() - 128); {
	case a.pid == 0:
		return 0
	case s.worker == nil:
		return unattendedHold
	case killedBy == unix.SIGTERM, killedBy == unix.SIGKILL, killedBy == unix.SIGHUP:
		return max(hold, signalledHold)
	case a.catchesTerm:
		return max(hold, min(age, signalledHold))
	case age < firstLook:
		return 0
	}
	return hold
}

// noteHandler finds out whether the first process could exit on SIGTERM with a code of its choice.
func (a *attempt) noteHandler() {
	if !a.catchesTerm {
		first, _ := readProcess(a.pid) // it may have gone
		a.catchesTerm = first.caught.has(unix.SIGTERM)
	}
}

// hold keeps back the result of the attempt that has just been closed, if it is in doubt.
func (s *supervisor) hold(a *attempt, ended *wire.Ended) {
	s.held = ended
	if hold := s.holdFor(a); hold > 0 && ended.Result.Ending == wire.Ending_ENDING_EXITED && !s.leaving {
		s.holdOver = time.After(hold)
	} else {
		s.publish()
	}
}

// publish reports the result that is held, if there is one.
func (s *supervisor) publish() {
	ended := s.held
	if ended == nil {
		return
	}
	if result := ended.Result; result.Ending == wire.Ending_ENDING_EXITED && (s.terminated || s.termPending()) {
		result.Ending, result.Note = wire.Ending_ENDING_ABANDONED, terminatedNote
	}
	s.held, s.holdOver = nil, nil
	s.ended = append(s.ended, ended)
	s.tell(&wire.Status{Ended: []*wire.Ended{ended}})
}

// termPending reports whether SIGTERM has reached this process, and waits to be handled.
func (s *supervisor) termPending() bool {
	// Stop returns only once the signals that have arrived are in their channels.
	probe := make(chan os.Signal, 1)
	signal.Notify(probe, unix.SIGTERM)
	signal.Stop(probe)
	return len(s.terminate) > 0
}

// handleTerm gives the attempt its warning and its grace, and has the supervisor exit after that.
func (s *supervisor) handleTerm() {
	s.leaving, s.terminated = true, true
	running := s.attempt != nil && s.attempt.killer == nil
	s.abandon(terminatedNote)
	if running {
		s.attempt.warnOfStop()
	}
	s.publish()
}
