package place

import "github.com/allot/allot/internal/model/resource"

// Tally counts how many members of a shape would fit, while a what-if releases and allocates
// placements. Each step recounts one node, and does not touch the indexes.
type Tally struct {
	search
	byNode []map[*Node]int  // by part
	sums   map[string][]int // by the value of the label that must be the same, and then by part
	ample  int              // how many of sums have enough for each part
}

// Tally counts the slots that are spare now.
func (s *Shape) Tally() *Tally {
	s.cluster.refresh()
	t := &Tally{search: s.newSearch(), sums: map[string][]int{}}
	for i := range s.parts {
		p := &s.parts[i]
		t.byNode = append(t.byNode, map[*Node]int{})
		p.index.tree.Search(p.fits, func(l *listing) bool {
			t.count(i, l.node)
			return true
		})
	}
	return t
}

// Recount must follow each change on a node.
func (t *Tally) Recount(n *Node) {
	for i := range t.parts {
		t.count(i, n)
	}
}

func (t *Tally) count(i int, n *Node) {
	p := &t.parts[i]
	if slots, before := t.slots(p, n.listingIn(p.index), p.Count), t.byNode[i][n]; slots != before {
		t.byNode[i][n] = slots
		t.add(n, i, slots-before)
	}
}

func (t *Tally) add(n *Node, part, slots int) {
	var name string
	if t.topology.Same != "" {
		name = n.Labels[t.topology.Same]
	}
	sums := t.sums[name]
	if sums == nil {
		sums = make([]int, len(t.parts))
		t.sums[name] = sums
	}
	if t.enough(sums) {
		t.ample--
	}
	sums[part] += slots
	if t.enough(sums) {
		t.ample++
	}
}

// Slots returns how many members of a part would fit, were it the only one. For a gang that must
// keep together, that is in the domain with the most room.
func (t *Tally) Slots(part int) (most int) {
	for _, sums := range t.sums {
		most = max(most, sums[part])
	}
	return most
}

// Fits reports whether Find would succeed.
func (t *Tally) Fits() bool {
	return t.ample > 0 && (len(t.parts) == 1 || t.Shape.Fits())
}

// Supply is how much of one resource is spare on the open nodes that suit a part.
type Supply struct {
	Name    resource.Name
	Want    resource.Amount // by one member; memory in MiB, here and below
	Total   resource.Amount
	Largest resource.Amount // the largest request that fits one node
	OfGPUs  bool            // it is the GPUs' memory, and Largest is on one card
}

// Supplies returns a Supply for each resource that a part asks for, devices
// first, and the number of nodes that suit it. It visits them all.
func (s *Shape) Supplies(part int) (supplies []Supply, nodes int) {
	s.cluster.refresh()
	p := &s.parts[part]
	tree := &p.index.tree
	for i, d := range p.Request.Devices {
		if d.Name == resource.GPU && p.LeastShare > 0 {
			supplies = append(supplies, p.gpuMemory(i))
			continue
		}
		supply := Supply{Name: d.Name, Want: d.Amount}
		for l := range tree.All() {
			piece, total, _ := l.node.spare.summarize(l.usable[i])
			supply.Total, supply.Largest = supply.Total+total, max(supply.Largest, piece)
		}
		supplies = append(supplies, supply)
	}
	cpus := Supply{Name: resource.CPUs, Want: p.Request.CPUs, Largest: tree.Summary().cpus}
	memory := Supply{Name: resource.Memory, Want: resource.Amount(p.Request.Memory), Largest: resource.Amount(tree.Summary().memory)}
	for l := range tree.All() {
		cpus.Total += l.entry.Summary().cpus
		memory.Total += resource.Amount(l.entry.Summary().memory)
	}
	for _, supply := range []Supply{cpus, memory} {
		if supply.Want > 0 {
			supplies = append(supplies, supply)
		}
	}
	return supplies, tree.Len()
}

// gpuMemory returns the supply of a part that asks by memory for its ith kind of device.
func (p *part) gpuMemory(i int) Supply {
	supply := Supply{Name: resource.Memory, Want: resource.Amount(p.Request.GPUMemory), OfGPUs: true}
	for l := range p.index.tree.All() {
		for _, at := range l.usable[i] {
			spare := max(0, l.node.spare.devices[at]) * resource.Amount(l.node.Capacity.Devices[at].Memory) / resource.One
			supply.Total, supply.Largest = supply.Total+spare, max(supply.Largest, spare)
		}
	}
	return supply
}
