package server

import (
	"context"
	"log/slog"

	"connectrpc.com/connect"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/job"
	"github.com/allot/allot/internal/sched"
	"github.com/allot/allot/internal/store"
)

// control changes a job, and returns the job as it then stands.
func (a api) control(ctx context.Context, id job.ID, action string, apply func(*loop) error) (*allotv1.Job, error) {
	var changed *store.Job
	err := a.loop.call(ctx, &input{
		apply: func(l *loop) error { return refusal(apply(l)) },
		inspect: func(l *loop) (err error) {
			changed, err = findJob(l.store.Reader, id)
			return err
		},
	})
	if err != nil {
		return nil, err
	}
	a.audit(ctx, nil, "job changed", slog.Int64("job", int64(id)), slog.String("action", action))
	return jobToAPI(changed), nil
}

func (a api) CancelJob(ctx context.Context, request *allotv1.CancelJobRequest) (*allotv1.CancelJobResponse, error) {
	id := job.ID(request.Job)
	if _, _, err := a.findTask(ctx, id, request.Task); err != nil {
		return nil, err
	}
	changed, err := a.control(ctx, id, "cancel", func(l *loop) error {
		switch {
		case !l.core.Knows(id):
			return nil
		case request.Task != nil:
			return l.core.CancelTask(id, request.Task.Stage, int(request.Task.Index), request.Force)
		}
		return l.core.Cancel(id, request.Force)
	})
	if err != nil {
		return nil, err
	}
	return &allotv1.CancelJobResponse{Job: changed}, nil
}

func (a api) RetryJob(ctx context.Context, request *allotv1.RetryJobRequest) (*allotv1.RetryJobResponse, error) {
	id := job.ID(request.Job)
	spec, err := a.findSpec(ctx, id)
	if err != nil {
		return nil, err
	}
	keepSnapshot, release, err := a.holdForRetry(ctx, id, spec)
	if err != nil {
		return nil, err
	}
	defer release()
	var tasks int
	_, err = a.control(ctx, id, "retry", func(l *loop) error {
		if err := keepSnapshot(l); err != nil {
			return err
		}
		ended, err := l.endedStates(spec.AfterJobs)
		if err != nil {
			return err
		}
		var past *sched.JobSnapshot
		var erased bool
		if !l.core.Knows(id) {
			if past, erased, err = l.store.JobSnapshot(id); err != nil {
				return storeFailure(err)
			}
		}
		if erased {
			if err := lendEnvironment(past, requestOf(ctx).caller, request.Environ); err != nil {
				return err
			}
		}
		if tasks, err = l.core.Retry(id, past, ended); err == nil && erased {
			l.store.RenewEnvironment(id)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return &allotv1.RetryJobResponse{Tasks: int64(tasks)}, nil
}

func (a api) UpdateJob(ctx context.Context, request *allotv1.UpdateJobRequest) (*allotv1.UpdateJobResponse, error) {
	id := job.ID(request.Job)
	change := sched.Change{Priority: request.Priority, Queue: request.Queue, Paused: request.Paused}
	if request.Time != nil {
		change.Time = new(request.Time.AsDuration())
		if *change.Time < 0 || *change.Time > job.MaxDuration {
			return nil, errorf(connect.CodeInvalidArgument, "time must lie between 0 and %s", job.FormatDuration(job.MaxDuration))
		}
	}
	changed, err := a.control(ctx, id, "update", func(l *loop) error {
		if !l.core.Knows(id) {
			return errorf(connect.CodeFailedPrecondition, "job %d has ended", id)
		}
		return l.core.Update(id, change)
	})
	if err != nil {
		return nil, err
	}
	return &allotv1.UpdateJobResponse{Job: changed}, nil
}
