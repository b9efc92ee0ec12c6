package sched

import (
	"fmt"
	"slices"
	"time"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/sched/ordered"
)

// exitRefused is the exit code of a job that allot itself turned away.
const exitRefused = 125

// jobState is a job that is in memory: one that has not ended, or whose end has yet to be reported in a
// Ready. It is bound to its leaf queue for as long as it has not ended.
type jobState struct {
	state.JobRecord
	dirty
	stages     []*stage
	unfinished int // stages that have not ended
	running    int // attempts that have not ended

	// See dependency.go and follow.go.
	dependants          []*jobState                 // the jobs that await this one
	watched             bool                        // some of them may need less than its end
	conditions          map[job.ID][]job.Dependency // its own, by job; filled in when they are first needed
	followed, followers []*jobState

	// These are set between bind and unbind.
	leaf     *queueState
	admitted bool
	readmit  bool      // it was admitted before, so job limits no longer hold it back
	waitsAt  *jobLimit // where it waits to be admitted
	entry    ordered.Entry[*jobState, ordered.None]
	lifetime timer
	begin    timer // until NotBefore
}

func newJobState(record state.JobRecord, stages []*stage) *jobState {
	j := &jobState{JobRecord: record, stages: stages}
	named := map[string]*stage{}
	for _, st := range stages {
		st.job, named[st.spec.Name] = j, st
		if !st.State.Ended() {
			j.unfinished++
		}
	}
	for _, st := range stages {
		for _, name := range st.spec.After {
			before := named[name]
			st.after, before.dependants = append(st.after, before), append(before.dependants, st)
		}
	}
	return j
}

// title names j in a sentence.
func (j *jobState) title() string { return fmt.Sprintf("job %d of %s", j.ID, j.Owner.Name) }

func (s *Scheduler) liveJob(id job.ID) (*jobState, error) {
	j := s.jobs[id]
	if j == nil {
		return nil, notFound("there is no job %d that has not ended", id)
	}
	if j.State.Ended() {
		return nil, conflict("job %d has ended", id)
	}
	return j, nil
}

// bind attaches j to its leaf queue: j is counted there, its attempts are charged there, and its
// demands are queued there.
func (s *Scheduler) bind(j *jobState) {
	j.leaf = s.leaf(j.Queue)
	j.leaf.jobs++
	j.leaf.jobsOf[j.Owner.Name]++
	if limit := j.leaf.Lifetime; limit > 0 {
		s.timers.set(&j.lifetime, j.Queued().Add(limit), func() {
			s.stopJob(j, job.Failed, fmt.Sprintf("it reached the lifetime of queue %s, %s", j.Queue, job.FormatDuration(limit)))
		})
	}
	if len(j.Awaits) == 0 {
		s.awaitTime(j)
	}
	s.seekAdmission(j)
	for _, st := range j.stages {
		for _, a := range inOrder(st.running) {
			a.quota = s.userQuota(a.node.partition, j)
			s.charge(a, +1)
			s.watchIdleness(a)
			s.noteInRoom(a)
		}
		s.syncDemands(st)
	}
}

// unbind undoes bind.
func (s *Scheduler) unbind(j *jobState) {
	for _, st := range j.stages {
		s.closeDemands(st)
		for _, a := range inOrder(st.running) {
			s.charge(a, -1)
		}
	}
	s.endAdmission(j)
	s.timers.stop(&j.lifetime)
	s.timers.stop(&j.begin)
	j.leaf.jobs--
	j.leaf.jobsOf[j.Owner.Name]--
	if j.leaf.jobsOf[j.Owner.Name] == 0 {
		delete(j.leaf.jobsOf, j.Owner.Name)
	}
	j.leaf = nil
}

// stopJob makes j start nothing more and stops its attempts. The job ends in the desired state once
// they have ended.
func (s *Scheduler) stopJob(j *jobState, desired job.State, note string) {
	s.stopStages(j, desired, note, func(*stage) bool { return true })
}

// stopStages is stopJob for only the chosen stages. The first desired state stays.
func (s *Scheduler) stopStages(j *jobState, desired job.State, note string, chosen func(*stage) bool) {
	if j.DesiredState == "" {
		j.DesiredState, j.Note = desired, note
		s.changes.jobs.mark(j)
	}
	for _, st := range j.stages {
		if chosen(st) {
			s.stopStage(st, job.Cancelled, note)
		}
	}
}

// updateJob derives j's state from its stages'.
func (s *Scheduler) updateJob(j *jobState) {
	state := job.Waiting
	switch {
	case j.State.Ended():
		return
	case j.unfinished == 0:
		s.endJob(j)
		return
	case j.running > 0:
		state = job.Running
	}
	if state != j.State {
		j.State = state
		s.changes.jobs.mark(j)
	}
}

func (s *Scheduler) endJob(j *jobState) {
	j.State, j.ExitCode, j.Ended = job.Succeeded, 0, s.now
	if culprit := j.culprit(); culprit != nil {
		j.State, j.ExitCode = culprit.State, culprit.jobExitCode()
		switch {
		case j.DesiredState != "":
			j.State = j.DesiredState
		case len(j.stages) == 1:
			j.Note = culprit.Note
		default:
			j.Note = fmt.Sprintf("stage %s %s: %s", culprit.spec.Name, pastTense(culprit.State), culprit.Note)
		}
	}
	s.changes.jobs.mark(j)
	s.noteLeft(j.leaf.Queue)
	s.unbind(j)
	j.readmit = false
	s.reviewDependants(j)
	s.dismissFollowers(j)
}

// culprit returns the stage that best explains why j did not succeed, or nil if it did.
func (j *jobState) culprit() *stage {
	for _, explains := range []func(*stage) bool{
		func(st *stage) bool { return st.State == job.Failed },
		func(st *stage) bool { return st.wentWrong() && !slices.ContainsFunc(st.after, (*stage).wentWrong) },
	} {
		if i := slices.IndexFunc(j.stages, explains); i >= 0 {
			return j.stages[i]
		}
	}
	return nil
}

// jobExitCode returns the exit code of a job that did not succeed because of st.
func (st *stage) jobExitCode() int {
	switch {
	case st.spec.Immediate && st.DesiredState == job.Failed && st.Next == 0:
		return exitRefused
	case len(st.job.stages) == 1 && st.ExitCode != 0:
		return st.ExitCode
	}
	return 1
}

func (j *jobState) counts() (sum job.Counts) {
	for _, st := range j.stages {
		sum = sum.Plus(st.Counts)
	}
	return sum
}

func (st *stage) timeLimit() time.Duration {
	if st.job.Time != nil {
		return *st.job.Time
	}
	return st.spec.Time
}

func (st *stage) grace() time.Duration {
	if most := st.job.leaf.MaxGrace; most > 0 {
		return min(st.spec.Grace, most)
	}
	return st.spec.Grace
}

func pastTense(state job.State) string {
	if state == job.Cancelled {
		return "was cancelled"
	}
	return string(state)
}
