// Package results makes a job's table of results, which has a row for each task: its parameters, its
// state, and the last values that it has reported.
package results

import (
	"cmp"
	"database/sql"
	"io"
	"iter"
	"slices"
	"sort"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/durationpb"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/base/suggest"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/protocol/convert"
	"github.com/allot/allot/internal/protocol/launch"
	"github.com/allot/allot/internal/protocol/numbers"
	"github.com/allot/allot/internal/protocol/report"
	"github.com/allot/allot/internal/server/live"
	"github.com/allot/allot/internal/server/rpc"
	"github.com/allot/allot/internal/server/store"
)

// Table is a job's results at one moment. It holds only the tasks that have started or have a record, and
// makes each row as it is asked for. It never changes, so callers may share it.
type Table struct {
	ended  bool
	stages []*stage // those that are in the table, in the job's order
	header *allotv1.ResultsHeader
	order  []int // if it is arranged: each row's position in the whole table
}

type stage struct {
	spec   *job.Stage
	record *store.Stage
	first  int           // the position of its first row
	tasks  map[int]*task // by ordinal

	// These are set if a later job completes the stage's own; see Lineage.
	earlierJob job.ID
	again      *stage // has the tasks that ran again; nil if none did
}

// task is the sum of a task's attempts.
type task struct {
	state    job.State // empty if its stage's record implies it
	attempts int
	exitCode sql.NullInt32 // of the last attempt
	runTime  time.Duration
	values   []*allotv1.Value
	note     string
	dir      string // of the last attempt, if its node has told it
}

// Read returns the table of the named stages of a job or, without names, of all. r must see one state
// throughout, as within a View. Its errors carry the API's codes.
func Read(r store.Reader, running *live.Attempts, id job.ID, stages []string) (*Table, error) {
	found, err := rpc.FindJob(r, id)
	if err != nil {
		return nil, err
	}
	return read(r, running, found, stages)
}

func read(r store.Reader, running *live.Attempts, found *store.Job, stages []string) (*Table, error) {
	spec, err := r.Spec(found.ID)
	if err != nil {
		return nil, rpc.StoreError(err)
	}
	t, names := &Table{ended: found.State.Ended(), header: new(allotv1.ResultsHeader)}, []string{}
	byPosition := map[int]*stage{}
	for i := range spec.Stages {
		names = append(names, spec.Stages[i].Name)
		if len(stages) == 0 || slices.Contains(stages, names[i]) {
			byPosition[i] = newStage(found, spec, i)
			byPosition[i].first = t.Len()
			t.header.Tasks += int64(spec.Stages[i].Tasks())
			t.stages = append(t.stages, byPosition[i])
		}
	}
	t.header.Stages = names
	for _, name := range stages {
		if !slices.Contains(names, name) {
			return nil, rpc.Errorf(connect.CodeNotFound, "job %d has no stage %q%s", found.ID, name, suggest.Hint(name, names))
		}
	}
	if err := fill(r, running, found.ID, nil, byPosition); err != nil {
		return nil, err
	}
	t.nameColumns()
	return t, nil
}

// ReadTask returns the row of one task of a job, with what the task runs.
func ReadTask(r store.Reader, running *live.Attempts, found *store.Job, spec *job.Spec, key store.TaskKey) (*allotv1.GetTaskResponse, error) {
	st := newStage(found, spec, key.Stage)
	if err := fill(r, running, found.ID, &key, map[int]*stage{key.Stage: st}); err != nil {
		return nil, err
	}
	t := st.task(key.Ordinal)
	preview := launch.PreviewOf(spec, found.ID, key.Stage, key.Ordinal, max(t.attempts, 1))
	return &allotv1.GetTaskResponse{Result: st.row(key.Ordinal), Command: preview.Command, Dir: cmp.Or(t.dir, preview.Dir), InSnapshot: preview.InSnapshot}, nil
}

func newStage(found *store.Job, spec *job.Spec, position int) *stage {
	return &stage{spec: &spec.Stages[position], record: &found.Stages[position], tasks: map[int]*task{}}
}

// fill gives some stages, by position, what is known of their tasks or, unless only is nil, of that one.
func fill(r store.Reader, running *live.Attempts, id job.ID, only *store.TaskKey, stages map[int]*stage) error {
	var damage error
	now := time.Now()
	err := r.EachAttemptResult(id, only, func(attempt store.AttemptResult) {
		if st := stages[attempt.Task.Stage]; st != nil {
			damage = cmp.Or(damage, st.hold(attempt.Task.Ordinal).add(&attempt, running, now))
		}
	})
	if err == nil {
		err = r.EachTaskState(id, only, func(key store.TaskKey, state job.State) {
			if st := stages[key.Stage]; st != nil {
				st.hold(key.Ordinal).state = state
			}
		})
	}
	return rpc.StoreError(cmp.Or(err, damage))
}

