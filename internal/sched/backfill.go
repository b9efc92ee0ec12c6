package sched

import (
	"fmt"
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

// mayBackfill reports whether d can use h's seats without delaying it: it accepts
// eviction, or is sure to end before h's blockers are.
func (s *Scheduler) mayBackfill(d *demand, h *hold) bool {
	switch occupancy := d.lane.occupancy; {
	case !h.blocked:
		return false
	case h.demand.displaces(d.stage):
		return true
	default:
		return occupancy > 0 && h.clearBy.Before(never) && !s.now.Add(occupancy).After(h.clearBy)
	}
}

// tendHolds brings the holds up to date with the attempts that have ended.
func (s *Scheduler) tendHolds(p *partition) {
	stale := func(h *hold) bool { return h.stale }
	for at := slices.IndexFunc(p.holds, stale); at >= 0; at = slices.IndexFunc(p.holds, stale) {
		s.tend(p.holds[at])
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
		} else if !slices.ContainsFunc(p.attempts(), (*attempt).stopping) {
			s.dropHold(h) // the headroom that it counted on will not come
		}
	}
}

func (s *Scheduler) tend(h *hold) {
	wasBlocked, was := h.blocked, h.clearBy
	h.stale, h.blocked, h.clearBy = false, false, time.Time{}
	var fillers []*attempt
	for _, a := range h.blockers(h.demand.sureEnd) {
		switch {
		case a.stopping():
		case h.demand.displaces(a.stage):
			fillers = append(fillers, a)
		default:
			h.blocked, h.clearBy = true, later(h.clearBy, a.deadline())
		}
	}
	if h.blocked && (!wasBlocked || h.clearBy.After(was) || was.Equal(never) && h.clearBy.Before(never)) {
		for _, at := range h.sites {
			at.node.markFreed() // more may backfill than before
		}
	}
	if d := h.demand; !h.blocked && len(fillers) > 0 {
		if _, limited := s.limitOn(d, h); !limited {
			s.dropHold(h)
			s.newHold(d, h.seats, true)
			for _, a := range fillers {
				s.evict(a, fmt.Sprintf("it ran as backfill on room held for %s", d.stage.job.title()))
			}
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
