package sched

import (
	"cmp"
	"fmt"
	"time"

	"github.com/allot/allot/internal/job"
	"github.com/allot/allot/internal/place"
)

// Result is how an attempt ended, once all its processes are gone.
type Result struct {
	ExitCode    *int // 128 + signal; 126 or 127 for a failed launch; nil if it never began or is unknown
	Ending      Ending
	Note        string
	Ended       time.Time // by the worker's clock; zero for now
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
	Declined                // it never began, since a device of its was not to be had
	NodeFault               // it never began, through a fault of its node
)

// A task that is lost again and again, on nodes that are otherwise sound, may be the cause: it
// kills its supervisor, or its snapshot fits no disk. So many losses count as its own failure.
const (
	maxAbandoned    = 5 // soon after its start
	maxLaunchFaults = 10
)

// DefaultEvictionGrace is the most grace that eviction gives, in a queue with no max_grace.
// Without a bound, a long grace would keep other queues from their guarantees.
const DefaultEvictionGrace = 2 * time.Minute

// attempt is an attempt that has not ended. It keeps its seat until its worker
// reports that every process is gone.
type attempt struct {
	AttemptRecord
	dirty
	bagged
	stage    *stage
	role     *role
	node     *node
	seat     place.Seat
	load     load
	account  *account
	declined bool // by its worker, so that nothing of it has run
	ordered  bool // the next Ready has an Order for it
}

func (a *attempt) stopping() bool { return a.Verdict != "" }

// deadline returns when a is sure to have ended by its time limit.
func (a *attempt) deadline() time.Time {
	if limit := a.stage.timeLimit(); limit > 0 {
		return a.Started.Add(limit).Add(a.Grace)
	}
	return never
}

// start serves d once, on the given seats. used is the hold that this uses up, if any.
func (s *Scheduler) start(d *demand, seats []place.Seat, used *hold) {
	st := d.stage
	if used != nil {
		s.dropHold(used)
	}
	s.turn++
	for a := d.account; a != nil; a = a.parent {
		a.turn = s.turn
	}
	st.life.begin(d, seats)
	st.Since = s.now
	if j := st.job; j.Started.IsZero() {
		j.Started = s.now
		s.changes.jobs.mark(j)
	}
	s.settle(st)
}

func (s *Scheduler) newAttempt(d *demand, ordinal, number int, seat place.Seat) *attempt {
	st := d.stage
	s.lastAttempt++
	a := &attempt{stage: st, account: d.account, AttemptRecord: AttemptRecord{
		ID: s.lastAttempt, Job: st.Job, Stage: st.Stage, Ordinal: ordinal, Index: st.spec.Index(ordinal), Number: number,
		Seat: Seat{seat.Node.Name, seat.Grants()}, Outcome: job.OutcomeRunning, Grace: st.grace(), Started: s.now,
	}}
	s.install(a, seat)
	s.charge(a, +1)
	s.changes.attempts.mark(a)
	s.order(a)
	return a
}

// install enters a running attempt in all the books but the accounts.
func (s *Scheduler) install(a *attempt, seat place.Seat) {
	st := a.stage
	a.role, a.node = st.role(a.Ordinal), s.nodes[a.Node]
	a.seat, a.load = place.Seat{Node: seat.Node, Request: a.role.Resources.Granted(a.Devices), Devices: seat.Devices}, a.role.load
	if a.role.Resources.ByGPUMemory() {
		a.load = s.dimensions.ofRequest(*a.seat.Request)
	}
	a.seat.Take()
	a.node.attempts.add(a)
	a.node.markHoldsStale()
	s.attempts[a.ID], st.running[a.Ordinal] = a, a
	st.job.running++
}

// stop orders a to end with the given outcome. Cancelling overrides an earlier
// order, and nothing else does.
func (s *Scheduler) stop(a *attempt, verdict job.Outcome, note string) {
	if a.Verdict == verdict || a.stopping() && verdict != job.OutcomeCancelled {
		return
	}
	a.Verdict, a.Note, a.Grace = verdict, note, min(a.Grace, a.stage.grace())
	a.node.markHoldsStale()
	a.node.partition.unreviewed = true
	s.changes.attempts.mark(a)
	s.order(a)
}

