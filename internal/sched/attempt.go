package sched

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/sched/place"
)

// Result is how an attempt ended, once all its processes are gone.
type Result struct {
	ExitCode    *int // 128 + signal; 126 or 127 for a failed launch; nil if it never began or is unknown
	Ending      Ending
	Note        string
	Ended       time.Time // by the worker's clock; zero means now
	Use         job.Use
	DeviceFault bool // one of its devices was to blame
}

// Ending is what brought an attempt to its end.
type Ending int

// The endings.
const (
	Exited    Ending = iota // by itself, or it could not be launched
	Stopped                 // on an order to stop
	TimedOut                // at its time limit
	Abandoned               // its supervisor died, or ended it for want of a worker
	OverLimit               // for using more than it asked for
	Declined                // it never began, because one of its devices was unavailable
	NodeFault               // it never began, through a fault of its node
)

// A task that is lost again and again on healthy nodes is probably the cause: it kills its supervisor,
// or its snapshot fits on no disk. After this many such losses, the loss counts as a failure of the
// task.
const (
	maxAbandoned    = 5 // for losses soon after the start
	maxLaunchFaults = 10
)

// DefaultEvictionGrace is the most grace that eviction gives, in a queue with no max_grace.
// Without a bound, a long grace would keep other queues from their guarantees.
const DefaultEvictionGrace = 2 * time.Minute

// attempt is an attempt that has not ended. Its placement stays allocated, and its load stays charged
// to its quota, until its worker reports that every process is gone or its node is given up.
type attempt struct {
	state.AttemptRecord
	dirty
	setIndex
	stage          *stage
	role           *role
	node           *node
	placement      place.Placement
	load           load
	quota          *quota
	declined       bool      // its worker never began it
	idle           *idleness // nil while its GPUs are in use
	silentSince    time.Time // see SetSilent
	askedToRequeue bool      // by its user, and not by its time limit; not stored
	ordered        bool      // the next Ready has an Order for it
}

func (a *attempt) stopping() bool { return a.DesiredOutcome != "" }

// exitedWith reports whether a exited with one of the codes.
func (a *attempt) exitedWith(codes []int) bool {
	return a.ExitCode != nil && slices.Contains(codes, *a.ExitCode)
}

// failedForGood reports whether a's exit code forbids a retry.
func (a *attempt) failedForGood() bool {
	return a.Outcome == job.OutcomeFailed && a.exitedWith(a.stage.spec.NoRetryOn)
}

// endsTask reports whether a was interrupted, and its stage forbids running it again.
func (a *attempt) endsTask() bool {
	return a.stage.spec.NoRequeue && !a.declined && (a.Outcome == job.OutcomeEvicted || a.Outcome == job.OutcomeLost)
}

// deadline returns when a is sure to have ended by its time limit.
func (a *attempt) deadline() time.Time {
	if limit := a.stage.timeLimit(); limit > 0 {
		return a.Started.Add(limit).Add(a.Grace)
	}
	return never
}

// start serves d once, on the given placements. If used is not nil, it is the hold that this start uses
// up.
func (s *Scheduler) start(d *demand, placements []place.Placement, used *hold) {
	st := d.stage
	if used != nil {
		s.dropHold(used)
	}
	s.turn++
	for q := d.quota; q != nil; q = q.parent {
		q.turn = s.turn
	}
	st.life.begin(d, placements)
	st.Since = s.now
	if j := st.job; j.Started.IsZero() {
		j.Started = s.now
		s.changes.jobs.mark(j)
	}
	s.updateStage(st)
}

func (s *Scheduler) newAttempt(d *demand, ordinal, number int, placement place.Placement) *attempt {
	st := d.stage
	s.lastAttempt++
	a := &attempt{stage: st, quota: d.quota, AttemptRecord: state.AttemptRecord{
		ID: s.lastAttempt, Job: st.Job, Stage: st.Stage, Ordinal: ordinal, Index: st.spec.Index(ordinal), Number: number,
		Placement: recordOf(placement), Outcome: job.OutcomeRunning, Grace: st.grace(), Started: s.now,
	}}
	s.install(a, placement)
	s.charge(a, +1)
	s.noteServed(a)
	s.noteInRoom(a)
	s.changes.attempts.mark(a)
	s.order(a)
	return a
}

func recordOf(placement place.Placement) state.Placement {
	return state.Placement{Node: placement.Node.Name, Devices: placement.Grants()}
}

