package sched

import (
	"slices"
	"time"

	"github.com/allot/allot/internal/model/queue"
	"github.com/allot/allot/internal/model/resource"
)

// In a fair leaf with rebalance_after, work that has run that long may be evicted for another user who is
// far below its owner: whose share, with history, is less than half of theirs. The owner must not be left
// far below that user in turn. A task is evicted in this way at most once, so rebalancing cannot loop.

// halfLivesToSettle is how long it takes until history no longer changes under a steady load.
const halfLivesToSettle = 8

func (q *queueState) rebalances() bool { return q.RebalanceAfter > 0 && q.Order == queue.Fair }

// mayRebalance is a quick test of whether rebalancing could make room for d.
func (d *demand) mayRebalance() bool {
	return d.quota.queue.rebalances() && d.quota.attempts < d.quota.parent.attempts
}

// rebalancePlan returns the cheapest plan that evicts other users of d's leaf.
func (e *eviction) rebalancePlan(d *demand, inTheWay []*hold) (plan, bool) {
	if !d.mayRebalance() {
		return plan{}, false
	}
	leaving := map[*quota]resource.Amount{}
	for _, a := range e.stopping {
		leaving[a.quota] += a.load.of(d.mainDimension())
	}
	var candidates []*evictionUnit
	for _, u := range e.cheapest {
		if !u.rebalancesFor(d) {
			continue
		}
		if !e.now.Before(u.maturity()) && leavesFair(d, []*evictionUnit{u}, leaving) {
			candidates = append(candidates, u)
		} else {
			e.lookAgain(d, u)
		}
	}
	if len(candidates) == 0 {
		return plan{}, false
	}
	slices.SortStableFunc(candidates, func(a, b *evictionUnit) int {
		return standingOf(d, b.user(), -leaving[b.user()]).compare(standingOf(d, a.user(), -leaving[a.user()]))
	})
	first := candidates[0]
	best, ok := e.cheapestPlan(d, search{inTheWay: inTheWay, candidates: candidates, accept: func(victims []*evictionUnit) bool {
		return leavesFair(d, victims, leaving)
	}})
	if !ok {
		e.lookAgain(d, first)
	}
	best.rebalances = true
	return best, ok
}

func (d *demand) mainDimension() dimension { return d.shape.resourceClass.dims[0] }

func (u *evictionUnit) user() *quota { return u.first().quota }

// maturity returns when u will have run for its leaf's rebalance_after.
func (u *evictionUnit) maturity() time.Time {
	return u.first().Started.Add(u.leaf.queue.RebalanceAfter)
}

// rebalancesFor reports whether u could be evicted for d, given time and the right shares.
func (u *evictionUnit) rebalancesFor(d *demand) bool {
	a := u.first()
	t := a.stage.tasks[a.Ordinal]
	return u.leaf == d.quota.parent && u.user() != d.quota && !a.stopping() && a.stage.spec.Preemptible && u.booking == nil &&
		(t == nil || !t.Rebalanced) && u.load.guaranteeTerms()[0].dim == d.mainDimension() &&
		(!u.leaf.queue.PreemptByPriority || u.priority <= d.sortKey.priority)
}

// standingOf returns a user's share of d's main resource, with history and with their nominations, after
// a change in their use.
func standingOf(d *demand, user *quota, change resource.Amount) share {
	dim := d.mainDimension()
	return share{user.used.of(dim) + user.nominated.of(dim) + user.past.of(dim) + change, max(1, user.weight.of(dim))}
}

func (s share) isFarBelow(other share) bool { return share{2 * s.used, s.of}.compare(other) < 0 }

// leavesFair reports whether d's user is far below the owner of each victim, and none of those would be
// far below d's user afterwards. leaving is what each user has that is already stopping.
func leavesFair(d *demand, victims []*evictionUnit, leaving map[*quota]resource.Amount) bool {
	before, after := standingOf(d, d.quota, 0), standingOf(d, d.quota, d.shape.load.of(d.mainDimension()))
	lost := map[*quota]resource.Amount{}
	for _, u := range victims {
		owner := u.user()
		lost[owner] += u.load.of(d.mainDimension())
		if !before.isFarBelow(standingOf(d, owner, -leaving[owner])) || standingOf(d, owner, -leaving[owner]-lost[owner]).isFarBelow(after) {
			return false
		}
	}
	return true
}

// lookAgain arranges another preemption pass for when u may have become a victim of d: at its maturity, or
// when history has moved on. Such passes get rarer as both wait, and stop once history has settled.
func (e *eviction) lookAgain(d *demand, u *evictionUnit) {
	at, p := u.maturity(), d.shape.partition
	if !at.After(e.now) {
		unchanged := e.now.Sub(later(u.first().Started, d.stage.Since))
		if unchanged/halfLivesToSettle >= e.cfg.HalfLife {
			return
		}
		at = e.now.Add(max(u.leaf.queue.RebalanceAfter/4, unchanged/8, preemptionInterval))
	}
	if !p.rebalanceTimer.isSet() || at.Before(p.rebalanceTimer.at) {
		e.timers.set(&p.rebalanceTimer, at, func() { p.preemptionDue = true })
	}
}

// markRebalanced protects u's tasks from being rebalanced again.
func (s *Scheduler) markRebalanced(u *evictionUnit) {
	for _, a := range u.attempts {
		t := a.stage.task(a.Ordinal)
		t.Rebalanced = true
		s.markTask(t)
	}
}
