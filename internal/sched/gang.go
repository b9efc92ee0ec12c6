package sched

import (
	"cmp"
	"fmt"
	"time"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/sched/place"
)

// gang is the lifecycle of a stage whose tasks start, fail and are evicted together. It is a
// state machine, and every transition until the stage ends is in this file:
//
//	from        event                                               to
//	waiting     all members are placed                              forming
//	forming     rank 0 reports its port                             running
//	running     a member succeeds, or is to be replaced alone       running
//	running     a member fails with retries left, is lost, is       restarting
//	            requeued or is evicted
//	running     a member fails with no retry left, a member of      stopping
//	            the leader role succeeds, or the gang is cancelled
//	running     the last member succeeds                            the stage ends
//	restarting  the last member has stopped                         waiting
//	stopping    a member's interruption explains the failure        restarting
//	stopping    the last member has stopped                         the stage ends
//
// An elastic gang also gains and loses members while it runs; see elastic.go.
// With NoRequeue, a loss or an eviction leads to stopping. A forming gang reacts to its members' ends as a running one does. An interruption is an end that is no
// fault of the task's, such as the loss of its node. The lifecycle interface describes the methods.
type gang struct {
	s  *Scheduler
	st *stage
	growth
	stallCheck timer // see postponeStall
}

// phase is a state of a gang. It is derived from the stage's record, so it survives a restart.
type phase int

const (
	waiting    phase = iota // no member runs, and all will start together
	forming                 // all are placed, and only rank 0 is launched, to choose the port
	running                 // all have been launched
	restarting              // the members are being stopped, to start together again
	stopping                // the members are being stopped for good
)

func (g *gang) phase() phase {
	switch st := g.st; {
	case st.DesiredState != "":
		return stopping
	case st.Gang.Restarting:
		return restarting
	case st.Counts.Waiting == st.Counts.Total():
		return waiting
	case st.Gang.Port == 0:
		return forming
	}
	return running
}

// underWay reports whether the gang is forming or running.
func (g *gang) underWay() bool { return g.phase() == forming || g.phase() == running }

// member returns the running attempt with that ID on that node and its gang, or two nils.
func (s *Scheduler) member(node string, id job.AttemptID) (*attempt, *gang) {
	if a := s.current(node, id); a != nil {
		if g, ok := a.stage.life.(*gang); ok {
			return a, g
		}
	}
	return nil, nil
}

func (g *gang) starts() int {
	if g.phase() == waiting && g.st.delayed == 0 {
		return 1
	}
	return 0
}

func (g *gang) syncReplacements(active bool) {
	s, st := g.s, g.st
	wanted := active && g.underWay()
	for _, d := range inOrder(st.replacements) {
		if rank := d.sortKey.member; !wanted || !st.tasks[rank].entry.Linked() {
			s.closeDemand(d)
			delete(st.replacements, rank)
		}
	}
	g.syncGrowth(wanted)
	if !wanted {
		return
	}
	var last *role
	demands := 0
	for t := range st.due.All() {
		if r := st.role(t.Ordinal); r != last {
			last, demands = r, 0
		}
		demands++
		if st.replacements[t.Ordinal] == nil && !last.grows() && (!last.Elastic() || demands <= maxExtraDemands) {
			d := s.newDemand(st, t.Ordinal)
			st.replacements[t.Ordinal] = d
			d.shape.placer.Observe()
			s.setQueued(d, true)
		}
	}
}

// begin starts the whole gang, which is then forming, or the one member that d replaces.
func (g *gang) begin(d *demand, placements []place.Placement) {
	s, st := g.s, g.st
	begin := func(rank, number int, placement place.Placement) {
		t := st.task(rank)
		// The barrier's PassedValue is kept, since another member may ask for its last round again.
		t.Attempts, t.Barrier = number, state.BarrierRecord{PassedValue: t.Barrier.PassedValue}
		s.moveTask(st, t, job.Running)
		t.Placement = s.newAttempt(d, rank, number, placement).Placement
	}
	if rank := d.sortKey.member; rank != wholeStage {
		begin(rank, st.tasks[rank].Attempts+1, placements[0])
		return
	}
	number := 1
	for _, t := range st.tasks {
		number = max(number, t.Attempts+1)
	}
	for i, rank := range st.leastRanks() {
		begin(rank, number, placements[i])
	}
	st.Next, st.Gang.Port, st.failureCounted = st.spec.Tasks(), 0, false
	g.beganIn, g.changed, g.shrunk, g.parted, st.Gang.Grown = s.round, s.now, time.Time{}, time.Time{}, time.Time{}
}

