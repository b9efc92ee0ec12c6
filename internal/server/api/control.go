package api

import (
	"context"
	"log/slog"

	"connectrpc.com/connect"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/sched"
	"github.com/allot/allot/internal/server/gate"
	"github.com/allot/allot/internal/server/rpc"
)

// CancelJob stops a job, or one of its tasks.
func (h *Handlers) CancelJob(ctx context.Context, request *allotv1.CancelJobRequest) (*allotv1.CancelJobResponse, error) {
	id := job.ID(request.Job)
	if _, _, err := h.findTask(ctx, id, request.Task); err != nil {
		return nil, err
	}
	changed, err := h.Backend.Cancel(ctx, id, request.Task, request.Force)
	if err != nil {
		return nil, err
	}
	h.auditJob(ctx, nil, id, "cancel")
	return &allotv1.CancelJobResponse{Job: jobToAPI(changed)}, nil
}

// RetryJob runs again the tasks of a job that did not succeed.
func (h *Handlers) RetryJob(ctx context.Context, request *allotv1.RetryJobRequest) (*allotv1.RetryJobResponse, error) {
	id := job.ID(request.Job)
	spec, err := h.findSpec(ctx, id)
	if err != nil {
		return nil, err
	}
	tasks, err := h.Backend.Retry(ctx, id, spec, gate.RequestOf(ctx).Caller, request.Environ)
	h.auditJob(ctx, err, id, "retry")
	return &allotv1.RetryJobResponse{Tasks: int64(tasks)}, err
}

// UpdateJob changes a job's priority, queue or time limit, or pauses it.
func (h *Handlers) UpdateJob(ctx context.Context, request *allotv1.UpdateJobRequest) (*allotv1.UpdateJobResponse, error) {
	id := job.ID(request.Job)
	change := sched.Change{Priority: request.Priority, Queue: request.Queue, Paused: request.Paused}
	if request.Time != nil {
		change.Time = new(request.Time.AsDuration())
		if *change.Time < 0 || *change.Time > job.MaxDuration {
			return nil, rpc.Errorf(connect.CodeInvalidArgument, "time must lie between 0 and %s", job.FormatDuration(job.MaxDuration))
		}
	}
	changed, err := h.Backend.Update(ctx, id, change)
	if err != nil {
		return nil, err
	}
	h.auditJob(ctx, nil, id, "update")
	return &allotv1.UpdateJobResponse{Job: jobToAPI(changed)}, nil
}

// RemoveJobFiles removes the output and the snapshot of a job that has ended.
func (h *Handlers) RemoveJobFiles(ctx context.Context, request *allotv1.RemoveJobFilesRequest) (*allotv1.RemoveJobFilesResponse, error) {
	freed, err := h.Backend.RemoveFiles(ctx, job.ID(request.Job))
	h.auditJob(ctx, err, job.ID(request.Job), "rm")
	return &allotv1.RemoveJobFilesResponse{FreedBytes: freed}, err
}

func (h *Handlers) auditJob(ctx context.Context, failure error, id job.ID, action string) {
	h.audit(ctx, failure, "job changed", slog.Int64("job", int64(id)), slog.String("action", action))
}