// kill takes the grace from an attempt that has been told to stop.
func (s *Scheduler) kill(a *attempt) {
	a.Grace = 0
	s.changes.attempts.mark(a)
	s.order(a)
}

// evict stops a, with its whole gang, to wait again at no cost in retries.
func (s *Scheduler) evict(a *attempt, note string) {
	a.stage.life.evict(a, note)
	for _, victim := range a.stage.life.evictedWith(a) {
		s.boundGrace(victim)
	}
}

// boundGrace shortens the grace of an attempt that is stopping, since others wait for its room.
func (s *Scheduler) boundGrace(a *attempt) {
	if most := cmp.Or(a.stage.job.leaf.MaxGrace, DefaultEvictionGrace); a.Grace > most {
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
		s.strayEnded(node, id)
		return
	}
	outcome, note := a.judge(result)
	a.ExitCode, a.Use, a.declined = result.ExitCode, result.Use, result.Ending == Declined || result.Ending == NodeFault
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
	interrupted := result.DeviceFault || result.Ending == Abandoned || result.Ending == NodeFault ||
		result.Ending == TimedOut && a.stage.spec.RequeueOnTimeout
	excused := interrupted && a.stage.life.refundRetry()
	switch {
	case result.Ending == NodeFault:
		if s.launchFailed(a.node, result.Note) && !a.stopping() {
			countLoss(maxLaunchFaults, "on nodes that could start other tasks")
		}
	case a.declined && !a.node.impairs(a.seat):
		delay = firstBackoff // or it would be placed there again at once
	case result.DeviceFault && outcome == job.OutcomeLost && !a.stopping():
		countLoss(maxLaunchFaults, "to faults of its devices")
	case result.Ending == Abandoned && (!a.stopping() || excused) && !a.node.leaving() && ended.Sub(a.Started) < strikeWithin:
		countLoss(maxAbandoned, "soon after its start")
	case outcome == job.OutcomeLost && a.node.leaving():
		outcome, note = a.recall(note)
	}
	if excused && outcome == job.OutcomeFailed {
		s.cutStage(a.stage, job.Failed, note)
	}
	s.end(a, outcome, note, ended, delay)
}

// judge returns the outcome of a result. An order to stop decides it, unless the
// attempt had ended by itself before the order came.
func (a *attempt) judge(result Result) (job.Outcome, string) {
	switch {
	case result.Ending == Exited && result.ExitCode != nil && *result.ExitCode == 0:
		return job.OutcomeSucceeded, result.Note
	case a.stopping() && (result.Ending != Exited || a.Verdict != job.OutcomeCancelled):
		return a.Verdict, a.Note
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

// lose ends attempts of which no result will come.
func (s *Scheduler) lose(attempts []*attempt, note string) {
	for _, a := range attempts {
		s.stop(a, job.OutcomeLost, note)
	}
	for _, a := range attempts {
		a.stage.life.refundRetry()
	}
	// Ending one member stops its gang, which must not change the verdict of the rest.
	verdicts := make([]AttemptRecord, len(attempts))
	for i, a := range attempts {
		verdicts[i] = a.AttemptRecord
	}
	for i, a := range attempts {
		s.end(a, verdicts[i].Verdict, verdicts[i].Note, s.now, 0)
	}
}

// end records a's outcome and frees its seat. If its task is to run again without
// spending a retry, that is after delay.
func (s *Scheduler) end(a *attempt, outcome job.Outcome, note string, ended time.Time, delay time.Duration) {
	st, n := a.stage, a.node
	a.Outcome, a.Note, a.Ended = outcome, note, ended
	s.changes.attempts.mark(a)

	a.seat.Vacate()
	n.attempts.remove(a)
	n.idleSince = s.now
	n.markFreed()
	n.markHoldsStale()
	n.partition.released = true
	s.charge(a, -1)
	delete(s.attempts, a.ID)
	st.job.running--
	n.recount()
	if outcome == job.OutcomeSucceeded {
		st.lastRun = ended.Sub(a.Started)
	}

	if st.Counts.Total() == 1 && a.ExitCode != nil {
		st.ExitCode = *a.ExitCode
	}
	failedBefore := st.Counts.Failed
	st.life.ended(a, delay)
	s.learnFrom(a)
	if st.Counts.Failed > failedBefore && !st.job.State.Ended() {
		s.checkMaxFailures(st)
	}
	s.settle(st)
}
