// Package rpc is what all the server's handlers share: errors that carry the API's codes, and reads of
// the store that return such errors.
package rpc

import (
	"context"
	"errors"
	"fmt"

	"connectrpc.com/connect"

	"github.com/allot/allot/internal/files/blob"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/queue"
	"github.com/allot/allot/internal/sched"
	"github.com/allot/allot/internal/server/store"
)

// Errorf formats an error for a client.
func Errorf(code connect.Code, format string, args ...any) error {
	return connect.NewError(code, fmt.Errorf(format, args...))
}

// WithCode gives err a code, unless it is nil, has one already, or is the end of a context.
func WithCode(code connect.Code, err error) error {
	_, coded := errors.AsType[*connect.Error](err)
	if err == nil || coded || errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	return connect.NewError(code, err)
}

// CoreError gives an error of the scheduler's core its code.
func CoreError(err error) error {
	switch {
	case errors.Is(err, sched.ErrNotFound):
		return WithCode(connect.CodeNotFound, err)
	case errors.Is(err, queue.ErrForbidden):
		return WithCode(connect.CodePermissionDenied, err)
	case errors.Is(err, queue.ErrUnknown), errors.Is(err, queue.ErrAmbiguous), errors.Is(err, queue.ErrParent):
		return WithCode(connect.CodeInvalidArgument, err)
	}
	return WithCode(connect.CodeFailedPrecondition, err)
}

// StoreError gives an error of the store its code.
func StoreError(err error) error {
	switch {
	case errors.Is(err, store.ErrDamaged):
		return WithCode(connect.CodeDataLoss, err)
	case errors.Is(err, store.ErrRemoved):
		return WithCode(connect.CodeNotFound, err)
	case errors.Is(err, store.ErrUnavailable):
		return WithCode(connect.CodeUnavailable, err)
	}
	return WithCode(connect.CodeInternal, err)
}

// StorageError is WithCode for an error in storing or reading a blob or a log. If the object store is
// unavailable, it tells the caller to try again instead.
func StorageError(code connect.Code, err error) error {
	if errors.Is(err, blob.ErrUnavailable) {
		code = connect.CodeUnavailable
	}
	return WithCode(code, err)
}

// View reads one value from the store.
func View[T any](ctx context.Context, st *store.Store, read func(store.Reader) (T, error)) (value T, err error) {
	err = st.View(ctx, func(r store.Reader) error {
		value, err = read(r)
		return err
	})
	return value, StoreError(err)
}

// FindJob is Reader.Job with an error for users.
func FindJob(r store.Reader, id job.ID) (*store.Job, error) {
	found, err := r.Job(id)
	if errors.Is(err, store.ErrNotFound) {
		return nil, Errorf(connect.CodeNotFound, "there is no job %d", id)
	}
	return found, StoreError(err)
}

// ViewJob is FindJob in a view of its own.
func ViewJob(ctx context.Context, st *store.Store, id job.ID) (*store.Job, error) {
	return View(ctx, st, func(r store.Reader) (*store.Job, error) { return FindJob(r, id) })
}
