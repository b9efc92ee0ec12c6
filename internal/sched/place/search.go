package place

import (
	"slices"

	"github.com/allot/allot/internal/model/resource"
)

// search is one try at placing a shape.
type search struct {
	*Shape
	shared map[deviceRef]int // how many of the gang's members are on each device so far
	within domain
	taken  map[*Node]bool // the nodes of its members so far, if each needs its own
}

type deviceRef struct {
	node     *Node
	position int
}

func (s *Shape) newSearch() search { return search{Shape: s} }

// one finds a placement for one member of p. Unless the packer chooses, it takes the first node in the
// index's order that fits. Under RoundRobin that order begins after the cursor and wraps round.
func (s search) one(p *part, cursor *Cursor) (Placement, bool) {
	if pk := s.cluster.packer; s.cluster.policy == Pack && s.excludes == nil && pk.handles(p) {
		return pk.find(s, p)
	}
	if s.cluster.policy != RoundRobin {
		return s.after(p, 0)
	}
	placement, ok := s.after(p, cursor.seq)
	if !ok && cursor.seq > 0 {
		placement, ok = s.after(p, 0)
	}
	if ok {
		cursor.seq = placement.Node.seq
	}
	return placement, ok
}

func (s search) after(p *part, seq int64) (placement Placement, ok bool) {
	s.cluster.refresh()
	p.index.tree.Search(
		func(r *room) bool { return r.seq > seq && p.fits(r) },
		func(l *listing) bool {
			ok = s.slots(p, l, 1) > 0
			if ok {
				placement = s.place(p, l)
			}
			return !ok
		})
	return placement, ok
}

// slots returns how many members of p fit on l's node, counting up to most.
func (s search) slots(p *part, l *listing, most int) int {
	if l == nil || !l.node.available() || s.taken[l.node] || !s.within.has(l.node) {
		return 0
	}
	if s.onePerNode {
		most = min(most, 1)
	}
	spare := &l.node.spare
	most = times(times(min(most, spare.tasks), spare.cpus, p.Request.CPUs), spare.memory, p.memoryOn(l.node))
	for i, d := range p.Request.Devices {
		shares := 0
		for _, at := range l.usable[i] {
			switch {
			case !s.allows(p, d, l.node, at):
			case d.Amount >= resource.One || s.keepsApart(d):
				shares++
			default:
				shares += int(spare.devices[at] / l.node.taken(at, p.share(d, l.node, at)))
			}
		}
		most = min(most, shares/d.Count())
	}
	return most
}

// times returns how often each goes into available, counting up to most.
func times[T ~int64](most int, available, each T) int {
	switch {
	case each == 0:
		return most
	case available < each:
		return 0
	}
	return min(most, int(available/each))
}

// allows reports whether the device at a position can give d its share.
func (s search) allows(p *part, d resource.DeviceRequest, n *Node, at int) bool {
	if n.spare.devices[at] < p.share(d, n, at) {
		return false
	}
	return !s.keepsApart(d) || s.shared[deviceRef{n, at}] == 0 && (s.excludes == nil || !s.excludes(n, at))
}

// place chooses the devices for one member of p, on a node that has a slot.
func (s search) place(p *part, l *listing) Placement {
	placement := Placement{Node: l.node, Request: &p.Request}
	n, packs := l.node, s.cluster.policy == Pack
	for i, d := range p.Request.Devices {
		if packs && d.Name == resource.GPU && d.Count() > 1 && n.links != nil {
			free := slices.DeleteFunc(slices.Clone(l.usable[i]), func(at int) bool { return !s.allows(p, d, n, at) })
			placement.Devices = append(placement.Devices, n.links.bestConnected(free, d.Count())...)
			continue
		}
		left := func(at int) resource.Amount { return n.spare.devices[at] - p.share(d, n, at) }
		full := len(placement.Devices) + d.Count()
		for _, at := range l.usable[i] {
			switch {
			case !s.allows(p, d, n, at):
			case len(placement.Devices) < full:
				placement.Devices = append(placement.Devices, at)
			case packs && left(at) < left(placement.Devices[full-1]):
				placement.Devices[full-1] = at
			}
		}
		if p.byCard && d.Name == resource.GPU {
			placement.Request = new(p.Request.WithDevice(resource.GPU, p.share(d, n, placement.Devices[full-1])))
		}
	}
	return placement
}

// placeInHole is like place, but puts a fraction on a GPU that has exactly hole left.
func (s search) placeInHole(p *part, l *listing, hole resource.Amount) Placement {
	placement := s.place(p, l)
	if p.fractional() {
		if i := slices.IndexFunc(l.usable[0], func(at int) bool { return l.node.spare.devices[at] == hole }); i >= 0 {
			placement.Devices[0] = l.usable[0][i]
		}
	}
	return placement
}
