package sched

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/sched/place"
)

// Report is what a worker knows as it joins.
type Report struct {
	// Incarnation changes whenever the worker may have forgotten an attempt that it began. While it stays
	// the same, an attempt that is missing from Attempts never began, and is ordered again. Once it
	// differs, such an attempt may have run, and is lost.
	Incarnation string
	Attempts    []job.AttemptID // running, or ended with a result not yet acknowledged
	Lease       time.Duration   // as the worker was told, which may differ from the setting after a reload
	LeaseEnded  bool            // its last lease has ended, so its attempts may be paused
	// Conditions are as in Observe.
	Conditions Conditions
}

// node is a worker's capacity, with the attempts and holds on it. The placements of exactly these
// attempts are allocated in resources, and those of exactly these holds are held there. resources is
// open if and only if the node is schedulable. A node that is down has no attempts and no holds.
type node struct {
	state.NodeRecord
	state     state.NodeState
	partition *partition
	resources *place.Node // its entry in partition.cluster
	potential *place.Node // its entry in partition.potential

	attempts         indexedSet[*attempt]
	holds            []*hold
	orphans          map[job.AttemptID]bool // attempts that still run there, although they have been given up
	lease            timer
	lostWhileLeaving []*task // until its engine says why it took the node back

	reportedIncarnation string // stored only once it has answered a roll call, so that a restart calls it again
	staysPaused         bool   // its attempts are not ordered, and so not resumed, until the roll call ends
	awaitsRollCall      bool   // it is ready, but other nodes have yet to answer

	quickFailures []quickFailure
	lastFailure   string
	aside         timer
	suspicion     timer // set while it is a suspect

	launchFaults    int // times in a row that it was set aside for failing to start an attempt
	lastLaunchFault time.Time

	nextOffer *state.NodeSpec // the worker's new offer, while it has no place for attempts that run

	maintenance      *booking // while that is closed
	unfit            string
	stuck            []Stuck
	deviceConditions []DeviceCondition
	devices          []deviceState // parallel to Capacity.Devices; nil while all are well
	idleSince        time.Time

	counted resource.Vector // what it adds to partition.total; nil if it is not counted
	freed   bool            // it is in partition.freed
}

// Join adds a node, or takes one back. A reported attempt that the core does not have running there is
// an orphan. Each orphan gets an order to stop, and the node gets work only once Finish has been called
// for them all.
func (s *Scheduler) Join(spec state.NodeSpec, report Report) error {
	if spec.Name == "" {
		return errors.New("a node needs a name")
	}
	if err := spec.Capacity.Validate(); err != nil {
		return fmt.Errorf("node %s: %w", spec.Name, err)
	}
	n := s.nodes[spec.Name]
	if n == nil {
		s.register(spec)
		s.lastNode++
		n = s.addNode(state.NodeRecord{NodeSpec: spec, Seq: s.lastNode})
	}
	known := map[job.AttemptID]bool{}
	for _, id := range report.Attempts {
		known[id] = true
	}
	began := func(a *attempt) bool { return known[a.ID] }
	if n.Incarnation != report.Incarnation {
		s.lose(slices.DeleteFunc(n.attemptsByID(), began), fmt.Sprintf("node %s came back without it", n.Name))
	}
	n.deviceConditions = report.Conditions.Devices
	s.changeOffer(n, spec, began)
	if len(n.attempts) > 0 {
		report.Lease = max(report.Lease, n.Lease) // their supervisors may never hear of a shorter one
	}
	n.Host, n.Lease, n.reportedIncarnation = spec.Host, report.Lease, report.Incarnation
	if !s.rollCall.absent[n.Name] {
		n.Incarnation = report.Incarnation
	}
	n.staysPaused = s.rollCall.underWay() && (n.staysPaused || report.LeaseEnded)
	s.observe(n, report.Conditions)
	for _, a := range n.attemptsByID() {
		s.order(a)
		s.forgetIdleness(a)
		a.silentSince = time.Time{}
	}

	n.orphans = map[job.AttemptID]bool{}
	for _, id := range report.Attempts {
		if s.current(n.Name, id) == nil {
			n.orphans[id] = true
			orphan := state.AttemptRecord{ID: id, Placement: state.Placement{Node: n.Name}, DesiredOutcome: job.OutcomeLost, Note: "it had been given up as lost"}
			s.changes.orphans = append(s.changes.orphans, state.Order{Attempt: orphan})
		}
	}
	s.timers.stop(&n.lease)
	if len(n.orphans) > 0 {
		s.setState(n, state.NodeAway)
	} else {
		s.becomeReady(n)
	}
	s.changes.nodes.put(n.Name, &n.NodeRecord)
	return nil
}

func (s *Scheduler) orphanEnded(name string, id job.AttemptID) {
	if n := s.nodes[name]; n != nil && n.orphans[id] {
		delete(n.orphans, id)
		if len(n.orphans) == 0 {
			s.becomeReady(n)
		}
	}
}

