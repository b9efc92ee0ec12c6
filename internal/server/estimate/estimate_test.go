package estimate

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/allot/allot/internal/base/expect"
	"github.com/allot/allot/internal/base/pace"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/sched"
	"github.com/allot/allot/internal/sim/forecast"
)

// source is a cluster without nodes, whose past takes a set time to read.
type source struct {
	work     time.Duration
	panics   bool
	jobs     atomic.Int64
	captures atomic.Int64
}

func submission() sched.Submission {
	stage := job.NewStage("main")
	stage.WaitForNodes = true
	return sched.Submission{Spec: &job.Spec{Name: "j", Stages: []job.Stage{stage}}}
}

func (s *source) Capture(context.Context) (*forecast.Moment, time.Duration, error) {
	s.captures.Add(1)
	core := sched.New(sched.DefaultConfig(), time.Now())
	for range s.jobs.Load() {
		expect.Value(core.Submit(submission()))
	}
	core.Ready()
	return forecast.Capture(core, time.Now()), 0, nil
}

func (s *source) Past(ctx context.Context, _ *forecast.Moment) ([]*forecast.Past, error) {
	if s.panics {
		panic("planted")
	}
	pace.Sleep(ctx, s.work)
	return nil, ctx.Err()
}

// with runs a test on a virtual clock. ask says why a job has no estimate, which is NoBasis once it has been played.
func with(t *testing.T, s *source, test func(t *testing.T, e *Estimator, ask func(job.ID) forecast.Lack)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		s.jobs.Store(1)
		e := New(s, slog.New(slog.DiscardHandler))
		go e.Run(t.Context())
		test(t, e, func(id job.ID) forecast.Lack {
			return e.Ask(t.Context(), []Question{{id, state.Wait{Stage: "main"}}})[0].Lack
		})
	})
}

func TestAskersShareAForecastUntilItIsOldOrLacksTheirJob(t *testing.T) {
	s := &source{work: time.Second}
	with(t, s, func(t *testing.T, _ *Estimator, ask func(job.ID) forecast.Lack) {
		var askers sync.WaitGroup
		for range 100 {
			askers.Go(func() { expect.Equal(t, "the answer", ask(1), forecast.NoBasis) })
		}
		askers.Wait()
		ask(1)
		expect.Equal(t, "forecasts for 101 askers", s.captures.Load(), 1)
		s.jobs.Add(1)
		expect.Equal(t, "the answer for a new job", ask(2), forecast.NoBasis)
		time.Sleep(time.Minute)
		expect.Equal(t, "forecasts while nobody asks", s.captures.Load(), 2)
		ask(1)
		expect.Equal(t, "forecasts after a minute", s.captures.Load(), 3)
	})
}

func TestAChangeIsSeenByTheNextAsker(t *testing.T) {
	for work, want := range map[time.Duration]int64{time.Second: 2, 4 * time.Second: 1} { // the longer rests beyond an asker's patience
		s := &source{work: work}
		with(t, s, func(t *testing.T, e *Estimator, ask func(job.ID) forecast.Lack) {
			ask(1)
			e.Outdate()
			expect.Equal(t, "the answer", ask(1), forecast.NoBasis)
			ask(1)
			expect.Equal(t, "forecasts", s.captures.Load(), want)
		})
	}
}

func TestAFloodTakesAQuarterOfTheTime(t *testing.T) {
	s := &source{work: time.Second}
	with(t, s, func(t *testing.T, e *Estimator, ask func(job.ID) forecast.Lack) {
		var askers sync.WaitGroup
		began := time.Now()
		for range 20 {
			askers.Go(func() {
				for time.Since(began) < 100*time.Second {
					e.Rehearse(t.Context(), submission(), sched.DryRunResult{})
					ask(99)
				}
			})
		}
		askers.Wait()
		if worked, all := time.Duration(s.captures.Load())*s.work, time.Since(began); worked > all/4+s.work || worked < all/8 {
			t.Errorf("it worked for %s of %s", worked, all)
		}
	})
}

func TestASlowForecastServesWhoeverAsksAgain(t *testing.T) {
	with(t, &source{work: patience + time.Second}, func(t *testing.T, _ *Estimator, ask func(job.ID) forecast.Lack) {
		expect.Equal(t, "the first answer", ask(1), forecast.NotYet)
		expect.Equal(t, "the second", ask(1), forecast.NoBasis)
	})
	with(t, &source{work: time.Hour}, func(t *testing.T, _ *Estimator, ask func(job.ID) forecast.Lack) {
		ask(1)
		time.Sleep(maxWork)
		expect.Equal(t, "the answer once it is given up", ask(1), forecast.TooSlow)
	})
}

func TestAPanicEndsOnlyTheForecast(t *testing.T) {
	with(t, &source{panics: true}, func(t *testing.T, _ *Estimator, ask func(job.ID) forecast.Lack) {
		expect.Equal(t, "the answer", ask(1), forecast.Failed)
	})
}
