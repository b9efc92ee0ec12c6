package sched

import "github.com/allot/allot/internal/place"

// maxPretended bounds the starts of one pretence, for the sake of tasks that ask for next to nothing.
const maxPretended = 100_000

// pretence books starts that have not happened, so that the next one meets the room
// and the limits that they would leave.
type pretence struct {
	seats  []place.Seat
	starts []*demand
}

func (pr *pretence) pretend(d *demand, seats []place.Seat) {
	for _, seat := range seats {
		seat.Take()
	}
	pr.seats, pr.starts = append(pr.seats, seats...), append(pr.starts, d)
	d.account.add(d.stage, d.shape.load, +1)
}

func (pr *pretence) exhausted() bool { return len(pr.starts) >= maxPretended }

func (pr *pretence) undo() {
	for _, seat := range pr.seats {
		seat.Vacate()
	}
	for _, d := range pr.starts {
		d.account.add(d.stage, d.shape.load, -1)
	}
	*pr = pretence{}
}
