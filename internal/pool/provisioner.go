package pool

import (
	"cmp"
	"slices"
	"time"

	"github.com/allot/allot/internal/model/state"
)

const (
	// After a failure nothing is borrowed for a pause, which doubles with each further one.
	firstPause = time.Second
	lastPause  = 2 * time.Minute
	// steadyAfter is how long a worker must have served to show that its engine is well.
	steadyAfter = 30 * time.Second
	// rejoinWait is how long a worker that has joined and has no tasks may stay away.
	rejoinWait = 15 * time.Second
	// joinWait is how long a worker that runs is expected to need to join.
	joinWait = 15 * time.Second
	// withdrawAfter is how long a request outlives the work that it was made for, which may come again.
	withdrawAfter = 5 * time.Second
	// slowAfter is how long other pools and evictions wait for a worker that has been asked for.
	slowAfter = 30 * time.Second
	// maxAsked bounds the workers of one decision, but for a gang's.
	maxAsked = 32
)

// Loan is what is stored of a worker, from before its engine is asked until it is returned.
type Loan struct {
	Name string
	// Set is shared by the workers that were borrowed together for a gang.
	Set   string
	Asked time.Time
}

// Policy is what a pool's settings say about borrowing.
type Policy struct {
	MaxWorkers   int
	Idle         time.Duration
	StartTimeout time.Duration
	// Queued says that a request earns its place by waiting. StartTimeout then counts
	// from when the first worker of its set runs.
	Queued bool
}

// View is the cluster at the moment of a decision.
type View struct {
	Policy // zero if it is retiring
	// Size is what the engine is asked for.
	Size Size
	// Retiring says to borrow no more, and to return each worker once it has no tasks.
	Retiring bool
	// Obstacle is why no worker that was borrowed could join.
	Obstacle error
	// Want tells the core how borrowing goes, and returns what the waiting work would have done.
	Want  func(state.Supply) state.PoolPlan
	Nodes map[string]Node
	// Refused says why the server has turned workers away, by name.
	Refused map[string]string
	// Elsewhere counts the workers that the pool still has under earlier settings.
	Elsewhere int
}

// Node is a borrowed worker as the core knows it.
type Node struct {
	Connected bool
	Drained   bool
	Recalled  bool // its worker has said that the engine is taking it back
	Tasks     int
}

// Decision must be stored, and its nodes removed, before the cluster moves on.
type Decision struct {
	Return []Return
	Borrow []Loan // to be started in this order
}

// Return ends a loan.
type Return struct {
	Name, Why string
	Dead      bool // see Status
	Shortage  state.Shortage
}

// Ledger is every decision about the workers of one engine: a state machine with no
// clock or I/O. Whatever the engine has that is no loan is a stray, and is stopped.
// So a worker is returned by forgetting it, and a crash at any point leaks nothing.
type Ledger struct {
	newName func() string
	loans   []*loan // the oldest first
	strays  []*stray

	listed   bool   // the engine answered when it was last asked
	outage   string // or else why not
	obstacle error
	refusal  string // what the engine said to a dry run; it is shown, and keeps nothing from being asked for

	failures  int
	failure   string // the last, until a later worker has joined
	failedAt  time.Time
	surplusAt time.Time // since when more is on its way than is wanted
	wanted    int
}

type loan struct {
	Loan
	status    Status
	doubtful  bool // its Start failed, but may have made it
	unstarted bool // the engine was never asked for it
	inherited bool // it is an earlier server's, and the engine has not listed it since
	node      Node

	clock   time.Time // from when StartTimeout counts; zero while it does not
	ran     time.Time // when it was first seen to run
	joined  time.Time
	kept    time.Time // since when it has had no tasks, but has been wanted with workers on their way
	missing time.Time // since when it has not been connected, if it has joined
}

// NewLedger goes on with the loans that are stored. newName never repeats itself.
func NewLedger(loans []Loan, newName func() string) *Ledger {
	l := &Ledger{newName: newName}
	for _, stored := range loans {
		l.add(stored)
		l.loans[len(l.loans)-1].inherited = true
	}
	return l
}

func (l *Ledger) add(stored Loan) {
	l.loans = append(l.loans, &loan{Loan: stored, status: Status{Name: stored.Name, Phase: Pending}})
}

// Listed takes in what the engine has. No Start may have been under way as it was asked.
func (l *Ledger) Listed(statuses []Status) {
	l.listed, l.outage = true, ""
	unclaimed := make(map[string]Status, len(statuses))
	for _, status := range statuses {
		unclaimed[status.Name] = status
	}
	for _, w := range l.loans {
		status, found := unclaimed[w.Name]
		delete(unclaimed, w.Name)
		if !found {
			status = Status{Name: w.Name, Phase: Ended, Reason: "its engine no longer has it"}
		}
		w.inherited = w.inherited && !found
		if w.status.Phase != Ended {
			w.status = status
		}
	}
	l.listStrays(statuses, unclaimed)
}

// Unreachable says that the engine could not be asked. Its workers serve on.
func (l *Ledger) Unreachable(err error) { l.listed, l.outage = false, err.Error() }

// Checked takes in whether the engine would accept a worker.
func (l *Ledger) Checked(err error) {
	l.refusal = ""
	if err != nil {
		l.refusal = err.Error()
	}
}

