package job

import (
	"errors"
	"fmt"
	"slices"
	"time"
)

// MaxDependencies bounds the jobs that one job may wait for, since the server looks each one up.
const MaxDependencies = 10_000

// When says which ends of the work before it let a stage or a job run. All of that work must have ended.
type When int

// The choices. A stage or job whose choice is not met is cancelled.
const (
	WhenSuccess When = iota // all of it succeeded
	WhenFailure             // some of it failed or was cancelled
	WhenAlways
)

// Event is something that happens to a job, or to one of its elements.
type Event int

// The events that a job can wait for.
const (
	OnSuccess Event = iota
	OnFailure       // it failed or was cancelled
	OnEnd
	OnStart // it started, or ended without starting
	// OnEachSuccess lets each task of an array start when the task with the same index has succeeded in the
	// other array. Unless both jobs are arrays, it is OnSuccess.
	OnEachSuccess
)

// Dependency is one condition for a job to begin.
type Dependency struct {
	Job     ID
	Element *int // if set, the condition is on this element of the job alone; see Spec.Elements
	On      Event
	Delay   time.Duration // after an OnStart
}

// IsArray reports whether s is one stage of tasks that start one by one.
func (s *Spec) IsArray() bool { return len(s.Stages) == 1 && !s.Stages[0].Gang }

// Elements returns how many parts of s run and end by themselves: the tasks of an array, and the stages
// of any other job. They are counted from zero.
func (s *Spec) Elements() int {
	if s.IsArray() {
		return s.Stages[0].Tasks()
	}
	return len(s.Stages)
}

// LastID returns the highest job number that s takes if it is given the number id.
func (s *Spec) LastID(id ID) ID {
	if s.NumberTasks {
		return id + ID(s.Elements()-1)
	}
	return id
}

// Conditions returns all that s waits for in other jobs. With WhenFailure, one of AfterJobs must also
// not succeed.
func (s *Spec) Conditions() []Dependency {
	on := OnEnd
	if s.When == WhenSuccess {
		on = OnSuccess
	}
	var all []Dependency
	for _, id := range s.AfterJobs {
		all = append(all, Dependency{Job: id, On: on})
	}
	return append(all, s.Dependencies...)
}

// AwaitedJobs returns the jobs that Conditions names, in order and each once.
func (s *Spec) AwaitedJobs() (ids []ID) {
	for _, d := range s.Conditions() {
		ids = append(ids, d.Job)
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

func (s *Spec) validateDependencies() (key string, err error) {
	switch n := len(s.AfterJobs) + len(s.Dependencies); {
	case n > MaxDependencies:
		return "after_job", fmt.Errorf("%d jobs to wait for are more than the limit of 10,000", n)
	case s.When != WhenSuccess && len(s.AfterJobs) == 0:
		return "when", errors.New("when says which end of after_job lets the job run, so it needs after_job; a stage's own when goes beside its after")
	case !s.NotBefore.IsZero() && (s.NotBefore.Year() < 1970 || s.NotBefore.Year() > 2200):
		return "not_before", errors.New("a job's earliest start must lie between the years 1970 and 2200")
	case s.AnyDependency && len(s.AfterJobs) > 0:
		return "after_job", errors.New("after_job waits for all of its jobs, so it cannot go with any_dependency")
	}
	for _, d := range s.Dependencies {
		if d.Element != nil && *d.Element < 0 || d.Delay < 0 || d.Delay > MaxDuration || d.Delay > 0 && d.On != OnStart {
			return "after_job", fmt.Errorf("the dependency on job %d has a negative element, or a delay that is not a time after a start", d.Job)
		}
	}
	return "", nil
}
