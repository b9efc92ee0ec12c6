package sched

import (
	"fmt"
	"slices"
	"time"

	"github.com/allot/allot/internal/job"
	"github.com/allot/allot/internal/place"
)

// A node on which everything fails at once is always free, and would swallow a
// whole sweep. It is set aside when its run of failures cannot be put down to the
// jobs: when, by how their stages fare on other nodes, such a run is too unlikely.
const (
	minStrikes    = 3
	maxStrikes    = 32          // the latest are kept
	strikeWithin  = time.Minute // a failure after that is the task's own
	instantWithin = time.Second
	settledAfter  = 5 * time.Second // beside an instant failure, running this long counts as success
	falseAlarms   = 0.01            // the chance of setting a sound node aside, over a stage's life
	asideFor      = 10 * time.Minute
)

// trackRecord is how one stage's attempts have fared. It is not stored: after a
// restart the evidence gathers anew.
type trackRecord struct {
	all      tries
	byNode   map[*node]tries
	suspects []*node // those with a strike from this stage
	lastSeen *node   // where it last failed

	settledOn []*node // a node for each attempt that had run for settledAfter, at settledAt
	settledAt time.Time
}

type tries struct{ succeeded, failed int }

// strike is a quick failure on a node that has had no success since.
type strike struct {
	track   *trackRecord
	instant bool
}

// learnFrom weighs an attempt's end as evidence about its node, and about others.
func (s *Scheduler) learnFrom(a *attempt) {
	st, n := a.stage, a.node
	lasted := a.Ended.Sub(a.Started)
	failed := a.Outcome == job.OutcomeFailed && lasted < strikeWithin && !a.stopping()
	if a.Outcome != job.OutcomeSucceeded && !failed || len(n.partition.nodes) < 2 {
		return
	}
	if st.track == nil {
		st.track = &trackRecord{byNode: map[*node]tries{}}
	}
	track, here := st.track, st.track.byNode[n]
	if failed {
		track.all.failed, here.failed, track.lastSeen = track.all.failed+1, here.failed+1, n
		n.strikes = append(n.strikes[max(0, len(n.strikes)+1-maxStrikes):], strike{track, lasted < instantWithin})
		n.lastFailure = fmt.Sprintf("job %d: %s", a.Job, describeFailure(a))
		if !slices.Contains(track.suspects, n) && len(track.suspects) < maxStrikes {
			track.suspects = append(track.suspects, n)
		}
		s.countSettled(st)
	} else {
		track.all.succeeded, here.succeeded, n.strikes = track.all.succeeded+1, here.succeeded+1, nil
	}
	track.byNode[n] = here
	track.suspects = slices.DeleteFunc(track.suspects, func(suspect *node) bool {
		s.judgeNode(suspect)
		return len(suspect.strikes) == 0
	})
}

func (s *Scheduler) countSettled(st *stage) {
	if track := st.track; s.now.Sub(track.settledAt) >= instantWithin {
		track.settledAt, track.settledOn = s.now, nil
		for _, a := range st.running {
			if s.now.Sub(a.Started) >= settledAfter {
				track.settledOn = append(track.settledOn, a.node)
			}
		}
	}
}

// chance returns how likely the strike was, had n been as sound as the other nodes.
func (k strike) chance(n *node) float64 {
	here := k.track.byNode[n]
	succeeded, failed := k.track.all.succeeded-here.succeeded, k.track.all.failed-here.failed
	if k.instant {
		succeeded += len(k.track.settledOn)
	}
	if succeeded == 0 || slices.Contains(k.track.settledOn, n) {
		return 1
	}
	return float64(failed+1) / float64(succeeded+failed+2)
}

func (s *Scheduler) judgeNode(n *node) {
	if len(n.strikes) < minStrikes || !n.offered() {
		return
	}
	chance, occasions := 1.0, 1
	for _, k := range n.strikes {
		chance, occasions = chance*k.chance(n), max(occasions, k.track.all.succeeded)
	}
	if chance*float64(occasions) >= falseAlarms || !n.partition.canSpareANode() {
		return
	}
	s.restate(n, func() {
		n.AsideUntil = s.now.Add(asideFor)
		n.Note = fmt.Sprintf("%d attempts in a row failed here, while their like ran elsewhere; the last, of %s", len(n.strikes), n.lastFailure)
	})
	n.strikes = nil
	s.awaitReturn(n)
}

// canSpareANode reports whether one more node may be set aside. The evidence is
// users' exit codes, so they must not be able to close much of the partition.
func (p *partition) canSpareANode() bool {
	offered, aside := 0, 0
	for _, n := range p.nodes {
		if n.offered() {
			offered++
		} else if !n.AsideUntil.IsZero() {
			aside++
		}
	}
	return offered > 1 && aside < max(1, (offered+aside)/4)
}

// awaitReturn gives a node that is set aside another chance when its time is up.
func (s *Scheduler) awaitReturn(n *node) {
	s.timers.set(&n.aside, n.AsideUntil, func() { s.resume(n) })
}

// findAvoidingFailure places d, on another node than that of its last failure if it can.
func (s *Scheduler) findAvoidingFailure(d *demand) []place.Seat {
	st, placer := d.stage, d.shape.placer
	var avoid *node
	if t := st.due.First(); t != nil && st.track != nil {
		if avoid = s.nodes[t.Seat.Node]; st.spec.Gang {
			avoid = st.track.lastSeen
		}
	}
	if avoid == nil || len(avoid.strikes) == 0 || !avoid.offered() {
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

func describeFailure(a *attempt) string {
	switch {
	case a.Note != "":
		return a.Note
	case a.ExitCode != nil:
		return fmt.Sprintf("exit code %d", *a.ExitCode)
	}
	return "no exit code"
}
