package api

import (
	"context"
	"log/slog"
	"os"
	"strings"
	"time"

	"connectrpc.com/connect"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/base/version"
	"github.com/allot/allot/internal/model/resource"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/protocol/convert"
	"github.com/allot/allot/internal/server/gate"
	"github.com/allot/allot/internal/server/metrics"
	"github.com/allot/allot/internal/server/rpc"
)

// maxDrainReason is the most bytes in the reason for a drain.
const maxDrainReason = 1 << 10

// Parts select what a Survey looks at, since the loop waits while it does.
type Parts int

// These may be combined with |.
const (
	Nodes Parts = 1 << iota
	Queues
	Pools
	Jobs
	Standings
	Bookings
)

// Survey is some parts of the cluster at one moment. It may be read outside the loop: all that it shares with
// the core is nodes' and bookings' specs, which the core replaces and never edits.
type Survey struct {
	metrics.Cluster

	Standings []state.Standing
	Workers   map[string]Worker // those that are connected, by node
	Took      time.Duration     // how long it held up the loop
}

// Worker is what a connected worker has said of itself, and the core has no use for.
type Worker struct {
	Release string
	Fence   *allotv1.Fence
}

func (s *Survey) nodeToAPI(status *state.NodeStatus) *allotv1.Node {
	node := convert.NodeToAPI(status)
	worker := s.Workers[status.Name]
	node.Version, node.Fence = worker.Release, worker.Fence
	return node
}

// Target is a node or, with IsDevice, one of its devices.
type Target struct {
	Node     string
	IsDevice bool
	Device   resource.Name
	Address  string // or the device's UUID
}

func deviceTarget(node, name, address string) Target {
	return Target{Node: node, IsDevice: true, Device: resource.Name(strings.ToLower(name)), Address: address}
}

func convertAll[Status, Message any](statuses []Status, toAPI func(*Status) *Message) []*Message {
	messages := make([]*Message, len(statuses))
	for i := range statuses {
		messages[i] = toAPI(&statuses[i])
	}
	return messages
}

// ListNodes returns every node.
func (h *Handlers) ListNodes(ctx context.Context, _ *allotv1.ListNodesRequest) (*allotv1.ListNodesResponse, error) {
	survey, err := h.Backend.Survey(ctx, Nodes)
	if err != nil {
		return nil, err
	}
	return &allotv1.ListNodesResponse{Nodes: convertAll(survey.Nodes, survey.nodeToAPI)}, nil
}

// ListQueues returns every queue.
func (h *Handlers) ListQueues(ctx context.Context, _ *allotv1.ListQueuesRequest) (*allotv1.ListQueuesResponse, error) {
	survey, err := h.Backend.Survey(ctx, Queues)
	if err != nil {
		return nil, err
	}
	return &allotv1.ListQueuesResponse{Queues: convertAll(survey.Queues, convert.QueueToAPI)}, nil
}

// ListPools returns every pool, with its workers.
func (h *Handlers) ListPools(ctx context.Context, _ *allotv1.ListPoolsRequest) (*allotv1.ListPoolsResponse, error) {
	survey, err := h.Backend.Survey(ctx, Pools)
	if err != nil {
		return nil, err
	}
	return &allotv1.ListPoolsResponse{Pools: convertAll(survey.Pools, poolToAPI)}, nil
}

func poolToAPI(p *metrics.Pool) *allotv1.Pool {
	message := convert.PoolToAPI(&p.Pool)
	message.State, message.Engine, message.Reason, message.RetryTime = string(p.State), p.Engine, p.Note, convert.TimeToAPI(p.RetryAt)
	for _, w := range p.Workers {
		message.Workers = append(message.Workers, &allotv1.PoolWorker{
			Name: w.Name, State: string(w.State), Reason: w.Reason, Attempts: int32(w.Tasks), AskTime: convert.TimeToAPI(w.Asked),
		})
	}
	return message
}

