package faultsim

import (
	"time"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/protocol/wire"
)

// afterRunning is world.after for what a process does, which waits while that is paused.
func (s *supervisor) afterRunning(delay time.Duration, do func()) {
	s.w.after(&s.actor, delay, func() {
		if s.process.paused {
			s.onResume = append(s.onResume, do)
		} else {
			do()
		}
	})
}

// watchLease looks at the lease as it ends, and every eighth of its length, for as long as the attempt runs.
func (s *supervisor) watchLease() {
	if s.result != nil || !s.order.Launch.StopOnDisconnect || s.w.plant == unfencedLeases {
		return
	}
	s.enforceLease()
	next := s.leaseLength / 8
	for _, at := range []time.Duration{s.leaseEnd, s.leaseEnd + s.graceAfterLease()} {
		if left := at - s.host.uptime(); left > 0 {
			next = min(next, left)
		}
	}
	s.w.after(&s.actor, next, s.watchLease)
}

func (s *supervisor) graceAfterLease() time.Duration {
	if s.order.Launch.PauseOnDisconnect {
		return job.GraceAfterLease(s.order.Grace.AsDuration(), s.leaseLength)
	}
	return s.order.Grace.AsDuration()
}

func (s *supervisor) enforceLease() {
	w, now, launch := s.w, s.host.uptime(), s.order.Launch
	if s.result != nil || s.killed || !launch.StopOnDisconnect || w.plant == unfencedLeases {
		return
	}
	seesServerDown := w.soleServer && s.host == w.hosts[0] && len(w.servers) == 0
	if launch.PauseOnDisconnect && seesServerDown && (now < s.leaseEnd || w.plant == lateRenewal) {
		w.counts[downRenewals]++
		s.leaseEnd = now + s.leaseLength
	}
	switch {
	case now < s.leaseEnd:
		s.resume()
	case !launch.PauseOnDisconnect && s.ending == nil:
		w.counts[leaseStops]++
		s.end(wire.Ending_ENDING_ABANDONED, nil)
	case s.ending != nil && !s.process.paused && now < s.leaseEnd+s.graceAfterLease():
	case !launch.PauseOnDisconnect || s.leaving:
		s.sigkill()
	case !s.process.paused:
		w.logf(s.name, "attempt %d is paused", s.id)
		w.counts[leasePauses]++
		s.process.paused = true
	}
}

func (s *supervisor) resume() {
	if !s.process.paused {
		return
	}
	s.w.logf(s.name, "attempt %d goes on", s.id)
	s.w.counts[resumptions]++
	s.process.paused = false
	for _, do := range s.onResume {
		s.afterRunning(s.w.between(0, 20*ms), do)
	}
	s.onResume = nil
}
