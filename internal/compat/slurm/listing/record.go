// Package listing shows allot's jobs and nodes as Slurm's commands print them.
//
// A Record is what Slurm calls a job: an allocation, or the elements of an array that have not started
// (record.go, state.go, selector.go). A format is a list of columns (column.go), over the fields that
// squeue.go, sacct.go and sinfo.go list. show.go has scontrol's form.
package listing

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/protocol/convert"
)

// Record is one of Slurm's jobs. Any job of allot's is one or more of them.
type Record struct {
	Job   *allotv1.Job
	Spec  *job.Spec
	Stage *job.Stage

	Element int         // see job.Spec.Elements; in a group, the first
	Indices []job.Range // its index in an array or, in a group, all of them; empty outside an array
	Grouped bool        // it stands for elements that have never started
	Batch   bool        // it is the line for the script's own step, which sacct prints below its job

	State    State
	Becoming allotv1.Outcome    // set while it is being stopped
	Attempts []*allotv1.Attempt // those of its latest run, by rank; none while it waits
	Restarts int
	InLine   bool // it waits, and an earlier element of its array does too
}

// Records returns the records of a job, by element. detail must have all its attempts. If there are
// selectors, only what one of them names is returned. With ungrouped, each element has a record.
func Records(detail *allotv1.JobDetail, selectors []Selector, ungrouped bool) ([]*Record, error) {
	spec, err := convert.SpecFromAPI(detail.GetSpec())
	if err != nil {
		return nil, err
	}
	a := &assembly{detail: detail, spec: spec, ungrouped: ungrouped, groups: map[State]*Record{}}
	id := detail.GetJob().GetId()
	a.selectors = slices.DeleteFunc(slices.Clone(selectors), func(s Selector) bool { return s.Number < id || s.Number > int64(spec.LastID(job.ID(id))) })
	switch {
	case len(selectors) > 0 && len(a.selectors) == 0:
	case spec.IsArray():
		a.addTasks()
	case spec.NumberTasks:
		a.addStages()
	default:
		a.addGang(0, nil, detail.GetJob().GetState(), detail.GetAttempts())
	}
	// As in Slurm, one element that was cancelled or asked for by itself is no group.
	for state, group := range a.groups {
		isOne := len(group.Indices) == 1 && group.Indices[0].First == group.Indices[0].Last
		group.Grouped = !isOne || !state.Ended() && !slices.ContainsFunc(a.selectors, func(s Selector) bool { return s.Number != id || s.Indices != nil })
	}
	slices.SortFunc(a.records, func(x, y *Record) int { return cmp.Compare(x.Element, y.Element) })
	return a.records, nil
}

type assembly struct {
	detail    *allotv1.JobDetail
	spec      *job.Spec
	selectors []Selector
	ungrouped bool

	firstWaiting int // among an array's elements

	records []*Record
	groups  map[State]*Record
}

func (a *assembly) addTasks() {
	stage := &a.spec.Stages[0]
	isArray := a.spec.NumberTasks || convert.CountsFromAPI(a.detail.GetJob().GetCounts()).Total() > 1
	add := func(ordinal int, state allotv1.State, attempts int, latest ...*allotv1.Attempt) {
		var index *int
		if isArray {
			index = new(stage.Index(ordinal))
		}
		a.add(ordinal, index, state, attempts, latest)
	}
	latest := map[int][]*allotv1.Attempt{}
	for _, attempt := range a.detail.GetAttempts() {
		ordinal, _ := stage.Ordinal(int(attempt.GetTask()))
		latest[ordinal] = []*allotv1.Attempt{attempt}
	}
	ranges := a.detail.GetRanges()
	if at := slices.IndexFunc(ranges, func(r *allotv1.TaskRange) bool { return r.GetState() == allotv1.State_STATE_WAITING }); at >= 0 {
		a.firstWaiting = int(ranges[at].GetFirst())
	}
	for _, r := range ranges {
		for ordinal := int(r.GetFirst()); ordinal < int(r.GetFirst()+r.GetCount()); ordinal++ {
			add(ordinal, r.GetState(), int(r.GetAttempts()), latest[ordinal]...)
			delete(latest, ordinal)
		}
	}
	for ordinal, attempts := range latest {
		state := allotv1.State_STATE_RUNNING // or it has ended since the ranges were read
		if attempts[0].GetOutcome() == allotv1.Outcome_OUTCOME_SUCCEEDED {
			state = allotv1.State_STATE_SUCCEEDED
		}
		add(ordinal, state, int(attempts[0].GetNumber()), attempts...)
	}
}

func (a *assembly) addStages() {
	byStage := map[string][]*allotv1.Attempt{}
	for _, attempt := range a.detail.GetAttempts() {
		byStage[attempt.GetStage()] = append(byStage[attempt.GetStage()], attempt)
	}
	for position, stage := range a.detail.GetJob().GetStages() {
		index := position
		if slurm := a.spec.Stages[position].Slurm; slurm != nil && len(slurm.Array.Ranges) > 0 {
			index, _ = slurm.Array.Indices(slurm.Ordinal)
		}
		a.addGang(position, &index, stage.GetState(), byStage[stage.GetName()])
	}
}

