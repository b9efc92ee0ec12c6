package sched

import (
	"cmp"
	"math/bits"
	"slices"

	"github.com/allot/allot/internal/ordered"
	"github.com/allot/allot/internal/place"
	"github.com/allot/allot/internal/queue"
	"github.com/allot/allot/internal/resource"
)

// measure is a set of resources on which requests are judged. A queue stands
// differently on each, so each has its own tree of branches.
type measure struct {
	dims   []dimension
	device resource.Name // of its first dimension
	root   *branch

	// During a dispatch, the freed nodes' room: what any lane may use, and with what is held.
	room, heldRoom place.Outline
}

func (s *Scheduler) measure(p *partition, l load) *measure {
	dims := []dimension{cpuDimension, memoryDimension}
	if l.hasDevices() {
		dims = dims[:0]
		for _, t := range l.judged() {
			dims = append(dims, t.dim)
		}
	}
	for _, m := range p.measures {
		if slices.Equal(m.dims, dims) {
			return m
		}
	}
	m := &measure{dims: dims, device: s.dimensions[dims[0]]}
	m.root = p.accounts[0].branch(m)
	p.measures = append(p.measures, m)
	s.madeSincePrune++
	return m
}

// branch is an account's waiting work of one measure, in the order of service.
// It has either branches or lanes, and hangs in its parent only while it has some.
type branch struct {
	account  *account
	measure  *measure
	parent   *branch
	standing standing
	entry    ordered.Entry[*branch, summary]

	branches ordered.Tree[*branch, summary]
	lanes    ordered.Tree[*lane, summary]
}

// summary sums up a set of lanes.
type summary struct {
	least    place.Outline // that a member of any needs
	smallest size
	fresh    bool
	priority int32 // the highest
	fills    bool  // some may backfill
	owed     bool  // some guarantee may have room for one
}

// size is a load in the first two dimensions of its measure, which are nearly always all.
type size [2]resource.Amount

func (m *measure) size(l load) (s size) {
	for i, dim := range m.dims[:min(len(s), len(m.dims))] {
		s[i] = l.of(dim)
	}
	return s
}

func (w summary) Merge(other summary) summary {
	smallest := size{min(w.smallest[0], other.smallest[0]), min(w.smallest[1], other.smallest[1])}
	return summary{
		least: w.least.Min(other.least), smallest: smallest, priority: max(w.priority, other.priority),
		fresh: w.fresh || other.fresh, fills: w.fills || other.fills, owed: w.owed || other.owed,
	}
}

func (b *branch) Before(other *branch) bool { return b.standing.compare(other.standing) < 0 }

func (a *account) branch(m *measure) *branch {
	for _, b := range a.branches {
		if b.measure == m {
			return b
		}
	}
	b := &branch{account: a, measure: m}
	if a.parent != nil {
		b.parent = a.parent.branch(m)
	}
	a.branches = append(a.branches, b)
	return b
}

// update moves b to where its lanes and its account's use now put it among its
// siblings, and reports whether its parent's summary may have changed.
func (b *branch) update() bool {
	if b.parent == nil {
		return false
	}
	was, now := b.entry.Summary(), b.lanes.Summary()
	if b.branches.Len() > 0 {
		now = b.branches.Summary()
	}
	if now == (summary{}) {
		b.parent.branches.Remove(&b.entry)
		return now != was
	}
	b.standing = b.account.standing(b.measure, now.smallest)
	now.owed = now.owed || b.standing.owed
	b.parent.branches.Put(&b.entry, b, now)
	return now != was
}

// relink carries a change in b up to the root.
func (b *branch) relink() {
	for b.update() {
		b = b.parent
	}
}

// restand follows a change in a's share.
func (a *account) restand() {
	for _, b := range a.branches {
		b.relink()
	}
}

// firstOwed is first, among the lanes that some guarantee has room for.
func (b *branch) firstOwed(wanted func(*summary) bool, accept func(*lane) bool) (found *lane) {
	if b.standing.owed {
		return b.first(wanted, func(l *lane) bool { return l.head().entitlement() > 0 && accept(l) })
	}
	b.branches.Search(func(w *summary) bool { return w.owed && wanted(w) }, func(child *branch) bool {
		found = child.firstOwed(wanted, accept)
		return found == nil
	})
	return found
}

// first returns the first lane below b that is wanted and accepted.
func (b *branch) first(wanted func(*summary) bool, accept func(*lane) bool) (found *lane) {
	b.lanes.Search(wanted, func(l *lane) bool {
		if accept(l) {
			found = l
		}
		return found == nil
	})
	b.branches.Search(wanted, func(child *branch) bool {
		found = child.first(wanted, accept)
		return found == nil
	})
	return found
}

// standing is an account's place among its siblings: first those whose guarantee
// has room for their request, then the lowest dominant share, then whichever has
// waited longest for a turn.
type standing struct {
	owed  bool
	share share
	turn  int64
	seq   int
}

func (a *account) standing(m *measure, request size) standing {
	st := standing{owed: a.user == "" && a.parent != nil, share: share{0, 1}, turn: a.turn, seq: a.seq}
	for i, dim := range m.dims {
		used, left := a.used.of(dim), a.guarantee.of(dim)-a.used.of(dim)
		if i < len(request) && request[i] > max(0, left) {
			st.owed = false
		}
		if sh := (share{used, max(1, a.weight.of(dim))}); sh.compare(st.share) > 0 {
			st.share = sh
		}
	}
	return st
}

func (st standing) compare(other standing) int {
	if st.owed != other.owed {
		return trueFirst(st.owed, other.owed)
	}
	return cmp.Or(st.share.compare(other.share), cmp.Compare(st.turn, other.turn), cmp.Compare(st.seq, other.seq))
}

// share is the exact ratio of two amounts.
type share struct{ used, of resource.Amount }

func (s share) compare(other share) int {
	hi, lo := bits.Mul64(uint64(s.used), uint64(other.of))
	otherHi, otherLo := bits.Mul64(uint64(other.used), uint64(s.of))
	return cmp.Or(cmp.Compare(hi, otherHi), cmp.Compare(lo, otherLo))
}

// contender returns the account within which d goes by priority and age: its
// user's where users take turns, and else its leaf's.
func (d *demand) contender() *account {
	if d.account.queue.Order == queue.FIFO {
		return d.account.parent
	}
	return d.account
}

// compareAccounts orders two demands by their queues and users alone.
func compareAccounts(a, b *demand) int {
	if a.contender() == b.contender() {
		return 0
	}
	x, y := diverge(a.contender(), b.contender())
	return x.standing(a.shape.measure, a.shape.size).compare(y.standing(b.shape.measure, b.shape.size))
}

// compareService is the order of service, across measures too.
func compareService(a, b *demand) int {
	return cmp.Or(compareAccounts(a, b), a.ticket.compare(b.ticket))
}
