package store

import (
	"testing"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/protocol/wire"
)

func testNumbers(t *testing.T, location string) {
	s, key := newStore(t, location), TaskKey{Ordinal: 1}
	ready := submission(1, "u", "", job.Failed)
	ready.Attempts = []attempt{{Job: 1, ID: 1}, {Job: 1, ID: 2, Ordinal: 1}}
	ready.Tasks = []task{{Job: 1, Ordinal: 1, State: job.Failed}}
	expect.OK(t, s.Save(ready))
	size := func() (bytes int64) {
		expect.OK(t, s.EachEndedJob(t.Context(), func(j EndedJob) { bytes = j.Bytes }))
		return bytes
	}
	bare := size()
	for _, points := range []int{1, 100, 0} { // the last has no history, and leaves the one before
		n := Numbers{Job: 1, Task: key, Attempt: 2, Last: &wire.LastValues{Values: []*allotv1.Value{{Name: "a", Number: float64(points)}}}}
		if points > 0 {
			n.History = &wire.History{Series: []*allotv1.Series{{Numbers: make([]float64, points)}}}
		}
		expect.OK(t, s.AddNumbers([]Numbers{n}))
		expect.OK(t, s.Save(new(state.Ready)))
	}
	expect.OK(t, s.Save(&state.Ready{Attempts: ready.Attempts})) // a later record keeps the values

	var names []int
	count := func(a AttemptResult) { names = append(names, len(expect.Value(a.Last()).GetValues())) }
	expect.OK(t, s.EachAttemptResult(1, nil, count))
	expect.OK(t, s.EachAttemptResult(1, &key, count))
	same(t, "names of both attempts, and of the second", []int{0, 1, 1}, names)
	states := map[TaskKey]job.State{}
	expect.OK(t, s.EachTaskState(1, nil, func(key TaskKey, state job.State) { states[key] = state }))
	same(t, "states", map[TaskKey]job.State{key: job.Failed}, states)
	same(t, "points", 100, len(expect.Value(s.Histories(1, key))[0].Series[0].Numbers))
	if grown := size() - bare; grown < 100*8 {
		t.Errorf("the job counts only %d bytes more against history_budget", grown)
	}
}
