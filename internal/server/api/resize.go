package api

import (
	"context"

	"connectrpc.com/connect"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/protocol/convert"
	"github.com/allot/allot/internal/sched"
	"github.com/allot/allot/internal/server/gate"
	"github.com/allot/allot/internal/server/rpc"
)

// ResizeJob sets how many members an elastic gang wants.
func (h *Handlers) ResizeJob(ctx context.Context, request *allotv1.ResizeJobRequest) (*allotv1.ResizeJobResponse, error) {
	id := job.ID(request.Job)
	to := sched.Resizing{Stage: request.Stage, Role: request.Role, Tasks: int(request.Tasks), Release: convert.Numbers[int](request.Release)}
	if request.Add != nil {
		role, err := h.admitRole(ctx, id, request.Add)
		if err != nil {
			return nil, err
		}
		to.Add = &role
	}
	spec, err := h.findSpec(ctx, id)
	if err != nil {
		return nil, err
	}
	changed, err := h.Backend.Resize(ctx, id, spec, to)
	if err != nil {
		return nil, err
	}
	h.auditJob(ctx, nil, id, "resize")
	return &allotv1.ResizeJobResponse{Job: jobToAPI(changed)}, nil
}

// admitRole checks a role that is to be added to a job. Administrators are refused, since its command would
// run as the job's owner, with their environment.
func (h *Handlers) admitRole(ctx context.Context, id job.ID, message *allotv1.RoleSpec) (job.Role, error) {
	found, err := rpc.ViewJob(ctx, h.Store, id)
	if err != nil {
		return job.Role{}, err
	}
	if gate.RequestOf(ctx).Caller.Name != found.Owner.Name {
		return job.Role{}, rpc.Errorf(connect.CodePermissionDenied, "job %d belongs to %s: only its owner may add a role to it", id, found.Owner.Name)
	}
	role, err := convert.RoleFromAPI(message)
	if err == nil {
		err = (&job.Spec{Stages: []job.Stage{{Roles: []job.Role{role}}}}).ValidateCommands()
	}
	return role, rpc.WithCode(connect.CodeInvalidArgument, err)
}
