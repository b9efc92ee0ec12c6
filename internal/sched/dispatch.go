package sched

import (
	"math"
	"slices"

	"github.com/allot/allot/internal/sched/place"
)

// Dispatch starts all the work that can start without evicting anything.
//
// When a dispatch ends, no class can start. So the next one need only try the classes that are untried,
// and those that may fit on a node that has been freed since. To find the latter it computes an upper
// bound on the room of the freed nodes, and descends the tree of branches, skipping each subtree whose
// lower bound does not fit within that. The cost of a decision therefore grows with the depth of the
// tree, and not with the number of waiting tasks.

const (
	// With at most fewFreed freed nodes, their bound is recomputed after every start. With more that would
	// be slow, so it is recomputed only after a class fails to start.
	fewFreed = 8
	// maxPassedOver is how many times one dispatch steps over classes that it knows to be blocked. After
	// that it unlinks each such class, which costs more but happens only once for each.
	maxPassedOver = 2048
)

// freedRoom records which of a partition's nodes have gained room since the last dispatch.
type freedRoom struct {
	freed []*node
	// epoch rises whenever a node gains room, and at each dispatch. A class or shape that failed to fit is
	// known not to fit for as long as the epoch stays the same.
	epoch int64
}

// markFreed tells the next dispatch that n has more room than before.
func (n *node) markFreed() {
	p := n.partition
	p.epoch++
	if !n.freed {
		n.freed, p.freed = true, append(p.freed, n)
	}
}

// dispatchPass is the state of one dispatch.
type dispatchPass struct {
	*partition
	divided         bool  // the queues have guarantees
	boundsEpoch     int64 // the epoch in which the freed room was last bounded
	starts          int   // attempts started since then
	passedOver      int
	holdersPriority int32 // the lowest priority of any demand with a hold
	skipped         []*demandClass
}

// dispatch starts all that can start in p, in the order of service.
func (s *Scheduler) dispatch(p *partition) {
	s.dropExpiringHolds(p)
	s.computeShares(p)
	s.refreshHolds(p)
	p.epoch++
	ps := dispatchPass{partition: p, divided: s.cfg.Queues.HasGuarantees()}
	for class := ps.next(); class != nil; class = ps.next() {
		known := class.blocked()
		if !known && s.tryStart(class) {
			ps.starts++
			if len(p.freed) <= fewFreed {
				ps.boundFreedRoom()
			}
			continue
		}
		class.skipped = known && !class.untried
		if class.skipped {
			ps.skipped = append(ps.skipped, class)
		}
		class.untried, class.failedIn = false, p.epoch
		class.relink()
		if ps.starts > 0 {
			ps.boundFreedRoom()
		}
	}
	ps.unskip()
	for _, n := range p.freed {
		n.freed = false
	}
	p.freed = p.freed[:0]
}

// boundFreedRoom computes, for each resource class, upper bounds on the room of the freed nodes.
func (ps *dispatchPass) boundFreedRoom() {
	ps.starts = 0
	ps.holdersPriority = math.MaxInt32
	for _, h := range ps.holds {
		ps.holdersPriority = min(ps.holdersPriority, h.demand.sortKey.priority)
	}
	for _, rc := range ps.resourceClasses {
		rc.room, rc.heldRoom = place.Bound{}, place.Bound{}
		for _, n := range ps.freed {
			if len(n.holds) == 0 {
				rc.room = rc.room.Max(n.resources.Spare(rc.device))
				continue
			}
			// If a holder may fit here now, then so may larger work that is served before it and outranks its
			// hold. All that is free then counts, held or not.
			holderFits := func(h *hold) bool {
				return h.demand.shape.lowerBound.Within(n.resources.Vacancy(h.demand.shape.resourceClass.device))
			}
			rc.heldRoom = rc.heldRoom.Max(n.resources.Vacancy(rc.device))
			if slices.ContainsFunc(n.holds, holderFits) {
				rc.room = rc.room.Max(n.resources.Vacancy(rc.device))
			} else {
				rc.room = rc.room.Max(n.resources.Spare(rc.device))
			}
		}
	}
}

// mayStart reports whether any of the classes that a summary describes might start. It leaves out work
// that outranks a hold only through its queue's guarantee; the preemption pass serves that.
func (ps *dispatchPass) mayStart(rc *resourceClass, w *summary) bool {
	return w.untried || w.lowerBound.Within(rc.room) || (w.mayBackfill || w.priority > ps.holdersPriority) && w.lowerBound.Within(rc.heldRoom)
}

// next returns the first class in the order of service that is worth trying, or that must be skipped
// because too many have been passed over. It returns nil when the dispatch is done.
func (ps *dispatchPass) next() (first *demandClass) {
	if ps.boundsEpoch != ps.epoch {
		ps.boundsEpoch = ps.epoch
		ps.boundFreedRoom()
		ps.unskip()
	}
	accept := func(class *demandClass) bool {
		if class.untried || !class.blocked() {
			return true
		}
		ps.passedOver++
		return ps.passedOver > maxPassedOver
	}
	// Work within a guarantee goes before all work that borrows. Otherwise the borrower would start, only
	// to be evicted at once.
	if ps.divided {
		first = ps.firstBy((*branch).firstUnderGuarantee, accept)
	}
	if first == nil {
		first = ps.firstBy((*branch).first, accept)
	}
	return first
}

// firstBy runs search in the tree of each resource class, and returns the result that is served first.
func (ps *dispatchPass) firstBy(search func(*branch, func(*summary) bool, func(*demandClass) bool) *demandClass, accept func(*demandClass) bool) (first *demandClass) {
	for _, rc := range ps.resourceClasses {
		class := search(rc.root, func(w *summary) bool { return ps.mayStart(rc, w) }, accept)
		if class != nil && (first == nil || compareService(class.head(), first.head()) < 0) {
			first = class
		}
	}
	return first
}

func (ps *dispatchPass) unskip() {
	for _, class := range ps.skipped {
		class.skipped = false
		class.relink()
	}
	ps.skipped = nil
}

// blocked reports whether this class, or another with the same shape, has failed to fit in this epoch.
func (class *demandClass) blocked() bool {
	epoch := class.shape.partition.epoch
	return class.failedIn == epoch || class.shape.failedIn == epoch
}

// tryStart starts the head of a class if it can, and reports whether it did. It tries the head's own
// hold, then spare room, then held room that it may use. If a limit blocks the head, the class is
// parked.
func (s *Scheduler) tryStart(class *demandClass) bool {
	d, sh := class.head(), class.shape
	if !s.feasible(sh) {
		sh.failedIn = sh.partition.epoch
		return false
	}
	// Any start uses up the demand's latest hold, even if it is placed elsewhere.
	var own *hold
	if len(d.holds) > 0 {
		own = d.holds[len(d.holds)-1]
	}
	if hit, limited := s.limitOn(d, own); limited {
		class.parkedOn, hit.quota.parked = hit.quota, append(hit.quota.parked, class)
		return false
	}
	if own != nil && own.isFree() {
		s.start(d, own.placements, own)
		return true
	}
	if d.cursorRound != s.round {
		d.cursor, d.cursorRound = place.Cursor{}, s.round
	}
	placements := s.findAvoidingFailure(d)
	if placements == nil && !sh.partition.heldRoomSuits(sh) {
		sh.failedIn = sh.partition.epoch
		return false
	}
	if placements == nil {
		placements = s.findOnHeld(d)
		if placements == nil {
			return false
		}
	}
	if own == nil || !slices.ContainsFunc(placements, own.touches) {
		class.servedAt = s.now
	}
	s.start(d, placements, own)
	return true
}
