package sched

import (
	"math/bits"

	"github.com/allot/allot/internal/place"
)

// shapeSet is a set of shapes, a bit for each. Beyond 64 waiting shapes they
// share bits, and the set may seem to hold more than it does.
type shapeSet uint64

func (set shapeSet) Merge(other shapeSet) shapeSet { return set | other }

// wakeups tracks which of a partition's shapes are worth trying. After a
// dispatch nothing can start and all shapes sleep, so only a change wakes one.
type wakeups struct {
	waiting bag[*shape] // those with lanes
	bitUse  [64]int     // waiting shapes on each bit

	awake      shapeSet
	awakeOnBit [64]int
	woken      []*shape // since the last rest; some may sleep again

	freed   []*node // have more room than when shapes were last tried on them
	vacancy place.Vacancy
}

func (sh *shape) countLanes(sign int) {
	w := &sh.partition.wakeups
	switch sh.lanes += sign; {
	case sh.lanes == 0:
		sh.sleep()
		w.waiting.remove(sh)
		w.bitUse[sh.bitIndex()]--
	case sh.lanes == 1 && sign > 0:
		rarest := 0
		for i, use := range w.bitUse {
			if use < w.bitUse[rarest] {
				rarest = i
			}
		}
		sh.bit = 1 << rarest
		w.waiting.add(sh)
		w.bitUse[rarest]++
	}
}

func (sh *shape) bitIndex() int { return bits.TrailingZeros64(uint64(sh.bit)) }

func (sh *shape) wake() {
	sh.wokenBy = nil
	if w := &sh.partition.wakeups; !sh.awake {
		sh.awake, w.woken = true, append(w.woken, sh)
		w.awake |= sh.bit
		w.awakeOnBit[sh.bitIndex()]++
	}
}

func (sh *shape) sleep() {
	if w := &sh.partition.wakeups; sh.awake {
		sh.awake, sh.wokenBy = false, nil
		if w.awakeOnBit[sh.bitIndex()]--; w.awakeOnBit[sh.bitIndex()] == 0 {
			w.awake &^= sh.bit
		}
	}
}

// markFreed notes that n has more to offer than before.
func (n *node) markFreed() {
	if p := n.partition; !n.freed {
		n.freed, p.freed = true, append(p.freed, n)
	}
}

// wakeForFreed wakes the shapes that the freed nodes may suit.
func (w *wakeups) wakeForFreed() {
	for _, n := range w.freed {
		n.freed, n.woke = false, n.woke[:0]
		w.vacancy = n.books.Vacancy(w.vacancy)
		for _, sh := range w.waiting {
			if sh.awake && sh.wokenBy == nil || !w.vacancy.Suits(sh.placer) {
				continue
			}
			sole := !sh.awake || sh.wokenBy == n
			sh.wake()
			if sole {
				sh.wokenBy, n.woke = n, append(n.woke, sh)
			}
		}
	}
	w.freed = w.freed[:0]
}

// sleepForFilled puts back to sleep the shapes that only n woke, and that a
// start there has left no room for. That spares each of them a trial.
func (w *wakeups) sleepForFilled(n *node) {
	if len(n.woke) == 0 {
		return
	}
	w.vacancy = n.books.Vacancy(w.vacancy)
	still := n.woke[:0]
	for _, sh := range n.woke {
		switch {
		case sh.wokenBy != n:
		case w.vacancy.Suits(sh.placer):
			still = append(still, sh)
		default:
			sh.sleep()
		}
	}
	n.woke = still
}

func (w *wakeups) rest() {
	for _, sh := range w.woken {
		sh.sleep()
	}
	clear(w.woken)
	w.woken = w.woken[:0]
}
