package sched

import "github.com/allot/allot/internal/ordered"

// gate bounds how many jobs of a queue or a user may be under way. A job starts
// nothing until it has passed all its gates.
type gate struct {
	owner   string
	limit   int // zero for none
	passed  int
	waiting ordered.Tree[*jobState, ordered.None]
}

func (g *gate) full() bool { return g.passed >= g.limit }

func (j *jobState) Before(other *jobState) bool {
	return ticket{priority: j.Priority, job: j.ID}.compare(ticket{priority: other.Priority, job: other.ID}) < 0
}

func (s *Scheduler) gates(j *jobState) (gates []*gate) {
	for q := j.leaf; q != nil; q = q.parent {
		if q.running.limit > 0 {
			gates = append(gates, &q.running)
		}
	}
	if user := j.Owner.Name; s.cfg.Queues.MaxRunningJobsOf(user) > 0 {
		if s.queues.users[user] == nil {
			s.queues.users[user] = &gate{owner: "user " + user, limit: s.cfg.Queues.MaxRunningJobsOf(user)}
		}
		gates = append(gates, s.queues.users[user])
	}
	return gates
}

// seekAdmission lines j up at its gates, unless it awaits another job. One that
// has already started or passed does so whatever the limits.
func (s *Scheduler) seekAdmission(j *jobState) {
	switch gates := s.gates(j); {
	case len(j.Awaits) > 0:
	case len(gates) == 0 || !j.Started.IsZero() || j.readmit:
		j.pass(gates)
	default:
		j.waitAt(gates[0])
		s.opened = append(s.opened, gates[0])
	}
}

func (j *jobState) pass(gates []*gate) {
	j.admitted, j.readmit = true, true
	for _, g := range gates {
		g.passed++
	}
}

// waitAt moves j to the line at g, or with nil out of any.
func (j *jobState) waitAt(g *gate) {
	if j.heldAt != nil {
		j.heldAt.waiting.Remove(&j.entry)
	}
	if j.heldAt = g; g != nil {
		g.waiting.Put(&j.entry, j, ordered.None{})
	}
}

func (s *Scheduler) endAdmission(j *jobState) {
	j.waitAt(nil)
	if j.admitted {
		j.admitted = false
		for _, g := range s.gates(j) {
			g.passed--
			s.opened = append(s.opened, g)
		}
	}
}

// admit lets waiting jobs through the gates that have room, by priority and then by age.
func (s *Scheduler) admit() {
	var ready ordered.Tree[*jobState, ordered.None]
	call := func(g *gate) {
		if j := g.waiting.First(); j != nil && !g.full() {
			g.waiting.Remove(&j.entry)
			ready.Put(&j.entry, j, ordered.None{})
		}
	}
	for _, g := range s.opened {
		call(g)
	}
	s.opened = nil
	for j := ready.First(); j != nil; j = ready.First() {
		ready.Remove(&j.entry)
		from := j.heldAt
		s.tryGates(j)
		call(from)
	}
}

func (s *Scheduler) tryGates(j *jobState) {
	gates := s.gates(j)
	for _, g := range gates {
		if g.full() {
			j.waitAt(g)
			return
		}
	}
	j.waitAt(nil)
	j.pass(gates)
	for _, st := range j.stages {
		s.restartClock(st)
		s.syncDemands(st)
	}
}
