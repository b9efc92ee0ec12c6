package sched

import (
	"fmt"
	"slices"
	"time"

	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/sched/place"
)

// A booking keeps chosen GPUs for its users, its members. Anyone may use them until the booking closes,
// which it does when the first intruder must be evicted in order to be gone in time. From then on the
// GPUs pass only the filters of members' shapes, so every search respects the booking. A node whose GPUs
// are all booked is closed to others altogether, and maintenance cordons its nodes.
//
// Members try the booked GPUs first. Their work there is evicted only for other members, and they may
// evict others from a booked node for its CPUs and memory. What they leave unused counts against the
// booking's queue as a nomination does, so that it takes nothing from other queues' guarantees.

// clearingMargin is added to an intruder's grace, for the order to arrive and the processes to go.
const clearingMargin = 2 * time.Second

type booking struct {
	state.BookingRecord
	timer timer

	promisedBy *quota // to whose nominated, and those above, promised has been added
	promised   load
}

type bookings struct {
	byID map[state.BookingID]*booking
	on   map[string][]*booking // by node, the earliest first
	last state.BookingID
}

func (s *Scheduler) addBooking(record state.BookingRecord) *booking {
	b := &booking{BookingRecord: record}
	s.bookings.byID[b.ID] = b
	s.setRooms(b, b.Rooms)
	s.tendAt(b, s.now)
	return b
}

// CancelBooking ends a booking at once. What runs in its room goes on.
func (s *Scheduler) CancelBooking(id state.BookingID) error {
	b := s.bookings.byID[id]
	if b == nil {
		return notFound("there is no booking %d that has not ended", id)
	}
	s.endBooking(b)
	return nil
}

func (s *Scheduler) endBooking(b *booking) {
	s.setRooms(b, nil)
	s.setClosed(b, false)
	s.timers.stop(&b.timer)
	delete(s.bookings.byID, b.ID)
	b.Deleted = true
	s.changes.bookings.put(b.ID, &b.BookingRecord)
}

func (s *Scheduler) setRooms(b *booking, rooms []state.Placement) {
	before, on := b.Rooms, s.bookings.on
	b.Rooms = rooms
	for _, room := range before {
		on[room.Node] = without(on[room.Node], b)
		if len(on[room.Node]) == 0 {
			delete(on, room.Node)
		}
		for _, other := range on[room.Node] {
			if b.Closed && other.Closed {
				s.tendAt(other, s.now) // it may get room back from b
			}
		}
	}
	for _, room := range rooms {
		on[room.Node] = append(on[room.Node], b)
		slices.SortFunc(on[room.Node], func(a, b *booking) int { return a.From.Compare(b.From) })
	}
	s.syncRooms(slices.Concat(before, rooms))
}

func (s *Scheduler) setClosed(b *booking, closed bool) {
	if b.Closed == closed {
		return
	}
	members := slices.DeleteFunc(s.liveJobs(), func(j *jobState) bool { return !b.admits(j) })
	s.rebind(members, func() {
		b.Closed = closed
		s.syncRooms(b.Rooms)
	})
	s.syncPromise(b)
	s.changes.bookings.put(b.ID, &b.BookingRecord)
}

func (b *booking) admits(j *jobState) bool { return !b.Maintenance && b.Users.Admits(j.Owner) }

func (s *Scheduler) syncRooms(rooms []state.Placement) {
	for _, room := range rooms {
		if n := s.nodes[room.Node]; n != nil {
			s.syncBooked(n)
		}
	}
}

// positionsOn returns where b's GPUs are among n's devices, and whether b has all of n.
func (b *booking) positionsOn(n *node) (positions []int, whole bool) {
	room := b.Rooms[slices.IndexFunc(b.Rooms, func(room state.Placement) bool { return room.Node == n.Name })]
	gpus := n.gpuPositions()
	positions = slices.DeleteFunc(slices.Clone(gpus), func(at int) bool {
		return b.GPUs > 0 && !slices.ContainsFunc(room.Devices, func(g resource.Grant) bool { return g.Is(n.Capacity.Devices[at]) })
	})
	return positions, b.GPUs == 0 || len(positions) > 0 && len(positions) == len(gpus)
}

func (n *node) gpuPositions() (positions []int) {
	for at, d := range n.Capacity.Devices {
		if d.Name == resource.GPU {
			positions = append(positions, at)
		}
	}
	return positions
}

