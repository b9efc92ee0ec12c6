package place

import "github.com/allot/allot/internal/model/resource"

// Bound is a lower bound on what some requests need, or an upper bound on what some nodes have free. It
// covers CPUs, memory and one kind of device. Bounds merge, so one comparison can rule out many shapes
// on many nodes: a need that is not Within a bound of room fits on none of those nodes.
type Bound struct {
	indexes uint64 // a bit for each index; beyond 64 they share bits
	cpus    resource.Amount
	memory  resource.MiB
	device  resource.Amount
}

// LowerBound returns what every member of s needs at least.
func (s *Shape) LowerBound(device resource.Name) (least Bound) {
	for i := range s.parts {
		p := &s.parts[i]
		own := Bound{p.index.bit, p.Request.CPUs, p.Request.Memory, p.Request.Device(device)}
		if i > 0 {
			own = own.Min(least)
		}
		least = own
	}
	return least
}

// Vacancy bounds what is free on n, whether or not it is held.
func (n *Node) Vacancy(device resource.Name) Bound { return n.bound(&n.free, device) }

// Spare bounds what is free on n and not held.
func (n *Node) Spare(device resource.Name) Bound { return n.bound(&n.spare, device) }

func (n *Node) bound(a *amounts, device resource.Name) (room Bound) {
	if !n.open || a.tasks <= 0 {
		return room
	}
	for _, l := range n.listings {
		room.indexes |= l.index.bit
	}
	room.cpus, room.memory = max(0, a.cpus), max(0, a.memory)
	room.device, _, _ = a.summarize(n.positions[device])
	return room
}

// Min merges two lower bounds on needs.
func (o Bound) Min(other Bound) Bound {
	return Bound{o.indexes | other.indexes, min(o.cpus, other.cpus), min(o.memory, other.memory), min(o.device, other.device)}
}

// Max merges two upper bounds on room.
func (o Bound) Max(other Bound) Bound {
	return Bound{o.indexes | other.indexes, max(o.cpus, other.cpus), max(o.memory, other.memory), max(o.device, other.device)}
}

// Within reports whether the need o may fit in room.
func (o Bound) Within(room Bound) bool {
	return o.indexes&room.indexes != 0 && o.device <= room.device && o.cpus <= room.cpus && o.memory <= room.memory
}
