package server

import (
	"context"
	"log/slog"

	"connectrpc.com/connect"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/sched"
	"github.com/allot/allot/internal/server/store"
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
		if l.core.Knows(id) {
			tasks, err = l.core.Retry(id, nil, ended)
		} else {
			tasks, err = l.retryEnded(id, ended, requestOf(ctx).caller, request.Environ)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return &allotv1.RetryJobResponse{Tasks: int64(tasks)}, nil
}

// retryEnded brings a job back from the store, with environ if its own has been erased.
func (l *loop) retryEnded(id job.ID, ended map[job.ID]job.State, who caller, environ []string) (tasks int, err error) {
	past, erased, err := l.store.JobSnapshot(id)
	if err != nil {
		return 0, storeFailure(err)
	}
	if erased {
		if err := lendEnvironment(past, who, environ); err != nil {
			return 0, err
		}
	}
	cost := chargeForStored(past)
	if err := l.workload.check(cost); err != nil {
		return 0, err
	}
	tasks, err = l.core.Retry(id, past, ended)
	if err != nil {
		return 0, err
	}
	l.workload.set(id, cost)
	if erased {
		l.store.RenewEnvironment(id)
	}
	return tasks, nil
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
