package api

import (
	"cmp"
	"context"
	"errors"
	"io"

	"connectrpc.com/connect"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/files/tasklog"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/server/gate"
	"github.com/allot/allot/internal/server/rpc"
	"github.com/allot/allot/internal/server/store"
)

const tailBytes = 256 << 10

// dashboardService joins the dashboard's calls to the gate's, which sign in and out.
type dashboardService struct {
	*Handlers
	*gate.Gate
}

// TailOutput returns the latest part of an attempt's output.
func (h *Handlers) TailOutput(ctx context.Context, request *allotv1.TailOutputRequest) (*allotv1.TailOutputResponse, error) {
	// An attempt's output is stored before its end. So if this record shows an end, the log that is read
	// next is complete.
	attempt, err := rpc.View(ctx, h.Store, func(r store.Reader) (state.AttemptRecord, error) {
		found, err := r.Attempt(job.ID(request.Job), job.AttemptID(request.Attempt))
		if errors.Is(err, store.ErrNotFound) {
			err = rpc.Errorf(connect.CodeNotFound, "job %d has no attempt %d", request.Job, request.Attempt)
		}
		return found, err
	})
	if err != nil {
		return nil, err
	}
	extent := tasklog.ExtentOf(&attempt)
	extent.Printed = cmp.Or(h.Attempts.Printed(attempt.ID), extent.Printed)
	printed := extent.Printed
	start := max(0, request.Offset, printed-tailBytes)
	log := h.Backend.Logs(ctx, attempt.Job).Reader(attempt.ID, start, func() tasklog.Extent { return extent })
	defer log.Close()
	response := &allotv1.TailOutputResponse{}
	for log.Offset() <= start+tailBytes {
		chunk, err := log.Next()
		if errors.Is(err, io.EOF) {
			if log.Offset() < printed {
				response.Output = append(response.Output, &allotv1.Output{Attempt: request.Attempt, Offset: printed, Loss: WhyOutputIsGone})
			}
			response.Complete = attempt.Outcome != job.OutcomeRunning
			break
		} else if err != nil {
			return nil, readError(attempt.Index, err)
		}
		response.Output = append(response.Output, &allotv1.Output{Attempt: request.Attempt, Offset: chunk.Offset, Stderr: chunk.Stderr, Data: chunk.Data})
	}
	return response, nil
}
