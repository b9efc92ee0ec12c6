package sched

import (
	"slices"
	"time"

	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/sched/place"
)

// findAvoidingBookings places d. It prefers room that the task will not have to leave for a booking.
func (s *Scheduler) findAvoidingBookings(d *demand) []place.Placement {
	cursor := d.cursor
	placements := d.shape.find(&d.cursor)
	if len(s.bookings.byID) == 0 {
		return placements
	}
	end := s.endIfStarted(d.stage)
	wouldEvict := func(b *booking) bool { return !b.Closed && !b.admits(d.stage.job) && end.After(b.From) }
	if !slices.ContainsFunc(placements, func(p place.Placement) bool {
		return slices.ContainsFunc(s.bookings.on[p.Node.Name], func(b *booking) bool { return wouldEvict(b) && b.covers(s.nodes[p.Node.Name], p) })
	}) {
		return placements
	}
	for _, b := range inOrder(s.bookings.byID) {
		if wouldEvict(b) {
			defer s.hideRoom(b)()
		}
	}
	if elsewhere := d.shape.find(&cursor); elsewhere != nil {
		d.cursor = cursor
		return elsewhere
	}
	return placements
}

// endIfStarted returns by when a task of st that starts now will probably have ended.
func (s *Scheduler) endIfStarted(st *stage) time.Time {
	end := never
	if limit := st.timeLimit(); limit > 0 {
		end = s.now.Add(limit).Add(st.spec.Grace)
	}
	if st.lastRun > 0 {
		end = earlier(end, s.now.Add(st.lastRun).Add(st.lastRun).Add(st.spec.Grace))
	}
	return end
}

// hideRoom hides b's room from searches, until undo is called.
func (s *Scheduler) hideRoom(b *booking) (undo func()) {
	var (
		closed []*place.Node
		held   []place.Placement
	)
	for _, room := range b.Rooms {
		n := s.nodes[room.Node]
		if n == nil || !n.resources.Open() {
			continue
		}
		if positions, whole := b.positionsOn(n); whole {
			n.resources.SetOpen(false)
			closed = append(closed, n.resources)
		} else if len(positions) > 0 {
			gpus := place.Placement{Node: n.resources, Request: new(resource.Request{}.WithDevice(resource.GPU, resource.Whole(len(positions)))), Devices: positions}
			gpus.Hold()
			held = append(held, gpus)
		}
	}
	return func() {
		for _, n := range closed {
			n.SetOpen(true)
		}
		for _, gpus := range held {
			gpus.Unhold()
		}
	}
}
