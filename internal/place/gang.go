package place

import (
	"cmp"
	"slices"
)

// maxPartOrders bounds the orders in which a gang's parts are tried. Seating
// several parts is bin packing, so this is a search, not a proof.
const maxPartOrders = 8

// seating is a gang's seats so far. They are held, so that the next member sees
// what is left, until undo.
type seating struct {
	search
	seats  []Seat // by rank
	seated []int  // members so far, by part
	nodes  []*Node
}

func (s *Shape) findGang() []Seat {
	g := &seating{search: s.newSearch(), seats: make([]Seat, s.members), seated: make([]int, len(s.parts))}
	if s.Spread != SharedDevices {
		g.shared = map[deviceRef]int{}
	}
	defer g.undo()

	order := s.largestFirst()
	if s.cluster.policy == Pack && len(order) > 1 && g.onOneNode(order) {
		return slices.Clone(g.seats)
	}
	for range min(len(order), maxPartOrders) {
		if g.inOrder(order) {
			return slices.Clone(g.seats)
		}
		g.undo()
		order = append(order[1:], order[0])
	}
	if len(order) > 1 && g.evenly(s.largestFirst()) {
		return slices.Clone(g.seats)
	}
	return nil
}

// evenly spreads each part over the nodes, for parts that fit only side by side.
func (g *seating) evenly(order []int) bool {
	for _, i := range order {
		for p := &g.parts[i]; g.left(i) > 0; {
			n := g.roomiest(p, p.Count)
			if n == nil {
				return false
			}
			g.add(i, g.seat(p, n.listingIn(p.index)))
		}
	}
	return true
}

// largestFirst returns the parts' positions, the hardest to seat first.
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

func (g *seating) inOrder(order []int) bool {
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

func (g *seating) inTurn(i int, cursor *Cursor) {
	for g.left(i) > 0 {
		seat, ok := g.one(&g.parts[i], cursor)
		if !ok {
			return
		}
		g.add(i, seat)
	}
}

// onFewestNodes seats a part on the nodes that the gang already has, and then
// on whichever node takes the most members.
func (g *seating) onFewestNodes(i int) {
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

// roomiest returns the fullest of the nodes that take the most of want members.
func (g *seating) roomiest(p *part, want int) (best *Node) {
	g.cluster.refresh()
	most := 0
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
func (g *seating) slotsAtMost(p *part, r *room, most int) int {
	if !p.fits(r) {
		return 0
	}
	if p.device > 0 && g.keepsApart(p.Request.Devices[0]) {
		most = min(most, r.unfull)
	}
	return times(times(times(most, r.cpus, p.Request.CPUs), r.memory, p.Request.Memory), r.total, p.device)
}

// onOneNode seats all the parts on the fullest node that takes them all.
func (g *seating) onOneNode(order []int) (ok bool) {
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

// fill seats as many of a part as fit on n, and reports whether that was all.
func (g *seating) fill(i int, n *Node) bool {
	p := &g.parts[i]
	l := n.listingIn(p.index)
	for range g.slots(p, l, g.left(i)) {
		g.add(i, g.seat(p, l))
	}
	return g.left(i) == 0
}

func (g *seating) left(i int) int { return g.parts[i].Count - g.seated[i] }

func (g *seating) add(i int, seat Seat) {
	seat.Hold()
	g.seats[g.parts[i].first+g.seated[i]] = seat
	g.seated[i]++
	if g.shared != nil {
		for _, at := range seat.Devices {
			g.shared[deviceRef{seat.Node, at}]++
		}
	}
}

func (g *seating) undo() {
	for i := range g.parts {
		for _, seat := range g.seats[g.parts[i].first:][:g.seated[i]] {
			seat.Unhold()
		}
	}
	clear(g.seated)
	clear(g.shared)
	g.nodes = nil
}
