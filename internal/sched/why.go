package sched

import (
	"fmt"
	"iter"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/sched/place"
)

// Why explains each stage of a job that has waiting tasks, those that only wait
// for others last. Call it after Schedule.
func (s *Scheduler) Why(id job.ID) ([]state.Wait, error) {
	j := s.jobs[id]
	if j == nil {
		return nil, notFound("there is no job %d that has not ended", id)
	}
	var waits []state.Wait
	for _, st := range j.stages {
		if st.Counts.Waiting > 0 {
			reason, message := s.explain(st)
			waits = append(waits, state.Wait{Stage: st.spec.Name, Tasks: st.Counts.Waiting, Reason: reason, Message: message})
		}
	}
	slices.SortStableFunc(waits, func(a, b state.Wait) int {
		return trueFirst(a.Reason != state.Dependency, b.Reason != state.Dependency)
	})
	return waits, nil
}

// WhyEach yields what Why says of each of the jobs, which is nothing for one that has ended. It visits the
// nodes once for each shape rather than for each job, so the core must get no event meanwhile.
func (s *Scheduler) WhyEach(ids []job.ID) iter.Seq2[job.ID, []state.Wait] {
	return func(yield func(job.ID, []state.Wait) bool) {
		s.surveys = surveys{map[*shape]string{}, map[shortageKey]state.Wait{}}
		defer func() { s.surveys = surveys{} }()
		for _, id := range ids {
			if waits, _ := s.Why(id); !yield(id, waits) {
				return
			}
		}
	}
}

// surveys are the parts of explanations that take a visit to every node. Outside WhyEach the maps are nil.
type surveys struct {
	hindrances map[*shape]string
	shortages  map[shortageKey]state.Wait
}

type shortageKey struct {
	shape  *shape
	booked string // what describeBooked says
}

// surveyOnce returns what survey does, and keeps that in known unless known is nil.
func surveyOnce[K comparable, V any](known map[K]V, key K, survey func(K) V) V {
	found, ok := known[key]
	if !ok {
		found = survey(key)
		if known != nil {
			known[key] = found
		}
	}
	return found
}

func (s *Scheduler) explain(st *stage) (state.Reason, string) {
	if demands := st.demands(); len(demands) > 0 {
		reason, message := s.explainDemand(demands[0])
		if reason != state.QueueLimit && reason != state.NeverFits {
			message += surveyOnce(s.surveys.hindrances, demands[0].shape, describeHindrances)
		}
		if slices.Contains([]state.Reason{state.Insufficient, state.Fragmented, state.Behind, state.HeldForOther}, reason) {
			message += s.describeHistory(demands[0])
		}
		if rank := demands[0].sortKey.member; rank != wholeStage && st.role(rank).Elastic() {
			message = st.memberName(rank) + " " + message
		} else if rank != wholeStage {
			message = fmt.Sprintf("the replacement for %s %s", st.memberName(rank), message)
		}
		return reason, message
	}
	if reason, message := s.explainGrowth(st); reason != "" {
		return reason, message
	}
	switch j := st.job; {
	case j.blocked():
		return s.explainBlocked(j)
	case !st.open && st.spec.When == job.WhenSuccess:
		return state.Dependency, "needs stage " + st.blockedBy().spec.Name + " to succeed first"
	case !st.open:
		return state.Dependency, "needs stage " + st.blockedBy().spec.Name + " to end first"
	case j.Paused:
		return state.Paused, "starts nothing until the job is resumed"
	case !j.admitted:
		return state.QueueLimit, fmt.Sprintf("needs another job to end first: %s may run %d at once", j.waitsAt.owner, j.waitsAt.most)
	case st.Gang.Restarting:
		return state.RetryDelay, fmt.Sprintf("starts again as a whole once its members have stopped; %d still run", len(st.running))
	case len(j.followed) > 0 && st.due.Len() == 0:
		return state.Dependency, fmt.Sprintf("needs the task with the same index in job %d to succeed first", j.followed[0].ID)
	case st.spec.Sweep.AtOnce() == 0 || st.delayed == st.Counts.Waiting:
		next := never
		for _, t := range st.tasks {
			if t.delay.isSet() {
				next = earlier(next, t.NotBefore)
			}
		}
		return state.RetryDelay, "the next try is in " + s.until(next)
	}
	return state.Behind, fmt.Sprintf("is behind its own tasks: %d may run at once", st.spec.Sweep.AtOnce())
}