// addGang adds one record for tasks that run together, as do those of a gang.
func (a *assembly) addGang(element int, index *int, state allotv1.State, attempts []*allotv1.Attempt) {
	byRank, runs := map[int64]*allotv1.Attempt{}, 0
	for _, attempt := range attempts {
		byRank[attempt.GetTask()], runs = attempt, max(runs, int(attempt.GetNumber()))
	}
	for _, r := range a.detail.GetRanges() {
		if int(r.GetStage()) == element {
			runs = max(runs, int(r.GetAttempts()))
		}
	}
	a.add(element, index, state, runs, slices.SortedFunc(maps.Values(byRank), func(x, y *allotv1.Attempt) int { return cmp.Compare(x.GetTask(), y.GetTask()) }))
}

func (a *assembly) add(element int, index *int, state allotv1.State, runs int, latest []*allotv1.Attempt) {
	id := a.detail.GetJob().GetId()
	if len(a.selectors) > 0 && !slices.ContainsFunc(a.selectors, func(s Selector) bool { return s.names(id, element, index) }) {
		return
	}
	r := &Record{Job: a.detail.GetJob(), Spec: a.spec, Stage: &a.spec.Stages[0], Element: element, State: stateOf(state, latest), Restarts: runs}
	if !a.spec.IsArray() {
		r.Stage = &a.spec.Stages[element]
	} else {
		r.InLine = r.State == Pending && element > a.firstWaiting
	}
	if r.State != Pending && runs > 0 {
		r.Attempts, r.Restarts = latest, runs-1
	}
	for _, attempt := range r.Attempts {
		r.Becoming = cmp.Or(r.Becoming, a.detail.GetStopping()[attempt.GetId()])
	}
	if r.State == Running && r.Becoming != allotv1.Outcome_OUTCOME_UNSPECIFIED {
		r.State = Completing
	}
	if index != nil {
		r.Indices, r.Grouped = []job.Range{{First: *index, Last: *index, Step: 1}}, runs == 0 && !a.ungrouped
	}
	if group := a.groups[r.State]; r.Grouped && group != nil {
		group.join(*index)
		return
	} else if r.Grouped {
		a.groups[r.State] = r
	}
	a.records = append(a.records, r)
}

func (r *Record) join(index int) {
	if last := &r.Indices[len(r.Indices)-1]; last.Last+1 == index {
		last.Last = index
	} else {
		r.Indices = append(r.Indices, job.Range{First: index, Last: index, Step: 1})
	}
}

// InArray reports whether r is one or more elements of an array.
func (r *Record) InArray() bool { return len(r.Indices) > 0 }

// Number returns the number that r has to itself, which is SLURM_JOB_ID.
func (r *Record) Number() int64 {
	if r.Spec.NumberTasks {
		return r.Job.GetId() + int64(r.Element)
	}
	return r.Job.GetId()
}

// ID returns r's id as users know it: 7, 7_2, or 7_[3-9%4] for a group.
func (r *Record) ID() string {
	id := strconv.FormatInt(r.Job.GetId(), 10)
	switch {
	case r.Grouped:
		return id + "_[" + r.indexText() + "]"
	case r.InArray():
		return id + "_" + r.indexText()
	}
	return id
}

func (r *Record) indexText() string {
	array := job.Array{Ranges: r.Indices}
	if r.Grouped {
		array.MaxRunning = cmp.Or(r.Stage.Sweep.AtOnce(), r.slurm().Array.MaxRunning)
	}
	return array.String()
}

// Task returns how allot names the element with this index, or nil if that is the whole job. For a gang,
// it is the first member.
func (r *Record) Task(index int) *allotv1.TaskRef {
	switch {
	case !r.InArray():
		return nil
	case r.Spec.IsArray():
		return &allotv1.TaskRef{Index: int64(index)}
	}
	whole := job.Stage{Sweep: job.Sweep{Array: r.slurm().Array, Count: len(r.Spec.Stages)}}
	position, _ := whole.Ordinal(index)
	return &allotv1.TaskRef{Stage: r.Spec.Stages[position].Name}
}

// slurm returns what the job was submitted with, which is nothing unless Slurm's commands did that.
func (r *Record) slurm() *job.Slurm { return cmp.Or(r.Stage.Slurm, &job.Slurm{}) }

// outOfMemorySignal is no signal, but what Slurm prints in the place of one.
const outOfMemorySignal = 125

// ExitCode returns the exit code of the script, and the signal that ended it.
func (r *Record) ExitCode() (code, signal int) {
	if len(r.Attempts) == 0 || !r.State.Ended() {
		return 0, 0
	}
	code = int(r.Attempts[0].GetExitCode())
	switch {
	case r.State == OutOfMemory:
		return 0, outOfMemorySignal
	case r.State != Failed && code > 128:
		return 0, code - 128
	case r.State == Failed && code == 0:
		return 1, 0
	}
	return code, 0
}

func (r *Record) nodes() (names []string) {
	seen := map[string]bool{}
	for _, attempt := range r.Attempts {
		if name := attempt.GetNode(); !seen[name] {
			names, seen[name] = append(names, name), true
		}
	}
	return names
}

func joinSet(separator string, parts ...string) string {
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), separator)
}
