package sched

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/state"
)

// A job that waits for others lists them in its Awaits, and is among their dependants. Its conditions on
// one of them are judged together, from that job's present state, so nothing else need be stored. They
// are judged when that job ends and, if any can be met before then, whenever it makes progress.

// Ended has the jobs that a submission names and that the scheduler no longer Knows. One that is named
// only in Spec.AfterJobs needs nothing but its State.
type Ended map[job.ID]*state.StoredJob

// verdict is where a condition stands.
type verdict int

const (
	pending verdict = iota
	met
	unmet // for good
)

func metIf(ok bool) verdict {
	if ok {
		return met
	}
	return unmet
}

// lookUp returns a job from memory or from ended, or nil.
func (s *Scheduler) lookUp(id job.ID, ended Ended) *jobState {
	if j := s.jobs[id]; j != nil || ended[id] == nil {
		return j
	}
	return s.loadJob(ended[id])
}

// checkConditions refuses a job that waits for something that does not exist.
func (s *Scheduler) checkConditions(spec *job.Spec, among []job.ID, ended Ended) error {
	for _, d := range spec.Conditions() {
		var before *job.Spec
		_, counts := slices.BinarySearch(among, d.Job)
		switch {
		case !counts:
			continue
		case s.Knows(d.Job):
			before = s.jobs[d.Job].Spec
		case ended[d.Job] != nil:
			before = ended[d.Job].Spec
		default:
			return fmt.Errorf("it comes after job %d, but there is no such job", d.Job)
		}
		if d.Element != nil && *d.Element >= before.Elements() {
			return fmt.Errorf("it comes after element %d of job %d, which has only %d", *d.Element, d.Job, before.Elements())
		}
	}
	return nil
}

// blocked reports whether j must wait for another job or for a time before it starts anything.
func (j *jobState) blocked() bool { return len(j.Awaits) > 0 || j.begin.isSet() }

// await makes j wait for its Awaits, and judges what can be judged already.
func (s *Scheduler) await(j *jobState, ended Ended) {
	for _, id := range j.Awaits {
		before := s.lookUp(id, ended)
		if !before.State.Ended() {
			before.dependants = append(before.dependants, j)
			before.watched = before.watched || slices.ContainsFunc(j.conditionsOn(id), isMetEarly)
		}
		s.review(j, before)
	}
	s.follow(j, ended)
}

func isMetEarly(d job.Dependency) bool { return d.On == job.OnStart || d.Element != nil }

// conditionsOn returns j's conditions on one job. A singleton's namesake may have none.
func (j *jobState) conditionsOn(id job.ID) []job.Dependency {
	if j.conditions == nil {
		j.conditions = map[job.ID][]job.Dependency{}
		for _, d := range j.Spec.Conditions() {
			j.conditions[d.Job] = append(j.conditions[d.Job], d)
		}
	}
	return j.conditions[id]
}

// noteProgress makes Schedule review the dependants of j that need not wait for its end. That is not
// done at once, since a start must not open or end other jobs in the middle of a dispatch.
func (s *Scheduler) noteProgress(j *jobState) {
	if j.watched && !slices.Contains(s.progressed, j) {
		s.progressed = append(s.progressed, j)
	}
}

func (s *Scheduler) reviewProgress() {
	for len(s.progressed) > 0 {
		j := s.progressed[0]
		s.progressed = s.progressed[1:]
		s.reviewDependants(j)
	}
}

func (s *Scheduler) reviewDependants(j *jobState) {
	dependants := j.dependants
	j.dependants = nil
	for _, dependant := range dependants {
		if s.review(dependant, j) {
			j.dependants = append(j.dependants, dependant)
		}
	}
}

// review judges j's conditions on a job that it awaits, and reports whether it must go on waiting for it.
func (s *Scheduler) review(j, before *jobState) (waits bool) {
	at, awaited := slices.BinarySearch(j.Awaits, before.ID)
	if j.State.Ended() || !awaited {
		return false
	}
	v, from := s.judgeAll(j, before)
	anyOne := j.Spec.AnyDependency
	switch {
	case v == pending:
		return true
	case v == unmet && (!anyOne || len(j.Awaits) == 1):
		s.stopJob(j, job.Cancelled, describeUnmet(j, before))
		return false
	case v == met && anyOne:
		j.Awaits = nil
	default:
		j.Awaits = slices.Delete(slices.Clone(j.Awaits), at, at+1)
	}
	j.NotBefore = later(j.NotBefore, from)
	j.AwaitsFailure = j.AwaitsFailure && (before.State == job.Succeeded || !slices.Contains(j.Spec.AfterJobs, before.ID))
	s.changes.jobs.mark(j)
	if len(j.Awaits) == 0 {
		s.conditionsMet(j)
	}
	return false
}

