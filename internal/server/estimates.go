package server

import (
	"context"
	"time"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/server/estimate"
	"github.com/allot/allot/internal/sim/forecast"
)

// forecastSource is the estimate.Source of one term.
type forecastSource struct {
	*estimate.Memory

	loop *loop
}

func (l *loop) newEstimator() *estimate.Estimator {
	return estimate.New(forecastSource{&estimate.Memory{Store: l.store}, l}, l.log)
}

func (s forecastSource) Capture(ctx context.Context) (moment *forecast.Moment, held time.Duration, err error) {
	err = s.loop.inspect(ctx, func(l *loop) error {
		began := time.Now()
		moment = forecast.Capture(l.core, wallTime())
		held = time.Since(began)
		return nil
	})
	if err == nil {
		moment.NoteIdle(func(id job.AttemptID) time.Duration { return s.loop.live.Use(id).GPUIdleFor })
	}
	return moment, held, err
}
