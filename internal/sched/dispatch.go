package sched

import (
	"math"
	"slices"

	"github.com/allot/allot/internal/sched/place"
)

// Dispatch starts all the work that can start without evicting anything.
//
// When a dispatch ends, no class can start. So the next one need only try the classes that have changed
// (demandClass.untried), and those that may fit on a freed node, which is one that has gained room since.
// To find the latter it computes an upper bound on the room of the freed nodes. It then descends the tree
// of waiting classes (serviceorder.go), and skips each subtree whose least need exceeds that bound. The
// cost of a decision therefore grows with the depth of the tree, and not with the number of waiting tasks.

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
	p.mayGrow = true
	if !n.freed {
		n.freed, p.freed = true, append(p.freed, n)
	}
}

// dispatchPass is the state of one dispatch.
type dispatchPass struct {
	*partition
	hasGuarantees   bool           // some queue has a guarantee
	boundsEpoch     int64          // the epoch in which the freed room was last bounded
	starts          int            // how many starts there have been since then
	passedOver      int            // how often next has stepped over a blocked class
	holdersPriority int32          // the lowest priority of any demand with a hold
	skipped         []*demandClass // unlinked from the tree until unskip
}

// dispatch starts all that can start in p, in the order of service.
func (s *Scheduler) dispatch(p *partition) {
	s.dropExpiringHolds(p)
	s.computeShares(p)
	s.refreshHolds(p)
	p.epoch++
	pass := dispatchPass{partition: p, hasGuarantees: s.cfg.Queues.HasGuarantees()}
	for class := pass.next(); class != nil; class = pass.next() {
		wasBlocked := class.blocked()
		if !wasBlocked && s.tryStart(class) {
			pass.starts++
			if len(p.freed) <= fewFreed {
				pass.boundFreedRoom()
			}
			continue
		}
		// The class cannot start. If next returned it although it was known to be blocked and had not
		// changed, then maxPassedOver has been reached, and the class is unlinked.
		class.skipped = wasBlocked && !class.untried
		if class.skipped {
			pass.skipped = append(pass.skipped, class)
		}
		class.untried, class.failedIn = false, p.epoch
		class.relink()
		if pass.starts > 0 {
			pass.boundFreedRoom()
		}
	}
	pass.unskip()
	for _, n := range p.freed {
		n.freed = false
	}
	p.freed = p.freed[:0]
}

// boundFreedRoom computes, for each resource class, upper bounds on the room of the freed nodes.
func (pass *dispatchPass) boundFreedRoom() {
	pass.starts = 0
	pass.holdersPriority = math.MaxInt32
	for _, h := range pass.holds {
		pass.holdersPriority = min(pass.holdersPriority, h.demand.sortKey.priority)
	}
	for _, rc := range pass.resourceClasses {
		rc.room, rc.heldRoom = place.Bound{}, place.Bound{}
		for _, n := range pass.freed {
			if len(n.holds) == 0 {
				rc.room = rc.room.Max(n.resources.Spare(rc.device))
				continue
			}
			// If the demand of a hold on this node may fit now, then so may larger work that is served before
			// it and outranks its hold. All that is free then counts, held or not.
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

// mayStart reports whether any of the classes that a summary describes might start: one is untried, or
// may fit in the freed room, or may fit in held room and be allowed to use it. It leaves out work that
// outranks a hold only through its queue's guarantee; the preemption pass serves that.
func (pass *dispatchPass) mayStart(rc *resourceClass, sum *summary) bool {
	return sum.untried || sum.lowerBound.Within(rc.room) || (sum.mayBackfill || sum.priority > pass.holdersPriority) && sum.lowerBound.Within(rc.heldRoom)
}

// next returns the first class in the order of service that is worth trying, or that must be skipped
// because too many have been passed over. It returns nil when the dispatch is done.
func (pass *dispatchPass) next() (first *demandClass) {
	if pass.boundsEpoch != pass.epoch {
		pass.boundsEpoch = pass.epoch
		pass.boundFreedRoom()
		pass.unskip()
	}
	accept := func(class *demandClass) bool {
		if class.untried || !class.blocked() {
			return true
		}
		pass.passedOver++
		return pass.passedOver > maxPassedOver
	}
	// Work within a guarantee goes before all work that borrows. Otherwise the borrower would start, only
	// to be evicted at once.
	if pass.hasGuarantees {
		first = pass.firstBy((*branch).firstUnderGuarantee, accept)
	}
	if first == nil {
		first = pass.firstBy((*branch).first, accept)
	}
	return first
}

// firstBy runs search in the tree of each resource class, and returns the result that is served first.
func (pass *dispatchPass) firstBy(search func(*branch, func(*summary) bool, func(*demandClass) bool) *demandClass, accept func(*demandClass) bool) (first *demandClass) {
	for _, rc := range pass.resourceClasses {
		class := search(rc.root, func(sum *summary) bool { return pass.mayStart(rc, sum) }, accept)
		if class != nil && (first == nil || compareService(class.head(), first.head()) < 0) {
			first = class
		}
	}
	return first
}

// unskip links the skipped classes into the tree again.
func (pass *dispatchPass) unskip() {
	for _, class := range pass.skipped {
		class.skipped = false
		class.relink()
	}
	pass.skipped = nil
}

// blocked reports whether this class, or another with the same shape, has failed to fit in this epoch.
func (class *demandClass) blocked() bool {
	epoch := class.shape.partition.epoch
	return class.failedIn == epoch || class.shape.failedIn == epoch
}

// tryStart starts the head of a class if it can, and reports whether it did. It tries the head's own
// hold, then spare room, then held room that it may use. If a limit blocks the head, the class is
// parked: it leaves the tree until that limit may have headroom again.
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
	// Round-robin placement begins at the first node again in each round of scheduling.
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
	// A class that is served without its hold is not starving, so its wait for the next hold begins anew.
	if own == nil || !slices.ContainsFunc(placements, own.touches) {
		class.servedAt = s.now
	}
	s.start(d, placements, own)
	return true
}
