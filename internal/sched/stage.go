package sched

import (
	"fmt"
	"slices"
	"time"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/sched/ordered"
)

// stage is a stage of a job that is in memory. Counts.Running is len(running), and Counts.Waiting is
// the sum of due, delayed and the tasks from Next on that have no record. While it is bound and may
// start something, its demand is queued.
type stage struct {
	state.StageRecord
	dirty
	job        *jobState
	spec       *job.Stage
	life       lifecycle
	roles      []role
	elastic    bool
	after      []*stage
	dependants []*stage
	open       bool // its conditions on other stages, and its job's on other jobs, have been met

	tasks          map[int]*task // by ordinal; only those that have a TaskRecord
	due            ordered.Tree[*task, ordered.None]
	delayed        int              // how many waiting tasks are in their back-off
	running        map[int]*attempt // by ordinal
	lastRun        time.Duration    // how long its last successful attempt took
	history        *stageHistory    // nil until an attempt has ended
	failureCounted bool             // its gang is stopping for a failure that refundRetry may take back; not stored
	arrived        int              // how many members have Barrier.Waiting set

	demand       *demand
	replacements map[int]*demand // by rank, for members that wait to be replaced alone
}

type role struct {
	job.Role
	load load
	end  int // the ordinal after its last task's
}

func (s *Scheduler) newStage(record state.StageRecord, spec *job.Stage) *stage {
	st := &stage{StageRecord: record, running: map[int]*attempt{}}
	s.specify(st, spec)
	st.life = s.newLifecycle(st)
	return st
}

func (s *Scheduler) specify(st *stage, spec *job.Stage) {
	st.spec, st.elastic, st.roles = spec, spec.Elastic(), nil
	end := 0
	for _, r := range spec.AllRoles() {
		end += r.Tasks
		st.roles = append(st.roles, role{r, s.dimensions.ofRequest(r.Resources), end})
	}
}

func (st *stage) role(ordinal int) *role {
	at, _ := slices.BinarySearchFunc(st.roles, ordinal, func(r role, ordinal int) int { return r.end - 1 - ordinal })
	return &st.roles[at]
}

// blockedBy returns a stage that st comes after and that has not ended, or nil.
func (st *stage) blockedBy() *stage {
	for _, before := range st.after {
		if !before.State.Ended() {
			return before
		}
	}
	return nil
}

// wentWrong reports whether st has failed, or was cancelled other than by being skipped.
func (st *stage) wentWrong() bool {
	return st.State == job.Failed || st.State == job.Cancelled && !st.Skipped
}

// mayOpen reports whether st's conditions are met. It cancels st if they no longer can be.
func (s *Scheduler) mayOpen(st *stage) bool {
	wrong := slices.IndexFunc(st.after, (*stage).wentWrong)
	skipped := slices.IndexFunc(st.after, func(before *stage) bool { return before.Skipped })
	switch when := st.spec.When; {
	case when == job.WhenSuccess && wrong >= 0:
		before := st.after[wrong]
		s.stopStage(st, job.Cancelled, fmt.Sprintf("it comes after stage %s, which %s", before.spec.Name, pastTense(before.State)))
	case st.blockedBy() != nil:
	case when == job.WhenSuccess && skipped >= 0:
		s.skip(st, "it comes after stage "+st.after[skipped].spec.Name+", which was skipped")
	case when == job.WhenFailure && wrong < 0:
		s.skip(st, "it runs only after a failure, and there was none")
	default:
		return !st.job.blocked()
	}
	return false
}

func (s *Scheduler) skip(st *stage, note string) {
	st.Skipped = true
	s.stopStage(st, job.Cancelled, note)
}

// active reports whether st may start its waiting tasks.
func (st *stage) active() bool {
	return st.open && st.DesiredState == "" && st.job.admitted && !st.job.Paused
}

// openStages marks as open those of the stages whose conditions are met, or once were, and queues their
// demands. It cancels those whose conditions no longer can be.
func (s *Scheduler) openStages(stages []*stage) {
	for _, st := range stages {
		if st.open || st.State.Ended() || st.Since.IsZero() && !s.mayOpen(st) {
			continue
		}
		st.open = true
		if st.Since.IsZero() {
			s.restartClock(st)
			if st.spec.Immediate {
				s.immediate = append(s.immediate, st)
			}
		}
		s.syncDemands(st)
	}
}

