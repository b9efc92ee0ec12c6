package sched

import (
	"math/big"

	"github.com/allot/allot/internal/resource"
)

// limitKind says which rule of a queue blocks a start.
type limitKind int

const (
	queueLimit  limitKind = iota // its limit
	heldLimit                    // its limit, less what holds keep
	pinnedLimit                  // its guarantee, for work that may not be evicted
	userFactor                   // the most that one user may hold
	userPortion                  // one user's part while others wait
)

// limitHit is a rule that blocks a start, with its numbers.
type limitHit struct {
	kind        limitKind
	account     *account // a release here may lift it
	term                 // what the start would add
	used, bound resource.Amount
}

// limitOn returns the first rule that blocks one start of d. own is the hold
// that the start would use up, if any. Work has been evicted for a claim, so no
// rule that has shifted since may turn one away.
func (s *Scheduler) limitOn(d *demand, own *hold) (limitHit, bool) {
	leaf := d.account.parent
	for a := leaf; a != nil; a = a.parent {
		for _, bound := range a.bounds {
			want, used := term{bound.dim, d.shape.load.of(bound.dim)}, a.used.of(bound.dim)
			if want.amount == 0 || used+a.reserved.of(bound.dim)+want.amount <= bound.amount {
				continue
			}
			if used+want.amount > bound.amount {
				return limitHit{queueLimit, a, want, used, bound.amount}, true
			}
			if used += s.reservedAgainst(d, own, a, bound.dim); used+want.amount > bound.amount {
				return limitHit{heldLimit, a, want, used, bound.amount}, true
			}
		}
	}
	if own.isClaim() {
		return limitHit{}, false
	}
	for _, want := range d.shape.load.judged() {
		if hit, limited := s.leafLimitOn(d, want); limited {
			return hit, true
		}
	}
	return limitHit{}, false
}

// reservedAgainst returns how much of a's headroom is kept from d.
func (s *Scheduler) reservedAgainst(d *demand, own *hold, a *account, dim dimension) (kept resource.Amount) {
	for _, h := range a.holds {
		if h != own && (h.Claim || !own.isClaim() && !s.outranks(d, h)) {
			kept += h.demand.shape.load.of(dim)
		}
	}
	return kept
}

func (s *Scheduler) leafLimitOn(d *demand, want term) (limitHit, bool) {
	user, leaf := d.account, d.account.parent
	policy, guarantee := &leaf.queue.Policy, leaf.guarantee.of(want.dim)
	if pinned := leaf.pinned.of(want.dim) + leaf.claimed.of(want.dim); !d.stage.spec.Preemptible && s.cfg.Queues.HasGuarantees() &&
		!leaf.queue.draining && pinned+want.amount > guarantee {
		return limitHit{pinnedLimit, leaf, want, pinned, guarantee}, true
	}

	used := user.used.of(want.dim) + user.claimed.of(want.dim)
	if used == 0 {
		return limitHit{}, false // as in YARN, no user limit stops a user's first task
	}
	if policy.UserLimitFactor > 0 && guarantee > 0 {
		if bound := scaled(guarantee, policy.UserLimitFactor, resource.One); used+want.amount > bound {
			return limitHit{userFactor, leaf, want, used, bound}, true
		}
	}
	if policy.MinUserPercent > 0 && leaf.waiters > 1 {
		whole := max(guarantee, leaf.used.of(want.dim)+want.amount)
		bound := max(scaled(whole, resource.Amount(policy.MinUserPercent), 100), whole/resource.Amount(leaf.waiters))
		if used >= bound {
			return limitHit{userPortion, leaf, want, used, bound}, true
		}
	}
	return limitHit{}, false
}

// scaled returns amount times by over per, at most maxLoad.
func scaled(amount, by, per resource.Amount) resource.Amount {
	var product big.Int
	product.Mul(big.NewInt(int64(amount)), big.NewInt(int64(by))).Quo(&product, big.NewInt(int64(per)))
	if !product.IsInt64() {
		return maxLoad
	}
	return min(resource.Amount(product.Int64()), maxLoad)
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
