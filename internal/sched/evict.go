package sched

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/allot/allot/internal/model/state"
)

// Eviction makes room for a blocked demand, the preemptor, by stopping running work. It is allowed in
// these cases:
//   - the preemptor fits within its queue's guarantee, and the victims' queue is borrowing;
//   - its leaf preempts by priority, and the victims are in that leaf with a lower priority;
//   - the victims are backfill, and the preemptor has a hold, or is in their leaf and fits its guarantee;
//   - the victims are idle (idle.go), or keep the preemptor from its booked GPUs (booking.go);
//   - the victims' users are far above the preemptor's, in a leaf that rebalances (rebalance.go).
//
// Work is evicted in units: a single task, or a whole gang. Each pass first charges every running unit
// to a guarantee (guarantee.go): its leaf's if that has room, or else the nearest ancestor's that has.
// The deeper that queue is in the tree, the better the unit is protected. A unit that is charged to the
// root, at depth zero, is wholly borrowed.
//
// Then, for each preemptor, the pass lists the units that it may evict, and finds the cheapest set that
// makes it fit (evictplan.go). The victims are told to stop, and the preemptor gets a nomination: a hold
// on the freed placements that nothing can take from it.
//
// Eviction cannot loop. Rank running work by the depth of the guarantee that it is charged to, and then
// by priority. Each plan adds work at some rank, and removes none at that rank or above. So the list of
// amounts by rank, highest first, only ever rises in lexicographic order. Backfill ranks below
// everything else and never evicts. Work on booked GPUs ranks above all work of other users. Idle work is
// ended for good, and a task is rebalanced only once, so those two can disturb that order only so often.

// eviction holds what one preemption pass knows about a partition's running work.
type eviction struct {
	*Scheduler
	running   []*evictionUnit // in the order in which guarantees are charged
	cheapest  []*evictionUnit // those that can be evicted, the cheapest first
	stopping  []*attempt      // already ending, so their room costs nothing
	borrowing map[*quota]bool // the queues with a unit that is charged above them
}

// preempt evicts for each blocked demand that is entitled to, in the order of service.
func (s *Scheduler) preempt(p *partition) {
	var preemptors []*demandClass
	for _, class := range p.classes {
		if s.isPreemptor(class.head()) {
			preemptors = append(preemptors, class)
		}
	}
	if len(preemptors) == 0 {
		return
	}
	slices.SortFunc(preemptors, func(a, b *demandClass) int { return compareService(a.head(), b.head()) })
	e := s.newEviction(p)
	for _, class := range preemptors {
		for d := class.firstWithoutNomination(); d != nil && s.mayPreempt(d) && e.nominate(d); d = class.firstWithoutNomination() {
			p.preemptionDue = true // the charges have shifted, so a plan that failed may now succeed
		}
	}
}

// isPreemptor reports whether an eviction is worth planning for d.
func (s *Scheduler) isPreemptor(d *demand) bool {
	return s.mayPreempt(d) && s.feasible(d.shape) && !s.awaitsWorker(d)
}

// awaitsWorker reports whether d only lacks room, and a pool can add a worker that has it.
func (s *Scheduler) awaitsWorker(d *demand) bool {
	if !d.shape.partition.canProvisionFor(d.shape) {
		return false
	}
	_, limited := s.limitOn(d, d.ordinaryHold())
	return !limited
}

// firstWithoutNomination returns the first demand that could start more often than it has nominations,
// or nil.
func (class *demandClass) firstWithoutNomination() *demand {
	for d := range class.demands.All() {
		if d.nominations() < d.starts() {
			return d
		}
	}
	return nil
}

// mayPreempt is a quick test of whether any running work could be a victim of d. It checks the
// cases in turn, the last being work in other leaves while a guarantee has room for d.
func (s *Scheduler) mayPreempt(d *demand) bool {
	p, leaf := d.shape.partition, d.quota.parent
	if d.stage.spec.Backfill {
		return false
	}
	if d.shape.booked != nil || d.mayRebalance() || p.expired > 0 && d.shape.load.hasDevices() {
		return true
	}
	for priority := range leaf.priorities {
		if priority < d.sortKey.priority {
			return true
		}
	}
	if p.quotas[0].backfills > 0 && (d.ordinaryHold() != nil || leaf.backfills > 0) {
		return true
	}
	return leaf.attempts < p.quotas[0].attempts && d.guaranteeDepth() > 0
}

