package sched

import (
	"slices"
	"sort"
	"time"

	"github.com/allot/allot/internal/place"
)

// Wish is what the waiting work would have one pool do.
type Wish struct {
	// Sets are the further workers that it could use, in the order of service. Those of
	// one set are of use only together. With those that have joined or are coming, they
	// stay within MaxWorkers. A stalled pool is asked for none.
	Sets []int
	// Unwanted is how many of the coming workers it would not use.
	Unwanted int
	// Idle is the pool's nodes on which nothing runs, and that it would not use. Remove
	// one before the next Schedule, or ask again.
	Idle []IdleNode
}

// IdleNode is a borrowed node that has had nothing to do for some time.
type IdleNode struct {
	Name  string
	Since time.Time
}

// Want places the waiting work on trial, within its queues' limits, on what is free
// and on workers that are yet to come. It changes nothing, and costs time in the nodes
// and the lanes of the pool's partition. Call it after Schedule.
func (s *Scheduler) Want(pool string) (wish Wish) {
	pl := findPool(s.pools, pool)
	if pl == nil {
		return wish
	}
	p := pl.partition
	used, comingUsed := map[string]bool{}, 0
	if len(p.lanes) > 0 {
		s.divide(p)
		l := s.newLoan(p, used)
		if starved := l.serveAll(); starved != nil && !l.borrows() {
			// It needs busy nodes as well as new ones, and can hold them only once all are there.
			comingUsed, l = l.lenders[pl].comingUsed, s.newLoan(p, used)
			l.vacate()
			l.serve(starved, 1)
			l.undo()
		}
		wish.Sets, comingUsed = l.lenders[pl].sets, max(comingUsed, l.lenders[pl].comingUsed)
	}
	wish.Unwanted = pl.Coming - comingUsed
	for _, n := range p.nodes {
		if n.Pool == pool && len(n.attempts) == 0 && len(n.holds) == 0 && !used[n.Name] {
			wish.Idle = append(wish.Idle, IdleNode{n.Name, n.idleSince})
		}
	}
	return wish
}

// loan is one trial of a partition's waiting work, on a copy of its nodes.
type loan struct {
	*Scheduler
	pretence
	partition *partition
	copy      *place.Cluster
	twins     map[*place.Node]*place.Node
	lenders   map[*pool]*lender
	used      map[string]bool // real nodes that got a seat
}

// lender is a pool's part in a loan.
type lender struct {
	*pool
	unused     []*place.Node // stand-ins in the copy, closed
	made       int
	comingUsed int
	borrowed   int // beyond those
	sets       []int
}

func (l *lender) comingLeft() int { return min(l.Coming, l.room()) - l.comingUsed }

func (l *lender) roomLeft() int {
	if l.Stalled {
		return 0
	}
	return max(0, l.room()-l.Coming) - l.borrowed
}

func (s *Scheduler) newLoan(p *partition, used map[string]bool) *loan {
	l := &loan{Scheduler: s, partition: p, lenders: map[*pool]*lender{}, used: used}
	l.copy, l.twins = p.cluster.Copy(func(books *place.Node) bool {
		// A borrowed node that is away, as after a restart, comes back or is removed.
		n := s.nodes[books.Name]
		return n.offered() || n.Pool != "" && n.state == NodeAway && !n.withheld()
	})
	for _, pl := range p.pools {
		l.lenders[pl] = &lender{pool: pl}
	}
	return l
}

func (l *loan) borrows() bool {
	return slices.ContainsFunc(l.partition.pools, func(pl *pool) bool { return l.lenders[pl].borrowed > 0 })
}

// serveAll returns the first gang that has earned a hold and found no room, if any.
func (l *loan) serveAll() (starved *demand) {
	defer l.undo()
	lanes := slices.SortedFunc(slices.Values(l.partition.lanes), func(a, b *lane) int { return compareService(a.head(), b.head()) })
	for _, lane := range lanes {
		if !l.assess(lane.shape) {
			continue
		}
		for d := range lane.demands.All() {
			if l.serve(d, d.starts()-d.claims()) {
				continue
			}
			if _, limited := l.limitOn(d, d.ordinaryHold()); starved == nil && !limited && d.shape.isGang() && l.isOverdue(lane) {
				starved = d
			}
			break
		}
	}
	return starved
}