// syncBooked applies the closed bookings on n to its resources. Where one follows another, the later
// has the room as soon as it closes.
func (s *Scheduler) syncBooked(n *node) {
	var (
		booked      place.Booked
		maintenance *booking
	)
	for _, b := range s.bookings.on[n.Name] {
		switch positions, whole := b.positionsOn(n); {
		case !b.Closed:
		case b.Maintenance:
			maintenance = b
		default:
			booked = booked.With(place.BookingID(b.ID), positions, whole)
		}
	}
	if maintenance != n.maintenance {
		s.changeAvailability(n, func() { n.maintenance = maintenance })
	}
	if !booked.Equal(n.resources.Booked) {
		for len(n.holds) > 0 {
			s.dropHold(n.holds[0])
		}
		n.partition.cluster.SetBooked(n.resources, booked)
		n.offerChanged()
	}
}

// tendAt makes sure that b is tended at that time or earlier.
func (s *Scheduler) tendAt(b *booking, at time.Time) {
	if !b.timer.isSet() || at.Before(b.timer.at) {
		s.timers.set(&b.timer, at, func() { s.tend(b) })
	}
}

// tend does what is due for b, and sets its timer for what comes next.
func (s *Scheduler) tend(b *booking) {
	if !s.now.Before(b.Until) {
		s.endBooking(b)
		return
	}
	s.replaceMissing(b)
	next := b.Until
	if s.now.Before(b.From) {
		next = b.From
	}
	s.setClosed(b, b.Closed || !s.now.Before(b.From))
	for _, a := range s.intruders(b) {
		if due := b.evictsAt(a); due.After(s.now) {
			next = earlier(next, due)
			continue
		}
		s.setClosed(b, true)
		s.evict(a, fmt.Sprintf("node %s is %s", a.Node, b.describe()))
	}
	s.syncPromise(b)
	s.tendAt(b, next)
}

// describe completes a sentence such as "node a is".
func (b *booking) describe() string {
	if b.Maintenance {
		return fmt.Sprintf("booked for maintenance (booking %d)", b.ID)
	}
	return fmt.Sprintf("booked for other users (booking %d)", b.ID)
}

// evictsAt returns when an intruder must be told to stop.
func (b *booking) evictsAt(a *attempt) time.Time {
	return b.From.Add(-min(a.Grace, a.stage.evictionGrace()) - clearingMargin)
}

// intruders returns the attempts in b's room that are not its members', and may still be there as it begins.
func (s *Scheduler) intruders(b *booking) (intruders []*attempt) {
	for _, room := range b.Rooms {
		if n := s.nodes[room.Node]; n != nil {
			intruders = append(intruders, slices.DeleteFunc(n.attemptsByID(), func(a *attempt) bool { return !b.isIntruder(a) })...)
		}
	}
	return intruders
}

func (b *booking) isIntruder(a *attempt) bool {
	if b.admits(a.stage.job) || a.stopping() && a.Grace <= a.stage.evictionGrace() || !a.deadline().After(b.From) && !a.Started.After(b.From) {
		return false
	}
	if b.Closed && !b.Maintenance { // the next booking may have some of its room already, and start its own members there
		return slices.Contains(a.placement.Bookings(), place.BookingID(b.ID))
	}
	return b.covers(a.node, a.placement)
}

// covers reports whether a placement on n is in b's room.
func (b *booking) covers(n *node, placement place.Placement) bool {
	positions, whole := b.positionsOn(n)
	return whole || slices.ContainsFunc(placement.Devices, func(at int) bool { return slices.Contains(positions, at) })
}

// noteInRoom must follow the start or the end of an attempt, and a change to its time limit.
func (s *Scheduler) noteInRoom(a *attempt) {
	for _, b := range s.bookings.on[a.Node] {
		if a.Ended.IsZero() && b.isIntruder(a) {
			s.tendAt(b, later(s.now, b.evictsAt(a)))
		}
		s.syncPromise(b)
	}
}

// noteRoomChanged must follow a change to whether n or its GPUs take work. A worker that only restarts
// should not move a booking, so it is given a lease to come back in.
func (s *Scheduler) noteRoomChanged(n *node) {
	for _, b := range s.bookings.on[n.Name] {
		s.tendAt(b, s.now.Add(s.cfg.Lease))
	}
}

// bookingOf returns the closed booking whose GPUs a uses as a member, or nil.
func (s *Scheduler) bookingOf(a *attempt) *booking {
	for _, at := range a.placement.Devices {
		if b := s.bookings.byID[state.BookingID(a.node.resources.Booked.Of(at))]; b != nil && b.admits(a.stage.job) {
			return b
		}
	}
	return nil
}