func (s *Scheduler) explainDemand(d *demand) (state.Reason, string) {
	sh, p := d.shape, d.shape.partition
	pools, growing := describePools(sh)
	switch {
	case p.isEmpty():
		return s.explainEmpty(p.name)
	case !s.feasible(sh):
		return state.NeverFits, s.shortfall(sh, d.quota.user)
	case !growing && !slices.ContainsFunc(p.nodes, (*node).schedulable):
		return state.NoNodes, "needs a worker; no node" + p.phrase() + " is ready" + describeUnschedulable(p)
	case d.nominations() > 0:
		return state.Evicting, s.describeNominations(d)
	}
	own := d.ordinaryHold()
	if hit, limited := s.limitOn(d, own); limited {
		return state.QueueLimit, s.describeLimit(d, hit) + s.describeHold(own)
	}
	if growing {
		return state.AwaitingWorker, fmt.Sprintf("needs %s; %s", describeNeed(sh.need), joinAnd(pools)) + s.describeHold(own)
	}
	reason, message := s.explainRoom(d)
	if len(pools) > 0 {
		message += "; " + joinAnd(pools)
	}
	if d.class != nil && d.class.head() != d {
		head := d.class.head()
		ahead := fmt.Sprintf("job %d", head.sortKey.job)
		if head.stage.job == d.stage.job {
			ahead = "stage " + head.stage.spec.Name
		}
		message = fmt.Sprintf("is behind %s, which asks for the same; it %s", ahead, message)
		if reason != state.ForeignUse && reason != state.Booked {
			reason = state.Behind
		}
	}
	return reason, message + s.describeHold(own)
}

func (s *Scheduler) explainEmpty(partition string) (state.Reason, string) {
	if s.isEmpty() {
		return state.NoNodes, "needs a worker; no node has joined"
	}
	return state.NoNodes, "needs a worker; " + s.noSuchPartition(partition)
}

// explainRoom says why d does not fit: others' holds, foreign use, or what is free.
func (s *Scheduler) explainRoom(d *demand) (reason state.Reason, message string) {
	p := d.shape.partition
	all := slices.Concat(p.holds, p.nominations)
	withoutHolds(all, func() {
		placements := d.shape.placer.Find(new(place.Cursor))
		if placements == nil {
			shortage := surveyOnce(s.surveys.shortages, shortageKey{d.shape, s.describeBooked(d)}, explainShortage)
			reason, message = shortage.Reason, shortage.Message
			return
		}
		var holders []job.ID
		for _, h := range all {
			if h.demand != d && slices.ContainsFunc(placements, h.touches) {
				holders = append(holders, h.Job)
			}
		}
		reason = state.HeldForOther
		message = fmt.Sprintf("needs %s; enough is free, but it is held for %s", describeNeed(d.shape.need), listOf("job", distinct(holders)))
	})
	return reason, message
}

// explainShortage gives the reason and the message for a shape that fits nowhere, whatever is held.
func explainShortage(key shortageKey) state.Wait {
	reason, message := describeShortage(key.shape)
	devices := impairedFor(key.shape)
	if key.booked != "" {
		reason, message = state.Booked, key.booked
	} else if blocking := describeForeign(key.shape, devices); blocking != "" {
		reason, message = state.ForeignUse, blocking
	}
	message += describeUnschedulable(key.shape.partition) + describeImpaired(devices, reason != state.ForeignUse)
	return state.Wait{Reason: reason, Message: message}
}

func (s *Scheduler) describeLimit(d *demand, hit limitHit) string {
	name, path := s.dimensions[hit.dim], hit.quota.queue.Path
	needs, used, bound := "needs "+name.Describe(hit.amount), name.Format(hit.used), name.Format(hit.bound)
	switch {
	case hit.held:
		var holders []job.ID
		for _, h := range hit.quota.holds {
			if h.demand != d {
				holders = append(holders, h.Job)
			}
		}
		return fmt.Sprintf("%s; what is left in queue %s under a limit of %s is held for %s", needs, path, bound, listOf("job", distinct(holders)))
	case hit.kind == nonPreemptibleLimit:
		return fmt.Sprintf("%s; work that is not preemptible must fit the guarantee of queue %s, and uses %s of its %s", needs, path, used, bound)
	case hit.kind == userFactor || hit.quota.user != "":
		return fmt.Sprintf("%s; queue %s lets one user hold %s, and %s holds %s", needs, path, bound, d.quota.user, used)
	case hit.kind == userPortion:
		return fmt.Sprintf("%s; while others wait, queue %s lets one user hold %s, and %s holds %s", needs, path, bound, d.quota.user, used)
	default:
		return fmt.Sprintf("%s; queue %s uses %s of its limit of %s", needs, path, used, bound)
	}
}

