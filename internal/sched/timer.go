package sched

import (
	"cmp"
	"time"

	"github.com/allot/allot/internal/sched/ordered"
)

// never is later than any time that the core computes.
var never = time.Unix(1<<40, 0)

// timer is embedded in the object that it serves, so setting it allocates nothing. The zero value is
// not set.
type timer struct {
	at    time.Time
	seq   int64
	run   func()
	entry ordered.Entry[*timer, ordered.None]
}

func (t *timer) Before(other *timer) bool {
	return cmp.Or(t.at.Compare(other.at), cmp.Compare(t.seq, other.seq)) < 0
}

func (t *timer) isSet() bool { return t.entry.Linked() }

type timers struct {
	tree ordered.Tree[*timer, ordered.None]
	seq  int64
}

func (ts *timers) set(t *timer, at time.Time, run func()) {
	ts.seq++
	t.at, t.seq, t.run = at, ts.seq, run
	ts.tree.Put(&t.entry, t, ordered.None{})
}

func (ts *timers) stop(t *timer) { ts.tree.Remove(&t.entry) }

func (ts *timers) next() (time.Time, bool) {
	if t := ts.tree.First(); t != nil {
		return t.at, true
	}
	return time.Time{}, false
}

func (ts *timers) fire(now time.Time) {
	for t := ts.tree.First(); t != nil && !t.at.After(now); t = ts.tree.First() {
		ts.stop(t)
		t.run()
	}
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

func earlier(a, b time.Time) time.Time {
	if a.Before(b) {
		return a
	}
	return b
}
