package sched

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

// Eviction cannot loop. Rank running work by the depth of its cover, then by
// priority. Each plan adds work at some rank, and lowers the amount running at no
// rank that is as high, so the amounts by rank only rise, in dictionary order.
// Backfill stands outside this: it ranks below all else, and evicts nothing.

// eviction is one review's planning of evictions.
type eviction struct {
	*Scheduler
	running   []*unit    // the most senior first
	cheapest  []*unit    // the same, in the order in which to evict them
	stopping  []*attempt // whose room is on its way, at no cost
	borrowing map[*account]bool
}

// preempt makes claims for the blocked demands that are owed room.
func (s *Scheduler) preempt(p *partition) {
	var claimants []*lane
	for _, l := range p.lanes {
		if s.isClaimant(l.head()) {
			claimants = append(claimants, l)
		}
	}
	if len(claimants) == 0 {
		return
	}
	slices.SortFunc(claimants, func(a, b *lane) int { return compareService(a.head(), b.head()) })
	e := s.newEviction(p)
	for _, l := range claimants {
		for d := l.firstUnclaimed(); d != nil && s.mayClaim(d) && e.claim(d); d = l.firstUnclaimed() {
			p.unreviewed = true // cover has moved, so what failed may succeed next time
		}
	}
}

// isClaimant reports whether an eviction is worth planning for d.
func (s *Scheduler) isClaimant(d *demand) bool {
	return s.mayClaim(d) && s.assess(d.shape) && !s.awaitsWorker(d)
}

// awaitsWorker reports whether d lacks only room, which a pool will bring.
func (s *Scheduler) awaitsWorker(d *demand) bool {
	if !d.shape.partition.canBorrowFor(d.shape) {
		return false
	}
	_, limited := s.limitOn(d, d.ordinaryHold())
	return !limited
}

// firstUnclaimed returns the first demand that has no claim for some start, or nil.
func (l *lane) firstUnclaimed() *demand {
	for d := range l.demands.All() {
		if d.claims() < d.starts() {
			return d
		}
	}
	return nil
}

// mayClaim reports whether d could have any victim, or take any hold.
func (s *Scheduler) mayClaim(d *demand) bool {
	p, leaf := d.shape.partition, d.account.parent
	if d.stage.spec.Backfill {
		return false
	}
	for priority := range leaf.priorities {
		if priority < d.ticket.priority {
			return true
		}
	}
	if p.accounts[0].backfills > 0 && (d.ordinaryHold() != nil || leaf.backfills > 0) {
		return true
	}
	return leaf.attempts < p.accounts[0].attempts && d.entitlement() > 0
}

// entitlement returns the depth of the deepest queue whose guarantee has room for one
// more start of d. That is zero, the root's, if d would only borrow.
func (d *demand) entitlement() int {
	a := d.account.parent
	for a.parent != nil && !a.covers(d) {
		a = a.parent
	}
	return a.depth
}

func (s *Scheduler) newEviction(p *partition) *eviction {
	e := &eviction{Scheduler: s, running: s.units(p), borrowing: map[*account]bool{}}
	priorities := map[[2]*account][]int32{}
	for i, cover := range coverOf(e.running) {
		u := e.running[i]
		u.cover = cover
		for a := u.leaf; a != cover; a = a.parent {
			e.borrowing[a] = true
		}
		if peers := [2]*account{u.leaf, cover}; !slices.Contains(priorities[peers], u.priority) {
			priorities[peers] = distinct(append(priorities[peers], u.priority))
		}
	}
	for _, u := range e.running {
		// Priorities mean something only within a leaf, so they count by their place there.
		u.cost.depth, u.cost.proper = u.cover.depth, !u.backfill()
		u.cost.rank, _ = slices.BinarySearch(priorities[[2]*account{u.leaf, u.cover}], u.priority)
		// Starting again costs a second, so that of two new units the smaller goes.
		u.cost.lost = u.load.judged()[0].amount.Float() * (s.now.Sub(u.first().Started) + time.Second).Seconds()
		// An attempt on a node that is away cannot be told to stop.
		if !slices.ContainsFunc(u.attempts, func(a *attempt) bool { return a.node.state != NodeReady }) {
			e.cheapest = append(e.cheapest, u)
		}
	}
	slices.SortFunc(e.cheapest, func(a, b *unit) int { return cmp.Or(a.cost.compare(b.cost), cmp.Compare(b.first().ID, a.first().ID)) })
	e.stopping = slices.DeleteFunc(attemptsOn(p.nodes), func(a *attempt) bool { return !a.stopping() })
	return e
}

