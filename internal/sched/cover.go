package sched

import (
	"cmp"
	"slices"
)

// unit is what is evicted as one: an attempt, or all that runs of a gang.
type unit struct {
	attempts []*attempt
	leaf     *account
	load     load
	priority int32
	pinned   bool // may not be evicted for a guarantee
	// cover is the deepest account whose guarantee pays for the unit: its leaf's, an
	// ancestor's, or the root's if it is wholly borrowed.
	cover *account
	cost  cost
}

func (u *unit) first() *attempt { return u.attempts[0] }

func (u *unit) backfill() bool { return u.first().stage.spec.Backfill }

// units returns what runs in p and is not stopping, the most senior first: what
// may not be evicted, then all but backfill, then work with devices, then by priority
// and by age.
func (s *Scheduler) units(p *partition) []*unit {
	var units []*unit
	grouped := map[*attempt]bool{}
	for _, n := range p.nodes {
		for _, a := range n.attempts {
			if !a.stopping() && !grouped[a] {
				units = append(units, s.newUnit(a, grouped))
			}
		}
	}
	slices.SortFunc(units, func(a, b *unit) int {
		return cmp.Or(trueFirst(a.pinned, b.pinned), trueFirst(b.backfill(), a.backfill()),
			trueFirst(a.load.hasDevices(), b.load.hasDevices()),
			cmp.Compare(b.priority, a.priority), cmp.Compare(a.first().ID, b.first().ID))
	})
	return units
}

// newUnit returns a's unit. If that has several attempts, it adds them to grouped.
func (s *Scheduler) newUnit(a *attempt, grouped map[*attempt]bool) *unit {
	st, leaf := a.stage, a.account.parent
	u := &unit{leaf: leaf, load: a.load, priority: st.job.Priority, pinned: !st.spec.Preemptible || leaf.queue.DisablePreemption}
	u.attempts = slices.DeleteFunc(st.life.evictedWith(a), func(other *attempt) bool {
		return other.stopping() || other.node.partition != a.node.partition
	})
	if len(u.attempts) > 1 {
		var sum amounts
		for _, member := range u.attempts {
			sum.add(member.load, 1)
			grouped[member] = true
		}
		u.load = s.dimensions.load(s.dimensions.vector(sum))
		slices.SortFunc(u.attempts, func(a, b *attempt) int { return cmp.Compare(a.ID, b.ID) })
	}
	return u
}

// coverOf says which guarantee pays for each of the units, given the most senior
// first. Each leaf pays for what it can. Each parent pays for what its children
// do, and then for what it can of the rest. Claims are paid for before all.
func coverOf(units []*unit) []*account {
	covers := make([]*account, len(units))
	paid := map[*account]amounts{}
	deepest := 0
	for i, u := range units {
		covers[i], deepest = u.leaf, max(deepest, u.leaf.depth)
	}
	for depth := deepest; depth > 0; depth-- {
		for i, u := range units {
			a := covers[i]
			if a.depth != depth {
				continue
			}
			if !u.load.judged().within(a.guarantee, paid[a], a.claimed) {
				covers[i] = a.parent
				continue
			}
			for ; a.parent != nil; a = a.parent {
				sum := paid[a]
				sum.add(u.load, 1)
				paid[a] = sum
			}
		}
	}
	return covers
}

// tier is the units of one priority for which one guarantee pays.
type tier struct {
	cover    *account
	priority int32
}

// coveredAmounts returns how much the guarantees pay for in each tier.
func coveredAmounts(units []*unit) map[tier]amounts {
	sums := map[tier]amounts{}
	for i, cover := range coverOf(units) {
		for a := cover; a.parent != nil; a = a.parent {
			t := tier{a, units[i].priority}
			sum := sums[t]
			sum.add(units[i].load.judged(), 1)
			sums[t] = sum
		}
	}
	return sums
}

// under reports whether a is ancestor or lies below it.
func (a *account) under(ancestor *account) bool {
	for a.depth > ancestor.depth {
		a = a.parent
	}
	return a == ancestor
}

func trueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}
