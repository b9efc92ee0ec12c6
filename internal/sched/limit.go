package sched

import (
	"slices"
	"time"

	"github.com/allot/allot/internal/model/resource"
)

// limitKind says which rule of a queue blocks a start.
type limitKind int

const (
	queueLimit          limitKind = iota // the queue's limit, or its user_limit
	nonPreemptibleLimit                  // the leaf's guarantee, which bounds work that may not be evicted
	userFactor                           // the most that one user may hold
	userPortion                          // one user's part while others wait
)

// limitHit is a rule that blocks a start, with its numbers.
type limitHit struct {
	kind        limitKind
	quota       *quota // whose use is bounded
	term               // what the start would add
	used, bound resource.Amount
	held        bool // the start would fit under the bound, if holds did not reserve the rest
}

// limitOn returns the first rule that blocks one start of d, and whether there is one. own is the hold
// that the start would use up, or nil. If own is a nomination, only the queues' hard limits apply: work
// has been evicted for it, so the rules that shift with other users' work must not turn it away.
func (s *Scheduler) limitOn(d *demand, own *hold) (limitHit, bool) {
	return s.limitBeside(d, own.isNomination(), func(h *hold) bool {
		return h != own && (h.Nomination || !own.isNomination() && !s.outranks(d, h) && !s.mayBackfill(d, h))
	})
}

// limitBeside is limitOn, where keeps says which holds' headroom d may not use.
func (s *Scheduler) limitBeside(d *demand, nominated bool, keeps func(*hold) bool) (hit limitHit, blocked bool) {
	check := func(rule limitHit, counts func(*hold) bool) bool {
		if rule.amount == 0 || rule.used+rule.quota.reserved.of(rule.dim)+rule.amount <= rule.bound {
			return false
		}
		var kept resource.Amount
		for _, h := range rule.quota.holds {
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

	user, leaf := d.quota, d.quota.parent
	for q := user; q != nil; q = q.parent {
		for _, bound := range q.bounds {
			if check(limitHit{kind: queueLimit, quota: q, term: term{bound.dim, d.shape.load.of(bound.dim)}, used: q.used.of(bound.dim), bound: bound.amount}, keeps) {
				return hit, true
			}
		}
	}
	if nominated {
		return limitHit{}, false
	}
	policy := &leaf.queue.Policy
	weighted := func(bound resource.Amount) resource.Amount {
		return scaled(bound, policy.WeightOf(user.user), resource.One)
	}
	for _, want := range d.shape.load.guaranteeTerms() {
		guarantee, used := leaf.guarantee.of(want.dim), user.used.of(want.dim)
		if s.needsGuarantee(d) &&
			check(limitHit{kind: nonPreemptibleLimit, quota: leaf, term: want, used: leaf.nonPreemptible.of(want.dim), bound: guarantee},
				func(h *hold) bool { return !h.demand.stage.spec.Preemptible && keeps(h) }) {
			return hit, true
		}
		if policy.UserLimitFactor > 0 && guarantee > 0 &&
			check(limitHit{kind: userFactor, quota: user, term: want, used: used, bound: weighted(scaled(guarantee, policy.UserLimitFactor, resource.One))}, keeps) {
			return hit, true
		}
		if policy.MinUserPercent > 0 && leaf.waiters > 1 {
			whole := max(guarantee, leaf.used.of(want.dim)+want.amount)
			bound := max(1, weighted(max(scaled(whole, resource.Amount(policy.MinUserPercent), 100), whole/resource.Amount(leaf.waiters))))
			used += user.nominated.of(want.dim)
			if used >= bound {
				return limitHit{kind: userPortion, quota: leaf, term: want, used: used, bound: bound}, true
			}
		}
	}
	return limitHit{}, false
}

// everAllowed reports whether d would pass its queues' rules, were nothing else running.
func (s *Scheduler) everAllowed(d *demand) bool {
	leaf := d.quota.parent
	for q := d.quota; q != nil; q = q.parent {
		if slices.ContainsFunc(q.bounds, func(bound term) bool { return d.shape.load.of(bound.dim) > bound.amount }) {
			return false
		}
	}
	return !s.needsGuarantee(d) || d.shape.load.guaranteeTerms().within(leaf.guarantee)
}

// needsGuarantee reports whether d must fit within its leaf's guarantee.
func (s *Scheduler) needsGuarantee(d *demand) bool {
	return !d.stage.spec.Preemptible && s.cfg.Queues.HasGuarantees() && !d.quota.queue.draining
}

// canReserve reports whether d's load fits under every limit on its path together with what other holds
// reserve there. Running work is ignored, since it will end.
func (d *demand) canReserve() bool {
	for q := d.quota; q != nil; q = q.parent {
		for _, bound := range q.bounds {
			want := d.shape.load.of(bound.dim)
			if want > 0 && q.reserved.of(bound.dim)+want > bound.amount {
				return false
			}
		}
	}
	return true
}

// headroomBy returns the time by which enough attempts are sure to have ended that no limit blocks h's
// demand. It is zero if none blocks it now.
func (s *Scheduler) headroomBy(h *hold) time.Time {
	d := h.demand
	limited := func() (limitHit, bool) { return s.limitBeside(d, false, func(*hold) bool { return false }) }
	hit, blocked := limited()
	if !blocked {
		return time.Time{}
	}
	if h.limitedBy == hit.quota && h.limitedAt == hit.quota.changes {
		return h.freeBy
	}
	var attempts []*attempt
	for _, n := range d.shape.partition.nodes {
		for _, a := range n.attempts {
			if a.quota.under(hit.quota) {
				attempts = append(attempts, a)
			}
		}
	}
	slices.SortFunc(attempts, func(a, b *attempt) int { return d.latestEnd(a).Compare(d.latestEnd(b)) })
	h.limitedBy, h.limitedAt, h.freeBy = hit.quota, hit.quota.changes, never
	for _, a := range attempts {
		a.addToQuotas(-1)
		defer a.addToQuotas(+1)
		if _, blocked := limited(); !blocked {
			h.freeBy = d.latestEnd(a)
			break
		}
	}
	return h.freeBy
}