// guaranteeDepth returns the depth of the deepest queue on d's path whose guarantee has room for one
// more start of d. Zero, the root's depth, means that d would have to borrow.
func (d *demand) guaranteeDepth() int {
	q := d.quota.parent
	for q.parent != nil && !q.hasRoomFor(d) {
		q = q.parent
	}
	return q.depth
}

// newEviction charges p's running work to the guarantees, and works out the cost of evicting each unit.
func (s *Scheduler) newEviction(p *partition) *eviction {
	e := &eviction{Scheduler: s, running: s.evictionUnits(p), borrowing: map[*quota]bool{}}
	priorities := map[[2]*quota][]int32{}
	for i, chargedTo := range chargeGuarantees(e.running) {
		u := e.running[i]
		u.chargedTo = chargedTo
		for q := u.leaf; q != chargedTo; q = q.parent {
			e.borrowing[q] = true
		}
		if peers := [2]*quota{u.leaf, chargedTo}; !slices.Contains(priorities[peers], u.priority) {
			priorities[peers] = distinct(append(priorities[peers], u.priority))
		}
	}
	for _, u := range e.running {
		// Priorities can be compared only within a leaf, so each is replaced by its position among those there.
		u.cost.depth, u.cost.notBackfill = u.chargedTo.depth, !u.backfill()
		if u.idle {
			u.cost.depth = -1
		}
		u.cost.priority, _ = slices.BinarySearch(priorities[[2]*quota{u.leaf, u.chargedTo}], u.priority)
		// A second is added to the age, so that of two units that have just started the smaller is cheaper.
		u.cost.notExtra = !u.extra
		u.cost.lost = u.load.guaranteeTerms()[0].amount.Float() * (s.now.Sub(u.first().Started) + time.Second).Seconds()
	}
	for _, u := range e.running {
		for _, extra := range u.extras {
			u.cost = u.cost.plus(extra.cost)
		}
		// An attempt on a node that is away cannot be told to stop.
		if !slices.ContainsFunc(u.attempts, func(a *attempt) bool { return a.node.state != state.NodeReady }) {
			e.cheapest = append(e.cheapest, u)
		}
	}
	slices.SortFunc(e.cheapest, func(a, b *evictionUnit) int {
		return cmp.Or(a.cost.compare(b.cost), cmp.Compare(b.first().ID, a.first().ID))
	})
	e.stopping = slices.DeleteFunc(attemptsOn(p.nodes), func(a *attempt) bool { return !a.stopping() })
	return e
}

// bestPlan returns the cheapest plan for one start of d. inTheWay lists the holds that d outranks.
func (e *eviction) bestPlan(d *demand, inTheWay []*hold) (plan, bool) {
	best, ok := e.bookedPlan(d, inTheWay)
	terms := search{inTheWay: inTheWay, accept: func(victims []*evictionUnit) bool { return e.keepsGuaranteedWork(d, victims) }}
	if !ok {
		terms.candidates = e.candidates(d, d.guaranteeDepth())
		best, ok = e.cheapestPlan(d, terms)
	}
	// The guarantee of d's own leaf may be filled by work that d is allowed to evict. Once that has gone,
	// d fits the guarantee, and may evict borrowers in other queues too.
	if leaf := d.quota.parent; !ok && !leaf.hasRoomFor(d) && d.shape.load.guaranteeTerms().within(leaf.guarantee) && e.cfg.Queues.HasGuarantees() {
		candidates := e.candidates(d, leaf.depth)
		slices.SortStableFunc(candidates, func(a, b *evictionUnit) int { return trueFirst(a.leaf == leaf, b.leaf == leaf) })
		if len(candidates) > 0 && candidates[0].leaf == leaf {
			terms.candidates, terms.guaranteed = candidates, true
			best, ok = e.cheapestPlan(d, terms)
		}
	}
	if !ok {
		return e.rebalancePlan(d, inTheWay)
	}
	return best, ok
}

