package place

import (
	"fmt"
	"hash/fnv"
	"slices"

	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/sched/ordered"
	"github.com/allot/allot/internal/sched/pack"
)

// maxModels is how many GPU models have their own price. Any further models share the last one.
const maxModels = 64

// nodeClass is an equivalence class of open nodes: they pass the same filters, and have the same CPUs,
// memory and GPUs to spare. A class never changes. A node that changes moves to another class, and a
// class that becomes empty is dead and is never used again. So a cached score of a class stays valid.
type nodeClass struct {
	key     classKey
	logged  int // its position in the log
	members ordered.Tree[*Node, ordered.None]
	piece   resource.Amount // the largest request for GPUs that fits
	total   resource.Amount // of GPUs

	state    pack.Node
	loss     float64
	valuedBy *pack.Forecast // the forecast from which state.GPUs and loss were computed
}

type classKey struct {
	cpus   resource.Amount
	memory resource.MiB
	// rest is a hash of the node's kind and of what each GPU has left, in any order. A collision, at odds
	// of 2^-64, could hide a placement, but could never yield one that does not fit.
	rest uint64
}

// nodeClasses sorts a cluster's nodes into classes. A node that has changed is sorted only before the
// next search.
type nodeClasses struct {
	unsorted []*Node
	byKey    map[classKey]*nodeClass
	log      []logged // every live class, and some dead ones, the oldest first

	models []string
	free   []float64 // spare GPUs, by model
	wholes int
}

// logged is a class's entry in the log. It repeats the class's room, so that a scan can skip it without
// following the pointer.
type logged struct {
	class       *nodeClass
	piece, cpus resource.Amount // piece is negative once it is dead, so that nothing fits
	memory      resource.MiB
}

func (l logged) dead() bool { return l.class == nil }

// membership is what a node holds for nodeClasses.
type membership struct {
	kind     uint64 // a hash of everything that a filter can see
	model    int    // of its first GPU
	gpuKinds []uint64
	class    *nodeClass
	entry    ordered.Entry[*Node, ordered.None]
	unsorted bool
}

// Before orders nodes by joining.
func (n *Node) Before(other *Node) bool { return n.seq < other.seq }

func hash(text string) uint64 {
	h := fnv.New64a()
	h.Write([]byte(text))
	return h.Sum64()
}

// describe hashes all that a filter can see of n.
func (cs *nodeClasses) describe(n *Node) {
	n.kind = hash(fmt.Sprintf("%q%q%q%d%t%t", n.Labels, n.Users, n.Pool, n.Until.UnixNano(), n.Outdated, n.RunsImages))
	n.kind, n.gpuKinds = n.kind+ordered.Scramble(uint64(n.Booked.node)), nil
	for _, at := range slices.Backward(n.gpus) {
		gpu := n.Capacity.Devices[at]
		model := gpu.Model
		if !slices.Contains(cs.models, model) && len(cs.models) < maxModels {
			cs.models, cs.free = append(cs.models, model), append(cs.free, 0)
		}
		n.model = slices.Index(cs.models, model)
		if n.model < 0 {
			n.model = maxModels - 1
		}
		n.gpuKinds = append(n.gpuKinds, hash(fmt.Sprintf("%q%d%t%d", model, gpu.Memory, gpu.IsSlice(), n.Booked.Of(at))))
	}
	slices.Reverse(n.gpuKinds)
}

func (cs *nodeClasses) changed(n *Node) {
	if !n.unsorted {
		n.unsorted, cs.unsorted = true, append(cs.unsorted, n)
	}
}

func (cs *nodeClasses) sort() {
	for _, n := range cs.unsorted {
		n.unsorted = false
		key := n.classKey()
		if n.class != nil && (!n.available() || n.class.key != key) {
			cs.leave(n)
		}
		if n.class == nil && n.available() {
			cs.join(n, key)
		}
	}
	cs.unsorted = cs.unsorted[:0]
}

func (n *Node) classKey() classKey {
	key := classKey{max(0, n.spare.cpus), max(0, n.spare.memory), n.kind}
	for i, at := range n.gpus {
		key.rest += ordered.Scramble(n.gpuKinds[i] + uint64(max(0, n.spare.devices[at])))
	}
	return key
}

func (cs *nodeClasses) join(n *Node, key classKey) {
	c := cs.byKey[key]
	if c == nil {
		c = &nodeClass{key: key, state: pack.Node{Model: 1 << n.model, Installed: len(n.gpus), CPUs: key.cpus.Float(), Memory: gibibytes(key.memory)}}
		c.piece, c.total, _ = n.spare.summarize(n.gpus)
		c.state.GPUs.Wholes = c.piece.Wholes()
		c.logged = len(cs.log)
		cs.byKey[key], cs.log = c, append(cs.log, logged{c, c.piece, key.cpus, key.memory})
	}
	n.class = c
	c.members.Put(&n.entry, n, ordered.None{})
	cs.count(n, +1)
}

func (cs *nodeClasses) leave(n *Node) {
	cs.count(n, -1)
	n.class.members.Remove(&n.entry)
	if n.class.members.Len() == 0 {
		cs.log[n.class.logged] = logged{piece: -1}
		delete(cs.byKey, n.class.key)
	}
	n.class = nil
}

func (cs *nodeClasses) count(n *Node, sign int) {
	if len(n.gpus) > 0 {
		cs.free[n.model] = max(0, cs.free[n.model]+float64(sign)*n.class.total.Float())
		cs.wholes += sign * n.class.piece.Wholes()
	}
}

// compact drops the dead classes from the log, whose positions then change.
func (cs *nodeClasses) compact() {
	cs.log = slices.DeleteFunc(cs.log, logged.dead)
	for at, entry := range cs.log {
		entry.class.logged = at
	}
}

// value brings c's state and loss up to date with the forecast.
func (c *nodeClass) value(f *pack.Forecast) {
	if c.valuedBy == f {
		return
	}
	n := c.members.First()
	c.valuedBy, c.state.GPUs = f, pack.GPUs{}
	for _, at := range n.gpus {
		c.state.GPUs = c.state.GPUs.Plus(f.GPU(n.spare.devices[at].Float()))
	}
	c.loss = f.Loss(&c.state)
}

func gibibytes(m resource.MiB) float64 { return float64(m) / 1024 }
