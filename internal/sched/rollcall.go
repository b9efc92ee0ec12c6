package sched

import (
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/state"
)

// A store that has gone back in time has forgotten attempts that still run, and their tasks seem to be
// waiting. To keep those from running twice, the core then holds a roll call: no node gets work until
// every node that was up has joined and ended its orphans, or has been silent for so long that it has
// paused them.
// Nor is a paused attempt resumed before then, since it may have a forgotten replacement.

const rollCallNote = "the database has gone back to an earlier state, and nothing starts until the other nodes have reported what they run"

// rollCall is the set of nodes that have yet to answer. It is empty at all other times.
type rollCall struct {
	absent   map[string]bool
	deadline timer
}

func (r *rollCall) underWay() bool { return len(r.absent) > 0 }

// beginRollCall starts a roll call of the nodes that are up and have no incarnation. The store erases
// the incarnations when it notices a rollback.
func (s *Scheduler) beginRollCall(nodes []state.NodeRecord) {
	lease := s.cfg.Lease
	s.rollCall.absent = map[string]bool{}
	for _, n := range nodes {
		if n.Incarnation == "" && !n.Down {
			s.rollCall.absent[n.Name], lease = true, max(lease, n.Lease)
		}
	}
	if s.rollCall.underWay() {
		wait := withClockMargin(lease + job.GraceAfterLease(job.MaxDuration, lease))
		s.timers.set(&s.rollCall.deadline, s.now.Add(wait), s.endRollCall)
	}
}

// becomeReady is called once a node has joined and has no orphans left.
func (s *Scheduler) becomeReady(n *node) {
	calling := s.rollCall.underWay()
	delete(s.rollCall.absent, n.Name)
	n.Incarnation, n.awaitsRollCall = n.reportedIncarnation, calling
	s.setState(n, state.NodeReady)
	if calling && !s.rollCall.underWay() {
		s.endRollCall()
	}
}

func (s *Scheduler) endRollCall() {
	s.rollCall.absent = nil
	s.timers.stop(&s.rollCall.deadline)
	for _, p := range s.partitions {
		for _, n := range p.nodes {
			if n.awaitsRollCall {
				n.awaitsRollCall = false
				n.syncOpen()
			}
			if n.staysPaused {
				n.staysPaused = false
				for _, a := range n.attemptsByID() {
					s.order(a)
				}
			}
		}
	}
}
