package server

import (
	"context"
	"errors"
	"io"

	"connectrpc.com/connect"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/server/store"
)

const tailBytes = 256 << 10

func (d dashboardService) TailOutput(ctx context.Context, request *allotv1.TailOutputRequest) (*allotv1.TailOutputResponse, error) {
	// Output is stored before its attempt's end, so a log read after this is complete if that has come.
	attempt, err := view(ctx, d.store, func(r store.Reader) (state.AttemptRecord, error) {
		found, err := r.Attempt(job.ID(request.Job), job.AttemptID(request.Attempt))
		if errors.Is(err, store.ErrNotFound) {
			err = errorf(connect.CodeNotFound, "job %d has no attempt %d", request.Job, request.Attempt)
		}
		return found, err
	})
	if err != nil {
		return nil, err
	}
	printed := attempt.Printed
	if live := d.loop.live.get(attempt.ID); live != nil {
		printed = live.printed.Load()
	}
	start := max(0, request.Offset, printed-tailBytes)
	log := d.logs().Reader(attempt.ID, start)
	defer log.Close()
	response := &allotv1.TailOutputResponse{}
	for log.Offset() <= start+tailBytes {
		chunk, err := log.Next()
		if errors.Is(err, io.EOF) {
			if log.Offset() < printed {
				response.Output = append(response.Output, &allotv1.Output{Attempt: request.Attempt, Offset: printed, Loss: whyOutputIsGone})
			}
			response.Complete = attempt.Outcome != job.OutcomeRunning
			break
		} else if err != nil {
			return nil, errorf(connect.CodeInternal, "reading the output of task %d: %w", attempt.Index, err)
		}
		response.Output = append(response.Output, &allotv1.Output{Attempt: request.Attempt, Offset: chunk.Offset, Stderr: chunk.Stderr, Data: chunk.Data})
	}
	return response, nil
}
