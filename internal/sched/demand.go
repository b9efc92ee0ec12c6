package sched

import (
	"cmp"
	"time"

	"github.com/allot/allot/internal/job"
	"github.com/allot/allot/internal/ordered"
	"github.com/allot/allot/internal/place"
)

// wholeStage is the member of a demand that is not for one member.
const wholeStage = -1

// demand is a stage's wish to start something: its next task, its whole gang,
// or one member that is replaced alone.
type demand struct {
	stage   *stage
	ticket  ticket
	shape   *shape
	account *account // its user's
	holds   []*hold  // one hold, or a claim for each of several tasks

	lane  *lane // nil while it cannot start
	entry ordered.Entry[*demand, ordered.None]

	cursor      place.Cursor
	cursorRound int64
}

// ticket orders the demands of one contender: by priority, then by submission.
type ticket struct {
	priority      int32
	job           job.ID
	stage, member int
}

func (t ticket) compare(other ticket) int {
	return cmp.Or(cmp.Compare(other.priority, t.priority), cmp.Compare(t.job, other.job),
		cmp.Compare(t.stage, other.stage), cmp.Compare(t.member, other.member))
}

func (d *demand) Before(other *demand) bool { return d.ticket.compare(other.ticket) < 0 }

// starts returns how many times d could be served now, given room.
func (d *demand) starts() int {
	if d.ticket.member != wholeStage {
		return 1
	}
	return d.stage.life.starts()
}

// ordinaryHold returns d's hold that is not a claim, or nil.
func (d *demand) ordinaryHold() *hold {
	if len(d.holds) > 0 && !d.holds[0].Claim {
		return d.holds[0]
	}
	return nil
}

func (d *demand) claims() int {
	if d.ordinaryHold() != nil {
		return 0
	}
	return len(d.holds)
}

// occupancy returns the longest that a start of d can keep its room, or zero if
// that is not known.
func (d *demand) occupancy() time.Duration {
	if limit := d.stage.timeLimit(); limit > 0 {
		return limit + d.stage.grace()
	}
	return 0
}

// syncDemands makes the lanes hold exactly what st could start now. It follows
// every change to a stage.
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
	d := &demand{stage: st, ticket: ticket{st.job.Priority, st.Job, st.Stage, member}, account: s.userAccount(p, st.job)}
	if member == wholeStage {
		d.shape = s.openShape(p, s.stageNeed(p, st.spec, st.timeLimit(), st.job.Owner))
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

// demands returns those of st's demands that are in a lane.
func (st *stage) demands() []*demand {
	if st.demand != nil && st.demand.lane != nil {
		return []*demand{st.demand}
	}
	return inOrder(st.replacements)
}
