package sched

import (
	"slices"

	"github.com/allot/allot/internal/model/job"
)

// An array follows another if each of its tasks waits for the task with the same index there, its
// counterpart. While it follows a live job it starts only the tasks that are due, and each success there
// makes one due. When that job ends, the tasks whose counterparts did not succeed are cancelled.

// follows reports whether d, a condition of j on before, is met task by task.
func follows(j *jobState, d job.Dependency, before *jobState) bool {
	return d.On == job.OnEachSuccess && d.Element == nil && !j.Spec.AnyDependency && j.Spec.IsArray() && before.Spec.IsArray()
}

// follow makes j follow the arrays that its dependencies name. One that is neither in memory nor in ended
// had its say when it ended.
func (s *Scheduler) follow(j *jobState, ended Ended) {
	for _, d := range j.Spec.Dependencies {
		if d.On != job.OnEachSuccess || j.State.Ended() {
			continue
		}
		switch before := s.lookUp(d.Job, ended); {
		case before == nil || !follows(j, d, before):
		case before.State.Ended():
			s.cancelUnmatched(j, before)
		case !slices.Contains(j.followed, before):
			j.followed, before.followers = append(j.followed, before), append(before.followers, j)
		}
	}
	if len(j.followed) > 0 && !j.State.Ended() {
		s.releaseAll(j)
	}
}

// matched reports whether a task of st has no counterpart in before, or one that has succeeded.
func (st *stage) matched(ordinal int, before *jobState) bool {
	counterpart, exists := before.stages[0].spec.Ordinal(st.spec.Index(ordinal))
	return !exists || before.stages[0].taskState(counterpart) == job.Succeeded
}

func (s *Scheduler) releaseAll(j *jobState) {
	st := j.stages[0]
	for ordinal := st.Next; ordinal < st.Counts.Total(); ordinal++ {
		s.release(st, ordinal)
	}
	s.syncDemands(st)
}

// release makes a task due if it has yet to run, and all its counterparts have succeeded.
func (s *Scheduler) release(st *stage, ordinal int) {
	unmatched := func(before *jobState) bool { return !st.matched(ordinal, before) }
	if st.tasks[ordinal] == nil && st.taskState(ordinal) == job.Waiting && !slices.ContainsFunc(st.job.followed, unmatched) {
		s.moveTask(st, st.task(ordinal), job.Waiting)
	}
}

// releaseCounterparts must follow the success of a task of j.
func (s *Scheduler) releaseCounterparts(j *jobState, index int) {
	for _, follower := range j.followers {
		st := follower.stages[0]
		if ordinal, exists := st.spec.Ordinal(index); exists && !st.State.Ended() {
			s.release(st, ordinal)
			s.syncDemands(st)
		}
	}
}

// dismissFollowers must follow j's end.
func (s *Scheduler) dismissFollowers(j *jobState) {
	followers := j.followers
	j.followers = nil
	for _, follower := range followers {
		follower.followed = without(follower.followed, j)
		s.cancelUnmatched(follower, j)
	}
}

// cancelUnmatched cancels the waiting tasks of j whose counterparts did not succeed in before, which has
// ended.
func (s *Scheduler) cancelUnmatched(j, before *jobState) {
	st := j.stages[0]
	if before.State != job.Succeeded {
		for ordinal := range st.Counts.Total() {
			if st.taskState(ordinal) == job.Waiting && !st.matched(ordinal, before) {
				s.moveTask(st, st.task(ordinal), job.Cancelled)
			}
		}
	}
	s.updateStage(st)
}
