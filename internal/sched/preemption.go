package sched

import "time"

// preemptionInterval is the least time between two preemption passes over a partition. A pass may look
// at every class and every attempt, so it is too slow to follow each event.
const preemptionInterval = 100 * time.Millisecond

// mayEvict reports whether any rule in force lets waiting work evict.
func (s *Scheduler) mayEvict() bool { return s.queues.preempts || len(s.bookings.byID) > 0 }

// preemptionPass evicts and grants holds for the work that dispatch could not start. It reports whether
// it ran. If it is due but the last was too recent, it sets a timer instead, unless an immediate job
// needs its answer now. The timer does nothing itself: it only makes the owner call Schedule again.
func (s *Scheduler) preemptionPass(p *partition) bool {
	if !p.preemptionDue || len(p.overdue) == 0 && (!s.mayEvict() || len(p.classes) == 0) {
		return false
	}
	if next := p.lastPreemption.Add(preemptionInterval); s.now.After(p.lastPreemption) && s.now.Before(next) && len(s.immediate) == 0 {
		if !p.preemptionTimer.isSet() {
			s.timers.set(&p.preemptionTimer, next, func() {})
		}
		return false
	}
	p.preemptionDue, p.lastPreemption = false, s.now
	if s.mayEvict() {
		s.preempt(p)
	}
	s.grantHolds(p)
	if p.quotas[0].backfills > 0 {
		s.preempt(p) // a new hold may be blocked by nothing but backfill
	}
	if p.preemptionDue {
		s.timers.set(&p.preemptionTimer, s.now.Add(preemptionInterval), func() {})
	}
	return true
}
