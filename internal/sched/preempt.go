package sched

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/allot/allot/internal/place"
)

// Eviction cannot loop. Rank running work by the depth of its cover, then by
// priority. Each plan adds work at some rank, and lowers the amount running at no
// rank that is as high, so the amounts by rank only rise, in dictionary order.

// eviction is one review's planning of evictions.
type eviction struct {
	*Scheduler
	partition *partition
	running   []*unit    // the most senior first
	cheapest  []*unit    // the same, in the order in which to evict them
	stopping  []*attempt // whose room is on its way, at no cost
	borrowing map[*account]bool
}

// preempt makes claims for the blocked demands that are owed room.
func (s *Scheduler) preempt(p *partition) {
	var claimants []*lane
	for _, l := range p.lanes {
		if d := l.head(); s.mayClaim(d) && s.assess(d.shape) {
			claimants = append(claimants, l)
		}
	}
	if len(claimants) == 0 {
		return
	}
	slices.SortFunc(claimants, func(a, b *lane) int { return compareService(a.head(), b.head()) })
	e := s.newEviction(p)
	for _, l := range claimants {
		for d := l.firstUnclaimed(); d != nil && s.mayClaim(d) && e.claim(d); d = l.firstUnclaimed() {
			p.unreviewed = true // cover has moved, so what failed may succeed next time
		}
	}
}

// firstUnclaimed returns the first demand that has no claim for some start, or nil.
func (l *lane) firstUnclaimed() *demand {
	for d := range l.demands.All() {
		if d.claims() < d.starts() {
			return d
		}
	}
	return nil
}

// mayClaim reports whether d could have any victim, or take any hold.
func (s *Scheduler) mayClaim(d *demand) bool {
	if d.stage.spec.Backfill {
		return false
	}
	leaf := d.account.parent
	for priority := range leaf.priorities {
		if priority < d.ticket.priority {
			return true
		}
	}
	for a := leaf; a.parent != nil; a = a.parent {
		if a.attempts < a.parent.attempts && a.covers(d) {
			return true
		}
	}
	return false
}

func (s *Scheduler) newEviction(p *partition) *eviction {
	e := &eviction{Scheduler: s, partition: p, running: s.units(p), borrowing: map[*account]bool{}}
	for i, cover := range coverOf(e.running) {
		u := e.running[i]
		u.cover = cover
		for a := u.leaf; a != cover; a = a.parent {
			e.borrowing[a] = true
		}
	}
	// An attempt on a node that is away cannot be told to stop.
	e.cheapest = slices.DeleteFunc(slices.Clone(e.running), func(u *unit) bool {
		return slices.ContainsFunc(u.attempts, func(a *attempt) bool { return a.node.state != NodeReady })
	})
	slices.SortFunc(e.cheapest, func(a, b *unit) int {
		return cmp.Or(cmp.Compare(a.cover.depth, b.cover.depth), trueFirst(a.backfill(), b.backfill()), cmp.Compare(a.priority, b.priority),
			cmp.Compare(e.workLost(a), e.workLost(b)), cmp.Compare(b.first().ID, a.first().ID))
	})
	e.stopping = slices.DeleteFunc(p.attempts(), func(a *attempt) bool { return !a.stopping() })
	return e
}

// workLost is a unit's size times its age. Starting again costs a second, so that
// of two new units the smaller goes.
func (e *eviction) workLost(u *unit) float64 {
	return u.load.judged()[0].amount.Float() * (e.now.Sub(u.first().Started) + time.Second).Seconds()
}

