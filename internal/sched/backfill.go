package sched

import (
	"slices"
	"time"

	"github.com/allot/allot/internal/place"
)

// heldRoomSuits reports whether sh might fit if no hold were in the way.
func (p *partition) heldRoomSuits(sh *shape) bool {
	for _, h := range p.holds {
		for _, at := range h.sites {
			if sh.least.Within(at.node.books.Vacancy(sh.measure.device)) {
				return true
			}
		}
	}
	return false
}

// findOnHeld places d with the help of the held room that it may use.
func (s *Scheduler) findOnHeld(d *demand) (seats []place.Seat) {
	var usable []*hold
	for _, h := range d.shape.partition.holds {
		if h.demand == d || s.mayBackfill(d, h) || s.outranks(d, h) {
			usable = append(usable, h)
		}
	}
	if len(usable) == 0 {
		return nil
	}
	withLifted(usable, func() { seats = d.shape.placer.Find(&d.cursor) })
	return seats
}

// mayBackfill reports whether d can use what h keeps without delaying it: it accepts
// eviction, or is sure to end before h's blockers are.
func (s *Scheduler) mayBackfill(d *demand, h *hold) bool {
	occupancy, displaced := d.occupancy(), h.demand.displaces(d.stage)
	if !displaced && occupancy == 0 {
		return false
	}
	clearBy := h.clearBy
	if len(h.seats) == 0 {
		clearBy = s.headroomBy(h)
	}
	switch {
	case clearBy.IsZero():
		return false // nothing but backfill is in its way
	case displaced:
		return true
	}
	return clearBy.Before(never) && !s.now.Add(occupancy).After(clearBy)
}

// delayedBy returns a hold whose promise would break if a, which came after it, had the given time limit.
func (s *Scheduler) delayedBy(a *attempt, limit time.Duration) *hold {
	for _, h := range a.node.holds {
		promised := !h.Claim && h.clearBy.Before(never) && a.Started.After(h.Since) && a.stage.job.Priority <= h.demand.ticket.priority
		overruns := limit == 0 || a.Started.Add(limit+a.Grace).After(h.clearBy)
		if promised && overruns && slices.Contains(h.blockers(h.demand.sureEnd), a) && !h.demand.displaces(a.stage) {
			return h
		}
	}
	return nil
}

// tendHolds brings the holds up to date with the attempts that have ended.
func (s *Scheduler) tendHolds(p *partition) {
	for _, h := range p.holds {
		if h.stale {
			s.tend(h)
		}
	}
	if !p.released {
		return
	}
	p.released = false
	for _, h := range slices.Clone(p.claims) {
		if h.Deleted || !h.ripe() {
			continue
		}
		if _, limited := s.limitOn(h.demand, h); !limited {
			s.start(h.demand, h.seats, h)
		} else if !slices.ContainsFunc(attemptsOn(p.nodes), (*attempt).stopping) {
			s.dropHold(h) // the headroom that it counted on will not come
		}
	}
}

func (s *Scheduler) tend(h *hold) {
	was := h.clearBy
	h.stale, h.clearBy = false, time.Time{}
	for _, a := range h.blockers(h.demand.sureEnd) {
		h.clearBy = later(h.clearBy, h.demand.sureEnd(a))
	}
	if h.clearBy.After(was) || was.Equal(never) && h.clearBy.Before(never) {
		// More may backfill than before.
		for _, at := range h.sites {
			at.node.markFreed()
		}
		for a := h.demand.account; a != nil; a = a.parent {
			s.unpark(a)
		}
	}
}

// displaces reports whether a hold of d's evicts st's attempts once they alone are in its way.
// Backfill evicts nothing, or two such jobs could evict each other in turn.
func (d *demand) displaces(st *stage) bool { return st.spec.Backfill && !d.stage.spec.Backfill }

// sureEnd returns when a's room is sure to be available to a hold of d's.
func (d *demand) sureEnd(a *attempt) time.Time {
	if a.stopping() || d.displaces(a.stage) {
		return time.Time{}
	}
	return a.deadline()
}

// blockers returns attempts whose ending would clear h, none of them needless,
// chosen so that the last of them ends as early as possible.
func (h *hold) blockers(end func(*attempt) time.Time) (blockers []*attempt) {
	for _, at := range h.sites {
		if place.Free(at.seats) {
			continue
		}
		attempts := slices.Clone(at.node.attempts)
		slices.SortStableFunc(attempts, func(a, b *attempt) int { return end(b).Compare(end(a)) })
		for _, a := range attempts {
			a.seat.Vacate()
		}
		first := len(blockers)
		for _, a := range attempts {
			a.seat.Take()
			if slices.ContainsFunc(at.seats, func(seat place.Seat) bool { return !seat.Clear() }) {
				a.seat.Vacate()
				blockers = append(blockers, a)
			}
		}
		for _, a := range blockers[first:] {
			a.seat.Take()
		}
	}
	return blockers
}
