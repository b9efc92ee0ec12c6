package forecast

import (
	"context"
	"fmt"
	"reflect"
	"strconv"
	"testing"
	"time"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/queue"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/sched"
	"github.com/allot/allot/internal/sim/play"
)

var origin = time.Date(2030, time.January, 1, 0, 0, 0, 0, time.UTC)

// cluster is a core with one node, and a past.
type cluster struct {
	*sched.Scheduler

	tb   testing.TB
	now  time.Time
	past []*Past
}

func newCluster(tb testing.TB, gpus int) *cluster {
	tb.Helper()
	c := &cluster{Scheduler: sched.New(sched.DefaultConfig(), origin), tb: tb, now: origin}
	node := state.NodeSpec{Name: "n", Capacity: resource.Capacity{CPUs: resource.Whole(64), Memory: 1 << 20}}
	for i := range gpus {
		node.Capacity.Devices = append(node.Capacity.Devices, resource.Device{Name: resource.GPU, Address: strconv.Itoa(i)})
	}
	expect.OK(tb, c.Join(node, sched.Report{Incarnation: "1"}))
	return c
}

// training returns a job of one GPU for each task.
func training(user string, tasks int, limit time.Duration) sched.Submission {
	stage := job.NewStage("main")
	stage.Resources, stage.Sweep.Count, stage.Time = stage.Resources.WithDevice(resource.GPU, resource.One), tasks, limit
	return sched.Submission{Owner: queue.User{Name: user}, Spec: &job.Spec{Name: "train", Stages: []job.Stage{stage}}}
}

func (c *cluster) submit(submission sched.Submission) job.ID {
	id := expect.Value(c.Submit(submission))
	c.pass(0)
	return id
}

func (c *cluster) pass(d time.Duration) {
	c.now = c.now.Add(d)
	c.Advance(c.now)
	c.Schedule()
	c.Ready()
}

// remember adds runs of a user's to the past, so long ago that none comes again soon.
func (c *cluster) remember(user string, runs int, length time.Duration, outcome job.Outcome) {
	for range runs {
		began, submission := origin.AddDate(-1, 0, -len(c.past)), training(user, 1, 0)
		p := NewPast(&state.JobRecord{ID: job.ID(-1 - len(c.past)), Owner: submission.Owner, Spec: submission.Spec, Queue: "root.default", Submitted: began})
		p.Note(&state.AttemptRecord{ID: 1, Outcome: outcome, Started: began, Ended: began.Add(length)})
		c.past = append(c.past, p)
	}
}

func (c *cluster) estimate(id job.ID) Estimate {
	f := expect.Value(Capture(c.Scheduler, c.now).Forecast(c.tb.Context(), c.past))
	e, ok := f.Of(id, expect.Value(c.Why(id))[0])
	expect.Equal(c.tb, "has an answer", ok, true)
	return e
}

// expectStart checks that e is from least to most ahead, and within its range.
func (c *cluster) expectStart(e Estimate, least, most time.Duration) {
	c.tb.Helper()
	if wait := e.Start.Sub(c.now); e.Lack != "" || wait < least || wait > most || e.Earliest.After(e.Start) || e.Latest.Before(e.Start) {
		c.tb.Errorf("at %s got %+v, want a start in %s to %s", c.now, e, least, most)
	}
}

func TestPastRunsTellWhenEachInLineStarts(t *testing.T) {
	c := newCluster(t, 1)
	c.remember("u1", 50, time.Hour, job.OutcomeSucceeded)
	c.remember("u2", 50, 20*time.Hour, job.OutcomeSucceeded)
	c.submit(training("u1", 1, 0))
	second, third := c.submit(training("u1", 1, 0)), c.submit(training("u1", 1, 0))
	c.pass(20 * time.Minute)
	c.expectStart(c.estimate(second), 35*time.Minute, 45*time.Minute)
	c.expectStart(c.estimate(third), 90*time.Minute, 110*time.Minute)
}

func TestThereIsNoBasis(t *testing.T) {
	for name, prepare := range map[string]func(*cluster){
		"without a past":             func(*cluster) {},
		"once all runs are outlived": func(c *cluster) { c.remember("u1", 50, time.Minute, job.OutcomeSucceeded) },
		"in runs that were evicted":  func(c *cluster) { c.remember("u1", 50, 5*time.Hour, job.OutcomeEvicted) },
	} {
		c := newCluster(t, 1)
		prepare(c)
		c.submit(training("u1", 1, 0))
		waiting := c.submit(training("u1", 1, 0))
		c.pass(time.Hour)
		expect.Equal(t, name, c.estimate(waiting), Estimate{Lack: NoBasis})
	}
}

func TestATimeLimitEndsTheRange(t *testing.T) {
	c := newCluster(t, 1)
	c.submit(training("u1", 1, 2*time.Hour))
	e := c.estimate(c.submit(training("u1", 1, 0)))
	c.expectStart(e, time.Hour, 2*time.Hour)
	expect.Equal(t, "the latest start", e.Latest, origin.Add(2*time.Hour))
}

func TestALighterUserIsForeseenToGoFirst(t *testing.T) {
	c := newCluster(t, 1)
	c.remember("u1", 50, time.Hour, job.OutcomeSucceeded)
	c.remember("u2", 50, time.Hour, job.OutcomeSucceeded)
	c.submit(training("u1", 1, 0))
	heavy, light := c.submit(training("u1", 1, 0)), c.submit(training("u2", 1, 0))
	c.expectStart(c.estimate(light), 50*time.Minute, 70*time.Minute)
	c.expectStart(c.estimate(heavy), 100*time.Minute, 200*time.Minute)
}

