package sched

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/queue"
	"github.com/allot/allot/internal/model/state"
)

// withDefaultTime returns spec, or a copy in which each stage without a time limit has leaf's. The limit
// is fixed at submission, so that a later change to the queue ends nothing that is running.
func withDefaultTime(spec *job.Spec, leaf *queue.Queue) *job.Spec {
	limit := cmp.Or(leaf.DefaultTime, leaf.MaxTime)
	if limit == 0 {
		return spec
	}
	limited := *spec
	limited.Stages = slices.Clone(spec.Stages)
	for i := range limited.Stages {
		limited.Stages[i].Time = cmp.Or(limited.Stages[i].Time, limit)
	}
	return &limited
}

func checkPriority(leaf *queue.Queue, priority int32) error {
	if most := leaf.MaxPriority; most != nil && priority > *most {
		return fmt.Errorf("priority %d is above the max_priority of queue %s, %d", priority, leaf.Path, *most)
	}
	return nil
}

// checkMaxTime refuses a job with a time limit that leaf does not allow.
func checkMaxTime(leaf *queue.Queue, j *state.JobRecord) error {
	for i := range j.Spec.Stages {
		limit := j.Spec.Stages[i].Time
		if j.Time != nil {
			limit = *j.Time
		}
		switch most := job.FormatDuration(leaf.MaxTime); {
		case leaf.MaxTime == 0:
		case limit == 0:
			return fmt.Errorf("queue %s has a max_time of %s, so a job there needs a time limit: add --time", leaf.Path, most)
		case limit > leaf.MaxTime:
			return fmt.Errorf("a time limit of %s is above the max_time of queue %s, %s", job.FormatDuration(limit), leaf.Path, most)
		}
	}
	return nil
}

// checkMaxTask refuses a stage whose tasks are larger than leaf allows.
func checkMaxTask(leaf *queue.Queue, spec *job.Stage) error {
	for _, name := range leaf.MaxTask.Names() {
		for _, role := range spec.AllRoles() {
			if want := role.Resources.Vector()[name]; want > leaf.MaxTask[name] {
				return fmt.Errorf("it can never run: a task needs %s, and queue %s allows one task %s", name.Describe(want), leaf.Path, name.Format(leaf.MaxTask[name]))
			}
		}
	}
	return nil
}

// checkMove refuses to move a job that has started, if it would thereby escape a rule: one of the queue
// that let it start, or one that would have kept it from starting in the other.
func (s *Scheduler) checkMove(j *jobState, to *queueState) error {
	if j.Started.IsZero() {
		return nil
	}
	for _, rule := range []struct {
		key      string
		from, to time.Duration
	}{{"lifetime", j.leaf.Lifetime, to.Lifetime}, {"max_time", j.leaf.MaxTime, to.MaxTime}, {"idle_timeout", j.leaf.IdleTimeout, to.IdleTimeout}, {"rebalance_after", j.leaf.RebalanceAfter, to.RebalanceAfter}} {
		if rule.from > 0 && (rule.to == 0 || rule.to > rule.from) {
			return conflict("job %d has started under the %s of queue %s, %s, and would escape it in queue %s: submit it there anew",
				j.ID, rule.key, j.Queue, job.FormatDuration(rule.from), to.Path)
		}
	}
	for q := to; q != nil && !j.leaf.under(q); q = q.parent {
		if q.running.most > 0 && q.running.full() {
			return conflict("job %d has started, and queue %s is at its max_running_jobs, %d", j.ID, q.Path, q.running.most)
		}
	}
	return s.checkMovedLoad(j, to)
}

func (q *queueState) under(ancestor *queueState) bool {
	for q != nil && q != ancestor {
		q = q.parent
	}
	return q != nil
}

// checkMovedLoad refuses a move after which j's running attempts would be over a limit of the new queue.
func (s *Scheduler) checkMovedLoad(j *jobState, to *queueState) error {
	for _, st := range j.stages {
		for _, a := range inOrder(st.running) {
			p := a.node.partition
			user := s.userQuotaIn(p, to, j.Owner.Name)
			s.computeShares(p)
			a.addToQuotas(-1)
			defer a.addToQuotas(+1)
			moved := &demand{stage: st, quota: user, shape: &shape{partition: p, load: a.load}}
			hit, limited := s.limitBeside(moved, false, func(*hold) bool { return false })
			if limited && hit.kind != userPortion && !j.leaf.under(hit.quota.queue) {
				return conflict("job %d cannot take what it runs to queue %s: it %s", j.ID, to.Path, s.describeLimit(moved, hit))
			}
			user.add(st, a.load, +1)
			defer user.add(st, a.load, -1)
		}
	}
	return nil
}
