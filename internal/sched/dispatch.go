package sched

import (
	"slices"

	"github.com/allot/allot/internal/place"
)

// maxPassedOver is how often one dispatch steps over lanes whose sleeping shape
// shares a bit with one that is awake. After that it mutes them, which costs
// more but only once each.
const maxPassedOver = 2048

// pass is the state of one dispatch.
type pass struct {
	muted      []*lane
	passedOver int
}

// dispatch starts all that can start in p, in the order of service.
func (s *Scheduler) dispatch(p *partition) {
	s.divide(p)
	s.tendHolds(p)
	var ps pass
	for {
		if len(p.freed) > 0 {
			ps.unmute()
			p.wakeForFreed()
		}
		l := ps.next(p)
		if l == nil {
			break
		}
		if !l.shape.awake || !s.serve(l) {
			l.muted, ps.muted = true, append(ps.muted, l)
			l.relink()
		}
	}
	ps.unmute()
	p.rest()
}

func (ps *pass) next(p *partition) (first *lane) {
	if p.awake == 0 {
		return nil
	}
	accept := func(l *lane) bool {
		if !l.shape.awake {
			ps.passedOver++
		}
		return l.shape.awake || ps.passedOver > maxPassedOver
	}
	for _, m := range p.measures {
		l := m.root.first(p.awake, accept)
		if l != nil && (first == nil || compareService(l.head(), first.head()) < 0) {
			first = l
		}
	}
	return first
}

func (ps *pass) unmute() {
	for _, l := range ps.muted {
		l.muted = false
		l.relink()
	}
	ps.muted = nil
}

// serve starts l's head, parks l, or puts its shape to sleep. It returns false
// if it can do none of those: there is held room that may suit another lane of
// the shape, but l may not use it.
func (s *Scheduler) serve(l *lane) bool {
	d, sh := l.head(), l.shape
	if !s.assess(sh) {
		sh.sleep()
		return true
	}
	// A start elsewhere uses up the latest claim.
	var own *hold
	if len(d.holds) > 0 {
		own = d.holds[len(d.holds)-1]
	}
	if hit, limited := s.limitOn(d, own); limited {
		l.park(hit.account)
		return true
	}
	if own != nil && own.ripe() {
		s.start(d, own.seats, own)
		return true
	}
	if d.cursorRound != s.round {
		d.cursor, d.cursorRound = place.Cursor{}, s.round
	}
	seats := sh.placer.Find(&d.cursor)
	if seats == nil && !sh.partition.heldRoomSuits(sh) {
		sh.sleep()
		return true
	}
	if seats == nil {
		if seats = s.findOnHeld(d); seats == nil {
			return false
		}
	}
	if own == nil || !slices.ContainsFunc(seats, own.touches) {
		l.servedAt = s.now
	}
	s.start(d, seats, own)
	return true
}
