package sched

import (
	"fmt"
	"slices"
	"time"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/sched/place"
)

// An elastic role has a rank for each member that it could ever have. Those that it wants now are present,
// and the rest are absent: they are in no count. The gang starts once the least of each role fit. A member
// beyond the least is an extra, and can be evicted or lost without the others, except for rank 0. In a role
// that restarts alone, the least matter only to the gang's start, and every member is an extra.
//
// The waiting extras of a role that restarts alone compete like any task, since adding one disturbs nobody.
// Those of other roles make the whole training start over. So they take only room that nobody waits for,
// after dispatch, and only once the gang has been left alone for a while. They never evict, so no sequence
// of growing and evicting can loop.

const (
	// A gang grows no sooner than firstGrowthDelay after its last change. The delay doubles with each growth,
	// until the gang has been steady for maxGrowthDelay.
	firstGrowthDelay = 20 * time.Second
	maxGrowthDelay   = 10 * time.Minute
	// resizeEcho is how long after a change of size a member's end is put down to that.
	resizeEcho = time.Minute
	// joinTime is how long a member may take to find that others have finished, or are gone.
	joinTime = 15 * time.Minute
	// firstSignalCode is the lowest exit code that says that a signal ended the process.
	firstSignalCode = 129
	// maxExtraDemands bounds the demands of one elastic role, and so its nominations.
	maxExtraDemands = 16
)

// growth is what a gang knows about its changes of size. None of it is stored.
type growth struct {
	growsIn         *partition // while it is in that partition's list
	beganIn, grewIn int64      // rounds of scheduling
	changed, shrunk time.Time
	parted          time.Time // when a member that was told to stop last exited by itself
	delay           time.Duration
	timer           timer
}

// ranks returns the range of r's ranks.
func (r *role) ranks() (first, end int) { return r.end - r.Tasks, r.end }

// present returns r's members that are neither absent nor about to be, by rank.
func (st *stage) present(r *role) (members []*task) {
	first, end := r.ranks()
	for _, t := range st.tasks {
		if t.Ordinal >= first && t.Ordinal < end && t.State != job.Absent && !t.Leaving {
			members = append(members, t)
		}
	}
	slices.SortFunc(members, func(a, b *task) int { return a.Ordinal - b.Ordinal })
	return members
}

// leastRanks returns the ranks that start with the gang.
func (st *stage) leastRanks() (ranks []int) {
	for i := range st.roles {
		r := &st.roles[i]
		if r.Elastic() {
			for _, t := range st.present(r)[:r.Least()] {
				ranks = append(ranks, t.Ordinal)
			}
			continue
		}
		for rank, end := r.ranks(); rank < end; rank++ {
			ranks = append(ranks, rank)
		}
	}
	return ranks
}

// enrol gives each member of a new elastic gang its record, since one that has none is absent.
func (s *Scheduler) enrol(st *stage) {
	st.Counts = job.Counts{}
	for i := range st.roles {
		s.addMembers(st, &st.roles[i], st.roles[i].Initial())
	}
}

// addMembers makes n more of r's members present, the lowest ranks first.
func (s *Scheduler) addMembers(st *stage, r *role, n int) {
	for rank, end := r.ranks(); n > 0 && rank < end; rank++ {
		switch t := st.task(rank); {
		case t.State == job.Absent:
			t.Failures, t.NotBefore = 0, time.Time{}
			s.moveTask(st, t, job.Waiting)
		case t.Leaving:
			t.Leaving = false // it is replaced once it has stopped
			s.markTask(t)
		default:
			continue
		}
		n--
	}
}

// staying returns those of r's members that run and are not stopping, by rank, and how many have succeeded.
func (st *stage) staying(r *role) (attempts []*attempt, succeeded int) {
	for _, t := range st.present(r) {
		if a := st.running[t.Ordinal]; a != nil && !a.stopping() {
			attempts = append(attempts, a)
		} else if t.State == job.Succeeded {
			succeeded++
		}
	}
	return attempts, succeeded
}

