package sched

import (
	"time"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/sched/ordered"
)

// A retry waits firstBackoff, and twice as long after each further failure.
const (
	firstBackoff = time.Second
	maxBackoff   = time.Minute
)

func backoff(failures int) time.Duration {
	return min(firstBackoff<<min(failures-1, 16), maxBackoff)
}

// task is a task that has a TaskRecord. Most tasks never get one: such a task is an ordinal in its
// stage's range while it waits, an attempt while it runs, and a count once it has succeeded.
type task struct {
	state.TaskRecord
	entry ordered.Entry[*task, ordered.None] // in stage.due while it waits and its back-off is over
	delay timer

	// These are not stored.
	suspiciousLosses int // losses that it may have caused itself
	quickRequeues    int // requeues soon after a start, which could go on for ever
	shortages        int // workers that ran out of something, and had stopped it before their engine said so
	lastShortage     string
	failedQuickly    bool // its last attempt was a quick failure
}

func (t *task) Before(other *task) bool { return t.Ordinal < other.Ordinal }

// taskState returns the state of any task of st.
func (st *stage) taskState(ordinal int) job.State {
	switch {
	case st.tasks[ordinal] != nil:
		return st.tasks[ordinal].State
	case st.running[ordinal] != nil:
		return job.Running
	case st.elastic:
		return job.Absent
	case ordinal < st.Next:
		return job.Succeeded
	case st.DesiredState != "":
		return job.Cancelled
	}
	return job.Waiting
}

// task returns a task's record, and makes one if there is none. The caller must then move the task to
// another state, which stores the record.
func (st *stage) task(ordinal int) *task {
	t := st.tasks[ordinal]
	if t == nil {
		t = &task{TaskRecord: state.TaskRecord{Job: st.Job, Stage: st.Stage, Ordinal: ordinal, State: st.taskState(ordinal)}}
		if a := st.running[ordinal]; a != nil {
			t.Attempts = a.Number
		}
		st.addTask(t)
	}
	return t
}

func (st *stage) addTask(t *task) {
	if st.tasks == nil {
		st.tasks = map[int]*task{}
	}
	st.tasks[t.Ordinal] = t
}

func (s *Scheduler) markTask(t *task) {
	s.changes.tasks.put(taskKey{t.Job, t.Stage, t.Ordinal}, &t.TaskRecord)
}

func (s *Scheduler) forgetTask(st *stage, t *task) {
	delete(st.tasks, t.Ordinal)
	t.Deleted = true
	s.markTask(t)
}

// moveTask changes t's state. A task that is to wait becomes due at its NotBefore.
func (s *Scheduler) moveTask(st *stage, t *task, state job.State) {
	st.due.Remove(&t.entry)
	if t.delay.isSet() {
		s.timers.stop(&t.delay)
		st.delayed--
	}
	if state == job.Waiting && st.Counts.Waiting == 0 {
		s.restartClock(st)
	}
	st.Counts.Move(1, t.State, state)
	t.State = state
	s.markTask(t)
	if state == job.Waiting {
		s.enqueueTask(st, t)
	}
}

func (s *Scheduler) enqueueTask(st *stage, t *task) {
	if !t.NotBefore.After(s.now) {
		st.due.Put(&t.entry, t, ordered.None{})
		return
	}
	st.delayed++
	s.timers.set(&t.delay, t.NotBefore, func() {
		st.delayed--
		st.due.Put(&t.entry, t, ordered.None{})
		s.syncDemands(st)
	})
}
