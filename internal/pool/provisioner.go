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
	// steadyAfter is how long a worker must have served to show that its engine is healthy.
	steadyAfter = 30 * time.Second
	// rejoinWait is how long a worker that has joined and has no tasks may stay disconnected.
	rejoinWait = 15 * time.Second
	// joinWait is how long a worker that runs may take to join before it counts as late.
	joinWait = 15 * time.Second
	// withdrawAfter is how long a pending worker is kept once no work waits for it, since more work may
	// come.
	withdrawAfter = 5 * time.Second
	// slowAfter is how long other pools and evictions wait for a worker that has been asked for, before
	// they step in.
	slowAfter = 30 * time.Second
	// maxPerDecision bounds the workers that one decision provisions. A gang's set is never split, and so
	// may pass it.
	maxPerDecision = 32
)

// Instance is the stored record of one provisioned worker. It is stored before the engine is asked for
// the worker, and deleted when the worker is removed.
type Instance struct {
	Name string
	// Set is shared by the workers that were provisioned together for a gang. It is the name of the first
	// of them.
	Set   string
	Asked time.Time
}

// Policy is what a pool's settings say about provisioning.
type Policy struct {
	MaxWorkers   int
	Idle         time.Duration
	StartTimeout time.Duration
	// Queued says that a request earns its place in the engine's queue by waiting, so that it should not
	// be given up for being slow. StartTimeout then counts only from when the first worker of its set
	// runs.
	Queued bool
}

// View is what a Provisioner is told of the cluster at the moment of a decision.
type View struct {
	Policy // zero if the pool is retiring
	// Size is the size of each worker.
	Size Size
	// Retiring says to provision no more, and to remove each worker once it has no tasks.
	Retiring bool
	// Obstacle, if set, is why a new worker could not join the server. None is provisioned while it lasts.
	Obstacle error
	// Plan tells the core the pool's supply, and returns the core's plan: which workers the waiting work
	// needs, and which are unwanted or idle.
	Plan  func(state.Supply) state.PoolPlan
	Nodes map[string]Node
	// Refused says why the server has turned workers away, by name.
	Refused map[string]string
	// Elsewhere counts the workers that the pool still has under earlier settings of its engine. They
	// count against MaxWorkers.
	Elsewhere int
}

// Node is a provisioned worker as the core knows it.
type Node struct {
	Connected bool
	Drained   bool
	Reclaimed bool // its worker has said that the engine is taking it back
	Tasks     int
}

// Decision is what a Provisioner wants changed. The server must store it, and remove its nodes from the
// core, before anything else changes the cluster.
type Decision struct {
	Remove    []Removal
	Provision []Instance // to be started in this order
}

// Removal ends an instance.
type Removal struct {
	Name, Why string
	Dead      bool // see Status
	Shortage  state.Shortage
}

// Provisioner makes every decision about the workers of one engine. It is a state machine with no clock
// or I/O.
//
// Each worker that it knows is either an instance, which is stored and wanted, or a leftover, which is
// to be stopped. Whatever the engine lists that is not an instance becomes a leftover. So a worker is
// removed by forgetting its instance, and a crash at any point leaks nothing.
//
// Nothing is provisioned unless the last listing succeeded, there is no obstacle, and the back-off
// after the last failure is over.
type Provisioner struct {
	newName   func() string
	instances []*instance // the oldest first
	leftovers []*leftover

	listed   bool   // the engine answered when it was last asked
	outage   string // why it did not, or ""
	obstacle error
	refusal  string // the engine's answer to a failed dry run; it is shown, but blocks nothing

	failures  int
	failure   string // the last failure, until a worker that was asked for after it has joined
	failedAt  time.Time
	surplusAt time.Time // since when more workers have been on their way than are wanted
	wanted    int
}

