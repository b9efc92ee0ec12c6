package sched

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/queue"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/sched/place"
)

// Submission is a job and who submits it.
type Submission struct {
	Key   string // stored with the job
	Owner queue.User
	Spec  *job.Spec
	Ended Ended
}

// Submit accepts a job whole, or refuses it. It does not check that the job has commands, since a
// simulated one has none.
func (s *Scheduler) Submit(sub Submission) (job.ID, error) {
	j, _, err := s.nextJob(sub)
	if err != nil {
		return 0, err
	}
	s.lastJob = j.Spec.LastID(j.ID)
	for _, st := range j.stages {
		s.changes.stages.mark(st)
		if st.elastic {
			s.enrol(st)
		}
	}
	s.changes.jobs.mark(j)
	s.enter(j, sub.Ended)
	return j.ID, nil
}

// nextJob returns the job that a submission would become, or refuses it. Its queue may have been created for
// it, which undo takes back.
func (s *Scheduler) nextJob(sub Submission) (j *jobState, undo func(), err error) {
	spec := sub.Spec
	if err := spec.Validate(); err != nil {
		return nil, nil, err
	}
	awaits := spec.AwaitedJobs()
	if err := s.checkConditions(spec, awaits, sub.Ended); err != nil {
		return nil, nil, err
	}
	leaf, err := s.cfg.Queues.RouteJob(spec.Queue, sub.Owner, spec.Name)
	if err != nil {
		return nil, nil, err
	}
	undo = s.ensureQueue(leaf)
	j, err = s.jobIn(s.leaf(leaf.Path).Queue, sub, awaits)
	if err != nil {
		undo()
	}
	return j, undo, err
}

func (s *Scheduler) jobIn(leaf *queue.Queue, sub Submission, awaits []job.ID) (*jobState, error) {
	spec, err := s.withWholeNodes(withDefaultTime(sub.Spec, leaf), leaf, sub.Owner)
	if err != nil {
		return nil, err
	}
	record := state.JobRecord{
		ID: s.lastJob + 1, Key: sub.Key, Owner: sub.Owner, Spec: spec,
		Queue: leaf.Path, Priority: leaf.DefaultPriority, Paused: spec.Paused, State: job.Waiting, Submitted: s.now,
		Awaits: awaits, AwaitsFailure: spec.When == job.WhenFailure, NotBefore: spec.NotBefore,
	}
	if spec.Priority != nil {
		record.Priority = *spec.Priority
	}
	if err := s.checkLeaf(leaf, &record); err != nil {
		return nil, err
	}
	stages := make([]*stage, len(spec.Stages))
	for i := range stages {
		counts := job.Counts{Waiting: spec.Stages[i].InitialTasks()}
		stages[i] = s.newStage(state.StageRecord{Job: record.ID, Stage: i, State: job.Waiting, Counts: counts}, &spec.Stages[i])
	}
	j := newJobState(record, stages)
	s.awaitNamesake(j)
	return j, nil
}

// enter makes a job live.
func (s *Scheduler) enter(j *jobState, ended Ended) {
	s.jobs[j.ID] = j
	s.bind(j)
	s.openStages(j.stages)
	s.await(j, ended)
}

// checkLeaf refuses a job unless leaf takes one more of the user's, and could ever run this one.
func (s *Scheduler) checkLeaf(leaf *queue.Queue, j *state.JobRecord) error {
	if err := cmp.Or(checkPriority(leaf, j.Priority), checkMaxTime(leaf, j)); err != nil {
		return err
	}
	user, spec, state := j.Owner, j.Spec, s.queues.all[leaf.Index]
	if most := leaf.MaxJobs; most > 0 && state.jobs >= most {
		return fmt.Errorf("queue %s has reached its limit of %d waiting or running jobs", leaf.Path, most)
	}
	if most := leaf.MaxJobsPerUser; most > 0 && state.jobsOf[user.Name] >= most {
		return fmt.Errorf("queue %s lets one user have %d waiting or running jobs, and %s has that many", leaf.Path, most, user.Name)
	}
	for i := range spec.Stages {
		stage := &spec.Stages[i]
		if err := s.checkStage(stage, leaf, user); err != nil && len(spec.Stages) > 1 {
			return fmt.Errorf("stage %s: %w", stage.Name, err)
		} else if err != nil {
			return err
		}
	}
	return nil
}

