// Package estimate answers when waiting work will start. One goroutine makes every forecast, only when someone
// asks, and rests after each. So neither the number of askers nor what they ask can take more than a quarter of one
// processor, or a twentieth of the loop's time.
package estimate

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"slices"
	"sync/atomic"
	"time"

	"github.com/allot/allot/internal/base/pace"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/sched"
	"github.com/allot/allot/internal/sim/forecast"
)

const (
	// patience is how long an asker waits for a forecast. A dry run may wait as long again for its turn.
	patience = 5 * time.Second
	// maxWork is where a forecast for all jobs is given up.
	maxWork = 30 * time.Second

	// A rest lasts so many times as long as the work, plus so many times as long as that held up the loop.
	restForWork, restForLoop = 3, 20
	// restsPerLife says for how many of its rests a forecast is handed out.
	restsPerLife = 4
)

// Source is where an Estimator gets what it plays.
type Source interface {
	// Capture copies the core, and says for how long that held up the loop.
	Capture(context.Context) (*forecast.Moment, time.Duration, error)
	// Past returns the jobs to learn from. Only one goroutine calls it.
	Past(context.Context, *forecast.Moment) ([]*forecast.Past, error)
}

// Estimator is safe for concurrent use.
type Estimator struct {
	source Source
	log    *slog.Logger
	turns  chan turn
	latest atomic.Pointer[edition]
	// changes counts the calls of Outdate.
	changes atomic.Int64
}

// turn is work for the Estimator's goroutine. It returns the rest that it has earned.
type turn func(context.Context) (rest time.Duration)

// edition is one forecast for all jobs. It never changes.
type edition struct {
	forecast *forecast.Forecast
	lack     forecast.Lack // if set, there is no forecast
	until    time.Time
	changes  int64         // how many it has seen
	replaced chan struct{} // closed once there is a later edition
}

// New returns an Estimator, which answers while Run runs.
func New(source Source, log *slog.Logger) *Estimator {
	e := &Estimator{source: source, log: log, turns: make(chan turn)}
	e.latest.Store(&edition{lack: forecast.NotYet, replaced: make(chan struct{})})
	return e
}

// Run does the work, until ctx ends.
func (e *Estimator) Run(ctx context.Context) {
	for {
		select {
		case work := <-e.turns:
			pace.Sleep(ctx, work(ctx))
		case <-ctx.Done():
			return
		}
	}
}

// Outdate has those who ask from now on wait for a new forecast. Call it after a change whose effect its maker will look for.
// If their patience ends first, they get the old one.
func (e *Estimator) Outdate() { e.changes.Add(1) }

// Question is one of a job's waits.
type Question struct {
	Job job.ID
	state.Wait
}

// Ask returns an estimate for each question.
func (e *Estimator) Ask(ctx context.Context, questions []Question) []forecast.Estimate {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	latest, changes := e.latest.Load(), e.changes.Load()
	fresh := time.Now().Before(latest.until)
	// The next edition may have been begun before the question arose. The one after it cannot have been.
	for range 2 {
		if answers, complete := latest.answer(questions); complete && fresh && latest.changes >= changes {
			return answers
		}
		if !e.awaitNext(ctx, latest) {
			break
		}
		latest, fresh = e.latest.Load(), true
	}
	if !fresh {
		latest = &edition{lack: forecast.NotYet}
	}
	answers, _ := latest.answer(questions)
	return answers
}

func (ed *edition) answer(questions []Question) (answers []forecast.Estimate, complete bool) {
	complete = true
	for _, q := range questions {
		answer, known := forecast.Estimate{Lack: ed.lack}, true
		if ed.lack == "" {
			answer, known = ed.forecast.Of(q.Job, q.Wait)
		}
		if !known {
			answer, complete = forecast.Estimate{Lack: forecast.NotYet}, false
		}
		answers = append(answers, answer)
	}
	return answers, complete
}

// awaitNext has an edition replaced, and reports whether that happened before ctx ended.
func (e *Estimator) awaitNext(ctx context.Context, old *edition) bool {
	for turns := e.turns; ; turns = nil {
		select {
		case turns <- func(ctx context.Context) time.Duration { return e.replace(ctx, old) }:
		case <-old.replaced:
			return true
		case <-ctx.Done():
			return false
		}
	}
}

func (e *Estimator) replace(ctx context.Context, old *edition) (rest time.Duration) {
	if e.latest.Load() != old {
		return 0
	}
	next := &edition{changes: e.changes.Load(), replaced: make(chan struct{})}
	next.lack, rest = e.work(ctx, maxWork, func(ctx context.Context, m *forecast.Moment, past []*forecast.Past) (err error) {
		next.forecast, err = m.Forecast(ctx, past)
		return err
	})
	next.until = time.Now().Add(restsPerLife * rest)
	e.latest.Store(next)
	close(old.replaced)
	return rest
}

// Rehearse returns an estimate for each stage of a dry run.
func (e *Estimator) Rehearse(ctx context.Context, submission sched.Submission, dryRun sched.DryRunResult) []forecast.Estimate {
	var estimates []forecast.Estimate
	done, lack := make(chan forecast.Lack, 1), forecast.NotYet
	rehearse := func(ctx context.Context) time.Duration {
		lack, rest := e.work(ctx, patience, func(ctx context.Context, m *forecast.Moment, past []*forecast.Past) (err error) {
			estimates, err = m.Rehearse(ctx, past, submission, dryRun)
			return err
		})
		done <- lack
		return rest
	}
	select {
	case e.turns <- rehearse:
		lack = <-done
	case <-time.After(patience):
	case <-ctx.Done():
	}
	if lack == "" {
		return estimates
	}
	return slices.Repeat([]forecast.Estimate{{Lack: lack}}, len(dryRun.Stages))
}

// work calls play with the present state, and says why that came to nothing, if it did.
func (e *Estimator) work(ctx context.Context, limit time.Duration, play player) (_ forecast.Lack, rest time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	moment, held, err := e.source.Capture(ctx)
	began := time.Now()
	if err == nil {
		err = e.learnAndPlay(ctx, moment, play)
	}
	rest = restForWork*time.Since(began) + restForLoop*held
	switch {
	case err == nil:
		return "", rest
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		return forecast.TooSlow, rest
	case ctx.Err() != nil: // the term is ending
		return forecast.NotYet, rest
	}
	e.log.Error("cannot estimate when jobs will start", "error", err)
	return forecast.Failed, max(rest, time.Second)
}

type player func(context.Context, *forecast.Moment, []*forecast.Past) error

// learnAndPlay turns a panic into an error: a fault in a copy of the core is no reason to stop the real one.
func (e *Estimator) learnAndPlay(ctx context.Context, moment *forecast.Moment, play player) (err error) {
	defer func() {
		if fault := recover(); fault != nil {
			err = fmt.Errorf("%v\n%s", fault, debug.Stack())
		}
	}()
	past, err := e.source.Past(ctx, moment)
	if err != nil {
		return err
	}
	return play(ctx, moment, past)
}