// vacate empties the copy.
func (l *loan) vacate() {
	for _, n := range l.partition.nodes {
		for _, a := range n.attempts {
			l.onTwins([]place.Seat{a.seat}, place.Seat.Vacate)
		}
	}
	for _, h := range slices.Concat(l.partition.holds, l.partition.claims) {
		l.onTwins(h.seats, place.Seat.Unhold)
	}
	l.twins = nil
}

func (l *loan) onTwins(seats []place.Seat, book func(place.Seat)) {
	for _, seat := range seats {
		if seat.Node = l.twins[seat.Node]; seat.Node != nil {
			book(seat)
		}
	}
}

// serve reports whether d could start so many times.
func (l *loan) serve(d *demand, starts int) bool {
	placer := l.copy.Open(d.shape.need)
	defer placer.Close()
	placer.Spread = d.shape.placer.Spread
	placer.Observe()
	var lenders []*lender
	for _, pl := range l.partition.pools {
		if pl.suits(d.shape.need) {
			lenders = append(lenders, l.lenders[pl])
		}
	}
	own := d.ordinaryHold()
	for i := range starts {
		if _, limited := l.limitOn(d, own); limited || l.exhausted() {
			return false
		}
		lifted := i == 0 && own != nil
		if lifted {
			l.onTwins(own.seats, place.Seat.Unhold)
		}
		seats := placer.Find(new(place.Cursor))
		if seats == nil {
			seats = l.grow(placer, lenders)
		}
		if seats == nil {
			if lifted {
				l.onTwins(own.seats, place.Seat.Hold)
			}
			return false
		}
		l.pretend(d, seats)
		for _, seat := range seats {
			l.used[seat.Node.Name] = true
		}
	}
	return true
}

// newcomer is a stand-in that a start might take.
type newcomer struct {
	*place.Node
	lender *lender
	coming bool
}

// grow seats a shape with the help of as few new workers as will do.
func (l *loan) grow(placer *place.Shape, lenders []*lender) []place.Seat {
	newcomers := l.newcomers(lenders, placer.Members())
	openFirst := func(count int) {
		for i, n := range newcomers {
			n.SetOpen(i < count)
		}
	}
	enough := sort.Search(len(newcomers), func(i int) bool {
		openFirst(i + 1)
		return placer.Fits()
	})
	var seats []place.Seat
	if openFirst(enough + 1); enough < len(newcomers) {
		seats = placer.Find(new(place.Cursor))
	}
	seated, sets := map[*place.Node]bool{}, map[*lender]int{}
	for _, seat := range seats {
		seated[seat.Node] = true
	}
	for _, n := range newcomers {
		switch n.SetOpen(seated[n.Node]); {
		case !n.Open():
			n.lender.unused = append(n.lender.unused, n.Node)
		case n.coming:
			n.lender.comingUsed++
		default:
			sets[n.lender]++
		}
	}
	for _, lender := range lenders {
		if size := sets[lender]; size > 0 {
			lender.sets, lender.borrowed = append(lender.sets, size), lender.borrowed+size
		}
	}
	return seats
}

// newcomers takes stand-ins from the lenders: first for the workers that are coming, then
// for those that may be asked for. No start has use for more of one kind than it has members.
func (l *loan) newcomers(lenders []*lender, members int) (newcomers []newcomer) {
	take := func(from *lender, count int, coming bool) {
		for range count {
			if len(from.unused) == 0 {
				from.unused = append(from.unused, l.copy.Add(from.offer(l.now), from.firstSeq+int64(from.made)))
				from.made++
			}
			newcomers, from.unused = append(newcomers, newcomer{from.unused[0], from, coming}), from.unused[1:]
		}
	}
	// Workers that a stalled pool has been asked for may never come, so they go last.
	for _, stalled := range []bool{false, true} {
		for _, lender := range lenders {
			if lender.Stalled == stalled {
				take(lender, min(members, lender.comingLeft()), true)
			}
		}
		for _, lender := range lenders {
			if !stalled {
				take(lender, min(members-min(members, lender.comingLeft()), lender.roomLeft()), false)
			}
		}
	}
	return newcomers
}
