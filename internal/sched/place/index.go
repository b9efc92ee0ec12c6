package place

import (
	"slices"
	"strings"

	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/sched/ordered"
	"github.com/allot/allot/internal/sched/pack"
)

// index lists the open nodes that pass one filter, in the order in which the
// policy prefers them.
type index struct {
	filter
	policy Policy
	tree   ordered.Tree[*listing, room]
	bit    uint64      // its bit in Bound.indexes
	models pack.Models // of the nodes that it has listed
	users  int
}

// listing is one node's entry in one index.
type listing struct {
	index  *index
	node   *Node
	usable [][]int // by the filter's kinds of device, in the order in which to try them
	entry  ordered.Entry[*listing, room]

	// The sort key is the node's spare amounts under Pack, and zero otherwise.
	spareDevices, spareCPUs resource.Amount
}

// room is what one node has to spare or, in a subtree, the largest amounts that any of its nodes has.
// Its devices are those of the index's first kind. Other kinds are rare, and are checked on the node
// itself.
type room struct {
	cpus   resource.Amount
	memory resource.MiB
	piece  resource.Amount // the largest request for devices that fits
	total  resource.Amount // of all devices together
	unfull int             // devices with something left
	seq    int64
}

func (r room) Merge(other room) room {
	return room{
		max(r.cpus, other.cpus), max(r.memory, other.memory),
		max(r.piece, other.piece), max(r.total, other.total), max(r.unfull, other.unfull),
		max(r.seq, other.seq),
	}
}

func (l *listing) Before(other *listing) bool {
	if l.spareDevices != other.spareDevices {
		return l.spareDevices < other.spareDevices
	}
	if l.spareCPUs != other.spareCPUs {
		return l.spareCPUs < other.spareCPUs
	}
	return l.node.seq < other.node.seq
}

// consider adds n to the index if it passes the filter.
func (x *index) consider(n *Node) {
	usable, ok := x.match(n)
	if !ok || !n.cluster.lastsFor(n, x.Lasts) {
		return
	}
	if x.policy == RoundRobin {
		for _, positions := range usable {
			slices.SortFunc(positions, func(a, b int) int {
				return strings.Compare(n.Capacity.Devices[a].Address, n.Capacity.Devices[b].Address)
			})
		}
	}
	x.models |= 1 << n.model
	n.listings = append(n.listings, &listing{index: x, node: n, usable: usable})
	n.changed()
}

func (l *listing) update() {
	if !l.node.available() {
		l.index.tree.Remove(&l.entry)
		return
	}
	if l.index.policy == Pack {
		l.spareDevices, l.spareCPUs = 0, max(0, l.node.spare.cpus)
		for _, spare := range l.node.spare.devices {
			l.spareDevices += max(0, spare)
		}
	}
	l.index.tree.Put(&l.entry, l, l.roomIn(&l.node.spare))
}

func (l *listing) roomIn(a *amounts) room {
	r := room{cpus: max(0, a.cpus), memory: max(0, a.memory), seq: l.node.seq}
	if len(l.usable) > 0 {
		r.piece, r.total, r.unfull = a.summarize(l.usable[0])
	}
	return r
}

// summarize returns, for the devices at the given positions, the largest request
// that fits, their sum, and how many have something left.
func (a *amounts) summarize(positions []int) (piece, total resource.Amount, unfull int) {
	var wholes resource.Amount
	for _, at := range positions {
		left := a.devices[at]
		if left <= 0 {
			continue
		}
		piece, total, unfull = max(piece, left), total+left, unfull+1
		if left == resource.One {
			wholes += resource.One
		}
	}
	return max(piece, wholes), total, unfull
}
