package sched

import (
	"slices"

	"github.com/allot/allot/internal/model/resource"
)

// quota is one queue's guarantee, limit and usage in one partition. Quotas form a tree like the
// queues', and below each leaf's quota is one for each of its users.
//
// A quota's used, reserved, nominated and attempts are the sums of its children's, except that
// nominated also has what a booking leaves unused. used may exceed limit, but only because the limit has shrunk.
type quota struct {
	queue  *queueState
	user   string // empty in a queue's own quota
	parent *quota
	depth  int // zero at the root
	seq    int // breaks ties among siblings

	guarantee amounts
	weight    amounts // the divisor of its dominant share: the guarantee, or 1% of the parent's weight
	limit     amounts
	bounds    load // the terms of limit that are tighter than the parent's; for a user, the leaf's user_limit

	attempts  int
	backfills int // how many of attempts are backfill
	changes   int // rises whenever an attempt is charged or discharged
	used      amounts
	reserved  amounts // by holds, nominations included
	nominated amounts // by nominations
	past      amounts // what history adds to used, in the order of service; see history.go
	excused   bool    // its past does not count for now
	holds     []*hold
	turn      int64 // Scheduler.turn at its last start

	branches []*branch
	parked   []*demandClass // classes that a limit here blocks

	// These are used only in a leaf's quota.
	users          map[string]*quota
	waiters        int           // how many users have a class
	nonPreemptible amounts       // used by attempts that may not be evicted
	priorities     map[int32]int // how many attempts have each, if the leaf preempts by priority

	// These are used only in a user's quota.
	account *account // see accountOf
	classes map[classKey]*demandClass
}

// queueQuota returns a queue's quota in p, and makes any quotas that p lacks.
func (s *Scheduler) queueQuota(p *partition, q *queueState) *quota {
	for _, next := range s.queues.all[len(p.quotas):] {
		q := &quota{queue: next, seq: next.Index}
		if next.parent != nil {
			q.parent = p.quotas[next.parent.Index]
			q.depth = q.parent.depth + 1
		}
		p.quotas, p.sharesStale = append(p.quotas, q), true
	}
	return p.quotas[q.Index]
}

// userQuota returns the quota to which j's work in p is charged.
func (s *Scheduler) userQuota(p *partition, j *jobState) *quota {
	return s.userQuotaIn(p, j.leaf, j.Owner.Name)
}

func (s *Scheduler) userQuotaIn(p *partition, in *queueState, user string) *quota {
	leaf := s.queueQuota(p, in)
	if leaf.users == nil {
		leaf.users, leaf.priorities = map[string]*quota{}, map[int32]int{}
	}
	if leaf.users[user] == nil {
		leaf.users[user] = s.newUserQuota(p, leaf, user)
		s.madeSincePrune++
	}
	return leaf.users[user]
}

func (s *Scheduler) newUserQuota(p *partition, leaf *quota, user string) *quota {
	q := &quota{
		queue: leaf.queue, user: user, parent: leaf, depth: leaf.depth + 1, seq: len(leaf.users),
		bounds: s.dimensions.load(leaf.queue.UserLimit), classes: map[classKey]*demandClass{},
	}
	q.deriveUserWeight(p)
	if past := s.pastOf(s.accountOf(p, q)); past > 0 {
		q.past.add(load{{s.dimensions.of(resource.GPU), past}}, 1)
	}
	return q
}

func (q *quota) deriveUserWeight(p *partition) {
	q.weight = p.quotas[0].weight
	if factor := q.queue.WeightOf(q.user); factor != resource.One {
		q.weight = slices.Clone(q.weight)
		for dim := range q.weight {
			q.weight[dim] = scaled(q.weight[dim], factor, resource.One)
		}
	}
}

