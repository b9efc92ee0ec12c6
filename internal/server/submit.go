package server

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"connectrpc.com/connect"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/protocol/auth"
	"github.com/allot/allot/internal/protocol/convert"
	"github.com/allot/allot/internal/sched"
	"github.com/allot/allot/internal/server/store"
)

const (
	maxKeyBytes  = 256
	maxAfterJobs = 10_000 // the loop looks each one up
)

func (a api) SubmitJob(ctx context.Context, request *allotv1.SubmitJobRequest) (*allotv1.SubmitJobResponse, error) {
	spec, err := checkSubmission(request)
	if err != nil {
		return nil, connect.NewError(connect.CodeInvalidArgument, err)
	}
	who := requestOf(ctx).caller
	spec.Environ = slices.DeleteFunc(spec.Environ, who.mustNotPass)
	release, err := a.holdSnapshot(who.Name, spec)
	if err != nil {
		return nil, err
	}
	defer release()
	submission := sched.Submission{Key: request.IdempotencyKey, Owner: who.User, Spec: spec}
	cost := chargeFor(who.Name, spec)
	var id job.ID
	err = a.loop.change(ctx, func(l *loop) (err error) {
		id, err = l.submit(submission, cost)
		return err
	})
	if err != nil {
		return nil, err
	}
	return &allotv1.SubmitJobResponse{Job: int64(id)}, nil
}

// mustNotPass reports whether an entry of c's environment is a secret of allot's.
// PGPASSWORD is a user's own affair, unless an administrator submits from the shell
// that started the server. To compare it for others would let them try guesses.
func (c caller) mustNotPass(entry string) bool {
	name, value, _ := strings.Cut(entry, "=")
	return name == auth.TokenVariable || name == auth.StoreVariable || name == "PGPASSWORD" && c.admin && value == os.Getenv(name)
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
	if err := spec.Validate(); err != nil {
		return nil, err
	}
	return spec, spec.ValidateCommands()
}

func (l *loop) submit(submission sched.Submission, cost charge) (id job.ID, err error) {
	id, err = l.leader.Submitted(submission.Owner.Name, submission.Key)
	if id != 0 || err != nil {
		return id, storeFailure(err)
	}
	if l.stopping() {
		return 0, errClosing()
	}
	if err := l.workload.check(cost); err != nil {
		return 0, err
	}
	submission.Ended, err = l.endedStates(submission.Spec.AfterJobs)
	if err != nil {
		return 0, err
	}
	for _, awaited := range submission.Spec.AfterJobs {
		if l.core.Knows(awaited) || submission.Ended[awaited].Ended() {
			continue
		}
		// The core cannot tell a job that has been removed from one that never was.
		if _, err := l.store.Job(awaited); errors.Is(err, store.ErrRemoved) {
			return 0, errorf(connect.CodeFailedPrecondition, "nothing can come after a job whose result is gone: %w", err)
		}
		break
	}
	id, err = l.leader.Submit(submission)
	if err != nil {
		return 0, refusal(err)
	}
	l.workload.set(id, cost)
	return id, nil
}

// endedStates tells the core what became of those of the jobs that it has forgotten.
func (l *loop) endedStates(ids []job.ID) (map[job.ID]job.State, error) {
	ended, err := l.store.EndedStates(slices.DeleteFunc(slices.Clone(ids), l.core.Knows))
	return ended, storeFailure(err)
}
