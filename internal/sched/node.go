package sched

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/allot/allot/internal/job"
	"github.com/allot/allot/internal/place"
)

// NodeState says whether a node takes work.
type NodeState string

// The states of a node.
const (
	NodeReady NodeState = "ready"
	NodeAway  NodeState = "away" // its worker is not connected, or is ending strays; it keeps its attempts
	NodeDown  NodeState = "down" // it has no attempts, and the queues do not count on it
)

// Report is what a worker knows as it joins.
type Report struct {
	// Ledger names the worker's unbroken memory of its attempts. While it stays
	// the same, an attempt missing from Attempts never began, and is ordered
	// again. Once it differs, such an attempt may have run, and is lost.
	Ledger   string
	Attempts []job.AttemptID // running, or ended with a result not yet acknowledged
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

	freed bool     // it is in its partition's list
	woke  []*shape // by it alone, in this dispatch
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
		s.lastNode++
		n = s.addNode(NodeRecord{NodeSpec: spec, Seq: s.lastNode})
	} else if !sameOffer(n.NodeSpec, spec) {
		s.refit(n, spec)
	}
	if n.Ledger != report.Ledger {
		known := map[job.AttemptID]bool{}
		for _, id := range report.Attempts {
			known[id] = true
		}
		forgotten := slices.DeleteFunc(n.attemptsByID(), func(a *attempt) bool { return known[a.ID] })
		s.lose(forgotten, fmt.Sprintf("node %s came back without it", n.Name))
	}
	n.Host, n.Ledger = spec.Host, report.Ledger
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
		s.setState(n, NodeReady)
	}
	s.changes.nodes.put(n.Name, &n.NodeRecord)
	return nil
}

func (s *Scheduler) strayEnded(name string, id job.AttemptID) {
	if n := s.nodes[name]; n != nil && n.strays[id] {
		if delete(n.strays, id); len(n.strays) == 0 {
			s.setState(n, NodeReady)
		}
	}
}

// Disconnect says that a node's worker is gone. The node gets no new work, and its
// attempts are lost one lease after lastHeard. With no attempts it is down at once.
func (s *Scheduler) Disconnect(name string, lastHeard time.Time) {
	n := s.nodes[name]
	if n == nil || n.state == NodeDown {
		return
	}
	n.strays = nil
	if len(n.attempts) == 0 || !lastHeard.Add(s.cfg.Lease).After(s.now) {
		s.expire(n)
	} else {
		s.startLease(n, lastHeard)
	}
}

func (s *Scheduler) startLease(n *node, from time.Time) {
	s.setState(n, NodeAway)
	s.timers.set(&n.lease, from.Add(s.cfg.Lease), func() { s.expire(n) })
}

func (s *Scheduler) expire(n *node) {
	s.takeDown(n, fmt.Sprintf("node %s was silent for its lease of %s", n.Name, job.FormatDuration(s.cfg.Lease)))
}

// Remove forgets a node at once. Its attempts are lost.
func (s *Scheduler) Remove(name string) {
	if n := s.nodes[name]; n != nil {
		s.takeDown(n, fmt.Sprintf("node %s has left", name))
		n.leavePartition()
		delete(s.nodes, name)
		n.Deleted = true
	}
}

func (s *Scheduler) takeDown(n *node, note string) {
	s.timers.stop(&n.lease)
	s.setState(n, NodeDown)
	s.lose(n.attemptsByID(), note)
	s.changes.nodes.put(n.Name, &n.NodeRecord)
}

func (s *Scheduler) setState(n *node, state NodeState) {
	p, down := n.partition, state == NodeDown
	switch {
	case state == n.state:
		return
	case down:
		p.resize(n.Capacity, -1)
		for len(n.holds) > 0 {
			s.dropHold(n.holds[0])
		}
	case n.state == NodeDown:
		p.resize(n.Capacity, +1)
	}
	n.state, n.Down = state, down
	n.books.SetOpen(state == NodeReady)
	n.markFreed()
	n.markHoldsStale()
	p.unreviewed, p.released = true, true
	p.holdVersion++
}

// addNode adds a node that is down.
func (s *Scheduler) addNode(record NodeRecord) *node {
	n := &node{NodeRecord: record, state: NodeDown}
	n.Down, s.nodes[n.Name] = true, n
	n.enter(s.partition(n.Partition))
	return n
}

func (n *node) enter(p *partition) {
	at, _ := slices.BinarySearchFunc(p.nodes, n, compareSeq)
	n.partition, p.nodes = p, slices.Insert(p.nodes, at, n)
	n.books = p.cluster.Add(n.Name, n.Seq, n.Labels, n.Capacity)
	n.ideal = p.ideal.Add(n.Name, n.Seq, n.Labels, n.Capacity)
	n.ideal.SetOpen(true)
	p.idealVersion++
}

func (n *node) leavePartition() {
	p := n.partition
	p.nodes, p.freed, n.freed = without(p.nodes, n), without(p.freed, n), false
	p.cluster.Remove(n.books)
	p.ideal.Remove(n.ideal)
	p.idealVersion++
	for _, sh := range p.waiting {
		sh.wake() // a gang may now share devices
	}
}

// refit gives a node a new offer. An attempt stays if its devices do.
func (s *Scheduler) refit(n *node, spec NodeSpec) {
	s.setState(n, NodeDown)
	probe := place.NewCluster(s.cfg.Placement).Add(spec.Name, n.Seq, nil, spec.Capacity)
	s.lose(slices.DeleteFunc(n.attemptsByID(), func(a *attempt) bool {
		_, err := probe.Seat(a.seat.Request, a.Devices)
		return err == nil && spec.Partition == n.Partition
	}), fmt.Sprintf("node %s came back without its devices, or in another partition", n.Name))

	n.leavePartition()
	n.NodeSpec = spec
	n.enter(s.partition(spec.Partition))
	for _, a := range n.attempts {
		a.seat, _ = n.books.Seat(a.seat.Request, a.Devices)
		a.seat.Take()
	}
}

func sameOffer(a, b NodeSpec) bool {
	return a.Partition == b.Partition && maps.Equal(a.Labels, b.Labels) && a.Capacity.CPUs == b.Capacity.CPUs &&
		a.Capacity.Memory == b.Capacity.Memory && slices.Equal(a.Capacity.Devices, b.Capacity.Devices)
}

func compareSeq(a, b *node) int { return cmp.Compare(a.Seq, b.Seq) }

func (n *node) attemptsByID() []*attempt {
	return slices.SortedFunc(slices.Values(n.attempts), func(a, b *attempt) int { return cmp.Compare(a.ID, b.ID) })
}
