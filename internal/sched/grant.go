package sched

import (
	"cmp"
	"slices"
	"time"

	"github.com/allot/allot/internal/place"
)

const (
	// maxHolds bounds a partition's holds, since each keeps devices idle.
	maxHolds = 4
	// maxContenders bounds the lanes that one review considers for a hold.
	maxContenders = 32
	// firstReplan is the age, in multiples of HoldAfter, at which a hold with no
	// sure end first looks for better seats. It looks again as its age doubles.
	firstReplan = 10
)

// refusal is why a demand got no hold.
type refusal int

const (
	granted    refusal = iota
	outOfReach         // it would not fit the nodes that are ready, even empty
	crowdedOut         // other holds are in its way
)

// blockedSince returns since when l's head has been blocked. A lane that keeps
// starting work unaided is not blocked, however long its queue.
func (l *lane) blockedSince() time.Time { return later(l.servedAt, l.head().stage.Since) }

// watch sees to it that l is listed as overdue once it has been blocked for
// HoldAfter. The timer is left to fire early rather than moved at every start.
func (s *Scheduler) watch(l *lane) {
	if s.cfg.HoldAfter == NoHolds || l.overdue {
		return
	}
	switch p, due := l.shape.partition, l.blockedSince().Add(s.cfg.HoldAfter); {
	case !due.After(s.now):
		l.overdue, p.overdue, p.unreviewed = true, append(p.overdue, l), true
	case !l.holdTimer.isSet() || due.Before(l.holdTimer.at):
		s.timers.set(&l.holdTimer, due, func() { s.watch(l) })
	}
}

// overdueDemands returns heads of lanes that have earned a hold. If there are many,
// it returns the first in the order of service, and a few of the rest in rotation,
// which takes in those that a limit keeps out of that order.
func (s *Scheduler) overdueDemands(p *partition) (heads []*demand) {
	batch := slices.Clone(p.overdue[:min(len(p.overdue), maxContenders)])
	p.overdue = p.overdue[len(batch):]
	many := len(p.overdue) > 0
	for _, l := range batch {
		if l.head() == nil {
			continue
		}
		if l.overdue = s.isOverdue(l); l.overdue {
			p.overdue, heads = append(p.overdue, l), append(heads, l.head())
		} else {
			s.watch(l)
		}
	}
	for _, m := range p.measures {
		found := 0
		m.root.first(func(*waiting) bool { return many }, func(l *lane) bool {
			if l.overdue && s.isOverdue(l) && l.shape.knownRefusal() != outOfReach && s.assess(l.shape) {
				if found++; !slices.Contains(heads, l.head()) {
					heads = append(heads, l.head())
				}
			}
			return found == maxContenders
		})
	}
	return heads
}

func (s *Scheduler) isOverdue(l *lane) bool {
	return !l.blockedSince().Add(s.cfg.HoldAfter).After(s.now)
}

// compareForHolds is the order of service, but among equal priorities the longest
// blocked goes first: an old array earns holds again and again.
func compareForHolds(a, b *demand) int {
	if c := cmp.Or(compareAccounts(a, b), cmp.Compare(b.ticket.priority, a.ticket.priority)); c != 0 {
		return c
	}
	return cmp.Or(a.lane.blockedSince().Compare(b.lane.blockedSince()), a.ticket.compare(b.ticket))
}

func (s *Scheduler) grantHolds(p *partition) {
	for _, h := range slices.Clone(p.holds) {
		if _, limited := s.limitOn(h.demand, h); limited {
			s.dropHold(h) // its devices would idle while it waits for headroom
		} else if !s.now.Before(h.replanAt) {
			s.replan(h)
		}
	}

	var wantSeats []*demand
	var limits []*account
	wantHeadroom := map[*account]*demand{}
	for _, d := range s.overdueDemands(p) {
		if len(d.holds) > 0 && len(d.holds[0].seats) > 0 || !s.assess(d.shape) {
			continue
		}
		switch hit, limited := s.limitOn(d, d.ordinaryHold()); {
		case !limited:
			if d.shape.knownRefusal() != outOfReach {
				wantSeats = append(wantSeats, d)
			}
		case hit.kind != queueLimit || len(d.holds) > 0 || hit.amount > hit.bound:
		case wantHeadroom[hit.account] == nil:
			wantHeadroom[hit.account], limits = d, append(limits, hit.account)
		case compareForHolds(d, wantHeadroom[hit.account]) < 0:
			wantHeadroom[hit.account] = d
		}
	}
	for _, a := range limits {
		if d := wantHeadroom[a]; d.canReserve() && !slices.ContainsFunc(a.holds, func(h *hold) bool { return len(h.seats) == 0 }) {
			s.newHold(d, nil, false)
		}
	}
	// No one passes a demand that is crowded out, or small holds could starve a large one.
	for len(wantSeats) > 0 {
		d := slices.MinFunc(wantSeats, compareForHolds)
		if s.grantSeats(d) == crowdedOut {
			return
		}
		wantSeats = without(wantSeats, d)
	}
}

