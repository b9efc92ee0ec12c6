package place

import (
	"slices"

	"github.com/allot/allot/internal/model/resource"
)

// Placement is a node and devices for one task. Allocate and Hold are cheap, and Release and Unhold
// undo them exactly, so a what-if can work on the real nodes.
type Placement struct {
	Node    *Node
	Request *resource.Request
	Devices []int // positions in Node.Capacity.Devices, in the order of Request.Devices
}

// Allocate takes the placement's resources for a task.
func (s Placement) Allocate() { s.add(-1, -1) }

// Release undoes Allocate.
func (s Placement) Release() { s.add(+1, +1) }

// Hold keeps the placement's resources from other searches, whether or not they are free yet.
func (s Placement) Hold() { s.add(0, -1) }

// Unhold undoes Hold.
func (s Placement) Unhold() { s.add(0, +1) }

func (s Placement) add(free, spare int64) {
	s.Node.free.add(s, free)
	s.Node.spare.add(s, spare)
	s.Node.changed()
}

// memory returns how much of its node's memory the placement takes.
func (s Placement) memory() resource.MiB {
	if !s.Node.unified {
		return s.Request.Memory
	}
	return s.Node.memoryTaken(s.Request.Memory, s.Request.Device(resource.GPU))
}

// Uses reports whether the placement has some of the device at a position on n.
func (s Placement) Uses(n *Node, position int) bool {
	return s.Node == n && slices.Contains(s.Devices, position)
}

// Grants names the placement's devices.
func (s Placement) Grants() []resource.Grant {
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

// Free reports whether all the placements could be allocated now, ignoring holds.
func Free(placements []Placement) bool {
	for _, s := range placements {
		s.Node.free.add(s, -1)
	}
	short := slices.ContainsFunc(placements, func(s Placement) bool { return !s.Node.open || s.overdraws(&s.Node.free) })
	for _, s := range placements {
		s.Node.free.add(s, +1)
	}
	return !short
}

// Clear reports whether a held placement is free, even after everything else that is held on its node.
func (s Placement) Clear() bool { return !s.overdraws(&s.Node.spare) }

// overdraws reports whether left is negative in any resource that the placement needs.
func (s Placement) overdraws(left *amounts) bool {
	return left.tasks < 0 || s.Request.CPUs > 0 && left.cpus < 0 || s.memory() > 0 && left.memory < 0 ||
		slices.ContainsFunc(s.Devices, func(at int) bool { return left.devices[at] < 0 })
}
