package sched

import (
	"cmp"
	"maps"
	"slices"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/state"
)

// memoryStore keeps the latest record under each key, as a database would.
type memoryStore struct {
	jobs     map[job.ID]state.JobRecord
	stages   map[taskKey]state.StageRecord
	tasks    map[taskKey]state.TaskRecord
	attempts map[job.AttemptID]state.AttemptRecord
	nodes    map[string]state.NodeRecord
	holds    map[state.HoldID]state.HoldRecord
}

func newMemoryStore() *memoryStore {
	return &memoryStore{
		map[job.ID]state.JobRecord{}, map[taskKey]state.StageRecord{}, map[taskKey]state.TaskRecord{},
		map[job.AttemptID]state.AttemptRecord{}, map[string]state.NodeRecord{}, map[state.HoldID]state.HoldRecord{},
	}
}

func putOrDelete[K comparable, V any](m map[K]V, key K, value V, deleted bool) {
	m[key] = value
	if deleted {
		delete(m, key)
	}
}

func (m *memoryStore) apply(ready state.Ready) {
	for _, r := range ready.Jobs {
		m.jobs[r.ID] = r
	}
	for _, r := range ready.Stages {
		m.stages[taskKey{r.Job, r.Stage, 0}] = r
	}
	for _, r := range ready.Tasks {
		putOrDelete(m.tasks, taskKey{r.Job, r.Stage, r.Ordinal}, r, r.Deleted)
	}
	for _, r := range ready.Attempts {
		m.attempts[r.ID] = r
	}
	for _, r := range ready.Nodes {
		putOrDelete(m.nodes, r.Name, r, r.Deleted)
	}
	for _, r := range ready.Holds {
		putOrDelete(m.holds, r.ID, r, r.Deleted)
	}
}

func (m *memoryStore) ended() map[job.ID]job.State {
	states := map[job.ID]job.State{}
	for id, j := range m.jobs {
		if j.State.Ended() {
			states[id] = j.State
		}
	}
	return states
}

func (m *memoryStore) running() []state.AttemptRecord {
	return slices.DeleteFunc(inOrder(m.attempts), func(a state.AttemptRecord) bool { return a.Outcome != job.OutcomeRunning })
}

func (m *memoryStore) job(id job.ID) *state.StoredJob {
	record, ok := m.jobs[id]
	if !ok {
		return nil
	}
	stored := &state.StoredJob{JobRecord: record}
	for i := range record.Spec.Stages {
		stored.Stages = append(stored.Stages, m.stages[taskKey{id, i, 0}])
	}
	for _, t := range m.tasks {
		if t.Job == id {
			stored.Tasks = append(stored.Tasks, t)
		}
	}
	slices.SortFunc(stored.Tasks, func(a, b state.TaskRecord) int { return cmp.Or(a.Stage-b.Stage, a.Ordinal-b.Ordinal) })
	for _, a := range m.running() {
		if a.Job == id {
			stored.Attempts = append(stored.Attempts, a)
		}
	}
	return stored
}

func (m *memoryStore) stored() state.Stored {
	stored := state.Stored{
		LastJob: job.ID(len(m.jobs)), LastAttempt: job.AttemptID(len(m.attempts)), Holds: inOrder(m.holds),
		Nodes: slices.SortedFunc(maps.Values(m.nodes), func(a, b state.NodeRecord) int { return cmp.Compare(a.Seq, b.Seq) }),
	}
	for _, j := range inOrder(m.jobs) {
		if !j.State.Ended() {
			stored.Jobs = append(stored.Jobs, *m.job(j.ID))
		}
	}
	return stored
}

// liveSnapshot returns the records as they stand in the scheduler's memory.
func liveSnapshot(s *Scheduler) state.Stored {
	stored := state.Stored{LastJob: s.lastJob, LastAttempt: s.lastAttempt}
	for _, n := range slices.SortedFunc(maps.Values(s.nodes), compareSeq) {
		stored.Nodes = append(stored.Nodes, n.NodeRecord)
	}
	for _, j := range inOrder(s.jobs) {
		js := state.StoredJob{JobRecord: j.JobRecord}
		for _, st := range j.stages {
			js.Stages = append(js.Stages, st.StageRecord)
			for _, t := range inOrder(st.tasks) {
				js.Tasks = append(js.Tasks, t.TaskRecord)
			}
			for _, a := range st.running {
				js.Attempts = append(js.Attempts, a.AttemptRecord)
			}
			for _, d := range st.demands() {
				for _, h := range d.holds {
					stored.Holds = append(stored.Holds, h.HoldRecord)
				}
			}
		}
		slices.SortFunc(js.Attempts, func(a, b state.AttemptRecord) int { return cmp.Compare(a.ID, b.ID) })
		stored.Jobs = append(stored.Jobs, js)
	}
	slices.SortFunc(stored.Holds, func(a, b state.HoldRecord) int { return cmp.Compare(a.ID, b.ID) })
	return stored
}