// drain checks the reason for a drain, carries it out, and logs it as event with the given details.
func (h *Handlers) drain(ctx context.Context, target Target, evict bool, reason, event string, details ...slog.Attr) (*allotv1.Node, error) {
	reason = strings.TrimSpace(reason)
	if len(reason) > maxDrainReason || strings.ContainsRune(reason, 0) {
		return nil, rpc.Errorf(connect.CodeInvalidArgument, "a reason is text of at most %d bytes", maxDrainReason)
	}
	node, reason, err := h.Backend.Drain(ctx, target, evict, reason)
	h.audit(ctx, err, event, append(details, slog.Bool("evict", evict), slog.String("reason", reason))...)
	return convert.NodeToAPI(&node), err
}

// DrainNode takes a node out of service.
func (h *Handlers) DrainNode(ctx context.Context, request *allotv1.DrainNodeRequest) (*allotv1.DrainNodeResponse, error) {
	node, err := h.drain(ctx, Target{Node: request.Name}, request.Evict, request.Reason, "node drained", slog.String("node", request.Name))
	return &allotv1.DrainNodeResponse{Node: node}, err
}

// DrainDevice takes one device out of service.
func (h *Handlers) DrainDevice(ctx context.Context, request *allotv1.DrainDeviceRequest) (*allotv1.DrainDeviceResponse, error) {
	node, err := h.drain(ctx, deviceTarget(request.Node, request.Name, request.Address), request.Evict, request.Reason,
		"device drained", slog.String("node", request.Node), slog.String("device", request.Name+" "+request.Address))
	return &allotv1.DrainDeviceResponse{Node: node}, err
}

// ResumeNode puts a node back in service.
func (h *Handlers) ResumeNode(ctx context.Context, request *allotv1.ResumeNodeRequest) (*allotv1.ResumeNodeResponse, error) {
	node, err := h.Backend.Resume(ctx, Target{Node: request.Name})
	h.audit(ctx, err, "node resumed", slog.String("node", request.Name))
	return &allotv1.ResumeNodeResponse{Node: convert.NodeToAPI(&node)}, err
}

// ResumeDevice puts one device back in service.
func (h *Handlers) ResumeDevice(ctx context.Context, request *allotv1.ResumeDeviceRequest) (*allotv1.ResumeDeviceResponse, error) {
	node, err := h.Backend.Resume(ctx, deviceTarget(request.Node, request.Name, request.Address))
	h.audit(ctx, err, "device resumed", slog.String("node", request.Node), slog.String("device", request.Name+" "+request.Address))
	return &allotv1.ResumeDeviceResponse{Node: convert.NodeToAPI(&node)}, err
}

// RemoveNode forgets a node.
func (h *Handlers) RemoveNode(ctx context.Context, request *allotv1.RemoveNodeRequest) (*allotv1.RemoveNodeResponse, error) {
	err := h.Backend.RemoveNode(ctx, request.Name, request.Force)
	h.audit(ctx, err, "node removed", slog.String("node", request.Name), slog.Bool("force", request.Force))
	return &allotv1.RemoveNodeResponse{}, err
}

// GetServer describes the server, and says whom it takes the caller for.
func (*Handlers) GetServer(ctx context.Context, _ *allotv1.GetServerRequest) (*allotv1.GetServerResponse, error) {
	who := gate.RequestOf(ctx).Caller
	return &allotv1.GetServerResponse{Version: version.String(), Pid: int32(os.Getpid()), User: who.Name, Groups: who.Groups, Admin: who.Admin}, nil
}

// Reload applies the server file anew.
func (h *Handlers) Reload(ctx context.Context, _ *allotv1.ReloadRequest) (*allotv1.ReloadResponse, error) {
	warnings, err := h.Backend.Reload(ctx)
	return &allotv1.ReloadResponse{Warnings: warnings}, rpc.WithCode(connect.CodeFailedPrecondition, err)
}

// Shutdown stops the server.
func (h *Handlers) Shutdown(ctx context.Context, request *allotv1.ShutdownRequest) (*allotv1.ShutdownResponse, error) {
	return &allotv1.ShutdownResponse{}, h.Backend.Shutdown(ctx, request.Force)
}
