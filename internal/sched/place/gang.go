package place

import (
	"cmp"
	"slices"
)

// maxPartOrders bounds the orders in which a gang's parts are tried. Placing several parts is bin
// packing, so the search may miss a tight fit.
const maxPartOrders = 8

// gangSearch is a search for a gang's placements. Those found so far are held until undo, so that the
// next member sees what is left.
type gangSearch struct {
	search
	placements []Placement // by rank
	placed     []int       // members so far, by part
	nodes      []*Node
}

func (s *Shape) findGang(within domain) []Placement {
	g := &gangSearch{search: s.newSearch(), placements: make([]Placement, s.members), placed: make([]int, len(s.parts))}
	if s.Spread != SharedDevices {
		g.shared = map[deviceRef]int{}
	}
	if s.onePerNode {
		g.taken = map[*Node]bool{}
	}
	g.within = within
	defer g.undo()

	order := s.largestFirst()
	if s.cluster.policy == Pack && len(order) > 1 && !s.onePerNode && g.onOneNode(order) {
		return slices.Clone(g.placements)
	}
	for range min(len(order), maxPartOrders) {
		if g.inOrder(order) {
			return slices.Clone(g.placements)
		}
		g.undo()
		order = append(order[1:], order[0])
	}
	if len(order) > 1 && g.evenly(s.largestFirst()) {
		return slices.Clone(g.placements)
	}
	return nil
}

// evenly spreads each part over the nodes, for parts that fit only side by side.
func (g *gangSearch) evenly(order []int) bool {
	for _, i := range order {
		for p := &g.parts[i]; g.left(i) > 0; {
			n := g.roomiest(p, p.Count)
			if n == nil {
				return false
			}
			g.add(i, g.place(p, n.listingIn(p.index)))
		}
	}
	return true
}

// largestFirst returns the parts' positions, the hardest to place first.
func (s *Shape) largestFirst() []int {
	order := make([]int, len(s.parts))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(i, j int) int {
		a, b := &s.parts[i], &s.parts[j]
		return cmp.Or(cmp.Compare(b.device, a.device), cmp.Compare(b.Request.CPUs, a.Request.CPUs), cmp.Compare(b.Request.Memory, a.Request.Memory))
	})
	return order
}

func (g *gangSearch) inOrder(order []int) bool {
	var cursor Cursor
	for _, i := range order {
		if g.cluster.policy == Pack {
			g.onFewestNodes(i)
		} else {
			g.inTurn(i, &cursor)
		}
		if g.left(i) > 0 {
			return false
		}
	}
	return true
}

func (g *gangSearch) inTurn(i int, cursor *Cursor) {
	for g.left(i) > 0 {
		placement, ok := g.one(&g.parts[i], cursor)
		if !ok {
			return
		}
		g.add(i, placement)
	}
}

// onFewestNodes places a part on the nodes that the gang already uses, and then on whichever node takes
// the most members.
func (g *gangSearch) onFewestNodes(i int) {
	for _, n := range g.nodes {
		g.fill(i, n)
	}
	for g.left(i) > 0 {
		n := g.roomiest(&g.parts[i], g.left(i))
		if n == nil {
			return
		}
		g.fill(i, n)
		g.nodes = append(g.nodes, n)
	}
}

// roomiest returns the node that can take the most members of p, counting up to want. Among equals it
// returns the fullest.
func (g *gangSearch) roomiest(p *part, want int) (best *Node) {
	g.cluster.refresh()
	most := 0
	if g.onePerNode {
		want = 1
	}
	p.index.tree.Search(
		func(r *room) bool { return g.slotsAtMost(p, r, want) > most },
		func(l *listing) bool {
			if slots := g.slots(p, l, want); slots > most {
				best, most = l.node, slots
			}
			return most < want
		})
	return best
}

// slotsAtMost bounds the slots of any node that r summarizes.
func (g *gangSearch) slotsAtMost(p *part, r *room, most int) int {
	if !p.fits(r) {
		return 0
	}
	if p.device > 0 && g.keepsApart(p.Request.Devices[0]) {
		most = min(most, r.unfull)
	}
	return times(times(times(most, r.cpus, p.Request.CPUs), r.memory, p.Request.Memory), r.total, p.device)
}

// onOneNode places all the parts on the fullest node that takes them all, and reports whether there is
// one.
func (g *gangSearch) onOneNode(order []int) (ok bool) {
	g.cluster.refresh()
	first := &g.parts[order[0]]
	first.index.tree.Search(
		func(r *room) bool { return g.slotsAtMost(first, r, first.Count) == first.Count },
		func(l *listing) bool {
			ok = !slices.ContainsFunc(order, func(i int) bool { return !g.fill(i, l.node) })
			if !ok {
				g.undo()
			}
			return !ok
		})
	return ok
}

// fill places as many members of a part as fit on n, and reports whether none is left.
func (g *gangSearch) fill(i int, n *Node) bool {
	p := &g.parts[i]
	l := n.listingIn(p.index)
	for range g.slots(p, l, g.left(i)) {
		g.add(i, g.place(p, l))
	}
	return g.left(i) == 0
}

func (g *gangSearch) left(i int) int { return g.parts[i].Count - g.placed[i] }

func (g *gangSearch) add(i int, placement Placement) {
	placement.Hold()
	g.placements[g.parts[i].first+g.placed[i]] = placement
	g.placed[i]++
	if g.taken != nil {
		g.taken[placement.Node] = true
	}
	if g.shared != nil {
		for _, at := range placement.Devices {
			g.shared[deviceRef{placement.Node, at}]++
		}
	}
}

func (g *gangSearch) undo() {
	for i := range g.parts {
		for _, placement := range g.placements[g.parts[i].first:][:g.placed[i]] {
			placement.Unhold()
		}
	}
	clear(g.placed)
	clear(g.shared)
	clear(g.taken)
	g.nodes = nil
}
