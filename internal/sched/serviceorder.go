package sched

import (
	"cmp"
	"math/bits"
	"slices"

	"github.com/allot/allot/internal/model/queue"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/sched/ordered"
	"github.com/allot/allot/internal/sched/place"
)

// resourceClass groups the requests that count against guarantees in the same resources: their kinds of
// device or, for requests without devices, CPUs and memory. A queue has a different dominant share in each
// resource class, so each has its own tree of branches.
type resourceClass struct {
	dims   []dimension
	device resource.Name // of its first dimension
	root   *branch

	// During a dispatch, room bounds the freed room that any class may use, and heldRoom bounds what is
	// free on the freed nodes that have holds.
	room, heldRoom place.Bound
}

func (s *Scheduler) resourceClass(p *partition, l load) *resourceClass {
	dims := []dimension{cpuDimension, memoryDimension}
	if l.hasDevices() {
		dims = dims[:0]
		for _, t := range l.guaranteeTerms() {
			dims = append(dims, t.dim)
		}
	}
	for _, rc := range p.resourceClasses {
		if slices.Equal(rc.dims, dims) {
			return rc
		}
	}
	rc := &resourceClass{dims: dims, device: s.dimensions[dims[0]]}
	rc.root = p.quotas[0].branch(rc)
	p.resourceClasses = append(p.resourceClasses, rc)
	s.madeSincePrune++
	return rc
}

// branch is one quota's waiting work in one resource class, kept in the order of service. It has either
// child branches or classes, never both. It is linked into its parent only while it has some.
type branch struct {
	quota         *quota
	resourceClass *resourceClass
	parent        *branch
	shareKey      shareKey
	entry         ordered.Entry[*branch, summary]

	branches ordered.Tree[*branch, summary]
	classes  ordered.Tree[*demandClass, summary]
}

// summary describes a set of classes, so that a search can rule them all out at once.
type summary struct {
	lowerBound     place.Bound // every one of them needs at least this
	smallest       size        // the least load of any, for comparing with guarantees
	untried        bool        // some are untried
	priority       int32       // the highest
	mayBackfill    bool        // some may backfill
	underGuarantee bool        // some guarantee may have room for one
}

// size is a load in the first two dimensions of its resource class. Only a request for three or more
// kinds of device has further ones.
type size [2]resource.Amount

func (rc *resourceClass) size(l load) (s size) {
	for i, dim := range rc.dims[:min(len(s), len(rc.dims))] {
		s[i] = l.of(dim)
	}
	return s
}

func (sum summary) Merge(other summary) summary {
	smallest := size{min(sum.smallest[0], other.smallest[0]), min(sum.smallest[1], other.smallest[1])}
	return summary{
		lowerBound: sum.lowerBound.Min(other.lowerBound), smallest: smallest, priority: max(sum.priority, other.priority),
		untried: sum.untried || other.untried, mayBackfill: sum.mayBackfill || other.mayBackfill, underGuarantee: sum.underGuarantee || other.underGuarantee,
	}
}

func (b *branch) Before(other *branch) bool { return b.shareKey.compare(other.shareKey) < 0 }

func (q *quota) branch(rc *resourceClass) *branch {
	for _, b := range q.branches {
		if b.resourceClass == rc {
			return b
		}
	}
	b := &branch{quota: q, resourceClass: rc}
	if q.parent != nil {
		b.parent = q.parent.branch(rc)
	}
	q.branches = append(q.branches, b)
	return b
}

// update moves b to its place among its siblings, given its classes and its quota's usage. It reports
// whether b's summary changed, so that the parent must be updated too.
func (b *branch) update() bool {
	if b.parent == nil {
		return false
	}
	was, now := b.entry.Summary(), b.classes.Summary()
	if b.branches.Len() > 0 {
		now = b.branches.Summary()
	}
	if now == (summary{}) {
		b.parent.branches.Remove(&b.entry)
		return now != was
	}
	b.shareKey = b.quota.shareKey(b.resourceClass, now.smallest)
	now.underGuarantee = now.underGuarantee || b.shareKey.underGuarantee
	b.parent.branches.Put(&b.entry, b, now)
	return now != was
}

// relink updates b, and its ancestors as far as the change reaches.
func (b *branch) relink() {
	for b.update() {
		b = b.parent
	}
}

