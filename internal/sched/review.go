package sched

import "time"

// reviewEvery is the least time between two reviews of a partition. A review may
// look at every lane and every attempt, so it cannot follow each event.
const reviewEvery = 100 * time.Millisecond

// review plans evictions and grants holds for what dispatch could not start. It
// reports whether it ran.
func (s *Scheduler) review(p *partition) bool {
	if !p.unreviewed || len(p.overdue) == 0 && (!s.queues.preempts || len(p.lanes) == 0) {
		return false
	}
	if next := p.reviewedAt.Add(reviewEvery); s.now.After(p.reviewedAt) && s.now.Before(next) && len(s.impatient) == 0 {
		if !p.reviewTimer.isSet() {
			s.timers.set(&p.reviewTimer, next, func() {})
		}
		return false
	}
	p.unreviewed, p.reviewedAt = false, s.now
	if s.queues.preempts {
		s.preempt(p)
	}
	s.grantHolds(p)
	if p.accounts[0].backfills > 0 {
		s.preempt(p) // for the holds that only backfill blocks
	}
	if p.unreviewed {
		s.timers.set(&p.reviewTimer, s.now.Add(reviewEvery), func() {})
	}
	return true
}
