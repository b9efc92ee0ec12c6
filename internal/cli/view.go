package cli

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/queue"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/protocol/convert"
	"github.com/allot/allot/internal/protocol/report"
)

// jobView is a job as commands print it.
type jobView struct {
	ID       int64       `json:"id"`
	Name     string      `json:"name"`
	User     string      `json:"user"`
	Queue    string      `json:"queue"`
	State    job.State   `json:"state"`
	Priority int32       `json:"priority"`
	Paused   bool        `json:"paused"`
	Note     string      `json:"note,omitempty"`
	ExitCode *int32      `json:"exit_code"`
	Counts   countsView  `json:"counts"`
	Stages   []stageView `json:"stages"`

	Submitted time.Time `json:"submitted"`
	period
}

type stageView struct {
	Name   string     `json:"name"`
	State  job.State  `json:"state"`
	Note   string     `json:"note,omitempty"`
	Counts countsView `json:"counts"`
}

type countsView struct {
	Waiting   int `json:"waiting"`
	Running   int `json:"running"`
	Succeeded int `json:"succeeded"`
	Failed    int `json:"failed"`
	Cancelled int `json:"cancelled"`
}

type attemptView struct {
	report.Attempt[job.ID]
	period
}

// period is when something ran. Each end is zero until it has come.
type period struct {
	Started time.Time `json:"started,omitzero"`
	Ended   time.Time `json:"ended,omitzero"`
}

func viewJob(j *allotv1.Job) jobView {
	return jobView{
		ID: j.GetId(), Name: j.GetName(), User: j.GetUser(), Queue: j.GetQueue(),
		State: convert.StateFromAPI(j.GetState()), Priority: j.GetPriority(), Paused: j.GetPaused(),
		Note: j.GetNote(), ExitCode: j.ExitCode, Counts: viewCounts(j.GetCounts()),
		Stages: mapped(j.GetStages(), func(s *allotv1.Stage) stageView {
			return stageView{s.GetName(), convert.StateFromAPI(s.GetState()), s.GetNote(), viewCounts(s.GetCounts())}
		}),
		Submitted: convert.TimeFromAPI(j.GetSubmitTime()),
		period:    period{convert.TimeFromAPI(j.GetStartTime()), convert.TimeFromAPI(j.GetEndTime())},
	}
}

func viewCounts(counts *allotv1.Counts) countsView { return countsView(convert.CountsFromAPI(counts)) }

func viewAttempt(a *allotv1.Attempt) attemptView {
	view := attemptView{
		report.Attempt[job.ID]{
			Job: job.ID(a.GetJob()), Stage: a.GetStage(), Task: int(a.GetTask()), Attempt: int(a.GetNumber()),
			Node: a.GetNode(), Outcome: convert.OutcomeFromAPI(a.GetOutcome()), Note: a.GetNote(),
			Devices: mapped(a.GetDevices(), func(g *allotv1.Grant) resource.Grant {
				return resource.Grant{Name: resource.Name(g.GetName()), Address: g.GetAddress(), Amount: amountOf(g.GetAmount())}
			}),
		},
		period{convert.TimeFromAPI(a.GetStartTime()), convert.TimeFromAPI(a.GetEndTime())},
	}
	if a.ExitCode != nil {
		view.ExitCode = new(int(a.GetExitCode()))
	}
	return view
}

func (c countsView) total() int { return job.Counts(c).Total() }

// String returns the counts that are not zero: "2 running, 1,200 succeeded".
func (c countsView) String() string {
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

// length returns how long it ran, or has run so far.
func (p period) length() string {
	switch {
	case p.Started.IsZero():
		return "-"
	case p.Ended.IsZero():
		return report.Duration(time.Since(p.Started))
	default:
		return report.Duration(p.Ended.Sub(p.Started))
	}
}

// status returns the state, and whether starts are paused.
func (j jobView) status() string {
	if j.Paused && !j.State.Ended() {
		return string(j.State) + " (paused)"
	}
	return string(j.State)
}

// verb says in a sentence what a job, a stage or a task in this state does or did.
func verb(state job.State) string {
	switch state {
	case job.Waiting, job.Running:
		return "is " + string(state)
	case job.Cancelled:
		return "was cancelled"
	default:
		return string(state)
	}
}

// because appends a note to a sentence, unless it is empty or says nothing new.
func because(sentence, note string) string {
	if strings.Contains(sentence, strings.TrimPrefix(note, "it ")) {
		return sentence
	}
	return sentence + ": " + report.Text(note)
}

// belowRoot returns a queue's path as users type it.
func belowRoot(path string) string { return strings.TrimPrefix(path, queue.RootName+".") }

func jobList(ids []int64) string {
	return strings.Join(mapped(ids, func(id int64) string { return strconv.FormatInt(id, 10) }), ",")
}
