package sched

import (
	"fmt"
	"time"

	"github.com/allot/allot/internal/job"
	"github.com/allot/allot/internal/place"
)

// underWay reports whether a gang has started and not been told to start again,
// so that a waiting member is replaced alone.
func (st *stage) underWay() bool {
	return st.Counts.Waiting < st.Counts.Total() && !st.Gang.Restarting
}

// beginMembers starts a whole gang, or the one member that d replaces.
func (s *Scheduler) beginMembers(d *demand, seats []place.Seat) {
	st := d.stage
	begin := func(rank, number int, seat place.Seat) {
		t := st.task(rank)
		// PassedValue stays, since another member may ask for the last round again.
		t.Attempts, t.Barrier = number, BarrierRecord{PassedValue: t.Barrier.PassedValue}
		s.moveTask(st, t, job.Running)
		t.Seat = s.newAttempt(d, rank, number, seat).Seat
	}
	if rank := d.ticket.member; rank != wholeStage {
		begin(rank, st.tasks[rank].Attempts+1, seats[0])
		return
	}
	number := 1
	for _, t := range st.tasks {
		number = max(number, t.Attempts+1)
	}
	for rank, seat := range seats {
		begin(rank, number, seat)
	}
	st.Next, st.Gang.Port, st.charged = len(seats), 0, false
}

// SetPort records the port that rank 0 chose, and lets the other members start.
// Call it before that attempt's Finish. A repeat changes nothing.
func (s *Scheduler) SetPort(node string, id job.AttemptID, port int) {
	a := s.current(node, id)
	if a == nil || !a.stage.spec.Gang || a.Ordinal != 0 || a.stage.Gang.Port != 0 {
		return
	}
	st := a.stage
	st.Gang.Port = port
	s.changes.stages.mark(st)
	for _, member := range inOrder(st.running)[1:] {
		s.order(member)
	}
}

// memberEnded decides what becomes of a gang one of whose attempts has ended.
func (s *Scheduler) memberEnded(a *attempt, delay time.Duration) {
	st, t := a.stage, a.stage.tasks[a.Ordinal]
	news := st.memberNews(a)
	s.breakBarrier(st, news)
	t.NotBefore = s.now.Add(delay)

	switch failed := a.Outcome == job.OutcomeFailed; {
	case st.Verdict != "":
		s.moveTask(st, t, finalState(a.Outcome))
	case st.Gang.Restarting:
		s.moveTask(st, t, job.Waiting)
		st.Gang.Restarting = len(st.running) > 0
	case a.Outcome == job.OutcomeSucceeded:
		s.moveTask(st, t, job.Succeeded)
		if a.role.Leader {
			s.cutStage(st, job.Succeeded, "the gang's leader has finished")
		}
	case a.Outcome == job.OutcomeRequeued:
		s.moveTask(st, t, job.Waiting)
		s.restartGang(st, job.OutcomeRequeued, a.Note)
	case a.role.RestartAlone && (!failed || t.Failures < st.spec.Replacements()):
		if failed {
			t.Failures++
			t.NotBefore = s.now.Add(backoff(t.Failures))
		}
		s.moveTask(st, t, job.Waiting)
	case !a.role.RestartAlone && (!failed || st.Gang.Failures < st.spec.Retries):
		if failed {
			st.Gang.Failures++
			st.charged = true
			t.NotBefore = s.now.Add(backoff(st.Gang.Failures))
		}
		s.moveTask(st, t, job.Waiting)
		s.restartGang(st, job.OutcomeCancelled, news+", so the gang starts again")
	default:
		if a.role.Leader && a.ExitCode != nil {
			st.ExitCode = *a.ExitCode
		}
		s.moveTask(st, t, job.Failed)
		s.cutStage(st, job.Failed, news)
		st.charged = true
	}
}

// excuseGang takes back a failure for which st is stopping, now that one of its members is known
// to have been interrupted, or to be on a faulty device. The healthy members often fail, and
// report it, before that is found. It reports whether there was such a failure.
func (s *Scheduler) excuseGang(st *stage) bool {
	if !st.charged || st.job.Verdict != "" {
		return false
	}
	st.charged = false
	switch st.Verdict {
	case "":
		st.Gang.Failures--
	case job.Failed:
		st.Verdict, st.Note, st.ExitCode = "", "", 0
		s.restartGang(st, job.OutcomeCancelled, "")
	default:
	}
	s.settle(st)
	return true
}

// restartGang stops the members that run, and has all wait to start together.
func (s *Scheduler) restartGang(st *stage, verdict job.Outcome, note string) {
	if st.Verdict != "" || st.Gang.Restarting {
		return
	}
	st.Gang.Restarting = len(st.running) > 0
	s.breakBarrier(st, "the gang is restarting")
	for _, t := range inOrder(st.tasks) {
		if a := st.running[t.Ordinal]; a != nil {
			s.stop(a, verdict, note)
		} else if t.State != job.Waiting {
			s.moveTask(st, t, job.Waiting)
		}
	}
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

// memberNews says in a clause how a member's attempt ended.
func (st *stage) memberNews(a *attempt) string {
	name := st.memberName(a.Ordinal)
	switch {
	case a.Outcome == job.OutcomeSucceeded:
		return name + " has exited"
	case a.Outcome != job.OutcomeFailed:
		return fmt.Sprintf("%s was %s", name, a.Outcome)
	case a.Note == "":
		return fmt.Sprintf("%s failed with %s", name, describeExit(a))
	}
	return fmt.Sprintf("%s failed (%s)", name, a.Note)
}
