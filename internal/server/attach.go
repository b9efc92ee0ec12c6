package server

import (
	"cmp"
	"context"
	"errors"
	"io"
	"math"
	"sync"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/durationpb"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/protocol/duplex"
	"github.com/allot/allot/internal/protocol/tunnel"
	"github.com/allot/allot/internal/protocol/wire"
	"github.com/allot/allot/internal/server/store"
)

const (
	maxStreamName = 64
	// recentBytes is how much output a client that rejoins is shown, of all attempts
	// together, but at least recentEach of each.
	recentBytes = 64 << 10
	recentEach  = 1 << 10
)

// attachService implements allotv1.AttachServiceHandler, whose comments are the contract.
// It keeps nothing of a stream: see package duplex.
type attachService struct{ *Server }

type attachStream = connect.BidiStream[allotv1.AttachRequest, allotv1.AttachResponse]

func (a attachService) Attach(ctx context.Context, stream *attachStream) error {
	first, err := stream.Receive()
	if err != nil {
		return err
	}
	_ = requestOf(ctx).control.SetReadDeadline(time.Time{}) // a shell may be silent for hours
	node, err := a.admitOpening(ctx, job.ID(first.Job), first.Opening)
	if err != nil {
		return err
	}
	defer a.loop.attendance.attend(job.ID(first.Job))()
	t, err := a.openTunnel(ctx, node, first.Opening)
	if err != nil {
		return err
	}
	err = a.relay(ctx, stream, t)
	if errors.Is(err, tunnel.ErrClosed) {
		return errNodeAway(node)
	}
	return err
}

// admitOpening returns the node of the attempt, if the caller may reach into it.
// A queue's administrators may not: that would let them act as its users.
func (a attachService) admitOpening(ctx context.Context, id job.ID, opening *allotv1.Opening) (string, error) {
	found, err := view(ctx, a.store, func(r store.Reader) (*store.Job, error) { return findJob(r, id) })
	if err != nil {
		return "", err
	}
	attempt := a.loop.live.get(job.AttemptID(opening.GetAttempt()))
	switch who := requestOf(ctx).caller; {
	case !who.admin && who.Name != found.Owner.Name:
		return "", errorf(connect.CodePermissionDenied, "job %d belongs to %s: only its owner or an administrator of the server may attach, exec or forward", id, found.Owner.Name)
	case opening.GetStream() == "" || len(opening.Stream) > maxStreamName:
		return "", errorf(connect.CodeInvalidArgument, "the first message needs an opening that names its stream, in at most %d bytes", maxStreamName)
	case opening.Port < 0 || opening.Port > math.MaxUint16 || opening.Port != 0 && opening.Command != nil:
		return "", errorf(connect.CodeInvalidArgument, "a stream leads to a command or to a port from 1 to %d", math.MaxUint16)
	case attempt == nil || attempt.job != id:
		return "", errorf(connect.CodeFailedPrecondition, "the task has ended")
	}
	return attempt.node, nil
}

func (a attachService) openTunnel(ctx context.Context, node string, opening *allotv1.Opening) (t *tunnel.Tunnel, _ error) {
	patience := durationpb.New(a.settings.Load().DetachedLimit)
	err := a.loop.inspect(ctx, func(l *loop) error {
		joined := l.leader.Session(node)
		if joined == nil {
			return errNodeAway(node)
		}
		s := joined.Transport.(*session)
		if !s.hasTunnels {
			return errorf(connect.CodeUnimplemented, "the worker of node %s is too old for shells, pipes and ports: upgrade it", node)
		}
		t = s.tunnels.Open(&wire.Opening{Stream: opening, Patience: patience})
		return nil
	})
	return t, err
}

func errNodeAway(node string) error {
	return errorf(connect.CodeAborted, "node %s is out of reach", node)
}

// relay passes frames both ways. It always reads the caller's, so that they never fill
// the window of a connection that its other calls share.
func (a attachService) relay(ctx context.Context, stream *attachStream, t *tunnel.Tunnel) error {
	request := requestOf(ctx)
	ctx, cancel := context.WithCancelCause(ctx)
	var helpers sync.WaitGroup
	defer helpers.Wait()
	helpers.Go(func() {
		message, err := stream.Receive()
		for ; err == nil; message, err = stream.Receive() {
			_ = t.Send(message.Frame) // Receive says that the tunnel is closed
		}
		cancel(err)
	})
	helpers.Go(func() {
		select {
		case <-ctx.Done():
		case <-a.closing:
			cancel(a.loop.endedError())
		}
		if key := request.caller.key; key != nil && key.err() != nil {
			_ = t.Send(duplex.HangUp{}.Frame()) // it will not be back
		}
		t.Close()
		_ = request.control.SetReadDeadline(time.Now())
	})
	frame, err := t.Receive()
	for ; err == nil && ctx.Err() == nil; frame, err = t.Receive() {
		if err := stream.Send(&allotv1.AttachResponse{Frame: frame}); err != nil {
			cancel(err)
		}
	}
	cancel(err)
	if err := context.Cause(ctx); !errors.Is(err, io.EOF) {
		return err
	}
	return nil
}

func (a attachService) Rejoin(ctx context.Context, request *allotv1.RejoinRequest) (*allotv1.RejoinResponse, error) {
	return view(ctx, a.store, func(r store.Reader) (*allotv1.RejoinResponse, error) {
		found, err := findJob(r, job.ID(request.Job))
		if err != nil {
			return nil, err
		}
		last, err := r.LastAttempt(found.ID)
		if err != nil {
			return nil, err
		}
		ids, err := r.RunningAttempts(found.ID)
		if err != nil {
			return nil, err
		}
		if len(ids) == 0 && last != 0 {
			ids = append(ids, last)
		}
		response := &allotv1.RejoinResponse{Cursor: &allotv1.Cursor{LastAttempt: int64(last), Offsets: map[int64]int64{}}}
		for _, id := range ids {
			record, err := r.Attempt(found.ID, id)
			if err != nil {
				return nil, err
			}
			if live := a.loop.live.get(id); live != nil {
				record.Printed = cmp.Or(live.printed.Load(), record.Printed)
			}
			response.Cursor.Offsets[int64(id)] = max(record.Printed-int64(max(recentBytes/len(ids), recentEach)), 0)
			response.Attempts = append(response.Attempts, attemptToAPI(found, &record))
		}
		return response, nil
	})
}
