package supervise

import (
	"errors"
	"time"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/protocol/presence"
	"github.com/allot/allot/internal/protocol/wire"
)

// leaseCheck is how often the clock is read, since timers stand still in a suspend.
const leaseCheck = 250 * time.Millisecond

var (
	errLeaseEnded = errors.New("its node lost touch with the server for a lease, and on_disconnect is stop")
	errLateLaunch = errors.New("its node lost touch with the server before it began")
)

// lease is the time for which the server is sure not to replace the attempt.
type lease struct {
	end     time.Duration // a reading of Uptime
	granted time.Duration // the end that the server last gave; it is before end while the server is down
	alarm   *time.Timer   // fires when enforceLease is due
	waker   waker
}

func (l *lease) left() time.Duration { return l.end - Uptime() }

// wakeBeforeEnd makes sure that the supervisor runs as the lease ends, even if it is stopped meanwhile. It
// is woken early enough to read the renewals that may be waiting.
func (l *lease) wakeBeforeEnd(terms *wire.Terms) {
	l.waker.set(max(l.end-terms.GetLease().AsDuration()/4, 1))
}

// outlastsOthers reports whether the lease holds only because the server is seen to be down. The leases
// of other machines have then ended, and their tasks are paused.
func (l *lease) outlastsOthers() bool { return l.left() > 0 && l.granted <= Uptime() }

// renewIfServerIsDown extends the lease while the server, on this machine, does not run.
// Whichever server starts next grants a whole lease from its start, which is later than
// now. A lease that has ended stays ended: the server may have replaced the attempt before
// it went down.
func (l *lease) renewIfServerIsDown(terms *wire.Terms) {
	now, length := Uptime(), terms.GetLease().AsDuration()
	if l.end-now < length/2 && presence.Address(terms.GetPresence()).Down() && l.left() > 0 {
		l.end = now + length
	}
}

func onDisconnectOf(launch *wire.Launch) job.OnDisconnect {
	switch {
	case !launch.GetStopOnDisconnect():
		return job.ContinueOnDisconnect
	case launch.GetPauseOnDisconnect():
		return job.PauseOnDisconnect
	}
	return job.StopOnDisconnect
}

// enforceLease keeps the attempt, if there is one, from running beside a replacement.
func (s *supervisor) enforceLease() {
	a := s.attempt
	if a == nil || a.onDisconnect == job.ContinueOnDisconnect {
		s.lease.waker.set(0)
		return
	}
	if a.onDisconnect == job.PauseOnDisconnect {
		s.lease.renewIfServerIsDown(s.terms)
		if a.gang && s.lease.outlastsOthers() {
			a.blamePauseFor(s.terms.GetLease().AsDuration()) // it may be waiting for a member that is paused
		}
	}
	s.lease.wakeBeforeEnd(s.terms)
	left, next := s.lease.left(), min(leaseCheck, max(s.terms.GetLease().AsDuration()/8, time.Millisecond))
	switch {
	case left > 0:
		a.resume()
		next = min(next, left)
	case a.onDisconnect == job.StopOnDisconnect:
		a.stop(wire.Ending_ENDING_ABANDONED, errLeaseEnded.Error())
		a.hurry(a.grace + left)
	default:
		s.pauseOverdue(a, -left)
	}
	s.lease.alarm.Reset(next)
}

// pauseOverdue pauses an attempt whose lease ended some time ago. An attempt that is being stopped may
// first use as much of its grace as the server waits for.
func (s *supervisor) pauseOverdue(a *attempt, overdue time.Duration) {
	length := s.terms.GetLease().AsDuration()
	if s.worker == nil && time.Since(s.workerLostAt) >= length/2 && !a.paused() {
		// The worker is unlikely to come back and renew the lease, so this is the task's last chance to save
		// its work.
		s.abandon("its worker was away as its node's lease ended")
	}
	if a.killer != nil && !a.paused() && overdue < job.GraceAfterLease(a.grace, length) {
		return
	}
	a.pause()
	if s.leaving {
		a.hurry(0) // nobody is left to resume it
	}
}