// schedulable reports whether n may be given work.
func (n *node) schedulable() bool {
	return n.state == state.NodeReady && !n.cordoned() && !n.suspect() && !n.awaitsRollCall
}

// cordoned reports whether n will get no work for so long that nothing should wait for it.
func (n *node) cordoned() bool { return n.withdrawn() || n.maintenance != nil }

// withdrawn reports whether n is cordoned for a reason other than a booking.
func (n *node) withdrawn() bool {
	return n.Drained || !n.AsideUntil.IsZero() || n.unfit != "" || n.nextOffer != nil
}

func (n *node) shownState() state.NodeState {
	switch {
	case (n.Drained || n.maintenance != nil || n.nextOffer != nil) && len(n.attempts) > 0:
		return state.NodeDraining
	case n.Drained || n.maintenance != nil:
		return state.NodeDrained
	case n.cordoned() && n.state == state.NodeReady:
		return state.NodeSetAside
	case n.suspect() && n.state == state.NodeReady:
		return state.NodeSuspect
	}
	return n.state
}

func (s *Scheduler) setState(n *node, next state.NodeState) {
	if next != n.state {
		s.changeAvailability(n, func() { n.state, n.Down = next, next == state.NodeDown })
	}
}

// changeAvailability runs change, which alters whether n takes work, and then updates all that depends
// on that.
func (s *Scheduler) changeAvailability(n *node, change func()) {
	change()
	n.syncTotal()
	for len(n.holds) > 0 && (n.Down || n.cordoned()) {
		s.dropHold(n.holds[0])
	}
	n.syncOpen()
	s.noteRoomChanged(n)
	s.changes.nodes.put(n.Name, &n.NodeRecord)
}

// syncOpen opens or closes n for placement, according to schedulable.
func (n *node) syncOpen() {
	n.resources.SetOpen(n.schedulable())
	n.offerChanged()
}

// offerChanged invalidates what is cached about n's room.
func (n *node) offerChanged() {
	n.markFreed()
	n.markHoldsStale()
	p := n.partition
	p.preemptionDue, p.released = true, true
	p.holdVersion++
}

// syncTotal adds n to the total that the queues divide, or removes it. A node counts unless it is down,
// or is cordoned and empty. A pool's node is counted with its pool instead.
func (n *node) syncTotal() {
	switch counts := !n.Down && n.Pool == "" && (!n.cordoned() || len(n.attempts) > 0); {
	case !counts:
		n.removeFromTotal()
	case n.counted == nil:
		n.counted = n.Capacity.Vector()
		for at, d := range n.devices {
			if d.withdrawn() {
				n.counted[n.Capacity.Devices[at].Name] -= resource.One
			}
		}
		n.partition.resize(n.counted, +1)
	}
}

func (n *node) removeFromTotal() {
	if n.counted != nil {
		n.partition.resize(n.counted, -1)
		n.counted = nil
	}
}

// addNode adds a node that is down.
func (s *Scheduler) addNode(record state.NodeRecord) *node {
	n := &node{NodeRecord: record, state: state.NodeDown, idleSince: s.now}
	n.Down, s.nodes[n.Name] = true, n
	n.enter(s.partition(n.Partition))
	s.observeDevices(n, nil)
	s.syncBooked(n)
	return n
}

func (n *node) enter(p *partition) {
	at, _ := slices.BinarySearchFunc(p.nodes, n, compareSeq)
	n.partition, p.nodes = p, slices.Insert(p.nodes, at, n)
	n.resources = p.cluster.Add(offerOf(n.NodeSpec), n.Seq)
	n.devices = nil
	potential := offerOf(n.NodeSpec)
	potential.RunsImages = n.RunsImages || n.Outdated
	potential.Until, potential.Outdated = time.Time{}, false // a job may wait for the upgrade
	if n.pool() != nil {
		potential.Until = n.pool().endsAfter(potentialTime)
	}
	n.potential = p.potential.Add(potential, n.Seq)
	n.potential.SetOpen(true)
	p.potentialVersion++
	n.pool().count(+1)
}

func (n *node) leavePartition() {
	p := n.partition
	p.nodes, p.freed, n.freed = without(p.nodes, n), without(p.freed, n), false
	p.cluster.Remove(n.resources)
	p.potential.Remove(n.potential)
	p.potentialVersion++
	n.pool().count(-1)
	for _, class := range p.classes {
		if class.shape.placer.Spread != place.SharedDevices {
			class.markUntried() // its gang may now have to share devices
		}
	}
}

func compareSeq(a, b *node) int { return cmp.Compare(a.Seq, b.Seq) }

func (n *node) attemptsByID() []*attempt {
	return slices.SortedFunc(slices.Values(n.attempts), func(a, b *attempt) int { return cmp.Compare(a.ID, b.ID) })
}
