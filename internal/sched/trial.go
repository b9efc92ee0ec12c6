package sched

import (
	"iter"
	"slices"

	"github.com/allot/allot/internal/place"
)

// trial asks what would fit if some attempts were gone. It works on the real
// books, and leaves them as it found them.
type trial struct {
	shape *shape
	// allowed, if set, is a further condition. Attempts are then taken out of
	// their accounts too, so that it can look at limits.
	allowed func() bool

	tally *place.Tally
}

// makeRoom takes away groups of attempts, in the order given, until the shape
// fits. Then it gives back every group that it can, the last first. It returns
// the seats, or nil, and the positions of the groups that must go.
func (t *trial) makeRoom(groups iter.Seq[[]*attempt]) (seats []place.Seat, needed []int) {
	t.tally = t.shape.placer.Tally()
	var gone [][]*attempt
	fits := t.fits()
	for group := range groups {
		if fits {
			break
		}
		t.move(group, -1)
		gone, fits = append(gone, group), t.fits()
	}
	for i, group := range slices.Backward(gone) {
		if t.move(group, +1); fits && !t.fits() {
			t.move(group, -1)
			needed = append(needed, i)
		}
	}
	if fits {
		seats = t.shape.placer.Find(new(place.Cursor))
	}
	for _, i := range needed {
		t.move(gone[i], +1)
	}
	return seats, needed
}

func (t *trial) fits() bool { return t.tally.Fits() && (t.allowed == nil || t.allowed()) }

// move takes a group away, or with sign +1 brings it back.
func (t *trial) move(group []*attempt, sign int) {
	for _, a := range group {
		if sign < 0 {
			a.seat.Vacate()
		} else {
			a.seat.Take()
		}
		t.tally.Recount(a.seat.Node)
		if t.allowed != nil {
			a.addToAccounts(sign)
		}
	}
}
