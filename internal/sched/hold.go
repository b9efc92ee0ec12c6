package sched

import (
	"slices"
	"time"

	"github.com/allot/allot/internal/place"
	"github.com/allot/allot/internal/queue"
)

// hold keeps room for one start of a demand: its seats as they come free, and
// headroom under each limit on its path. Holds are complete and disjoint, so no
// two can wait for each other.
type hold struct {
	HoldRecord
	demand *demand
	seats  []place.Seat
	sites  []site

	stale bool // its blockers have changed since clearBy was set
	// clearBy is when its last blocker is sure to have ended, or zero if each is
	// stopping or is backfill.
	clearBy  time.Time
	replanAt time.Time

	// Without seats, clearBy holds while this account has had so many changes.
	limitedBy *account
	limitedAt int
}

// site is the part of a hold that is on one node.
type site struct {
	node  *node
	seats []place.Seat
}

// holdings is a partition's holds. Those without seats are only in accounts.
type holdings struct {
	holds    []*hold // with seats, and not claims: at most maxHolds
	claims   []*hold
	released bool    // an attempt has ended since the claims were looked at
	overdue  []*lane // may have earned a hold
}

func (s *Scheduler) newHold(d *demand, seats []place.Seat, claim bool) *hold {
	s.lastHold++
	record := HoldRecord{ID: s.lastHold, Job: d.ticket.job, Stage: d.ticket.stage, Member: d.ticket.member, Claim: claim, Since: s.now}
	for _, seat := range seats {
		record.Seats = append(record.Seats, Seat{seat.Node.Name, seat.Grants()})
	}
	return s.installHold(record, d, seats)
}

func (s *Scheduler) installHold(record HoldRecord, d *demand, seats []place.Seat) *hold {
	h := &hold{HoldRecord: record, demand: d, seats: seats, replanAt: record.Since.Add(s.cfg.HoldAfter)}
	h.sites = s.sitesOf(seats)
	for _, at := range h.sites {
		at.node.holds = append(at.node.holds, h)
		at.node.markHoldsStale()
	}
	h.press()
	for a := d.account; a != nil; a = a.parent {
		a.holds = append(a.holds, h)
		h.reserve(a, +1)
	}
	p := d.shape.partition
	if list := h.list(); list != nil {
		*list = append(*list, h)
	}
	d.holds, p.released = append(d.holds, h), true
	s.changes.holds.put(h.ID, &h.HoldRecord)
	return h
}

func (s *Scheduler) sitesOf(seats []place.Seat) (sites []site) {
	positions := map[*place.Node]int{}
	for _, seat := range seats {
		if _, known := positions[seat.Node]; !known {
			positions[seat.Node], sites = len(sites), append(sites, site{node: s.nodes[seat.Node.Name]})
		}
		at := &sites[positions[seat.Node]]
		at.seats = append(at.seats, seat)
	}
	return sites
}

func (s *Scheduler) dropHold(h *hold) {
	d := h.demand
	h.lift()
	for _, at := range h.sites {
		at.node.holds = without(at.node.holds, h)
		at.node.markFreed()
		at.node.markHoldsStale()
	}
	for a := d.account; a != nil; a = a.parent {
		a.holds = without(a.holds, h)
		h.reserve(a, -1)
		s.unpark(a)
	}
	if list := h.list(); list != nil {
		*list = without(*list, h)
	}
	p := d.shape.partition
	d.holds, p.unreviewed = without(d.holds, h), true
	p.holdVersion++
	h.Deleted = true
	s.changes.holds.put(h.ID, &h.HoldRecord)
}

// list returns the list in its partition where h belongs, if any.
func (h *hold) list() *[]*hold {
	switch p := h.demand.shape.partition; {
	case h.Claim:
		return &p.claims
	case len(h.seats) > 0:
		return &p.holds
	}
	return nil
}

func (h *hold) reserve(a *account, sign int) {
	a.reserved.add(h.demand.shape.load, sign)
	if h.Claim {
		a.claimed.add(h.demand.shape.load, sign)
	}
}

// press keeps h's seats from being offered, and lift undoes that.
func (h *hold) press() {
	for _, seat := range h.seats {
		seat.Hold()
	}
}

func (h *hold) lift() {
	for _, seat := range h.seats {
		seat.Unhold()
	}
}

// withLifted runs trial as if the holds kept no seats.
func withLifted(holds []*hold, trial func()) {
	for _, h := range holds {
		h.lift()
	}
	trial()
	for _, h := range holds {
		h.press()
	}
}

func (h *hold) isClaim() bool { return h != nil && h.Claim }

// ripe reports whether h's seats are all free.
func (h *hold) ripe() bool { return len(h.seats) > 0 && place.Free(h.seats) }

// touches reports whether seat is on one of h's nodes.
func (h *hold) touches(seat place.Seat) bool {
	return slices.ContainsFunc(h.sites, func(at site) bool { return at.node.books == seat.Node })
}

func (n *node) markHoldsStale() {
	for _, h := range n.holds {
		h.stale = true
	}
}

// outranks reports whether d may take what h keeps. A hold guards against
// smaller work, so it yields to a higher priority, to a guarantee that the holder
// lacks, and to work no smaller that is served first. A claim yields to nothing,
// or what was evicted could return in the claimant's place.
func (s *Scheduler) outranks(d *demand, h *hold) bool {
	holder := h.demand
	switch leaf := d.account.parent; {
	case h.Claim || d == holder:
		return false
	case leaf != holder.account.parent:
		mine, _ := diverge(leaf, holder.account.parent)
		if owed := d.entitlement() >= mine.depth; owed != (holder.entitlement() >= mine.depth) {
			return owed
		}
	case d.account == holder.account || leaf.queue.Order == queue.FIFO || leaf.queue.PreemptByPriority:
		if d.ticket.priority != holder.ticket.priority {
			return d.ticket.priority > holder.ticket.priority
		}
	}
	if !d.shape.load.contains(holder.shape.load) {
		return false
	}
	// An array that runs and waits at once is not starved, and must not keep larger work from a hold.
	yields := d.contender() == holder.contender() && !holder.shape.load.contains(d.shape.load) &&
		len(holder.stage.running) > 0 && len(d.stage.running) == 0
	return yields || compareService(d, holder) < 0
}

// outranked returns the holds with seats that d outranks.
func (s *Scheduler) outranked(d *demand) (holds []*hold) {
	for _, h := range d.shape.partition.holds {
		if s.outranks(d, h) {
			holds = append(holds, h)
		}
	}
	return holds
}
