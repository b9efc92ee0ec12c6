package server

import (
	"context"
	"errors"
	"fmt"

	"connectrpc.com/connect"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/queue"
	"github.com/allot/allot/internal/sched"
	"github.com/allot/allot/internal/server/store"
)

func errorf(code connect.Code, format string, args ...any) error {
	return connect.NewError(code, fmt.Errorf(format, args...))
}

func errClosing() error { return errorf(connect.CodeUnavailable, "the server is shutting down") }

// withCode gives err a code, unless it has one or is the end of a context.
func withCode(code connect.Code, err error) error {
	_, coded := errors.AsType[*connect.Error](err)
	if err == nil || coded || errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	return connect.NewError(code, err)
}

// refusal gives an error of the core its code.
func refusal(err error) error {
	switch {
	case errors.Is(err, sched.ErrNotFound):
		return withCode(connect.CodeNotFound, err)
	case errors.Is(err, queue.ErrForbidden):
		return withCode(connect.CodePermissionDenied, err)
	case errors.Is(err, queue.ErrUnknown), errors.Is(err, queue.ErrAmbiguous), errors.Is(err, queue.ErrParent):
		return withCode(connect.CodeInvalidArgument, err)
	}
	return withCode(connect.CodeFailedPrecondition, err)
}

// storeFailure gives an error of the store its code.
func storeFailure(err error) error {
	switch {
	case errors.Is(err, store.ErrDamaged):
		return withCode(connect.CodeDataLoss, err)
	case errors.Is(err, store.ErrRemoved):
		return withCode(connect.CodeNotFound, err)
	case errors.Is(err, store.ErrUnavailable):
		return withCode(connect.CodeUnavailable, err)
	}
	return withCode(connect.CodeInternal, err)
}

// findJob is Reader.Job with an error for users.
func findJob(r store.Reader, id job.ID) (*store.Job, error) {
	found, err := r.Job(id)
	if errors.Is(err, store.ErrNotFound) {
		return nil, errorf(connect.CodeNotFound, "there is no job %d", id)
	}
	return found, storeFailure(err)
}
