package sched

import (
	"cmp"
	"slices"

	"github.com/allot/allot/internal/sched/place"
)

// maxPlans bounds the plans that are compared for one nomination.
const maxPlans = 6

// plan says where a preemptor would be placed, and which units must be evicted for that.
type plan struct {
	placements         []place.Placement
	victims            []*evictionUnit // a minimal set, the most costly first
	cost               cost
	booked, rebalances bool // the grounds, if they are not the usual ones
}

// search is the terms on which a plan is sought.
type search struct {
	placer     *place.Shape                       // nil for the demand's own
	inTheWay   []*hold                            // the holds that the demand outranks
	candidates []*evictionUnit                    // in the order in which to evict them
	guaranteed bool                               // the demand must also fit its leaf's guarantee
	accept     func(victims []*evictionUnit) bool // if set, a further test of a plan
}

// cost is the price of evicting some units. Costs are compared by the highest rank among the victims,
// and then by the total of work lost. Rank is decided by notBackfill, then depth, then priority, then notExtra.
type cost struct {
	depth       int     // of the guarantee that it is charged to; -1 for idle work
	notBackfill bool    // backfill is cheaper than anything else
	priority    int     // its position among the priorities of its leaf, the lowest first
	notExtra    bool    // an elastic gang's extra is cheaper than work that would start over
	lost        float64 // size multiplied by age
}

func (c cost) compareRank(other cost) int {
	return cmp.Or(trueFirst(other.notBackfill, c.notBackfill), cmp.Compare(c.depth, other.depth), cmp.Compare(c.priority, other.priority),
		trueFirst(other.notExtra, c.notExtra))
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

// cheapestPlan evicts candidates in order, as a what-if, until d fits. Many cheap victims may together
// cost more than one that is dearer. So it then tries again without that plan's most costly victim,
// using only candidates that each cost less than the best plan so far.
func (e *eviction) cheapestPlan(d *demand, terms search) (best plan, ok bool) {
	inTheWay, candidates := terms.inTheWay, terms.candidates
	if len(candidates)+len(e.stopping)+len(inTheWay) == 0 {
		return plan{}, false
	}
	own := d.ordinaryHold()
	if own != nil {
		inTheWay = append(slices.Clone(inTheWay), own)
	}
	w := &whatIf{placer: cmp.Or(terms.placer, d.shape.placer), allowed: func() bool {
		_, limited := e.limitOn(d, own)
		return !limited && (!terms.guaranteed || d.quota.parent.hasRoomFor(d))
	}}
	withoutHolds(inTheWay, func() {
		for range maxPlans {
			p := e.plan(w, candidates)
			if p.placements != nil && (!ok || p.cost.compare(best.cost) < 0) && (terms.accept == nil || terms.accept(p.victims)) {
				best, ok = p, true
			}
			if len(p.victims) == 0 || ok && len(best.victims) == 1 {
				return
			}
			candidates = slices.DeleteFunc(candidates, func(u *evictionUnit) bool { return u == p.victims[0] || ok && u.cost.compare(best.cost) >= 0 })
		}
	})
	return best, ok
}

// plan returns the plan that uses the room of what is already stopping, and then evicts the candidates
// in order. Its placements are nil if the shape does not fit even with all of them gone.
func (e *eviction) plan(w *whatIf, candidates []*evictionUnit) (p plan) {
	var needed []int
	p.placements, needed = w.makeRoom(func(yield func([]*attempt) bool) {
		for more, i := yield(e.stopping), 0; more && i < len(candidates); i++ {
			more = yield(candidates[i].attempts)
		}
	})
	for _, i := range needed {
		if i > 0 { // group 0 is the work that is already stopping
			p.victims = append(p.victims, candidates[i-1])
		}
	}
	taken := map[*evictionUnit]bool{}
	for _, u := range p.victims {
		for _, extra := range u.extras {
			taken[extra] = true
		}
	}
	p.victims = slices.DeleteFunc(p.victims, func(u *evictionUnit) bool { return taken[u] })
	for _, u := range p.victims {
		p.cost = p.cost.plus(u.cost)
		p.victims = append(p.victims, slices.DeleteFunc(slices.Clone(u.extras), func(extra *evictionUnit) bool { return extra.first().stopping() })...)
	}
	return p
}

// keepsGuaranteedWork reports whether the other queues would have as much work charged to their
// guarantees without the victims as with them. A borrowing queue may thus lose a guaranteed unit that
// is in the way, provided that a borrowed unit of the same priority is charged to the guarantee in its
// place.
func (e *eviction) keepsGuaranteedWork(d *demand, victims []*evictionUnit) bool {
	leaf := d.quota.parent
	if !slices.ContainsFunc(victims, func(u *evictionUnit) bool {
		return !u.backfill() && !u.idle && u.leaf != leaf && !leaf.under(u.chargedTo)
	}) {
		return true
	}
	before := slices.DeleteFunc(slices.Clone(e.running), func(u *evictionUnit) bool { return u.first().stopping() || u.backfill() || u.idle })
	after := guaranteedAmounts(slices.DeleteFunc(slices.Clone(before), func(u *evictionUnit) bool { return slices.Contains(victims, u) }))
	for t, was := range guaranteedAmounts(before) {
		for dim, amount := range was {
			if !leaf.under(t.chargedTo) && after[t].of(dimension(dim)) < amount {
				return false
			}
		}
	}
	return true
}
