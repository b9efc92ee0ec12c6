package api

import (
	"context"
	"time"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/protocol/convert"
	"github.com/allot/allot/internal/server/estimate"
	"github.com/allot/allot/internal/sim/forecast"
)

// jobWait is a wait in a reply, and the job that it is of.
type jobWait struct {
	job  int64
	wait *allotv1.Wait
}

// addEstimates gives each wait its estimate. That is for all to see, as are the times that it is learnt from.
func (h *Handlers) addEstimates(ctx context.Context, waits []jobWait) {
	if len(waits) == 0 {
		return
	}
	questions := make([]estimate.Question, len(waits))
	for i, w := range waits {
		questions[i] = estimate.Question{Job: job.ID(w.job), Wait: state.Wait{Stage: w.wait.Stage, Reason: state.Reason(w.wait.Reason)}}
	}
	for i, answer := range h.Estimator.Ask(ctx, questions) {
		waits[i].wait.Estimate = estimateToAPI(answer)
	}
}

func estimateToAPI(e forecast.Estimate) *allotv1.Estimate {
	e = e.NotBefore(time.Now())
	return &allotv1.Estimate{
		StartTime: convert.TimeToAPI(e.Start), EarliestTime: convert.TimeToAPI(e.Earliest), LatestTime: convert.TimeToAPI(e.Latest), Lack: string(e.Lack),
	}
}

func waitsOf(id int64, waits ...*allotv1.Wait) (all []jobWait) {
	for _, wait := range waits {
		if wait != nil {
			all = append(all, jobWait{id, wait})
		}
	}
	return all
}
