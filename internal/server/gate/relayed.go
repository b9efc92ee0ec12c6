package gate

import (
	"context"
	"errors"
	"fmt"

	"connectrpc.com/connect"

	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/protocol/wire"
	"github.com/allot/allot/internal/server/rpc"
	"github.com/allot/allot/internal/server/store"
)

// identifyRelayed returns the caller of a request that a worker has passed on from an attempt. That is
// the owner of the attempt's job, and never an administrator. The attempt must be an allocation's or the
// leader of an elastic gang, and be running on a node of that worker.
func (g *Gate) identifyRelayed(ctx context.Context, relay Caller, header string) (Caller, error) {
	if _, err := relay.ruleFor(wire.WorkerServiceSessionProcedure); err != nil {
		return Caller{}, rpc.Errorf(connect.CodePermissionDenied, "only a worker may send the header %s", wire.AttemptHeader)
	}
	who := Caller{key: relay.key}
	var id job.ID
	if _, err := fmt.Sscanf(header, wire.AttemptFormat, &id, &who.attempt); err != nil {
		return Caller{}, rpc.Errorf(connect.CodeInvalidArgument, "the header %s names no attempt", wire.AttemptHeader)
	}
	owner, err := rpc.View(ctx, g.store, func(r store.Reader) (*store.Job, error) { return who.admitAttempt(r, id, relay) })
	if errors.Is(err, store.ErrNotFound) {
		return Caller{}, rpc.Errorf(connect.CodePermissionDenied, "this command was started by job %d, which no longer runs on this node", id)
	} else if err != nil {
		return Caller{}, err
	}
	who.User = owner.Owner
	who = g.settings.Load().complete(who)
	who.Admin = false
	return who, nil
}

// admitAttempt returns the job of c's attempt, or store.ErrNotFound unless relay may speak for that attempt.
// It limits c to what the attempt may do.
func (c *Caller) admitAttempt(r store.Reader, id job.ID, relay Caller) (*store.Job, error) {
	attempt, err := r.Attempt(id, c.attempt)
	if err != nil {
		return nil, err
	}
	credential, node := relay.Credential()
	if node == "" {
		holder, err := r.NodeCredential(attempt.Node)
		if err != nil {
			return nil, err
		} else if holder == credential {
			node = attempt.Node
		}
	}
	if node != attempt.Node || attempt.Outcome != job.OutcomeRunning {
		return nil, store.ErrNotFound
	}
	spec, err := r.Spec(id)
	if err != nil {
		return nil, err
	}
	switch stage := &spec.Stages[attempt.Stage]; {
	case stage.Slurm != nil:
	case stage.ResizedBy(attempt.Ordinal):
		c.resizes = id
	default:
		return nil, store.ErrNotFound
	}
	return rpc.FindJob(r, id)
}
