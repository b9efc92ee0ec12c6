package sched

import (
	"slices"
	"time"

	"github.com/allot/allot/internal/model/queue"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/sched/place"
)

// hold reserves resources for one start of a blocked demand, so that smaller work cannot starve it. It
// reserves placements, which may still be in use, and headroom under each limit on the demand's path. A
// hold without placements reserves only the headroom. A nomination is a hold whose placements are being
// freed by eviction.
//
// Every hold covers a whole start, and no two reserve the same resources, so holds cannot deadlock.
type hold struct {
	state.HoldRecord
	demand     *demand
	placements []place.Placement
	byNode     []nodeHold

	stale bool // its nodes have changed since freeBy was computed
	// freeBy is when the last of its blockers is sure to have ended. It is zero if they are all stopping
	// or backfill, and never if one has no time limit.
	freeBy   time.Time
	replanAt time.Time

	// In a hold without placements, freeBy is valid while limitedBy.changes equals limitedAt.
	limitedBy *quota
	limitedAt int
}

// nodeHold is the part of a hold that is on one node.
type nodeHold struct {
	node       *node
	placements []place.Placement
}

// holdLists lists a partition's holds. Those without placements are listed only in their quotas.
type holdLists struct {
	holds       []*hold // the ordinary holds with placements; at most maxHolds
	nominations []*hold
	released    bool           // a nomination may have become free since the last dispatch
	overdue     []*demandClass // classes that may have been blocked for HoldAfter
}

func (s *Scheduler) newHold(d *demand, placements []place.Placement, nomination bool) *hold {
	s.lastHold++
	record := state.HoldRecord{ID: s.lastHold, Job: d.sortKey.job, Stage: d.sortKey.stage, Member: d.sortKey.member, Nomination: nomination, Since: s.now}
	for _, placement := range placements {
		record.Placements = append(record.Placements, recordOf(placement))
	}
	return s.installHold(record, d, placements)
}

func (s *Scheduler) installHold(record state.HoldRecord, d *demand, placements []place.Placement) *hold {
	h := &hold{HoldRecord: record, demand: d, placements: placements, replanAt: record.Since.Add(s.cfg.HoldAfter)}
	h.byNode = s.groupByNode(placements)
	for _, at := range h.byNode {
		at.node.holds = append(at.node.holds, h)
		at.node.markHoldsStale()
	}
	h.apply()
	for q := d.quota; q != nil; q = q.parent {
		q.holds = append(q.holds, h)
		h.reserve(q, +1)
	}
	p := d.shape.partition
	if list := h.list(); list != nil {
		*list = append(*list, h)
	}
	d.holds, p.released = append(d.holds, h), true
	s.changes.holds.put(h.ID, &h.HoldRecord)
	return h
}

func (s *Scheduler) groupByNode(placements []place.Placement) (byNode []nodeHold) {
	positions := map[*place.Node]int{}
	for _, placement := range placements {
		if _, known := positions[placement.Node]; !known {
			positions[placement.Node], byNode = len(byNode), append(byNode, nodeHold{node: s.nodes[placement.Node.Name]})
		}
		at := &byNode[positions[placement.Node]]
		at.placements = append(at.placements, placement)
	}
	return byNode
}

func (s *Scheduler) dropHold(h *hold) {
	d := h.demand
	h.unapply()
	for _, at := range h.byNode {
		at.node.holds = without(at.node.holds, h)
		at.node.markFreed()
		at.node.markHoldsStale()
	}
	for q := d.quota; q != nil; q = q.parent {
		q.holds = without(q.holds, h)
		h.reserve(q, -1)
		s.unpark(q)
	}
	if list := h.list(); list != nil {
		*list = without(*list, h)
	}
	p := d.shape.partition
	d.holds, p.preemptionDue = without(d.holds, h), true
	p.holdVersion++
	h.Deleted = true
	s.changes.holds.put(h.ID, &h.HoldRecord)
}

// list returns the list in its partition where h belongs, if any.
func (h *hold) list() *[]*hold {
	switch p := h.demand.shape.partition; {
	case h.Nomination:
		return &p.nominations
	case len(h.placements) > 0:
		return &p.holds
	}
	return nil
}

func (h *hold) reserve(q *quota, sign int) {
	q.reserved.add(h.demand.shape.load, sign)
	if h.Nomination {
		q.nominated.add(h.demand.shape.load, sign)
	}
}

// apply takes h's placements out of their nodes' spare room. unapply gives them back.
func (h *hold) apply() {
	for _, placement := range h.placements {
		placement.Hold()
	}
}

func (h *hold) unapply() {
	for _, placement := range h.placements {
		placement.Unhold()
	}
}

// withoutHolds runs whatIf as if the given holds reserved no placements.
func withoutHolds(holds []*hold, whatIf func()) {
	for _, h := range holds {
		h.unapply()
	}
	whatIf()
	for _, h := range holds {
		h.apply()
	}
}

func (h *hold) isNomination() bool { return h != nil && h.Nomination }

// isFree reports whether h has placements, and nothing runs on any of them.
func (h *hold) isFree() bool { return len(h.placements) > 0 && place.Free(h.placements) }

// touches reports whether a placement is on one of h's nodes.
func (h *hold) touches(placement place.Placement) bool {
	return slices.ContainsFunc(h.byNode, func(at nodeHold) bool { return at.node.resources == placement.Node })
}

func (n *node) markHoldsStale() {
	for _, h := range n.holds {
		h.stale = true
	}
}

// outranks reports whether d may take the resources that h reserves. A hold exists to guard against
// smaller work. So it yields to a higher priority, to a guarantee that the holder lacks, and to work
// that is at least as large and is served first. A nomination yields to nothing, because the victims
// could otherwise return in the preemptor's place.
func (s *Scheduler) outranks(d *demand, h *hold) bool {
	holder := h.demand
	switch leaf := d.quota.parent; {
	case h.Nomination || d == holder:
		return false
	case leaf != holder.quota.parent:
		mine, _ := diverge(leaf, holder.quota.parent)
		if underGuarantee := d.guaranteeDepth() >= mine.depth; underGuarantee != (holder.guaranteeDepth() >= mine.depth) {
			return underGuarantee
		}
	case d.quota == holder.quota || leaf.queue.Order == queue.FIFO || leaf.queue.PreemptByPriority:
		if d.sortKey.priority != holder.sortKey.priority {
			return d.sortKey.priority > holder.sortKey.priority
		}
	}
	if !d.shape.load.contains(holder.shape.load) {
		return false
	}
	// An array that has tasks running is not starved, so its hold yields to larger work of the same user
	// or FIFO queue that has nothing running.
	yields := d.competesIn() == holder.competesIn() && !holder.shape.load.contains(d.shape.load) &&
		len(holder.stage.running) > 0 && len(d.stage.running) == 0
	return yields || compareService(d, holder) < 0
}

// outranked returns the holds with placements that d outranks.
func (s *Scheduler) outranked(d *demand) (holds []*hold) {
	for _, h := range d.shape.partition.holds {
		if s.outranks(d, h) {
			holds = append(holds, h)
		}
	}
	return holds
}
