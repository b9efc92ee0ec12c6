package sched

import (
	"fmt"
	"time"
)

// Drain gives a node no new work until it is resumed, whatever its worker does
// meanwhile. With evict, what runs there is stopped, and waits again.
func (s *Scheduler) Drain(name string, evict bool, note string) error {
	n, err := s.knownNode(name)
	if err != nil {
		return err
	}
	s.timers.stop(&n.aside)
	s.changeAvailability(n, func() { n.Drained, n.AsideUntil, n.Note = true, time.Time{}, note })
	if evict {
		for _, a := range n.attemptsByID() {
			s.evict(a, fmt.Sprintf("node %s is being drained", name))
		}
	}
	return nil
}

// Resume offers a node again that was drained or set aside.
func (s *Scheduler) Resume(name string) error {
	n, err := s.knownNode(name)
	if err == nil {
		s.resume(n)
	}
	return err
}

func (s *Scheduler) resume(n *node) {
	s.timers.stop(&n.aside)
	s.clearSuspicion(n)
	s.changeAvailability(n, func() { n.Drained, n.AsideUntil, n.Note, n.quickFailures = false, time.Time{}, "", nil })
}

// Remove forgets a node at once. Its attempts are lost.
func (s *Scheduler) Remove(name string) {
	if n := s.nodes[name]; n != nil {
		s.remove(n, fmt.Sprintf("node %s has left", name))
	}
}

func (s *Scheduler) remove(n *node, note string) {
	s.takeDown(n, note)
	s.timers.stop(&n.aside)
	s.clearSuspicion(n)
	n.nextOffer, n.quickFailures, s.offersWithdrawn = nil, nil, true
	n.leavePartition()
	delete(s.nodes, n.Name)
	n.Deleted = true
	s.changes.nodes.put(n.Name, &n.NodeRecord)
}

func (s *Scheduler) knownNode(name string) (*node, error) {
	if n := s.nodes[name]; n != nil {
		return n, nil
	}
	return nil, notFound("there is no node named %q", name)
}