// nominate plans one start of d. If there is a plan, it evicts the victims, gives d a nomination on
// their resources, and reports true.
func (e *eviction) nominate(d *demand) bool {
	inTheWay := e.outranked(d)
	best, ok := e.bestPlan(d, inTheWay)
	if !ok {
		return false
	}
	slices.SortStableFunc(best.victims, func(a, b *evictionUnit) int { return trueFirst(a.extra, b.extra) })
	causes := make([]string, len(best.victims))
	for i, u := range best.victims {
		causes[i] = evictionCause(d, u, best)
	}
	if own := d.ordinaryHold(); own != nil {
		e.dropHold(own)
	}
	e.dropInTheWay(inTheWay, best.placements)
	nomination := e.newHold(d, best.placements, true)
	for i, u := range best.victims {
		if best.rebalances {
			e.markRebalanced(u)
		}
		if u.endsFor(d) {
			e.endIdle(u, d)
		} else {
			e.evict(u.first(), causes[i])
		}
		e.stopping = append(e.stopping, u.attempts...)
	}
	// Work that was already stopping may be in the way too, with a long grace, which is now cut short. If
	// a limit blocks d, any stopping work may be what fills that limit.
	blockers := nomination.blockers(d.latestEnd)
	if _, limited := e.limitOn(d, nomination); limited {
		blockers = e.stopping
	}
	for _, a := range blockers {
		if a.stopping() {
			e.boundGrace(a)
		}
	}
	return true
}

// candidates returns the units that d may evict, the cheapest first, given the depth of the guarantee
// that has room for d.
func (e *eviction) candidates(d *demand, guaranteeDepth int) (candidates []*evictionUnit) {
	leaf := d.quota.parent
	guaranteedAt := map[*quota]bool{}
	mayEvict := func(u *evictionUnit) bool {
		switch {
		case u.booking != nil && !u.booking.admits(d.stage.job):
			return false
		case u.endsFor(d):
			return true
		case u.backfill() && (d.ordinaryHold() != nil || u.leaf == leaf && guaranteeDepth == leaf.depth):
			return true
		case u.leaf != leaf:
			// At the level where the two paths part, d must fit a guarantee and the other queue must be
			// borrowing. A unit that is charged to that queue's guarantee is tried last, and is evicted only
			// if keepsGuaranteedWork allows.
			_, theirs := diverge(leaf, u.leaf)
			return !u.nonPreemptible && guaranteeDepth >= theirs.depth && e.borrowing[theirs] && (u.chargedTo.depth < theirs.depth || e.borrowing[u.chargedTo])
		case !leaf.queue.PreemptByPriority || u.priority >= d.sortKey.priority || !u.first().stage.spec.Preemptible:
			return false
		}
		if _, known := guaranteedAt[u.chargedTo]; !known {
			guaranteedAt[u.chargedTo] = e.wouldBeGuaranteed(d, u.chargedTo)
		}
		return guaranteedAt[u.chargedTo]
	}
	for _, u := range e.cheapest {
		if !u.first().stopping() && mayEvict(u) && !slices.ContainsFunc(u.extras, func(extra *evictionUnit) bool { return !extra.first().stopping() && !mayEvict(extra) }) {
			candidates = append(candidates, u)
		}
	}
	return candidates
}

// wouldBeGuaranteed reports whether d would be charged to q's guarantee, ahead of the lower priorities
// in its leaf. If guaranteed work were evicted for work that must borrow, another queue could evict the
// borrower, the guaranteed work would return, and so on for ever.
func (e *eviction) wouldBeGuaranteed(d *demand, q *quota) bool {
	if q.parent == nil || !e.cfg.Queues.HasGuarantees() {
		return true
	}
	var ahead amounts
	for _, u := range e.running {
		outranked := u.backfill() || u.chargedTo == q && !u.nonPreemptible && u.priority < d.sortKey.priority
		if u.chargedTo.under(q) && !outranked && !u.first().stopping() {
			ahead.add(u.load, 1)
		}
	}
	return d.shape.load.guaranteeTerms().within(q.guarantee, ahead, q.nominated)
}

func evictionCause(d *demand, victim *evictionUnit, p plan) string {
	j, leaf := d.stage.job, d.quota.parent
	switch {
	case p.booked:
		return fmt.Sprintf("displaced by %s, which has booked GPUs on its node", j.title())
	case p.rebalances:
		return fmt.Sprintf("displaced by %s, whose share of queue %s is far below this user's", j.title(), leaf.queue.Path)
	case victim.backfill():
		return fmt.Sprintf("displaced by %s, which needs the room that it used as backfill", j.title())
	case victim.leaf == leaf:
		return fmt.Sprintf("displaced by %s, which has priority %d", j.title(), j.Priority)
	}
	mine, _ := diverge(leaf, victim.leaf)
	return fmt.Sprintf("displaced by %s, which reclaims the guarantee of queue %s", j.title(), mine.queue.Path)
}
