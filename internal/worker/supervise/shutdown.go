package supervise

import (
	"os"
	"os/signal"
	"time"

	"golang.org/x/sys/unix"

	"github.com/allot/allot/internal/protocol/wire"
)

// A machine that shuts down, systemd as it stops a unit, and Slurm as it ends a job all send SIGTERM to
// a task and to its supervisor, in any order. A task that exits just before its supervisor has the
// signal must not be reported as having ended by itself. So its result is delayed for a moment. The
// delay is longer where it costs less, and where a signal is the likelier cause.
const (
	delayPerAge    = 100 // a hundredth of the attempt's age
	maxDelay       = time.Second
	signalledDelay = 500 * time.Millisecond
	// Nobody waits for the result without a worker, and a shutdown stops the worker first.
	workerlessDelay = 3 * time.Second
)

const terminatedNote = "its supervisor got SIGTERM, as when the machine shuts down"

// resultDelay returns how long to delay the result of an attempt that has ended by itself.
func (s *supervisor) resultDelay(a *attempt) time.Duration {
	age := time.Since(a.began)
	delay := min(age/delayPerAge, maxDelay)
	switch killedBy := unix.Signal(a.result.GetExitCode() - 128); {
	case a.pid == 0:
		return 0
	case s.worker == nil:
		return workerlessDelay
	case killedBy == unix.SIGTERM, killedBy == unix.SIGKILL, killedBy == unix.SIGHUP:
		return max(delay, signalledDelay)
	case a.catchesTerm:
		return max(delay, min(age, signalledDelay))
	case age < firstSample:
		return 0
	}
	return delay
}

// noteHandler finds out whether the first process could exit on SIGTERM with a code of its choice.
func (a *attempt) noteHandler() {
	if !a.catchesTerm {
		first, _ := readProcess(a.pid) // it may have gone
		a.catchesTerm = first.Caught.Has(unix.SIGTERM)
	}
}

// delayResult publishes the result of the attempt that has just been closed, after a delay if a
// shutdown may have caused it.
func (s *supervisor) delayResult(a *attempt, ended *wire.Ended) {
	s.delayed = ended
	if delay := s.resultDelay(a); delay > 0 && ended.Result.Ending == wire.Ending_ENDING_EXITED && !s.leaving {
		s.delayOver = time.After(delay)
	} else {
		s.publish()
	}
}

// publish reports the delayed result, if there is one.
func (s *supervisor) publish() {
	ended := s.delayed
	if ended == nil {
		return
	}
	if result := ended.Result; result.Ending == wire.Ending_ENDING_EXITED && (s.terminated || s.termPending()) {
		result.Ending, result.Note = wire.Ending_ENDING_ABANDONED, terminatedNote
	}
	s.delayed, s.delayOver = nil, nil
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
