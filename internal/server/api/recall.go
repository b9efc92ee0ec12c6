package api

import (
	"context"
	"errors"
	"fmt"

	"connectrpc.com/connect"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/protocol/convert"
	"github.com/allot/allot/internal/server/gate"
	"github.com/allot/allot/internal/server/rpc"
	"github.com/allot/allot/internal/server/store"
)

// RecallJob gives a job's owner its spec back, to submit again. Administrators are refused too, since the
// values of env may be keys.
func (h *Handlers) RecallJob(ctx context.Context, request *allotv1.RecallJobRequest) (*allotv1.RecallJobResponse, error) {
	var (
		found  *store.Job
		spec   *job.Spec
		undone func(stage, ordinal int) bool
	)
	err := h.Store.View(ctx, func(r store.Reader) (err error) {
		found, err = rpc.FindJob(r, job.ID(request.Job))
		if err != nil {
			return err
		}
		if gate.RequestOf(ctx).Caller.Name != found.Owner.Name {
			return rpc.Errorf(connect.CodePermissionDenied, "job %d belongs to %s: only its owner may read it whole, or run it again", found.ID, found.Owner.Name)
		}
		spec, err = r.Spec(found.ID)
		if err == nil && request.Failed {
			undone, err = r.Undone(found)
		}
		return err
	})
	if err != nil {
		return nil, rpc.StoreError(err)
	}
	if request.Failed {
		spec, err = remainderOf(found, spec, undone)
		if err != nil {
			return nil, rpc.WithCode(connect.CodeFailedPrecondition, err)
		}
	}
	return &allotv1.RecallJobResponse{Job: jobToAPI(found), Spec: convert.SpecToAPI(spec)}, nil
}

// remainderOf is Spec.Remainder with errors for users. Of a job that still runs, only independent tasks
// can be run again beside it.
func remainderOf(found *store.Job, spec *job.Spec, undone func(stage, ordinal int) bool) (*job.Spec, error) {
	if !found.State.Ended() && !spec.IsArray() {
		return nil, fmt.Errorf("job %d has not ended, so it is not yet clear what must run again: wait for it, or cancel it", found.ID)
	}
	rest, err := spec.Remainder(found.ID, undone)
	if errors.Is(err, job.ErrNothingLeft) {
		return nil, fmt.Errorf("job %d has no failed or cancelled task to run again", found.ID)
	} else if err != nil {
		return nil, fmt.Errorf("%w: `allot retry %d` takes any number", err, found.ID)
	}
	return rest, nil
}
