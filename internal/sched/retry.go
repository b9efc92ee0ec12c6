package sched

import (
	"slices"
	"time"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/state"
)

// Retry has a job's failed and cancelled tasks wait again, with their retries
// renewed, and returns how many there are. A gang runs again whole. past is the
// stored job if the scheduler no longer Knows it, and ended is as in a Submission.
func (s *Scheduler) Retry(id job.ID, past *state.StoredJob, ended Ended) (int, error) {
	j := s.jobs[id]
	if j == nil && past == nil {
		return 0, notFound("there is no job %d", id)
	} else if j == nil {
		j = s.loadJob(past)
	}
	tasks, err := s.checkRetry(j, ended)
	if err != nil {
		return 0, err
	}

	wasLive := !j.State.Ended()
	if !wasLive {
		j.State, j.Retried, j.Started, j.Ended = job.Waiting, s.now, time.Time{}, time.Time{}
		j.Awaits, j.AwaitsFailure = j.stillAwaited(), j.AwaitsFailure && len(j.Awaits) > 0
		s.awaitNamesake(j)
	}
	j.DesiredState, j.Note, j.ExitCode = "", "", 0
	for _, st := range j.stages {
		if count, whole := st.life.retriable(); count > 0 {
			s.renew(st, whole)
		}
	}
	s.changes.jobs.mark(j)
	if !wasLive {
		s.enter(j, ended)
		return tasks, nil
	}
	s.openStages(j.stages)
	s.follow(j, ended)
	for _, st := range j.stages {
		s.updateStage(st)
	}
	return tasks, nil
}

func (s *Scheduler) checkRetry(j *jobState, ended Ended) (tasks int, err error) {
	for _, st := range j.stages {
		if st.DesiredState != "" && st.DesiredState != job.Succeeded && !st.State.Ended() {
			return 0, conflict("job %d is still stopping its tasks: retry when they have ended", j.ID)
		}
		if st.spec.Interactive() {
			return 0, conflict("job %d is interactive, and is never started again: run it anew", j.ID)
		}
		if count, _ := st.life.retriable(); !st.Skipped {
			tasks += count
		}
	}
	if tasks == 0 {
		return 0, conflict("job %d has no failed or cancelled task to run again", j.ID)
	}
	for _, d := range j.Spec.Dependencies {
		if before := s.jobs[d.Job]; before != nil && !before.State.Ended() && follows(j, d, before) {
			return 0, conflict("job %d follows job %d task by task: retry when that has ended", j.ID, d.Job)
		}
	}
	if !j.State.Ended() {
		return tasks, nil
	}
	awaits := j.stillAwaited()
	if err := s.checkConditions(j.Spec, awaits, ended); err != nil {
		return 0, err
	}
	for _, id := range awaits {
		before := s.lookUp(id, ended)
		if v, _ := s.judgeAll(j, before); v == unmet && before.State != job.Succeeded {
			return 0, conflict("job %d comes after job %d, which %s: retry that first", j.ID, id, pastTense(before.State))
		}
	}
	leaf, err := s.cfg.Queues.Enter(j.Queue, j.Owner)
	if err != nil {
		return 0, err
	}
	undo := s.ensureQueue(leaf)
	err = s.checkLeaf(s.leaf(leaf.Path).Queue, &j.JobRecord)
	if err != nil {
		undo()
	}
	return tasks, err
}

// stillAwaited returns those of an ended job's Awaits that its conditions name. That leaves out a namesake.
func (j *jobState) stillAwaited() []job.ID {
	return slices.DeleteFunc(slices.Clone(j.Awaits), func(id job.ID) bool { return len(j.conditionsOn(id)) == 0 })
}

// renew has the failed and cancelled tasks of st wait again, and with whole the others too.
func (s *Scheduler) renew(st *stage, whole bool) {
	if st.State.Ended() {
		st.job.unfinished++
		st.State, st.open, st.Since = job.Waiting, false, time.Time{}
	}
	st.DesiredState, st.Note, st.ExitCode, st.Gang, st.Skipped = "", "", 0, state.GangRecord{}, false
	for _, t := range inOrder(st.tasks) {
		if whole && t.State != job.Absent || t.State == job.Failed || t.State == job.Cancelled {
			t.Failures, t.NotBefore = 0, time.Time{}
			s.moveTask(st, t, job.Waiting)
		}
	}
	st.Counts.Move(st.Counts.Cancelled, job.Cancelled, job.Waiting)
	s.changes.stages.mark(st)
}