// isExtra reports whether the gang can go on without a, which may be stopping or have ended.
func (g *gang) isExtra(a *attempt) bool {
	if !a.role.Elastic() || a.Ordinal == 0 || !g.underWay() {
		return false
	}
	others, succeeded := g.st.staying(a.role)
	return len(without(others, a))+succeeded >= a.role.needed()
}

// needed returns how many of an elastic role's members the gang cannot go on without.
func (r *role) needed() int {
	if r.RestartAlone {
		return 0
	}
	return r.Least()
}

// extras returns the running members that the gang would give up first: the highest ranks beyond those needed.
func (g *gang) extras() (extras []*attempt) {
	for i := range g.st.roles {
		if r := &g.st.roles[i]; r.Elastic() && g.underWay() {
			staying, succeeded := g.st.staying(r)
			extras = append(extras, staying[min(len(staying), max(0, r.needed()-succeeded)):]...)
		}
	}
	return slices.DeleteFunc(extras, func(a *attempt) bool { return a.Ordinal == 0 })
}

// finishing reports whether a member that trains with the others has succeeded, so that new ones would
// find nobody to join.
func (g *gang) finishing(r *role) bool {
	_, succeeded := g.st.staying(r)
	return r.Elastic() && !r.RestartAlone && succeeded > 0
}

// reactElastic deals with the end of a member that leaves the rest of its gang running, and reports whether
// a is one.
func (g *gang) reactElastic(a *attempt, t *task) bool {
	s, st := g.s, g.st
	interrupted := a.Outcome == job.OutcomeEvicted || a.Outcome == job.OutcomeLost || a.DesiredOutcome == job.OutcomeCancelled
	cameTooLate := a.Outcome == job.OutcomeFailed && a.Started.Equal(st.Gang.Grown) && s.now.Sub(a.Started) < joinTime
	switch {
	case !a.role.Elastic():
		return false
	case t.Leaving, g.finishing(a.role) && (interrupted || cameTooLate) && g.isExtra(a):
		t.Leaving = false
		s.moveTask(st, t, job.Absent)
	case interrupted && (g.isExtra(a) || a.role.RestartAlone && !a.endsTask()):
		s.moveTask(st, t, job.Waiting)
	default:
		return false
	}
	g.noteShrinking(a)
	if a.stopping() && a.ExitCode != nil && *a.ExitCode < firstSignalCode {
		g.parted = s.now
	}
	return true
}

// justResized reports whether the gang's size changed while a ran, and shortly before now.
func (g *gang) justResized(a *attempt) bool {
	grown := g.st.Gang.Grown
	return g.s.now.Sub(g.shrunk) < joinTime || a.Started.Before(grown) && g.s.now.Sub(grown) < resizeEcho
}

// exitedInSympathy reports whether a's success may only be its answer to another member's SIGTERM. Many
// trainings agree on that signal among their ranks, save, and all exit with 0 before their work is done.
func (g *gang) exitedInSympathy(a *attempt) bool {
	if !a.role.grows() || a.stopping() || g.finishing(a.role) || g.s.now.Sub(g.shrunk) >= resizeEcho {
		return false
	}
	return g.s.now.Sub(g.parted) < resizeEcho || slices.ContainsFunc(g.together(a), func(other *attempt) bool { return other.role == a.role && other.stopping() })
}

func (g *gang) noteShrinking(a *attempt) {
	if !a.role.RestartAlone {
		g.changed, g.shrunk = g.s.now, g.s.now
	}
}

// dismissWaiting makes the waiting members of a role absent once it is finishing.
func (g *gang) dismissWaiting(r *role) {
	if !g.finishing(r) {
		return
	}
	present := g.st.present(r)
	for _, t := range slices.Backward(present[r.Least():]) {
		if t.State == job.Waiting {
			g.s.moveTask(g.st, t, job.Absent)
		}
	}
}

// grows reports whether r's waiting members start by growth, and not by demands.
func (r *role) grows() bool { return r.Elastic() && !r.RestartAlone }

// nextToGrow returns the first waiting member that starts by growth, or nil.
func (g *gang) nextToGrow() *task {
	for t := range g.st.due.All() {
		if g.st.role(t.Ordinal).grows() {
			return t
		}
	}
	return nil
}

