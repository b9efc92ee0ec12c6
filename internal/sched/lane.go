package sched

import (
	"time"

	"github.com/allot/allot/internal/ordered"
)

// lane is one user's interchangeable demands in one leaf. If its head cannot
// start none can, so only the head competes.
type lane struct {
	laneKey
	bagged
	account *account
	demands ordered.Tree[*demand, ordered.None]

	branch   *branch
	ticket   ticket // its head's
	entry    ordered.Entry[*lane, summary]
	parkedOn *account // whose limit blocks it, until something is released there
	fresh    bool     // it has not been tried as it now is
	failedIn int64    // the epoch in which it last failed to start
	muted    bool     // passed over until the end of this dispatch

	servedAt  time.Time // when it last started something without the help of a hold
	overdue   bool      // it is in its partition's list of those that may have earned a hold
	holdTimer timer
}

// laneKey is all that decides, beside rank, whether a demand can start.
type laneKey struct {
	shape                 *shape
	occupancy             time.Duration
	backfill, preemptible bool
}

func (l *lane) Before(other *lane) bool { return l.ticket.compare(other.ticket) < 0 }

// head returns the lane's first demand, or nil once the lane is closed.
func (l *lane) head() *demand { return l.demands.First() }

func (s *Scheduler) setQueued(d *demand, queued bool) {
	switch {
	case queued && d.lane == nil:
		s.enqueue(d)
	case !queued && d.lane != nil:
		s.dequeue(d)
	}
}

func (s *Scheduler) enqueue(d *demand) {
	key := laneKey{d.shape, d.occupancy(), d.stage.spec.Backfill, d.stage.spec.Preemptible}
	l := d.account.lanes[key]
	if l == nil {
		l = &lane{laneKey: key, account: d.account, branch: d.contender().branch(d.shape.measure)}
		s.countLane(l, +1)
	}
	d.lane = l
	l.demands.Put(&d.entry, d, ordered.None{})
	d.shape.partition.unreviewed = true
	if l.head() == d {
		l.parkedOn = nil
		s.headChanged(l)
	}
}

func (s *Scheduler) dequeue(d *demand) {
	for len(d.holds) > 0 {
		s.dropHold(d.holds[len(d.holds)-1])
	}
	l := d.lane
	d.lane = nil
	l.demands.Remove(&d.entry)
	switch {
	case l.demands.Len() == 0:
		s.timers.stop(&l.holdTimer)
		l.relink()
		s.countLane(l, -1)
	case l.ticket == d.ticket:
		s.headChanged(l)
	}
}

func (s *Scheduler) headChanged(l *lane) {
	l.ticket = l.head().ticket
	l.refresh()
	s.watch(l)
}

// refresh has l tried in the next dispatch, whatever has been freed.
func (l *lane) refresh() {
	l.fresh, l.failedIn = true, 0
	l.relink()
}

// countLane enters a new lane in the books, or with sign -1 takes an empty one out.
func (s *Scheduler) countLane(l *lane, sign int) {
	p, user, leaf := l.shape.partition, l.account, l.account.parent
	waited := len(user.lanes) > 0
	if sign > 0 {
		user.lanes[l.laneKey] = l
		p.lanes.add(l)
	} else {
		delete(user.lanes, l.laneKey)
		p.lanes.remove(l)
	}
	if waited != (len(user.lanes) > 0) {
		leaf.waiters += sign
		if leaf.queue.MinUserPercent > 0 {
			s.unpark(leaf)
		}
	}
}

// relink puts l where it belongs in the order of service, or leaves it out.
func (l *lane) relink() {
	if l.demands.Len() == 0 || l.parkedOn != nil || l.muted {
		l.branch.lanes.Remove(&l.entry)
	} else {
		l.branch.lanes.Put(&l.entry, l, summary{
			least: l.shape.least, smallest: l.shape.size, priority: l.ticket.priority, fresh: l.fresh, fills: l.backfill || l.occupancy > 0,
		})
	}
	l.branch.relink()
}

func (s *Scheduler) unpark(a *account) {
	for _, l := range a.parked {
		if l.parkedOn == a && l.demands.Len() > 0 {
			l.parkedOn = nil
			l.refresh()
		}
	}
	clear(a.parked)
	a.parked = a.parked[:0]
}
