package sched

import (
	"math"
	"slices"
	"testing"
	"time"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/queue"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/model/state"
)

const day = 24 * time.Hour

// auditHistory checks that each account holds what its attempts have, in memory and in the store.
func (h *harness) auditHistory(live, stored []state.UsageRecord) {
	held := map[state.Account]resource.Amount{}
	for _, a := range h.attempts {
		held[state.Account{Partition: a.node.Partition, Queue: a.stage.job.Queue, User: a.stage.job.Owner.Name}] += a.placement.Request.Device(resource.GPU)
	}
	h.expect(len(live) == len(stored), "there are %d accounts, and %d are stored", len(live), len(stored))
	for i, record := range live {
		h.expect(h.cfg.HalfLife == 0 || record.Held == held[record.Account] && stored[i].Held == record.Held && record.Hours >= 0,
			"account %+v is stored as %+v, and holds %s", record, stored[i], held[record.Account])
	}
}

// lab is a cluster whose users have endless lines of tasks, each of a fixed length.
type lab struct {
	*Scheduler
	store   memoryStore
	lengths map[job.ID]time.Duration
	hours   map[job.ID]float64
	starts  map[job.ID]int
}

func newLab(t *testing.T, cfg Config, nodes int) *lab {
	l := &lab{Scheduler: New(cfg, epoch), lengths: map[job.ID]time.Duration{}}
	for i := range nodes {
		if err := l.Join(gpuNode(string(rune('a'+i)), 64, 8), Report{Incarnation: firstIncarnation}); err != nil {
			t.Fatal(err)
		}
	}
	return l
}

func (l *lab) add(user, queueName string, gpus int, length time.Duration) job.ID {
	id := must(l.Submit(Submission{Owner: queue.User{Name: user}, Spec: gpuJob(queueName, 1_000_000, resource.Whole(gpus))}))
	l.lengths[id] = length
	return id
}

// run lets time pass in steps of ten minutes, and counts each job's GPU-hours and starts in that time.
func (l *lab) run(span time.Duration) {
	const step = 10 * time.Minute
	l.hours, l.starts = map[job.ID]float64{}, map[job.ID]int{}
	for range span / step {
		for _, a := range inOrder(l.attempts) {
			if a.stopping() {
				l.Finish(a.Node, a.ID, stopped())
			} else if l.now.Sub(a.Started) >= l.lengths[a.Job] {
				l.Finish(a.Node, a.ID, exited(0))
			}
		}
		l.Schedule()
		l.store.Save(new(l.Ready()))
		for _, a := range l.attempts {
			l.hours[a.Job] += float64(len(a.Devices)) * step.Hours()
			if a.Started.Equal(l.now) {
				l.starts[a.Job]++
			}
		}
		l.Advance(l.now.Add(step))
	}
}

func TestLongAndShortTasksGetTheSameHours(t *testing.T) {
	for _, c := range []struct {
		long   time.Duration
		within float64
	}{{10 * time.Hour, 0.15}, {100 * time.Hour, 0.6}} { // much of a task of 100 hours has decayed by its end
		long := c.long
		l := newLab(t, DefaultConfig(), 1)
		slow, quick := l.add("u1", "", 8, long), l.add("u2", "", 8, time.Hour)
		l.run(max(28*day, 20*long))
		if a, b := l.hours[slow], l.hours[quick]; math.Abs(a-b) > c.within*min(a, b) {
			t.Errorf("with tasks of %v and 1h, the users had %.0f and %.0f GPU-hours", long, a, b)
		}
	}
}

func TestBorrowersGetTheSameHours(t *testing.T) {
	l := newLab(t, configWith(t, queue.Spec{Name: "x", Capacity: mustVector(t, "1w")}, queue.Spec{Name: "y", Capacity: mustVector(t, "1w")}), 1)
	slow, quick := l.add("u1", "x", 8, 10*time.Hour), l.add("u2", "y", 8, time.Hour)
	l.run(28 * day)
	if a, b := l.hours[slow], l.hours[quick]; math.Abs(a-b) > 0.15*min(a, b) {
		t.Errorf("the queues had %.0f and %.0f GPU-hours", a, b)
	}
}

