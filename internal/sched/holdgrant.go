package sched

import (
	"cmp"
	"slices"
	"time"

	"github.com/allot/allot/internal/sched/place"
)

const (
	// maxRivalHolds bounds the holds on the nodes that suit one request, since each
	// keeps devices idle. maxHolds bounds those of a whole partition.
	maxRivalHolds = 4
	maxHolds      = 16
	holdSample    = 100 // how many nodes planHold looks at first
	// maxHoldCandidates bounds the classes that one preemption pass considers for a hold.
	maxHoldCandidates = 32
)

// refusal is why a demand got no hold.
type refusal int

const (
	granted    refusal = iota
	outOfReach         // it would not fit the nodes that are ready, even empty
	crowdedOut         // other holds are in its way
)

// blockedSince returns the time since which the head of the class has been blocked. A class that keeps
// starting work without a hold is not blocked, however many of its tasks wait.
func (class *demandClass) blockedSince() time.Time {
	return later(class.servedAt, class.head().stage.Since)
}

// watchForHold lists the class as overdue once it has been blocked for HoldAfter. Its timer is not
// moved at every start: it fires early, and is then set again.
func (s *Scheduler) watchForHold(class *demandClass) {
	if s.cfg.HoldAfter == NoHolds || class.overdue {
		return
	}
	switch p, due := class.shape.partition, class.blockedSince().Add(s.cfg.HoldAfter); {
	case !due.After(s.now):
		class.overdue, p.overdue, p.preemptionDue = true, append(p.overdue, class), true
	case !class.holdTimer.isSet() || due.Before(class.holdTimer.at):
		s.timers.set(&class.holdTimer, due, func() { s.watchForHold(class) })
	}
}

// overdueDemands returns the heads of classes that have been blocked for HoldAfter. If there are many,
// it returns the first in the order of service, and a few of the rest in rotation. The rotation reaches
// parked classes, which are not in that order.
func (s *Scheduler) overdueDemands(p *partition) (heads []*demand) {
	batch := slices.Clone(p.overdue[:min(len(p.overdue), maxHoldCandidates)])
	p.overdue = p.overdue[len(batch):]
	many := len(p.overdue) > 0
	for _, class := range batch {
		if class.head() == nil {
			continue
		}
		class.overdue = s.isOverdue(class)
		if class.overdue {
			p.overdue, heads = append(p.overdue, class), append(heads, class.head())
		} else {
			s.watchForHold(class)
		}
	}
	for _, rc := range p.resourceClasses {
		found := 0
		rc.root.first(func(*summary) bool { return many }, func(class *demandClass) bool {
			if class.overdue && s.isOverdue(class) && class.shape.knownRefusal() != outOfReach && s.feasible(class.shape) {
				found++
				if !slices.Contains(heads, class.head()) {
					heads = append(heads, class.head())
				}
			}
			return found == maxHoldCandidates
		})
	}
	return heads
}

func (s *Scheduler) isOverdue(class *demandClass) bool {
	return !class.blockedSince().Add(s.cfg.HoldAfter).After(s.now)
}

// compareForHolds is the order of service, except that among equal priorities the longest blocked goes
// first. By submission, an old array would get every hold.
func compareForHolds(a, b *demand) int {
	if c := cmp.Or(compareQuotas(a, b), cmp.Compare(b.sortKey.priority, a.sortKey.priority)); c != 0 {
		return c
	}
	return cmp.Or(a.class.blockedSince().Compare(b.class.blockedSince()), a.sortKey.compare(b.sortKey))
}