// restartClock resets the time since which st counts as blocked.
func (s *Scheduler) restartClock(st *stage) {
	if st.open {
		st.Since = s.now
		s.changes.stages.mark(st)
	}
}

// failImmediate fails the immediate stages that could not begin, and reports
// whether there were any.
func (s *Scheduler) failImmediate() (failed bool) {
	immediate := s.immediate
	s.immediate = nil
	for _, st := range immediate {
		nominated := st.demand != nil && st.demand.nominations() > 0
		if !st.State.Ended() && st.Counts.Running == 0 && !nominated {
			_, why := s.explain(st)
			s.stopStage(st, job.Failed, "it is immediate, and could not start: "+why)
			failed = true
		}
	}
	return failed
}

// stopStage makes st start nothing more and stops its attempts. The stage ends in the desired state
// once they have ended.
func (s *Scheduler) stopStage(st *stage, desired job.State, note string) {
	s.stopStageAs(st, desired, job.OutcomeCancelled, note)
}

// stopStageAs is stopStage with a chosen outcome for the attempts.
func (s *Scheduler) stopStageAs(st *stage, desired job.State, outcome job.Outcome, note string) {
	st.failureCounted = false
	if st.State.Ended() || st.DesiredState != "" {
		return
	}
	st.DesiredState, st.Note, st.Gang.Restarting = desired, note, false
	for _, t := range inOrder(st.tasks) {
		if t.State == job.Waiting {
			s.moveTask(st, t, job.Cancelled)
		}
	}
	st.Counts.Move(st.Counts.Waiting, job.Waiting, job.Cancelled)
	for _, a := range inOrder(st.running) {
		s.stop(a, outcome, note)
	}
	s.updateStage(st)
}

// updateStage must be called after every change to st's tasks. It derives the states of st and its job,
// updates its demands, and ends it if no task is left.
func (s *Scheduler) updateStage(st *stage) {
	if st.State.Ended() {
		return
	}
	s.changes.stages.mark(st)
	s.noteProgress(st.job)
	switch {
	case st.Counts.Running > 0:
		st.State = job.Running
	case st.Counts.Waiting > 0:
		st.State = job.Waiting
	default:
		s.endStage(st)
		return
	}
	s.syncDemands(st)
	s.updateJob(st.job)
}

func (s *Scheduler) endStage(st *stage) {
	switch counts := st.Counts; {
	case counts.Succeeded == counts.Total():
		st.State = job.Succeeded
	case st.DesiredState != "":
		st.State = st.DesiredState
	case counts.Failed > 0:
		st.State, st.Note = job.Failed, countNote(counts.Failed, counts.Total(), "failed", "failed")
	default:
		st.State, st.Note = job.Cancelled, countNote(counts.Cancelled, counts.Total(), "was cancelled", "were cancelled")
	}
	s.closeDemands(st)
	if st.history != nil {
		st.history.stage = nil // nodes' quickFailures may keep the history for longer
	}
	s.openStages(st.dependants)
	st.job.unfinished--
	s.updateJob(st.job)
}

func countNote(n, total int, singular, plural string) string {
	switch {
	case total == 1:
		return "its task " + singular
	case n == 1:
		return fmt.Sprintf("1 of %d tasks %s", total, singular)
	}
	return fmt.Sprintf("%d of %d tasks %s", n, total, plural)
}

// checkMaxFailures gives up on st or its job once enough tasks have failed for good. The stages that are
// meant to follow a failure still run.
func (s *Scheduler) checkMaxFailures(st *stage) {
	const note = "it reached max_failures, %d"
	if most := st.job.Spec.MaxFailures; most > 0 && st.job.counts().Failed >= most && st.job.DesiredState == "" {
		s.stopStage(st, job.Failed, fmt.Sprintf(note, most))
		if !st.job.State.Ended() {
			s.stopStages(st.job, job.Failed, fmt.Sprintf(note, most), func(other *stage) bool { return other.spec.When == job.WhenSuccess })
		}
	}
	if most := st.spec.MaxFailures; most > 0 && st.Counts.Failed >= most {
		s.stopStage(st, job.Failed, fmt.Sprintf(note, most))
	}
}