func (s *Scheduler) describeNominations(d *demand) string {
	var victims []job.ID
	var grace time.Duration
	for _, h := range d.holds {
		for _, a := range h.blockers(d.latestEnd) {
			victims, grace = append(victims, a.Job), max(grace, a.Grace)
		}
	}
	if len(victims) == 0 {
		return "starts once the work evicted for it has stopped"
	}
	return fmt.Sprintf("starts once the work evicted for it has stopped: %s, with a grace of %s",
		listOf("job", distinct(victims)), job.FormatDuration(grace))
}

// describeHold returns a sentence to append about h, which may be nil.
func (s *Scheduler) describeHold(h *hold) string {
	if h == nil {
		return ""
	}
	if len(h.placements) == 0 {
		return ". Room under the limit is held for it as it comes free"
	}
	var nodes []string
	for _, at := range h.byNode {
		nodes = append(nodes, at.node.Name)
	}
	text := ". Room on " + listOf("node", nodes) + " is held for it"
	var blockers, unlimited []job.ID
	last, grace := s.now, time.Duration(0)
	for _, a := range h.blockers(h.demand.latestEnd) {
		blockers = append(blockers, a.Job)
		switch end := h.demand.latestEnd(a); {
		case end.IsZero():
			grace = max(grace, a.Grace)
		case end.Equal(never):
			unlimited = append(unlimited, a.Job)
		default:
			last = later(last, end)
		}
	}
	if len(blockers) == 0 {
		return text
	}
	text += ", and is blocked by " + listOf("job", distinct(blockers))
	if len(unlimited) > 0 {
		return text + ". Its start cannot be foretold, for want of a time limit on " + listOf("job", distinct(unlimited))
	}
	return text + ". It starts in " + s.until(last.Add(grace)) + " at the latest, unless work of a higher rank comes"
}

// describeUnschedulable returns a sentence to append about p's nodes that take no work, if there are any.
func describeUnschedulable(p *partition) string {
	names := map[state.NodeState][]string{}
	for _, n := range p.nodes {
		if !n.schedulable() {
			names[n.shownState()] = append(names[n.shownState()], n.Name)
		}
	}
	var parts []string
	for _, state := range slices.Sorted(maps.Keys(names)) {
		parts = append(parts, fmt.Sprintf("%s (%s)", listOf("node", names[state]), state))
	}
	if len(parts) == 0 {
		return ""
	}
	return ". No work goes to " + joinAnd(parts)
}

// until returns the time until t, rounded up to seconds.
func (s *Scheduler) until(t time.Time) string {
	return job.FormatDuration((t.Sub(s.now) + time.Second - 1).Truncate(time.Second))
}

func (s *Scheduler) noSuchPartition(name string) string {
	var places, named []string
	for _, p := range s.partitions {
		switch {
		case p.isEmpty():
		case p.name == "":
			places = append(places, "the unnamed partition")
		default:
			named = append(named, strconv.Quote(p.name))
		}
	}
	if len(named) > 0 {
		places = append(places, listOf("partition", distinct(named)))
	}
	what := "nodes"
	if len(s.pools) > 0 {
		what = "nodes or pools"
	}
	elsewhere := fmt.Sprintf("there are %s in %s", what, joinAnd(places))
	if name == "" {
		return "it names no partition, and no node is in the unnamed one; " + elsewhere
	}
	return fmt.Sprintf("no node is in partition %q; %s", name, elsewhere)
}

// listOf returns "job 3", "jobs 3 and 4", or the first few of many.
func listOf[T ~int | ~int64 | ~string](noun string, items []T) string {
	const most = 5
	var words []string
	for _, item := range items[:min(len(items), most)] {
		words = append(words, fmt.Sprint(item))
	}
	if len(items) > most {
		words = append(words, fmt.Sprintf("%d more", len(items)-most))
	}
	if len(items) == 1 {
		return noun + " " + words[0]
	}
	return noun + "s " + joinAnd(words)
}

func joinAnd(words []string) string {
	if len(words) < 2 {
		return strings.Join(words, "")
	}
	return strings.Join(words[:len(words)-1], ", ") + " and " + words[len(words)-1]
}