// computeShares recomputes each quota's guarantee and limit, if the partition's total has changed.
func (s *Scheduler) computeShares(p *partition) {
	s.queueQuota(p, s.queues.all[0])
	if !p.sharesStale {
		return
	}
	p.sharesStale = false
	shares := s.cfg.Queues.Divide(p.name, p.total)
	s.sumPasts(p)
	s.syncPromises()
	for i, q := range p.quotas {
		q.guarantee, q.limit = nil, nil
		if q.queue.draining {
			q.limit = q.parent.limit
		} else {
			q.guarantee.add(s.dimensions.load(shares[i].Guarantee), 1)
			q.limit.add(s.dimensions.load(shares[i].Limit), 1)
		}
		q.deriveFromShare()
		q.reorder()
		for _, user := range inOrder(q.users) {
			user.deriveUserWeight(p)
			user.reorder()
			s.unpark(user)
			s.dropExcessHolds(user)
		}
		s.unpark(q)
		s.dropExcessHolds(q)
	}
}

// dropExcessHolds drops holds that no longer fit under q's limit together, since they would block each
// other for ever.
func (s *Scheduler) dropExcessHolds(q *quota) {
	for len(q.holds) > 0 && slices.ContainsFunc(q.bounds, func(t term) bool { return q.reserved.of(t.dim) > t.amount }) {
		s.dropHold(q.holds[len(q.holds)-1])
	}
}

func (q *quota) deriveFromShare() {
	q.weight, q.bounds = slices.Clone(q.guarantee), nil
	if q.parent == nil {
		return
	}
	for i, parentWeight := range q.parent.weight {
		dim := dimension(i)
		if q.guarantee.of(dim) == 0 {
			q.weight.add(load{{dim, parentWeight / 100}}, 1)
		}
		if limit := q.limit.of(dim); limit < q.parent.limit.of(dim) {
			q.bounds = append(q.bounds, term{dim, limit})
		}
	}
}

// charge adds an attempt to the usage of every quota on its path, or with sign -1 removes it. It also
// updates the order of service, and unparks classes that may now pass a limit.
func (s *Scheduler) charge(a *attempt, sign int) {
	a.addToQuotas(sign)
	s.chargeHistory(a, sign)
	leaf := a.quota.parent
	if priority := a.stage.job.Priority; leaf.queue.PreemptByPriority {
		leaf.priorities[priority] += sign
		if leaf.priorities[priority] == 0 {
			delete(leaf.priorities, priority)
		}
	}
	for above := a.quota; above != nil; above = above.parent {
		above.attempts += sign
		above.changes++
		if a.stage.spec.Backfill {
			above.backfills += sign
		}
		for _, b := range above.branches {
			b.update()
		}
		// A user's portion grows with the leaf's use.
		if sign < 0 || above == leaf && leaf.queue.MinUserPercent > 0 {
			s.unpark(above)
		}
	}
	a.node.partition.preemptionDue = true
}

// addToQuotas changes only the sums of usage, which is enough for a what-if.
func (a *attempt) addToQuotas(sign int) { a.quota.add(a.stage, a.load, sign) }

// add adds a load of st's, times sign, to the usage of a user's quota and those above it.
func (q *quota) add(st *stage, l load, sign int) {
	if !st.spec.Preemptible {
		q.parent.nonPreemptible.add(l, sign)
	}
	for ; q != nil; q = q.parent {
		q.used.add(l, sign)
	}
}

// hasRoomFor reports whether q's guarantee has room for one more start of d.
func (q *quota) hasRoomFor(d *demand) bool {
	return d.shape.load.guaranteeTerms().within(q.guarantee, q.used, q.nominated)
}

// borrowed returns the part of q's usage that is beyond its guarantee.
func (q *quota) borrowed() amounts {
	beyond := make(amounts, len(q.used))
	for dim, used := range q.used {
		beyond[dim] = max(resource.Amount(0), used-q.guarantee.of(dimension(dim)))
	}
	return beyond
}

// diverge returns the ancestors of two quotas that are children of their deepest common ancestor.
// Neither quota may be the other or lie below it.
func diverge(a, b *quota) (*quota, *quota) {
	for a.depth > b.depth {
		a = a.parent
	}
	for b.depth > a.depth {
		b = b.parent
	}
	for a.parent != b.parent {
		a, b = a.parent, b.parent
	}
	return a, b
}