// checkStage refuses a stage that could never run in leaf.
func (s *Scheduler) checkStage(spec *job.Stage, leaf *queue.Queue, user queue.User) error {
	tree, name := s.cfg.Queues, partitionOf(spec, leaf)
	p := cmp.Or(s.findPartition(name), &partition{})
	need := s.stageNeed(p, spec, spec.Time, user)
	if !tree.MayUse(leaf, name) {
		return fmt.Errorf("queue %s may not use partition %q", leaf.Path, name)
	}
	limits := tree.AbsoluteLimit(leaf, name)
	for _, t := range s.dimensions.ofNeed(need) {
		over := s.dimensions[t.dim]
		if limit, bounded := limits[over]; bounded && t.amount > limit {
			return fmt.Errorf("it can never run: it needs %s, and the limit of queue %s is %s", over.Describe(t.amount), leaf.Path, over.Format(limit))
		}
	}
	for _, t := range s.dimensions.ofNeed(need) {
		over := s.dimensions[t.dim]
		if limit, bounded := leaf.UserLimit[over]; bounded && t.amount > limit {
			return fmt.Errorf("it can never run: it needs %s, and queue %s lets one user hold %s", over.Describe(t.amount), leaf.Path, over.Format(limit))
		}
	}
	if err := checkMaxTask(leaf, spec); err != nil {
		return err
	}
	if s.isEmpty() || spec.WaitForNodes {
		return nil
	}

	if p.isEmpty() {
		return fmt.Errorf("it can never run: %s", s.noSuchPartition(name))
	}
	sh := s.openShape(p, need)
	defer sh.close()
	if !s.feasible(sh) {
		return fmt.Errorf("it can never run: it %s", s.shortfall(sh, user.Name))
	}
	if err := s.checkGang(p, spec, need, user); err != nil {
		return err
	}
	if spec.Preemptible || !tree.HasGuarantees() {
		return nil
	}
	guarantee := tree.Divide(name, p.knownTotal())[leaf.Index].Guarantee
	for _, t := range sh.load.guaranteeTerms() {
		if over := s.dimensions[t.dim]; t.amount > guarantee[over] {
			return fmt.Errorf("it can never run: work that is not preemptible must fit its queue's guarantee, and it needs %s where queue %s has %s",
				over.Describe(t.amount), leaf.Path, over.Format(guarantee[over]))
		}
	}
	return nil
}

// checkGang refuses a gang that prefers a label which no node has, or that has a role of which no member
// could ever run. need is that of the members which start together.
func (s *Scheduler) checkGang(p *partition, spec *job.Stage, need place.Need, user queue.User) error {
	for _, label := range spec.PreferSame {
		if offers := p.offers(); !slices.ContainsFunc(offers, func(offer *place.Offer) bool { return offer.Labels[label] != "" }) {
			return fmt.Errorf("prefer_same names the label %s, and none of the %d nodes%s has it", label, len(offers), p.phrase())
		}
	}
	for _, role := range spec.Roles {
		if role.Least() > 0 {
			continue
		}
		sh := s.openShape(p, place.Need{Constraints: need.Constraints, Parts: []place.Part{p.part(role, need.Constraints)}})
		defer sh.close()
		if !s.feasible(sh) {
			return fmt.Errorf("role %s can never run: a member %s", role.Name, s.shortfall(sh, user.Name))
		}
	}
	return nil
}

// knownTotal returns the capacity of p's nodes, those that are down included, and of its pools.
func (p *partition) knownTotal() resource.Vector {
	total := resource.Vector{}
	add := func(capacity resource.Capacity, times int) {
		for name, amount := range capacity.Vector() {
			total.Add(name, amount*resource.Amount(times))
		}
	}
	for _, n := range p.nodes {
		if n.Pool == "" {
			add(n.Capacity, 1)
		}
	}
	for _, pl := range p.pools {
		add(pl.Worker, pl.MaxWorkers)
	}
	return total
}

// isEmpty reports whether there is no node and no pool.
func (s *Scheduler) isEmpty() bool { return len(s.nodes) == 0 && len(s.pools) == 0 }

func (p *partition) isEmpty() bool { return len(p.nodes) == 0 && len(p.pools) == 0 }
