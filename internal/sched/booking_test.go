package sched

import (
	"slices"
	"time"

	"pgregory.net/rapid"

	"github.com/allot/allot/internal/model/queue"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/model/state"
)

func (w *world) book(t *rapid.T) {
	if sometimes(t, "cancel") {
		_ = w.CancelBooking(state.BookingID(rapid.IntRange(1, 3).Draw(t, "booking")))
		return
	}
	spec := state.BookingSpec{From: w.now.Add(oneOf(t, "from", 0, 20*time.Second, 3*time.Minute)), Maintenance: sometimes(t, "maintenance")}
	if earlier := w.Bookings(); len(earlier) > 0 && rapid.Bool().Draw(t, "back to back") {
		spec.From = earlier[0].Until
	}
	spec.Until = spec.From.Add(oneOf(t, "for", time.Minute, 20*time.Minute))
	if !spec.Maintenance {
		spec.Users, spec.GPUs = queue.ACL{Users: []string{oneOf(t, "for whom", "u1", "u2")}}, oneOf(t, "gpus", 0, 1, 2, 5)
		spec.Queue = oneOf(t, "payer", "", drawLeaf(t, w.cfg))
	}
	if spec.GPUs == 0 {
		spec.Nodes = oneOf(t, "nodes", "n0", "n[12]")
	}
	status, err := w.Book(spec, oneOf(t, "authority", Anything, Unpromised, OwnGuarantee))
	t.Logf("booking %+v: %v", status, err)
}

// keptFrom returns, by the bookings' records alone, the GPUs of n that j may not use, and whether j may
// use none of n.
func (h *harness) keptFrom(j *jobState, n *node, counts func(state.BookingRecord) bool) (gpus []resource.Grant, whole bool) {
	holders := map[resource.Grant]state.BookingRecord{}
	for _, status := range h.Bookings() {
		b := status.BookingRecord
		at := slices.IndexFunc(b.Rooms, func(room state.Placement) bool { return room.Node == n.Name })
		if at < 0 || !counts(b) {
			continue
		}
		booked := 0
		for _, d := range n.Capacity.Devices {
			if b.GPUs == 0 || slices.ContainsFunc(b.Rooms[at].Devices, func(g resource.Grant) bool { return g.Is(d) }) {
				holders[resource.Grant{Name: d.Name, Address: d.Address}] = b
				booked++
			}
		}
		whole = (b.GPUs == 0 || booked > 0 && booked == len(n.Capacity.Devices)) && !b.Users.Admits(j.Owner)
	}
	for gpu, b := range holders {
		if !b.Users.Admits(j.Owner) {
			gpus = append(gpus, gpu)
		}
	}
	return gpus, whole
}

func isClosed(b state.BookingRecord) bool { return b.Closed }

// takeBooked takes from left what j may not use, and reports whether j may use n at all.
func (h *harness) takeBooked(left recount, n *node, j *jobState) bool {
	gpus, whole := h.keptFrom(j, n, isClosed)
	for _, gpu := range gpus {
		left[gpu] = 0
	}
	return !whole
}

func (h *harness) intrudes(a *attempt, counts func(state.BookingRecord) bool) bool {
	gpus, whole := h.keptFrom(a.stage.job, a.node, counts)
	return whole || slices.ContainsFunc(a.Devices, func(g resource.Grant) bool {
		return slices.Contains(gpus, resource.Grant{Name: g.Name, Address: g.Address})
	})
}

func (h *harness) auditBookedStart(a *attempt) {
	h.expect(!h.intrudes(a, isClosed), "attempt %d started in the room of another's booking", a.ID)
}

// auditBookings checks that no GPU is booked twice, and that intruders have been told to go in time.
func (h *harness) auditBookings() {
	all := h.Bookings()
	for i, b := range all {
		for _, other := range all[:i] {
			for _, room := range b.Rooms {
				shared := slices.ContainsFunc(other.Rooms, func(theirs state.Placement) bool {
					return theirs.Node == room.Node && slices.ContainsFunc(room.Devices, func(g resource.Grant) bool { return slices.Contains(theirs.Devices, g) })
				})
				h.expect(!shared || !other.Until.After(b.From), "bookings %d and %d share a GPU", b.ID, other.ID)
			}
		}
	}
	if wake, due := h.NextWake(); due && !wake.After(h.now) {
		return // a booking is about to be tended
	}
	for _, a := range h.attempts {
		late := func(b state.BookingRecord) bool {
			return h.now.Add(a.Grace).After(b.From) && a.deadline().After(b.From)
		}
		handedOn := slices.ContainsFunc(h.bookings.on[a.Node][min(1, len(h.bookings.on[a.Node])):], func(b *booking) bool { return b.Closed && !late(b.BookingRecord) })
		h.expect(a.stopping() || handedOn || !h.intrudes(a, late), "attempt %d will not have left a booking's room in time", a.ID)
	}
}
