package sched

import (
	"slices"
	"time"

	"github.com/allot/allot/internal/sched/place"
)

// heldRoomSuits reports whether sh might fit on a node that has a hold, if the holds were ignored. It
// is a quick test that may say true wrongly.
func (p *partition) heldRoomSuits(sh *shape) bool {
	for _, h := range p.holds {
		for _, at := range h.byNode {
			if sh.lowerBound.Within(at.node.resources.Vacancy(sh.resourceClass.device)) {
				return true
			}
		}
	}
	return false
}

// findOnHeld places d as if the holds that it may use were not there: its own, those that it can
// backfill, and those that it outranks.
func (s *Scheduler) findOnHeld(d *demand) (placements []place.Placement) {
	var usable []*hold
	for _, h := range d.shape.partition.holds {
		if h.demand == d || s.mayBackfill(d, h) || s.outranks(d, h) {
			usable = append(usable, h)
		}
	}
	if len(usable) == 0 {
		return nil
	}
	withoutHolds(usable, func() { placements = d.shape.placer.Find(&d.cursor) })
	return placements
}

// mayBackfill reports whether d can use the resources that h keeps without delaying h's start. That is
// so if d accepts eviction, or if its time limit ends before h's blockers do.
func (s *Scheduler) mayBackfill(d *demand, h *hold) bool {
	occupancy, displaced := d.occupancy(), h.demand.displaces(d.stage)
	if !displaced && occupancy == 0 {
		return false
	}
	freeBy := h.freeBy
	if len(h.placements) == 0 {
		freeBy = s.headroomBy(h)
	}
	switch {
	case freeBy.IsZero():
		return false // h can start as soon as what is stopping, or is backfill, has gone
	case displaced:
		return true
	}
	return freeBy.Before(never) && !s.now.Add(occupancy).After(freeBy)
}

// delayedBy returns a hold that would start later than promised if a, which backfilled it, had the
// given time limit. It returns nil if there is none.
func (s *Scheduler) delayedBy(a *attempt, limit time.Duration) *hold {
	for _, h := range a.node.holds {
		promised := !h.Nomination && h.freeBy.Before(never) && a.Started.After(h.Since) && a.stage.job.Priority <= h.demand.sortKey.priority
		overruns := limit == 0 || a.Started.Add(limit+a.Grace).After(h.freeBy)
		if promised && overruns && slices.Contains(h.blockers(h.demand.latestEnd), a) && !h.demand.displaces(a.stage) {
			return h
		}
	}
	return nil
}

// refreshHolds recomputes when each stale hold will be free, and starts the nominations whose victims
// have all ended.
func (s *Scheduler) refreshHolds(p *partition) {
	for _, h := range p.holds {
		if h.stale {
			s.refreshHold(h)
		}
	}
	if !p.released {
		return
	}
	p.released = false
	for _, h := range slices.Clone(p.nominations) {
		if h.Deleted || !h.isFree() {
			continue
		}
		if _, limited := s.limitOn(h.demand, h); !limited {
			s.start(h.demand, h.placements, h)
		} else if !slices.ContainsFunc(attemptsOn(p.nodes), (*attempt).stopping) {
			s.dropHold(h) // nothing is stopping, so the limit will go on blocking it
		}
	}
}

func (s *Scheduler) refreshHold(h *hold) {
	was := h.freeBy
	h.stale, h.freeBy = false, time.Time{}
	for _, a := range h.blockers(h.demand.latestEnd) {
		h.freeBy = later(h.freeBy, h.demand.latestEnd(a))
	}
	if h.freeBy.After(was) || was.Equal(never) && h.freeBy.Before(never) {
		// The hold's start has moved later, or has become known, so more work may backfill it.
		for _, at := range h.byNode {
			at.node.markFreed()
		}
		for q := h.demand.quota; q != nil; q = q.parent {
			s.unpark(q)
		}
	}
}

// displaces reports whether a hold of d's may evict st's attempts once nothing else is in its way.
// Backfill never evicts, because two backfill jobs could then evict each other in turn.
func (d *demand) displaces(st *stage) bool { return st.spec.Backfill && !d.stage.spec.Backfill }

// latestEnd returns the latest time at which a's resources become available to a hold of d's. It is
// zero if a is stopping or can be evicted at will, and never if a has no time limit.
func (d *demand) latestEnd(a *attempt) time.Time {
	if a.stopping() || d.displaces(a.stage) {
		return time.Time{}
	}
	return a.deadline()
}

// blockers returns a minimal set of attempts that must end before h's placements are free. Where there
// is a choice, it picks those that end first according to end.
func (h *hold) blockers(end func(*attempt) time.Time) (blockers []*attempt) {
	for _, at := range h.byNode {
		if place.Free(at.placements) {
			continue
		}
		attempts := slices.Clone(at.node.attempts)
		slices.SortStableFunc(attempts, func(a, b *attempt) int { return end(b).Compare(end(a)) })
		for _, a := range attempts {
			a.placement.Release()
		}
		first := len(blockers)
		for _, a := range attempts {
			a.placement.Allocate()
			if slices.ContainsFunc(at.placements, func(placement place.Placement) bool { return !placement.Clear() }) {
				a.placement.Release()
				blockers = append(blockers, a)
			}
		}
		for _, a := range blockers[first:] {
			a.placement.Allocate()
		}
	}
	return blockers
}