func (sh *shape) knownRefusal() refusal {
	if sh.noHoldAt != sh.partition.holdVersion {
		return granted
	}
	return sh.noHold
}

// grantSeats gives d a hold with seats, in the place of those it outranks if need be.
func (s *Scheduler) grantSeats(d *demand) refusal {
	sh, p := d.shape, d.shape.partition
	headroom := d.ordinaryHold()
	if headroom == nil && !d.canReserve() {
		return outOfReach
	}
	var seats []place.Seat
	if len(p.holds) < maxHolds && sh.knownRefusal() == granted {
		if seats = s.planHold(d); seats == nil {
			sh.noHold, sh.noHoldAt = outOfReach, p.holdVersion
			withLifted(slices.Concat(p.holds, p.claims), func() {
				if s.planHold(d) != nil {
					sh.noHold = crowdedOut
				}
			})
		}
	}
	if outranked := s.outranked(d); seats == nil && len(outranked) > 0 {
		withLifted(outranked, func() { seats = s.planHold(d) })
		if seats != nil {
			s.dropInTheWay(outranked, seats)
			if len(p.holds) == maxHolds {
				s.dropHold(outranked[len(outranked)-1])
			}
		}
	}
	if seats == nil {
		return cmp.Or(sh.knownRefusal(), crowdedOut)
	}
	if headroom != nil {
		s.dropHold(headroom)
	}
	s.newHold(d, seats, false)
	return granted
}

// dropInTheWay drops those of the holds that share a node with seats.
func (s *Scheduler) dropInTheWay(holds []*hold, seats []place.Seat) {
	for _, h := range holds {
		if slices.ContainsFunc(seats, h.touches) {
			s.dropHold(h)
		}
	}
}

// planHold returns the seats for d that are likely to be free first.
func (s *Scheduler) planHold(d *demand) []place.Seat {
	type candidate struct {
		wait time.Duration
		at   int
	}
	attempts := d.shape.partition.attempts()
	candidates := make([]candidate, len(attempts))
	for i, a := range attempts {
		candidates[i] = candidate{s.likelyEnd(d, a).Sub(s.now), i}
	}
	slices.SortFunc(candidates, func(a, b candidate) int { return cmp.Or(cmp.Compare(a.wait, b.wait), cmp.Compare(a.at, b.at)) })
	seats, _ := (&trial{shape: d.shape}).makeRoom(func(yield func([]*attempt) bool) {
		for _, c := range candidates {
			if !yield(attempts[c.at : c.at+1]) {
				return
			}
		}
	})
	return seats
}

// likelyEnd guesses when a's room comes free: what has run long tends to run as
// long again. The guess chooses seats, and never backs a promise.
func (s *Scheduler) likelyEnd(d *demand, a *attempt) time.Time {
	return later(s.now, earlier(d.sureEnd(a), s.now.Add(s.now.Sub(a.Started))))
}

// replan moves h if other seats are likely to be free in half the time, so that
// one endless blocker cannot keep it waiting for ever.
func (s *Scheduler) replan(h *hold) {
	d := h.demand
	h.replanAt = s.now.Add(max(s.now.Sub(h.Since), firstReplan*s.cfg.HoldAfter))
	if h.clearBy.Before(never) {
		return // it has a promise to keep
	}
	present := s.likelyWait(h)
	var seats []place.Seat
	var wait time.Duration
	withLifted([]*hold{h}, func() {
		seats = s.planHold(d)
		other := &hold{demand: d, seats: seats, sites: s.sitesOf(seats)}
		other.press()
		wait = s.likelyWait(other)
		other.lift()
	})
	if seats != nil && wait < present/2 {
		s.dropHold(h)
		moved := s.newHold(d, seats, false)
		moved.Since, moved.replanAt = h.Since, h.replanAt
	}
}

func (s *Scheduler) likelyWait(h *hold) (wait time.Duration) {
	end := func(a *attempt) time.Time { return s.likelyEnd(h.demand, a) }
	for _, a := range h.blockers(end) {
		wait = max(wait, end(a).Sub(s.now))
	}
	return wait
}
