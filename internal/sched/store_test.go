package sched

import (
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