// hold returns the entry for a task, and makes one if there is none.
func (st *stage) hold(ordinal int) *task {
	t := st.tasks[ordinal]
	if t == nil {
		t = new(task)
		st.tasks[ordinal] = t
	}
	return t
}

// add takes in the task's next attempt.
func (t *task) add(attempt *store.AttemptResult, running *live.Attempts, now time.Time) error {
	last, err := attempt.Last()
	values := last.GetValues()
	if attempt.Ended.IsZero() {
		t.state = job.Running
		if fresh := running.LastValues(attempt.ID); fresh != nil {
			last, values = fresh, slices.Clone(fresh.Values)
		}
	}
	t.attempts, t.exitCode, t.dir = attempt.Number, attempt.ExitCode, last.GetDir()
	t.runTime += max(0, cmp.Or(attempt.Ended, now).Sub(attempt.Started))
	t.values, t.note = numbers.Overlay(t.values, values), cmp.Or(last.GetNote(), t.note)
	return err
}

// task returns any task of the stage, with its state. It follows the rule at state.StageRecord.Next.
func (st *stage) task(ordinal int) (t task) {
	if held := st.tasks[ordinal]; held != nil {
		t = *held
	}
	switch {
	case t.state != "":
	case st.spec.Elastic():
		t.state = job.Absent
	case ordinal < st.record.Next:
		t.state = job.Succeeded
	case st.record.DesiredState != "":
		t.state = job.Cancelled
	default:
		t.state = job.Waiting
	}
	t.exitCode.Valid = t.exitCode.Valid && t.state.Ended()
	return t
}

func (st *stage) row(ordinal int) *allotv1.TaskResult {
	t := st.task(ordinal)
	row := &allotv1.TaskResult{
		Stage: st.spec.Name, Task: int64(st.spec.Index(ordinal)), Params: convert.ParamsToAPI(st.spec, ordinal),
		State: convert.StateToAPI(t.state), Values: t.values, Note: t.note, EarlierJob: int64(st.earlierJob),
	}
	if t.exitCode.Valid {
		row.ExitCode = new(t.exitCode.Int32)
	}
	if t.attempts > 0 {
		row.RunTime = durationpb.New(t.runTime)
	}
	return row
}

// nameColumns lists the names of parameters and values in the header, in the order of the rows.
func (t *Table) nameColumns() {
	params, values := map[string]bool{}, map[string]bool{}
	var all []*stage
	for _, st := range t.stages {
		for ; st != nil; st = st.again {
			all = append(all, st)
		}
	}
	for _, st := range all {
		for _, param := range st.spec.Sweep.Params(0) {
			if !params[param.Name] {
				params[param.Name], t.header.Params = true, append(t.header.Params, param.Name)
			}
		}
		for ordinal, left := 0, len(st.tasks); left > 0; ordinal++ {
			held := st.tasks[ordinal]
			if held == nil {
				continue
			}
			left--
			for _, value := range held.values {
				if !values[value.Name] {
					values[value.Name], t.header.Values = true, append(t.header.Values, value.Name)
				}
			}
		}
	}
}

// Len returns the number of rows.
func (t *Table) Len() int {
	if t.order != nil {
		return len(t.order)
	}
	return int(t.header.Tasks)
}

// Header describes the whole table, however it is arranged.
func (t *Table) Header() *allotv1.ResultsHeader { return t.header }

// position returns where a row is in the whole table.
func (t *Table) position(row int) int {
	if t.order != nil {
		return t.order[row]
	}
	return row
}

// locate returns the task at a position of the whole table.
func (t *Table) locate(position int) (_ *stage, ordinal int) {
	st := t.stages[sort.Search(len(t.stages), func(i int) bool { return t.stages[i].first > position })-1]
	for ordinal = position - st.first; st.again != nil; st = st.again {
		later, ranAgain := st.again.spec.Ordinal(st.spec.Index(ordinal))
		if !ranAgain {
			break
		}
		ordinal = later
	}
	return st, ordinal
}

// Rows yields at most limit rows, after the first offset.
func (t *Table) Rows(offset, limit int) iter.Seq[*allotv1.TaskResult] {
	return func(yield func(*allotv1.TaskResult) bool) {
		for i := offset; i < t.Len() && i-offset < limit; i++ {
			if st, ordinal := t.locate(t.position(i)); !yield(st.row(ordinal)) {
				return
			}
		}
	}
}

// WriteJSON writes the table as `allot results --json` does.
func (t *Table) WriteJSON(w io.Writer) error { return report.ResultsJSON(w, t.Rows(0, t.Len())) }
