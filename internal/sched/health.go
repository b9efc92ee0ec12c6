package sched

import (
	"fmt"
	"slices"
	"time"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/sched/place"
)

// A node on which every task fails quickly is always free, so it would consume a whole sweep. The core
// sets it aside when its run of failures would be too unlikely on a healthy node, given how the same
// stages do elsewhere. The tasks that failed there then get another try.
//
// An attempt on another node counts as a success once it has succeeded, or has run clearly longer than
// the failures did. While too few have, the node is a suspect and gets no new work.
const (
	minQuickFailures   = 3
	maxQuickFailures   = 32              // the latest are kept
	quickFailureWithin = time.Minute     // a failure after that is the task's own
	minSurvival        = 5 * time.Second // an attempt has outlived a failure once it has run this long,
	outlivesBy         = 3               // and this many times as long as the one that failed
	falseAlarms        = 0.01            // the accepted chance of setting a healthy node aside during one stage
	asideFor           = 10 * time.Minute
)

// stageHistory counts one stage's successes and quick failures on each node. It is not stored, so it
// starts empty after a restart.
type stageHistory struct {
	stage    *stage // nil once it has ended
	all      tries
	byNode   map[*node]tries
	suspects []*node // the nodes that have a quickFailure from this stage
	lastSeen *node   // the node on which it last failed
}

type tries struct {
	succeeded, failed int
	blamed            bool // the node has been set aside for these failures
}

// quickFailure is an attempt that failed soon after its start, on a node that has had no success since.
type quickFailure struct {
	history *stageHistory
	started time.Time
	// survival is how long another attempt must run to count as having outlived this one. It is zero if
	// the failure stops the others too, as in a gang.
	survival time.Duration
}

// learnFrom weighs an attempt's end as evidence about its node, and about others.
// Call it once the attempt's task has been moved to its next state.
func (s *Scheduler) learnFrom(a *attempt) {
	st, n := a.stage, a.node
	lasted := a.Ended.Sub(a.Started)
	failed := a.Outcome == job.OutcomeFailed && lasted < quickFailureWithin && !a.stopping() && !a.failedForGood()
	if t := st.tasks[a.Ordinal]; t != nil {
		t.failedQuickly = failed
	}
	if a.Outcome != job.OutcomeSucceeded && !failed || len(n.partition.nodes) < 2 {
		return
	}
	if st.history == nil {
		st.history = &stageHistory{byNode: map[*node]tries{}}
	}
	history, here := st.history, st.history.byNode[n]
	history.stage = st
	switch {
	case !failed:
		history.all.succeeded++
		here.succeeded++
		n.quickFailures = nil
	case here.blamed && !n.AsideUntil.IsZero():
		st.life.refundFailure(st.tasks[a.Ordinal]) // it had started before the node was set aside
	default:
		history.all.failed++
		here.failed++
		history.addQuickFailure(a, lasted)
	}
	history.byNode[n] = here
	if n.suspect() && !failed {
		s.judgeNode(n)
	}
	history.suspects = slices.DeleteFunc(history.suspects, func(suspect *node) bool {
		s.judgeNode(suspect)
		return len(suspect.quickFailures) == 0
	})
}

func (history *stageHistory) addQuickFailure(a *attempt, lasted time.Duration) {
	n, failure := a.node, quickFailure{history: history, started: a.Started}
	if a.stage.life.failsAlone(a) {
		failure.survival = max(minSurvival, outlivesBy*lasted)
	}
	n.quickFailures = append(n.quickFailures[max(0, len(n.quickFailures)+1-maxQuickFailures):], failure)
	// Everyone may read a node's note, and an attempt's may quote its command.
	n.lastFailure = fmt.Sprintf("job %d: %s", a.Job, describeExit(a))
	history.lastSeen = n
	if !slices.Contains(history.suspects, n) && len(history.suspects) < maxQuickFailures {
		history.suspects = append(history.suspects, n)
	}
}

// tooUnlikely reports whether a healthy node would be very unlikely to have n's run of quick failures.
// Each failure's chance is estimated from its stage's record on other nodes. survivors returns how many
// of a stage's running attempts count as successes there.
func (n *node) tooUnlikely(survivors func(*stage) int) bool {
	chance, occasions := 1.0, 1
	counted := map[*stage]int{}
	for _, failure := range n.quickFailures {
		st, here := failure.history.stage, failure.history.byNode[n]
		succeeded, failed := failure.history.all.succeeded-here.succeeded, failure.history.all.failed-here.failed
		if failure.survival > 0 && st != nil {
			if _, known := counted[st]; !known {
				counted[st] = survivors(st)
			}
			succeeded += counted[st]
		}
		if succeeded > 0 {
			chance *= float64(failed+1) / float64(succeeded+failed+2)
		}
		occasions = max(occasions, failure.history.all.succeeded)
	}
	return chance*float64(occasions) < falseAlarms
}

