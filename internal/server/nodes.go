package server

import (
	"cmp"
	"context"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/durationpb"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/model/state"
	"github.com/allot/allot/internal/protocol/report"
	"github.com/allot/allot/internal/protocol/tunnel"
	"github.com/allot/allot/internal/protocol/wire"
	"github.com/allot/allot/internal/server/api"
	"github.com/allot/allot/internal/server/rpc"
)

func (s backend) Survey(ctx context.Context, parts api.Parts) (*api.Survey, error) {
	survey := new(api.Survey)
	return survey, s.loop.inspect(ctx, func(l *loop) error {
		began := time.Now()
		if parts&api.Nodes != 0 {
			survey.Nodes = l.core.Nodes()
			survey.Workers = make(map[string]api.Worker, len(survey.Nodes))
			for _, transport := range l.leader.Transports() {
				joined := transport.(*session)
				survey.Workers[joined.Node] = joined.worker
			}
		}
		if parts&api.Queues != 0 {
			survey.Queues = l.core.Queues()
		}
		if parts&api.Pools != 0 {
			survey.Pools = l.pools.statuses(s.settings.Load().Sched.Pools)
		}
		if parts&api.Jobs != 0 {
			survey.Jobs = l.recorder.Jobs()
		}
		if parts&api.Standings != 0 {
			survey.Standings = l.core.Standings()
		}
		if parts&api.Bookings != 0 {
			survey.Bookings = l.core.Bookings()
		}
		survey.Took = time.Since(began)
		return nil
	})
}

// changeNode gives change a node's status, and returns the status that it has left, once that is stored.
func (l *loop) changeNode(ctx context.Context, name string, change func(was state.NodeStatus) error) (status state.NodeStatus, err error) {
	err = l.change(ctx, func(l *loop) error {
		was, err := l.core.Node(name)
		if err == nil {
			err = change(was)
			status, _ = l.core.Node(name)
		}
		return rpc.CoreError(err)
	})
	return status, err
}

func (s backend) Drain(ctx context.Context, target api.Target, evict bool, reason string) (state.NodeStatus, string, error) {
	status, err := s.loop.changeNode(ctx, target.Node, func(was state.NodeStatus) error {
		if !target.IsDevice {
			return s.loop.core.Drain(target.Node, evict, cmp.Or(reason, was.Note))
		}
		for _, d := range was.Devices {
			if d.Name == target.Device && (d.Address == target.Address || d.UUID != "" && d.UUID == target.Address) && d.State != state.DeviceFaulty {
				reason = cmp.Or(reason, d.Note)
			}
		}
		return s.loop.core.DrainDevice(target.Node, target.Device, target.Address, evict, reason)
	})
	return status, reason, err
}

func (s backend) Resume(ctx context.Context, target api.Target) (state.NodeStatus, error) {
	return s.loop.changeNode(ctx, target.Node, func(state.NodeStatus) error {
		if target.IsDevice {
			return s.loop.core.ResumeDevice(target.Node, target.Device, target.Address)
		}
		return s.loop.core.Resume(target.Node)
	})
}

func (s backend) RemoveNode(ctx context.Context, name string, force bool) error {
	return s.loop.change(ctx, func(l *loop) error {
		status, unknown := l.core.Node(name)
		switch {
		case unknown != nil:
			// A worker that never got as far as joining may still have bound the name.
			if _, err := l.store.NodeCredential(name); err != nil {
				return rpc.CoreError(unknown)
			}
		case force:
		case status.Attempts > 0:
			return rpc.Errorf(connect.CodeFailedPrecondition, "node %s has %s: drain it first, or use --force to count that work as lost", name, report.Count(status.Attempts, "task"))
		case status.Connected:
			return rpc.Errorf(connect.CodeFailedPrecondition, "the worker of node %s is connected: stop it first, or use --force", name)
		}
		if err := l.store.UnbindNode(name); err != nil {
			return rpc.StoreError(err)
		}
		l.leader.Remove(name)
		return nil
	})
}

func (s backend) OpenTunnel(ctx context.Context, node string, opening *allotv1.Opening) (t *tunnel.Tunnel, _ error) {
	patience := durationpb.New(s.settings.Load().DetachedLimit)
	if opening.GetCommand().GetTask() != nil {
		patience = durationpb.New(job.MaxDuration) // a step outlasts any outage, as the job does
	}
	err := s.loop.inspect(ctx, func(l *loop) error {
		joined := l.leader.Session(node)
		if joined == nil {
			return tunnel.ErrClosed
		}
		t = joined.Transport.(*session).tunnels.Open(&wire.Opening{Stream: opening, Patience: patience})
		return nil
	})
	return t, err
}
