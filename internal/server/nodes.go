package server

import (
	"cmp"
	"context"
	"log/slog"
	"strings"

	"connectrpc.com/connect"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/protocol/convert"
	"github.com/allot/allot/internal/protocol/report"
	"github.com/allot/allot/internal/sched"
)

// maxDrainReason is in bytes.
const maxDrainReason = 1 << 10

// nodeService takes nodes and devices out of service and puts them back.
type nodeService struct{ *Server }

func (n nodeService) DrainNode(ctx context.Context, request *allotv1.DrainNodeRequest) (*allotv1.DrainNodeResponse, error) {
	reason, err := drainReason(request.Reason)
	if err != nil {
		return nil, err
	}
	node, err := n.changeNode(ctx, request.Name, func(core *sched.Scheduler, was state.NodeStatus) error {
		return core.Drain(request.Name, request.Evict, cmp.Or(reason, was.Note))
	})
	n.audit(ctx, err, "node drained", slog.String("node", request.Name), slog.Bool("evict", request.Evict), slog.String("reason", reason))
	return &allotv1.DrainNodeResponse{Node: node}, err
}

func (n nodeService) ResumeNode(ctx context.Context, request *allotv1.ResumeNodeRequest) (*allotv1.ResumeNodeResponse, error) {
	node, err := n.changeNode(ctx, request.Name, func(core *sched.Scheduler, _ state.NodeStatus) error {
		return core.Resume(request.Name)
	})
	n.audit(ctx, err, "node resumed", slog.String("node", request.Name))
	return &allotv1.ResumeNodeResponse{Node: node}, err
}

func drainReason(text string) (string, error) {
	reason := strings.TrimSpace(text)
	if len(reason) > maxDrainReason || strings.ContainsRune(reason, 0) {
		return "", errorf(connect.CodeInvalidArgument, "a reason is text of at most %d bytes", maxDrainReason)
	}
	return reason, nil
}

func (n nodeService) DrainDevice(ctx context.Context, request *allotv1.DrainDeviceRequest) (*allotv1.DrainDeviceResponse, error) {
	reason, err := drainReason(request.Reason)
	if err != nil {
		return nil, err
	}
	name := resource.Name(strings.ToLower(request.Name))
	node, err := n.changeNode(ctx, request.Node, func(core *sched.Scheduler, was state.NodeStatus) error {
		for _, d := range was.Devices {
			if d.Name == name && (d.Address == request.Address || d.UUID != "" && d.UUID == request.Address) && d.State != state.DeviceFaulty {
				reason = cmp.Or(reason, d.Note)
			}
		}
		return core.DrainDevice(request.Node, name, request.Address, request.Evict, reason)
	})
	n.audit(ctx, err, "device drained", slog.String("node", request.Node), slog.String("device", request.Name+" "+request.Address), slog.Bool("evict", request.Evict), slog.String("reason", reason))
	return &allotv1.DrainDeviceResponse{Node: node}, err
}

func (n nodeService) ResumeDevice(ctx context.Context, request *allotv1.ResumeDeviceRequest) (*allotv1.ResumeDeviceResponse, error) {
	node, err := n.changeNode(ctx, request.Node, func(core *sched.Scheduler, _ state.NodeStatus) error {
		return core.ResumeDevice(request.Node, resource.Name(strings.ToLower(request.Name)), request.Address)
	})
	n.audit(ctx, err, "device resumed", slog.String("node", request.Node), slog.String("device", request.Name+" "+request.Address))
	return &allotv1.ResumeDeviceResponse{Node: node}, err
}

// changeNode returns the node as the change has left it, once that is stored.
func (n nodeService) changeNode(ctx context.Context, name string, change func(*sched.Scheduler, state.NodeStatus) error) (node *allotv1.Node, err error) {
	err = n.loop.change(ctx, func(l *loop) error {
		status, err := l.core.Node(name)
		if err == nil {
			err = change(l.core, status)
			status, _ = l.core.Node(name)
			node = convert.NodeToAPI(&status)
		}
		return refusal(err)
	})
	return node, err
}

func (n nodeService) RemoveNode(ctx context.Context, request *allotv1.RemoveNodeRequest) (*allotv1.RemoveNodeResponse, error) {
	name := request.Name
	err := n.loop.change(ctx, func(l *loop) error {
		status, unknown := l.core.Node(name)
		switch {
		case unknown != nil:
			// A worker that never got as far as joining may still have bound the name.
			if _, err := l.store.NodeCredential(name); err != nil {
				return refusal(unknown)
			}
		case request.Force:
		case status.Attempts > 0:
			return errorf(connect.CodeFailedPrecondition, "node %s has %s: drain it first, or use --force to count that work as lost", name, report.Count(status.Attempts, "task"))
		case status.Connected:
			return errorf(connect.CodeFailedPrecondition, "the worker of node %s is connected: stop it first, or use --force", name)
		}
		if err := l.store.UnbindNode(name); err != nil {
			return storeFailure(err)
		}
		l.leader.Remove(name)
		return nil
	})
	n.audit(ctx, err, "node removed", slog.String("node", name), slog.Bool("force", request.Force))
	return &allotv1.RemoveNodeResponse{}, err
}