// claim plans one start of d, and if the plan holds, evicts and claims.
func (e *eviction) claim(d *demand) bool {
	own, inTheWay := d.ordinaryHold(), e.outranked(d)
	lifted := inTheWay
	if own != nil {
		lifted = append(slices.Clone(lifted), own)
	}
	candidates := e.candidates(d)
	if len(candidates)+len(e.stopping)+len(inTheWay) == 0 {
		return false
	}

	t := &trial{shape: d.shape, allowed: func() bool {
		_, limited := e.limitOn(d, own)
		return !limited
	}}
	var seats []place.Seat
	var needed []int
	withLifted(lifted, func() {
		seats, needed = t.makeRoom(func(yield func([]*attempt) bool) {
			if yield(e.stopping) {
				_ = slices.ContainsFunc(candidates, func(u *unit) bool { return !yield(u.attempts) })
			}
		})
	})
	var victims []*unit
	for _, i := range needed {
		if i > 0 {
			victims = append(victims, candidates[i-1])
		}
	}
	if seats == nil || !e.coverSurvives(d, victims) {
		return false
	}

	if own != nil {
		e.dropHold(own)
	}
	e.dropInTheWay(inTheWay, seats)
	e.newHold(d, seats, true)
	for _, u := range victims {
		e.evict(u.first(), e.cause(d, u))
		e.stopping = append(e.stopping, u.attempts...)
	}
	return true
}

// candidates returns what d may evict, the cheapest first.
func (e *eviction) candidates(d *demand) (candidates []*unit) {
	leaf := d.account.parent
	matches := map[*account]bool{}
	for _, u := range e.cheapest {
		switch {
		case u.first().stopping():
			continue
		case u.leaf != leaf:
			// What is covered comes last, and only if coverSurvives agrees.
			mine, theirs := diverge(leaf, u.leaf)
			if u.pinned || !mine.covers(d) || !e.borrowing[theirs] || u.cover.depth >= theirs.depth && !e.borrowing[u.cover] {
				continue
			}
		case !leaf.queue.PreemptByPriority || u.priority >= d.ticket.priority || !u.first().stage.spec.Preemptible:
			continue
		default:
			if _, known := matches[u.cover]; !known {
				matches[u.cover] = e.wouldBeCovered(d, u.cover)
			}
			if !matches[u.cover] {
				continue
			}
		}
		candidates = append(candidates, u)
	}
	return candidates
}

// wouldBeCovered reports whether a's guarantee would pay for d ahead of its leaf's
// lower priorities. Were covered work evicted for work that must borrow, another
// queue could evict that in turn, and the first would return.
func (e *eviction) wouldBeCovered(d *demand, a *account) bool {
	if a.parent == nil || !e.cfg.Queues.HasGuarantees() {
		return true
	}
	var ahead amounts
	for _, u := range e.running {
		outranked := u.cover == a && !u.pinned && u.priority < d.ticket.priority
		if u.cover.under(a) && !outranked && !u.first().stopping() {
			ahead.add(u.load, 1)
		}
	}
	return d.shape.load.judged().within(a.guarantee, ahead, a.claimed)
}

// coverSurvives reports whether the other queues' guarantees would pay for as much
// without the victims as with them. A borrower may thus lose a covered unit that is
// in the way, if a borrowed one of the same priority takes over its cover.
func (e *eviction) coverSurvives(d *demand, victims []*unit) bool {
	leaf := d.account.parent
	if !slices.ContainsFunc(victims, func(u *unit) bool { return u.leaf != leaf && !leaf.under(u.cover) }) {
		return true
	}
	before := slices.DeleteFunc(slices.Clone(e.running), func(u *unit) bool { return u.first().stopping() })
	after := coveredAmounts(slices.DeleteFunc(slices.Clone(before), func(u *unit) bool { return slices.Contains(victims, u) }))
	for t, was := range coveredAmounts(before) {
		for dim, amount := range was {
			if !leaf.under(t.cover) && after[t].of(dimension(dim)) < amount {
				return false
			}
		}
	}
	return true
}

func (e *eviction) cause(d *demand, victim *unit) string {
	j, leaf := d.stage.job, d.account.parent
	if victim.leaf == leaf {
		return fmt.Sprintf("displaced by %s, which has priority %d", j.title(), j.Priority)
	}
	mine, _ := diverge(leaf, victim.leaf)
	return fmt.Sprintf("displaced by %s, which reclaims the guarantee of queue %s", j.title(), mine.queue.Path)
}
