package sched

import (
	"slices"

	"github.com/allot/allot/internal/resource"
)

// account is what one queue has, and may have, of one partition. Below each
// leaf's account is one for each of its users.
type account struct {
	queue  *queueState
	user   string // empty in a queue's own account
	parent *account
	depth  int // zero at the root
	seq    int // breaks ties among siblings

	guarantee amounts
	weight    amounts // what its share is measured against
	limit     amounts
	bounds    load // the terms of limit that are tighter than the parent's

	attempts  int
	backfills int // of those
	changes   int // to those
	used      amounts
	reserved  amounts // by its holds
	claimed   amounts // by those of its holds that are claims
	holds     []*hold
	turn      int64 // when it last started something

	branches []*branch
	parked   []*lane // blocked by a limit here

	// Only in a leaf's account:
	users      map[string]*account
	waiters    int           // users with a lane
	pinned     amounts       // used by attempts that may not be evicted
	priorities map[int32]int // how many attempts have each, if the leaf preempts by priority

	// Only in a user's account:
	lanes map[laneKey]*lane
}

// queueAccount returns q's account in p.
func (s *Scheduler) queueAccount(p *partition, q *queueState) *account {
	for _, next := range s.queues.all[len(p.accounts):] {
		a := &account{queue: next, seq: next.Index}
		if next.parent != nil {
			a.parent = p.accounts[next.parent.Index]
			a.depth = a.parent.depth + 1
		}
		p.accounts, p.undivided = append(p.accounts, a), true
	}
	return p.accounts[q.Index]
}

// userAccount returns the account to which j's work in p is charged.
func (s *Scheduler) userAccount(p *partition, j *jobState) *account {
	leaf := s.queueAccount(p, j.leaf)
	if leaf.users == nil {
		leaf.users, leaf.priorities = map[string]*account{}, map[int32]int{}
	}
	a := leaf.users[j.Owner.Name]
	if a == nil {
		a = &account{
			queue: j.leaf, user: j.Owner.Name, parent: leaf, depth: leaf.depth + 1, seq: len(leaf.users),
			weight: p.accounts[0].weight, lanes: map[laneKey]*lane{},
		}
		leaf.users[a.user] = a
		s.madeSincePrune++
	}
	return a
}

// divide gives each account its share of the partition as that is now.
func (s *Scheduler) divide(p *partition) {
	s.queueAccount(p, s.queues.all[0])
	if !p.undivided {
		return
	}
	p.undivided = false
	shares := s.cfg.Queues.Divide(p.name, p.total)
	for i, a := range p.accounts {
		a.guarantee, a.limit = nil, nil
		if a.queue.draining {
			a.limit = a.parent.limit
		} else {
			a.guarantee.add(s.dimensions.load(shares[i].Guarantee), 1)
			a.limit.add(s.dimensions.load(shares[i].Limit), 1)
		}
		a.deriveFromShare()
		a.restand()
		for _, user := range inOrder(a.users) {
			user.weight = p.accounts[0].weight
			user.restand()
			s.unpark(user)
		}
		s.unpark(a)
		// Holds that no longer fit under a limit together would block each other for ever.
		for len(a.holds) > 0 && slices.ContainsFunc(a.bounds, func(t term) bool { return a.reserved.of(t.dim) > t.amount }) {
			s.dropHold(a.holds[len(a.holds)-1])
		}
	}
}

func (a *account) deriveFromShare() {
	a.weight, a.bounds = slices.Clone(a.guarantee), nil
	if a.parent == nil {
		return
	}
	for i, parentWeight := range a.parent.weight {
		dim := dimension(i)
		if a.guarantee.of(dim) == 0 {
			a.weight.add(load{{dim, parentWeight / 100}}, 1)
		}
		if limit := a.limit.of(dim); limit < a.parent.limit.of(dim) {
			a.bounds = append(a.bounds, term{dim, limit})
		}
	}
}

// charge adds an attempt, times sign, to the accounts on its path, with all that follows.
func (s *Scheduler) charge(a *attempt, sign int) {
	a.addToAccounts(sign)
	leaf := a.account.parent
	if priority := a.stage.job.Priority; leaf.queue.PreemptByPriority {
		if leaf.priorities[priority] += sign; leaf.priorities[priority] == 0 {
			delete(leaf.priorities, priority)
		}
	}
	for acc := a.account; acc != nil; acc = acc.parent {
		acc.attempts += sign
		acc.changes++
		if a.stage.spec.Backfill {
			acc.backfills += sign
		}
		for _, b := range acc.branches {
			b.update()
		}
		// A user's portion grows with the leaf's use.
		if sign < 0 || acc == leaf && leaf.queue.MinUserPercent > 0 {
			s.unpark(acc)
		}
	}
	a.node.partition.unreviewed = true
}

// addToAccounts changes the sums alone, which is enough for a trial.
func (a *attempt) addToAccounts(sign int) { a.account.add(a.stage, a.load, sign) }

// add adds a load of st's, times sign, to a user's account and those above it.
func (a *account) add(st *stage, l load, sign int) {
	if !st.spec.Preemptible {
		a.parent.pinned.add(l, sign)
	}
	for ; a != nil; a = a.parent {
		a.used.add(l, sign)
	}
}

// covers reports whether a's guarantee has room for one more start of d.
func (a *account) covers(d *demand) bool {
	return d.shape.load.judged().within(a.guarantee, a.used, a.claimed)
}

// borrowed returns the part of a's use that is beyond its guarantee.
func (a *account) borrowed() amounts {
	beyond := make(amounts, len(a.used))
	for dim, used := range a.used {
		beyond[dim] = max(resource.Amount(0), used-a.guarantee.of(dimension(dim)))
	}
	return beyond
}

// diverge returns the ancestors of a and b just below their common one. Neither
// may be the other or lie below it.
func diverge(a, b *account) (*account, *account) {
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