// bookingsOf returns the closed bookings in p of which a job's user is a member.
func (s *Scheduler) bookingsOf(p *partition, j *jobState) (ids []place.BookingID) {
	for _, b := range inOrder(s.bookings.byID) {
		if b.Closed && b.Partition == p.name && b.admits(j) {
			ids = append(ids, place.BookingID(b.ID))
		}
	}
	return ids
}

// use returns how many GPUs b has, and how much of them the chosen attempts of its members use.
func (s *Scheduler) use(b *booking, chosen func(*attempt) bool) (booked int, used resource.Amount) {
	for _, room := range b.Rooms {
		booked += len(room.Devices)
		n := s.nodes[room.Node]
		if n == nil {
			continue
		}
		positions, _ := b.positionsOn(n)
		for _, a := range n.attempts {
			for _, at := range a.placement.Devices {
				if slices.Contains(positions, at) && b.admits(a.stage.job) && chosen(a) {
					used += min(a.placement.Request.Device(resource.GPU), resource.One)
				}
			}
		}
	}
	return booked, used
}

// syncPromise counts the unused GPUs of a closed booking against its queue's guarantee.
func (s *Scheduler) syncPromise(b *booking) {
	for q := b.promisedBy; q != nil; q = q.parent {
		q.nominated.add(b.promised, -1)
	}
	b.promisedBy = nil
	p, payer := s.findPartition(b.Partition), s.cfg.Queues.Lookup(b.Queue)
	if !b.Closed || p == nil || payer == nil {
		return
	}
	b.promisedBy = s.queueQuota(p, s.queues.all[payer.Index])
	booked, used := s.use(b, func(a *attempt) bool { return a.quota != nil && a.quota.under(b.promisedBy) })
	b.promised, p.preemptionDue = load{{s.dimensions.of(resource.GPU), max(0, resource.Whole(booked)-used)}}, true
	for q := b.promisedBy; q != nil; q = q.parent {
		q.nominated.add(b.promised, +1)
	}
}

func (s *Scheduler) syncPromises() {
	for _, b := range inOrder(s.bookings.byID) {
		s.syncPromise(b)
	}
}

// Bookings lists the bookings that have not ended, the earliest first.
func (s *Scheduler) Bookings() (statuses []state.BookingStatus) {
	for _, b := range inOrder(s.bookings.byID) {
		statuses = append(statuses, s.bookingStatus(b))
	}
	slices.SortStableFunc(statuses, func(a, b state.BookingStatus) int { return a.From.Compare(b.From) })
	return statuses
}

func (s *Scheduler) bookingStatus(b *booking) state.BookingStatus {
	booked, used := s.use(b, func(*attempt) bool { return b.Closed })
	status := state.BookingStatus{BookingRecord: b.BookingRecord, Booked: booked, InUse: used.Float()}
	if !b.Maintenance {
		status.Missing = booked - countGPUs(s.soundRooms(b))
	}
	return status
}

// bookedPlan returns the cheapest plan that places d on its booked GPUs, by evicting others from their
// nodes.
func (e *eviction) bookedPlan(d *demand, inTheWay []*hold) (plan, bool) {
	if d.shape.booked == nil {
		return plan{}, false
	}
	candidates := slices.DeleteFunc(slices.Clone(e.cheapest), func(u *evictionUnit) bool {
		return u.first().stopping() || u.booking != nil || !slices.ContainsFunc(u.attempts, func(a *attempt) bool {
			return slices.ContainsFunc(e.bookings.on[a.Node], func(b *booking) bool { return b.Closed && b.admits(d.stage.job) && !b.admits(a.stage.job) })
		})
	})
	best, ok := e.cheapestPlan(d, search{placer: d.shape.booked, inTheWay: inTheWay, candidates: candidates})
	best.booked = true
	return best, ok
}

// describeBooked says which bookings keep d from starting, if it would fit without them.
func (s *Scheduler) describeBooked(d *demand) string {
	need := d.shape.need
	need.Bookings = nil
	for _, b := range inOrder(s.bookings.byID) {
		if b.Closed && !b.Maintenance {
			need.Bookings = append(need.Bookings, place.BookingID(b.ID))
		}
	}
	if len(need.Bookings) == len(d.shape.need.Bookings) {
		return ""
	}
	placer := d.shape.partition.cluster.Open(need)
	defer placer.Close()
	placer.Spread = d.shape.placer.Spread
	for _, placement := range placer.Find(new(place.Cursor)) {
		for _, id := range placement.Bookings() {
			if b := s.bookings.byID[state.BookingID(id)]; !b.admits(d.stage.job) {
				return fmt.Sprintf("needs %s; enough is free, but node %s is %s for another %s", describeNeed(need), placement.Node.Name, b.describe(), s.until(b.Until))
			}
		}
	}
	return ""
}
