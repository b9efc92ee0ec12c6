package sched

import (
	"slices"
	"time"

	"github.com/allot/allot/internal/resource"
)

// limitKind says which rule of a queue blocks a start.
type limitKind int

const (
	queueLimit  limitKind = iota // its limit
	pinnedLimit                  // its guarantee, for work that may not be evicted
	userFactor                   // the most that one user may hold
	userPortion                  // one user's part while others wait
)

// limitHit is a rule that blocks a start, with its numbers.
type limitHit struct {
	kind        limitKind
	account     *account // whose use is bounded
	term                 // what the start would add
	used, bound resource.Amount
	held        bool // there is room under the bound, but holds keep it
}

// limitOn returns the first rule that blocks one start of d. own is the hold
// that the start would use up, if any. Work has been evicted for a claim, so no
// rule that has shifted since may turn one away.
func (s *Scheduler) limitOn(d *demand, own *hold) (limitHit, bool) {
	return s.limitBeside(d, own.isClaim(), func(h *hold) bool {
		return h != own && (h.Claim || !own.isClaim() && !s.outranks(d, h) && !s.mayBackfill(d, h))
	})
}

// limitBeside is limitOn, given the holds whose headroom d may not use.
func (s *Scheduler) limitBeside(d *demand, claimed bool, keeps func(*hold) bool) (hit limitHit, blocked bool) {
	check := func(rule limitHit, counts func(*hold) bool) bool {
		if rule.amount == 0 || rule.used+rule.account.reserved.of(rule.dim)+rule.amount <= rule.bound {
			return false
		}
		var kept resource.Amount
		for _, h := range rule.account.holds {
			if counts(h) {
				kept += h.demand.shape.load.of(rule.dim)
			}
		}
		// As in YARN, no user limit stops a user's first task.
		over := func(used resource.Amount) bool {
			return used+rule.amount > rule.bound && (used > 0 || rule.kind != userFactor)
		}
		hit, hit.held = rule, !over(rule.used)
		return over(rule.used + kept)
	}

	user, leaf := d.account, d.account.parent
	for a := leaf; a != nil; a = a.parent {
		for _, bound := range a.bounds {
			if check(limitHit{kind: queueLimit, account: a, term: term{bound.dim, d.shape.load.of(bound.dim)}, used: a.used.of(bound.dim), bound: bound.amount}, keeps) {
				return hit, true
			}
		}
	}
	if claimed {
		return limitHit{}, false
	}
	policy := &leaf.queue.Policy
	for _, want := range d.shape.load.judged() {
		guarantee, used := leaf.guarantee.of(want.dim), user.used.of(want.dim)
		if s.isPinned(d) &&
			check(limitHit{kind: pinnedLimit, account: leaf, term: want, used: leaf.pinned.of(want.dim), bound: guarantee},
				func(h *hold) bool { return !h.demand.stage.spec.Preemptible && keeps(h) }) {
			return hit, true
		}
		if policy.UserLimitFactor > 0 && guarantee > 0 &&
			check(limitHit{kind: userFactor, account: user, term: want, used: used, bound: scaled(guarantee, policy.UserLimitFactor, resource.One)}, keeps) {
			return hit, true
		}
		if policy.MinUserPercent > 0 && leaf.waiters > 1 {
			whole := max(guarantee, leaf.used.of(want.dim)+want.amount)
			bound := max(1, scaled(whole, resource.Amount(policy.MinUserPercent), 100), whole/resource.Amount(leaf.waiters))
			if used += user.claimed.of(want.dim); used >= bound {
				return limitHit{kind: userPortion, account: leaf, term: want, used: used, bound: bound}, true
			}
		}
	}
	return limitHit{}, false
}

// everAllowed reports whether d would pass its queues' rules, were nothing else running.
func (s *Scheduler) everAllowed(d *demand) bool {
	leaf := d.account.parent
	for a := leaf; a != nil; a = a.parent {
		if slices.ContainsFunc(a.bounds, func(bound term) bool { return d.shape.load.of(bound.dim) > bound.amount }) {
			return false
		}
	}
	return !s.isPinned(d) || d.shape.load.judged().within(leaf.guarantee)
}

// isPinned reports whether d must fit within its leaf's guarantee.
func (s *Scheduler) isPinned(d *demand) bool {
	return !d.stage.spec.Preemptible && s.cfg.Queues.HasGuarantees() && !d.account.queue.draining
}

// canReserve reports whether d's load fits under every limit on its path, beside
// what other holds keep there, once running work has ended.
func (d *demand) canReserve() bool {
	for a := d.account.parent; a != nil; a = a.parent {
		for _, bound := range a.bounds {
			want := d.shape.load.of(bound.dim)
			if want > 0 && a.reserved.of(bound.dim)+want > bound.amount {
				return false
			}
		}
	}
	return true
}

// headroomBy returns when no limit is sure to block h's demand any more, as the
// attempts of the account that blocks it end.
func (s *Scheduler) headroomBy(h *hold) time.Time {
	d := h.demand
	limited := func() (limitHit, bool) { return s.limitBeside(d, false, func(*hold) bool { return false }) }
	hit, blocked := limited()
	if !blocked {
		return time.Time{}
	}
	if h.limitedBy == hit.account && h.limitedAt == hit.account.changes {
		return h.clearBy
	}
	var attempts []*attempt
	for _, n := range d.shape.partition.nodes {
		for _, a := range n.attempts {
			if a.account.under(hit.account) {
				attempts = append(attempts, a)
			}
		}
	}
	slices.SortFunc(attempts, func(a, b *attempt) int { return d.sureEnd(a).Compare(d.sureEnd(b)) })
	h.limitedBy, h.limitedAt, h.clearBy = hit.account, hit.account.changes, never
	for _, a := range attempts {
		a.addToAccounts(-1)
		defer a.addToAccounts(+1)
		if _, blocked := limited(); !blocked {
			h.clearBy = d.sureEnd(a)
			break
		}
	}
	return h.clearBy
}
