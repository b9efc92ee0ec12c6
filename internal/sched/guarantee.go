package sched

import (
	"cmp"
	"slices"
)

// evictionUnit is a set of attempts that can only be evicted together: a single task's, or all the
// running members of a gang. Each extra of an elastic gang is a unit of its own, and also goes if the
// rest of its gang does.
type evictionUnit struct {
	attempts       []*attempt
	leaf           *quota
	load           load
	priority       int32
	nonPreemptible bool // may not be evicted for a guarantee
	idle           bool // see allIdle
	extra          bool
	extras         []*evictionUnit // those that go with it
	booking        *booking        // whose GPUs it uses as a member, if any
	// chargedTo is the deepest quota whose guarantee the unit fits in: its leaf's, an ancestor's, or the
	// root's if the unit is wholly borrowed.
	chargedTo *quota
	cost      cost
}

func (u *evictionUnit) first() *attempt { return u.attempts[0] }

func (u *evictionUnit) backfill() bool { return u.first().stage.spec.Backfill }

// evictionUnits returns the work in p that is not stopping, in the order in which it is charged to
// guarantees: work that may not be evicted first and backfill last, work with devices before other
// work, and then by priority, with extras last, and by age.
func (s *Scheduler) evictionUnits(p *partition) []*evictionUnit {
	var units []*evictionUnit
	grouped := map[*attempt]bool{}
	for _, n := range p.nodes {
		for _, a := range n.attempts {
			if !a.stopping() && !grouped[a] {
				units = append(units, s.unitsOf(a, grouped)...)
			}
		}
	}
	slices.SortFunc(units, func(a, b *evictionUnit) int {
		return cmp.Or(trueFirst(a.nonPreemptible, b.nonPreemptible), trueFirst(b.backfill(), a.backfill()),
			trueFirst(a.load.hasDevices(), b.load.hasDevices()),
			cmp.Compare(b.priority, a.priority), trueFirst(b.extra, a.extra), cmp.Compare(a.first().ID, b.first().ID))
	})
	return units
}

// unitsOf returns a's unit and, in an elastic gang, a unit for each extra. If those have several attempts,
// it adds them to grouped.
func (s *Scheduler) unitsOf(a *attempt, grouped map[*attempt]bool) (units []*evictionUnit) {
	elsewhere := func(other *attempt) bool { return other.stopping() || other.node.partition != a.node.partition }
	all, extras := slices.DeleteFunc(a.stage.life.together(a), elsewhere), slices.DeleteFunc(a.stage.life.extras(), elsewhere)
	idle := allIdle(all)
	if len(all) > 1 {
		for _, member := range all {
			grouped[member] = true
		}
	}
	for _, extra := range extras {
		u := s.newEvictionUnit([]*attempt{extra}, idle)
		u.extra, units, all = true, append(units, u), without(all, extra)
	}
	if len(all) == 0 {
		return units
	}
	core := s.newEvictionUnit(all, idle)
	core.extras = slices.Clip(units)
	return append(core.extras, core)
}

func (s *Scheduler) newEvictionUnit(attempts []*attempt, idle bool) *evictionUnit {
	st, leaf := attempts[0].stage, attempts[0].quota.parent
	u := &evictionUnit{attempts: attempts, leaf: leaf, load: attempts[0].load, priority: st.job.Priority, idle: idle}
	for _, member := range attempts {
		u.booking = cmp.Or(u.booking, s.bookingOf(member))
	}
	u.nonPreemptible = !st.spec.Preemptible || leaf.queue.DisablePreemption || u.booking != nil
	if len(attempts) > 1 {
		var sum amounts
		for _, member := range attempts {
			sum.add(member.load, 1)
		}
		u.load = s.dimensions.load(s.dimensions.vector(sum))
		slices.SortFunc(u.attempts, func(a, b *attempt) int { return cmp.Compare(a.ID, b.ID) })
	}
	return u
}

// chargeGuarantees returns the quota that each unit is charged to. The units must be in the order that
// evictionUnits gives. Each leaf takes as many of its units as fit its guarantee, after its
// nominations. The rest move up to the parent, whose guarantee takes what fits beside all that its
// children have taken, and so on to the root.
func chargeGuarantees(units []*evictionUnit) []*quota {
	charged := make([]*quota, len(units))
	taken := map[*quota]amounts{}
	deepest := 0
	for i, u := range units {
		charged[i], deepest = u.leaf, max(deepest, u.leaf.depth)
	}
	for depth := deepest; depth > 0; depth-- {
		for i, u := range units {
			q := charged[i]
			if q.depth != depth {
				continue
			}
			if !u.load.guaranteeTerms().within(q.guarantee, taken[q], q.nominated) {
				charged[i] = q.parent
				continue
			}
			for ; q.parent != nil; q = q.parent {
				sum := taken[q]
				sum.add(u.load, 1)
				taken[q] = sum
			}
		}
	}
	return charged
}

// tier identifies the units of one priority that are charged to one quota or below it.
type tier struct {
	chargedTo *quota
	priority  int32
}

// guaranteedAmounts returns the total load in each tier.
func guaranteedAmounts(units []*evictionUnit) map[tier]amounts {
	sums := map[tier]amounts{}
	for i, chargedTo := range chargeGuarantees(units) {
		for q := chargedTo; q.parent != nil; q = q.parent {
			t := tier{q, units[i].priority}
			sum := sums[t]
			sum.add(units[i].load.guaranteeTerms(), 1)
			sums[t] = sum
		}
	}
	return sums
}

// under reports whether q is ancestor or lies below it.
func (q *quota) under(ancestor *quota) bool {
	for q.depth > ancestor.depth {
		q = q.parent
	}
	return q == ancestor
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
