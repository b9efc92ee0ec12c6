package sched

import (
	"fmt"
	"slices"
	"time"

	"github.com/allot/allot/internal/job"
	"github.com/allot/allot/internal/place"
)

// A node on which everything fails quickly is always free, and would swallow a
// whole sweep. It is set aside when its run of failures cannot be put down to the
// jobs: when, by how their stages fare on other nodes, such a run is too unlikely.
// The tasks that failed there then get another try.
//
// An attempt elsewhere counts as evidence once it has succeeded, or has clearly outlived
// those that failed. While that is still open the node is a suspect, and gets no new work.
const (
	minStrikes   = 3
	maxStrikes   = 32              // the latest are kept
	strikeWithin = time.Minute     // a failure after that is the task's own
	minSurvival  = 5 * time.Second // an attempt has outlived a failure once it has run this long,
	outlivesBy   = 3               // and this many times as long as the one that failed
	falseAlarms  = 0.01            // the chance of setting a sound node aside, over a stage's life
	asideFor     = 10 * time.Minute
)

// trackRecord is how one stage's attempts have fared. It is not stored: after a
// restart the evidence gathers anew.
type trackRecord struct {
	stage    *stage // nil once it has ended
	all      tries
	byNode   map[*node]tries
	suspects []*node // those with a strike from this stage
	lastSeen *node   // where it last failed
}

type tries struct {
	succeeded, failed int
	blamed            bool // the node has been set aside for these failures
}

// strike is a quick failure on a node that has had no success since.
type strike struct {
	track   *trackRecord
	started time.Time
	// survival is how long another attempt must run to have outlived it. It is zero if
	// the failure stops the others, as it does in a gang.
	survival time.Duration
}

// learnFrom weighs an attempt's end as evidence about its node, and about others.
// Call it once the attempt's task has been moved to its next state.
func (s *Scheduler) learnFrom(a *attempt) {
	st, n := a.stage, a.node
	lasted := a.Ended.Sub(a.Started)
	failed := a.Outcome == job.OutcomeFailed && lasted < strikeWithin && !a.stopping()
	if t := st.tasks[a.Ordinal]; t != nil {
		t.struck = failed
	}
	if a.Outcome != job.OutcomeSucceeded && !failed || len(n.partition.nodes) < 2 {
		return
	}
	if st.track == nil {
		st.track = &trackRecord{byNode: map[*node]tries{}}
	}
	track, here := st.track, st.track.byNode[n]
	track.stage = st
	switch {
	case !failed:
		track.all.succeeded++
		here.succeeded++
		n.strikes = nil
	case here.blamed && !n.AsideUntil.IsZero():
		st.life.pardon(st.tasks[a.Ordinal]) // it was already running there
	default:
		track.all.failed++
		here.failed++
		track.addStrike(a, lasted)
	}
	track.byNode[n] = here
	if n.suspect() && !failed {
		s.judgeNode(n)
	}
	track.suspects = slices.DeleteFunc(track.suspects, func(suspect *node) bool {
		s.judgeNode(suspect)
		return len(suspect.strikes) == 0
	})
}

func (track *trackRecord) addStrike(a *attempt, lasted time.Duration) {
	n, k := a.node, strike{track: track, started: a.Started}
	if a.stage.life.failsAlone(a) {
		k.survival = max(minSurvival, outlivesBy*lasted)
	}
	n.strikes = append(n.strikes[max(0, len(n.strikes)+1-maxStrikes):], k)
	// Everyone may read a node's note, and an attempt's may quote its command.
	n.lastFailure = fmt.Sprintf("job %d: %s", a.Job, describeExit(a))
	track.lastSeen = n
	if !slices.Contains(track.suspects, n) && len(track.suspects) < maxStrikes {
		track.suspects = append(track.suspects, n)
	}
}

