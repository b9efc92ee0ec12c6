package sched

import (
	"fmt"
	"slices"
	"time"

	"github.com/allot/allot/internal/job"
	"github.com/allot/allot/internal/place"
)

// Restore returns the scheduler whose records are in snapshot. Each node that was
// not down is away, with a whole lease in which to come back.
func Restore(cfg Config, now time.Time, snapshot Snapshot) *Scheduler {
	s := New(cfg, now)
	s.lastJob, s.lastAttempt = snapshot.LastJob, snapshot.LastAttempt
	for _, record := range snapshot.Nodes {
		s.lastNode = max(s.lastNode, record.Seq)
		s.acquaint(record.NodeSpec)
		n := s.addNode(record)
		if !record.Down {
			s.startLease(n, now)
		}
		if !n.AsideUntil.IsZero() {
			s.awaitReturn(n)
		}
	}
	s.beginRollCall(snapshot.Nodes)
	s.changes.nodes = latest[string, *NodeRecord]{} // they are as stored
	holders := map[job.ID]bool{}
	for _, h := range snapshot.Holds {
		holders[h.Job] = true
	}
	for i := range snapshot.Jobs {
		j := s.loadJob(&snapshot.Jobs[i])
		j.readmit = holders[j.ID]
		s.enter(j, nil)
	}
	for _, record := range snapshot.Holds {
		s.lastHold = max(s.lastHold, record.ID)
		s.restoreHold(record)
	}
	return s
}

// loadJob builds a job from its records. For one that has ended, that changes nothing.
func (s *Scheduler) loadJob(snapshot *JobSnapshot) *jobState {
	stages := make([]*stage, len(snapshot.Stages))
	for i, record := range snapshot.Stages {
		stages[i] = s.newStage(record, &snapshot.Spec.Stages[i])
	}
	j := newJobState(snapshot.JobRecord, stages)
	for _, record := range snapshot.Tasks {
		st, t := stages[record.Stage], &task{TaskRecord: record}
		st.addTask(t)
		if t.State == job.Waiting {
			s.lineUp(st, t)
		}
		if t.Barrier.Waiting != 0 {
			st.arrived++
		}
	}
	for _, record := range snapshot.Attempts {
		a := &attempt{AttemptRecord: record, stage: stages[record.Stage]}
		seat, err := s.nodes[a.Node].books.Seat(&a.stage.role(a.Ordinal).Resources, a.Devices)
		if err != nil {
			panic(fmt.Sprintf("sched: attempt %d and its node were not stored together: %v", a.ID, err))
		}
		s.install(a, seat)
		a.node.recount()
	}
	return j
}

// restoreHold gives a demand its hold back, or deletes the record if that no
// longer makes sense.
func (s *Scheduler) restoreHold(record HoldRecord) {
	record.Deleted = false
	if d, seats, ok := s.resolveHold(record); ok {
		s.installHold(record, d, seats)
		return
	}
	record.Deleted = true
	s.changes.holds.put(record.ID, &record)
}

func (s *Scheduler) resolveHold(record HoldRecord) (d *demand, seats []place.Seat, ok bool) {
	st := s.jobs[record.Job].stages[record.Stage]
	if d = st.demand; record.Member != wholeStage {
		d = st.replacements[record.Member]
	}
	if d == nil || d.lane == nil || s.cfg.HoldAfter == NoHolds && !record.Claim {
		return nil, nil, false
	}
	for rank, stored := range record.Seats {
		n := s.nodes[stored.Node]
		if record.Member != wholeStage {
			rank = record.Member
		}
		seat, err := n.books.Seat(&st.role(rank).Resources, stored.Devices)
		if err != nil || n.partition != d.shape.partition || !d.shape.placer.Suits(n.books) {
			return nil, nil, false
		}
		seats = append(seats, seat)
	}
	d.shape.partition.undivided = true // which drops a hold that is over a limit
	return d, seats, true
}

// Reconfigure applies new settings with work running. A removed queue drains: it
// takes no new jobs, and those that it has go on, with no guarantee.
func (s *Scheduler) Reconfigure(cfg Config) {
	s.rebind(s.liveJobs(), func() {
		s.cfg = cfg
		s.closeAccounts()
		for _, p := range s.partitions {
			p.cluster.SetPolicy(cfg.Placement)
			p.ideal.SetPolicy(cfg.Placement)
		}
		s.installPools()
	})
}

func (s *Scheduler) liveJobs() []*jobState {
	return slices.DeleteFunc(inOrder(s.jobs), func(j *jobState) bool { return j.State.Ended() })
}

// rebind runs change while the jobs are out of their queues, and keeps their holds.
func (s *Scheduler) rebind(jobs []*jobState, change func()) {
	var holds []HoldRecord
	for _, j := range jobs {
		for _, st := range j.stages {
			for _, d := range st.demands() {
				for _, h := range d.holds {
					holds = append(holds, h.HoldRecord)
				}
			}
		}
	}
	for _, j := range jobs {
		s.unbind(j)
	}
	change()
	for _, j := range jobs {
		s.bind(j)
	}
	for _, record := range holds {
		s.restoreHold(record)
	}
}