// grantHolds drops the holds that no longer help, moves those that could be free much sooner elsewhere,
// and then grants holds to the demands that have been blocked for HoldAfter.
func (s *Scheduler) grantHolds(p *partition) {
	for _, h := range slices.Clone(p.holds) {
		if _, limited := s.limitOn(h.demand, h); limited || h.demand.futile() {
			s.dropHold(h) // its devices would idle for nothing
		} else if !s.now.Before(h.replanAt) {
			s.replan(h)
		}
	}
	candidates := slices.DeleteFunc(s.overdueDemands(p), func(d *demand) bool {
		return len(d.holds) > 0 && len(d.holds[0].placements) > 0
	})
	slices.SortFunc(candidates, compareForHolds)

	// If other holds keep a demand from getting one, the nodes that it wants are closed to the candidates
	// after it. Otherwise a stream of small holds could starve a large one.
	var reservedNodes []*place.Node
	for _, d := range candidates {
		hit, limited := s.limitOn(d, d.ordinaryHold())
		switch {
		case !s.feasible(d.shape) || d.shape.knownRefusal() == outOfReach || !s.everAllowed(d):
			if h := d.ordinaryHold(); h != nil {
				s.dropHold(h) // headroom would not help it
			}
		case limited:
			s.grantHeadroom(d, hit)
		case s.grantPlacements(d, len(reservedNodes) > 0) == crowdedOut:
			for _, placement := range d.shape.wanted {
				if placement.Node.Open() {
					placement.Node.SetOpen(false)
					reservedNodes = append(reservedNodes, placement.Node)
				}
			}
		}
	}
	for _, n := range reservedNodes {
		n.SetOpen(true)
	}
}

// grantHeadroom gives d, which a limit blocks, a hold without placements. That replaces any such holds
// that d outranks. Each limit has at most one, so that two cannot block each other.
func (s *Scheduler) grantHeadroom(d *demand, hit limitHit) {
	if len(d.holds) > 0 || hit.held || hit.kind == userPortion {
		return
	}
	rivals := slices.DeleteFunc(slices.Concat(hit.quota.holds, d.quota.holds), func(h *hold) bool { return len(h.placements) > 0 })
	if slices.ContainsFunc(rivals, func(h *hold) bool { return !s.outranks(d, h) }) || d.futile() {
		return
	}
	for _, h := range rivals {
		if !h.Deleted {
			s.dropHold(h)
		}
	}
	if d.canReserve() {
		s.newHold(d, nil, false)
	}
}

// futile reports whether d could start only on resources that other queues use within their guarantees.
// Those queues have work waiting, which outranks a hold and would take the resources again.
func (d *demand) futile() bool {
	rc, root := d.shape.resourceClass, d.shape.partition.quotas[0]
	if d.guaranteeDepth() == d.quota.parent.depth {
		return false
	}
	var taken amounts
	for q := d.quota.parent; q != root; q = q.parent {
		for sibling := range q.parent.branch(rc).branches.All() {
			for _, dim := range rc.dims {
				if other := sibling.quota; other != q {
					taken.add(load{{dim, min(other.used.of(dim), other.guarantee.of(dim))}}, 1)
				}
			}
		}
	}
	return !d.shape.load.guaranteeTerms().within(root.guarantee, taken)
}

func (sh *shape) knownRefusal() refusal {
	if sh.noHoldAt != sh.partition.holdVersion {
		return granted
	}
	return sh.noHold
}

// grantPlacements gives d a hold with placements, replacing holds that it outranks if it must. narrowed
// says that some nodes are closed to d for the sake of an earlier candidate.
func (s *Scheduler) grantPlacements(d *demand, narrowed bool) refusal {
	sh, p := d.shape, d.shape.partition
	headroom, outranked := d.ordinaryHold(), s.outranked(d)
	rivals := slices.DeleteFunc(slices.Clone(p.holds), func(h *hold) bool {
		return !slices.ContainsFunc(h.byNode, func(at nodeHold) bool { return sh.placer.Suits(at.node.resources) })
	})
	full := len(rivals) >= maxRivalHolds || len(p.holds) >= maxHolds
	if full && len(outranked) == 0 || headroom == nil && !d.canReserve() || d.futile() {
		return outOfReach
	}
	var placements []place.Placement
	if !full && sh.knownRefusal() == granted {
		placements = s.planHold(d)
		if placements == nil {
			s.learnRefusal(d, narrowed)
		}
	}
	if placements == nil && len(outranked) > 0 {
		withoutHolds(outranked, func() { placements = s.planHold(d) })
		if before := len(p.holds); placements != nil {
			s.dropInTheWay(outranked, placements)
			if full && len(p.holds) == before {
				s.dropHold(outranked[len(outranked)-1])
			}
		}
	}
	if placements == nil {
		return cmp.Or(sh.knownRefusal(), outOfReach)
	}
	if headroom != nil {
		s.dropHold(headroom)
	}
	s.newHold(d, placements, false)
	return granted
}

