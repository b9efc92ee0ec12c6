package sched

import (
	"time"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/sched/place"
)

// independent is the lifecycle of a stage whose tasks start, fail and are evicted one by one.
type independent struct {
	s  *Scheduler
	st *stage
}

func (*independent) syncReplacements(bool)             {}
func (*independent) mayLaunch(*attempt) bool           { return true }
func (*independent) members() []state.Member           { return nil }
func (*independent) evictedWith(a *attempt) []*attempt { return []*attempt{a} }
func (*independent) together(a *attempt) []*attempt    { return []*attempt{a} }
func (*independent) extras() []*attempt                { return nil }
func (*independent) failsAlone(*attempt) bool          { return true }
func (*independent) refundRetry() bool                 { return false }

func (in *independent) starts() int {
	st := in.st
	ready := st.Counts.Waiting - st.delayed
	if len(st.job.followed) > 0 {
		ready = st.due.Len()
	}
	if most := st.spec.Sweep.AtOnce(); most > 0 {
		return min(ready, most-st.Counts.Running)
	}
	return ready
}

func (in *independent) begin(d *demand, placements []place.Placement) {
	ordinal, number := in.takeNext()
	in.s.newAttempt(d, ordinal, number, placements[0])
	if in.st.Counts.Waiting > 0 {
		d.shape.placer.Observe() // the packer counts each task as it comes to the head of the stage
	}
}

// takeNext marks the next task as running, taking first those that have run before. It
// returns the task's ordinal and the number of its new attempt.
func (in *independent) takeNext() (ordinal, number int) {
	s, st := in.s, in.st
	if t := st.due.First(); t != nil {
		t.Attempts++
		s.moveTask(st, t, job.Running)
		return t.Ordinal, t.Attempts
	}
	// A task that was cancelled ahead of its turn has a record, and is skipped.
	for t := st.tasks[st.Next]; t != nil; t = st.tasks[st.Next] {
		st.Next++
		if t.State == job.Succeeded {
			s.forgetTask(st, t)
		}
	}
	st.Counts.Move(1, job.Waiting, job.Running)
	st.Next++
	return st.Next - 1, 1
}

func (in *independent) ended(a *attempt, delay time.Duration) {
	s, st := in.s, in.st
	defer delete(st.running, a.Ordinal) // last, since a new record is made from the running attempt
	if a.Outcome == job.OutcomeSucceeded && st.tasks[a.Ordinal] == nil {
		st.Counts.Move(1, job.Running, job.Succeeded)
		return
	}
	t := st.task(a.Ordinal)
	next := job.Waiting
	switch {
	case a.Outcome == job.OutcomeSucceeded:
		next = job.Succeeded
	case a.Outcome == job.OutcomeFailed && (t.Failures >= st.spec.Retries || a.DesiredOutcome == job.OutcomeCancelled || a.failedForGood()):
		next = job.Failed
	case a.DesiredOutcome == job.OutcomeCancelled || st.DesiredState != "":
		next = job.Cancelled
	case st.spec.Interactive() && !a.declined:
		next, st.DesiredState, st.Note = job.Failed, job.Failed, "its task was "+string(a.Outcome)+", and an interactive task is never started again"
	case a.endsTask():
		next = job.Failed
	case a.Outcome == job.OutcomeFailed:
		t.Failures++
		delay = backoff(t.Failures)
	}
	t.NotBefore, t.Placement = s.now.Add(delay), a.Placement
	s.moveTask(st, t, next)
	if next == job.Succeeded && t.Ordinal < st.Next {
		s.forgetTask(st, t)
	}
}

func (in *independent) evict(a *attempt, note string) { in.s.stop(a, job.OutcomeEvicted, note) }

func (in *independent) requeue(a *attempt, note string) { in.s.stop(a, job.OutcomeRequeued, note) }

func (in *independent) cancel(ordinal int, note string) {
	s, st := in.s, in.st
	a := st.running[ordinal]
	if a == nil {
		s.moveTask(st, st.task(ordinal), job.Cancelled)
		s.updateStage(st)
		return
	}
	s.stop(a, job.OutcomeCancelled, note)
}

func (in *independent) retriable() (tasks int, whole bool) {
	return in.st.Counts.Failed + in.st.Counts.Cancelled, false
}

func (in *independent) lastFailedOn() *node {
	if t := in.st.due.First(); t != nil {
		return in.s.nodes[t.Placement.Node]
	}
	return nil
}

func (in *independent) refundFailure(t *task) {
	s, st := in.s, in.st
	if st.spec.Interactive() || st.DesiredState != "" || t.State != job.Waiting && t.State != job.Failed {
		return
	}
	if t.State == job.Waiting {
		t.Failures = max(0, t.Failures-1)
	}
	t.failedQuickly, t.NotBefore = false, s.now
	s.moveTask(st, t, job.Waiting)
	s.changes.stages.mark(st)
}
