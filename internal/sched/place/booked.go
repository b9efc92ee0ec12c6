package place

import (
	"maps"
	"slices"
)

// BookingID names a booking. Zero stands for none.
type BookingID int64

// Booked says what of a node is kept for the users of bookings. The zero value keeps nothing.
type Booked struct {
	node BookingID         // if all of it is
	gpus map[int]BookingID // by position; never changed
}

// With returns b with the GPUs at those positions booked and, if whole, the node too.
func (b Booked) With(id BookingID, positions []int, whole bool) Booked {
	with := Booked{gpus: map[int]BookingID{}}
	maps.Copy(with.gpus, b.gpus)
	for _, at := range positions {
		with.gpus[at] = id
	}
	if whole {
		with.node = id
	}
	return with
}

// Of returns the booking of the device at a position.
func (b Booked) Of(position int) BookingID { return b.gpus[position] }

// Equal reports whether both keep the same for the same bookings.
func (b Booked) Equal(other Booked) bool {
	return b.node == other.node && maps.Equal(b.gpus, other.gpus)
}

// Bookings returns the bookings whose room the placement uses.
func (s Placement) Bookings() []BookingID {
	ids := []BookingID{s.Node.Booked.node}
	for _, at := range s.Devices {
		ids = append(ids, s.Node.Booked.Of(at))
	}
	return slices.DeleteFunc(ids, func(id BookingID) bool { return id == 0 })
}

// mayUse reports whether c allows what is booked under id.
func (c Constraints) mayUse(id BookingID) bool { return id == 0 || slices.Contains(c.Bookings, id) }

// SetBooked changes what of n is booked, and with that the filters that n passes.
func (c *Cluster) SetBooked(n *Node, booked Booked) {
	for _, l := range n.listings {
		l.index.tree.Remove(&l.entry)
	}
	n.listings, n.Booked = nil, booked
	c.packer.describe(n)
	n.changed()
	c.packer.sort()
	c.packer.dropCaches()
	for _, x := range c.indexes {
		x.consider(n)
	}
}