// install allocates an attempt's placement, and adds the attempt to its node and stage. The caller
// charges its quota.
func (s *Scheduler) install(a *attempt, placement place.Placement) {
	st := a.stage
	a.role, a.node = st.role(a.Ordinal), s.nodes[a.Node]
	a.placement, a.load = place.Placement{Node: placement.Node, Request: a.role.Resources.Granted(a.Devices), Devices: placement.Devices}, a.role.load
	if a.role.Resources.ByGPUMemory() {
		a.load = s.dimensions.ofRequest(*a.placement.Request)
	}
	a.placement.Allocate()
	a.node.attempts.add(a)
	a.node.markHoldsStale()
	s.attempts[a.ID], st.running[a.Ordinal] = a, a
	st.job.running++
}

// stop orders a to end with the desired outcome. A cancellation overrides an earlier order; any other
// order leaves an earlier one as it is.
func (s *Scheduler) stop(a *attempt, desired job.Outcome, note string) {
	if a.DesiredOutcome == desired || a.stopping() && desired != job.OutcomeCancelled {
		return
	}
	a.DesiredOutcome, a.Note, a.Grace = desired, note, min(a.Grace, a.stage.grace())
	a.node.markHoldsStale()
	a.node.partition.preemptionDue = true
	s.changes.attempts.mark(a)
	s.order(a)
}

// kill sets the grace of a stopping attempt to zero.
func (s *Scheduler) kill(a *attempt) {
	a.Grace = 0
	s.changes.attempts.mark(a)
	s.order(a)
}

// evict stops a, and the rest of its gang if it has one. The tasks wait again and spend no retry.
func (s *Scheduler) evict(a *attempt, note string) {
	victims := a.stage.life.evictedWith(a)
	a.stage.life.evict(a, note)
	for _, victim := range victims {
		s.boundGrace(victim)
	}
}

// boundGrace shortens the grace of a stopping attempt to the most that eviction allows, because other
// work waits for its resources.
func (s *Scheduler) boundGrace(a *attempt) {
	if most := a.stage.evictionGrace(); a.Grace > most {
		a.Grace = most
		s.changes.attempts.mark(a)
		s.order(a)
	}
}

// current returns the running attempt with that ID, if it is on that node.
func (s *Scheduler) current(node string, id job.AttemptID) *attempt {
	if a := s.attempts[id]; a != nil && a.Node == node {
		return a
	}
	return nil
}

// Finish records a result. One that is repeated, stale or from another node changes nothing.
func (s *Scheduler) Finish(node string, id job.AttemptID, result Result) {
	a := s.current(node, id)
	if a == nil {
		s.orphanEnded(node, id)
		return
	}
	outcome, note := a.outcomeOf(result)
	a.ExitCode, a.Use, a.declined = result.ExitCode, result.Use, result.Ending == Declined || result.Ending == NodeFault
	asksAgain := outcome == job.OutcomeFailed && result.Ending == Exited && a.exitedWith(a.stage.spec.RequeueOn)
	if asksAgain {
		outcome, note, a.askedToRequeue = job.OutcomeRequeued, describeExit(a)+" is in requeue_on", true
	}
	ended := s.now
	if !result.Ended.IsZero() {
		ended = later(a.Started, earlier(result.Ended, s.now))
	}
	if !a.declined {
		a.launchWorked()
	}
	var delay time.Duration
	countLoss := func(most int, how string) {
		t := a.stage.task(a.Ordinal)
		t.suspiciousLosses++
		delay = backoff(t.suspiciousLosses)
		if t.suspiciousLosses >= most {
			outcome, note = job.OutcomeFailed, fmt.Sprintf("it was lost %d times %s; the last time, %s", t.suspiciousLosses, how, note)
		}
	}
	// A gang's other members often notice an interruption, and fail, before it is reported.
	interrupted := asksAgain || result.DeviceFault || result.Ending == Abandoned || result.Ending == NodeFault ||
		result.Ending == TimedOut && a.stage.spec.RequeueOnTimeout
	refunded := interrupted && a.stage.life.refundRetry()
	switch {
	case result.Ending == NodeFault:
		if s.launchFailed(a.node, result.Note) && !a.stopping() {
			countLoss(maxLaunchFaults, "on nodes that could start other tasks")
		}
	case a.declined && !a.node.impairs(a.placement):
		delay = firstBackoff // without a delay it would be placed there again at once
	case result.DeviceFault && outcome == job.OutcomeLost && !a.stopping():
		countLoss(maxLaunchFaults, "to faults of its devices")
	case result.Ending == Abandoned && (!a.stopping() || refunded) && !a.node.leaving() && ended.Sub(a.Started) < quickFailureWithin:
		countLoss(maxAbandoned, "soon after its start")
	case outcome == job.OutcomeRequeued && a.askedToRequeue:
		t := a.stage.task(a.Ordinal)
		if ended.Sub(a.Started) >= quickFailureWithin {
			t.quickRequeues = 0
		}
		t.quickRequeues++
		delay = backoff(t.quickRequeues)
	case outcome == job.OutcomeLost && a.node.leaving():
		outcome, note = a.outcomeOnLeavingNode(note)
	}
	if refunded && outcome == job.OutcomeFailed {
		s.stopStage(a.stage, job.Failed, note)
	}
	s.end(a, outcome, note, ended, delay)
}

