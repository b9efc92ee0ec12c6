package sched

import (
	"fmt"
	"slices"
	"time"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/sched/place"
)

// Restore returns a scheduler in the stored state. Each node that was not down is away, and has a whole
// lease in which to come back.
func Restore(cfg Config, now time.Time, stored state.Stored) *Scheduler {
	var inUse []string
	for i := range stored.Jobs {
		inUse = append(inUse, stored.Jobs[i].Queue)
	}
	cfg.Queues = cfg.Queues.With(inUse)
	s := New(cfg, now)
	s.lastJob, s.lastAttempt = stored.LastJob, stored.LastAttempt
	s.restoreHistory(stored.Usage)
	s.bookings.last = stored.LastBooking
	for _, record := range stored.Bookings {
		s.addBooking(record)
	}
	for _, record := range stored.Nodes {
		s.lastNode = max(s.lastNode, record.Seq)
		s.register(record.NodeSpec)
		n := s.addNode(record)
		if !record.Down {
			s.startLease(n, now)
		}
		if !n.AsideUntil.IsZero() {
			s.awaitReturn(n)
		}
	}
	s.beginRollCall(stored.Nodes)
	s.changes.nodes = latest[string, *state.NodeRecord]{} // restoring has not changed them
	holders := map[job.ID]bool{}
	for _, h := range stored.Holds {
		holders[h.Job] = true
	}
	for i := range stored.Jobs {
		j := s.loadJob(&stored.Jobs[i])
		j.readmit = holders[j.ID]
		s.enter(j, nil)
	}
	for _, record := range stored.Holds {
		s.lastHold = max(s.lastHold, record.ID)
		s.restoreHold(record)
	}
	return s
}

// loadJob builds a job from its records, and allocates its running attempts. A job that has ended has
// none, so loading it changes nothing.
func (s *Scheduler) loadJob(stored *state.StoredJob) *jobState {
	stages := make([]*stage, len(stored.Stages))
	for i, record := range stored.Stages {
		stages[i] = s.newStage(record, &stored.Spec.Stages[i])
	}
	j := newJobState(stored.JobRecord, stages)
	for _, record := range stored.Tasks {
		st, t := stages[record.Stage], &task{TaskRecord: record}
		st.addTask(t)
		if t.State == job.Waiting {
			s.enqueueTask(st, t)
		}
		if t.Barrier.Waiting != 0 {
			st.arrived++
		}
	}
	for _, record := range stored.Attempts {
		a := &attempt{AttemptRecord: record, stage: stages[record.Stage]}
		placement, err := s.nodes[a.Node].resources.Placement(&a.stage.role(a.Ordinal).Resources, a.Devices)
		if err != nil {
			panic(fmt.Sprintf("sched: attempt %d and its node were not stored together: %v", a.ID, err))
		}
		s.install(a, placement)
		a.node.syncTotal()
	}
	return j
}

// restoreHold gives a demand its hold back, or deletes the record if that no
// longer makes sense.
func (s *Scheduler) restoreHold(record state.HoldRecord) {
	record.Deleted = false
	if d, placements, ok := s.resolveHold(record); ok {
		s.installHold(record, d, placements)
		return
	}
	record.Deleted = true
	s.changes.holds.put(record.ID, &record)
}

func (s *Scheduler) resolveHold(record state.HoldRecord) (d *demand, placements []place.Placement, ok bool) {
	st := s.jobs[record.Job].stages[record.Stage]
	d = st.demand
	if record.Member != wholeStage {
		d = st.replacements[record.Member]
	}
	if d == nil || d.class == nil || s.cfg.HoldAfter == NoHolds && !record.Nomination {
		return nil, nil, false
	}
	ranks := []int{record.Member}
	if record.Member == wholeStage && st.spec.Gang {
		ranks = st.leastRanks()
	}
	for i, stored := range record.Placements {
		n, rank := s.nodes[stored.Node], max(0, ranks[i])
		placement, err := n.resources.Placement(&st.role(rank).Resources, stored.Devices)
		if err != nil || n.partition != d.shape.partition || !d.shape.placer.Suits(n.resources) {
			return nil, nil, false
		}
		placements = append(placements, placement)
	}
	d.shape.partition.sharesStale = true // computeShares drops a hold that is over a limit
	return d, placements, true
}

// Reconfigure applies new settings with work running. A removed queue drains: it
// takes no new jobs, and those that it has go on, with no guarantee.
func (s *Scheduler) Reconfigure(cfg Config) {
	var inUse []string
	live := s.liveJobs()
	for _, j := range live {
		inUse = append(inUse, j.Queue)
	}
	cfg.Queues = cfg.Queues.With(inUse)
	s.rebind(live, func() {
		if len(s.history.accounts) > 0 && cfg.HalfLife != s.cfg.HalfLife {
			s.refreshHistory()
		}
		s.cfg = cfg
		s.dropQuotas()
		for _, p := range s.partitions {
			p.cluster.SetPolicy(cfg.Placement)
			p.potential.SetPolicy(cfg.Placement)
		}
		s.installPools()
	})
}

func (s *Scheduler) liveJobs() []*jobState {
	return slices.DeleteFunc(inOrder(s.jobs), func(j *jobState) bool { return j.State.Ended() })
}

// rebind unbinds the jobs, runs change, and binds them again, restoring their holds. It is how anything
// is changed on which a job's quotas, shapes or classes depend.
func (s *Scheduler) rebind(jobs []*jobState, change func()) {
	var holds []state.HoldRecord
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
		s.openStages(j.stages) // its NotBefore may have come, in this very instant
	}
	for _, record := range holds {
		s.restoreHold(record)
	}
}
