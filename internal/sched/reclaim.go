package sched

import (
	"fmt"
	"slices"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/state"
)

// Loss is how an engine has taken a borrowed worker away.
type Loss struct {
	Note     string
	Ended    bool           // the engine knows that all the worker's processes are gone
	Shortage state.Shortage // empty unless it was ended, whole, for what it used
}

// maxShortages is how many workers may run out around a task before it is taken to be the cause.
const maxShortages = 3

func (loss Loss) explain() string {
	remedy := "write to a volume with more room, or give the pool's workers more"
	if loss.Shortage == state.OutOfMemory {
		remedy = "say how much it needs with --memory"
	}
	return fmt.Sprintf("%s (%s); %s", loss.Shortage, loss.Note, remedy)
}

// Reclaim is Remove for a node that its engine has taken away, and reports whether it
// is gone. An engine may give up a worker that still runs. An attempt that must never
// overlap its replacement then keeps the node until its lease ends: ask again later.
func (s *Scheduler) Reclaim(name string, loss Loss) (gone bool) {
	n, note := s.nodes[name], loss.Note
	if n == nil {
		return true
	}
	if loss.Shortage != "" {
		s.failForShortage(n, loss)
	}
	fenced := func(a *attempt) bool { return a.stage.spec.Fenced() }
	if loss.Ended || !slices.ContainsFunc(n.attempts, fenced) {
		s.remove(n, note)
		return true
	}
	if !n.Drained {
		s.changeAvailability(n, func() { n.Drained, n.Note = true, note })
	}
	s.lose(slices.DeleteFunc(n.attemptsByID(), fenced), note)
	return false
}

// failForShortage fails the attempts that killed their whole worker by what they used,
// or they would kill one worker after another. Of several, the culprit is not known,
// so only a task that has been present at maxShortages such deaths fails.
func (s *Scheduler) failForShortage(n *node, loss Loss) {
	for _, t := range n.lostWhileLeaving {
		t.shortages, t.lastShortage = t.shortages+1, loss.explain()
	}
	n.lostWhileLeaving = nil
	attempts := n.attemptsByID()
	inDoubt := len(attempts) > 1 || loss.Shortage == state.HostOutOfDisk
	for _, a := range attempts {
		if a.stopping() && !a.stage.failureCounted {
			continue
		}
		t := a.stage.task(a.Ordinal)
		t.suspiciousLosses++
		if inDoubt && t.suspiciousLosses < maxShortages {
			continue
		}
		// If it is being stopped, a member on another node has noticed its death first, and
		// that failure has been counted already.
		outcome := job.OutcomeFailed
		if a.stopping() {
			outcome = a.DesiredOutcome
		}
		a.ExitCode = new(job.ExitKilled)
		s.end(a, outcome, loss.explain(), s.now, 0)
		a.stage.failureCounted = false // the loss of its gang's other members must not refund this failure
	}
}

// outcomeOnLeavingNode returns the outcome of an attempt that its worker stopped because the engine wanted the worker back.
// The engine says why only afterwards, so the task is judged by the workers that it had before.
func (a *attempt) outcomeOnLeavingNode(note string) (job.Outcome, string) {
	t := a.stage.task(a.Ordinal)
	a.node.lostWhileLeaving = append(a.node.lostWhileLeaving, t)
	if a.stopping() || t.shortages+1 < maxShortages {
		return job.OutcomeLost, note
	}
	return job.OutcomeFailed, fmt.Sprintf("it has lost %d workers; the time before, %s", t.shortages+1, t.lastShortage)
}

// BeginReclaim drains a node whose worker says that its engine is taking it back.
func (s *Scheduler) BeginReclaim(name string) error { return s.Drain(name, false, ReclaimNote) }

// ReclaimNote is the note that BeginReclaim gives a node.
const ReclaimNote = "its engine is taking it back"
