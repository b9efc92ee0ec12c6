package sched

import (
	"fmt"
	"slices"
	"time"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/state"
)

// Disconnect says that a node's worker is gone. The node gets no new work, and each attempt is lost
// once the node has been silent since lastHeard for as long as silenceAllowed says. A node with no
// attempts is down at once.
func (s *Scheduler) Disconnect(name string, lastHeard time.Time) {
	if n := s.nodes[name]; n != nil && n.state != state.NodeDown {
		n.orphans = nil
		s.startLease(n, lastHeard)
		s.expire(n, lastHeard)
	}
}

func (s *Scheduler) startLease(n *node, lastHeard time.Time) {
	s.setState(n, state.NodeAway)
	s.timers.set(&n.lease, lastHeard.Add(s.cfg.Lease), func() { s.expire(n, lastHeard) })
}

// expire gives up those attempts of a silent node that have waited long enough, and sets a timer for
// the rest.
func (s *Scheduler) expire(n *node, lastHeard time.Time) {
	note := fmt.Sprintf("node %s was silent for its lease of %s", n.Name, job.FormatDuration(s.cfg.Lease))
	next := never
	overdue := slices.DeleteFunc(n.attemptsByID(), func(a *attempt) bool {
		at := lastHeard.Add(s.silenceAllowed(a))
		if at.After(s.now) {
			next = earlier(next, at)
		}
		return at.After(s.now)
	})
	if until := s.rollCall.deadline.at; s.rollCall.absent[n.Name] && until.After(s.now) {
		next = earlier(next, until) // a restart would not call a node that is stored as down
	}
	if next.Equal(never) {
		s.takeDown(n, note)
		return
	}
	s.lose(overdue, note)
	s.timers.set(&n.lease, next, func() { s.expire(n, lastHeard) })
}

// silenceAllowed returns how long after its node was last heard a is given up. If it must
// never overlap its replacement, that is once its node is sure to have paused or ended it:
// after the lease, the grace that it may be in, and a margin for clocks that drift.
func (s *Scheduler) silenceAllowed(a *attempt) time.Duration {
	spec, n := a.stage.spec, a.node
	if !spec.Fenced() {
		return s.cfg.Lease
	}
	lease, grace := max(s.cfg.Lease, n.Lease), spec.Grace
	// An outdated worker cannot pause an attempt, and stops it instead.
	if spec.OnDisconnect == job.PauseOnDisconnect && !n.Outdated && a.ID > n.UpgradedAfter {
		grace = job.GraceAfterLease(grace, lease)
	}
	return withClockMargin(lease + grace)
}

// withClockMargin returns a time by which a node's clock is sure to have counted d.
func withClockMargin(d time.Duration) time.Duration { return d + d/20 + time.Second }

func (s *Scheduler) takeDown(n *node, note string) {
	s.timers.stop(&n.lease)
	s.setState(n, state.NodeDown)
	s.lose(n.attemptsByID(), note)
}
