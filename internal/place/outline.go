package place

import "github.com/allot/allot/internal/resource"

// Outline is a rough picture of a need or of free room, in CPUs, memory and one
// kind of device. Outlines merge, so one comparison can rule out many shapes on
// many nodes. A need that is not Within some room does not fit there.
type Outline struct {
	indexes uint64 // a bit for each index; beyond 64 they share bits
	cpus    resource.Amount
	memory  resource.MiB
	device  resource.Amount
}

// Least returns what any member of s needs at least.
func (s *Shape) Least(device resource.Name) (least Outline) {
	for i := range s.parts {
		p := &s.parts[i]
		own := Outline{p.index.bit, p.Request.CPUs, p.Request.Memory, p.Request.Device(device)}
		if i > 0 {
			own = own.Min(least)
		}
		least = own
	}
	return least
}

// Vacancy returns what is free on n, held or not.
func (n *Node) Vacancy(device resource.Name) Outline { return n.outline(&n.free, device) }

// Spare returns what is free on n and not held.
func (n *Node) Spare(device resource.Name) Outline { return n.outline(&n.spare, device) }

func (n *Node) outline(s *stock, device resource.Name) (room Outline) {
	if !n.open || s.tasks <= 0 {
		return room
	}
	for _, l := range n.listings {
		room.indexes |= l.index.bit
	}
	room.cpus, room.memory = max(0, s.cpus), max(0, s.memory)
	room.device, _, _ = s.measure(n.positions[device])
	return room
}

// Min merges two needs.
func (o Outline) Min(other Outline) Outline {
	return Outline{o.indexes | other.indexes, min(o.cpus, other.cpus), min(o.memory, other.memory), min(o.device, other.device)}
}

// Max merges two rooms.
func (o Outline) Max(other Outline) Outline {
	return Outline{o.indexes | other.indexes, max(o.cpus, other.cpus), max(o.memory, other.memory), max(o.device, other.device)}
}

// Within reports whether the need o may fit in room.
func (o Outline) Within(room Outline) bool {
	return o.indexes&room.indexes != 0 && o.device <= room.device && o.cpus <= room.cpus && o.memory <= room.memory
}