// learnRefusal records why d's shape got no hold, so that it is not planned again
// until the nodes or the holds change.
func (s *Scheduler) learnRefusal(d *demand, narrowed bool) {
	sh, p := d.shape, d.shape.partition
	withoutHolds(slices.Concat(p.holds, p.nominations), func() { sh.wanted = s.planHold(d) })
	sh.noHold, sh.noHoldAt = outOfReach, p.holdVersion
	if sh.wanted != nil || narrowed {
		sh.noHold = crowdedOut
	}
}

// dropInTheWay drops those of the holds that share a node with the placements.
func (s *Scheduler) dropInTheWay(holds []*hold, placements []place.Placement) {
	for _, h := range holds {
		if slices.ContainsFunc(placements, h.touches) {
			s.dropHold(h)
		}
	}
}

// planHold returns the placements for d that are likely to be free first, or nil. For a single task in
// a large partition it looks at a sample of the nodes first.
func (s *Scheduler) planHold(d *demand) []place.Placement {
	nodes := d.shape.partition.nodes
	if len(nodes) > 2*holdSample && !d.shape.isGang() {
		from := int(s.lastHold) * holdSample % (len(nodes) - holdSample)
		if placements := s.planHoldAmong(d, attemptsOn(nodes[from:][:holdSample])); placements != nil {
			return placements
		}
	}
	return s.planHoldAmong(d, attemptsOn(nodes))
}

func (s *Scheduler) planHoldAmong(d *demand, attempts []*attempt) []place.Placement {
	type candidate struct {
		wait time.Duration
		at   int
	}
	candidates := make([]candidate, len(attempts))
	for i, a := range attempts {
		candidates[i] = candidate{s.likelyEnd(d, a).Sub(s.now), i}
	}
	slices.SortFunc(candidates, func(a, b candidate) int { return cmp.Or(cmp.Compare(a.wait, b.wait), cmp.Compare(a.at, b.at)) })
	placements, _ := (&whatIf{placer: d.shape.placer}).makeRoom(func(yield func([]*attempt) bool) {
		for _, c := range candidates {
			if !yield(attempts[c.at : c.at+1]) {
				return
			}
		}
	})
	return placements
}

// likelyEnd estimates when a's resources come free. It expects a to take as long as the last success of
// its stage. Failing that, it expects a to go on for as long again as it has run, or for a quarter of
// its remaining time limit if that is more. The estimate only chooses placements; promises use
// latestEnd.
func (s *Scheduler) likelyEnd(d *demand, a *attempt) time.Time {
	age := s.now.Sub(a.Started)
	left := max(age, (a.stage.timeLimit()-age)/4)
	if last := a.stage.lastRun; age < last {
		left = last - age
	}
	return later(s.now, earlier(d.latestEnd(a), s.now.Add(left)))
}

// replan moves h if other placements are likely to be free in half the time, so that one endless task
// cannot keep it waiting for ever. It is called each time that h's age has doubled.
func (s *Scheduler) replan(h *hold) {
	d := h.demand
	h.replanAt = s.now.Add(max(s.now.Sub(h.Since), s.cfg.HoldAfter))
	if h.freeBy.Before(never) {
		return // it has a promised start, which a move could break
	}
	present := s.likelyWait(h)
	if present < s.cfg.HoldAfter {
		return
	}
	var placements []place.Placement
	var wait time.Duration
	withoutHolds([]*hold{h}, func() {
		placements = s.planHold(d)
		other := &hold{demand: d, placements: placements, byNode: s.groupByNode(placements)}
		other.apply()
		wait = s.likelyWait(other)
		other.unapply()
	})
	if placements != nil && wait < present/2 {
		s.dropHold(h)
		moved := s.newHold(d, placements, false)
		moved.Since, moved.replanAt = h.Since, h.replanAt
	}
}

func (s *Scheduler) likelyWait(h *hold) (wait time.Duration) {
	end := func(a *attempt) time.Time { return s.likelyEnd(h.demand, a) }
	for _, a := range h.blockers(end) {
		wait = max(wait, end(a).Sub(s.now))
	}
	return wait
}
