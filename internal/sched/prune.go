package sched

import (
	"slices"

	"github.com/allot/allot/internal/model/job"
)

// The core makes an entry for each partition, device name and user that a job names, even if the job is
// then refused. Reference counts on those would slow every start. Instead, pruning rebuilds the entries
// from the live jobs: when the last job has ended, and when their number has doubled, which keeps the
// amortized cost constant.

// pruneSlack is how many entries may accumulate before any pruning, however few jobs are live.
const pruneSlack = 256

// entries counts what pruning may shrink.
func (s *Scheduler) entries() int {
	return len(s.partitions) + len(s.dimensions) + len(s.queues.all) + len(s.queues.users) + len(s.namedUsers) + s.madeSincePrune
}

// pruneIfOvergrown prunes if the entries have doubled since the last time.
func (s *Scheduler) pruneIfOvergrown() {
	if s.entries() > 2*s.entriesAfterPrune+len(s.jobs)+len(s.attempts)+pruneSlack {
		s.prune()
	}
}

// pruneIfIdle brings a scheduler that has no jobs back to its empty size.
func (s *Scheduler) pruneIfIdle() {
	if len(s.jobs) > 0 || s.prunedIdle && !s.offersWithdrawn && s.entries() == s.entriesAfterPrune {
		return
	}
	s.prune()
	// Maps and lists keep the room that they once needed.
	s.jobs, s.attempts, s.changes = map[job.ID]*jobState{}, map[job.AttemptID]*attempt{}, changes{}
	for _, p := range s.partitions {
		p.shapes, p.classes = map[string]*shape{}, nil
	}
}

func (s *Scheduler) prune() {
	s.rebind(s.liveJobs(), func() {
		s.dropQuotas()
		s.partitions = slices.DeleteFunc(s.partitions, func(p *partition) bool {
			if p.isEmpty() {
				s.timers.stop(&p.preemptionTimer)
				s.timers.stop(&p.rebalanceTimer)
			}
			return p.isEmpty()
		})
		if s.offersWithdrawn {
			s.noteOffersAnew()
		}
		s.dimensions, s.madeSincePrune = newDimensions(), 0
		for _, j := range inOrder(s.jobs) {
			for _, st := range j.stages {
				s.renumberLoads(st)
			}
		}
	})
	for _, p := range s.partitions {
		s.computeShares(p)
	}
	s.entriesAfterPrune, s.prunedIdle = s.entries(), len(s.jobs) == 0
}

// dropQuotas forgets all that is kept for queues and users. No job may be bound.
func (s *Scheduler) dropQuotas() {
	s.queues, s.relaxed = newQueues(s.cfg.Queues), nil
	for _, p := range s.partitions {
		p.quotas, p.resourceClasses, p.overdue, p.excused, p.preemptionDue = nil, nil, nil, nil, true
	}
	for _, b := range s.bookings.byID {
		b.promisedBy = nil
	}
}

// noteOffersAnew forgets the users and kinds of card that only past offers named.
func (s *Scheduler) noteOffersAnew() {
	s.namedUsers, s.offersWithdrawn = map[string]bool{}, false
	for _, p := range s.partitions {
		p.nodeTraits = nodeTraits{}
		for _, n := range p.nodes {
			s.nameUsers(n.Users)
			p.note(offerOf(n.NodeSpec))
		}
		for _, pl := range p.pools {
			s.nameUsers(pl.Users)
			p.note(pl.offer(s.now))
		}
	}
}

// renumberLoads works out st's loads again, after the dimensions have been numbered anew.
func (s *Scheduler) renumberLoads(st *stage) {
	for i := range st.roles {
		st.roles[i].load = s.dimensions.ofRequest(st.roles[i].Resources)
	}
	for _, a := range inOrder(st.running) {
		a.load = s.dimensions.ofRequest(*a.placement.Request)
	}
}
