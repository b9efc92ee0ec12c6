package sim

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/allot/allot/internal/sched"
	"github.com/allot/allot/internal/sim/scenario"
)

// Booking is a booking that was accepted.
type Booking struct {
	ID    int64    `json:"id"` // by which the core's messages know it
	From  Seconds  `json:"from_s"`
	Until Seconds  `json:"until_s"`
	GPUs  int      `json:"gpus"`
	Nodes []string `json:"nodes"` // as first chosen
}

// listedBooking is a scenario's booking, with its position there from 1.
type listedBooking struct {
	scenario.Booking

	position int
}

func inOrderOfMaking(bookings []scenario.Booking) (listed []listedBooking) {
	for i, b := range bookings {
		listed = append(listed, listedBooking{b, i + 1})
	}
	slices.SortStableFunc(listed, func(a, b listedBooking) int { return cmp.Compare(a.At, b.At) })
	return listed
}

func (s *simulation) makeBookings() {
	for ; len(s.bookings) > 0 && s.bookings[0].At <= s.now; s.bookings = s.bookings[1:] {
		b, authority := s.bookings[0], sched.Unpromised
		if b.Force {
			authority = sched.Anything
		}
		b.From, b.Until = epoch.Add(b.Start), epoch.Add(b.Start).Add(b.Length)
		if home := s.queues.SharedHome(b.Users.Members(s.groups)); b.Queue == "" && !b.Maintenance && home != nil {
			b.Queue = home.Path
		}
		status, err := s.core.Book(b.BookingSpec, authority)
		if err != nil {
			s.result.Refused = append(s.result.Refused, Refusal{Job: fmt.Sprintf("(booking %d of the file)", b.position), Message: err.Error()})
			continue
		}
		made := Booking{ID: int64(status.ID), From: Seconds(b.Start), Until: Seconds(b.Start + b.Length), GPUs: status.Booked}
		for _, room := range status.Rooms {
			made.Nodes = append(made.Nodes, room.Node)
		}
		s.result.Bookings = append(s.result.Bookings, made)
	}
}
