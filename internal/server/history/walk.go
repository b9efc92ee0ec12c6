// Package history reads past jobs from the store. A Walk shows them to a Visitor: Usage sums them for a
// report, and Scenario writes them as a file for the simulator.
package history

import (
	"errors"
	"time"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/server/store"
)

// One step of a Walk reads about stepRows attempts, and a job counts as jobRows of them.
const (
	stepRows = 5000
	jobRows  = 25
)

// Period runs from Since up to, but not including, Until.
type Period struct{ Since, Until time.Time }

func (p Period) holds(t time.Time) bool { return !t.Before(p.Since) && t.Before(p.Until) }

// Job is a stored job with its Spec.
type Job struct {
	store.Job

	// Released is when it was submitted or, if that is later, when the last job that it
	// waited for ended. It is zero if one of those has been removed.
	Released time.Time
}

// Visitor is told of each job in turn, in the order of ids. Between Begin and End it is told of the
// job's attempts, in the order in which they started. An attempt that still runs has Ended set to now.
type Visitor interface {
	Begin(*Job)
	Attempt(*state.AttemptRecord)
	End() error
}

// Walk goes through the jobs that waited or ran in a period. It does so in short steps,
// so that it neither keeps one of the store's readers for long nor holds much in memory.
type Walk struct {
	period  Period
	now     time.Time
	visitor Visitor

	lastJob     job.ID // the highest id that has been fetched
	pending     []store.Job
	begun       bool // the visitor has been told of pending[0]
	lastAttempt job.AttemptID
}

// NewWalk returns a walk that has yet to take its first step.
func NewWalk(period Period, now time.Time, visitor Visitor) *Walk {
	return &Walk{period: period, now: now, visitor: visitor}
}

// Step reads about stepRows rows, and reports whether more are left.
func (w *Walk) Step(r store.Reader) (more bool, err error) {
	for room := stepRows; room > 0; room -= jobRows {
		if len(w.pending) == 0 {
			w.pending, err = r.JobsDuring(w.period.Since, w.period.Until, w.lastJob, stepRows/jobRows)
			if len(w.pending) == 0 || err != nil {
				return false, err
			}
			w.lastJob = w.pending[len(w.pending)-1].ID
		}
		if !w.begun {
			if err := w.begin(r); errors.Is(err, store.ErrNotFound) { // it has been removed since the last step
				w.pending = w.pending[1:]
				continue
			} else if err != nil {
				return false, err
			}
		}
		err := r.EachRun(w.pending[0].ID, w.lastAttempt, room, func(a state.AttemptRecord) {
			if a.Ended.IsZero() {
				a.Ended = later(w.now, a.Started)
			}
			w.lastAttempt = a.ID
			w.visitor.Attempt(&a)
			room--
		})
		if err != nil || room == 0 {
			return err == nil, err
		}
		w.pending, w.begun = w.pending[1:], false
		if err := w.visitor.End(); err != nil {
			return false, err
		}
	}
	return true, nil
}

func (w *Walk) begin(r store.Reader) (err error) {
	j := &Job{Job: w.pending[0], Released: w.pending[0].Submitted}
	j.Spec, err = r.Spec(j.ID)
	if err != nil {
		return err
	}
	for _, id := range j.Spec.AfterJobs {
		awaited, err := r.Job(id)
		if errors.Is(err, store.ErrRemoved) {
			j.Released = time.Time{}
			break
		} else if err != nil {
			return err
		}
		j.Released = later(j.Released, awaited.Ended)
	}
	w.begun, w.lastAttempt = true, 0
	w.visitor.Begin(j)
	return nil
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
