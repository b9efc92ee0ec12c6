package place

import (
	"slices"

	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/sched/pack"
)

// Need is what must be placed in one decision: a task, or a whole gang.
type Need struct {
	Constraints
	Parts []Part
	Topology
	OnePerNode bool // no two members share a node
	// Excludes, if set, reports whether a device must not be used for a fraction.
	Excludes func(node *Node, position int) bool
}

// Part is a number of tasks with one request.
type Part struct {
	Request resource.Request
	Count   int
	// LeastShare is set if the tasks ask for a GPU by memory. It is what they take of
	// the largest card that may suit them, and Request has what they take of the smallest.
	LeastShare resource.Amount
}

// Spread says which devices a gang's fractional members may not share.
type Spread int

// The spreads, from the strictest.
const (
	DistinctDevices Spread = iota
	DistinctGPUs
	SharedDevices
)

// Shape is a Need that is ready to be placed in one Cluster.
type Shape struct {
	Spread Spread // SharedDevices at first

	cluster    *Cluster
	parts      []part
	members    int
	onePerNode bool
	topology   Topology
	excludes   func(node *Node, position int) bool
}

type part struct {
	Part
	index      *index
	first      int             // its first member's rank
	device     resource.Amount // what it asks of its index's first kind of device
	forPricing pack.Request
	// byCard says that the share of a GPU depends on the card's memory. Request then has the smallest such
	// share, by which the index can prune.
	byCard bool
}

// share returns how much d, one of p's requests, takes of the device at a position.
func (p *part) share(d resource.DeviceRequest, n *Node, at int) resource.Amount {
	if p.byCard && d.Name == resource.GPU {
		return p.Request.ShareOf(n.Capacity.Devices[at].Memory)
	}
	return d.Share()
}

// memoryOn returns what one member of p takes of n's memory.
func (p *part) memoryOn(n *Node) resource.MiB {
	if !n.unified {
		return p.Request.Memory
	}
	gpu := resource.DeviceRequest{Name: resource.GPU, Amount: p.Request.Device(resource.GPU)}
	return n.memoryTaken(p.Request.Memory, p.share(gpu, n, n.gpus[0]))
}

func (p *part) fractional() bool { return p.device%resource.One != 0 }

// Open prepares need for placing. Close the Shape when it is no longer wanted.
func (c *Cluster) Open(need Need) *Shape {
	s := &Shape{Spread: SharedDevices, cluster: c, onePerNode: need.OnePerNode, topology: need.Topology, excludes: need.Excludes}
	for _, p := range need.Parts {
		byCard := p.LeastShare > 0 && p.LeastShare < p.Request.Device(resource.GPU)
		if byCard {
			p.Request = p.Request.WithDevice(resource.GPU, p.LeastShare)
		}
		opened := part{Part: p, index: c.openIndex(newFilter(need.Constraints, p.Request)), first: s.members, byCard: byCard}
		opened.forPricing = pack.Request{
			CPUs: p.Request.CPUs.Float(), Memory: gibibytes(p.Request.Memory), GPUs: p.Request.Device(resource.GPU).Float(), Models: pack.AnyModel,
		}
		if len(p.Request.Devices) > 0 {
			opened.device = p.Request.Devices[0].Amount
		}
		s.parts, s.members = append(s.parts, opened), s.members+p.Count
	}
	return s
}

// Close releases the indexes that s uses.
func (s *Shape) Close() {
	for i := range s.parts {
		s.cluster.closeIndex(s.parts[i].index)
	}
}

// Members returns how many tasks s places at once.
func (s *Shape) Members() int { return s.members }

// Suits reports whether n has the labels and kinds of device for some member.
func (s *Shape) Suits(n *Node) bool {
	return slices.ContainsFunc(s.parts, func(p part) bool { return n.listingIn(p.index) != nil })
}

// Fits reports whether Find would succeed.
func (s *Shape) Fits() bool {
	if s.members > 1 || s.topology.isSet() {
		return s.Find(new(Cursor)) != nil
	}
	_, ok := s.newSearch().after(&s.parts[0], 0)
	return ok
}

// Cursor is where a RoundRobin walk has got to. The zero value is before the
// first node to have joined.
type Cursor struct{ seq int64 }

// Find returns a placement for each member, by rank, or nil if they do not all fit in what is spare. It
// allocates nothing.
func (s *Shape) Find(cursor *Cursor) []Placement {
	if s.topology.isSet() {
		return s.findTogether()
	}
	if s.members > 1 {
		return s.findGang(domain{})
	}
	if placement, ok := s.newSearch().one(&s.parts[0], cursor); ok {
		return []Placement{placement}
	}
	return nil
}

func (p *part) fits(r *room) bool {
	return r.piece >= p.device && r.cpus >= p.Request.CPUs && r.memory >= p.Request.Memory
}

// keepsApart reports whether two members may not share a device that d asks for.
func (s *Shape) keepsApart(d resource.DeviceRequest) bool {
	return d.Amount < resource.One && (s.Spread == DistinctDevices || s.Spread == DistinctGPUs && d.Name == resource.GPU)
}

// FitsAlone reports whether each member by itself would fit on an empty node with that offer.
func (n Need) FitsAlone(offer Offer) bool {
	c := NewCluster(RoundRobin)
	c.Add(offer, 1).SetOpen(true)
	return !slices.ContainsFunc(n.Parts, func(p Part) bool {
		p.Count = 1
		return !c.Open(Need{Constraints: n.Constraints, Parts: []Part{p}}).Fits()
	})
}

// Fractional reports whether any member asks for part of a device.
func (n Need) Fractional() bool {
	return slices.ContainsFunc(n.Parts, func(p Part) bool {
		return p.LeastShare%resource.One != 0 ||
			slices.ContainsFunc(p.Request.Devices, func(d resource.DeviceRequest) bool { return d.Amount < resource.One })
	})
}
