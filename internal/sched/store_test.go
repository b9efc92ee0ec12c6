package sched

import (
	"cmp"
	"maps"
	"slices"

	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/model/state/statetest"
)

type memoryStore struct{ statetest.Store }

func (m *memoryStore) ended() Ended {
	states := Ended{}
	for id, j := range m.Jobs {
		if j.State.Ended() {
			states[id] = m.Job(id)
		}
	}
	return states
}

func (m *memoryStore) running() (attempts []state.AttemptRecord) {
	for _, id := range m.Running {
		attempts = append(attempts, m.Attempts[id])
	}
	return attempts
}

// liveRecords returns the records as they stand in the scheduler's memory.
func liveRecords(s *Scheduler) state.Stored {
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
