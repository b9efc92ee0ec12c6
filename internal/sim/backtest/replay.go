package main

import (
	"context"
	"slices"
	"time"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/sched"
	"github.com/allot/allot/internal/sim"
	"github.com/allot/allot/internal/sim/forecast"
	"github.com/allot/allot/internal/sim/play"
	"github.com/allot/allot/internal/sim/scenario"
)

// recentWaits is how many waits a baseline goes by.
const recentWaits = 100

// methods are the ways of guessing a wait: the forecast, and then the baselines.
var methods = [...]string{"forecast", "the last 100 waits", "the user's last 100 waits"}

// sampling says which of the jobs that wait are forecast.
type sampling struct {
	from, to time.Duration
	every    int
}

// guess is a wait and its range. It is zero for none, and most is play.Never if the range is open.
type guess struct {
	made                bool
	least, likely, most time.Duration
}

// trial is one job's guesses, and what came of it.
type trial struct {
	guesses [len(methods)]guess
	wait    time.Duration // play.Never if it did not start
}

// observer sees only the core and its records, as a server does. It never sees the scenario's run times.
type observer struct {
	sampling
	origin time.Time

	live   map[job.ID]*forecast.Past
	ended  []*forecast.Past
	queued map[job.ID]*trial // the jobs that wait for their first start; nil for those not sampled
	seen   int               // of those, within the sampling's times

	waits  []time.Duration
	byUser map[string][]time.Duration
	trials []*trial
}

func replay(ctx context.Context, input *scenario.Scenario, s sampling) ([]*trial, error) {
	o := &observer{sampling: s, live: map[job.ID]*forecast.Past{}, queued: map[job.ID]*trial{}, byUser: map[string][]time.Duration{}}
	_, err := sim.Run(input, sim.Options{Watch: func(core *sched.Scheduler, now time.Time, ready *state.Ready) error {
		if o.origin.IsZero() {
			o.origin = now
		}
		for _, record := range o.learn(ready) {
			if err := o.try(ctx, core, now, record); err != nil {
				return err
			}
		}
		return nil
	}})
	return o.trials, err
}

// learn takes in one round, and returns the new jobs that have to wait.
func (o *observer) learn(ready *state.Ready) (waiting []*state.JobRecord) {
	for i := range ready.Jobs {
		j := &ready.Jobs[i]
		if o.live[j.ID] == nil {
			o.live[j.ID] = forecast.NewPast(j)
			if j.State == job.Waiting {
				o.queued[j.ID], waiting = nil, append(waiting, j)
			}
		}
		if t, queued := o.queued[j.ID]; queued && !j.Started.IsZero() {
			wait := j.Started.Sub(j.Submitted)
			o.waits, o.byUser[j.Owner.Name] = append(o.waits, wait), append(o.byUser[j.Owner.Name], wait)
			if t != nil {
				t.wait = wait
			}
			delete(o.queued, j.ID)
		}
	}
	for i := range ready.Attempts {
		o.live[ready.Attempts[i].Job].Note(&ready.Attempts[i])
	}
	for i := range ready.Jobs {
		if j := &ready.Jobs[i]; j.State.Ended() {
			o.ended = append(o.ended, o.live[j.ID])
			delete(o.live, j.ID)
		}
	}
	return waiting
}

// try makes a trial of a job that has just been submitted, if it is its turn.
func (o *observer) try(ctx context.Context, core *sched.Scheduler, now time.Time, j *state.JobRecord) error {
	if at := now.Sub(o.origin); at < o.from || at >= o.to {
		return nil
	}
	o.seen++
	if o.seen%o.every != 0 {
		return nil
	}
	moment, past := forecast.Capture(core, now), slices.Clone(last(o.ended, forecast.MaxPast))
	for _, underway := range moment.Underway() {
		past = append(past, o.live[underway.ID])
	}
	f, err := moment.Forecast(ctx, past, j.ID)
	if err != nil {
		return err
	}
	t := &trial{wait: play.Never, guesses: [...]guess{{}, spreadOf(o.waits), spreadOf(o.byUser[j.Owner.Name])}}
	if e, _ := f.Of(j.ID, state.Wait{Stage: j.Spec.Stages[0].Name}); e.Lack == "" {
		t.guesses[0] = guess{true, e.Earliest.Sub(now), e.Start.Sub(now), play.Never}
		if !e.Latest.IsZero() {
			t.guesses[0].most = e.Latest.Sub(now)
		}
	}
	o.queued[j.ID], o.trials = t, append(o.trials, t)
	return nil
}

// spreadOf guesses the median of the latest waits, with a range that holds eight in ten of them.
func spreadOf(waits []time.Duration) guess {
	sorted := slices.Sorted(slices.Values(last(waits, recentWaits)))
	n := len(sorted)
	if n == 0 {
		return guess{}
	}
	return guess{true, sorted[n/10], sorted[n/2], sorted[n*9/10]}
}

func last[T any](all []T, n int) []T { return all[max(0, len(all)-n):] }
