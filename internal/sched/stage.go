package sched

import (
	"fmt"
	"slices"
	"time"

	"github.com/allot/allot/internal/job"
	"github.com/allot/allot/internal/ordered"
)

type stage struct {
	StageRecord
	dirty
	job        *jobState
	spec       *job.Stage
	life       lifecycle
	roles      []role
	after      []*stage
	dependants []*stage
	open       bool // all that it comes after has succeeded

	tasks   map[int]*task // by ordinal: only those with a TaskRecord
	due     ordered.Tree[*task, ordered.None]
	delayed int              // tasks in their back-off
	running map[int]*attempt // by ordinal
	lastRun time.Duration    // of its last attempt to succeed
	track   *trackRecord     // nil until an attempt has ended
	charged bool             // its gang is stopping for a member's failure; not stored
	arrived int              // members waiting at the barrier

	demand       *demand
	replacements map[int]*demand // by rank
}

type role struct {
	job.Role
	load load
	end  int // the ordinal after its last task's
}

func (s *Scheduler) newStage(record StageRecord, spec *job.Stage) *stage {
	st := &stage{StageRecord: record, spec: spec, running: map[int]*attempt{}}
	st.life = s.newLifecycle(st)
	end := 0
	for _, r := range spec.AllRoles() {
		end += r.Tasks
		st.roles = append(st.roles, role{r, s.dimensions.ofRequest(r.Resources), end})
	}
	return st
}

func (st *stage) role(ordinal int) *role {
	at, _ := slices.BinarySearchFunc(st.roles, ordinal, func(r role, ordinal int) int { return r.end - 1 - ordinal })
	return &st.roles[at]
}

// blockedBy returns a stage that st comes after and that has not succeeded, or nil.
func (st *stage) blockedBy() *stage {
	for _, before := range st.after {
		if before.State != job.Succeeded {
			return before
		}
	}
	return nil
}

// active reports whether st may start its waiting tasks.
func (st *stage) active() bool {
	return st.open && st.Verdict == "" && st.job.admitted && !st.job.Paused
}

// openStages opens those of the stages that have nothing left to wait for.
func (s *Scheduler) openStages(stages []*stage) {
	for _, st := range stages {
		if st.open || st.State.Ended() || len(st.job.Awaits) > 0 || st.blockedBy() != nil {
			continue
		}
		if st.open = true; st.Since.IsZero() {
			s.restartClock(st)
			if st.spec.Immediate {
				s.impatient = append(s.impatient, st)
			}
		}
		s.syncDemands(st)
	}
}

// restartClock has st count as blocked only from now.
func (s *Scheduler) restartClock(st *stage) {
	if st.open {
		st.Since = s.now
		s.changes.stages.mark(st)
	}
}

// failImpatient fails the immediate stages that could not begin, and reports
// whether there were any.
func (s *Scheduler) failImpatient() (failed bool) {
	impatient := s.impatient
	s.impatient = nil
	for _, st := range impatient {
		claiming := st.demand != nil && st.demand.claims() > 0
		if !st.State.Ended() && st.Counts.Running == 0 && !claiming {
			_, why := s.explain(st)
			s.cutStage(st, job.Failed, "it is immediate, and could not start: "+why)
			failed = true
		}
	}
	return failed
}

// cutStage makes st start nothing more, stops what runs, and has it end in verdict.
func (s *Scheduler) cutStage(st *stage, verdict job.State, note string) {
	if st.charged = false; st.State.Ended() || st.Verdict != "" {
		return
	}
	st.Verdict, st.Note, st.Gang.Restarting = verdict, note, false
	for _, t := range inOrder(st.tasks) {
		if t.State == job.Waiting {
			s.moveTask(st, t, job.Cancelled)
		}
	}
	st.Counts.Move(st.Counts.Waiting, job.Waiting, job.Cancelled)
	for _, a := range inOrder(st.running) {
		s.stop(a, job.OutcomeCancelled, note)
	}
	s.settle(st)
}

// settle follows every change to st's tasks: it derives the states of st and its
// job, and passes on what follows from them.
func (s *Scheduler) settle(st *stage) {
	if st.State.Ended() {
		return
	}
	s.changes.stages.mark(st)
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
	s.settleJob(st.job)
}

func (s *Scheduler) endStage(st *stage) {
	switch counts := st.Counts; {
	case counts.Succeeded == counts.Total():
		st.State = job.Succeeded
	case st.Verdict != "":
		st.State = st.Verdict
	case counts.Failed > 0:
		st.State, st.Note = job.Failed, countNote(counts.Failed, counts.Total(), "failed", "failed")
	default:
		st.State, st.Note = job.Cancelled, countNote(counts.Cancelled, counts.Total(), "was cancelled", "were cancelled")
	}
	s.closeDemands(st)
	if st.track != nil {
		st.track.stage = nil // a node's strikes outlast it
	}
	if st.State == job.Succeeded {
		s.openStages(st.dependants)
	} else {
		for _, dependant := range st.dependants {
			s.cutStage(dependant, job.Cancelled, fmt.Sprintf("it comes after stage %s, which %s", st.spec.Name, pastTense(st.State)))
		}
	}
	st.job.unfinished--
	s.settleJob(st.job)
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

// checkMaxFailures gives up on st or its job once enough tasks have failed for good.
func (s *Scheduler) checkMaxFailures(st *stage) {
	const note = "it reached max_failures, %d"
	if most := st.job.Spec.MaxFailures; most > 0 && st.job.counts().Failed >= most {
		s.cutStage(st, job.Failed, fmt.Sprintf(note, most))
		if !st.job.State.Ended() {
			s.cutJob(st.job, job.Failed, fmt.Sprintf(note, most))
		}
	}
	if most := st.spec.MaxFailures; most > 0 && st.Counts.Failed >= most {
		s.cutStage(st, job.Failed, fmt.Sprintf(note, most))
	}
}
