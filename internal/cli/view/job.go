package view

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/protocol/convert"
	"github.com/allot/allot/internal/protocol/report"
)

// Job is a job as commands print it.
type Job struct {
	ID       int64     `json:"id"`
	Name     string    `json:"name"`
	User     string    `json:"user"`
	Queue    string    `json:"queue"`
	State    job.State `json:"state"`
	Priority int32     `json:"priority"`
	Paused   bool      `json:"paused"`
	Note     string    `json:"note,omitempty"`
	ExitCode *int32    `json:"exit_code"`
	Counts   Counts    `json:"counts"`
	Stages   []Stage   `json:"stages"`

	Submitted time.Time `json:"submitted"`
	period
}

// Stage is one stage of a Job.
type Stage struct {
	Name   string    `json:"name"`
	State  job.State `json:"state"`
	Note   string    `json:"note,omitempty"`
	Counts Counts    `json:"counts"`
}

// Counts is how many tasks are in each state.
type Counts struct {
	Waiting   int `json:"waiting"`
	Running   int `json:"running"`
	Succeeded int `json:"succeeded"`
	Failed    int `json:"failed"`
	Cancelled int `json:"cancelled"`
}

// TimedAttempt is an attempt with the times at which it started and ended.
type TimedAttempt struct {
	report.Attempt[job.ID]
	Params map[string]string `json:"params"`
	period
}

// period is when a job or an attempt ran. Each time is zero until it has come.
type period struct {
	Started time.Time `json:"started,omitzero"`
	Ended   time.Time `json:"ended,omitzero"`
}

// NewJob returns the view of a job.
func NewJob(j *allotv1.Job) Job {
	return Job{
		ID: j.GetId(), Name: j.GetName(), User: j.GetUser(), Queue: j.GetQueue(),
		State: convert.StateFromAPI(j.GetState()), Priority: j.GetPriority(), Paused: j.GetPaused(),
		Note: j.GetNote(), ExitCode: j.ExitCode, Counts: newCounts(j.GetCounts()),
		Stages: Map(j.GetStages(), func(s *allotv1.Stage) Stage {
			return Stage{s.GetName(), convert.StateFromAPI(s.GetState()), s.GetNote(), newCounts(s.GetCounts())}
		}),
		Submitted: convert.TimeFromAPI(j.GetSubmitTime()),
		period:    period{convert.TimeFromAPI(j.GetStartTime()), convert.TimeFromAPI(j.GetEndTime())},
	}
}

func newCounts(counts *allotv1.Counts) Counts {
	return Counts(convert.CountsFromAPI(counts))
}

// NewTimedAttempt returns the view of an attempt.
func NewTimedAttempt(a *allotv1.Attempt) TimedAttempt {
	v := TimedAttempt{
		report.Attempt[job.ID]{
			Job: job.ID(a.GetJob()), Stage: a.GetStage(), Task: int(a.GetTask()), Attempt: int(a.GetNumber()),
			Node: a.GetNode(), Outcome: convert.OutcomeFromAPI(a.GetOutcome()), Note: a.GetNote(),
			Devices: Map(a.GetDevices(), func(g *allotv1.Grant) resource.Grant {
				return resource.Grant{Name: resource.Name(g.GetName()), Address: g.GetAddress(), Amount: AmountOf(g.GetAmount())}
			}),
		},
		report.Params(a.GetParams()),
		period{convert.TimeFromAPI(a.GetStartTime()), convert.TimeFromAPI(a.GetEndTime())},
	}
	if a.ExitCode != nil {
		v.ExitCode = new(int(a.GetExitCode()))
	}
	return v
}

// Total returns the number of tasks in all states.
func (c Counts) Total() int { return job.Counts(c).Total() }

// String returns the counts that are not zero: "2 running, 1,200 succeeded".
func (c Counts) String() string {
	var parts []string
	add := func(n int, state job.State) {
		if n > 0 {
			parts = append(parts, fmt.Sprintf("%s %s", report.Number(n), state))
		}
	}
	add(c.Waiting, job.Waiting)
	add(c.Running, job.Running)
	add(c.Succeeded, job.Succeeded)
	add(c.Failed, job.Failed)
	add(c.Cancelled, job.Cancelled)
	return strings.Join(parts, ", ")
}

// Length returns how long it ran, or has run so far.
func (p period) Length() string {
	if p.Started.IsZero() {
		return "-"
	}
	return report.Duration(cmp.Or(p.Ended, time.Now()).Sub(p.Started))
}

// Status returns the state, and whether starts are paused.
func (j Job) Status() string {
	if j.Paused && !j.State.Ended() {
		return string(j.State) + " (paused)"
	}
	return string(j.State)
}

// Verb returns the words that follow a job, a stage or a task in this state in a sentence, such as "is
// running".
func Verb(state job.State) string {
	switch state {
	case job.Waiting, job.Running:
		return "is " + string(state)
	case job.Cancelled:
		return "was cancelled"
	default:
		return string(state)
	}
}

// Summary says how a job ended, and what became of each stage that was cut short.
func Summary(j Job) string {
	text := fmt.Sprintf("job %d %s", j.ID, Verb(j.State))
	if j.Counts.Total() > 1 {
		if !j.Started.IsZero() {
			text += " after " + j.Length()
		}
		text += " (" + j.Counts.String() + ")"
	}
	text = Because(text, j.Note)
	for _, stage := range j.Stages {
		if len(j.Stages) > 1 && stage.Note != "" && stage.Note != j.Note {
			text += "\n  " + Because(fmt.Sprintf("stage %s %s", stage.Name, Verb(stage.State)), stage.Note)
		}
	}
	return text
}

// FailedWith returns "failed with exit code 3" for a failed attempt, or only "failed" if its code is 0
// or unknown.
func FailedWith(attempt *allotv1.Attempt) string {
	if code := attempt.GetExitCode(); code != 0 {
		return fmt.Sprintf("failed with exit code %d", code)
	}
	return "failed"
}

// Wait is why some tasks of a stage wait.
type Wait struct {
	Stage   string `json:"stage"`
	Tasks   int64  `json:"tasks"`
	Reason  string `json:"reason"`
	Message string `json:"message"`

	Estimate *Estimate `json:"estimate,omitempty"`
}

// NewWait returns the view of a wait.
func NewWait(w *allotv1.Wait) Wait {
	return Wait{w.GetStage(), w.GetTasks(), w.GetReason(), w.GetMessage(), newEstimate(w.GetEstimate())}
}