// judgeNode sets n aside, makes it a suspect until more is known, or clears it.
func (s *Scheduler) judgeNode(n *node) {
	s.clearSuspicion(n)
	if len(n.quickFailures) < minQuickFailures || !n.schedulable() {
		return
	}
	var survival time.Duration
	for _, failure := range n.quickFailures {
		survival = max(survival, failure.survival)
	}
	survives := func(a *attempt) bool { return s.now.Sub(a.Started) >= survival }
	// A stage is no evidence against n if one of its attempts that began since the first failure has
	// survived there.
	runningElsewhere := func(st *stage) int {
		count := len(st.running)
		for _, a := range n.attempts {
			if a.stage == st && survives(a) && !a.Started.Before(n.quickFailures[0].started) {
				return 0
			}
			if a.stage == st {
				count--
			}
		}
		return count
	}
	if !n.tooUnlikely(runningElsewhere) || !n.partition.canSpareANode() {
		return
	}
	next := never // when one more attempt elsewhere will have survived
	survivingElsewhere := func(st *stage) (count int) {
		if runningElsewhere(st) == 0 {
			return 0
		}
		for _, a := range st.running {
			switch {
			case a.node == n:
			case survives(a):
				count++
			default:
				next = earlier(next, a.Started.Add(survival))
			}
		}
		return count
	}
	if n.tooUnlikely(survivingElsewhere) {
		s.blameNode(n)
		return
	}
	s.timers.set(&n.suspicion, next, func() {
		n.syncOpen()
		s.judgeNode(n)
	})
	n.syncOpen()
}

func (n *node) suspect() bool { return n.suspicion.isSet() }

func (s *Scheduler) clearSuspicion(n *node) {
	if n.suspect() {
		s.timers.stop(&n.suspicion)
		n.syncOpen()
	}
}

// blameNode sets n aside for its quick failures, and gives the tasks that failed there another try.
func (s *Scheduler) blameNode(n *node) {
	quickFailures := n.quickFailures
	n.quickFailures = nil
	s.setAside(n, asideFor, fmt.Sprintf("%d attempts in a row failed here, while their like ran elsewhere; the last, of %s", len(quickFailures), n.lastFailure))
	var histories []*stageHistory
	for _, failure := range quickFailures {
		if failure.history.stage != nil && !slices.Contains(histories, failure.history) {
			histories = append(histories, failure.history)
		}
	}
	for _, history := range histories {
		st, here := history.stage, history.byNode[n]
		here.blamed = true
		history.byNode[n] = here
		for _, t := range inOrder(st.tasks) {
			if t.failedQuickly && t.Placement.Node == n.Name {
				st.life.refundFailure(t)
			}
		}
		s.syncDemands(st)
	}
}

// canSpareANode reports whether one more node may be set aside. The evidence is
// users' exit codes, so they must not be able to close much of the partition.
func (p *partition) canSpareANode() bool {
	schedulable, aside := 0, 0
	for _, n := range p.nodes {
		if n.schedulable() {
			schedulable++
		} else if !n.AsideUntil.IsZero() || n.suspect() {
			aside++
		}
	}
	return schedulable > 1 && aside < max(1, (schedulable+aside)/4)
}

// setAside gives n no new work for a while.
func (s *Scheduler) setAside(n *node, length time.Duration, note string) {
	s.changeAvailability(n, func() { n.AsideUntil, n.Note = s.now.Add(length), note })
	s.awaitReturn(n)
}

// awaitReturn sets the timer that resumes a node which has been set aside.
func (s *Scheduler) awaitReturn(n *node) {
	s.timers.set(&n.aside, n.AsideUntil, func() { s.resume(n) })
}

// findAvoidingFailure places d. If the task last failed on a node that is under suspicion, it prefers
// any other node.
func (s *Scheduler) findAvoidingFailure(d *demand) []place.Placement {
	st := d.stage
	avoid := st.life.lastFailedOn()
	if avoid == nil || !avoid.schedulable() || avoid.launchFaults == 0 && (len(avoid.quickFailures) == 0 || st.history == nil) {
		return s.findAvoidingBookings(d)
	}
	avoid.resources.SetOpen(false)
	placements := s.findAvoidingBookings(d)
	avoid.resources.SetOpen(true)
	if placements == nil {
		placements = s.findAvoidingBookings(d)
	}
	return placements
}

func describeExit(a *attempt) string {
	if a.ExitCode == nil {
		return "no exit code"
	}
	return fmt.Sprintf("exit code %d", *a.ExitCode)
}