// syncGrowth lists the gang in its partition for as long as it would grow.
func (g *gang) syncGrowth(wanted bool) {
	if p := g.growsIn; p != nil {
		p.growing, g.growsIn = without(p.growing, g), nil
		g.s.timers.stop(&g.timer)
	}
	if !wanted || !g.st.elastic || g.nextToGrow() == nil {
		return
	}
	p := g.s.partition(partitionOf(g.st.spec, g.st.job.leaf.Queue))
	p.growing, p.mayGrow, g.growsIn = append(p.growing, g), true, p
	if at := g.growsAt(); at.After(g.s.now) {
		g.s.timers.set(&g.timer, at, func() { p.mayGrow = true })
	}
}

func (g *gang) growsAt() time.Time { return g.changed.Add(max(g.delay, firstGrowthDelay)) }

// grow lets p's elastic gangs take turns at what dispatch has left, and reports whether any grew.
func (s *Scheduler) grow(p *partition) (grew bool) {
	if !p.mayGrow || len(p.growing) == 0 {
		return false
	}
	gangs := slices.DeleteFunc(slices.Clone(p.growing), func(g *gang) bool {
		return g.beganIn != s.round && g.grewIn != s.round && s.now.Before(g.growsAt())
	})
	slices.SortFunc(gangs, func(a, b *gang) int { return a.st.sortKey(wholeStage).compare(b.st.sortKey(wholeStage)) })
	for len(gangs) > 0 {
		gangs = slices.DeleteFunc(gangs, func(g *gang) bool { return !g.growByOne() })
		grew = grew || len(gangs) > 0
	}
	p.mayGrow = false
	return grew
}

// growByOne starts one more member if it can. A gang that has only just begun takes all that is spare.
func (g *gang) growByOne() bool {
	s, st, t := g.s, g.st, g.nextToGrow()
	if t == nil {
		return false
	}
	d := s.newDemand(st, t.Ordinal)
	defer d.shape.close()
	if _, limited := s.limitOn(d, nil); limited || !s.feasible(d.shape) {
		return false
	}
	placements := s.findAvoidingBookings(d)
	if placements == nil || g.beganIn != s.round && s.isAwaited(d, placements[0].Node) {
		return false
	}
	if g.beganIn != s.round && g.grewIn != s.round {
		if s.now.Sub(g.changed) > maxGrowthDelay {
			g.delay = 0
		}
		g.delay = min(2*max(g.delay, firstGrowthDelay), maxGrowthDelay)
		g.grewIn, g.changed, st.Gang.Grown = s.round, s.now, s.now
	}
	s.start(d, placements, nil)
	return true
}

// isAwaited reports whether other work waits for room on n of the kind that d would take.
func (s *Scheduler) isAwaited(d *demand, n *place.Node) bool {
	return slices.ContainsFunc(d.shape.partition.classes, func(class *demandClass) bool {
		sh := class.shape
		return class.parkedOn == nil && class.head().stage != d.stage && (sh.load.hasDevices() || !d.shape.load.hasDevices()) &&
			sh.placer.Suits(n) && s.feasible(sh) && sh.knownRefusal() != outOfReach
	})
}

// explainGrowth says why a running gang's further members wait, if they start by growth.
func (s *Scheduler) explainGrowth(st *stage) (state.Reason, string) {
	g, ok := st.life.(*gang)
	if !ok || g.growsIn == nil {
		return "", ""
	}
	size := fmt.Sprintf("runs with %d of its %d members", st.Counts.Running, st.Counts.Total())
	d := s.newDemand(st, g.nextToGrow().Ordinal)
	defer d.shape.close()
	if hit, limited := s.limitOn(d, nil); limited {
		return state.Growth, size + "; another " + s.describeLimit(d, hit)
	}
	s.feasible(d.shape)
	switch placements := d.shape.find(&d.cursor); {
	case placements == nil:
		_, shortage := describeShortage(d.shape)
		return state.Growth, size + "; another " + shortage
	case s.now.Before(g.growsAt()):
		return state.Growth, size + "; each change restarts its work, so it grows no sooner than in " + s.until(g.growsAt())
	}
	return state.Growth, size + "; it grows only into room that nobody waits for"
}
