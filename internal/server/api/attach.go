package api

import (
	"cmp"
	"context"
	"errors"
	"io"
	"math"
	"sync"
	"time"

	"connectrpc.com/connect"

	allotv1 "github.com/allot/allot/api/allot/v1"
	"github.com/allot/allot/internal/model/job"
	"github.com/allot/allot/internal/protocol/duplex"
	"github.com/allot/allot/internal/protocol/tunnel"
	"github.com/allot/allot/internal/server/gate"
	"github.com/allot/allot/internal/server/rpc"
	"github.com/allot/allot/internal/server/store"
)

const (
	maxStreamName = 64
	// recentBytes is how much output a client that rejoins is shown, of all attempts together. It is shown
	// at least recentEach bytes of each attempt.
	recentBytes = 64 << 10
	recentEach  = 1 << 10
)

type attachStream = connect.BidiStream[allotv1.AttachRequest, allotv1.AttachResponse]

// Attach connects a client to a task's terminal, or to a command or port beside it. The server keeps
// nothing of the stream: see package duplex.
func (h *Handlers) Attach(ctx context.Context, stream *attachStream) error {
	first, err := stream.Receive()
	if err != nil {
		return err
	}
	_ = gate.RequestOf(ctx).Control.SetReadDeadline(time.Time{}) // a shell may be silent for hours
	node, err := h.admitOpening(ctx, job.ID(first.Job), first.Opening)
	if err != nil {
		return err
	}
	defer h.IdleJobs.Attach(job.ID(first.Job))()
	t, err := h.Backend.OpenTunnel(ctx, node, first.Opening)
	if err == nil {
		err = h.relay(ctx, stream, t)
	}
	if errors.Is(err, tunnel.ErrClosed) {
		return rpc.Errorf(connect.CodeAborted, "node %s is out of reach", node)
	}
	return err
}

// admitOpening checks the first message of a stream, and returns the node of its attempt if the caller
// may reach into that attempt. A queue's administrators may not, since that would let them act as its
// users.
func (h *Handlers) admitOpening(ctx context.Context, id job.ID, opening *allotv1.Opening) (string, error) {
	found, err := rpc.ViewJob(ctx, h.Store, id)
	if err != nil {
		return "", err
	}
	attempt := h.Attempts.Get(job.AttemptID(opening.GetAttempt()))
	switch who := gate.RequestOf(ctx).Caller; {
	case !who.Admin && who.Name != found.Owner.Name:
		return "", rpc.Errorf(connect.CodePermissionDenied,
			"job %d belongs to %s: only its owner or an administrator of the server may attach, exec or forward", id, found.Owner.Name)
	case opening.GetStream() == "" || len(opening.Stream) > maxStreamName:
		return "", rpc.Errorf(connect.CodeInvalidArgument, "the first message needs an opening that names its stream, in at most %d bytes", maxStreamName)
	case opening.Port < 0 || opening.Port > math.MaxUint16 || opening.Port != 0 && opening.Command != nil:
		return "", rpc.Errorf(connect.CodeInvalidArgument, "a stream leads to a command or to a port from 1 to %d", math.MaxUint16)
	case attempt == nil || attempt.Job != id:
		return "", rpc.Errorf(connect.CodeFailedPrecondition, "the task has ended")
	}
	return attempt.Node, nil
}

// relay passes frames both ways between a client and a tunnel. It never stops reading the client's
// frames, so that they cannot fill the window of a connection that the client's other calls share.
func (h *Handlers) relay(ctx context.Context, stream *attachStream, t *tunnel.Tunnel) error {
	request := gate.RequestOf(ctx)
	ctx, cancel := context.WithCancelCause(ctx)
	var helpers sync.WaitGroup
	defer helpers.Wait()
	helpers.Go(func() {
		message, err := stream.Receive()
		for ; err == nil; message, err = stream.Receive() {
			_ = t.Send(message.Frame) // if the tunnel is closed, t.Receive reports that
		}
		cancel(err)
	})
	helpers.Go(func() {
		select {
		case <-ctx.Done():
		case <-h.Closing:
			cancel(h.Backend.Err())
		}
		if request.Caller.TokenEnded() {
			_ = t.Send(duplex.HangUp{}.Frame()) // the client cannot come back without its token
		}
		t.Close()
		_ = request.Control.SetReadDeadline(time.Now())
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

// Rejoin returns a cursor from which a client that attaches again is shown a job's recent output.
func (h *Handlers) Rejoin(ctx context.Context, request *allotv1.RejoinRequest) (*allotv1.RejoinResponse, error) {
	return rpc.View(ctx, h.Store, func(r store.Reader) (*allotv1.RejoinResponse, error) {
		found, spec, err := findJobAndSpec(r, job.ID(request.Job))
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
			record.Printed = cmp.Or(h.Attempts.Printed(id), record.Printed)
			response.Cursor.Offsets[int64(id)] = max(record.Printed-int64(max(recentBytes/len(ids), recentEach)), 0)
			response.Attempts = append(response.Attempts, attemptToAPI(spec, &record))
		}
		return response, nil
	})
}
