package sched

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/state"
)

// Cancel ends a job. With force its attempts get no grace, even those already stopping.
func (s *Scheduler) Cancel(id job.ID, force bool) error { return s.CancelFor(id, force, "") }

// CancelFor is Cancel, with a note of why.
func (s *Scheduler) CancelFor(id job.ID, force bool, note string) error {
	j := s.jobs[id]
	if j == nil {
		return notFound("there is no job %d that has not ended", id)
	}
	if j.State.Ended() {
		return nil
	}
	s.stopJob(j, job.Cancelled, note)
	if force {
		for _, st := range j.stages {
			s.killAll(st)
		}
	}
	return nil
}

// CancelTask ends one task. Cancelling a gang's member cancels the whole gang. stageName may be empty
// in a job of one stage.
func (s *Scheduler) CancelTask(id job.ID, stageName string, index int, force bool, note string) error {
	st, ordinal, err := s.findTask(id, stageName, index)
	if err != nil || st.taskState(ordinal).Ended() {
		return err
	}
	st.life.cancel(ordinal, note)
	if a := st.running[ordinal]; a != nil && force {
		for _, stopped := range st.life.together(a) {
			s.kill(stopped)
		}
	} else if force && st.DesiredState != "" {
		s.killAll(st)
	}
	return nil
}

// Requeue stops the running attempts of a job, or of one of its elements (see job.Spec.Elements). Their
// tasks wait again, and spend no retry.
func (s *Scheduler) Requeue(id job.ID, element *int, note string) error {
	j, err := s.liveJob(id)
	switch {
	case err != nil:
		return err
	case element != nil && (*element < 0 || *element >= j.Spec.Elements()):
		return notFound("job %d has no element %d", id, *element)
	case j.stages[0].spec.Interactive():
		return conflict("job %d is interactive, and is never started again", id)
	}
	for _, st := range j.stages {
		for _, a := range inOrder(st.running) {
			if element == nil || j.Spec.IsArray() && a.Ordinal == *element || !j.Spec.IsArray() && a.Stage == *element {
				a.askedToRequeue = true
				st.life.requeue(a, note)
			}
		}
	}
	return nil
}

func (s *Scheduler) killAll(st *stage) {
	for _, a := range inOrder(st.running) {
		s.kill(a)
	}
}

func (s *Scheduler) findTask(id job.ID, stageName string, index int) (*stage, int, error) {
	j := s.jobs[id]
	if j == nil {
		return nil, 0, notFound("there is no job %d that has not ended", id)
	}
	at := j.Spec.StageIndex(stageName)
	switch {
	case stageName == "" && len(j.stages) > 1:
		return nil, 0, errors.New("the job has several stages, so name a task as JOB.STAGE.TASK")
	case stageName == "":
		at = 0
	case at < 0:
		return nil, 0, notFound("job %d has no stage %q", id, stageName)
	}
	ordinal, ok := j.stages[at].spec.Ordinal(index)
	if !ok || j.stages[at].taskState(ordinal) == job.Absent {
		return nil, 0, notFound("job %d has no task %d", id, index)
	}
	return j.stages[at], ordinal, nil
}

// Change is what Update does to a job. A nil field stays as it is.
type Change struct {
	Priority *int32
	Queue    *string
	Time     *time.Duration // also applies to running attempts; zero removes the limit
	Paused   *bool          // a paused job starts nothing, and what runs goes on
}

// Update changes a job. What runs stays where it is.
func (s *Scheduler) Update(id job.ID, change Change) error {
	j, err := s.liveJob(id)
	if err != nil {
		return err
	}
	if change.Time != nil {
		if err := s.checkTime(j, *change.Time); err != nil {
			return err
		}
	}
	next, err := s.changed(j, change)
	if err != nil {
		return err
	}
	s.noteLeft(j.leaf.Queue)
	s.rebind([]*jobState{j}, func() {
		j.readmit = j.readmit && next.Queue == j.Queue
		j.Queue, j.Priority, j.Time = next.Queue, next.Priority, next.Time
		if change.Paused != nil && *change.Paused != j.Paused {
			j.Paused = *change.Paused
			for _, st := range j.stages {
				s.restartClock(st)
			}
		}
	})
	if change.Time != nil {
		for _, st := range j.stages {
			for _, a := range inOrder(st.running) {
				a.node.markHoldsStale()
				s.order(a)
				s.noteInRoom(a)
			}
		}
	}
	s.changes.jobs.mark(j)
	return nil
}

func (s *Scheduler) checkTime(j *jobState, limit time.Duration) error {
	if limit < 0 || limit > job.MaxDuration {
		return errors.New("a time limit lies between 0 and " + job.FormatDuration(job.MaxDuration))
	}
	for _, st := range j.stages {
		for _, a := range inOrder(st.running) {
			if h := s.delayedBy(a, limit); h != nil {
				return conflict("job %d runs on room that is held for job %d, which it would then delay", j.ID, h.Job)
			}
		}
	}
	return nil
}

// changed returns j's record with a new queue, priority and time limit, if the queues' rules allow them.
func (s *Scheduler) changed(j *jobState, change Change) (next state.JobRecord, err error) {
	next = j.JobRecord
	leaf := j.leaf.Queue
	if change.Queue != nil {
		leaf, err = s.cfg.Queues.RouteJob(*change.Queue, j.Owner, j.Spec.Name)
		if err != nil {
			return next, err
		}
		undo := s.ensureQueue(leaf)
		defer func() {
			if err != nil {
				undo()
			}
		}()
		leaf = s.cfg.Queues.Lookup(leaf.Path)
	}
	if change.Priority != nil {
		next.Priority = *change.Priority
		err = checkPriority(leaf, next.Priority)
	}
	if change.Time != nil {
		next.Time = new(*change.Time)
		err = cmp.Or(err, checkMaxTime(leaf, &next))
	}
	if err != nil || leaf.Path == j.Queue {
		return next, err
	}
	next.Queue = leaf.Path
	if next.Time == nil && !slices.ContainsFunc(j.stages, func(st *stage) bool { return st.spec.Time > 0 }) && j.Started.IsZero() {
		if limit := cmp.Or(leaf.DefaultTime, leaf.MaxTime); limit > 0 {
			next.Time = &limit
		}
	}
	if err := s.checkLeaf(leaf, &next); err != nil {
		return next, err
	}
	return next, s.checkMove(j, s.leaf(leaf.Path))
}
