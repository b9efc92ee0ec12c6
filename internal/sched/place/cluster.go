package place

import (
	"slices"
	"time"

	"github.com/allot/allot/internal/model/resource"
)

// maxIdleIndexes is how many indexes are kept up to date although no shape uses them. Building one
// visits every node, and the next job often needs the same one.
const maxIdleIndexes = 8

// Cluster is the nodes of one partition.
type Cluster struct {
	policy  Policy
	nodes   []*Node
	indexes []*index // those that fell idle last come last
	byKey   map[string]*index
	built   int // indexes so far
	stale   []*Node
	packer  *packer

	now        time.Time
	nextExpiry time.Time // of any listing; zero for none
}

// NewCluster returns a cluster with no nodes.
func NewCluster(policy Policy) *Cluster {
	return &Cluster{policy: policy, byKey: map[string]*index{}, packer: newPacker()}
}

// SetPolicy changes the policy. No Shape may be open.
func (c *Cluster) SetPolicy(policy Policy) {
	c.policy = policy
	for len(c.indexes) > 0 {
		c.dropIndex(c.indexes[0])
	}
}

// Len returns the number of nodes, open or not.
func (c *Cluster) Len() int { return len(c.nodes) }

// Add adds a closed node with everything free. seq, which is positive, is its
// place in the order of joining.
func (c *Cluster) Add(offer Offer, seq int64) *Node {
	n := &Node{
		Offer: offer, cluster: c, seq: seq,
		free: fullAmounts(offer), spare: fullAmounts(offer), positions: map[resource.Name][]int{},
	}
	for at, d := range offer.Capacity.Devices {
		n.positions[d.Name] = append(n.positions[d.Name], at)
	}
	n.gpus, n.links = n.positions[resource.GPU], newLinks(offer.Capacity)
	n.unified = len(n.gpus) > 0 && offer.Capacity.Devices[n.gpus[0]].Unified
	c.nodes = append(c.nodes, n)
	c.packer.describe(n)
	c.packer.resize(n, +1)
	for _, x := range c.indexes {
		x.consider(n)
	}
	return n
}

// Remove takes a node out for good.
func (c *Cluster) Remove(n *Node) {
	for _, l := range n.listings {
		l.index.tree.Remove(&l.entry)
	}
	n.listings = nil
	n.SetOpen(false)
	c.packer.sort()
	c.packer.dropCaches()
	c.packer.resize(n, -1)
	c.nodes = remove(c.nodes, n)
}

// Copy returns a new cluster with a copy of each chosen node, and a map from the nodes to their copies.
// The copies are open, and have the same free and spare amounts. The new cluster knows nothing of past
// demand.
func (c *Cluster) Copy(chosen func(*Node) bool) (*Cluster, map[*Node]*Node) {
	copied, copies := NewCluster(c.policy), map[*Node]*Node{}
	copied.now = c.now
	for _, n := range c.nodes {
		if chosen(n) {
			copiedNode := copied.Add(n.Offer, n.seq)
			copiedNode.free, copiedNode.spare, copies[n] = n.free.clone(), n.spare.clone(), copiedNode
			copiedNode.exclusive = slices.Clone(n.exclusive)
			copiedNode.SetOpen(true)
		}
	}
	return copied, copies
}

// refresh brings the indexes up to date with the nodes that have changed. Only a search needs that, so
// a what-if that is undone before any search costs the indexes nothing.
func (c *Cluster) refresh() {
	for _, n := range c.stale {
		n.stale = false
		for _, l := range n.listings {
			l.update()
		}
	}
	c.stale = c.stale[:0]
}

func (c *Cluster) openIndex(filter filter) *index {
	key := filter.key()
	x := c.byKey[key]
	if x == nil {
		c.built++
		x = &index{filter: filter, policy: c.policy, bit: 1 << (c.built % 64)}
		c.byKey[key], c.indexes = x, append(c.indexes, x)
		for _, n := range c.nodes {
			x.consider(n)
		}
	}
	x.users++
	return x
}

func (c *Cluster) closeIndex(x *index) {
	x.users--
	if x.users > 0 {
		return
	}
	c.indexes = append(remove(c.indexes, x), x)
	idle := slices.DeleteFunc(slices.Clone(c.indexes), func(x *index) bool { return x.users > 0 })
	if len(idle) > maxIdleIndexes {
		c.dropIndex(idle[0])
	}
}

func (c *Cluster) dropIndex(x *index) {
	delete(c.byKey, x.key())
	c.indexes = remove(c.indexes, x)
	for _, n := range c.nodes {
		n.listings = remove(n.listings, n.listingIn(x))
	}
}

func remove[T comparable](items []T, item T) []T {
	return slices.DeleteFunc(items, func(other T) bool { return other == item })
}
