package sched

import (
	"slices"
	"sort"

	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/sched/place"
)

// PlanPool simulates starting the waiting work, within its queues' limits, on the free resources and on
// workers that pools could add. It changes nothing. Its cost grows with the nodes and classes of the
// pool's partition. Call it after Schedule.
func (s *Scheduler) PlanPool(pool string) (plan state.PoolPlan) {
	pl := findPool(s.pools, pool)
	if pl == nil {
		return plan
	}
	p := pl.partition
	used, comingUsed := map[string]bool{}, 0
	if len(p.classes) > 0 {
		s.computeShares(p)
		up := s.newScaleUp(p, used)
		if starved := up.serveAll(); starved != nil && !up.addsWorkers() {
			// This gang needs busy nodes as well as new ones, and can get a hold only once all of them exist. So
			// it is planned as if nothing ran.
			comingUsed, up = up.sources[pl].comingUsed, s.newScaleUp(p, used)
			up.releaseAll()
			up.serve(starved, 1)
			up.undo()
		}
		plan.Sets, comingUsed = up.sources[pl].sets, max(comingUsed, up.sources[pl].comingUsed)
	}
	plan.Unwanted = pl.Coming - comingUsed
	for _, n := range p.nodes {
		if n.Pool == pool && len(n.attempts) == 0 && len(n.holds) == 0 && !used[n.Name] {
			plan.Idle = append(plan.Idle, state.IdleNode{Name: n.Name, Since: n.idleSince})
		}
	}
	return plan
}

// scaleUp is one simulation of starting a partition's waiting work. It runs on a copy of the nodes, to
// which it adds template nodes as it needs them.
type scaleUp struct {
	*Scheduler
	tentative
	partition *partition
	copy      *place.Cluster
	copies    map[*place.Node]*place.Node
	sources   map[*pool]*poolScaleUp
	used      map[string]bool // the names of the nodes that got a placement
}

// poolScaleUp counts what one simulation has taken from one pool.
type poolScaleUp struct {
	*pool
	unused     []*place.Node // templates that are in the copy, closed and unused
	made       int
	comingUsed int
	added      int // workers needed beyond those that are coming
	sets       []int
}

func (p *poolScaleUp) comingLeft() int { return min(p.Coming, p.room()) - p.comingUsed }

func (p *poolScaleUp) roomLeft() int {
	if p.Stalled {
		return 0
	}
	return max(0, p.room()-p.Coming) - p.added
}

func (s *Scheduler) newScaleUp(p *partition, used map[string]bool) *scaleUp {
	up := &scaleUp{Scheduler: s, partition: p, sources: map[*pool]*poolScaleUp{}, used: used}
	up.copy, up.copies = p.cluster.Copy(func(resources *place.Node) bool {
		// A pool's node that is away, as after a restart, will either come back or be replaced, so it counts.
		n := s.nodes[resources.Name]
		return n.schedulable() || n.Pool != "" && n.state == state.NodeAway && !n.cordoned()
	})
	for _, pl := range p.pools {
		up.sources[pl] = &poolScaleUp{pool: pl}
	}
	return up
}

func (up *scaleUp) addsWorkers() bool {
	return slices.ContainsFunc(up.partition.pools, func(pl *pool) bool { return up.sources[pl].added > 0 })
}

// serveAll simulates starting every demand. It returns the first gang that is overdue for a hold and
// found no room, or nil.
func (up *scaleUp) serveAll() (starved *demand) {
	defer up.undo()
	classes := slices.SortedFunc(slices.Values(up.partition.classes), func(a, b *demandClass) int { return compareService(a.head(), b.head()) })
	for _, class := range classes {
		if !up.feasible(class.shape) {
			continue
		}
		for d := range class.demands.All() {
			if up.serve(d, d.starts()-d.nominations()) {
				continue
			}
			if _, limited := up.limitOn(d, d.ordinaryHold()); starved == nil && !limited && d.shape.isGang() && up.isOverdue(class) {
				starved = d
			}
			break
		}
	}
	return starved
}