func TestWhatNeedsNoRunTime(t *testing.T) {
	c := newCluster(t, 1)
	later, paused := training("u1", 1, 0), training("u1", 1, 0)
	later.Spec.NotBefore, paused.Spec.Paused = origin.Add(time.Minute), true
	begin := later.Spec.NotBefore
	expect.Equal(t, "a job with a begin time", c.estimate(c.submit(later)), Estimate{Start: begin, Earliest: begin, Latest: begin})
	expect.Equal(t, "a paused job", c.estimate(c.submit(paused)), Estimate{Lack: Paused})
}

func TestWhatComesAfterStuckWorkSaysSo(t *testing.T) {
	c := newCluster(t, 1)
	after := func(jobs ...job.ID) job.ID {
		submission := training("u1", 1, time.Hour)
		submission.Spec.AfterJobs = jobs
		return c.submit(submission)
	}
	paused, pipeline := training("u1", 1, time.Hour), training("u1", 2, time.Hour)
	paused.Spec.Paused = true
	last := job.NewStage("last")
	last.After = []string{"main"}
	pipeline.Spec.Stages[0].WaitForNodes, pipeline.Spec.Stages[0].Gang = true, true
	pipeline.Spec.Stages = append(pipeline.Spec.Stages, last)
	endless, tooLarge := c.submit(training("u1", 1, 0)), c.submit(pipeline)

	expect.Equal(t, "two jobs after a paused one", c.estimate(after(after(c.submit(paused)))), Estimate{Lack: AfterStuck})
	expect.Equal(t, "after a job that fits no node", c.estimate(after(endless, tooLarge)), Estimate{Lack: AfterStuck})
	expect.Equal(t, "after a job without a limit", c.estimate(after(endless)), Estimate{Lack: NoBasis})
	f := expect.Value(Capture(c.Scheduler, c.now).Forecast(t.Context(), c.past))
	expect.Equal(t, "after a stage that fits no node", f.estimates[stageID{tooLarge, "last"}], Estimate{Lack: AfterStuck})
}

func TestADryRunIsEstimatedForItsFirstTaskThatWaits(t *testing.T) {
	c := newCluster(t, 2)
	c.remember("u1", 50, time.Hour, job.OutcomeSucceeded)
	submission := training("u1", 3, 0)
	estimates := expect.Value(Capture(c.Scheduler, c.now).Rehearse(t.Context(), c.past, submission, expect.Value(c.DryRun(submission))))
	c.expectStart(estimates[0], 50*time.Minute, 70*time.Minute)
}

func TestOnlyTheFrontOfEachLineIsPlayed(t *testing.T) {
	c := newCluster(t, 1)
	c.remember("u1", 50, time.Hour, job.OutcomeSucceeded)
	var last job.ID
	for range maxFront + 10 {
		last = expect.Value(c.Submit(training("u1", 1, 0)))
	}
	other := c.submit(training("u2", 1, 0))
	f := expect.Value(Capture(c.Scheduler, c.now).Forecast(t.Context(), c.past, last, other))
	e, _ := f.Of(last, state.Wait{Stage: "main"})
	expect.Equal(t, "the last of a long line", e, Estimate{Lack: OutOfReach})
	e, _ = f.Of(other, state.Wait{Stage: "main"})
	c.expectStart(e, 0, 70*time.Minute)
	_, known := f.Of(other+1, state.Wait{Stage: "main"})
	expect.Equal(t, "a later job is known", known, false)
}

func TestAForecastRepeatsAndChangesNothing(t *testing.T) {
	build := func() *cluster {
		c := newCluster(t, 4)
		c.remember("u1", 10, time.Hour, job.OutcomeSucceeded)
		for i := range 8 {
			submission := training(fmt.Sprint("u", i%3), 3, 3*time.Hour)
			submission.Spec.Stages[0].Gang = i%2 == 1
			if i > 5 {
				submission.Spec.AfterJobs = []job.ID{1, 2}
			}
			c.submit(submission)
			c.pass(time.Minute)
		}
		return c
	}
	c, twin := build(), build()
	moment := Capture(c.Scheduler, c.now)
	all := expect.Value(moment.Forecast(t.Context(), c.past))
	expect.Equal(t, "stages that wait", len(all.estimates), 7)
	for id, want := range all.estimates {
		expect.Equal(t, "the estimate for one job alone", expect.Value(moment.Forecast(t.Context(), c.past, id.job)).estimates[id], want)
	}
	expect.Equal(t, "the core is as it was", reflect.DeepEqual(c.Snapshot(), twin.Snapshot()), true)

	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	expect.Error(t, expect.ErrorOf(moment.Forecast(ctx, c.past)), "canceled")
}

func TestSumUp(t *testing.T) {
	never, at := fate{play.Never, OutOfReach}, origin.Add
	for name, c := range map[string]struct {
		fates []fate
		want  Estimate
	}{
		"three starts":    {[]fate{{wait: 3}, {wait: 1}, {wait: 2}}, Estimate{Start: at(2), Earliest: at(1), Latest: at(3)}},
		"an open range":   {[]fate{never, {wait: 1}, {wait: 2}}, Estimate{Start: at(2), Earliest: at(1)}},
		"mostly no start": {[]fate{never, {wait: 1}, never}, Estimate{Lack: OutOfReach}},
		"always at once":  {[]fate{{}, {}, {}}, Estimate{Start: origin, Earliest: origin, Latest: at(settling)}},
	} {
		expect.Equal(t, name, sumUp(c.fates, origin), c.want)
	}
}
