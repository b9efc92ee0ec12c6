package sched

import (
	"time"

	"github.com/allot/allot/internal/sched/ordered"
)

// demandClass is an equivalence class of demands: those of one user, in one leaf queue, that have the
// same classKey. If the first of them cannot start then none can, so only that head competes for
// resources.
//
// A class exists only while it has a demand. It is linked into its branch, where dispatch finds it,
// unless it is parked or skipped.
type demandClass struct {
	classKey
	setIndex
	quota   *quota
	demands ordered.Tree[*demand, ordered.None]

	branch *branch
	// sortKey is a copy of the head's.
	sortKey sortKey
	entry   ordered.Entry[*demandClass, summary]
	// parkedOn is the quota whose limit blocked the head, or nil. unpark resets it when usage falls there,
	// a hold is dropped or the limit changes.
	parkedOn *quota
	// untried says that the class is new, has a new head or has been unparked since it last failed to
	// start. dispatch tries such a class whether or not any node was freed, and resets this if it fails.
	untried bool
	// failedIn is the partition's epoch at the last failure to start. While the epoch stays the same,
	// trying again is pointless.
	failedIn int64
	// skipped takes a blocked class out of the order for the rest of one dispatch, or until the epoch
	// changes. It is false between dispatches.
	skipped bool

	// servedAt is when the class last started something without the help of a hold.
	servedAt time.Time
	// overdue says that the class is in its partition's list of candidates for a hold.
	overdue   bool
	holdTimer timer
}

// classKey is everything, apart from its place in the order, that decides whether a demand can start.
type classKey struct {
	shape                 *shape
	occupancy             time.Duration // see demand.occupancy
	backfill, preemptible bool
}

func (class *demandClass) Before(other *demandClass) bool {
	return class.sortKey.compare(other.sortKey) < 0
}

// head returns the first demand, or nil once the class is empty.
func (class *demandClass) head() *demand { return class.demands.First() }

func (s *Scheduler) setQueued(d *demand, queued bool) {
	switch {
	case queued && d.class == nil:
		s.enqueue(d)
	case !queued && d.class != nil:
		s.dequeue(d)
	}
}

func (s *Scheduler) enqueue(d *demand) {
	key := classKey{d.shape, d.occupancy(), d.stage.spec.Backfill, d.stage.spec.Preemptible}
	class := d.quota.classes[key]
	if class == nil {
		class = &demandClass{classKey: key, quota: d.quota, branch: d.competesIn().branch(d.shape.resourceClass)}
		s.countClass(class, +1)
	}
	d.class = class
	class.demands.Put(&d.entry, d, ordered.None{})
	d.shape.partition.preemptionDue = true
	if class.head() == d {
		class.parkedOn = nil
		s.headChanged(class)
	}
}

func (s *Scheduler) dequeue(d *demand) {
	for len(d.holds) > 0 {
		s.dropHold(d.holds[len(d.holds)-1])
	}
	class := d.class
	d.class = nil
	class.demands.Remove(&d.entry)
	switch {
	case class.demands.Len() == 0:
		s.timers.stop(&class.holdTimer)
		class.relink()
		s.countClass(class, -1)
	case class.sortKey == d.sortKey:
		s.headChanged(class)
	}
}

// headChanged moves a class to the place of its new head, which has yet to be tried.
func (s *Scheduler) headChanged(class *demandClass) {
	class.sortKey = class.head().sortKey
	class.markUntried()
	s.watchForHold(class)
}

// markUntried makes the next dispatch try the class, even if no node has been freed.
func (class *demandClass) markUntried() {
	class.untried, class.failedIn = true, 0
	class.relink()
}

// countClass adds a new class to its partition and its user's quota. With sign -1 it removes an empty
// one.
func (s *Scheduler) countClass(class *demandClass, sign int) {
	p, user, leaf := class.shape.partition, class.quota, class.quota.parent
	waited := len(user.classes) > 0
	if sign > 0 {
		user.classes[class.classKey] = class
		p.classes.add(class)
	} else {
		delete(user.classes, class.classKey)
		p.classes.remove(class)
		p.mayGrow = true
	}
	if waited != (len(user.classes) > 0) {
		leaf.waiters += sign
		if leaf.queue.MinUserPercent > 0 {
			s.unpark(leaf)
		}
	}
}

// relink moves the class to its place in the order of service. It unlinks one that is empty, parked or
// skipped.
func (class *demandClass) relink() {
	if class.demands.Len() == 0 || class.parkedOn != nil || class.skipped {
		class.branch.classes.Remove(&class.entry)
	} else {
		class.branch.classes.Put(&class.entry, class, summary{
			lowerBound: class.shape.lowerBound, smallest: class.shape.size, priority: class.sortKey.priority, untried: class.untried, mayBackfill: class.backfill || class.occupancy > 0,
		})
	}
	class.branch.relink()
}

// unpark makes the next dispatch try the classes that q's limit has blocked.
func (s *Scheduler) unpark(q *quota) {
	for _, class := range q.parked {
		if class.parkedOn == q && class.demands.Len() > 0 {
			class.parkedOn = nil
			class.markUntried()
		}
	}
	clear(q.parked)
	q.parked = q.parked[:0]
}
