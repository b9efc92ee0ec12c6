package api

import (
	"context"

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
	return rpc.View(ctx, h.Store, func(r store.Reader) (*allotv1.RecallJobResponse, error) {
		found, err := rpc.FindJob(r, job.ID(request.Job))
		if err != nil {
			return nil, err
		}
		if gate.RequestOf(ctx).Caller.Name != found.Owner.Name {
			return nil, rpc.Errorf(connect.CodePermissionDenied, "job %d belongs to %s: only its owner may read it whole, or run it again", found.ID, found.Owner.Name)
		}
		spec, err := r.Spec(found.ID)
		if err != nil {
			return nil, err
		}
		return &allotv1.RecallJobResponse{Job: jobToAPI(found), Spec: convert.SpecToAPI(spec)}, nil
	})
}