func TestANewcomerGetsMostOfTheNextDay(t *testing.T) {
	for _, c := range []struct {
		nodes, gpus int
		length      time.Duration
	}{{1, 8, time.Hour}, {1, 8, 10 * time.Hour}, {1, 1, time.Hour}, {8, 1, 4 * time.Hour}, {8, 8, 2 * time.Hour}} {
		l := newLab(t, DefaultConfig(), c.nodes)
		old := l.add("u1", "", c.gpus, c.length)
		l.run(3 * day)
		newcomer := l.add("u2", "", c.gpus, c.length)
		l.run(day)
		if got := l.hours[newcomer] / (l.hours[newcomer] + l.hours[old]); got < 2.0/3-1e-9 {
			t.Errorf("%+v: the newcomer got %.2f of the day", c, got)
		}
	}
}

func TestHistoryNeverOverridesAGuarantee(t *testing.T) {
	l := newLab(t, configWith(t, queue.Spec{Name: "x", Capacity: mustVector(t, "1w")}, queue.Spec{Name: "y", Capacity: mustVector(t, "1w")}), 1)
	heavy := l.add("u1", "x", 1, time.Hour)
	l.run(14 * day)
	l.add("u2", "y", 1, time.Hour)
	l.run(day)
	if l.hours[heavy] < 4*24-1e-6 {
		t.Errorf("a queue that is guaranteed 4 GPUs had %.0f GPU-hours in a day", l.hours[heavy])
	}
}

func TestWorkBehindLighterUsersStillStarts(t *testing.T) {
	l := newLab(t, DefaultConfig(), 1)
	heavy := l.add("heavy", "", 8, time.Hour)
	l.run(28 * day)
	for _, user := range []string{"u1", "u2", "u3", "u4", "u5"} {
		l.add(user, "", 8, time.Hour)
	}
	l.run(4 * day)
	if n := l.starts[heavy]; n < 3 || n > 4 {
		t.Errorf("in four days the heavy user started %d tasks, and should start about one a day", n)
	}
}

func TestRebalancingEvictsATaskOnlyOnce(t *testing.T) {
	l := newLab(t, configWith(t, queue.Spec{Name: "default", Policy: queue.Policy{RebalanceAfter: 2 * time.Hour}}), 1)
	for _, user := range []string{"u1", "u2"} {
		l.lengths[must(l.Submit(Submission{Owner: queue.User{Name: user}, Spec: gpuJob("", 1, resource.Whole(8))}))] = 1000 * day
	}
	l.run(100 * day)
	if l.starts[1] != 2 || l.starts[2] != 1 {
		t.Errorf("two endless tasks started %v times; each should give way once", l.starts)
	}
}

func TestHistorySurvivesRestartsAndClockJumps(t *testing.T) {
	l := newLab(t, DefaultConfig(), 1)
	l.add("u1", "", 8, 1000*day)
	l.run(7 * day)
	check := func(when string) {
		t.Helper()
		const want = 8 * 7 * 24 / math.Ln2 / 2 // half of where it settles
		standings := l.Standings()
		at := slices.IndexFunc(standings, func(s state.Standing) bool { return s.User == "u1" })
		if at < 0 || math.Abs(standings[at].Hours-want) > 8 { // a restart may lose an hour
			t.Fatalf("%s, the standings are %+v; want %.0f hours", when, standings, want)
		}
	}
	check("after a half-life")
	l.AdvanceBy(l.now.Add(3650*day), time.Second)
	check("after the clock was set forward")
	for _, now := range []time.Time{epoch.Add(-3650 * day), epoch.Add(3650 * day)} {
		l.Scheduler = Restore(l.cfg, now, l.store.Load())
		l.Advance(now.Add(10 * time.Minute))
		check("after a restart in " + now.Format("2006"))
	}
}
