package server

import (
	"context"
	"os"

	"connectrpc.com/connect"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/base/version"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/protocol/convert"
	"github.com/allot/allot/internal/sched"
)

func (a api) ListNodes(ctx context.Context, _ *allotv1.ListNodesRequest) (*allotv1.ListNodesResponse, error) {
	nodes, err := listFromCore(ctx, a.loop, (*sched.Scheduler).Nodes, func(status *state.NodeStatus) *allotv1.Node {
		node := convert.NodeToAPI(status)
		node.Version = a.loop.releaseOf(status.Name)
		return node
	})
	return &allotv1.ListNodesResponse{Nodes: nodes}, err
}

// releaseOf returns the version of a node's worker, or nothing while that is not connected.
func (l *loop) releaseOf(node string) string {
	if joined := l.leader.Session(node); joined != nil {
		return joined.Transport.(*session).release
	}
	return ""
}

func (a api) ListQueues(ctx context.Context, _ *allotv1.ListQueuesRequest) (*allotv1.ListQueuesResponse, error) {
	queues, err := listFromCore(ctx, a.loop, (*sched.Scheduler).Queues, convert.QueueToAPI)
	return &allotv1.ListQueuesResponse{Queues: queues}, err
}

// listFromCore converts within the loop, since a status may share the core's maps.
func listFromCore[Status, Message any](ctx context.Context, l *loop, list func(*sched.Scheduler) []Status, toAPI func(*Status) *Message) (messages []*Message, err error) {
	err = l.inspect(ctx, func(l *loop) error {
		for _, status := range list(l.core) {
			messages = append(messages, toAPI(&status))
		}
		return nil
	})
	return messages, err
}

func (api) GetServer(ctx context.Context, _ *allotv1.GetServerRequest) (*allotv1.GetServerResponse, error) {
	who := requestOf(ctx).caller
	return &allotv1.GetServerResponse{Version: version.String(), Pid: int32(os.Getpid()), User: who.Name, Groups: who.Groups, Admin: who.admin}, nil
}

func (a api) Reload(ctx context.Context, _ *allotv1.ReloadRequest) (*allotv1.ReloadResponse, error) {
	warnings, err := a.reload(ctx)
	return &allotv1.ReloadResponse{Warnings: warnings}, withCode(connect.CodeFailedPrecondition, err)
}

func (a api) Shutdown(ctx context.Context, request *allotv1.ShutdownRequest) (*allotv1.ShutdownResponse, error) {
	if err := a.loop.change(ctx, func(l *loop) error { return l.shutDown(request.Force) }); err != nil {
		return nil, err
	}
	<-a.closing
	if a.loop.err != nil {
		return nil, a.loop.endedError()
	}
	return &allotv1.ShutdownResponse{}, nil
}