// StartFailed says that the first of loans could not be started, and that the others were not tried.
func (l *Ledger) StartFailed(loans []Loan, err error) {
	for _, w := range l.loans {
		if i := slices.Index(loans, w.Loan); i >= 0 {
			w.status, w.doubtful, w.unstarted = Status{Name: w.Name, Phase: Ended, Reason: err.Error()}, i == 0, i > 0
		}
	}
}

// Decide returns what is to change.
func (l *Ledger) Decide(now time.Time, view View) (d Decision) {
	l.obstacle = view.Obstacle
	l.watch(now, view)
	l.giveBack(&d, l.failed(now, view))
	wish := l.wish(now, view)
	l.wanted = sum(wish.Sets) + l.count((*loan).awaited) - wish.Unwanted
	l.giveBack(&d, l.surplus(now, view, wish.Unwanted))
	l.giveBack(&d, l.spent(now, view, wish.Idle))
	d.Borrow = l.borrow(now, view, wish.Sets)
	return d
}

func (l *Ledger) wish(now time.Time, view View) state.PoolPlan {
	supply := l.Supply(now)
	if view.Retiring {
		return state.PoolPlan{Unwanted: supply.Coming}
	}
	if !supply.Stalled || !l.mayBorrow(now) {
		return view.Want(supply)
	}
	// The engine is only slow, so new work may as well join its queue.
	sets := view.Want(state.Supply{Coming: supply.Coming}).Sets
	wish := view.Want(supply)
	wish.Sets = sets
	return wish
}

// Supply says how borrowing goes, for the core.
func (l *Ledger) Supply(now time.Time) state.Supply {
	_, reason := l.state(now)
	slow := l.count(func(w *loan) bool { return w.awaited() && now.Sub(w.Asked) >= slowAfter }) > 0
	return state.Supply{Coming: l.count((*loan).awaited), Stalled: slow || !l.mayBorrow(now), Note: reason}
}

func (l *Ledger) mayBorrow(now time.Time) bool {
	return l.listed && l.obstacle == nil && !now.Before(l.retryAt())
}

// watch brings each loan up to date with its node.
func (l *Ledger) watch(now time.Time, view View) {
	begun := map[string]bool{}
	for _, w := range l.loans {
		node, known := view.Nodes[w.Name]
		w.node = node
		if known && w.joined.IsZero() {
			if w.doubtful {
				w.status = Status{Name: w.Name, Phase: Running}
			}
			w.joined = now
			if w.Asked.After(l.failedAt) {
				l.failure = ""
			}
		}
		switch {
		case node.Connected:
			w.missing = (time.Time{})
			if w.Asked.After(l.failedAt) && now.Sub(w.joined) >= steadyAfter {
				l.failures = 0
			}
		case !w.joined.IsZero() && w.missing.IsZero():
			w.missing = now
		}
		if why, refused := view.Refused[w.Name]; refused {
			w.status = Status{Name: w.Name, Phase: Ended, Reason: why}
		} else if !known && !w.awaited() {
			w.status, w.node.Drained = Status{Name: w.Name, Phase: Ended, Reason: "its node was removed"}, true
		}
		if w.ran.IsZero() && w.status.Phase == Running {
			w.ran = now
		}
		begun[w.Set] = begun[w.Set] || w.status.Phase == Running || known
	}
	for _, w := range l.loans {
		if w.clock.IsZero() && (!view.Queued || begun[w.Set]) {
			w.clock = now
		}
	}
}

func (l *Ledger) borrow(now time.Time, view View, sets []int) (asked []Loan) {
	if !l.mayBorrow(now) {
		return nil
	}
	if l.failures > 0 { // a gang that the engine cannot supply must not keep out those that it can
		sets = slices.Sorted(slices.Values(sets))
	}
	room := view.MaxWorkers - view.Elsewhere - l.Held()
	for _, size := range sets {
		if size > room || len(asked) >= maxAsked {
			break
		}
		room -= size
		for set := ""; size > 0; size-- {
			name := l.newName()
			set = cmp.Or(set, name)
			asked = append(asked, Loan{name, set, now})
			l.add(asked[len(asked)-1])
		}
	}
	return asked
}

// retryAt is when the pause after the last failure ends.
func (l *Ledger) retryAt() time.Time {
	if l.failures == 0 {
		return time.Time{}
	}
	return l.failedAt.Add(doubled(firstPause, l.failures-1, lastPause))
}

// Forgive ends the pause after a failure.
func (l *Ledger) Forgive() { l.failures = 0 }

// Held counts the workers that take room in the engine, those on their way in or out included.
func (l *Ledger) Held() int {
	held := len(l.loans)
	for _, s := range l.strays {
		if l.listed && s.lives() {
			held++
		}
	}
	return held
}

func (w *loan) awaited() bool { return w.joined.IsZero() }

// late reports whether a worker has run for a while without joining.
func (w *loan) late(now time.Time) bool {
	return w.awaited() && !w.ran.IsZero() && now.Sub(w.ran) >= joinWait
}

func (l *Ledger) count(picks func(*loan) bool) (n int) {
	for _, w := range l.loans {
		if picks(w) {
			n++
		}
	}
	return n
}

func sum(sizes []int) (total int) {
	for _, size := range sizes {
		total += size
	}
	return total
}

func doubled(pause time.Duration, times int, most time.Duration) time.Duration {
	return min(pause<<min(times, 20), most)
}
