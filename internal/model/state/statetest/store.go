// Package statetest has an in-memory store for tests of the scheduler.
package statetest

import (
	"cmp"
	"maps"
	"slices"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/state"
)

// Key identifies a task or, with Ordinal zero, a stage.
type Key struct {
	Job            job.ID
	Stage, Ordinal int
}

// Store keeps the latest record under each key, as a database would. The zero value is empty.
type Store struct {
	Jobs     map[job.ID]state.JobRecord
	Stages   map[Key]state.StageRecord
	Tasks    map[Key]state.TaskRecord
	Attempts map[job.AttemptID]state.AttemptRecord
	Nodes    map[string]state.NodeRecord
	Holds    map[state.HoldID]state.HoldRecord
	Bookings map[state.BookingID]state.BookingRecord
	Usage    map[state.Account]state.UsageRecord

	Running     []job.AttemptID // the attempts that have not ended, in order
	LastJob     job.ID
	LastAttempt job.AttemptID
	LastBooking state.BookingID
}

func put[K comparable, V any](m *map[K]V, key K, value V, deleted bool) {
	if *m == nil {
		*m = map[K]V{}
	}
	(*m)[key] = value
	if deleted {
		delete(*m, key)
	}
}

// Save applies a batch's records.
func (s *Store) Save(ready *state.Ready) {
	for _, r := range ready.Jobs {
		put(&s.Jobs, r.ID, r, false)
		s.LastJob = max(s.LastJob, r.Spec.LastID(r.ID))
	}
	for _, r := range ready.Stages {
		put(&s.Stages, Key{r.Job, r.Stage, 0}, r, false)
	}
	for _, r := range ready.Tasks {
		put(&s.Tasks, Key{r.Job, r.Stage, r.Ordinal}, r, r.Deleted)
	}
	for _, r := range ready.Attempts {
		put(&s.Attempts, r.ID, r, false)
		s.Running, s.LastAttempt = append(s.Running, r.ID), max(s.LastAttempt, r.ID)
	}
	for _, r := range ready.Nodes {
		put(&s.Nodes, r.Name, r, r.Deleted)
	}
	for _, r := range ready.Holds {
		put(&s.Holds, r.ID, r, r.Deleted)
	}
	for _, r := range ready.Bookings {
		put(&s.Bookings, r.ID, r, r.Deleted)
		s.LastBooking = max(s.LastBooking, r.ID)
	}
	for _, r := range ready.Usage {
		put(&s.Usage, r.Account, r, r.Deleted)
	}
	slices.Sort(s.Running)
	s.Running = slices.DeleteFunc(slices.Compact(s.Running), func(id job.AttemptID) bool { return s.Attempts[id].Outcome != job.OutcomeRunning })
}

// Job returns one job's records, or nil if there is no such job.
func (s *Store) Job(id job.ID) *state.StoredJob {
	stored := &state.StoredJob{JobRecord: s.Jobs[id]}
	if stored.Spec == nil {
		return nil
	}
	for stage := range stored.Spec.Stages {
		stored.Stages = append(stored.Stages, s.Stages[Key{id, stage, 0}])
	}
	for _, t := range s.Tasks {
		if t.Job == id {
			stored.Tasks = append(stored.Tasks, t)
		}
	}
	slices.SortFunc(stored.Tasks, func(a, b state.TaskRecord) int { return cmp.Or(a.Stage-b.Stage, a.Ordinal-b.Ordinal) })
	for _, running := range s.Running {
		if a := s.Attempts[running]; a.Job == id {
			stored.Attempts = append(stored.Attempts, a)
		}
	}
	return stored
}

// Load returns what a scheduler is restored from.
func (s *Store) Load() state.Stored {
	stored := state.Stored{
		LastJob: s.LastJob, LastAttempt: s.LastAttempt, LastBooking: s.LastBooking,
		Bookings: slices.SortedFunc(maps.Values(s.Bookings), func(a, b state.BookingRecord) int { return cmp.Compare(a.ID, b.ID) }),
		Usage: slices.SortedFunc(maps.Values(s.Usage), func(a, b state.UsageRecord) int {
			return cmp.Or(cmp.Compare(a.Partition, b.Partition), cmp.Compare(a.Queue, b.Queue), cmp.Compare(a.User, b.User))
		}),
		Holds: slices.SortedFunc(maps.Values(s.Holds), func(a, b state.HoldRecord) int { return cmp.Compare(a.ID, b.ID) }),
		Nodes: slices.SortedFunc(maps.Values(s.Nodes), func(a, b state.NodeRecord) int { return cmp.Compare(a.Seq, b.Seq) }),
	}
	for _, id := range slices.Sorted(maps.Keys(s.Jobs)) {
		if !s.Jobs[id].State.Ended() {
			stored.Jobs = append(stored.Jobs, *s.Job(id))
		}
	}
	return stored
}