// reorder updates the order of service after q's guarantee has changed.
func (q *quota) reorder() {
	for _, b := range q.branches {
		b.relink()
	}
}

// firstUnderGuarantee is like first, but considers only classes for which some guarantee has room.
func (b *branch) firstUnderGuarantee(wanted func(*summary) bool, accept func(*demandClass) bool) (found *demandClass) {
	if b.shareKey.underGuarantee {
		return b.first(wanted, func(class *demandClass) bool { return class.head().guaranteeDepth() > 0 && accept(class) })
	}
	b.branches.Search(func(sum *summary) bool { return sum.underGuarantee && wanted(sum) }, func(child *branch) bool {
		found = child.firstUnderGuarantee(wanted, accept)
		return found == nil
	})
	return found
}

// first returns the first class below b, in the order of service, that accept agrees to. It skips each
// subtree whose summary is not wanted.
func (b *branch) first(wanted func(*summary) bool, accept func(*demandClass) bool) (found *demandClass) {
	b.classes.Search(wanted, func(class *demandClass) bool {
		if accept(class) {
			found = class
		}
		return found == nil
	})
	b.branches.Search(wanted, func(child *branch) bool {
		found = child.first(wanted, accept)
		return found == nil
	})
	return found
}

// shareKey orders a quota among its siblings. First come those whose guarantee has room for their
// smallest request, then the highest priority, then the lowest dominant share, and then whichever has gone
// longest without a start. Beyond a guarantee, that share includes history.
type shareKey struct {
	underGuarantee bool
	priority       int32 // a queue's
	share          share
	turn           int64 // when the quota last started something
	seq            int   // breaks ties
}

func (q *quota) shareKey(rc *resourceClass, request size) shareKey {
	key := shareKey{underGuarantee: q.user == "" && q.parent != nil, turn: q.turn, seq: q.seq}
	if q.user == "" {
		key.priority = q.queue.Priority
	}
	for i, dim := range rc.dims[:min(len(request), len(rc.dims))] {
		key.underGuarantee = key.underGuarantee && request[i] <= max(0, q.guarantee.of(dim)-q.used.of(dim))
	}
	past := q.past
	if key.underGuarantee || q.excused {
		past = nil
	}
	key.share = q.dominantShare(rc, past)
	return key
}

// dominantShare returns the largest of q's shares of rc's resources, with past added to its use.
func (q *quota) dominantShare(rc *resourceClass, past amounts) share {
	most := share{0, 1}
	for _, dim := range rc.dims {
		if sh := (share{q.used.of(dim) + past.of(dim), max(1, q.weight.of(dim))}); sh.compare(most) > 0 {
			most = sh
		}
	}
	return most
}

func (key shareKey) compare(other shareKey) int {
	if key.underGuarantee != other.underGuarantee {
		return trueFirst(key.underGuarantee, other.underGuarantee)
	}
	if key.priority != other.priority {
		return cmp.Compare(other.priority, key.priority)
	}
	return cmp.Or(key.share.compare(other.share), cmp.Compare(key.turn, other.turn), cmp.Compare(key.seq, other.seq))
}

// share is the exact ratio of two amounts.
type share struct{ used, of resource.Amount }

func (s share) compare(other share) int {
	hi, lo := bits.Mul64(uint64(s.used), uint64(other.of))
	otherHi, otherLo := bits.Mul64(uint64(other.used), uint64(s.of))
	return cmp.Or(cmp.Compare(hi, otherHi), cmp.Compare(lo, otherLo))
}

// competesIn returns the quota within which d is ordered by priority and age: its user's in a fair
// queue, and its leaf's in a FIFO queue.
func (d *demand) competesIn() *quota {
	if d.quota.queue.Order == queue.FIFO {
		return d.quota.parent
	}
	return d.quota
}

// compareQuotas orders two demands by their queues and users alone.
func compareQuotas(a, b *demand) int {
	if a.competesIn() == b.competesIn() {
		return 0
	}
	x, y := diverge(a.competesIn(), b.competesIn())
	return x.shareKey(a.shape.resourceClass, a.shape.size).compare(y.shareKey(b.shape.resourceClass, b.shape.size))
}

// compareService is the order of service: by queue, then by user, then by sortKey. It also compares
// demands of different resource classes.
func compareService(a, b *demand) int {
	return cmp.Or(compareQuotas(a, b), a.sortKey.compare(b.sortKey))
}