func (g *gang) mayLaunch(a *attempt) bool { return a.Ordinal == 0 || g.phase() != forming }

// SetPort records the port that rank 0 chose, and lets the other members start.
// Call it before that attempt's Finish. A repeat changes nothing.
func (s *Scheduler) SetPort(node string, id job.AttemptID, port int) {
	a, g := s.member(node, id)
	if g == nil || a.Ordinal != 0 || g.st.Gang.Port != 0 {
		return
	}
	g.st.Gang.Port = port
	s.changes.stages.mark(g.st)
	for _, member := range inOrder(g.st.running)[1:] {
		s.order(member)
	}
}

func (g *gang) members() (members []state.Member) {
	for _, t := range inOrder(g.st.tasks) {
		if g.st.elastic && t.State != job.Running {
			continue
		}
		members = append(members, make([]state.Member, t.Ordinal-len(members))...)
		member := state.Member{Placement: t.Placement}
		if n := g.s.nodes[t.Placement.Node]; n != nil {
			member.Host = n.Host
		}
		members = append(members, member)
	}
	return members
}

func (g *gang) ended(a *attempt, delay time.Duration) {
	s, st, t := g.s, g.st, g.st.tasks[a.Ordinal]
	delete(st.running, a.Ordinal)
	g.breakBarrier(st.describeMemberEnd(a))
	t.NotBefore = s.now.Add(delay)
	switch g.phase() {
	case stopping:
		g.move(t, finalState(a.Outcome))
	case restarting:
		st.Gang.Restarting = len(st.running) > 0
		if !a.failedForGood() || t.Leaving {
			g.move(t, job.Waiting)
			break
		}
		g.fail(a, t)
	default:
		if !g.reactElastic(a, t) {
			g.react(a, t)
		}
	}
}

// move gives a member that has stopped its next state, unless it was leaving.
func (g *gang) move(t *task, next job.State) {
	if t.Leaving {
		t.Leaving, next = false, job.Absent
	}
	g.s.moveTask(g.st, t, next)
}

// react decides what becomes of a forming or running gang, one of whose attempts has ended.
func (g *gang) react(a *attempt, t *task) {
	s, st := g.s, g.st
	switch failed := a.Outcome == job.OutcomeFailed; {
	case a.Outcome == job.OutcomeSucceeded && g.exitedInSympathy(a):
		s.moveTask(st, t, job.Waiting)
		g.restart(job.OutcomeCancelled, st.describeMemberEnd(a)+" together with a member that was told to stop, so the gang starts again")
	case a.Outcome == job.OutcomeSucceeded:
		s.moveTask(st, t, job.Succeeded)
		if a.role.Leader {
			s.stopStage(st, job.Succeeded, "the gang's leader has finished")
		} else if a.role.Elastic() {
			g.dismissWaiting(a.role)
		}
	case a.failedForGood():
		g.fail(a, t)
	case a.Outcome == job.OutcomeRequeued:
		s.moveTask(st, t, job.Waiting)
		g.restart(job.OutcomeRequeued, a.Note)
	case failed && !a.role.RestartAlone && !a.stopping() && g.justResized(a):
		s.moveTask(st, t, job.Waiting)
		g.restart(job.OutcomeCancelled, st.describeMemberEnd(a)+" after the gang had changed its size, so the gang starts again")
	case a.role.RestartAlone && (!failed || t.Failures < st.spec.Replacements()):
		if failed {
			t.Failures++
			t.NotBefore = s.now.Add(backoff(t.Failures))
		}
		s.moveTask(st, t, job.Waiting)
	case !a.role.RestartAlone && !a.endsTask() && (!failed || st.Gang.Failures < st.spec.Retries):
		if failed {
			st.Gang.Failures++
			st.failureCounted = true
			t.NotBefore = s.now.Add(backoff(st.Gang.Failures))
		}
		s.moveTask(st, t, job.Waiting)
		g.restart(job.OutcomeCancelled, st.describeMemberEnd(a)+", so the gang starts again")
	default:
		g.fail(a, t)
		st.failureCounted = true
	}
}

