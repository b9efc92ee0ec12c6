package place

import (
	"slices"

	"github.com/allot/allot/internal/resource"
)

// Seat is a place for one task. Taking and holding are cheap and exactly undone
// by their opposites, so a trial works on the real books.
type Seat struct {
	Node    *Node
	Request *resource.Request
	Devices []int // positions in Node.Capacity.Devices, in the order of Request.Devices
}

// Take gives the seat to a task.
func (s Seat) Take() { s.book(-1, -1) }

// Vacate undoes Take.
func (s Seat) Vacate() { s.book(+1, +1) }

// Hold keeps the seat from being offered, whether or not it is free yet.
func (s Seat) Hold() { s.book(0, -1) }

// Unhold undoes Hold.
func (s Seat) Unhold() { s.book(0, +1) }

func (s Seat) book(free, spare int64) {
	s.Node.free.add(s, free)
	s.Node.spare.add(s, spare)
	s.Node.changed()
}

// memory returns what the seat takes of its node's memory.
func (s Seat) memory() resource.MiB {
	if !s.Node.unified {
		return s.Request.Memory
	}
	return s.Node.memoryTaken(s.Request.Memory, s.Request.Device(resource.GPU))
}

// Uses reports whether the seat has some of the device at a position on n.
func (s Seat) Uses(n *Node, position int) bool {
	return s.Node == n && slices.Contains(s.Devices, position)
}

// Grants names the seat's devices.
func (s Seat) Grants() []resource.Grant {
	if len(s.Devices) == 0 {
		return nil
	}
	grants := make([]resource.Grant, len(s.Devices))
	for i, at := range s.Devices {
		d := &s.Node.Capacity.Devices[at]
		grants[i] = resource.Grant{Name: d.Name, Address: d.Address, Amount: min(s.Request.Device(d.Name), resource.One), UUID: d.UUID}
	}
	return grants
}

// Free reports whether all the seats could be taken now, whatever is held.
func Free(seats []Seat) bool {
	for _, s := range seats {
		s.Node.free.add(s, -1)
	}
	short := slices.ContainsFunc(seats, func(s Seat) bool { return !s.Node.open || s.overdraws(&s.Node.free) })
	for _, s := range seats {
		s.Node.free.add(s, +1)
	}
	return !short
}

// Clear reports whether a held seat is free, beside all else that is held on its node.
func (s Seat) Clear() bool { return !s.overdraws(&s.Node.spare) }

// overdraws reports whether left is negative in something that the seat needs.
func (s Seat) overdraws(left *stock) bool {
	return left.tasks < 0 || s.Request.CPUs > 0 && left.cpus < 0 || s.memory() > 0 && left.memory < 0 ||
		slices.ContainsFunc(s.Devices, func(at int) bool { return left.devices[at] < 0 })
}
