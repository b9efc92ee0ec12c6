package server

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"connectrpc.com/connect"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/convert"
	"github.com/allot/allot/internal/job"
	"github.com/allot/allot/internal/sched"
	"github.com/allot/allot/internal/store"
)

const (
	maxKeyBytes  = 256
	maxAfterJobs = 10_000 // the loop looks each one up
)

type submissionKey struct{ user, key string }

func (a api) SubmitJob(ctx context.Context, request *allotv1.SubmitJobRequest) (*allotv1.SubmitJobResponse, error) {
	spec, err := checkSubmission(request)
	if err != nil {
		return nil, connect.NewError(connect.CodeInvalidArgument, err)
	}
	submission := sched.Submission{Key: request.IdempotencyKey, Owner: requestOf(ctx).caller.User, Spec: spec}
	var id job.ID
	err = a.loop.change(ctx, func(l *loop) (err error) {
		id, err = l.submit(submission)
		return err
	})
	if err != nil {
		return nil, err
	}
	return &allotv1.SubmitJobResponse{Job: int64(id)}, nil
}

// checkSubmission finds, outside the loop, the faults that do not depend on the cluster.
func checkSubmission(request *allotv1.SubmitJobRequest) (*job.Spec, error) {
	spec, err := convert.SpecFromAPI(request.Spec)
	switch {
	case err != nil:
		return nil, err
	case len(request.IdempotencyKey) > maxKeyBytes:
		return nil, fmt.Errorf("an idempotency key of %d bytes is more than the limit of %d", len(request.IdempotencyKey), maxKeyBytes)
	case len(spec.AfterJobs) > maxAfterJobs:
		return nil, fmt.Errorf("%d jobs to wait for are more than the limit of 10,000", len(spec.AfterJobs))
	case spec.Dir != "" && !filepath.IsAbs(spec.Dir):
		return nil, fmt.Errorf("the working directory %q is not an absolute path", spec.Dir)
	}
	spec.Environ = slices.DeleteFunc(spec.Environ, func(entry string) bool { return strings.HasPrefix(entry, tokenVariable+"=") })
	if err := spec.Validate(); err != nil {
		return nil, err
	}
	return spec, spec.ValidateCommands()
}

func (l *loop) submit(submission sched.Submission) (id job.ID, err error) {
	key := submissionKey{submission.Owner.Name, submission.Key}
	if key.key != "" {
		if id, repeated := l.submitted[key]; repeated {
			return id, nil
		}
		if id, err := l.store.JobByKey(key.user, key.key); !errors.Is(err, store.ErrNotFound) {
			return id, storeFailure(err)
		}
	}
	if l.stopping() {
		return 0, errClosing()
	}
	if submission.Ended, err = l.endedStates(submission.Spec.AfterJobs); err != nil {
		return 0, err
	}
	if id, err = l.core.Submit(submission); err != nil {
		return 0, refusal(err)
	}
	l.submitted[key] = id
	return id, nil
}

// endedStates tells the core what became of those of the jobs that it has forgotten.
func (l *loop) endedStates(ids []job.ID) (map[job.ID]job.State, error) {
	ended, err := l.store.EndedStates(slices.DeleteFunc(slices.Clone(ids), l.core.Knows))
	return ended, storeFailure(err)
}
