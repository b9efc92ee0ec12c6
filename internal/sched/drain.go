package sched

import (
	"fmt"
	"slices"
	"time"

	"github.com/allot/allot/internal/job"
)

// Drain gives a node no new work until it is resumed, whatever its worker does
// meanwhile. With evict, what runs there is stopped, and waits again.
func (s *Scheduler) Drain(name string, evict bool, note string) error {
	n, err := s.knownNode(name)
	if err != nil {
		return err
	}
	s.timers.stop(&n.aside)
	s.restate(n, func() { n.Drained, n.AsideUntil, n.Note = true, time.Time{}, note })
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
	s.restate(n, func() { n.Drained, n.AsideUntil, n.Note, n.strikes = false, time.Time{}, "", nil })
}

// Remove forgets a node at once. Its attempts are lost.
func (s *Scheduler) Remove(name string) {
	if n := s.nodes[name]; n != nil {
		s.remove(n, fmt.Sprintf("node %s has left", name))
	}
}

// Loss is how an engine has taken a borrowed worker away.
type Loss struct {
	Note        string
	Ended       bool // the engine knows that all the worker's processes are gone
	OutOfMemory bool // it was killed, whole, for its use of memory
}

// Reclaim is Remove for a node that its engine has taken away, and reports whether it
// is gone. An engine may give up a worker that still runs. An attempt that must never
// overlap its replacement then keeps the node until its lease ends: ask again later.
func (s *Scheduler) Reclaim(name string, loss Loss) (gone bool) {
	n, note := s.nodes[name], loss.Note
	if n == nil {
		return true
	}
	if loss.OutOfMemory {
		s.failForMemory(n, note)
	}
	exclusive := func(a *attempt) bool { return a.stage.spec.Fenced() }
	if loss.Ended || !slices.ContainsFunc(n.attempts, exclusive) {
		s.remove(n, note)
		return true
	}
	if !n.Drained {
		s.restate(n, func() { n.Drained, n.Note = true, note })
	}
	s.lose(slices.DeleteFunc(n.attemptsByID(), exclusive), note)
	return false
}

// failForMemory fails the attempts that killed their whole worker by their use of memory,
// or they would kill one worker after another. Of several, the culprit is not known,
// so only a task that has been present at maxMemoryLosses such deaths fails.
func (s *Scheduler) failForMemory(n *node, note string) {
	const maxMemoryLosses, killed = 3, 128 + 9
	attempts := n.attemptsByID()
	for _, a := range attempts {
		if a.stopping() && !a.stage.charged {
			continue
		}
		t := a.stage.task(a.Ordinal)
		if t.suspiciousLosses++; len(attempts) > 1 && t.suspiciousLosses < maxMemoryLosses {
			continue
		}
		// If it is being stopped, a member on another node has noticed its death first, and
		// the gang has been charged already.
		outcome := job.OutcomeFailed
		if a.stopping() {
			outcome = a.Verdict
		}
		a.ExitCode = new(killed)
		s.end(a, outcome, "its whole worker ran out of memory ("+note+"); say how much it needs with --memory", s.now, 0)
		a.stage.charged = false // the loss of its gang's other members excuses nothing
	}
}

func (s *Scheduler) remove(n *node, note string) {
	s.takeDown(n, note)
	s.timers.stop(&n.aside)
	s.clearSuspicion(n)
	n.nextOffer, n.strikes, s.offersWithdrawn = nil, nil, true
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
