package sched

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/allot/allot/internal/job"
	"github.com/allot/allot/internal/place"
	"github.com/allot/allot/internal/resource"
)

// NodeState says whether a node takes work.
type NodeState string

// The states of a node.
const (
	NodeReady NodeState = "ready"
	NodeAway  NodeState = "away" // its worker is not connected, or is ending strays; it keeps its attempts
	NodeDown  NodeState = "down" // it has no attempts, and the queues do not count on it

	// These are shown in place of the above.
	NodeDraining NodeState = "draining"
	NodeDrained  NodeState = "drained"
	NodeSetAside NodeState = "set-aside"
	NodeSuspect  NodeState = "suspect"
)

// Report is what a worker knows as it joins.
type Report struct {
	// Ledger names the worker's unbroken memory of its attempts. While it stays
	// the same, an attempt missing from Attempts never began, and is ordered
	// again. Once it differs, such an attempt may have run, and is lost.
	Ledger   string
	Attempts []job.AttemptID // running, or ended with a result not yet acknowledged
	Lease    time.Duration   // the one that it has been told, which a reload may shorten before it hears
	// Conditions are as in Observe.
	Conditions Conditions
}

type node struct {
	NodeRecord
	state     NodeState
	partition *partition
	books     *place.Node // in the partition's cluster
	ideal     *place.Node // in its ideal cluster

	attempts bag[*attempt]
	holds    []*hold
	strays   map[job.AttemptID]bool // still run there, although they have been given up
	lease    timer
	recalled []*task // lost there as it was leaving, before its engine said why

	reportedLedger string // stored only once it has answered a roll call, so that a restart calls it again
	awaitsRollCall bool   // it is ready, but other nodes have yet to answer

	strikes     []strike
	lastFailure string
	aside       timer
	suspicion   timer // set while it is a suspect

	launchFaults    int // times in a row that it was set aside for failing to start an attempt
	lastLaunchFault time.Time

	nextOffer *NodeSpec // what its worker now offers, while attempts run that this has no place for

	unfit            string
	stuck            []Stuck
	deviceConditions []DeviceCondition
	devices          []deviceState // parallel to Capacity.Devices; nil while all are well
	idleSince        time.Time

	counted resource.Vector // its part of its partition's total, or nil
	freed   bool            // it is in its partition's list
}

// Join adds a node, or takes it back. Reported attempts that are not current are
// strays: each gets an order to stop, and the node is offered only once all have
// been through Finish.
func (s *Scheduler) Join(spec NodeSpec, report Report) error {
	if spec.Name == "" {
		return errors.New("a node needs a name")
	}
	if err := spec.Capacity.Validate(); err != nil {
		return fmt.Errorf("node %s: %w", spec.Name, err)
	}
	n := s.nodes[spec.Name]
	if n == nil {
		s.acquaint(spec)
		s.lastNode++
		n = s.addNode(NodeRecord{NodeSpec: spec, Seq: s.lastNode})
	}
	known := map[job.AttemptID]bool{}
	for _, id := range report.Attempts {
		known[id] = true
	}
	began := func(a *attempt) bool { return known[a.ID] }
	if n.Ledger != report.Ledger {
		s.lose(slices.DeleteFunc(n.attemptsByID(), began), fmt.Sprintf("node %s came back without it", n.Name))
	}
	n.deviceConditions = report.Conditions.Devices
	s.changeOffer(n, spec, began)
	if len(n.attempts) > 0 {
		report.Lease = max(report.Lease, n.Lease) // their supervisors may never hear of a shorter one
	}
	n.Host, n.Lease, n.reportedLedger = spec.Host, report.Lease, report.Ledger
	if !s.rollCall.absent[n.Name] {
		n.Ledger = report.Ledger
	}
	s.observe(n, report.Conditions)
	for _, a := range n.attemptsByID() {
		s.order(a)
	}

	n.strays = map[job.AttemptID]bool{}
	for _, id := range report.Attempts {
		if s.current(n.Name, id) == nil {
			n.strays[id] = true
			stray := AttemptRecord{ID: id, Seat: Seat{Node: n.Name}, Verdict: job.OutcomeLost, Note: "it had been given up as lost"}
			s.changes.strays = append(s.changes.strays, Order{Attempt: stray})
		}
	}
	s.timers.stop(&n.lease)
	if len(n.strays) > 0 {
		s.setState(n, NodeAway)
	} else {
		s.becomeReady(n)
	}
	s.changes.nodes.put(n.Name, &n.NodeRecord)
	return nil
}