// bestPlan plans one start of d.
func (e *eviction) bestPlan(d *demand, inTheWay []*hold) (plan, bool) {
	best, ok := e.cheapestPlan(d, inTheWay, e.candidates(d, d.entitlement()), false)
	// d's own leaf may hold its guarantee with work that d displaces. It is entitled once that has gone.
	if leaf := d.account.parent; !ok && !leaf.covers(d) && d.shape.load.judged().within(leaf.guarantee) && e.cfg.Queues.HasGuarantees() {
		candidates := e.candidates(d, leaf.depth)
		slices.SortStableFunc(candidates, func(a, b *unit) int { return trueFirst(a.leaf == leaf, b.leaf == leaf) })
		if len(candidates) > 0 && candidates[0].leaf == leaf {
			best, ok = e.cheapestPlan(d, inTheWay, candidates, true)
		}
	}
	return best, ok
}

// claim plans one start of d, and if there is a plan, evicts and claims.
func (e *eviction) claim(d *demand) bool {
	inTheWay := e.outranked(d)
	best, ok := e.bestPlan(d, inTheWay)
	if !ok {
		return false
	}
	causes := make([]string, len(best.victims))
	for i, u := range best.victims {
		causes[i] = evictionCause(d, u)
	}
	if own := d.ordinaryHold(); own != nil {
		e.dropHold(own)
	}
	e.dropInTheWay(inTheWay, best.seats)
	claim := e.newHold(d, best.seats, true)
	for i, u := range best.victims {
		e.evict(u.first(), causes[i])
		e.stopping = append(e.stopping, u.attempts...)
	}
	// Work that was already stopping is in the way too, and so may any that counts against a limit.
	inTheWayStill := claim.blockers(d.sureEnd)
	if _, limited := e.limitOn(d, claim); limited {
		inTheWayStill = e.stopping
	}
	for _, a := range inTheWayStill {
		if a.stopping() {
			e.boundGrace(a)
		}
	}
	return true
}

// candidates returns what d may evict if it is entitled to that depth, the cheapest first.
func (e *eviction) candidates(d *demand, entitlement int) (candidates []*unit) {
	leaf := d.account.parent
	matches := map[*account]bool{}
	mayEvict := func(u *unit) bool {
		switch {
		case u.backfill() && (d.ordinaryHold() != nil || u.leaf == leaf && entitlement == leaf.depth):
			return true
		case u.leaf != leaf:
			// What is covered comes last, and only if coverSurvives agrees.
			_, theirs := diverge(leaf, u.leaf)
			return !u.pinned && entitlement >= theirs.depth && e.borrowing[theirs] && (u.cover.depth < theirs.depth || e.borrowing[u.cover])
		case !leaf.queue.PreemptByPriority || u.priority >= d.ticket.priority || !u.first().stage.spec.Preemptible:
			return false
		}
		if _, known := matches[u.cover]; !known {
			matches[u.cover] = e.wouldBeCovered(d, u.cover)
		}
		return matches[u.cover]
	}
	for _, u := range e.cheapest {
		if !u.first().stopping() && mayEvict(u) {
			candidates = append(candidates, u)
		}
	}
	return candidates
}

// wouldBeCovered reports whether a's guarantee would pay for d ahead of its leaf's
// lower priorities. Were covered work evicted for work that must borrow, another
// queue could evict that in turn, and the first would return.
func (e *eviction) wouldBeCovered(d *demand, a *account) bool {
	if a.parent == nil || !e.cfg.Queues.HasGuarantees() {
		return true
	}
	var ahead amounts
	for _, u := range e.running {
		outranked := u.backfill() || u.cover == a && !u.pinned && u.priority < d.ticket.priority
		if u.cover.under(a) && !outranked && !u.first().stopping() {
			ahead.add(u.load, 1)
		}
	}
	return d.shape.load.judged().within(a.guarantee, ahead, a.claimed)
}

func evictionCause(d *demand, victim *unit) string {
	j, leaf := d.stage.job, d.account.parent
	switch {
	case victim.backfill():
		return fmt.Sprintf("displaced by %s, which needs the room that it used as backfill", j.title())
	case victim.leaf == leaf:
		return fmt.Sprintf("displaced by %s, which has priority %d", j.title(), j.Priority)
	}
	mine, _ := diverge(leaf, victim.leaf)
	return fmt.Sprintf("displaced by %s, which reclaims the guarantee of queue %s", j.title(), mine.queue.Path)
}