// releaseAll releases every attempt and hold in the copy.
func (up *scaleUp) releaseAll() {
	for _, n := range up.partition.nodes {
		for _, a := range n.attempts {
			up.onCopies([]place.Placement{a.placement}, place.Placement.Release)
		}
	}
	for _, h := range slices.Concat(up.partition.holds, up.partition.nominations) {
		up.onCopies(h.placements, place.Placement.Unhold)
	}
	up.copies = nil
}

func (up *scaleUp) onCopies(placements []place.Placement, change func(place.Placement)) {
	for _, placement := range placements {
		placement.Node = up.copies[placement.Node]
		if placement.Node != nil {
			change(placement)
		}
	}
}

// serve simulates that many starts of d, and reports whether they all fitted.
func (up *scaleUp) serve(d *demand, starts int) bool {
	placer := up.copy.Open(d.shape.need)
	defer placer.Close()
	placer.Spread = d.shape.placer.Spread
	placer.Observe()
	var sources []*poolScaleUp
	for _, pl := range up.partition.pools {
		if pl.suits(d.shape.need) {
			sources = append(sources, up.sources[pl])
		}
	}
	own := d.ordinaryHold()
	for i := range starts {
		if _, limited := up.limitOn(d, own); limited || up.exhausted() {
			return false
		}
		unapplied := i == 0 && own != nil
		if unapplied {
			up.onCopies(own.placements, place.Placement.Unhold)
		}
		placements := placer.Find(new(place.Cursor))
		if placements == nil {
			placements = up.grow(placer, sources)
		}
		if placements == nil {
			if unapplied {
				up.onCopies(own.placements, place.Placement.Hold)
			}
			return false
		}
		up.allocate(d, placements)
		for _, placement := range placements {
			up.used[placement.Node.Name] = true
		}
	}
	return true
}

// addedNode is a template node that a start may use.
type addedNode struct {
	*place.Node
	source *poolScaleUp
	coming bool
}

// grow places a shape with the help of as few new workers as possible, or returns nil.
func (up *scaleUp) grow(placer *place.Shape, sources []*poolScaleUp) []place.Placement {
	addedNodes := up.addedNodes(sources, placer.Members())
	openFirst := func(count int) {
		for i, n := range addedNodes {
			n.SetOpen(i < count)
		}
	}
	enough := sort.Search(len(addedNodes), func(i int) bool {
		openFirst(i + 1)
		return placer.Fits()
	})
	var placements []place.Placement
	openFirst(enough + 1)
	if enough < len(addedNodes) {
		placements = placer.Find(new(place.Cursor))
	}
	chosen, sets := map[*place.Node]bool{}, map[*poolScaleUp]int{}
	for _, placement := range placements {
		chosen[placement.Node] = true
	}
	for _, n := range addedNodes {
		n.SetOpen(chosen[n.Node])
		switch {
		case !n.Open():
			n.source.unused = append(n.source.unused, n.Node)
		case n.coming:
			n.source.comingUsed++
		default:
			sets[n.source]++
		}
	}
	for _, source := range sources {
		if size := sets[source]; size > 0 {
			source.sets, source.added = append(source.sets, size), source.added+size
		}
	}
	return placements
}

// addedNodes returns the templates that a start may use, in the order of preference: first for workers
// that are coming, then for those that could be requested. A start needs no more from one pool than it
// has members.
func (up *scaleUp) addedNodes(sources []*poolScaleUp, members int) (addedNodes []addedNode) {
	take := func(from *poolScaleUp, count int, coming bool) {
		for range count {
			if len(from.unused) == 0 {
				from.unused = append(from.unused, up.copy.Add(from.offer(up.now), from.firstSeq+int64(from.made)))
				from.made++
			}
			addedNodes, from.unused = append(addedNodes, addedNode{from.unused[0], from, coming}), from.unused[1:]
		}
	}
	// Workers that a stalled pool has been asked for may never come, so they go last.
	for _, stalled := range []bool{false, true} {
		for _, source := range sources {
			if source.Stalled == stalled {
				take(source, min(members, source.comingLeft()), true)
			}
		}
		for _, source := range sources {
			if !stalled {
				take(source, min(members-min(members, source.comingLeft()), source.roomLeft()), false)
			}
		}
	}
	return addedNodes
}