func (s *Scheduler) strayEnded(name string, id job.AttemptID) {
	if n := s.nodes[name]; n != nil && n.strays[id] {
		if delete(n.strays, id); len(n.strays) == 0 {
			s.becomeReady(n)
		}
	}
}

// offered reports whether n may be given work.
func (n *node) offered() bool {
	return n.state == NodeReady && !n.withheld() && !n.suspect() && !n.awaitsRollCall
}

// withheld reports whether n is to get no work for long enough that nothing should wait for it.
func (n *node) withheld() bool {
	return n.Drained || !n.AsideUntil.IsZero() || n.unfit != "" || n.nextOffer != nil
}

func (n *node) shownState() NodeState {
	switch {
	case (n.Drained || n.nextOffer != nil) && len(n.attempts) > 0:
		return NodeDraining
	case n.Drained:
		return NodeDrained
	case n.withheld() && n.state == NodeReady:
		return NodeSetAside
	case n.suspect() && n.state == NodeReady:
		return NodeSuspect
	}
	return n.state
}

func (s *Scheduler) setState(n *node, state NodeState) {
	if state != n.state {
		s.restate(n, func() { n.state, n.Down = state, state == NodeDown })
	}
}

// restate makes a change to whether n takes work, with all that follows from it.
func (s *Scheduler) restate(n *node, change func()) {
	change()
	n.recount()
	for len(n.holds) > 0 && (n.Down || n.withheld()) {
		s.dropHold(n.holds[0])
	}
	n.reopen()
	s.changes.nodes.put(n.Name, &n.NodeRecord)
}

// reopen has placement follow a change in whether n is offered.
func (n *node) reopen() {
	n.books.SetOpen(n.offered())
	n.reconsider()
}

// reconsider follows a change in what n offers.
func (n *node) reconsider() {
	n.markFreed()
	n.markHoldsStale()
	p := n.partition
	p.unreviewed, p.released = true, true
	p.holdVersion++
}

// recount has the queues count on n until it is down, or is withheld and empty. A
// borrowed node is counted with its pool.
func (n *node) recount() {
	switch counts := !n.Down && n.Pool == "" && (!n.withheld() || len(n.attempts) > 0); {
	case !counts:
		n.uncount()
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

func (n *node) uncount() {
	if n.counted != nil {
		n.partition.resize(n.counted, -1)
		n.counted = nil
	}
}

// addNode adds a node that is down.
func (s *Scheduler) addNode(record NodeRecord) *node {
	n := &node{NodeRecord: record, state: NodeDown, idleSince: s.now}
	n.Down, s.nodes[n.Name] = true, n
	n.enter(s.partition(n.Partition))
	s.observeDevices(n, nil)
	return n
}

func (n *node) enter(p *partition) {
	at, _ := slices.BinarySearchFunc(p.nodes, n, compareSeq)
	n.partition, p.nodes = p, slices.Insert(p.nodes, at, n)
	n.books = p.cluster.Add(n.offer(), n.Seq)
	n.devices = nil
	ideal := n.offer()
	ideal.Until, ideal.Outdated = time.Time{}, false // a job may wait for the upgrade
	if n.pool() != nil {
		ideal.Until = n.pool().endsAfter(idealTime)
	}
	n.ideal = p.ideal.Add(ideal, n.Seq)
	n.ideal.SetOpen(true)
	p.idealVersion++
	n.pool().count(+1)
}

func (n *node) leavePartition() {
	p := n.partition
	p.nodes, p.freed, n.freed = without(p.nodes, n), without(p.freed, n), false
	p.cluster.Remove(n.books)
	p.ideal.Remove(n.ideal)
	p.idealVersion++
	n.pool().count(-1)
	for _, l := range p.lanes {
		if l.shape.placer.Spread != place.SharedDevices {
			l.refresh() // its gang may now have to share devices
		}
	}
}

func compareSeq(a, b *node) int { return cmp.Compare(a.Seq, b.Seq) }

func (n *node) attemptsByID() []*attempt {
	return slices.SortedFunc(slices.Values(n.attempts), func(a, b *attempt) int { return cmp.Compare(a.ID, b.ID) })
}
