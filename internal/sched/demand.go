package sched

import (
	"cmp"
	"time"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/sched/ordered"
	"github.com/allot/allot/internal/sched/place"
)

// wholeStage is the value of sortKey.member in a demand that does not replace a single member.
const wholeStage = -1

// demand is a stage's request to start something: its next task, its whole gang, or one member that is
// replaced alone. An array of a million tasks is one demand.
type demand struct {
	stage   *stage
	sortKey sortKey
	shape   *shape
	quota   *quota // of the job's user, in its leaf queue
	// holds has either one ordinary hold, or up to starts() nominations. It is empty while class is nil.
	holds []*hold

	class *demandClass // nil while the stage has nothing to start
	entry ordered.Entry[*demand, ordered.None]

	cursor      place.Cursor
	cursorRound int64
}

// sortKey orders demands that compete within one quota: by priority, then by submission.
type sortKey struct {
	priority      int32
	job           job.ID
	stage, member int
}

func (st *stage) sortKey(member int) sortKey {
	return sortKey{st.job.Priority, st.Job, st.Stage, member}
}

func (key sortKey) compare(other sortKey) int {
	return cmp.Or(cmp.Compare(other.priority, key.priority), cmp.Compare(key.job, other.job),
		cmp.Compare(key.stage, other.stage), cmp.Compare(key.member, other.member))
}

func (d *demand) Before(other *demand) bool { return d.sortKey.compare(other.sortKey) < 0 }

// starts returns how many times d could be served now, if resources were free.
func (d *demand) starts() int {
	if d.sortKey.member != wholeStage {
		return 1
	}
	return d.stage.life.starts()
}

// ordinaryHold returns d's hold if that is not a nomination, and otherwise nil.
func (d *demand) ordinaryHold() *hold {
	if len(d.holds) > 0 && !d.holds[0].Nomination {
		return d.holds[0]
	}
	return nil
}

func (d *demand) nominations() int {
	if d.ordinaryHold() != nil {
		return 0
	}
	return len(d.holds)
}

// occupancy returns the longest time for which one start of d can keep its resources, or zero if it has
// no time limit.
func (d *demand) occupancy() time.Duration {
	if limit := d.stage.timeLimit(); limit > 0 {
		return limit + d.stage.grace()
	}
	return 0
}

// syncDemands queues a demand for exactly what st could start now, and removes the rest. It must be
// called after every change to a stage.
func (s *Scheduler) syncDemands(st *stage) {
	active := st.active()
	whole := active && st.life.starts() > 0
	if whole && st.demand == nil {
		st.demand = s.newDemand(st, wholeStage)
		st.demand.shape.placer.Observe()
	}
	if d := st.demand; d != nil {
		s.setQueued(d, whole)
		for len(d.holds) > d.starts() {
			s.dropHold(d.holds[len(d.holds)-1])
		}
	}
	st.life.syncReplacements(active)
}

func (s *Scheduler) newDemand(st *stage, member int) *demand {
	p := s.partition(partitionOf(st.spec, st.job.leaf.Queue))
	d := &demand{stage: st, sortKey: st.sortKey(member), quota: s.userQuota(p, st.job)}
	if member == wholeStage {
		d.shape = s.openShape(p, s.need(p, st))
	} else {
		d.shape = s.openReplacementShape(p, st, member)
	}
	return d
}

func (s *Scheduler) closeDemand(d *demand) {
	s.setQueued(d, false)
	d.shape.close()
}

func (s *Scheduler) closeDemands(st *stage) {
	st.life.syncReplacements(false)
	if st.demand != nil {
		s.closeDemand(st.demand)
		st.demand = nil
	}
}

// demands returns those of st's demands that are queued in a class.
func (st *stage) demands() []*demand {
	if st.demand != nil && st.demand.class != nil {
		return []*demand{st.demand}
	}
	return inOrder(st.replacements)
}