// tooUnlikely reports whether a node as sound as the others would hardly have n's strikes.
// survivors says how many of a stage's running attempts count as successes elsewhere.
func (n *node) tooUnlikely(survivors func(*stage) int) bool {
	chance, occasions := 1.0, 1
	counted := map[*stage]int{}
	for _, k := range n.strikes {
		st, here := k.track.stage, k.track.byNode[n]
		succeeded, failed := k.track.all.succeeded-here.succeeded, k.track.all.failed-here.failed
		if k.survival > 0 && st != nil {
			if _, known := counted[st]; !known {
				counted[st] = survivors(st)
			}
			succeeded += counted[st]
		}
		if succeeded > 0 {
			chance *= float64(failed+1) / float64(succeeded+failed+2)
		}
		occasions = max(occasions, k.track.all.succeeded)
	}
	return chance*float64(occasions) < falseAlarms
}

// judgeNode sets n aside, makes it a suspect until more is known, or clears it.
func (s *Scheduler) judgeNode(n *node) {
	s.clearSuspicion(n)
	if len(n.strikes) < minStrikes || !n.offered() {
		return
	}
	var survival time.Duration
	for _, k := range n.strikes {
		survival = max(survival, k.survival)
	}
	survives := func(a *attempt) bool { return s.now.Sub(a.Started) >= survival }
	// A stage says nothing against n if it has a survivor there that began with the failures, or since.
	runningElsewhere := func(st *stage) int {
		count := len(st.running)
		for _, a := range n.attempts {
			if a.stage == st && survives(a) && !a.Started.Before(n.strikes[0].started) {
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
		s.blame(n)
		return
	}
	s.timers.set(&n.suspicion, next, func() {
		n.reopen()
		s.judgeNode(n)
	})
	n.reopen()
}

func (n *node) suspect() bool { return n.suspicion.isSet() }

func (s *Scheduler) clearSuspicion(n *node) {
	if n.suspect() {
		s.timers.stop(&n.suspicion)
		n.reopen()
	}
}

// blame sets n aside for its strikes, and gives the tasks that failed there another try.
func (s *Scheduler) blame(n *node) {
	strikes := n.strikes
	n.strikes = nil
	s.setAside(n, asideFor, fmt.Sprintf("%d attempts in a row failed here, while their like ran elsewhere; the last, of %s", len(strikes), n.lastFailure))
	var tracks []*trackRecord
	for _, k := range strikes {
		if k.track.stage != nil && !slices.Contains(tracks, k.track) {
			tracks = append(tracks, k.track)
		}
	}
	for _, track := range tracks {
		st, here := track.stage, track.byNode[n]
		here.blamed = true
		track.byNode[n] = here
		for _, t := range inOrder(st.tasks) {
			if t.struck && t.Seat.Node == n.Name {
				st.life.pardon(t)
			}
		}
		s.syncDemands(st)
	}
}

// canSpareANode reports whether one more node may be set aside. The evidence is
// users' exit codes, so they must not be able to close much of the partition.
func (p *partition) canSpareANode() bool {
	offered, aside := 0, 0
	for _, n := range p.nodes {
		if n.offered() {
			offered++
		} else if !n.AsideUntil.IsZero() || n.suspect() {
			aside++
		}
	}
	return offered > 1 && aside < max(1, (offered+aside)/4)
}

// setAside gives n no new work for a while.
func (s *Scheduler) setAside(n *node, length time.Duration, note string) {
	s.restate(n, func() { n.AsideUntil, n.Note = s.now.Add(length), note })
	s.awaitReturn(n)
}

// awaitReturn gives a node that is set aside another chance when its time is up.
func (s *Scheduler) awaitReturn(n *node) {
	s.timers.set(&n.aside, n.AsideUntil, func() { s.resume(n) })
}

// findAvoidingFailure places d, on another node than that of its last failure if it can.
func (s *Scheduler) findAvoidingFailure(d *demand) []place.Seat {
	st, placer := d.stage, d.shape.placer
	avoid := st.life.lastFailedOn()
	if avoid == nil || !avoid.offered() || avoid.launchFaults == 0 && (len(avoid.strikes) == 0 || st.track == nil) {
		return placer.Find(&d.cursor)
	}
	avoid.books.SetOpen(false)
	seats := placer.Find(&d.cursor)
	avoid.books.SetOpen(true)
	if seats == nil {
		seats = placer.Find(&d.cursor)
	}
	return seats
}

func describeExit(a *attempt) string {
	if a.ExitCode == nil {
		return "no exit code"
	}
	return fmt.Sprintf("exit code %d", *a.ExitCode)
}