// outcomeOf returns the outcome of a result. An order to stop decides it, unless the
// attempt had ended by itself before the order came. A task that requeues itself and then exits is
// requeued all the same.
func (a *attempt) outcomeOf(result Result) (job.Outcome, string) {
	switch {
	case result.Ending == Exited && result.ExitCode != nil && *result.ExitCode == 0 && a.DesiredOutcome != job.OutcomeRequeued:
		return job.OutcomeSucceeded, result.Note
	case a.stopping() && (result.Ending != Exited || a.DesiredOutcome != job.OutcomeCancelled):
		return a.DesiredOutcome, a.Note
	case result.DeviceFault:
		return job.OutcomeLost, result.Note
	case result.Ending == Exited || result.Ending == OverLimit:
		return job.OutcomeFailed, result.Note
	case result.Ending == TimedOut:
		note := cmp.Or(result.Note, "it reached its time limit of "+job.FormatDuration(a.stage.timeLimit()))
		if a.stage.spec.RequeueOnTimeout {
			return job.OutcomeRequeued, note
		}
		return job.OutcomeFailed, note
	}
	return job.OutcomeLost, result.Note
}

// lose ends attempts whose results will never come, as when their node is given up.
func (s *Scheduler) lose(attempts []*attempt, note string) {
	for _, a := range attempts {
		s.stop(a, job.OutcomeLost, note)
	}
	for _, a := range attempts {
		a.stage.life.refundRetry()
	}
	// Ending one member stops the rest of its gang. The outcomes are saved first, so that the other lost
	// members stay lost.
	saved := make([]state.AttemptRecord, len(attempts))
	for i, a := range attempts {
		saved[i] = a.AttemptRecord
	}
	for i, a := range attempts {
		s.end(a, saved[i].DesiredOutcome, saved[i].Note, s.now, 0)
	}
}

// end records a's outcome and releases its resources. If its task runs again without spending a retry,
// it first waits for delay.
func (s *Scheduler) end(a *attempt, outcome job.Outcome, note string, ended time.Time, delay time.Duration) {
	st, n := a.stage, a.node
	a.Outcome, a.Note, a.Ended = outcome, note, ended
	s.changes.attempts.mark(a)

	a.placement.Release()
	n.attempts.remove(a)
	n.idleSince = s.now
	n.markFreed()
	n.markHoldsStale()
	n.partition.released = true
	s.charge(a, -1)
	s.noteServed(a)
	s.noteInRoom(a)
	s.forgetIdleness(a)
	delete(s.attempts, a.ID)
	st.job.running--
	n.syncTotal()
	if outcome == job.OutcomeSucceeded {
		st.lastRun = ended.Sub(a.Started)
	}

	if st.Counts.Total() == 1 && a.ExitCode != nil {
		st.ExitCode = *a.ExitCode
	}
	failedBefore := st.Counts.Failed
	st.life.ended(a, delay)
	s.learnFrom(a)
	if g, ok := st.life.(*gang); ok && st.spec.StallTimeout > 0 {
		g.postponeStall()
	}
	if outcome == job.OutcomeSucceeded {
		s.releaseCounterparts(st.job, a.Index)
	}
	if st.Counts.Failed > failedBefore && !st.job.State.Ended() {
		s.checkMaxFailures(st)
	}
	s.updateStage(st)
}

// evictionGrace returns the most grace that an attempt of st gets when other work waits for its room.
func (st *stage) evictionGrace() time.Duration {
	return cmp.Or(st.job.leaf.MaxGrace, DefaultEvictionGrace)
}
