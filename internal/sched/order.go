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
	room   place.Outline // of the freed nodes, during a dispatch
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
	return m
}

// branch is an account's waiting work of one measure, in the order of service.
// It has either branches or lanes, and hangs in its parent only while it has some.
type branch struct {
	measure  *measure
	parent   *branch
	standing standing
	entry    ordered.Entry[*branch, waiting]

	branches ordered.Tree[*branch, waiting]
	lanes    ordered.Tree[*lane, waiting]
}

// waiting sums up a set of lanes.
type waiting struct {
	least place.Outline
	fresh bool
}

func (w waiting) Merge(other waiting) waiting {
	return waiting{w.least.Min(other.least), w.fresh || other.fresh}
}

func (b *branch) Before(other *branch) bool { return b.standing.compare(other.standing) < 0 }

func (a *account) branch(m *measure) *branch {
	for _, b := range a.branches {
		if b.measure == m {
			return b
		}
	}
	b := &branch{measure: m, standing: a.standing(m)}
	if a.parent != nil {
		b.parent = a.parent.branch(m)
	}
	a.branches = append(a.branches, b)
	return b
}

// relink carries a change in b's lanes up to the root.
func (b *branch) relink() {
	for ; b.parent != nil; b = b.parent {
		below := b.lanes.Summary()
		if b.branches.Len() > 0 {
			below = b.branches.Summary()
		}
		switch {
		case below == b.entry.Summary():
			return
		case below == waiting{}:
			b.parent.branches.Remove(&b.entry)
		default:
			b.parent.branches.Put(&b.entry, b, below)
		}
	}
}

// restand moves a's branches to where its use now puts them.
func (a *account) restand() {
	if a.parent == nil {
		return
	}
	for _, b := range a.branches {
		b.standing = a.standing(b.measure)
		if b.entry.Linked() {
			b.parent.branches.Put(&b.entry, b, b.entry.Summary())
		}
	}
}

// first returns the first lane below b that is wanted and accepted.
func (b *branch) first(wanted func(*waiting) bool, accept func(*lane) bool) (found *lane) {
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

// standing is an account's place among its siblings: those below their guarantee
// first, then the lowest dominant share, then whichever has waited longest for a turn.
type standing struct {
	below bool
	share share
	turn  int64
	seq   int
}

func (a *account) standing(m *measure) standing {
	st := standing{share: share{0, 1}, turn: a.turn, seq: a.seq}
	guaranteed, reached := false, false
	for _, dim := range m.dims {
		used, guarantee := a.used.of(dim), a.guarantee.of(dim)
		guaranteed, reached = guaranteed || guarantee > 0, reached || used > 0 && used >= guarantee
		if sh := (share{used, max(1, a.weight.of(dim))}); sh.compare(st.share) > 0 {
			st.share = sh
		}
	}
	st.below = guaranteed && !reached
	return st
}

func (st standing) compare(other standing) int {
	if st.below != other.below {
		return trueFirst(st.below, other.below)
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
	return x.standing(a.shape.measure).compare(y.standing(b.shape.measure))
}

// compareService is the order of service, across measures too.
func compareService(a, b *demand) int {
	return cmp.Or(compareAccounts(a, b), a.ticket.compare(b.ticket))
}