// instance is an Instance with what has been seen of its worker. It is awaited until its node joins.
// Once its status is Ended it stays so, unless it is maybeStarted and joins after all.
type instance struct {
	Instance
	status       Status
	maybeStarted bool // its Start failed, but may have created it all the same
	unstarted    bool // the engine was never asked for it
	inherited    bool // it is an earlier server's, and the engine has not listed it since
	node         Node

	timeoutFrom  time.Time // from when StartTimeout counts; zero while it does not
	ranAt        time.Time // when it was first seen to run
	joinedAt     time.Time
	keptSince    time.Time // since when it has been kept without tasks, for a gang whose other workers are on their way
	missingSince time.Time // since when it has not been connected, if it has joined
}

// NewProvisioner returns a provisioner that takes over the stored instances. newName must never return
// the same name twice.
func NewProvisioner(instances []Instance, newName func() string) *Provisioner {
	p := &Provisioner{newName: newName}
	for _, stored := range instances {
		p.add(stored, true)
	}
	return p
}

// add tracks an instance, which counts as Pending until the engine lists it.
func (p *Provisioner) add(stored Instance, inherited bool) {
	p.instances = append(p.instances, &instance{Instance: stored, status: Status{Name: stored.Name, Phase: Pending}, inherited: inherited})
}

// Listed records the result of an Engine.List. No Start may have been under way during that call, since
// an instance that is missing from it is taken to have ended.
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

// Unreachable records that the engine could not be asked. Its workers go on serving.
func (p *Provisioner) Unreachable(err error) { p.listed, p.outage = false, err.Error() }

// Checked records the result of a dry run.
func (p *Provisioner) Checked(err error) {
	p.refusal = ""
	if err != nil {
		p.refusal = err.Error()
	}
}

// StartFailed records that the first of instances could not be started, and that the others were not
// tried.
func (p *Provisioner) StartFailed(instances []Instance, err error) {
	for _, w := range p.instances {
		if i := slices.Index(instances, w.Instance); i >= 0 {
			w.status, w.maybeStarted, w.unstarted = Status{Name: w.Name, Phase: Ended, Reason: err.Error()}, i == 0, i > 0
		}
	}
}

// Decide returns the workers to remove and to provision now.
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

// plan asks the core which workers the waiting work needs.
func (p *Provisioner) plan(now time.Time, view View) state.PoolPlan {
	supply := p.Supply(now)
	if view.Retiring {
		return state.PoolPlan{Unwanted: supply.Coming}
	}
	if !supply.Stalled || !p.mayProvision(now) {
		return view.Plan(supply)
	}
	// The pool is stalled only because its engine is slow, so new work may as well join the engine's
	// queue. Ask for the sets as if it were not stalled, and then tell the core the truth.
	sets := view.Plan(state.Supply{Coming: supply.Coming}).Sets
	plan := view.Plan(supply)
	plan.Sets = sets
	return plan
}

// Supply tells the core how many workers are on their way, and whether it should count on them.
func (p *Provisioner) Supply(now time.Time) state.Supply {
	_, reason := p.state(now)
	slow := p.count(func(w *instance) bool { return w.awaited() && now.Sub(w.Asked) >= slowAfter }) > 0
	return state.Supply{Coming: p.count((*instance).awaited), Stalled: slow || !p.mayProvision(now), Note: reason}
}

func (p *Provisioner) mayProvision(now time.Time) bool {
	return p.listed && p.obstacle == nil && !now.Before(p.retryAt())
}

// observeNodes brings each instance up to date with its node in the core, and starts the timeouts that
// are due.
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

// provision adds instances for the sets, each of which is a number of workers that are needed together.
// It stops at the first set for which MaxWorkers has no room.
func (p *Provisioner) provision(now time.Time, view View, sets []int) (asked []Instance) {
	if !p.mayProvision(now) {
		return nil
	}
	if p.failures > 0 { // smallest first: a gang that the engine cannot supply must not keep out those that it can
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

// awaited reports whether the worker has yet to join.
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
