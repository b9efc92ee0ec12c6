package pool

import (
	"cmp"
	"slices"
	"time"

	"github.com/allot/allot/internal/base/pace"
	"github.com/allot/allot/internal/model/state"
)

// failureBackoff gives the pause after a failure, during which nothing is provisioned.
var failureBackoff = pace.Backoff{First: time.Second, Max: 2 * time.Minute}

const (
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
	// maxPerDecision bounds the workers of one decision, but for a gang's.
	maxPerDecision = 32
)

// Instance is what is stored of a worker, from before its engine is asked until it is returned.
type Instance struct {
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
	// Plan tells the core how borrowing goes, and returns what the waiting work would have done.
	Plan  func(state.Supply) state.PoolPlan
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
	Reclaimed bool // its worker has said that the engine is taking it back
	Tasks     int
}

// Decision must be stored, and its nodes removed, before the cluster moves on.
type Decision struct {
	Remove    []Removal
	Provision []Instance // to be started in this order
}

// Removal ends a loan.
type Removal struct {
	Name, Why string
	Dead      bool // see Status
	Shortage  state.Shortage
}

// Provisioner is every decision about the workers of one engine: a state machine with no
// clock or I/O. Whatever the engine has that is no loan is a stray, and is stopped.
// So a worker is returned by forgetting it, and a crash at any point leaks nothing.
type Provisioner struct {
	newName   func() string
	instances []*instance // the oldest first
	leftovers []*leftover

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

type instance struct {
	Instance
	status       Status
	maybeStarted bool // its Start failed, but may have made it
	unstarted    bool // the engine was never asked for it
	inherited    bool // it is an earlier server's, and the engine has not listed it since
	node         Node

	timeoutFrom  time.Time // from when StartTimeout counts; zero while it does not
	ranAt        time.Time // when it was first seen to run
	joinedAt     time.Time
	keptSince    time.Time // since when it has had no tasks, but has been wanted with workers on their way
	missingSince time.Time // since when it has not been connected, if it has joined
}

// NewProvisioner goes on with the loans that are stored. newName never repeats itself.
func NewProvisioner(instances []Instance, newName func() string) *Provisioner {
	p := &Provisioner{newName: newName}
	for _, stored := range instances {
		p.add(stored, true)
	}
	return p
}

// add tracks a worker that is pending for all that is known.
func (p *Provisioner) add(stored Instance, inherited bool) {
	p.instances = append(p.instances, &instance{Instance: stored, status: Status{Name: stored.Name, Phase: Pending}, inherited: inherited})
}

// Listed takes in what the engine has. No Start may have been under way as it was asked.
func (p *Provisioner) Listed(statuses []Status) {
	p.listed, p.outage = true, ""
	unmatched := make(map[string]Status, len(statuses))
	for _, status := range statuses {
		unmatched[status.Name] = status
	}
	for _, w := range p.instances {
		status, found := unmatched[w.Name]
		delete(unmatched, w.Name)
		if !found {
			status = Status{Name: w.Name, Phase: Ended, Reason: "its engine no longer has it"}
		}
		w.inherited = w.inherited && !found
		if w.status.Phase != Ended {
			w.status = status
		}
	}
	p.listLeftovers(statuses, unmatched)
}

// Unreachable says that the engine could not be asked. Its workers serve on.
func (p *Provisioner) Unreachable(err error) { p.listed, p.outage = false, err.Error() }

// Checked takes in whether the engine would accept a worker.
func (p *Provisioner) Checked(err error) {
	p.refusal = ""
	if err != nil {
		p.refusal = err.Error()
	}
}

// StartFailed says that the first of loans could not be started, and that the others were not tried.
func (p *Provisioner) StartFailed(instances []Instance, err error) {
	for _, w := range p.instances {
		if i := slices.Index(instances, w.Instance); i >= 0 {
			w.status, w.maybeStarted, w.unstarted = Status{Name: w.Name, Phase: Ended, Reason: err.Error()}, i == 0, i > 0
		}
	}
}

// Decide returns what is to change.
func (p *Provisioner) Decide(now time.Time, view View) (d Decision) {
	p.obstacle = view.Obstacle
	p.observeNodes(now, view)
	p.remove(&d, p.failed(now, view))
	plan := p.plan(now, view)
	p.wanted = sum(plan.Sets) + p.count((*instance).awaited) - plan.Unwanted
	p.remove(&d, p.surplus(now, view, plan.Unwanted))
	p.remove(&d, p.unneeded(now, view, plan.Idle))
	d.Provision = p.provision(now, view, plan.Sets)
	return d
}

func (p *Provisioner) plan(now time.Time, view View) state.PoolPlan {
	supply := p.Supply(now)
	if view.Retiring {
		return state.PoolPlan{Unwanted: supply.Coming}
	}
	if !supply.Stalled || !p.mayProvision(now) {
		return view.Plan(supply)
	}
	// The engine is only slow, so new work may as well join its queue.
	sets := view.Plan(state.Supply{Coming: supply.Coming}).Sets
	plan := view.Plan(supply)
	plan.Sets = sets
	return plan
}

// Supply says how borrowing goes, for the core.
func (p *Provisioner) Supply(now time.Time) state.Supply {
	_, reason := p.state(now)
	slow := p.count(func(w *instance) bool { return w.awaited() && now.Sub(w.Asked) >= slowAfter }) > 0
	return state.Supply{Coming: p.count((*instance).awaited), Stalled: slow || !p.mayProvision(now), Note: reason}
}

func (p *Provisioner) mayProvision(now time.Time) bool {
	return p.listed && p.obstacle == nil && !now.Before(p.retryAt())
}

// observeNodes brings each loan up to date with its node.
func (p *Provisioner) observeNodes(now time.Time, view View) {
	begun := map[string]bool{}
	for _, w := range p.instances {
		node, known := view.Nodes[w.Name]
		w.node = node
		if known && w.joinedAt.IsZero() {
			if w.maybeStarted {
				w.status = Status{Name: w.Name, Phase: Running}
			}
			w.joinedAt = now
			if w.Asked.After(p.failedAt) {
				p.failure = ""
			}
		}
		switch {
		case node.Connected:
			w.missingSince = time.Time{}
			if w.Asked.After(p.failedAt) && now.Sub(w.joinedAt) >= steadyAfter {
				p.failures = 0
			}
		case !w.joinedAt.IsZero() && w.missingSince.IsZero():
			w.missingSince = now
		}
		if why, refused := view.Refused[w.Name]; refused {
			w.status = Status{Name: w.Name, Phase: Ended, Reason: why}
		} else if !known && !w.awaited() {
			w.status, w.node.Drained = Status{Name: w.Name, Phase: Ended, Reason: "its node was removed"}, true
		}
		if w.ranAt.IsZero() && w.status.Phase == Running {
			w.ranAt = now
		}
		begun[w.Set] = begun[w.Set] || w.status.Phase == Running || known
	}
	for _, w := range p.instances {
		if w.timeoutFrom.IsZero() && (!view.Queued || begun[w.Set]) {
			w.timeoutFrom = now
		}
	}
}

func (p *Provisioner) provision(now time.Time, view View, sets []int) (asked []Instance) {
	if !p.mayProvision(now) {
		return nil
	}
	if p.failures > 0 { // a gang that the engine cannot supply must not keep out those that it can
		sets = slices.Sorted(slices.Values(sets))
	}
	room := view.MaxWorkers - view.Elsewhere - p.Held()
	for _, size := range sets {
		if size > room || len(asked) >= maxPerDecision {
			break
		}
		room -= size
		for set := ""; size > 0; size-- {
			name := p.newName()
			set = cmp.Or(set, name)
			asked = append(asked, Instance{name, set, now})
			p.add(asked[len(asked)-1], false)
		}
	}
	return asked
}

// retryAt is when the pause after the last failure ends.
func (p *Provisioner) retryAt() time.Time {
	if p.failures == 0 {
		return time.Time{}
	}
	return p.failedAt.Add(failureBackoff.Delay(p.failures - 1))
}

// ResetBackoff ends the pause after a failure.
func (p *Provisioner) ResetBackoff() { p.failures = 0 }

// Held counts the workers that take room in the engine, those on their way in or out included.
func (p *Provisioner) Held() int {
	held := len(p.instances)
	for _, s := range p.leftovers {
		if p.listed && s.alive() {
			held++
		}
	}
	return held
}

func (w *instance) awaited() bool { return w.joinedAt.IsZero() }

// late reports whether a worker has run for a while without joining.
func (w *instance) late(now time.Time) bool {
	return w.awaited() && !w.ranAt.IsZero() && now.Sub(w.ranAt) >= joinWait
}

func (p *Provisioner) count(picks func(*instance) bool) (n int) {
	for _, w := range p.instances {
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
