package sched

import (
	"cmp"
	"slices"
	"time"

	"github.com/allot/allot/internal/place"
)

const (
	// maxRivalHolds bounds the holds on the nodes that suit one request, since each
	// keeps devices idle. maxHolds bounds those of a whole partition.
	maxRivalHolds = 4
	maxHolds      = 16
	holdSample    = 100 // nodes
	// maxContenders bounds the lanes that one review considers for a hold.
	maxContenders = 32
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
		m.root.first(func(*summary) bool { return many }, func(l *lane) bool {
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
		if _, limited := s.limitOn(h.demand, h); limited || h.demand.futile() {
			s.dropHold(h) // its devices would idle for nothing
		} else if !s.now.Before(h.replanAt) {
			s.replan(h)
		}
	}
	contenders := slices.DeleteFunc(s.overdueDemands(p), func(d *demand) bool {
		return len(d.holds) > 0 && len(d.holds[0].seats) > 0
	})
	slices.SortFunc(contenders, compareForHolds)

	// Those who come later keep off the nodes that one who is crowded out is waiting
	// for, or small holds could starve a large one.
	var spokenFor []*place.Node
	for _, d := range contenders {
		hit, limited := s.limitOn(d, d.ordinaryHold())
		switch {
		case !s.assess(d.shape) || d.shape.knownRefusal() == outOfReach || !s.everAllowed(d):
			if h := d.ordinaryHold(); h != nil {
				s.dropHold(h) // headroom would not help it
			}
		case limited:
			s.grantHeadroom(d, hit)
		case s.grantSeats(d, len(spokenFor) > 0) == crowdedOut:
			for _, seat := range d.shape.wanted {
				if seat.Node.Open() {
					seat.Node.SetOpen(false)
					spokenFor = append(spokenFor, seat.Node)
				}
			}
		}
	}
	for _, n := range spokenFor {
		n.SetOpen(true)
	}
}

// grantHeadroom gives d a hold without seats, in the place of any that it outranks.
// There is only one under a limit, so that two cannot block each other.
func (s *Scheduler) grantHeadroom(d *demand, hit limitHit) {
	if len(d.holds) > 0 || hit.held || hit.kind == userPortion {
		return
	}
	rivals := slices.DeleteFunc(slices.Concat(hit.account.holds, d.account.holds), func(h *hold) bool { return len(h.seats) > 0 })
	if slices.ContainsFunc(rivals, func(h *hold) bool { return !s.outranks(d, h) }) || d.futile() {
		return
	}
	for _, h := range rivals {
		if !h.Deleted {
			s.dropHold(h)
		}
	}
	if d.canReserve() {
		s.newHold(d, nil, false)
	}
}

// futile reports whether d could start only on what other queues use within their
// guarantees. They have work waiting, which would take that again whatever is held.
func (d *demand) futile() bool {
	m, root := d.shape.measure, d.shape.partition.accounts[0]
	if d.entitlement() == d.account.parent.depth {
		return false
	}
	var taken amounts
	for a := d.account.parent; a != root; a = a.parent {
		for sibling := range a.parent.branch(m).branches.All() {
			for _, dim := range m.dims {
				if other := sibling.account; other != a {
					taken.add(load{{dim, min(other.used.of(dim), other.guarantee.of(dim))}}, 1)
				}
			}
		}
	}
	return !d.shape.load.judged().within(root.guarantee, taken)
}

func (sh *shape) knownRefusal() refusal {
	if sh.noHoldAt != sh.partition.holdVersion {
		return granted
	}
	return sh.noHold
}

// grantSeats gives d a hold with seats, in the place of those it outranks if need be.
// narrowed says that some nodes are closed to it for now.
func (s *Scheduler) grantSeats(d *demand, narrowed bool) refusal {
	sh, p := d.shape, d.shape.partition
	headroom, outranked := d.ordinaryHold(), s.outranked(d)
	rivals := slices.DeleteFunc(slices.Clone(p.holds), func(h *hold) bool {
		return !slices.ContainsFunc(h.sites, func(at site) bool { return sh.placer.Suits(at.node.books) })
	})
	full := len(rivals) >= maxRivalHolds || len(p.holds) >= maxHolds
	if full && len(outranked) == 0 || headroom == nil && !d.canReserve() || d.futile() {
		return outOfReach
	}
	var seats []place.Seat
	if !full && sh.knownRefusal() == granted {
		if seats = s.planHold(d); seats == nil {
			s.learnRefusal(d, narrowed)
		}
	}
	if seats == nil && len(outranked) > 0 {
		withLifted(outranked, func() { seats = s.planHold(d) })
		if before := len(p.holds); seats != nil {
			if s.dropInTheWay(outranked, seats); full && len(p.holds) == before {
				s.dropHold(outranked[len(outranked)-1])
			}
		}
	}
	if seats == nil {
		return cmp.Or(sh.knownRefusal(), outOfReach)
	}
	if headroom != nil {
		s.dropHold(headroom)
	}
	s.newHold(d, seats, false)
	return granted
}

// learnRefusal records why d's shape got no hold, so that it is not planned again
// until the nodes or the holds change.
func (s *Scheduler) learnRefusal(d *demand, narrowed bool) {
	sh, p := d.shape, d.shape.partition
	withLifted(slices.Concat(p.holds, p.claims), func() { sh.wanted = s.planHold(d) })
	if sh.noHold, sh.noHoldAt = outOfReach, p.holdVersion; sh.wanted != nil || narrowed {
		sh.noHold = crowdedOut
	}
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
// For one task in a large partition, the best of some nodes is good enough.
func (s *Scheduler) planHold(d *demand) []place.Seat {
	nodes := d.shape.partition.nodes
	if len(nodes) > 2*holdSample && !d.shape.isGang() {
		from := int(s.lastHold) * holdSample % (len(nodes) - holdSample)
		if seats := s.planHoldAmong(d, attemptsOn(nodes[from:][:holdSample])); seats != nil {
			return seats
		}
	}
	return s.planHoldAmong(d, attemptsOn(nodes))
}

func (s *Scheduler) planHoldAmong(d *demand, attempts []*attempt) []place.Seat {
	type candidate struct {
		wait time.Duration
		at   int
	}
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

// likelyEnd guesses when a's room comes free: after as long as the last of its stage
// took or, failing that, as long again as it has run, and a good part of its time
// limit. The guess chooses seats, and never backs a promise.
func (s *Scheduler) likelyEnd(d *demand, a *attempt) time.Time {
	age := s.now.Sub(a.Started)
	left := max(age, (a.stage.timeLimit()-age)/4)
	if last := a.stage.lastRun; age < last {
		left = last - age
	}
	return later(s.now, earlier(d.sureEnd(a), s.now.Add(left)))
}

// replan moves h if other seats are likely to be free in half the time, so that
// one endless blocker cannot keep it waiting for ever. It looks each time that h's
// age has doubled.
func (s *Scheduler) replan(h *hold) {
	d := h.demand
	h.replanAt = s.now.Add(max(s.now.Sub(h.Since), s.cfg.HoldAfter))
	if h.clearBy.Before(never) {
		return // it has a promise to keep
	}
	present := s.likelyWait(h)
	if present < s.cfg.HoldAfter {
		return
	}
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
