package forecast

import (
	"cmp"
	"slices"
	"time"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/queue"
	"github.com/allot/allot/internal/model/state"
)

const (
	// MaxPast is how many of the jobs that ended last are worth learning from.
	MaxPast = 4000
	// MaxRuns is how many attempts a Past keeps of each stage.
	MaxRuns = 32

	maxStages = 32 // that a Past keeps
)

// Past is what a forecast learns from one job, which need not have ended. It stays small for a job of any size.
type Past struct {
	id        job.ID
	owner     queue.User
	submitted time.Time
	outline   *job.Spec
	runs      []run
	once      bool // it is not expected to come again
}

type run struct {
	attempt        job.AttemptID
	stage          int
	started, ended time.Time // ended is zero while it runs
}

// NewPast returns the Past of a job, with no attempts yet.
func NewPast(record *state.JobRecord) *Past {
	p := &Past{id: record.ID, owner: record.Owner, submitted: record.Submitted, outline: outlineOf(record)}
	// The outline of an array that was cancelled may hold far more work than it did.
	p.once = record.Paused || record.State == job.Cancelled && record.Spec.Tasks() > 1
	return p
}

// Note takes in the latest record of one of the job's attempts. Note those that still run too: without
// them, the short ones that end first would seem typical.
func (p *Past) Note(a *state.AttemptRecord) {
	if a.Stage >= len(p.outline.Stages) || p.outline.Stages[a.Stage].Gang && a.Ordinal > 0 {
		return
	}
	p.runs = slices.DeleteFunc(p.runs, func(r run) bool { return r.attempt == a.ID })
	interrupted := a.Outcome == job.OutcomeEvicted || a.Outcome == job.OutcomeLost
	kept := 0
	for _, r := range p.runs {
		if r.stage == a.Stage {
			kept++
		}
	}
	if !interrupted && kept < MaxRuns {
		at, _ := slices.BinarySearchFunc(p.runs, a.ID, func(r run, id job.AttemptID) int { return cmp.Compare(r.attempt, id) })
		p.runs = slices.Insert(p.runs, at, run{a.ID, a.Stage, a.Started, a.Ended})
	}
}

// outlineOf returns a job that competes for room as this one does, without its commands and parameters.
func outlineOf(record *state.JobRecord) *job.Spec {
	spec := record.Spec
	outline := &job.Spec{Name: spec.Name, Queue: record.Queue, Priority: new(record.Priority)}
	for i := range spec.Stages[:min(len(spec.Stages), maxStages)] {
		from := &spec.Stages[i]
		stage := job.Stage{
			Name: from.Name, After: from.After, When: from.When,
			Resources: from.Resources, Gang: from.Gang, Roles: slices.Clone(from.Roles), MinTasks: from.MinTasks, Same: from.Same,
			Partition: from.Partition, Require: from.Require, GPUModels: from.GPUModels,
			Nodes: from.Nodes, ExcludeNodes: from.ExcludeNodes, OnePerNode: from.OnePerNode,
			Time: limitOf(record, i), Preemptible: from.Preemptible, Backfill: from.Backfill, Immediate: from.Immediate,
		}
		if len(from.Roles) == 0 {
			stage.Sweep = job.Sweep{Count: from.Tasks(), MaxRunning: from.Sweep.AtOnce()}
		}
		for r := range stage.Roles {
			stage.Roles[r].Command = nil
		}
		outline.Stages = append(outline.Stages, stage)
	}
	return outline
}

// limitOf returns the time limit of a stage's attempts, or zero.
func limitOf(record *state.JobRecord, stage int) time.Duration {
	if record.Time != nil {
		return *record.Time
	}
	return record.Spec.Stages[stage].Time
}

// withLive returns past, and the Past of each live job that it lacks, by time of submission. It leaves
// out the jobs that ended without running.
func withLive(past []*Past, live []state.StoredJob) []*Past {
	all, known := slices.DeleteFunc(slices.Clone(past), func(p *Past) bool { return len(p.runs) == 0 }), map[job.ID]bool{}
	for _, p := range all {
		known[p.id] = true
	}
	for i := range live {
		if j := &live[i]; !known[j.ID] {
			p := NewPast(&j.JobRecord)
			for a := range min(len(j.Attempts), MaxRuns) {
				p.Note(&j.Attempts[a])
			}
			all = append(all, p)
		}
	}
	slices.SortFunc(all, func(a, b *Past) int { return cmp.Or(a.submitted.Compare(b.submitted), cmp.Compare(a.id, b.id)) })
	return all
}
