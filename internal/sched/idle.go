package sched

import (
	"fmt"
	"slices"
	"time"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/model/state"
)

// In a leaf with idle_timeout, an attempt's owner is warned once its GPUs have been unused for half of
// that. After the other half it is expired: the preemption pass ends it, for good, if that lets other work
// start. Idleness is not stored, since workers report it again. So a restart gives a new warning, and half
// of the timeout once more.

// idleness is what an attempt knows of its GPUs' disuse.
type idleness struct {
	since, warned time.Time
	expired       bool
	timer         timer
}

// SetIdle says since when none of an attempt's GPUs has been used. The zero time says that one is in use,
// or that this cannot be measured.
func (s *Scheduler) SetIdle(node string, id job.AttemptID, since time.Time) {
	a := s.current(node, id)
	switch {
	case a == nil || a.placement.Request.Device(resource.GPU) == 0:
	case since.IsZero():
		s.forgetIdleness(a)
	default:
		since = later(since, a.Started)
		if a.idle == nil || !a.idle.warned.IsZero() && since.After(a.idle.warned) {
			s.forgetIdleness(a)
			a.idle = new(idleness)
		}
		a.idle.since = since
		s.watchIdleness(a)
	}
}

func (s *Scheduler) forgetIdleness(a *attempt) {
	if a.idle != nil {
		s.timers.stop(&a.idle.timer)
		a.setExpired(false)
		a.idle = nil
	}
}

func (a *attempt) expired() bool { return a.idle != nil && a.idle.expired }

func (a *attempt) setExpired(expired bool) {
	if p := a.node.partition; expired && !a.idle.expired {
		p.expired++
		p.preemptionDue = true
	} else if !expired && a.idle.expired {
		p.expired--
	}
	a.idle.expired = expired
}

// watchIdleness warns or expires a if that is due, and sets its timer for the next step.
func (s *Scheduler) watchIdleness(a *attempt) {
	idle, timeout := a.idle, a.stage.job.leaf.IdleTimeout
	if idle == nil {
		return
	}
	s.timers.stop(&idle.timer)
	if timeout == 0 {
		idle.warned = time.Time{}
		a.setExpired(false)
		return
	}
	next := idle.since.Add(timeout / 2)
	if idle.warned.IsZero() && !next.After(s.now) {
		idle.warned = s.now
		s.changes.idle = append(s.changes.idle, state.IdleWarning{Attempt: a.AttemptRecord, Owner: a.stage.job.Owner.Name, Since: idle.since, Ends: s.now.Add(timeout / 2)})
	}
	if !idle.warned.IsZero() {
		next = later(next, idle.warned).Add(timeout / 2)
	}
	a.setExpired(!next.After(s.now))
	if !idle.expired {
		s.timers.set(&idle.timer, next, func() { s.watchIdleness(a) })
	}
}

// allIdle reports whether some of the attempts have GPUs, and all of those are expired.
func allIdle(attempts []*attempt) bool {
	return slices.ContainsFunc(attempts, (*attempt).expired) &&
		!slices.ContainsFunc(attempts, func(a *attempt) bool { return !a.expired() && a.placement.Request.Device(resource.GPU) > 0 })
}

// endsFor reports whether u is idle, and d is work for which it may be ended.
func (u *evictionUnit) endsFor(d *demand) bool {
	return u.idle && d.shape.load.hasDevices() && u.first().stage.job != d.stage.job
}

// endIdle cancels an idle unit's tasks for the sake of d.
func (s *Scheduler) endIdle(u *evictionUnit, d *demand) {
	st := u.first().stage
	note := fmt.Sprintf("its GPUs were idle for the %s that queue %s allows, and %s was waiting",
		job.FormatDuration(st.job.leaf.IdleTimeout), st.job.Queue, d.stage.job.title())
	if st.Counts.Total() == 1 {
		s.stopStage(st, job.Cancelled, note) // so that the job has the note too
	} else {
		st.life.cancel(u.first().Ordinal, note)
	}
	for _, a := range st.life.together(u.first()) {
		s.boundGrace(a)
	}
}
