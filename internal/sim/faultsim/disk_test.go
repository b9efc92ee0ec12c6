package faultsim

import (
	"cmp"
	"errors"
	"maps"
	"slices"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/state"
)

var (
	errFenced  = errors.New("another server leads")
	errFull    = errors.New("the disk is full")
	errUnknown = errors.New("the database did not answer")
)

type taskKey struct {
	job            job.ID
	stage, ordinal int
}

func taskOf(a *state.AttemptRecord) taskKey { return taskKey{a.Job, a.Stage, a.Ordinal} }

// disk is the database: the latest durable record under each key.
type disk struct {
	epoch       int
	lastJob     job.ID
	lastAttempt job.AttemptID
	jobs        map[job.ID]state.JobRecord
	stages      map[taskKey]state.StageRecord
	tasks       map[taskKey]state.TaskRecord
	attempts    map[job.AttemptID]state.AttemptRecord
	nodes       map[string]state.NodeRecord
	holds       map[state.HoldID]state.HoldRecord

	running []job.AttemptID // in order
}

func newDisk() *disk {
	return &disk{
		jobs: map[job.ID]state.JobRecord{}, stages: map[taskKey]state.StageRecord{}, tasks: map[taskKey]state.TaskRecord{},
		attempts: map[job.AttemptID]state.AttemptRecord{}, nodes: map[string]state.NodeRecord{}, holds: map[state.HoldID]state.HoldRecord{},
	}
}

func put[K comparable, V any](m map[K]V, key K, value V, deleted bool) {
	m[key] = value
	if deleted {
		delete(m, key)
	}
}

func (d *disk) write(ready *state.Ready) {
	for _, r := range ready.Jobs {
		d.jobs[r.ID], d.lastJob = r, max(d.lastJob, r.ID)
	}
	for _, r := range ready.Stages {
		d.stages[taskKey{r.Job, r.Stage, 0}] = r
	}
	for _, r := range ready.Tasks {
		put(d.tasks, taskKey{r.Job, r.Stage, r.Ordinal}, r, r.Deleted)
	}
	for _, r := range ready.Attempts {
		d.attempts[r.ID], d.lastAttempt = r, max(d.lastAttempt, r.ID)
		d.running = slices.DeleteFunc(d.running, func(id job.AttemptID) bool { return id == r.ID })
		if r.Outcome == job.OutcomeRunning {
			d.running = append(d.running, r.ID)
		}
	}
	slices.Sort(d.running)
	for _, r := range ready.Nodes {
		put(d.nodes, r.Name, r, r.Deleted)
	}
	for _, r := range ready.Holds {
		put(d.holds, r.ID, r, r.Deleted)
	}
}

func (d *disk) stageOf(a *state.AttemptRecord) *job.Stage { return &d.jobs[a.Job].Spec.Stages[a.Stage] }

func (d *disk) jobByKey(user, key string) job.ID {
	for _, j := range inOrder(d.jobs) {
		if j.Owner.Name == user && j.Key == key {
			return j.ID
		}
	}
	return 0
}

func (d *disk) snapshot() state.Stored {
	snapshot := state.Stored{
		LastJob: d.lastJob, LastAttempt: d.lastAttempt, Holds: inOrder(d.holds),
		Nodes: slices.SortedFunc(maps.Values(d.nodes), func(a, b state.NodeRecord) int { return cmp.Compare(a.Seq, b.Seq) }),
	}
	for _, j := range inOrder(d.jobs) {
		if j.State.Ended() {
			continue
		}
		live := state.StoredJob{JobRecord: j}
		for stage := range j.Spec.Stages {
			live.Stages = append(live.Stages, d.stages[taskKey{j.ID, stage, 0}])
			for ordinal := range j.Spec.Stages[stage].Tasks() {
				if t, stored := d.tasks[taskKey{j.ID, stage, ordinal}]; stored {
					live.Tasks = append(live.Tasks, t)
				}
			}
		}
		for _, id := range d.running {
			if a := d.attempts[id]; a.Job == j.ID {
				live.Attempts = append(live.Attempts, a)
			}
		}
		snapshot.Jobs = append(snapshot.Jobs, live)
	}
	return snapshot
}

func inOrder[K cmp.Ordered, V any](m map[K]V) (values []V) {
	for _, key := range slices.Sorted(maps.Keys(m)) {
		values = append(values, m[key])
	}
	return values
}

// store is one leader's way to the disk.
type store struct {
	w      *world
	owner  *actor
	epoch  int
	behind []*state.Ready // see earlyStart
}

func (s *store) Save(ready *state.Ready) error {
	w := s.w
	switch deposed := s.epoch != w.disk.epoch; {
	case deposed && ready.HasRecords() && w.plant != unfencedWrites:
		w.counts[writesFenced]++
		return errFenced
	case deposed && w.plant != unfencedWrites && w.plant != unfencedRenewals:
		w.counts[renewalsFenced]++
		return errFenced
	case !ready.HasRecords():
		return nil
	case w.chance(w.odds.commit):
		w.counts[commitsFailed]++
		return errFull
	case w.plant == earlyStart:
		s.writeBehind(ready)
		return nil
	}
	w.commit(s.owner.name, ready)
	if w.chance(w.odds.commit) {
		w.counts[commitsUnknown]++
		return errUnknown
	}
	return nil
}

// writeBehind lets the engine go on before its records are durable.
func (s *store) writeBehind(ready *state.Ready) {
	s.behind = append(s.behind, ready)
	s.w.after(s.owner, 5*ms, func() {
		s.w.commit(s.owner.name, s.behind[0])
		s.behind = s.behind[1:]
	})
}

func (s *store) JobByKey(user, key string) (job.ID, error) { return s.w.disk.jobByKey(user, key), nil }
