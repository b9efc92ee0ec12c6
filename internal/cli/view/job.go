package view

import (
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

type Stage struct {
	Name   string    `json:"name"`
	State  job.State `json:"state"`
	Note   string    `json:"note,omitempty"`
	Counts Counts    `json:"counts"`
}

type Counts struct {
	Waiting   int `json:"waiting"`
	Running   int `json:"running"`
	Succeeded int `json:"succeeded"`
	Failed    int `json:"failed"`
	Cancelled int `json:"cancelled"`
}

type TimedAttempt struct {
	report.Attempt[job.ID]
	period
}

// period is when something ran. Each end is zero until it has come.
type period struct {
	Started time.Time `json:"started,omitzero"`
	Ended   time.Time `json:"ended,omitzero"`
}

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

func NewTimedAttempt(a *allotv1.Attempt) TimedAttempt {
	v := TimedAttempt{
		report.Attempt[job.ID]{
			Job: job.ID(a.GetJob()), Stage: a.GetStage(), Task: int(a.GetTask()), Attempt: int(a.GetNumber()),
			Node: a.GetNode(), Outcome: convert.OutcomeFromAPI(a.GetOutcome()), Note: a.GetNote(),
			Devices: Map(a.GetDevices(), func(g *allotv1.Grant) resource.Grant {
				return resource.Grant{Name: resource.Name(g.GetName()), Address: g.GetAddress(), Amount: AmountOf(g.GetAmount())}
			}),
		},
		period{convert.TimeFromAPI(a.GetStartTime()), convert.TimeFromAPI(a.GetEndTime())},
	}
	if a.ExitCode != nil {
		v.ExitCode = new(int(a.GetExitCode()))
	}
	return v
}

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
	switch {
	case p.Started.IsZero():
		return "-"
	case p.Ended.IsZero():
		return report.Duration(time.Since(p.Started))
	default:
		return report.Duration(p.Ended.Sub(p.Started))
	}
}

// Status returns the state, and whether starts are paused.
func (j Job) Status() string {
	if j.Paused && !j.State.Ended() {
		return string(j.State) + " (paused)"
	}
	return string(j.State)
}

// Verb says in a sentence what a job, a stage or a task in this state does or did.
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

// FailedWith is the predicate for an attempt that failed.
func FailedWith(attempt *allotv1.Attempt) string {
	if code := attempt.GetExitCode(); code != 0 {
		return fmt.Sprintf("failed with exit code %d", code)
	}
	return "failed"
}

type Wait struct {
	Stage   string `json:"stage"`
	Tasks   int64  `json:"tasks"`
	Reason  string `json:"reason"`
	Message string `json:"message"`
}

func NewWait(w *allotv1.Wait) Wait {
	return Wait{w.GetStage(), w.GetTasks(), w.GetReason(), w.GetMessage()}
}
