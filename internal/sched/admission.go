package sched

import "github.com/allot/allot/internal/sched/ordered"

// jobLimit bounds how many jobs of one queue or one user may be admitted at a time. A job starts no
// task until every limit that applies to it has admitted it.
type jobLimit struct {
	owner    string
	most     int // zero means no limit
	admitted int
	waiting  ordered.Tree[*jobState, ordered.None]
}

func (limit *jobLimit) full() bool { return limit.admitted >= limit.most }

func (j *jobState) Before(other *jobState) bool {
	return sortKey{priority: j.Priority, job: j.ID}.compare(sortKey{priority: other.Priority, job: other.ID}) < 0
}

func (s *Scheduler) jobLimits(j *jobState) (jobLimits []*jobLimit) {
	for q := j.leaf; q != nil; q = q.parent {
		if q.running.most > 0 {
			jobLimits = append(jobLimits, &q.running)
		}
	}
	if user := j.Owner.Name; s.cfg.Queues.MaxRunningJobsOf(user) > 0 {
		if s.queues.users[user] == nil {
			s.queues.users[user] = &jobLimit{owner: "user " + user, most: s.cfg.Queues.MaxRunningJobsOf(user)}
		}
		jobLimits = append(jobLimits, s.queues.users[user])
	}
	return jobLimits
}

// seekAdmission admits j or makes it wait at its first limit. A job that is blocked does
// neither. One that has started, or was admitted before, is admitted whatever the limits say.
func (s *Scheduler) seekAdmission(j *jobState) {
	switch jobLimits := s.jobLimits(j); {
	case j.blocked():
	case len(jobLimits) == 0 || !j.Started.IsZero() || j.readmit:
		j.admit(jobLimits)
	default:
		j.waitAt(jobLimits[0])
		s.relaxed = append(s.relaxed, jobLimits[0])
	}
}

func (j *jobState) admit(jobLimits []*jobLimit) {
	j.admitted, j.readmit = true, true
	for _, limit := range jobLimits {
		limit.admitted++
	}
}

// waitAt makes j wait at the given limit and at no other. With nil, it waits at none.
func (j *jobState) waitAt(limit *jobLimit) {
	if j.waitsAt != nil {
		j.waitsAt.waiting.Remove(&j.entry)
	}
	j.waitsAt = limit
	if limit != nil {
		limit.waiting.Put(&j.entry, j, ordered.None{})
	}
}

func (s *Scheduler) endAdmission(j *jobState) {
	j.waitAt(nil)
	if j.admitted {
		j.admitted = false
		for _, limit := range s.jobLimits(j) {
			limit.admitted--
			s.relaxed = append(s.relaxed, limit)
		}
	}
}

// admit admits the jobs that wait at limits which now have room, by priority and then by age.
func (s *Scheduler) admit() {
	var ready ordered.Tree[*jobState, ordered.None]
	call := func(limit *jobLimit) {
		if j := limit.waiting.First(); j != nil && !limit.full() {
			limit.waiting.Remove(&j.entry)
			ready.Put(&j.entry, j, ordered.None{})
		}
	}
	for _, limit := range s.relaxed {
		call(limit)
	}
	s.relaxed = nil
	for j := ready.First(); j != nil; j = ready.First() {
		ready.Remove(&j.entry)
		from := j.waitsAt
		s.tryAdmit(j)
		call(from)
	}
}

func (s *Scheduler) tryAdmit(j *jobState) {
	jobLimits := s.jobLimits(j)
	for _, limit := range jobLimits {
		if limit.full() {
			j.waitAt(limit)
			return
		}
	}
	j.waitAt(nil)
	j.admit(jobLimits)
	for _, st := range j.stages {
		s.restartClock(st)
		s.syncDemands(st)
	}
}
