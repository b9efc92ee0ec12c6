package faultsim

import (
	"container/heap"
	"fmt"
	"io"
	"math/rand/v2"
	"time"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/sched"
)

const ms = time.Millisecond

// world is one run. Its time is the true one, which no actor can read.
type world struct {
	rand   *rand.Rand
	now    time.Duration
	events eventHeap
	posted int
	trace  io.Writer // nil for none
	plant  plant
	counts counts

	config sched.Config
	leaves []leaf
	odds   odds
	// soleServer says that there are no standbys, and that the server is on the first host.
	soleServer bool

	disk         *disk
	replica      *replica               // what a rollback would go back to; nil for none
	lost         *disk                  // the records that rollbacks have dropped
	unfenced     map[job.AttemptID]bool // those of them that may overlap their replacements
	servers      []*server              // those alive, of which only the last may still lead
	hosts        []*host
	processes    map[job.AttemptID]*process // all that ever began
	successes    map[taskKey]int            // stored
	promises     promises
	rolledBackAt int        // the epoch that was last cut short by a rollback
	exclusive    []*process // audit's scratch space
}

// actor is a process that can be paused or killed, and has a clock of its own.
type actor struct {
	name        string
	clock       clock
	dead        bool
	pausedUntil time.Duration
}

// clock is set a little wrong, and runs up to 2% fast or slow.
type clock struct {
	offset   time.Duration
	perMille time.Duration
}

func (w *world) newClock() clock {
	return clock{w.between(0, 2*time.Second), oneOf[time.Duration](w, 1000, 1000, 980, 1020)}
}

func (w *world) timeOf(a *actor) time.Time {
	return time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC).Add(a.clock.offset + w.now*a.clock.perMille/1000)
}

type event struct {
	at    time.Duration
	order int
	actor *actor // nil for the world itself
	do    func()
}

type eventHeap []*event

func (h eventHeap) Len() int      { return len(h) }
func (h eventHeap) Swap(i, j int) { h[i], h[j] = h[j], h[i] }
func (h eventHeap) Less(i, j int) bool {
	return h[i].at < h[j].at || h[i].at == h[j].at && h[i].order < h[j].order
}
func (h *eventHeap) Push(e any) { *h = append(*h, e.(*event)) }
func (h *eventHeap) Pop() (e any) {
	e, *h = (*h)[len(*h)-1], (*h)[:len(*h)-1]
	return e
}

// after has a take a step once its own clock has gone on by delay, if it lives.
func (w *world) after(a *actor, delay time.Duration, do func()) {
	delay = max(delay, 0)
	if a != nil {
		delay = delay*1000/a.clock.perMille + time.Microsecond
	}
	w.posted++
	heap.Push(&w.events, &event{w.now + delay, w.posted, a, do})
}

// runUntil takes steps, and audits after each, until the deadline or until done.
func (w *world) runUntil(deadline time.Duration, done func() bool) {
	for len(w.events) > 0 && w.events[0].at <= deadline && !done() {
		e := heap.Pop(&w.events).(*event)
		w.now = e.at
		switch {
		case e.actor != nil && e.actor.dead:
		case e.actor != nil && e.actor.pausedUntil > w.now:
			e.at = e.actor.pausedUntil + w.between(0, ms) // what was due races as it wakes
			heap.Push(&w.events, e)
		default:
			e.do()
			w.counts[steps]++
			w.audit()
		}
	}
}

func (w *world) logf(who, format string, args ...any) {
	if w.trace != nil {
		fmt.Fprintf(w.trace, "%10.4f %-9s %s\n", w.now.Seconds(), who, fmt.Sprintf(format, args...))
	}
}

func (w *world) chance(p float64) bool { return w.rand.Float64() < p }

func (w *world) between(least, most time.Duration) time.Duration {
	return least + time.Duration(w.rand.Int64N(int64(most-least)+1))
}

// leases returns a time of up to n leases.
func (w *world) leases(n float64) time.Duration {
	return w.between(0, time.Duration(n*float64(w.config.Lease)))
}

func oneOf[T any](w *world, choices ...T) T { return choices[w.rand.IntN(len(choices))] }
