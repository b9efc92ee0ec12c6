package faultsim

import (
	"cmp"
	"errors"
	"maps"
	"slices"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/model/state/statetest"
)

var (
	errFenced  = errors.New("another server leads")
	errFull    = errors.New("the disk is full")
	errUnknown = errors.New("the database did not answer")
)

type taskKey = statetest.Key

func taskOf(a *state.AttemptRecord) taskKey {
	return taskKey{Job: a.Job, Stage: a.Stage, Ordinal: a.Ordinal}
}

// disk is the database: the durable records, and the number of the latest term.
type disk struct {
	statetest.Store
	epoch int
}

func (d *disk) stageOf(a *state.AttemptRecord) *job.Stage { return &d.Jobs[a.Job].Spec.Stages[a.Stage] }

func (d *disk) jobByKey(user, key string) job.ID {
	for _, j := range inOrder(d.Jobs) {
		if j.Owner.Name == user && j.Key == key {
			return j.ID
		}
	}
	return 0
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

// writeBehind lets the leader go on before its records are durable.
func (s *store) writeBehind(ready *state.Ready) {
	s.behind = append(s.behind, ready)
	s.w.after(s.owner, 5*ms, func() {
		s.w.commit(s.owner.name, s.behind[0])
		s.behind = s.behind[1:]
	})
}

func (s *store) JobByKey(user, key string) (job.ID, error) { return s.w.disk.jobByKey(user, key), nil }
