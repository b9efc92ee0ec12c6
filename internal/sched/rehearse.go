package sched

import (
	"fmt"
	"slices"

	"github.com/allot/allot/internal/job"
	"github.com/allot/allot/internal/place"
)

// Rehearsal is what would become of a job that was submitted now.
type Rehearsal struct {
	Queue  string
	Stages []StageRehearsal
}

// StageRehearsal is how many of a stage's tasks would start at once, and why the rest would wait.
type StageRehearsal struct {
	Starting int
	Wait     // with no Reason if none would
}

// Rehearse refuses what Submit would refuse, and otherwise says what would start. It
// changes nothing. Call it after Schedule.
func (s *Scheduler) Rehearse(sub Submission) (Rehearsal, error) {
	j, err := s.nextJob(sub)
	if err != nil {
		return Rehearsal{}, err
	}
	j.leaf = s.leaf(j.Queue)
	j.Awaits = slices.DeleteFunc(j.Awaits, func(id job.ID) bool { return sub.Ended[id] == job.Succeeded })
	gates := s.gates(j)
	if at := slices.IndexFunc(gates, (*gate).full); at >= 0 {
		j.heldAt = gates[at]
	}
	j.admitted = j.heldAt == nil

	var pr pretence
	defer pr.undo()
	rehearsal := Rehearsal{Queue: j.Queue}
	for _, st := range j.stages {
		st.open = len(j.Awaits) == 0 && len(st.after) == 0
		rehearsal.Stages = append(rehearsal.Stages, s.rehearseStage(st, &pr))
	}
	return rehearsal, nil
}

func (s *Scheduler) rehearseStage(st *stage, pr *pretence) (r StageRehearsal) {
	r.Stage, r.Tasks = st.spec.Name, st.Counts.Total()
	if !st.active() {
		r.Reason, r.Message = s.explain(st)
		return r
	}
	if name := partitionOf(st.spec, st.job.leaf.Queue); s.findPartition(name) == nil {
		r.Reason, r.Message = s.explainBare(name)
		return r
	}
	d := s.newDemand(st, wholeStage)
	defer d.shape.close()
	s.divide(d.shape.partition)
	for range d.starts() {
		if pr.exhausted() {
			r.Reason, r.Message = Behind, fmt.Sprintf("may start too; a dry run places no more than %d", maxPretended)
			return r
		}
		seats := s.rehearseStart(d)
		if seats == nil {
			r.Reason, r.Message = s.explainNewcomer(d)
			return r
		}
		pr.pretend(d, seats)
		r.Starting, r.Tasks = r.Starting+len(seats), r.Tasks-len(seats)
	}
	if r.Tasks > 0 {
		r.Reason, r.Message = s.explain(st)
	}
	return r
}

func (s *Scheduler) rehearseStart(d *demand) []place.Seat {
	if _, limited := s.limitOn(d, nil); limited || !s.assess(d.shape) {
		return nil
	}
	if seats := d.shape.placer.Find(&d.cursor); seats != nil {
		return seats
	}
	return s.findOnHeld(d)
}

// explainNewcomer is explainDemand for one that has had no review, at which it might evict.
func (s *Scheduler) explainNewcomer(d *demand) (Reason, string) {
	if s.queues.preempts && s.isClaimant(d) {
		e := s.newEviction(d.shape.partition)
		if best, ok := e.bestPlan(d, e.outranked(d)); ok && len(best.victims) > 0 {
			var victims []job.ID
			for _, u := range best.victims {
				victims = append(victims, u.first().Job)
			}
			return Evicting, "would start once work evicted for it has stopped, beginning with " + listOf("job", distinct(victims))
		}
	}
	return s.explainDemand(d)
}
