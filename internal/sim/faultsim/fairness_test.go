package faultsim

import (
	"slices"
	"strings"
	"time"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/queue"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/sched"
)

func (w *world) book() {
	spec := state.BookingSpec{Nodes: oneOf(w, w.hosts...).name, Maintenance: true}
	if w.chance(0.7) {
		spec = state.BookingSpec{GPUs: oneOf(w, 1, 2, 4), Users: queue.ACL{Users: []string{oneOf(w, "u1", "u2")}}}
	}
	in, lasts := w.leases(2), time.Second+w.leases(3)
	w.request(func(l *server) func() {
		spec.From = w.timeOf(&l.actor).Add(in)
		spec.Until = spec.From.Add(lasts)
		booked, err := l.Core.Book(spec, sched.Anything)
		return func() {
			if err == nil && w.rolledBackAt == 0 {
				w.expect(w.disk.LastBooking >= booked.ID, nothingLost, "booking %d was acknowledged, and not stored", booked.ID)
			}
		}
	})
}

func (w *world) resize() {
	var elastic []job.ID
	for _, j := range inOrder(w.disk.Jobs) {
		if j.Spec.Stages[0].Elastic() && !j.State.Ended() {
			elastic = append(elastic, j.ID)
		}
	}
	if len(elastic) == 0 {
		return
	}
	id, to := oneOf(w, elastic...), sched.Resizing{Stage: "first", Tasks: 1 + w.rand.IntN(4)}
	w.request(func(l *server) func() {
		if l.Core.Resize(id, to) == nil {
			w.counts[resizes]++
		}
		return func() {}
	})
}

// auditBooked checks that a new attempt has none of the GPUs that a closed booking keeps from its user.
// Where one booking follows another, the later has the room.
func (w *world) auditBooked(a *state.AttemptRecord) {
	for _, g := range a.Devices {
		var holder state.BookingRecord
		for _, b := range inOrder(w.disk.Bookings) {
			has := slices.ContainsFunc(b.Rooms, func(room state.Placement) bool {
				return room.Node == a.Node && slices.ContainsFunc(room.Devices, func(booked resource.Grant) bool { return booked.Address == g.Address })
			})
			if has && b.Closed && b.From.After(holder.From) {
				holder = b
			}
		}
		if holder.ID != 0 {
			w.counts[bookedStarts]++
			w.expect(holder.Users.Admits(w.disk.Jobs[a.Job].Owner), withinLimits, "attempt %d starts in the room of booking %d", a.ID, holder.ID)
		}
	}
}

// auditEviction counts evictions by their grounds, and checks that no task is rebalanced twice.
func (w *world) auditEviction(a *state.AttemptRecord) {
	switch {
	case strings.Contains(a.Note, "(booking"):
		w.counts[clearedForBookings]++
	case strings.Contains(a.Note, "far below"):
		w.counts[rebalanced]++
		w.expect(w.disk.Tasks[taskOf(a)].Rebalanced || w.disk.stageOf(a).Elastic(), diskIsMemory, "attempt %d was rebalanced, and its task's record does not say so", a.ID)
	}
}
