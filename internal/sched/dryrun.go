package sched

import (
	"fmt"
	"slices"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/sched/place"
)

// DryRunResult says what would become of a job that was submitted now.
type DryRunResult struct {
	Queue  string
	Stages []StageDryRun
}

// StageDryRun says how many of a stage's tasks would start at once, and why the rest would wait.
type StageDryRun struct {
	Starting   int
	state.Wait // its Reason is empty if no task would wait
}

// DryRun refuses what Submit would refuse, and otherwise says what would start. It changes nothing.
// Call it after Schedule.
func (s *Scheduler) DryRun(sub Submission) (DryRunResult, error) {
	j, removeQueue, err := s.nextJob(sub)
	if err != nil {
		return DryRunResult{}, err
	}
	defer removeQueue()
	j.leaf = s.leaf(j.Queue)
	j.Awaits = slices.DeleteFunc(j.Awaits, func(id job.ID) bool {
		v, _ := s.judgeAll(j, s.lookUp(id, sub.Ended))
		return v == met
	})
	s.awaitTime(j)
	defer s.timers.stop(&j.begin)
	jobLimits := s.jobLimits(j)
	if at := slices.IndexFunc(jobLimits, (*jobLimit).full); at >= 0 {
		j.waitsAt = jobLimits[at]
	}
	j.admitted = j.waitsAt == nil

	var tried tentative
	defer tried.undo()
	result := DryRunResult{Queue: j.Queue}
	for _, st := range j.stages {
		st.open = !j.blocked() && len(st.after) == 0
		result.Stages = append(result.Stages, s.dryRunStage(st, &tried))
	}
	return result, nil
}

func (s *Scheduler) dryRunStage(st *stage, tried *tentative) (r StageDryRun) {
	r.Stage, r.Tasks = st.spec.Name, st.Counts.Total()
	if !st.active() {
		r.Reason, r.Message = s.explain(st)
		return r
	}
	if name := partitionOf(st.spec, st.job.leaf.Queue); s.findPartition(name) == nil {
		r.Reason, r.Message = s.explainEmpty(name)
		return r
	}
	d := s.newDemand(st, wholeStage)
	defer d.shape.close()
	s.computeShares(d.shape.partition)
	for range d.starts() {
		if tried.exhausted() {
			r.Reason, r.Message = state.Behind, fmt.Sprintf("may start too; a dry run places no more than %d", maxTentativeStarts)
			return r
		}
		placements := s.dryRunStart(d)
		if placements == nil {
			r.Reason, r.Message = s.explainDryRun(d)
			return r
		}
		tried.allocate(d, placements)
		r.Starting, r.Tasks = r.Starting+len(placements), r.Tasks-len(placements)
	}
	if r.Tasks > 0 && st.elastic {
		s.dryRunExtras(st, &r, tried)
	} else if r.Tasks > 0 {
		r.Reason, r.Message = s.explain(st)
	}
	return r
}

// dryRunExtras adds the members of an elastic gang that would start beside its least.
func (s *Scheduler) dryRunExtras(st *stage, r *StageDryRun, tried *tentative) {
	for i := range st.roles {
		role := &st.roles[i]
		d := s.newDemand(st, role.end-1)
		for range role.Initial() - role.Least() {
			placements := s.dryRunStart(d)
			if placements == nil {
				r.Reason, r.Message = state.Growth, "would be added later, as room comes free"
				break
			}
			tried.allocate(d, placements)
			r.Starting, r.Tasks = r.Starting+1, r.Tasks-1
		}
		d.shape.close()
	}
}

func (s *Scheduler) dryRunStart(d *demand) []place.Placement {
	if _, limited := s.limitOn(d, nil); limited || !s.feasible(d.shape) {
		return nil
	}
	if placements := d.shape.find(&d.cursor); placements != nil {
		return placements
	}
	return s.findOnHeld(d)
}

// explainDryRun is explainDemand for a demand that no preemption pass has seen. It first checks whether
// such a pass would evict for it.
func (s *Scheduler) explainDryRun(d *demand) (state.Reason, string) {
	if s.mayEvict() && s.isPreemptor(d) {
		e := s.newEviction(d.shape.partition)
		if best, ok := e.bestPlan(d, e.outranked(d)); ok && len(best.victims) > 0 {
			var victims []job.ID
			for _, u := range best.victims {
				victims = append(victims, u.first().Job)
			}
			return state.Evicting, "would start once work evicted for it has stopped, beginning with " + listOf("job", distinct(victims))
		}
	}
	return s.explainDemand(d)
}
