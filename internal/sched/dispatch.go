package sched

import (
	"math"
	"slices"

	"github.com/allot/allot/internal/place"
)

// After a dispatch nothing can start. So the next one need try only the lanes that
// are fresh, and those that may fit on a node which has been freed since.

const (
	// fewFreed is the number of freed nodes up to which their room is outlined anew
	// after each start. With more, that waits until a trial has failed.
	fewFreed = 8
	// maxPassedOver is how often one dispatch steps over lanes that it knows to be
	// blocked. After that it mutes them, which costs more, but only once each.
	maxPassedOver = 2048
)

// news is what has changed in a partition since the last dispatch.
type news struct {
	freed []*node
	// epoch changes with each freeing. A failure holds for its epoch alone.
	epoch int64
}

// markFreed notes that n has more to offer than before.
func (n *node) markFreed() {
	p := n.partition
	p.epoch++
	if !n.freed {
		n.freed, p.freed = true, append(p.freed, n)
	}
}

// pass is the state of one dispatch.
type pass struct {
	*partition
	divided         bool  // among several queues
	outlinedAt      int64 // the epoch of the measures' rooms
	starts          int   // since then
	passedOver      int
	holdersPriority int32 // the lowest
	muted           []*lane
}

// dispatch starts all that can start in p, in the order of service.
func (s *Scheduler) dispatch(p *partition) {
	s.age(p)
	s.divide(p)
	s.tendHolds(p)
	p.epoch++
	ps := pass{partition: p, divided: s.cfg.Queues.HasGuarantees()}
	for l := ps.next(); l != nil; l = ps.next() {
		known := l.blocked()
		if !known && s.serve(l) {
			if ps.starts++; len(p.freed) <= fewFreed {
				ps.outline()
			}
			continue
		}
		if l.muted = known && !l.fresh; l.muted {
			ps.muted = append(ps.muted, l)
		}
		l.fresh, l.failedIn = false, p.epoch
		l.relink()
		if ps.starts > 0 {
			ps.outline()
		}
	}
	ps.unmute()
	for _, n := range p.freed {
		n.freed = false
	}
	p.freed = p.freed[:0]
}

// outline sums up the freed nodes' room in each measure.
func (ps *pass) outline() {
	ps.starts = 0
	ps.holdersPriority = math.MaxInt32
	for _, h := range ps.holds {
		ps.holdersPriority = min(ps.holdersPriority, h.demand.ticket.priority)
	}
	for _, m := range ps.measures {
		m.room, m.heldRoom = place.Outline{}, place.Outline{}
		for _, n := range ps.freed {
			if len(n.holds) == 0 {
				m.room = m.room.Max(n.books.Spare(m.device))
				continue
			}
			// Where a holder may fit, so may work that is no smaller, and goes first.
			holderFits := func(h *hold) bool { return h.demand.shape.least.Within(n.books.Vacancy(h.demand.shape.measure.device)) }
			if m.heldRoom = m.heldRoom.Max(n.books.Vacancy(m.device)); slices.ContainsFunc(n.holds, holderFits) {
				m.room = m.room.Max(n.books.Vacancy(m.device))
			} else {
				m.room = m.room.Max(n.books.Spare(m.device))
			}
		}
	}
}

// promising reports whether one of some lanes may start. Work that outranks a hold
// by its guarantee is left to the review.
func (ps *pass) promising(m *measure, w *summary) bool {
	return w.fresh || w.least.Within(m.room) || (w.fills || w.priority > ps.holdersPriority) && w.least.Within(m.heldRoom)
}

// next returns the first lane that is worth a trial, or is to be muted.
func (ps *pass) next() (first *lane) {
	if ps.outlinedAt != ps.epoch {
		ps.outlinedAt = ps.epoch
		ps.outline()
		ps.unmute()
	}
	accept := func(l *lane) bool {
		if l.fresh || !l.blocked() {
			return true
		}
		ps.passedOver++
		return ps.passedOver > maxPassedOver
	}
	// What borrows goes after all that is owed, which would otherwise evict it at once.
	if ps.divided {
		first = ps.firstBy((*branch).firstOwed, accept)
	}
	if first == nil {
		first = ps.firstBy((*branch).first, accept)
	}
	return first
}

func (ps *pass) firstBy(search func(*branch, func(*summary) bool, func(*lane) bool) *lane, accept func(*lane) bool) (first *lane) {
	for _, m := range ps.measures {
		l := search(m.root, func(w *summary) bool { return ps.promising(m, w) }, accept)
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

// blocked reports whether l, or any lane of its shape, is known not to fit.
func (l *lane) blocked() bool {
	epoch := l.shape.partition.epoch
	return l.failedIn == epoch || l.shape.failedIn == epoch
}

// serve starts l's head if it can, and parks l if a limit blocks it.
func (s *Scheduler) serve(l *lane) bool {
	d, sh := l.head(), l.shape
	if !s.assess(sh) {
		sh.failedIn = sh.partition.epoch
		return false
	}
	// A start elsewhere uses up the latest claim.
	var own *hold
	if len(d.holds) > 0 {
		own = d.holds[len(d.holds)-1]
	}
	if hit, limited := s.limitOn(d, own); limited {
		l.parkedOn, hit.account.parked = hit.account, append(hit.account.parked, l)
		return false
	}
	if own != nil && own.ripe() {
		s.start(d, own.seats, own)
		return true
	}
	if d.cursorRound != s.round {
		d.cursor, d.cursorRound = place.Cursor{}, s.round
	}
	seats := s.findAvoidingFailure(d)
	if seats == nil && !sh.partition.heldRoomSuits(sh) {
		sh.failedIn = sh.partition.epoch
		return false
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