// judgeAll judges all of j's conditions on one job. If they are met, it also returns the end of their
// delay.
func (s *Scheduler) judgeAll(j, before *jobState) (verdict, time.Time) {
	conditions := j.conditionsOn(before.ID)
	if len(conditions) == 0 {
		conditions = []job.Dependency{{On: job.OnEnd}}
	}
	var (
		count [unmet + 1]int
		from  time.Time
	)
	for _, d := range conditions {
		v := s.judge(j, d, before)
		count[v]++
		if v == met && d.Delay > 0 {
			started := s.now
			if before.Spec.Elements() == 1 {
				started = cmp.Or(before.Started, before.Ended)
			}
			from = later(from, started.Add(d.Delay))
		}
	}
	if count[unmet] == 0 && !before.State.Ended() && j.isNamesakeOf(before) {
		return pending, from
	}
	decisive, otherwise := unmet, met
	if j.Spec.AnyDependency {
		decisive, otherwise = met, unmet
	}
	switch {
	case count[decisive] > 0:
		return decisive, from
	case count[pending] > 0:
		return pending, from
	}
	return otherwise, from
}

func (s *Scheduler) judge(j *jobState, d job.Dependency, before *jobState) verdict {
	state := before.stateOf(d.Element)
	switch {
	case d.On == job.OnStart && before.hasStarted(d.Element), follows(j, d, before):
		return met
	case !state.Ended():
		return pending
	case d.On == job.OnSuccess, d.On == job.OnEachSuccess:
		return metIf(state == job.Succeeded)
	case d.On == job.OnFailure:
		return metIf(state != job.Succeeded)
	}
	return met
}

// stateOf returns the state of one element of j or, with nil, of the whole job.
func (j *jobState) stateOf(element *int) job.State {
	switch {
	case element == nil:
		return j.State
	case j.Spec.IsArray():
		return j.stages[0].taskState(*element)
	}
	return j.stages[*element].State
}

// hasStarted reports whether one element of j has started or, with nil, all of them.
func (j *jobState) hasStarted(element *int) bool {
	unstarted := func(st *stage) bool { return !st.State.Ended() && st.Next < st.Counts.Total() && st.Counts.Waiting > 0 }
	switch {
	case element == nil:
		return !slices.ContainsFunc(j.stages, unstarted)
	case j.Spec.IsArray():
		return *element < j.stages[0].Next || j.stateOf(element) != job.Waiting
	}
	return !unstarted(j.stages[*element])
}

// conditionsMet lets j begin, unless it has yet to wait for a namesake or a time.
func (s *Scheduler) conditionsMet(j *jobState) {
	if j.AwaitsFailure {
		s.stopJob(j, job.Cancelled, "it runs only after a failure, and "+listOf("job", j.Spec.AwaitedJobs())+" succeeded")
		return
	}
	j.conditions = nil
	if namesake := s.awaitNamesake(j); namesake != nil {
		namesake.dependants = append(namesake.dependants, j)
		return
	}
	s.awaitTime(j)
	s.unblock(j)
}

// awaitNamesake makes a singleton that awaits nothing else await the latest of its namesakes that has not
// ended. It returns that job, or nil.
func (s *Scheduler) awaitNamesake(j *jobState) (latest *jobState) {
	if !j.Spec.Singleton || len(j.Awaits) > 0 {
		return nil
	}
	for _, other := range s.jobs {
		if !other.State.Ended() && j.isNamesakeOf(other) && (latest == nil || other.ID > latest.ID) {
			latest = other
		}
	}
	if latest != nil {
		j.Awaits = []job.ID{latest.ID}
	}
	return latest
}

// isNamesakeOf reports whether j is a singleton that must wait for other to end.
func (j *jobState) isNamesakeOf(other *jobState) bool {
	return j.Spec.Singleton && other.ID < j.ID && other.Spec.Name == j.Spec.Name && other.Owner.Name == j.Owner.Name
}

// awaitTime blocks j until its NotBefore, if that is still to come.
func (s *Scheduler) awaitTime(j *jobState) {
	if j.NotBefore.After(s.now) {
		s.timers.set(&j.begin, j.NotBefore, func() { s.unblock(j) })
	}
}

func (s *Scheduler) unblock(j *jobState) {
	s.seekAdmission(j)
	s.openStages(j.stages)
}

func describeUnmet(j, before *jobState) string {
	conditions := j.conditionsOn(before.ID)
	switch {
	case len(conditions) > 1 || conditions[0].Element != nil:
		return fmt.Sprintf("its dependency on job %d can no longer be met", before.ID)
	case conditions[0].On == job.OnFailure:
		return fmt.Sprintf("it runs only after a failure, and job %d succeeded", before.ID)
	}
	return fmt.Sprintf("it comes after job %d, which %s", before.ID, pastTense(before.State))
}

// explainBlocked says what a blocked job waits for.
func (s *Scheduler) explainBlocked(j *jobState) (state.Reason, string) {
	if len(j.Awaits) == 0 {
		return state.BeginTime, "may not begin for another " + s.until(j.NotBefore)
	}
	on := job.OnEnd
	if conditions := j.conditionsOn(j.Awaits[0]); len(conditions) > 0 {
		on = conditions[0].On
	}
	awaited := slices.DeleteFunc(slices.Clone(j.Awaits), func(id job.ID) bool {
		return id != j.Awaits[0] && j.conditionsOn(id)[0].On != on
	})
	verb := [...]string{job.OnSuccess: "succeed", job.OnFailure: "fail", job.OnEnd: "end", job.OnStart: "start", job.OnEachSuccess: "succeed"}[on]
	if j.Spec.AnyDependency && len(awaited) > 1 {
		return state.Dependency, "needs one of " + listOf("job", awaited) + " to " + verb + " first"
	}
	return state.Dependency, "needs " + listOf("job", awaited) + " to " + verb + " first"
}
