package sched

import (
	"fmt"
	"time"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/state"
)

// SetSilent says that an attempt has neither printed nor reported for its stall_timeout, and since when.
// The zero time says that it has spoken again. An attempt that stalls is stopped, and fails. A gang's
// members fail together, and only once they are all silent.
//
// Silence is not stored, so a worker must report it again after it joins.
func (s *Scheduler) SetSilent(node string, id job.AttemptID, since time.Time) {
	if a := s.current(node, id); a != nil && a.stage.spec.StallTimeout > 0 {
		a.silentSince = since
		s.stopIfStalled(a.stage, a)
	}
}

// postponeStall must follow the end of a member, which is progress as much as its output was. Often only one
// member prints, and it may exit a moment before the others.
func (g *gang) postponeStall() {
	s, st := g.s, g.st
	if len(st.running) == 0 {
		s.timers.stop(&g.stallCheck)
		return
	}
	s.timers.set(&g.stallCheck, s.now.Add(st.spec.StallTimeout), func() { s.stopIfStalled(st, inOrder(st.running)[0]) })
}

// stopIfStalled looks at a and at those that would stop with it.
func (s *Scheduler) stopIfStalled(st *stage, a *attempt) {
	if g, ok := st.life.(*gang); a.silentSince.IsZero() || ok && g.stallCheck.isSet() {
		return
	}
	first, all := a, st.life.together(a)
	for _, other := range all {
		if other.silentSince.IsZero() || other.stopping() || other.node.state != state.NodeReady {
			return
		}
		if other.silentSince.Before(first.silentSince) {
			first = other
		}
	}
	note := "it neither printed nor reported for its stall_timeout of " + job.FormatDuration(st.spec.StallTimeout)
	if len(all) > 1 {
		note = fmt.Sprintf("no member printed or reported for the stall_timeout of %s; %s on node %s fell silent first, %s ago",
			job.FormatDuration(st.spec.StallTimeout), st.memberName(first.Ordinal), first.Node, job.FormatDuration(s.now.Sub(first.silentSince).Round(time.Second)))
	}
	for _, stalled := range all {
		s.stop(stalled, job.OutcomeFailed, note)
	}
}
