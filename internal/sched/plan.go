package sched

import (
	"cmp"
	"slices"

	"github.com/allot/allot/internal/place"
)

// maxPlans bounds the plans that are compared for one claim.
const maxPlans = 6

// plan is where a claimant would go, and who would have to.
type plan struct {
	seats   []place.Seat
	victims []*unit // none of them needless, the dearest first
	cost    cost
}

// cost is what evicting costs: the highest rank among the victims, and then the work lost.
type cost struct {
	depth  int     // of the cover
	proper bool    // not backfill
	rank   int     // of the priority, among those of its leaf
	lost   float64 // size times age
}

func (c cost) compareRank(other cost) int {
	return cmp.Or(trueFirst(other.proper, c.proper), cmp.Compare(c.depth, other.depth), cmp.Compare(c.rank, other.rank))
}

func (c cost) compare(other cost) int {
	return cmp.Or(c.compareRank(other), cmp.Compare(c.lost, other.lost))
}

func (c cost) plus(other cost) cost {
	lost := c.lost + other.lost
	if c.compareRank(other) < 0 {
		c = other
	}
	c.lost = lost
	return c
}

// cheapestPlan takes candidates in order until d fits. Many cheap victims may cost
// more than one dearer, so it then looks again without that plan's dearest, among
// those who are each cheaper than the whole plan. With covered, d must also fit its
// leaf's guarantee.
func (e *eviction) cheapestPlan(d *demand, inTheWay []*hold, candidates []*unit, covered bool) (best plan, ok bool) {
	if len(candidates)+len(e.stopping)+len(inTheWay) == 0 {
		return plan{}, false
	}
	own := d.ordinaryHold()
	if own != nil {
		inTheWay = append(slices.Clone(inTheWay), own)
	}
	t := &trial{shape: d.shape, allowed: func() bool {
		_, limited := e.limitOn(d, own)
		return !limited && (!covered || d.account.parent.covers(d))
	}}
	withLifted(inTheWay, func() {
		for range maxPlans {
			p := e.plan(t, candidates)
			if p.seats != nil && (!ok || p.cost.compare(best.cost) < 0) && e.coverSurvives(d, p.victims) {
				best, ok = p, true
			}
			if len(p.victims) == 0 || ok && len(best.victims) == 1 {
				return
			}
			candidates = slices.DeleteFunc(candidates, func(u *unit) bool { return u == p.victims[0] || ok && u.cost.compare(best.cost) >= 0 })
		}
	})
	return best, ok
}

func (e *eviction) plan(t *trial, candidates []*unit) (p plan) {
	var needed []int
	p.seats, needed = t.makeRoom(func(yield func([]*attempt) bool) {
		for more, i := yield(e.stopping), 0; more && i < len(candidates); i++ {
			more = yield(candidates[i].attempts)
		}
	})
	for _, i := range needed {
		if i > 0 {
			p.victims, p.cost = append(p.victims, candidates[i-1]), p.cost.plus(candidates[i-1].cost)
		}
	}
	return p
}

// coverSurvives reports whether the other queues' guarantees would pay for as much
// without the victims as with them. A borrower may thus lose a covered unit that is
// in the way, if a borrowed one of the same priority takes over its cover.
func (e *eviction) coverSurvives(d *demand, victims []*unit) bool {
	leaf := d.account.parent
	if !slices.ContainsFunc(victims, func(u *unit) bool { return !u.backfill() && u.leaf != leaf && !leaf.under(u.cover) }) {
		return true
	}
	before := slices.DeleteFunc(slices.Clone(e.running), func(u *unit) bool { return u.first().stopping() || u.backfill() })
	after := coveredAmounts(slices.DeleteFunc(slices.Clone(before), func(u *unit) bool { return slices.Contains(victims, u) }))
	for t, was := range coveredAmounts(before) {
		for dim, amount := range was {
			if !leaf.under(t.cover) && after[t].of(dimension(dim)) < amount {
				return false
			}
		}
	}
	return true
}