// fail stops the gang for good, because of a.
func (g *gang) fail(a *attempt, t *task) {
	if a.role.Leader && a.ExitCode != nil {
		g.st.ExitCode = *a.ExitCode
	}
	g.s.moveTask(g.st, t, job.Failed)
	g.s.stopStage(g.st, job.Failed, g.st.describeMemberEnd(a))
}

// restart stops the running members, which get the given outcome, and makes all members wait to start
// together.
func (g *gang) restart(outcome job.Outcome, note string) {
	s, st := g.s, g.st
	if g.phase() == stopping || g.phase() == restarting {
		return
	}
	st.Gang.Restarting = len(st.running) > 0
	g.breakBarrier("the gang is restarting")
	for _, t := range inOrder(st.tasks) {
		if a := st.running[t.Ordinal]; a != nil {
			s.stop(a, outcome, note)
		} else if t.State != job.Waiting && t.State != job.Absent {
			s.moveTask(st, t, job.Waiting)
		}
	}
}

func (g *gang) together(*attempt) []*attempt { return inOrder(g.st.running) }

func (g *gang) evictedWith(a *attempt) []*attempt {
	if g.isExtra(a) {
		return []*attempt{a}
	}
	return g.together(a)
}

func (g *gang) evict(a *attempt, note string) {
	if g.isExtra(a) {
		g.s.stop(a, job.OutcomeEvicted, note)
		g.noteShrinking(a)
		return
	}
	if g.st.spec.NoRequeue && g.phase() != restarting {
		g.s.stopStageAs(g.st, job.Failed, job.OutcomeEvicted, note)
		return
	}
	g.restart(job.OutcomeEvicted, note)
	g.s.updateStage(g.st)
}

func (g *gang) requeue(_ *attempt, note string) {
	g.restart(job.OutcomeRequeued, note)
	g.s.updateStage(g.st)
}

func (g *gang) cancel(rank int, note string) {
	g.s.stopStage(g.st, job.Cancelled, cmp.Or(note, g.st.memberName(rank)+" was cancelled"))
}

func (g *gang) retriable() (tasks int, whole bool) {
	if g.st.State == job.Failed || g.st.State == job.Cancelled {
		return g.st.Counts.Total(), true
	}
	return 0, true
}

func (*gang) failsAlone(a *attempt) bool { return a.role.RestartAlone }

func (g *gang) lastFailedOn() *node {
	switch t := g.st.due.First(); {
	case t == nil:
		return nil
	case g.st.history != nil:
		return g.st.history.lastSeen
	default:
		return g.s.nodes[t.Placement.Node]
	}
}

// refundFailure does nothing: the member's failure has already restarted or ended the whole gang.
func (*gang) refundFailure(*task) {}

// refundRetry gives back the retry that a member's failure has just spent, or restarts the gang if that
// failure was stopping it. The healthy members often notice an interruption, fail, and report that
// before the interrupted member's node does.
func (g *gang) refundRetry() bool {
	st := g.st
	if !st.failureCounted || st.job.DesiredState != "" || st.spec.NoRequeue {
		return false
	}
	st.failureCounted = false
	if g.phase() == stopping {
		st.DesiredState, st.Note, st.ExitCode = "", "", 0
		g.restart(job.OutcomeCancelled, "")
	} else {
		st.Gang.Failures--
	}
	g.s.updateStage(st)
	return true
}

func finalState(outcome job.Outcome) job.State {
	switch outcome {
	case job.OutcomeSucceeded:
		return job.Succeeded
	case job.OutcomeFailed:
		return job.Failed
	default:
		return job.Cancelled
	}
}

func (st *stage) memberName(rank int) string {
	if name := st.role(rank).Name; name != "" {
		return fmt.Sprintf("rank %d (%s)", rank, name)
	}
	return fmt.Sprintf("rank %d", rank)
}

// describeMemberEnd says in a clause how a member's attempt ended.
func (st *stage) describeMemberEnd(a *attempt) string {
	name := st.memberName(a.Ordinal)
	switch {
	case a.Outcome == job.OutcomeSucceeded:
		return name + " has exited"
	case a.DesiredOutcome == job.OutcomeFailed:
		return a.Note // the whole gang stalled, and the note names the member to blame
	case a.Outcome != job.OutcomeFailed:
		return fmt.Sprintf("%s was %s", name, a.Outcome)
	case a.Note == "":
		return fmt.Sprintf("%s failed with %s", name, describeExit(a))
	}
	return fmt.Sprintf("%s failed (%s)", name, a.Note)
}
